"""Model-free estimates from local polynomials: a channel's value and derivatives, and how fast the record moves."""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.fitting.data.record import Record
from krl_dynamics.fitting.data.windows import some_of

HALF_WIDTHS = (2, 3, 5, 8, 13, 21, 34, 55, 89)
DEGREE = 4
PROBES = 400


@dataclass(frozen=True, eq=False)
class LocalPolynomials:
    """Local polynomials for each channel of a record, as wide as leave-one-out error favours."""

    record: Record
    known: tuple[np.ndarray, ...]  # Each channel's measured samples.
    half_widths: tuple[int, ...]

    @classmethod
    def of(cls, record: Record) -> "LocalPolynomials":
        known = tuple(np.flatnonzero(np.isfinite(column)) for column in record.y.T)
        widths = []
        for channel, rows in enumerate(known):
            at, low, high = _probes(record, rows)
            errors = []
            for half in HALF_WIDTHS:
                value = _local(record.t, record.y[:, channel], rows, half, at, low, high, leave_out=True)[0]
                errors.append(np.nansum(np.abs(value - record.y[at, channel])))
                if errors[-1] > 1.5 * min(errors) or 2 * half > len(rows):
                    break
            widths.append(HALF_WIDTHS[int(np.argmin(errors))])
        return cls(record, known, tuple(widths))

    def at(self, channel: int, samples: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The value and two derivatives, shape (3, samples), from measurements in low:high; NaN if there are none."""
        column, rows, half = self.record.y[:, channel], self.known[channel], self.half_widths[channel]
        parts = [slice(first, first + 4096) for first in range(0, len(samples), 4096)]
        return np.hstack([_local(self.record.t, column, rows, half, samples[p], low[p], high[p]) for p in parts])

    def timescale(self) -> float:
        """The time [s] in which the record changes by its own size: 1/ω for an oscillation."""
        record = self.record
        spacing = np.diff(record.t[record.measured])[np.diff(record.run_of[record.measured]) == 0]
        if not len(spacing := spacing[spacing > 0]):
            return 1.0
        times = [float(np.add.reduceat(record.gaps, record.edges[:-1]).max()) / 4]
        for channel, rows in enumerate(self.known):
            t, y, run = record.t[rows], record.y[rows, channel], record.run_of[rows]
            if len(rows) <= DEGREE or not np.ptp(y):
                continue
            variance = np.var(y - (np.bincount(run, y) / np.maximum(np.bincount(run), 1))[run])
            # An angle that keeps turning changes by its own size in a radian.
            variance = min(variance, 1.0) if record.angular[channel] else variance
            changes, lags = [], []
            for lag in np.unique(np.geomspace(1, len(rows) // 2, 60).astype(int)):
                pairs = np.arange(0, len(rows) - lag, 1 + len(rows) // 20_000)
                pairs = pairs[run[pairs] == run[pairs + lag]]
                if len(pairs):
                    changes.append(np.mean((y[pairs + lag] - y[pairs]) ** 2))
                    lags.append(np.median(t[pairs + lag] - t[pairs]))
            # A sine's mean squared change over 1/ω is 0.92 variances. Noise adds a constant, seen at the shortest lag.
            noise = max(min(changes[0], (4 * changes[0] - changes[1]) / 3), 0) if len(changes) > 1 else np.inf
            if changes and changes[0] > 2.3 * variance:  # White noise has 2, so this swings between samples.
                times.append(lags[0])
            elif noise < 1.8 * variance:
                reached = np.flatnonzero(np.array(changes) >= noise + 0.92 * (variance - noise / 2))
                times += [lags[i] for i in reached[:1]]
        return float(max(min(times), np.median(spacing)))


def _probes(record: Record, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    at = some_of(rows, PROBES)
    return at, record.edges[record.run_of[at]], record.edges[record.run_of[at] + 1]


def _local(
    t: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    half: int,
    at: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    leave_out: bool = False,
) -> np.ndarray:
    if not len(rows):
        return np.full((3, len(at)), np.nan)
    low, high, centre = np.searchsorted(rows, [low, high, at])
    places = np.maximum(np.minimum(centre - half, high - 2 * half - 1), low)[:, None] + np.arange(2 * half + 1)
    near = rows[np.minimum(places, len(rows) - 1)]
    used = (places < high[:, None]) & ~(leave_out & (near == at[:, None]))
    offset = np.where(used, t[near] - t[at, None], 0)
    reach = np.abs(offset).max(axis=1, keepdims=True)
    reach[reach == 0] = 1
    count = (used & ((np.diff(offset, axis=1, prepend=np.inf) != 0) | ~np.roll(used, 1, axis=1))).sum(axis=1)
    allowed = np.arange(DEGREE + 1) < np.minimum(count, max(2 * half - 1, 4))[:, None]
    basis = np.polynomial.polynomial.polyvander(offset / reach, DEGREE) * used[..., None] * allowed[:, None]
    level = y[near[:, 0]]
    normal = basis.mT @ basis + 1e-13 * np.eye(DEGREE + 1)
    terms = np.linalg.solve(normal, basis.mT @ (y[near] - level[:, None])[..., None])[..., 0]
    result = np.stack([level + terms[:, 0], terms[:, 1] / reach[:, 0], 2 * terms[:, 2] / reach[:, 0] ** 2])
    return np.where(count > 0, result, np.nan)
