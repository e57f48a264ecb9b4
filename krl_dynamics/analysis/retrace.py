"""The exact motion from each sample of a track to the next, with integrals along it.

Every interval is a problem of its own, with its own adaptive steps, and all advance together as rows of an array.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.integrate import DOP853

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.analysis.filling import filled
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.graph import Node, depends_on, variables
from krl_dynamics.simulation.holds import value_at

TOLERANCE = 1e-11
PATIENCE = 150  # Tries in one interval before steps are forced, which is enough to close in on a jump.
_BLOCK = 200_000  # Numbers advanced together.


class Steps(NamedTuple):
    """One accepted step in each of some intervals. `before` and `after` hold the state, then the integrals."""

    row: np.ndarray
    sample: np.ndarray  # Where the interval starts.
    start: np.ndarray  # [s] since that sample
    length: np.ndarray  # [s]
    before: np.ndarray
    after: np.ndarray
    last: np.ndarray  # Whether the step ends its interval.


def input_rates(track: Track) -> list[Node]:
    """The variables by which an integrand may refer to du/dt."""
    return variables("du", len(track.model.system.inputs))


class Retrace:
    """Dormand and Prince's eighth-order method on a track's equations.

    Args:
        integrands: Nodes to integrate from the start of each interval.
        scale: Shape (rows,). The size against which the integrals' error is judged.

    Attributes:
        track: The track with any further samples that make it quicker to retrace. `Steps` refer to this one.
    """

    def __init__(self, track: Track, integrands: Sequence[Node] = (), scale: np.ndarray | None = None) -> None:
        equations, track = track.model.equations, filled(track)
        nodes = [*equations.rates, *integrands]
        self.track, self.states, self.width = track, len(equations.rates), len(nodes)
        self._rates = evaluator(track.model, nodes, input_rates(track))
        self._timed = depends_on(nodes, [equations.t])
        self.scale = np.zeros((len(track.x), self.width))
        sizes = np.nan_to_num(np.fmax.reduce(np.abs(track.x), axis=1))
        self.scale[:, : self.states] = sizes + 1e-6 * sizes.max(-1, keepdims=True)
        self.scale[:, self.states :] = 0 if scale is None else np.nan_to_num(scale)[:, None]

    def intervals(self) -> Iterator[Steps]:
        """Every step from each sample to the next, or to an event."""
        track = self.track
        sound = np.isfinite(track.x).all(-1)
        row, index = np.nonzero(sound[:, :-1] & sound[:, 1:] & (track.t[:-1] < track.stop[:, None]))
        size = 1 + _BLOCK // self.width
        for first in range(0, len(row), size):
            rows, indices = row[first : first + size], index[first : first + size]
            ends = np.minimum(track.t[indices + 1], track.stop[rows])
            yield from (steps for _, steps in self._march(rows, indices, ends - track.t[indices]))

    def states_at(self, row: int, times: np.ndarray) -> np.ndarray:
        """One row's states, shape (times, state), at any times up to its end."""
        index = np.searchsorted(self.track.t, times, side="right") - 1
        x = self.track.x[row, index]
        for lanes, steps in self._march(np.full(len(times), row), index, times - self.track.t[index]):
            x[lanes] = steps.after[:, : self.states]
        return x

    def step(
        self, row: np.ndarray, index: np.ndarray, start: np.ndarray, h: np.ndarray, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One step of length `h` from `y`, and an estimate of each component's error."""
        track, n = self.track, self.states
        held, origin = track.held[row, index], track.t[index]
        powers, m = held.shape[1:]
        slope = held[:, 1:] * np.arange(1, powers)[:, None]
        table = np.column_stack([origin, y[:, :n], held[:, 0], track.theta[row], np.zeros((len(y), m))])
        k = np.zeros((len(DOP853.C), y.size))

        def mix(weights: np.ndarray) -> np.ndarray:
            return h[:, None] * (weights[: len(k)] @ k[: len(weights)]).reshape(y.shape)

        with np.errstate(all="ignore"):
            for stage, fraction in enumerate(DOP853.C):
                since = start + fraction * h
                table[:, 0], table[:, 1 : 1 + n] = origin + since, (y + mix(DOP853.A[stage, :stage]))[:, :n]
                if powers > 1 and m:
                    table[:, 1 + n : 1 + n + m] = value_at(held, since[:, None])
                    table[:, -m:] = value_at(slope, since[:, None])
                k[stage] = self._rates(table).ravel()
            fifth, third = mix(DOP853.E5), mix(DOP853.E3)
            return y + mix(DOP853.B), fifth**2 / (np.hypot(fifth, 0.1 * third) + 1e-300)

    def _march(self, row: np.ndarray, index: np.ndarray, span: np.ndarray) -> Iterator[tuple[np.ndarray, Steps]]:
        """The accepted steps, each time with the positions of their intervals among those given."""
        track = self.track
        y = np.zeros((len(row), self.width))
        y[:, : self.states] = track.x[row, index]
        longest = span
        if self._timed:  # A long step could pass over a brief force.
            longest = np.minimum((track.t[-1] - track.t[0]) / 500, np.maximum(2 * track.step, span / 2000))
        shortest = np.maximum(1e-12 * span, 4 * np.spacing(np.abs(track.t[index])) * self._timed)
        done, wish = np.zeros(len(row)), np.minimum(span, longest)
        lanes, tries = np.flatnonzero(span > 0), 0
        while len(lanes):
            start, before, left = done[lanes], y[lanes], span[lanes] - done[lanes]
            # Where dry friction sticks no step is short enough, so an interval that falls behind is pushed on.
            behind = tries > PATIENCE + 8 * start / track.step
            least = np.where(behind, track.step / 4, shortest[lanes])
            pieces = np.ceil(left / np.maximum(np.minimum(wish[lanes], longest[lanes]), least) - 1e-9).clip(1)
            h, forced = left / pieces, wish[lanes] <= least
            after, error = self.step(row[lanes], index[lanes], start, h, before)
            with np.errstate(all="ignore"):
                size = self.scale[row[lanes]] + np.maximum(np.abs(before), np.abs(after)) + 1e-280
                ratio = np.nan_to_num((error / size).max(-1) / TOLERANCE, nan=np.inf)
                wish[lanes] = h * np.clip(0.8 * ratio**-0.125, 0.2, 5)
            good = (ratio <= 1) | forced
            last = good & ((pieces == 1) | np.isinf(ratio))
            moved = lanes[good]
            y[moved], done[moved] = after[good], (start + h)[good]
            yield moved, Steps(row[moved], index[moved], start[good], h[good], before[good], after[good], last[good])
            lanes, tries = lanes[~last], tries + 1
