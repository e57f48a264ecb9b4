"""A rollout or a measured run as plain arrays with one batch axis, which every analysis starts from."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.history import SAME_TIME
from krl_dynamics.simulation.holds import shifted, throughout
from krl_dynamics.simulation.methods import ADAPTIVE
from krl_dynamics.simulation.rollout import Rollout
from krl_dynamics.simulation.sampled import dead_times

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
        states = _plain(path.x)
        if t[-1] < t[0]:  # It ran backward, and is read forward. A held value then belongs to the sample before.
            if not path.event_t.isnan().all():
                raise KRLError("This rollout ran backward to an event. Run it forward from there, and analyse that.")
            u = (torch.cat([u[..., :1, :], u[..., :-1, :]], -2) if path.hold == "zero" else u).flip(-2)
            t, states = t[::-1].copy(), states[..., ::-1, :]
        held = throughout(t, u, path.hold).numpy()

        def by_row(array: np.ndarray, axes: int) -> np.ndarray:
            tail = array.shape[array.ndim - axes :]
            return np.broadcast_to(array, (*batch, *tail)).reshape(path.ok.numel(), *tail)

        x, theta = by_row(states, 2), by_row(_plain(model.theta(path.parameters)), 1)
        step = (t[-1] - t[0]) / 20_000 if path.method in ADAPTIVE or path.dt is None else path.dt
        stop = np.fmin(t[-1], _plain(path.event_t).ravel())
        step, method = min(step, np.diff(t).max(initial=0)), path.method if model is path.model else ""
        method = method if path.t[0] <= path.t[-1] else ""
        return cls(model, batch, t, x, by_row(held, 3), theta, stop, step, method)

    @classmethod
    def measured(cls, model: Model, run: Run, parameters: Mapping[str, Any] | None = None) -> "Track":
        """A measured run from its first measurement on, with states estimated so that they follow the measurements."""
        from krl_dynamics.fitting.states import estimate_states, inputs_of  # Here, so that a rollout need not wait.

        model = with_values(model, parameters or {})
        x = estimate_states(model, run)
        readings = [run[name] for name in run.channels if name not in model.system.inputs]
        first = int(np.isfinite(readings).any(0).argmax())
        held = throughout(run.t, torch.tensor(inputs_of(model, run)), model.hold).numpy()
        t, x, held = run.t[first:], x[first:], held[first:]
        step = model.dt or (float(np.median(np.diff(run.t))) if len(run) > 1 else 0.0)
        return cls(model, (), t, x[None], held[None], _plain(model.theta())[None], t[-1:], step)

    def arguments(self, row: np.ndarray, index: np.ndarray, t: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Rows for an `evaluator` at times `t` and states `x`, with the inputs that hold from the samples `index`."""
        return np.column_stack([t, x, self.inputs(row, index, t)[:, 0], self.theta[row]])

    def inputs(self, row: np.ndarray, index: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The polynomials of all the field's inputs about times `t`, shape (times, powers, input).

        A time at the very end of its interval `index` takes a delayed input's value from before any change there.
        """
        found = [shifted(self.held[row, index], (t - self.t[index])[:, None])]
        ending = t >= np.r_[self.t[1:], np.inf][index] if self.model.equations.delays else False
        for k, delay in enumerate(self.model.equations.delays):
            then = t - self._lags[row, k]
            past = np.searchsorted(self.t, then + np.where(ending, -self._near, self._near), side="right") - 1
            since = np.where(past < 0, 0, then - self.t[past])[:, None]
            own = shifted(self.held[row, past.clip(0), :, delay.source, None], since)
            own[past < 0, 1:] = 0
            found.append(own)
        return np.concatenate(found, -1)

    def next_change(self, row: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The first time after each of `t` at which a delayed input may change."""
        lags = self._lags[row]
        following = np.searchsorted(self.t, t[:, None] - lags + self._near, side="right")
        return (np.r_[self.t, np.inf][following] + lags).min(-1, initial=np.inf)

    @cached_property
    def _lags(self) -> np.ndarray:
        return dead_times(self.model.equations, self.theta)

    @cached_property
    def _near(self) -> float:
        return max(SAME_TIME * np.diff(self.t).min(initial=1), 8 * np.spacing(np.abs(self.t).max()))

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
        """An array (rows, time, ...) as a tensor with the rollout's own batch axes."""
        return torch.from_numpy(np.ascontiguousarray(values).reshape(*self.batch, *values.shape[1:]))


def with_values(model: Model, parameters: Mapping[str, Any]) -> Model:
    """A model that shares this one's residual, and has other values for some parameters."""
    other = copy.copy(model)
    other.system = model.system.with_values(parameters) if parameters else model.system
    return other


def _plain(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
