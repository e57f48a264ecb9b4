"""What the single and the batched environment share: the model, the spaces, and checked actions."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.control.probe import HUGE
from krl_dynamics.control.problem import Problem, TaskSource, checked_vector
from krl_dynamics.control.task import Task
from krl_dynamics.control.tasks import load_task
from krl_dynamics.dynamics.model import Model
from krl_dynamics.physics.system import System

ModelSource = Model | System | str | os.PathLike[str]
UNLIMITED = -1  # As `max_episode_steps`, Gymnasium's way to ask for no time limit.


def lasting(task: TaskSource, max_episode_steps: int | None) -> Task:
    """The task, with Gymnasium's `max_episode_steps` as its length if there is one."""
    task = load_task(task)
    return task if max_episode_steps in (None, UNLIMITED) else task.replace(steps=max_episode_steps)


def observation_space(problem: Problem) -> spaces.Box:
    """A cosine or sine lies within ±1. Nothing else has a bound, short of the size that counts as diverged."""
    noise = problem.task.noise
    bounded = [
        node.op in ("sin", "cos", "tanh") and text not in noise
        for text, node in zip(problem.observed, problem.observations, strict=True)
    ]
    high = np.where(bounded, 1, HUGE).astype(np.float32)
    return spaces.Box(-high, high, dtype=np.float32)


class Actions:
    """Actions as commands. A continuous action of ±1 is an input's limits, unless `normalize` is false."""

    def __init__(self, problem: Problem, normalize: bool, batch: tuple[int, ...]) -> None:
        self.problem, self.levels, self.batch, low, high = problem, problem.levels, batch, problem.low, problem.high
        self.middle, self.half = ((low + high) / 2, (high - low) / 2) if normalize else (0 * low, 0 * low + 1)
        self.space: spaces.Space[Any]
        if self.levels is not None:
            self.space = spaces.Discrete(len(self.levels))
        elif normalize:
            self.space = spaces.Box(-1, 1, low.shape, np.float32)
        else:
            self.space = spaces.Box(low.astype(np.float32), high.astype(np.float32), dtype=np.float32)
        self.shape = (*batch, *(self.space.shape or ()))

    def commands(self, action: Any) -> np.ndarray:
        """Shape (rows, input). An action beyond the limits saturates later, as an actuator would."""
        values = action if type(action) is np.ndarray and action.dtype.kind == "f" else to_numpy(action, "the action")
        if values.shape != self.shape:
            raise KRLError(f"The action has shape {values.shape}, but must have shape {self.shape}; see action_space.")
        if self.levels is None:
            commands = values * self.half + self.middle
            # A sum is the quickest test; the second tells overflow from a real fault.
            if not math.isfinite(np.add.reduce(commands, None)) and not np.isfinite(values).all():
                raise KRLError(f"The action must be finite, and is {action}. Check the policy that gave it.")
            return commands.reshape(-1, len(self.half))
        if not ((values >= 0) & (values < len(self.levels)) & (np.floor(values) == values)).all():
            raise KRLError(f"The action must be a whole number from 0 to {len(self.levels) - 1}, and is {action}.")
        return self.levels[values.astype(int).reshape(-1)]

    def action_for(self, u: Any) -> Any:
        """The action that commands one input, shape (input,), such as a controller gives."""
        u = checked_vector(u, "the input", self.problem.inputs)
        if self.levels is not None:
            return self.problem.nearest(u)
        return ((u - self.middle) / np.where(self.half > 0, self.half, 1)).astype(np.float32)


def start_states(problem: Problem, options: Mapping[str, Any] | None, rows: int, *known: str) -> np.ndarray | None:
    """The states, shape (rows, state), that the options of a reset ask for: one for all rows, or one for each."""
    for name in options or ():
        check_choice("reset option", name, ["state", *known])
    if not options or options.get("state") is None:
        return None
    x = to_numpy(options["state"], "the start state")
    each = x if x.ndim == 2 and len(x) == rows else [x] * rows
    return np.array([problem.checked_state(row, "the start state") for row in each])
