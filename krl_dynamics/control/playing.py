"""One episode under a controller, as it was recorded."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from krl_dynamics.base.errors import KRLError
from krl_dynamics.control.controller import Controller
from krl_dynamics.control.episodes import REWARD, TERMINATED, TRUNCATED, Episodes
from krl_dynamics.control.observer import Observer
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.rollout import Rollout


@dataclass(frozen=True, eq=False)
class Episode:
    """The states at the control times, and the inputs and rewards between them."""

    t: np.ndarray  # (time,) [s]
    x: np.ndarray  # (time, state), in the plant's terms; estimated where the plant is not one of our models
    u: np.ndarray  # (time − 1, input), as they acted
    rewards: np.ndarray  # (time − 1,)
    terminated: bool  # It ended before its time limit.
    planning: np.ndarray  # (time − 1,) [s]: the processor time that each decision took

    @property
    def total(self) -> float:
        """The return."""
        return float(self.rewards.sum())

    def rollout(self, model: Model) -> Rollout:
        """The episode as a rollout of the model whose states it holds, to plot, animate or audit."""
        t, x, u = (torch.tensor(array) for array in (self.t, self.x, np.vstack([self.u, self.u[-1:]])))
        step, never = float(self.t[1]) / 8, torch.tensor(math.nan, dtype=torch.float64)
        return Rollout(t, x, torch.tensor(True), u, never, {}, "rk4", step, "zero", "compiled", model)


def play(controller: Controller, plant: Model | None = None, seeds: Iterable[int] = (0,)) -> list[Episode]:
    """Run episodes of the controller's task. Seed n starts as `ModelEnv.reset(seed=n)` does.

    A task with its own observations or with noise is played through an `Observer`. Otherwise the controller is given
    the true coordinates and velocities.

    Args:
        plant: What is controlled. By default, the controller's own model.
    """
    task, problem = controller.task, controller.problem
    world = Episodes(controller.model if plant is None else plant, task)
    if world.problem.motion != problem.motion or world.problem.system.inputs != problem.system.inputs:
        raise KRLError("The plant and the controller's model must have the same variables and inputs, in one order.")
    observer = Observer(controller.model, task) if task.noise or task.observations else None
    motion = world.problem.evaluator([world.problem.equations.signal(name) for name in problem.motion])
    states, carry_on, episodes = problem.states(problem.motion), np.zeros(1, np.uint8), []
    for seed in seeds:
        world.seed([np.random.default_rng(seed)])
        _, results = world.start()
        controller.reset()
        if observer:
            observer.reset()
        x, steps, u = [world.read("x")[0]], list[tuple[np.ndarray, float, float]](), None
        while not (results[TERMINATED, 0] or results[TRUNCATED, 0]):
            t, acting = len(steps) * task.dt, world.read("u")
            if observer:
                state = observer.update(world.read("observation")[0], u)
            else:  # Momenta mean different things to models with different masses.
                state = states(motion(x[-1], t, acting, world.read("theta")), t, acting, problem.theta)[0]
            started = time.thread_time()
            u = controller.act(state)
            spent = time.thread_time() - started
            _, results = world.step(u[None], carry_on)
            x.append(world.read("x")[0])
            steps.append((world.read("u")[0], results[REWARD, 0], spent))
        inputs, rewards, planning = map(np.array, zip(*steps, strict=True))
        episodes.append(
            Episode(np.arange(len(x)) * task.dt, np.array(x), inputs, rewards, bool(results[TERMINATED, 0]), planning)
        )
    return episodes
