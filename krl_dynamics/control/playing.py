"""One episode under a controller, as it was recorded."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from krl_dynamics.base.errors import KRLError
from krl_dynamics.control.controller import Controller
from krl_dynamics.control.episodes import REWARD, TERMINATED, TRUNCATED, Episodes
from krl_dynamics.control.status import Status
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.rollout import Rollout


@dataclass(frozen=True, eq=False)
class Episode:
    """The states at the control times, and the inputs and rewards between them."""

    t: np.ndarray  # (time,) [s]
    x: np.ndarray  # (time, state), in the plant's terms; estimated where the plant is not one of our models
    u: np.ndarray  # (time − 1, input): all of the system's, as they acted
    rewards: np.ndarray  # (time − 1,)
    terminated: bool  # It ended before its time limit.
    planning: np.ndarray  # (time − 1,) [s]: the processor time that each decision took
    statuses: tuple[Status, ...] = ()  # The controller's, after each decision.

    @classmethod
    def of(
        cls,
        dt: float,
        x: Sequence[np.ndarray],
        steps: Sequence[tuple[np.ndarray, float, float, Status]],
        terminated: bool,
    ) -> "Episode":
        """From the states, and for each step its inputs, reward, processor time and status."""
        *columns, statuses = zip(*steps, strict=True)
        inputs, rewards, planning = map(np.array, columns)
        return cls(np.arange(len(x)) * dt, np.array(x), inputs, rewards, terminated, planning, statuses)

    @property
    def total(self) -> float:
        """The return."""
        return float(self.rewards.sum())

    def rollout(self, model: Model) -> Rollout:
        """The episode as a rollout of the model whose states it holds, to plot, animate or audit."""
        t, x, u = (torch.tensor(array) for array in (self.t, self.x, np.vstack([self.u, self.u[-1:]])))
        step, never = float(self.t[1]) / 8, torch.tensor(math.nan, dtype=torch.float64)
        return Rollout(t, x, torch.tensor(True), u, never, {}, "rk4", step, "zero", "compiled", model)


def play(
    controller: Controller, plant: Model | None = None, seeds: Iterable[int] = (0,), *, uncertainty: bool = False
) -> list[Episode]:
    """Run episodes of the controller's task. Seed n starts as `ModelEnv.reset(seed=n)` does.

    The controller's `step` gets the task's observations. But on its own model, in a task with no observations of its
    own and nothing random after the start, there is nothing to estimate, and `act` gets the true state.

    Args:
        plant: What is controlled. By default, the controller's own model.
        uncertainty: As for `ModelEnv`.
    """
    task, problem = controller.task, controller.problem
    world = Episodes(controller.model if plant is None else plant, task, uncertainty=uncertainty)
    alike = (world.problem.inputs, world.problem.system.coordinates) == (problem.inputs, problem.system.coordinates)
    if not (alike and set(problem.observed) <= set(world.problem.observed)):
        raise KRLError("The plant and the controller's model must have the same variables and inputs, in one order.")
    random = uncertainty or task.noise or task.process_noise or task.randomize
    known = world.problem.model is controller.model and not (task.observations or random)
    observer, carry_on, episodes = controller.observer_for(problem.observed), np.zeros(1, np.uint8), []
    columns = [world.problem.observed.index(text) for text in problem.observed]
    # A measured input that the task gives no course stays where the plant holds it.
    first = zip(problem.given, world.problem.reference_at(np.zeros(1))[0], strict=True)
    held = {name: value for name, value in first if name not in task.reference}
    for seed in seeds:
        world.seed([np.random.default_rng(seed)])
        _, results = world.start()
        controller.reset()
        observer.reset()
        x, steps = [world.read("x")[0]], list[tuple[np.ndarray, float, float, Status]]()
        while not (results[TERMINATED, 0] or results[TRUNCATED, 0]):
            t, reading = len(steps) * task.dt, world.read("observation")[0, columns]
            started = time.thread_time()
            u = controller.act(x[-1], t, held) if known else controller.step_through(observer, reading, t, held)
            spent = time.thread_time() - started
            _, results = world.step(u[None], carry_on)
            x.append(world.read("x")[0])
            steps.append((world.read("u")[0], results[REWARD, 0], spent, controller.status))
        episodes.append(Episode.of(task.dt, x, steps, bool(results[TERMINATED, 0])))
    return episodes
