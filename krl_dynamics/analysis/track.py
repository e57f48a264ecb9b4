"""A rollout or a measured run as plain arrays with one batch axis, which every analysis starts from."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.holds import polynomials, value_at
from krl_dynamics.simulation.methods import ADAPTIVE
from krl_dynamics.simulation.rollout import Rollout

_BLOCK = 1_000_000  # Numbers gathered at a time.


@dataclass(frozen=True, eq=False)
class Track:
    """States at known times, with all that is needed to follow the equations between them."""

    model: Model
    batch: tuple[int, ...]
    t: np.ndarray  # (time,) [s]
    x: np.ndarray  # (rows, time, state)
    held: np.ndarray  # (rows, time, powers, input): the input's polynomial from each time on
    theta: np.ndarray  # (rows, parameters)
    stop: np.ndarray  # (rows,) [s]: the time of a row's event, or else the last time
    step: float  # A step [s] that is known to be short enough to be stable.
    method: str = ""  # What made the states from this model, if a rollout did.

    @classmethod
    def of(cls, path: Rollout, model: Model | None = None) -> "Track":
        """A rollout, read with the equations of `model` if that is given."""
        if not isinstance(path, Rollout):
            raise KRLError(f"Expected a Rollout, and got a {type(path).__name__}. Pass what krl.rollout returns.")
        model = path.model if model is None else model
        if (model.system.state, model.system.inputs) != (path.model.system.state, path.model.system.inputs):
            raise KRLError("The rollout has other states or inputs than this model. Pass the model that made it.")
        t, u, batch = _plain(path.t), path.u.detach().cpu(), tuple(path.ok.shape)
        between = polynomials(t, u, path.hold).numpy()
        held = np.zeros((*u.shape[:-1], *between.shape[-2:]))
        held[..., :-1, :, :], held[..., -1, 0, :] = between, u[..., -1, :].numpy()

        def by_row(array: np.ndarray, axes: int) -> np.ndarray:
            tail = array.shape[array.ndim - axes :]
            return np.broadcast_to(array, (*batch, *tail)).reshape(path.ok.numel(), *tail)

        x, theta = by_row(_plain(path.x), 2), by_row(_plain(model.theta(path.parameters)), 1)
        step = (t[-1] - t[0]) / 20_000 if path.method in ADAPTIVE or path.dt is None else path.dt
        stop = np.fmin(t[-1], _plain(path.event_t).ravel())
        step, method = min(step, np.diff(t).max(initial=0)), path.method if model is path.model else ""
        return cls(model, batch, t, x, by_row(held, 3), theta, stop, step, method)

    @classmethod
    def measured(cls, model: Model, run: Run, parameters: Mapping[str, Any] | None = None) -> "Track":
        """A measured run from its first measurement on, with states estimated so that they follow the measurements."""
        from krl_dynamics.fitting.record import make_record  # Here, so that a rollout does not wait for the fitter.
        from krl_dynamics.fitting.states import estimate_states

        model = with_values(model, parameters or {})
        record = make_record(model.system, [run], model.hold)
        first = record.measured[0]
        t, x, held = run.t[first:], estimate_states(model, run)[first:], record.inputs[first:]
        step = model.dt or (float(np.median(np.diff(run.t))) if len(run) > 1 else 0.0)
        return cls(model, (), t, x[None], held[None], _plain(model.theta())[None], t[-1:], step)

    def arguments(self, row: np.ndarray, index: np.ndarray, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Rows for an `evaluator` at times `t` and states `x`, with the inputs that hold from the samples `index`."""
        u = value_at(self.held[row, index], (t - self.t[index])[:, None])
        return np.column_stack([t, x, u, self.theta[row]])

    def values(self, nodes: Sequence[Node], before: bool = False) -> np.ndarray:
        """The nodes at each sample, shape (rows, time, nodes). Time and the inputs stand still after an event.

        Args:
            before: Use the inputs just before each sample, which differ where a held input jumps.
        """
        function, total = evaluator(self.model, nodes), self.x[..., 0].size
        result = np.empty((total, len(nodes)))
        size = 1 + _BLOCK // (self.x.shape[-1] + self.theta.shape[-1])
        for first in range(0, total, size):
            row, index = np.divmod(np.arange(first, min(first + size, total)), len(self.t))
            t = np.minimum(self.t[index], self.stop[row])
            since = np.searchsorted(self.t, t, side="right") - 1
            since = np.maximum(since - (before & (since == index)), 0)
            result[first : first + size] = function(self.arguments(row, since, t, self.x[row, index]))
        result = result.reshape(*self.x.shape[:2], -1)
        result[~np.isfinite(self.x).all(-1)] = np.nan
        return result

    def shaped(self, values: np.ndarray) -> Tensor:
        """An array (rows, time) as a tensor with the rollout's own batch axes."""
        return torch.from_numpy(np.ascontiguousarray(values).reshape(*self.batch, len(self.t)))


def with_values(model: Model, parameters: Mapping[str, Any]) -> Model:
    """A model that shares this one's residual, and has other values for some parameters."""
    other = copy.copy(model)
    other.system = model.system.with_values(parameters) if parameters else model.system
    return other


def _plain(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
