"""Blocked cross-validation. A model is fitted again without each fold, and then predicts that fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting.data.record import Record
from krl_dynamics.fitting.data.windows import Windows, cut
from krl_dynamics.fitting.shooting.estimator import TOLERANCE, solved
from krl_dynamics.fitting.shooting.filtering import Track, filled
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.objective import Objective

FOLDS = 5
LEAST_RUNS = 3  # Fewer folds give no standard error to speak of.
LEAST_TO_HOLD_OUT = 15  # Measured samples.
REFIT = 4  # Iterations for each fold, which starts from the fit to all of them.
WARMUP = 100  # Samples before a free run, as in `predict`.
SETTLING = 4.0  # The timescales that settle a state.
MOST_RUNS = 16  # Free runs in one fold.
DIVERGED = 10.0  # The loss of a run that fails counts as an error of this many times the signal's spread.


@dataclass(frozen=True, eq=False)
class Fold:
    """Free runs over held-out samples. Each takes its start from the samples before it, and then sees only inputs."""

    blocks: Windows
    warmups: Windows  # Each ends where its run begins.
    runs: Windows

    @classmethod
    def of(
        cls,
        record: Record,
        ranges: Windows,
        blocks: Windows,
        horizon: float,
        timescale: float,
        states: int,
        warmup: int = WARMUP,
    ) -> "Fold":
        """The blocks in runs of up to `horizon` seconds. One that begins a stretch gives up its start as a warm-up,
        which is then fitted too: it often holds the log's extremes.

        Args:
            warmup: In measured samples. It is longer where that is less than `SETTLING` timescales.
        """
        rows, held, warmups, runs = record.measured, [], [], []
        least = -(-3 * states // len(record.channels))
        settle = max(least, warmup, int(min(SETTLING * timescale / record.interval, len(rows) / 25)))
        for first, last in blocks.pairs():
            origin = int(ranges.first[np.searchsorted(ranges.first, first, side="right") - 1])
            begin, low, high = np.searchsorted(rows, [origin, first, last])
            own = rows[max(low, begin + max(least, min(settle, (high - low) // 3))) : high]
            if len(own) and record.t[own[-1]] > record.t[own[0] - 1]:
                count = np.clip(round((record.t[own[-1]] - record.t[own[0] - 1]) / horizon), 1, len(own))
                held.append((own[0], last))
                for piece in np.array_split(own, count):
                    warmups.append((rows[max(begin, np.searchsorted(rows, piece[0]) - settle)], piece[0]))
                    runs.append((piece[0], piece[-1] + 1))
        kept = np.unique(np.linspace(0, len(runs) - 1, min(len(runs), MOST_RUNS)).round().astype(int))
        return cls(Windows.of(held), Windows.of(warmups)[kept], Windows.of(runs)[kept])

    def starts(self, iterate: Iterate) -> np.ndarray:
        """The point that the smoother gives at the end of each warm-up."""
        warmups = iterate.after_dead_time(self.warmups)
        x = Track(iterate, warmups, informed=True).settled(iterate.warmup_noise, 3)[1]
        return iterate.points_at(warmups.last - 1, x[warmups.offsets[1:] - 1])

    def free_runs(self, iterate: Iterate, starts: np.ndarray | None = None) -> np.ndarray:
        """The predicted channels at `runs.samples()`; NaN where a run has diverged."""
        windows = Windows(self.runs.first - 1, self.runs.last)
        starts = self.starts(iterate) if starts is None else starts
        for _ in range(3):  # The step was chosen without this fold, which may be stiffer.
            result = iterate.simulate(windows, starts)
            if (result.squares < DIVERGED**2 * windows.sizes[:, None] * iterate.record.spread**2).all():
                break
            iterate = iterate.but(step=iterate.step.halved().halved())
        seen = result.seen
        return np.delete(seen[:, : len(iterate.record.channels)], windows.offsets[:-1], axis=0)

    def free_run_loss(self, iterate: Iterate) -> np.ndarray:
        """Each channel's mean squared error, as a share of its variance; NaN if the fold does not measure it."""
        record, samples = iterate.record, self.runs.samples()
        with np.errstate(all="ignore"):
            squares = np.fmin((record.errors(self.free_runs(iterate), samples) / record.spread) ** 2, DIVERGED**2)
            return _mean(squares, np.isfinite(record.y[samples]))

    def likelihood_loss(self, iterate: Iterate) -> np.ndarray:
        """Likewise for the innovations: the variance of white noise that would have their likelihood.

        The noise is scaled to suit the fold, so that one which is merely louder than the rest does not decide.
        """
        assert iterate.noise is not None
        windows, record = Windows(iterate.after_dead_time(self.warmups).first, self.runs.last), iterate.record
        track = Track(iterate, windows)
        held = track.samples >= np.repeat(self.runs.first, windows.sizes)
        forward, counted = track.filtered(iterate.noise), np.isfinite(record.y[track.samples[held]])
        variances = forward.variances[held]
        with np.errstate(all="ignore"):
            size = np.exp(_mean(np.log(variances), counted)) * _mean(
                forward.innovations[held] ** 2 / variances, counted
            )
            return np.where(counted.any(axis=0), np.fmin(size / record.spread**2, DIVERGED**2), np.nan)


def _blocks(record: Record, ranges: Windows, each_run: bool) -> list[Windows]:
    """The ranges dealt into folds of consecutive samples; with `each_run`, every run is dealt into all of them.

    A few runs of like size are the folds themselves, since the rest of a run says too much about a part of it.
    """
    rows = np.intersect1d(ranges.samples(), record.measured, assume_unique=True)
    if len(np.unique(record.t[rows] + 1j * record.run_of[rows])) < LEAST_TO_HOLD_OUT:
        return []
    shares = np.bincount(record.run_of[rows]) / len(rows)
    if not each_run and LEAST_RUNS <= len(shares) <= FOLDS and 0.5 / FOLDS < shares.min() <= shares.max() < 0.5:
        return [ranges.within(record.run_of == i) for i in range(len(shares))]
    labels = np.full(len(record.t), -1)
    for group in filter(len, np.split(rows, np.searchsorted(rows, record.edges[1:-1])) if each_run else [rows]):
        edges, breaks = np.linspace(0, len(group), FOLDS + 1).round().astype(int), np.searchsorted(group, ranges.first)
        for i in range(1, FOLDS):  # A fold's edge moves to a nearby break in the log, rather than leave a sliver.
            nearest = breaks[np.abs(breaks - edges[i]).argmin()]
            edges[i] = nearest if abs(nearest - edges[i]) < 0.25 * len(group) / FOLDS else edges[i]
        for i, (low, high) in enumerate(pairwise(edges)):
            if high > low:
                labels[group[low] : group[high - 1] + 1] = i
    return [ranges.within(labels == i) for i in range(FOLDS)]


def folds_of(iterate: Iterate, ranges: Windows) -> list[Windows]:
    """The blocks of each fold for an iterate's record and system."""
    return _blocks(iterate.record, ranges, any(item.per_run for item in iterate.model.system.parameters.values()))


def refitted(whole: Objective, folds: Sequence[Windows]) -> list[Iterate]:
    """An objective's iterate fitted without each fold in turn. No window crosses the fold, so its drift cannot leak."""
    iterate, record, points, results = whole.iterate, whole.iterate.record, filled(whole.iterate), []
    for blocks in folds:
        windows = cut(record, whole.windows.within(~blocks.mask(record)), np.inf, iterate.states)
        if not len(windows) or not whole.layout.size:
            results.append(iterate)
            continue
        result = iterate.simulate(windows, points[windows.first], whole.weighting)
        objective = Objective(iterate, points[windows.first], result, whole.levels, whole.weighting)
        other = solved(objective, REFIT, TOLERANCE, 1e-5)[0]
        results.append(iterate.but(theta=other.theta, weights=other.weights))
    return results


def losses(folds: Sequence[Fold], iterates: Sequence[Iterate], likelihood: bool) -> np.ndarray:
    """The held-out losses, shape (folds, channel)."""
    result = []
    for fold, iterate in zip(folds, iterates, strict=True):
        try:
            result.append(fold.likelihood_loss(iterate) if likelihood else fold.free_run_loss(iterate))
        except FitError:
            result.append(np.full(len(iterate.record.channels), DIVERGED**2))
    losses = np.array(result)
    return losses[:, ~np.isnan(losses).all(axis=0)] + 1e-14  # Errors at round-off are all alike.


def jackknife(values: np.ndarray) -> np.ndarray:
    """The variance of estimates, from their values without each fold: shape (folds, ...)."""
    return (len(values) - 1) * values.var(axis=0)


def _mean(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return np.sum(values, axis=0, where=counted) / counted.sum(axis=0)
