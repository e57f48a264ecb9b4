"""A controller that acts in a Gymnasium environment."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium

from krl_dynamics.control.bridge import Bridge
from krl_dynamics.control.controller import Controller
from krl_dynamics.control.playing import Episode


class Agent:
    """From an environment's observations to its actions, through the controller's `step`.

    Args:
        variables: For each variable that is measured, a formula in obs[0], obs[1] and so on. The task's references and
            measured inputs may be among them. A MuJoCo environment's joints are found without being listed.

    Attributes:
        observer: The filter that reads the variables.
    """

    def __init__(
        self, controller: Controller, env: gymnasium.Env[Any, Any], variables: Mapping[str, str] | None = None
    ) -> None:
        self.controller, self.env = controller, env
        self.bridge = Bridge(env, controller.problem, variables)
        self.observer = controller.observer_for(self.bridge.names)
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self.controller.reset()
        self.observer.reset()

    def act(self, observation: Any) -> Any:
        """The action for an observation."""
        return self.bridge.action(self.controller.step_through(self.observer, self.bridge.read(observation)))

    def play(self, seeds: Iterable[int] = (0,)) -> list[Episode]:
        """An episode from each reset seed. Where the environment has no time limit of its own, the task's holds."""
        controller, episodes = self.controller, []
        limit = getattr(self.env.spec, "max_episode_steps", None) or controller.task.steps
        for seed in seeds:
            observation, _ = self.env.reset(seed=int(seed))
            self.reset()
            x, steps = [], []
            for _ in range(limit):
                started = time.thread_time()
                action = self.act(observation)
                spent = time.thread_time() - started
                observation, reward, terminated, truncated, _ = self.env.step(action)
                x.append(self.observer.x)
                steps.append((controller.acting, float(reward), spent, controller.status))
                if terminated or truncated:
                    break
            self.act(observation)  # For the estimate of the last state.
            episodes.append(Episode.of(controller.task.dt, [*x, self.observer.x], steps, bool(terminated)))
        return episodes
