"""Prediction intervals: the size of each source of error from practice runs, and the width from held-out data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import scipy.stats
from threadpoolctl import threadpool_limits

from krl_dynamics.base.errors import DataError, KRLError
from krl_dynamics.base.graph import Node
from krl_dynamics.fitting.interval_sources import DISTURBANCE, START, UNKNOWNS, Doubt, Sources
from krl_dynamics.fitting.objective import correlation_lengths
from krl_dynamics.fitting.result import Evidence
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.uncertainty import Posterior
from krl_dynamics.fitting.windows import Windows

ORIGINS = 32
PRACTICE_ROWS = 30_000
WARMUPS = (2.0, 4.0, 8.0, 16.0)  # In timescales. Their variety tells the start's share of the error from the rest.
SOON = 3.0  # In timescales.
PRACTICE_WORTH = 8.0  # The practice runs count as this many independent held-out errors.


def checked_level(level: object) -> float:
    """A probability strictly between 0 and 1."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise KRLError(f"level must be a probability between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


@dataclass(frozen=True, eq=False)
class Scale:
    """One channel's error model: a new measurement has the variance `noise` + `sizes` · each source's variance."""

    noise: float
    sizes: np.ndarray  # (sources,)
    practice: np.ndarray  # The errors of the practice runs, in standard deviations.
    held_out: np.ndarray  # Those of the held-out runs.

    def variance(self, sources: np.ndarray) -> np.ndarray:
        """The variance of the signal itself, from each source's at its nominal size."""
        return np.minimum(sources, 1e150) @ self.sizes

    def multiple(self, level: float) -> float:
        """How many standard deviations hold that share of new errors."""
        count = len(self.held_out)
        rank = math.ceil((count + 1) * level - 1e-9)
        worth = count / correlation_lengths(self.held_out[:, None], np.ones((count, 1), bool))[0]
        found = np.sort(np.abs(self.held_out))[rank - 1], np.quantile(np.abs(self.practice), level)
        # Correlated errors may all be small by luck, and the model that made them had less data and so a wider band.
        # They can widen the band freely, but narrow it only a little.
        blend = np.exp(np.average(np.log(np.add(found, 1e-300)), weights=[worth, PRACTICE_WORTH]))
        blend = max(blend, 0.95 * found[1])
        tail = (1 + level) / 2
        return float(blend * scipy.stats.t.ppf(tail, 2 * (worth + PRACTICE_WORTH)) / scipy.stats.norm.ppf(tail))


class Calibration:
    """What turns the sources of error into an interval, for one fit.

    Attributes:
        scales: By channel.
        held_out: By channel, the errors along `Fit.held_out` and the variances of their sources.
    """

    def __init__(self, evidence: Evidence) -> None:
        trial, exam = evidence.trial, evidence.exam
        if exam is None:
            raise DataError(
                "The log is too short to hold any of it out, so nothing can calibrate an interval. "
                "Record more, or give fit some validation runs."
            )
        self.doubt = Doubt.of(trial, evidence.covariance, new_run=True)
        own, scored = Doubt.of(trial, evidence.covariance), evidence.scored["hybrid"]
        drill = _practice(evidence)
        practice, soon = _errors(trial, own, drill), _leads(trial, drill) < SOON * evidence.ladder.timescale
        optimism = Posterior.of(evidence.ladder.objective(trial, trial.length)).optimism
        if not evidence.validated:
            own = Doubt.of(scored, Posterior.of(evidence.search.ladder.objective(scored, scored.length)).covariance)
        self.held_out = _errors(scored, self.doubt if evidence.validated else own, exam)
        self.scales: dict[str, Scale] = {}
        for name, sigma in zip(trial.record.channels, trial.sigma, strict=True):
            noise, sizes, standardised = _sized(*practice[name], sigma**2, optimism)
            errors, sources = self.held_out[name]
            # The fit has absorbed the slow drift that random forces caused in its own log. They still show at the
            # start of a practice run, and in the held-out runs.
            for seen, causes in ([part[soon] for part in practice[name]], (errors, sources)):
                sizes[DISTURBANCE] = max(sizes[DISTURBANCE], _sized(seen, causes, sigma**2, 1.0)[1][DISTURBANCE])
            deviation = np.sqrt(noise + np.minimum(sources, 1e150) @ sizes)
            self.scales[name] = Scale(noise, sizes, standardised, (errors / deviation)[np.isfinite(errors)])
        columns = [column[np.isfinite(column)] for column in trial.record.y.T]
        self.spans = {name: float(np.ptp(c)) for name, c in zip(trial.record.channels, columns, strict=True) if len(c)}

    @classmethod
    def of(cls, evidence: Evidence) -> "Calibration":
        """A fit's calibration, which is made once."""
        if "calibration" not in evidence.cache:
            with threadpool_limits(1):
                evidence.cache["calibration"] = cls(evidence)
        return evidence.cache["calibration"]

    def usable(self, level: float, name: str | None = None) -> list[Scale]:
        """The scale of a channel, or else of every channel, that has enough held-out errors for this level."""
        scales = {name: self.scales[name]} if name in self.scales else self.scales
        needed = max(math.ceil(level / (1 - level) - 1e-9), 10)
        if usable := [scale for scale in scales.values() if min(len(scale.held_out), len(scale.practice)) >= needed]:
            return usable
        name, most = max(((name, len(scale.held_out)) for name, scale in scales.items()), key=lambda item: item[1])
        raise DataError(
            f"A {100 * level:g}% interval needs {needed:,} held-out measurements of {name} to calibrate it, and the "
            f"fit has {most:,}. Record about {5 * needed:,} samples or more, or ask for a lower level."
        )

    def half_widths(self, name: str, values: np.ndarray, sources: np.ndarray, level: float) -> np.ndarray:
        """For a channel, noise included; for any other signal, the widest that a channel's error model gives."""
        widths = []
        for scale in self.usable(level, name):
            multiple, noise = scale.multiple(level), scale.noise * (name in self.scales)
            # First-order errors grow without end, as under chaos. Real ones stop once all of the motion is lost.
            reach = max(self.spans.get(name, 0.0), float(np.ptp(values))) or np.inf
            widths.append(np.sqrt(multiple**2 * noise + np.minimum(multiple**2 * scale.variance(sources), reach**2)))
        return np.max(widths, axis=0)


@dataclass(frozen=True, eq=False)
class Band:
    """The interval around one prediction, whose free run begins at the sample `first`."""

    calibration: Calibration
    sources: Sources
    first: int
    level: float
    rival: Callable[[str], np.ndarray] | None  # The signals as another model that fits as well predicts them.

    def half_widths(self, name: str, node: Node, values: np.ndarray) -> np.ndarray:
        """For a signal with these values at all of the run's samples."""
        sources = np.pad(self.sources.variances(node), ((self.first, 0), (0, 0)), "edge")
        half = self.calibration.half_widths(name, values[np.isfinite(values)], sources, self.level)
        if self.rival is None:
            return half
        # First order cannot see that dry friction will stop a new run somewhere else. A formula that has it can.
        noise = self.calibration.scales[name].noise ** 0.5 if name in self.calibration.scales else 0.0
        return np.fmax(half, np.abs(self.rival(name) - values) + 0.8 * scipy.stats.norm.ppf(self.level) * noise)


def _practice(evidence: Evidence) -> Exam:
    """Predictions from many moments of the fitted record, each as long as the record and chaos allow."""
    ladder, record = evidence.ladder, evidence.trial.record
    ranges, rows = ladder.ranges, []
    known = np.intersect1d(ranges.samples(), record.measured, assume_unique=True)
    for i, first in enumerate(known[np.linspace(0, len(known), ORIGINS, endpoint=False).astype(int)]):
        end = ranges.last[np.searchsorted(ranges.first, first, side="right") - 1]
        seen = known[slice(*np.searchsorted(known, [first, end]))]
        since, warmup = record.t[seen] - record.t[first], min(WARMUPS[i % 4] * ladder.timescale, evidence.horizon)
        split = min(max(int(np.searchsorted(since, warmup)), 2 * evidence.trial.states), max(len(seen) // 2, 1))
        # A few long runs show how errors grow, and the many short ones cost little.
        reach = PRACTICE_ROWS // (8 if i % 9 == 0 else 2 * ORIGINS)
        if split < len(seen):
            last = np.clip(np.searchsorted(since, since[split] + evidence.horizon), split + 1, split + reach)
            rows.append((first, seen[split], seen[last - 1] + 1))
    table = np.array(rows)
    return Exam(ladder.smoother, Windows.of(table[:, [0, 2]]), table[:, 1], ladder.timescale)


def _leads(trial: Trial, exam: Exam) -> np.ndarray:
    """How far ahead each of an exam's scored samples is predicted [s]."""
    t = trial.record.t
    return np.concatenate([t[first:last] - t[first] for first, last in exam.scored.pairs()])


def _errors(trial: Trial, doubt: Doubt, exam: Exam) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each channel, the errors at an exam's scored samples, and the variances of their sources."""
    sources = Sources(trial, doubt, exam.windows, exam.split, exam.starts(trial))
    late, signal = ~sources.response.early, trial.model.equations.signal
    return {
        name: (errors[late], sources.variances(signal(name))[late])
        for name, errors in zip(trial.record.channels, sources.response.errors.T, strict=True)
    }


def _sized(
    errors: np.ndarray, sources: np.ndarray, variance: float, optimism: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The likeliest noise and size of each source, and the errors in the standard deviations that these give."""
    known = np.isfinite(errors) & (sources < 1e100).all(axis=1)
    if not known.any():
        return variance, np.array([1.0, 0.0, 1.0, 1.0]), errors[known]
    start, disturbance, unknowns = sources[known][:, [START, DISTURBANCE, UNKNOWNS]].T
    # White noise brings its own error in the start, and correlated noise more. Drift that these errors show along the
    # unknowns' directions is a fault of the model, since the unknowns were fitted to them.
    parts, squares = np.array([variance + start, start, disturbance, unknowns]), errors[known] ** 2 + 1e-6 * variance
    sizes = squares.mean() / (np.median(parts, axis=1) + 1e-3 * parts.mean(axis=1) + 1e-150) / 4
    step = 1 + len(squares) // 10_000
    some, their_squares = parts[:, ::step].copy(), squares[::step].copy()
    for _ in range(300):  # Multiplicative steps on the Gaussian likelihood keep every size positive.
        inverse = 1 / (sizes @ some)
        sizes *= (some @ (their_squares * inverse**2)) / (some @ inverse + 1e-300)
    white, more, pushed, drift = optimism * sizes
    return white * variance, np.array([white + more, pushed, 1 + drift, 1.0]), errors[known] / np.sqrt(sizes @ parts)
