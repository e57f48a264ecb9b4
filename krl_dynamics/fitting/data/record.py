"""Runs checked against a system and laid end to end, in the form that the fitter works on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.ndimage
import torch

from krl_dynamics.base.errors import DataError, check_choice, listing, suggestion
from krl_dynamics.data.run import Run
from krl_dynamics.physics.system import System
from krl_dynamics.simulation.holds import polynomials

GAP = 6  # A pause this many times the usual spacing is a gap in the log.
MEDIAN = 9  # Samples in a running median, which passes over a burst of four wild ones.


@dataclass(frozen=True, eq=False)
class Record:
    """All samples of all runs."""

    channels: tuple[str, ...]  # What was measured.
    angular: np.ndarray  # (channel,) whether it is an angle
    periodic: np.ndarray  # (channel,) whether it is one that the log may have wrapped
    edges: np.ndarray  # (runs + 1,) where each run starts
    t: np.ndarray  # (sample,) [s]
    y: np.ndarray  # (sample, channel); NaN where not measured or set aside. Periodic ones are unwrapped.
    u: np.ndarray  # (sample, input); NaN where not logged
    hold: str
    known: tuple[Mapping[str, float], ...]  # Each run's known start.
    excess: np.ndarray | None = None  # (sample, channel) the variance that a doubtful reading has beyond the usual
    dof: float = 1000.0  # The degrees of freedom of the Student's t that gave those.

    @cached_property
    def run_of(self) -> np.ndarray:
        """Each sample's run."""
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    @cached_property
    def gaps(self) -> np.ndarray:
        """The time to the next sample; zero at the end of a run."""
        gaps = np.r_[np.diff(self.t), 0.0]
        gaps[self.edges[1:] - 1] = 0
        return gaps

    @cached_property
    def measured(self) -> np.ndarray:
        """The samples at which anything was measured, or a start is known."""
        mask = np.isfinite(self.y).any(axis=1)
        mask[self.edges[:-1]] |= np.array([bool(start) for start in self.known])
        return np.flatnonzero(mask)

    @cached_property
    def interval(self) -> float:
        """The usual time between samples [s]."""
        return float(np.median(self.gaps[self.gaps > 0])) if self.gaps.any() else 1.0

    @cached_property
    def spread(self) -> np.ndarray:
        """Each channel's standard deviation, or its size if it is constant."""
        columns = [column[np.isfinite(column)] for column in self.y.T]
        return np.array([(len(column) and (column.std() or abs(column[0]))) or 1.0 for column in columns])

    @cached_property
    def still(self) -> frozenset[str]:
        """The channels that never change within a run."""
        highest, lowest = (extreme.reduceat(self.y, self.edges[:-1]) for extreme in (np.fmax, np.fmin))
        constant = ~(highest > lowest).any(axis=0) & np.isfinite(highest).any(axis=0)
        return frozenset(self.channels[i] for i in np.flatnonzero(constant))

    @cached_property
    def resolution(self) -> np.ndarray:
        """The least step between two of each channel's readings; zero if they are all alike."""
        steps = [np.diff(np.unique(column[np.isfinite(column)])) for column in self.y.T]
        return np.array([own.min() if len(own) else 0.0 for own in steps])

    @cached_property
    def inputs(self) -> np.ndarray:
        """The input from each sample to the next, as polynomials of shape (sample, powers, input)."""
        result = np.zeros((len(self.t), {"zero": 1, "linear": 2, "cubic": 4}[self.hold], self.u.shape[1]))
        for first, last in pairwise(self.edges):
            t = self.t[first:last] - self.t[first]
            for i, column in enumerate(self.u[first:last].T):
                if np.isfinite(column).any():
                    result[first:last, :, i] = _held(t, column, self.hold, result.shape[1])
        return result

    @cached_property
    def varied(self) -> np.ndarray:
        """Whether each input varies."""
        return np.ptp(self.inputs[:, 0], axis=0) > 0

    @cached_property
    def dropouts(self) -> np.ndarray:
        """Whether each sample lies where a changing input, otherwise logged at a steady rate, is missing for long."""
        mask = np.zeros(len(self.t), bool)
        for first, last in pairwise(self.edges):
            t = self.t[first:last]
            for column in self.u[first:last].T:
                known = np.flatnonzero(np.isfinite(column))
                if not 10 <= len(known) < len(t) or not np.ptp(column[known]):
                    continue
                spacing = np.diff(np.r_[t[0], t[known], t[-1]])
                # An input that is logged only when it changes has no steady rate, and its silences are holds.
                if np.quantile(spacing, 0.8) < 2 * np.median(spacing):
                    silent = (spacing > GAP * np.median(spacing))[np.searchsorted(known, np.arange(len(t)))]
                    mask[first:last] |= silent & np.isnan(column)
        return mask

    def without(self, mask: np.ndarray) -> "Record":
        """The record with the measurements under a mask of shape (sample, channel) set aside."""
        return replace(self, y=np.where(mask, np.nan, self.y))

    def decimated(self, stride: int) -> tuple["Record", np.ndarray]:
        """Every so many samples of each run, with the inputs' means held between them; and which samples those are."""
        kept = np.concatenate([np.arange(first, last, stride) for first, last in pairwise(self.edges)])
        powers = np.arange(self.inputs.shape[1])
        means = np.einsum("spi,sp->si", self.inputs, self.gaps[:, None] ** powers / (powers + 1))
        weights = np.maximum(self.gaps, 1e-9 * self.interval)[:, None]
        first = self.inputs[kept, 0]  # Relative to this, an input that is constant stays exactly so.
        changes = (means - np.repeat(first, np.diff(kept, append=len(self.t)), axis=0)) * weights
        u = first + np.add.reduceat(changes, kept) / np.add.reduceat(weights, kept)
        edges, excess = np.searchsorted(kept, self.edges), None if self.excess is None else self.excess[kept]
        return replace(self, edges=edges, t=self.t[kept], y=self.y[kept], u=u, hold="zero", excess=excess), kept

    def errors(self, predicted: np.ndarray, samples: Any) -> np.ndarray:
        """Predicted minus measured at some samples, with angles compared on the circle."""
        error = predicted - self.y[samples]
        return np.where(self.periodic, error - math.tau * np.round(error / math.tau), error)


def as_runs(runs: Any, what: str = "runs") -> list[Run]:
    """One run or several, as a list."""
    listed = [runs] if isinstance(runs, Run) else runs
    if not isinstance(listed, Sequence) or not all(isinstance(run, Run) for run in listed):
        raise DataError(f"{what} must be a Run or a list of them. Use krl.read_runs(file) or krl.Run(t, channels).")
    if not listed:
        raise DataError(f"{what} is an empty list. Give at least one Run.")
    return list(listed)


def make_record(system: System, runs: Sequence[Run], hold: str, channels: Sequence[str] | None = None) -> Record:
    """Check the runs' channels and lay them out. By default the record has every channel that was measured."""
    known = (*system.measurable, *system.inputs)
    for number, run in enumerate(runs, 1):
        for name, values in run.channels.items():
            if name not in known:
                raise DataError(f"The system {system.name!r} has no variable {name!r}. {suggestion(name, known)}")
            if name in system.inputs and np.isnan(values).all():
                raise DataError(
                    f"The input {name!r} is empty in run {number}. Fill it, or leave it out to make it zero."
                )
        for name in run.start:
            check_choice("variable in start", name, (*system.state, *system.velocities), DataError)

    def parts(name: str) -> list[np.ndarray]:
        return [run[name] if name in run else np.full(len(run), np.nan) for run in runs]

    def periodic(name: str) -> bool:
        return _is_angle(system, name) and any(map(_within_a_turn, parts(name)))

    def column(name: str) -> np.ndarray:
        angle = _is_angle(system, name)
        return np.concatenate([_unwrapped(part) if angle and _within_a_turn(part) else part for part in parts(name)])

    if channels is None:
        channels = [n for n in system.measurable if any(n in run and np.isfinite(run[n]).any() for run in runs)]
    if not channels:
        raise DataError(
            f"The log measures nothing of the system. Give a column for one of: {listing(system.measurable)}."
        )
    t = np.concatenate([run.t for run in runs])
    return Record(
        channels=tuple(channels),
        angular=np.array([_is_angle(system, name) for name in channels]),
        periodic=np.array([periodic(name) for name in channels]),
        edges=np.cumsum([0, *map(len, runs)]),
        t=t,
        y=np.column_stack([column(name) for name in channels]),
        u=np.column_stack([np.empty((len(t), 0)), *map(column, system.inputs)]),
        hold=hold,
        known=tuple(run.start for run in runs),
    )


def _is_angle(system: System, name: str) -> bool:
    return name in system.angles or (name in system.outputs and system.outputs[name].func.__name__ == "wrap")


def _within_a_turn(angle: np.ndarray) -> bool:
    """Whether an angle may have been wrapped. One that counts its turns is left as it is, however fast they are."""
    values = angle[np.isfinite(angle)]
    return bool(len(values)) and np.ptp(np.quantile(values, [0.05, 0.95])) < math.tau


def _unwrapped(angle: np.ndarray) -> np.ndarray:
    """Each reading goes to the turn nearest to the course of its neighbours, so that a spike cannot add a turn."""
    result, known = angle.copy(), np.isfinite(angle)
    values = angle[known]
    steps = np.angle(np.exp(1j * np.diff(values, prepend=values[0])))
    turned = np.cumsum(scipy.ndimage.median_filter(steps, MEDIAN, mode="mirror"))
    course = turned + np.unwrap(np.angle(scipy.ndimage.uniform_filter1d(np.exp(1j * (values - turned)), MEDIAN)))
    turns = np.round((course - values) / math.tau)
    result[known] = values + math.tau * (turns - np.round(np.median(turns[:MEDIAN])))
    return result


def _held(t: np.ndarray, column: np.ndarray, hold: str, powers: int) -> np.ndarray:
    """One input's polynomials, shape (sample, powers), between the samples at which it was logged."""
    known = np.flatnonzero(np.isfinite(column))
    known = known[np.diff(t[known], append=np.inf) > 0]  # Of replicates, the last row's input holds.
    own = np.zeros((len(known), powers))
    own[:, 0] = column[known]
    spacing = np.diff(t[known])
    # A curve through a gap in the log would swing wildly, so the last value is held there.
    breaks = np.flatnonzero(spacing > GAP * np.median(spacing)) + 1 if len(spacing) else known[:0]
    for first, last in pairwise([0, *breaks, len(known)]):
        piece = polynomials(t[known[first:last]], torch.from_numpy(column[known[first:last], None]), hold).numpy()
        own[first : last - 1, : piece.shape[1]] = piece[..., 0]
    if len(known) == len(t):
        return own
    latest = np.maximum(np.searchsorted(known, np.arange(len(t)), side="right") - 1, 0)
    return moved_on(own[latest, :, None], t - t[known[latest]])[..., 0]


def moved_on(polynomials: np.ndarray, since: np.ndarray) -> np.ndarray:
    """Polynomials of shape (rows, powers, input) about an origin `since` later. Before their own they are constant."""
    shifted, powers = polynomials.copy(), polynomials.shape[1]
    shifted[since < 0, 1:] = 0
    for low in range(powers - 1):
        for power in range(powers - 2, low - 1, -1):
            shifted[:, power] += since[:, None] * shifted[:, power + 1]
    return shifted
