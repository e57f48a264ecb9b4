"""What an engine is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics.tensors import Array, as_tensor

Values = TypeVar("Values", bound=Array)

# How a row ended.
FINISHED, DIVERGED, NOT_CONVERGED, STALLED, EVENT = range(5)
HUGE = 1e150  # A state beyond this has diverged: its square is about to overflow.


def steps_in(gaps: np.ndarray, dt: float) -> np.ndarray:
    """The number of equal steps in each gap. The slack keeps rounded time stamps from adding a step."""
    return np.minimum(np.maximum(np.ceil(gaps / dt - 1e-3), 1), 2.0**62).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Job(Generic[Values]):
    """A checked rollout with one batch axis. `inputs` and `theta` have one row if all rows share them.

    What came as NumPy stays so until something needs `in_torch`: torch's operations on a few numbers take longer than
    a short compiled rollout.
    """

    x0: Values  # (rows, state)
    origin: float  # The first time [s].
    t: np.ndarray  # (time,) since the origin [s]
    inputs: Values  # (rows, time - 1, powers, input), as `holds.polynomials` gives
    theta: Values  # (rows, parameters)
    method: str
    dt: float | None
    event: Node | None = None
    event_text: str | None = None  # For another process, in which a node from this one means nothing.
    direction: int = 0
    adjoint: bool = False
    rtol: float = 0.0
    atol: float = 0.0
    max_steps: int = 0
    n_jobs: int | None = None
    doomed: np.ndarray | None = None  # (rows,) a step [s] for each row that is known to fail; zero for the others

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of fixed steps in each interval."""
        return steps_in(self.t[1:] - self.t[:-1], self.dt or np.inf)

    def in_torch(self) -> "Job[Tensor]":
        """The same job with tensors on the device of `x0`."""
        job: Job = self
        x0 = as_tensor(self.x0)
        return replace(job, x0=x0, inputs=as_tensor(self.inputs, x0.device), theta=as_tensor(self.theta, x0.device))

    def rows(self: "Job", chosen: Any) -> "Job":
        """The same job for some of the rows."""
        inputs, theta = (tensor if len(tensor) == 1 else tensor[chosen] for tensor in (self.inputs, self.theta))
        doomed = None if self.doomed is None else self.doomed[chosen]
        return replace(self, x0=self.x0[chosen], inputs=inputs, theta=theta, doomed=doomed)


@dataclass(frozen=True, eq=False)
class Outcome(Generic[Values]):
    """An engine's result. For a row that stopped early, the last four describe the step in which it did."""

    x: Values  # (rows, time, state); not valid after a row has stopped
    status: np.ndarray  # (rows,)
    interval: np.ndarray  # (rows,)
    start: np.ndarray  # (rows,) since the origin [s]
    length: np.ndarray  # (rows,) [s]
    before: Values  # (rows, state), at `start`

    def in_torch(self) -> "Outcome[Tensor]":
        """The same outcome with its states as tensors."""
        return Outcome(as_tensor(self.x), self.status, self.interval, self.start, self.length, as_tensor(self.before))

    @classmethod
    def joined(cls, parts: Sequence["Outcome"], order: Any = ...) -> "Outcome":
        """The parts' rows as one outcome of tensors, in any given order."""
        parts = [part.in_torch() for part in parts]
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        whole: Any = (torch.cat(items) if isinstance(items[0], Tensor) else np.concatenate(items) for items in columns)
        return cls(*(column[order] for column in whole))
