"""A controller that acts in a Gymnasium environment."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

from krl_dynamics.control.actuator import Actuator
from krl_dynamics.control.bridge import Bridge
from krl_dynamics.control.controller import Controller
from krl_dynamics.control.observer import Observer
from krl_dynamics.control.playing import Episode


class Agent:
    """From an environment's observations to its actions.

    Where the variables leave part of the state unknown, or the task says that they are noisy, an `Observer` fills in.

    Args:
        variables: For each variable that is measured, a formula in obs[0], obs[1] and so on.
    """

    def __init__(self, controller: Controller, env: gymnasium.Env[Any, Any], variables: Mapping[str, str]) -> None:
        self.controller, self.env, problem = controller, env, controller.problem
        self.bridge = Bridge(env, problem, variables)
        names = self.bridge.names
        direct = set(names) in (set(problem.motion), set(problem.system.state)) and not problem.task.noise
        self._states = problem.states(names) if direct else None
        self._observer = None if direct else Observer(controller.model, controller.task, names)
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self.controller.reset()
        if self._observer:
            self._observer.reset()
        self._count, self._u = 0, self.controller.problem.rest

    def act(self, observation: Any) -> Any:
        """The action for an observation."""
        return self.command(self.controller.act(self.sense(self.bridge.read(observation))))

    def sense(self, values: np.ndarray) -> np.ndarray:
        """The state, from this step's values of the variables."""
        if self._states is None:
            assert self._observer
            return self._observer.update(values, self._u)
        return self._states(values, self._count * self.controller.task.dt, self._u, self.controller.problem.theta)[0]

    def command(self, u: np.ndarray) -> Any:
        """The action for an input, which is then taken to have been applied."""
        self._count, self._u = self._count + 1, u
        return self.bridge.action(u)

    def play(self, seeds: Iterable[int] = (0,)) -> list[Episode]:
        """An episode from each reset seed. Where the environment has no time limit of its own, the task's holds."""
        task, episodes = self.controller.task, []
        limit = getattr(self.env.spec, "max_episode_steps", None) or task.steps
        for seed in seeds:
            observation, _ = self.env.reset(seed=int(seed))
            self.reset()
            x, steps, actuator = [self.sense(self.bridge.read(observation))], [], Actuator(self.controller.problem)
            for _ in range(limit):
                started = time.thread_time()
                u = self.controller.act(x[-1])
                spent = time.thread_time() - started
                observation, reward, terminated, truncated, _ = self.env.step(self.command(u))
                x.append(self.sense(self.bridge.read(observation)))
                steps.append((actuator.push(u), float(reward), spent))
                if terminated or truncated:
                    break
            inputs, rewards, planning = map(np.array, zip(*steps, strict=True))
            episodes.append(
                Episode(np.arange(len(x)) * task.dt, np.array(x), inputs, rewards, bool(terminated), planning)
            )
        return episodes
