"""The exact motion from each sample of a track to the next, with integrals along it.

Every interval is a row of one job, in which the time is rescaled to run from 0 to 1.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from krl_dynamics.analysis.filling import filled
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.graph import Node, variable, variables
from krl_dynamics.dynamics.equations import Equations, Field
from krl_dynamics.dynamics.tensors import as_array, as_tensor, named_tensors, standing_in
from krl_dynamics.simulation.fields import rewritten
from krl_dynamics.simulation.holds import with_slopes
from krl_dynamics.simulation.job import Job, Outcome
from krl_dynamics.simulation.solve import TIMED_STEPS, solve
from krl_dynamics.simulation.status import EVENT
from krl_dynamics.simulation.switches import Stop, hybrid_of

TOLERANCE = 1e-11
MAX_STEPS = 10**8  # In one interval.
_BLOCK = 500_000  # Numbers advanced together.
_START, _LENGTH = variable("start"), variable("length")


class Stretches(NamedTuple):
    """Parts of a track's intervals, and where the motion along each begins."""

    row: np.ndarray
    sample: np.ndarray  # Where the interval starts.
    start: np.ndarray  # [s]
    end: np.ndarray  # [s]
    y: np.ndarray  # The state, then any integrals.

    def only(self, chosen: np.ndarray) -> "Stretches":
        """Some of them."""
        return Stretches(*(item[chosen] for item in self))


def input_rates(equations: Equations) -> list[Node]:
    """The variables by which an integrand may refer to du/dt."""
    return variables("input rate", len(equations.u))


class Retrace:
    """The default method, at a tight tolerance, on a track's equations.

    Args:
        field: Those equations with integrals as further states, if any are wanted.
        scale: Shape (rows,). The size against which the integrals' error is judged.

    Attributes:
        track: The track with any further samples that keep the motion close to it. `Stretches` refer to this one.
    """

    def __init__(self, track: Track, field: Field | None = None, scale: np.ndarray | None = None) -> None:
        equations, self.track = track.model.equations, filled(track)
        field = field or equations
        self._clock = {field.t: _START + _LENGTH * field.t}
        names: dict[str, Any] = {"u": [*field.u, *input_rates(equations)], "theta": [*field.theta, _START, _LENGTH]}
        self._field = field.once("rescaled", lambda: rewritten(field, self._clock, _LENGTH, **names))
        self._timed, self.width = hybrid_of(field, None).timed, len(field.x)
        sizes = np.nan_to_num(np.fmax.reduce(np.abs(self.track.x), axis=1))
        self._scale = np.zeros((len(sizes), self.width))
        self._scale[:, : sizes.shape[1]] = sizes + 1e-6 * sizes.max(-1, keepdims=True)
        self._scale[:, sizes.shape[1] :] = 0 if scale is None else np.nan_to_num(scale)[:, None]
        self._scale[self._scale == 0] = 1e-6

    def intervals(self, numbers: int = 0) -> Iterator[Stretches]:
        """Each interval from a sample to the next, or to an event, in blocks; each holds `numbers` more for a while."""
        track = self.track
        sound = np.isfinite(track.x).all(-1)
        row, index = np.nonzero(sound[:, :-1] & sound[:, 1:] & (track.t[:-1] < track.stop[:, None]))
        size = 1 + _BLOCK // (self.width + track.theta.shape[1] + numbers)
        for first in range(0, len(row), size):
            rows, indices = row[first : first + size], index[first : first + size]
            y = np.pad(track.x[rows, indices], ((0, 0), (0, self.width - track.x.shape[-1])))
            yield Stretches(rows, indices, track.t[indices], np.minimum(track.t[indices + 1], track.stop[rows]), y)

    def states_at(self, row: int, times: np.ndarray) -> np.ndarray:
        """One row's states, shape (times, state), at any times up to its end."""
        track, index = self.track, np.searchsorted(self.track.t, times, side="right") - 1
        return self.follow(Stretches(np.full(len(times), row), index, track.t[index], times, track.x[row, index]))[0].y

    def follow(self, parts: Stretches, stop: Stop | None = None) -> tuple[Stretches, np.ndarray]:
        """What is left of each stretch, with NaN where the motion failed; and whether it met `stop` before its end."""
        parts, fired = parts._replace(start=parts.start.copy(), y=parts.y.copy()), np.zeros(len(parts.row), bool)
        for going, job in self._jobs(parts, fired):
            outcome = solve(job.but(stop=stop and stop.rewritten(self._clock)))
            self._advance(parts, going, job, outcome)
            fired[going] = outcome.status == EVENT
        return parts, fired

    def transitions(self, parts: Stretches) -> np.ndarray:
        """The derivative of each stretch's last state by its first, shape (stretches, state, state)."""
        parts, n = parts._replace(start=parts.start.copy(), y=parts.y.copy()), self.width
        total = np.tile(np.eye(n), (len(parts.y), 1, 1))
        for going, job in self._jobs(parts, np.zeros(len(parts.row), bool)):
            with torch.inference_mode(False), torch.enable_grad():
                job = job.but(tracking=True).in_torch()
                job.x0 = job.x0.clone().requires_grad_()
                outcome = solve(job)
                ends = outcome.x[:, -1].sum(0)
                rows = [torch.autograd.grad(end, job.x0, retain_graph=True)[0] for end in ends]
            total[going] = np.where(outcome.ok[:, None, None], as_array(torch.stack(rows, 1)) @ total[going], np.nan)
            self._advance(parts, going, job, outcome)
        return total

    def _jobs(self, parts: Stretches, ended: np.ndarray) -> Iterator[tuple[np.ndarray, Job]]:
        """The stretches that have further to go, and a job that takes each to its end or a delayed input's change."""
        track, model = self.track, self.track.model
        device = next((weight.device for weight in model.parameters()), None)
        frozen = {name: tensor.detach() for name, tensor in named_tensors(model.residual)}
        while len(going := np.flatnonzero((parts.start < parts.end) & ~ended & np.isfinite(parts.y).all(-1))):
            row, sample, start, end, y = parts.only(going)
            end = np.minimum(end, track.next_change(row, start))
            length = end - start
            length = np.where(
                start + length > end, np.nextafter(length, 0), length
            )  # An event there is the next one's.
            inputs = as_array(with_slopes(as_tensor(track.inputs(row, sample, start))))
            inputs = inputs * length[:, None, None] ** np.arange(inputs.shape[1])[:, None]
            longest = np.minimum((track.t[-1] - track.t[0]) / TIMED_STEPS, np.maximum(2 * track.step, length / 2000))
            job: Job = Job(
                self._field,
                standing_in(frozen) if model.compilable else model.residual,
                x0=y if model.compilable else as_tensor(y, device),
                origin=0.0,
                t=np.array([0.0, 1.0]),
                inputs=inputs[:, None],
                theta=np.column_stack([track.theta[row], start, length]),
                method="dopri8",
                engine="compiled" if model.compilable else "torch",
                rtol=TOLERANCE,
                max_steps=MAX_STEPS,
                dt=1.0,
                switching=model.compilable,
                atol=TOLERANCE * self._scale[row],
                longest=longest / length if self._timed else None,
                first=1.0,
            )
            parts.start[going] = end
            yield going, job

    def _advance(self, parts: Stretches, going: np.ndarray, job: Job, outcome: Outcome) -> None:
        start, length = as_array(job.theta)[:, -2:].T
        parts.y[going] = as_array(outcome.x)[:, -1]
        parts.start[going] = np.where(
            outcome.status == EVENT, start + length * as_array(outcome.time), parts.start[going]
        )
