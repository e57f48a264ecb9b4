"""Fitting on windows that grow from short to long, so that each length starts near its own minimum."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting import starts as start_states
from krl_dynamics.fitting.objective import EXACT, Objective
from krl_dynamics.fitting.relevance import WeightPrior
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Pass, Trial
from krl_dynamics.fitting.windows import Windows, cut, thinned
from krl_dynamics.residual.least_squares import levenberg_marquardt

SHORTEST = 1.5  # The first windows, in timescales: a quarter of a period.
GROWTH = 3.0
ROUND = 8  # Iterations.
ANCHOR = 0.1
MAX_SUBSTEPS = 128
MAX_AMPLIFICATION = 100.0  # Of a small change in the start; beyond it a window counts as unpredictable.
GLIMPSE, GLIMPSE_SAMPLES = 0.1, 3_000  # The length of a moment, in timescales, and the samples in all that are tried.
SHORTSIGHTED = 1.1  # Over a moment, a network may have at most this many times the formula's error.
STILL = 1e-3  # How far the weights may move once they have been stopped for that.
LOST = 0.6  # An error of this share of the signal's spread means that the free run no longer follows the data.


@dataclass(frozen=True, eq=False)
class Ladder:
    """How trials are fitted to some stretches of a record."""

    smoother: Smoother
    ranges: Windows
    timescale: float  # [s]
    noise: np.ndarray | None

    def windows(self, trial: Trial, length: float) -> Windows:
        return cut(trial.record, self.ranges, length, trial.states)

    def starts(self, trial: Trial, windows: Windows, emphasis: np.ndarray | None = None) -> np.ndarray:
        """The best starts for the model as it is."""
        starts = trial.points[windows.first]
        unknown = np.isnan(starts).any(axis=1)
        if unknown.any():
            starts[unknown] = start_states.first_guess(trial, self.smoother, windows[unknown], self.timescale)
        return start_states.refine(trial, windows, starts, 5, emphasis)[0]

    def anchors(self, trial: Trial, windows: Windows) -> np.ndarray:
        """Factors on the errors, shape (sample, channel), that tie each window's start to its first measurements.

        Where errors grow along a window, a free start would be moved off the data to spread them out. No prediction
        can do that, so the fit would be hiding the very drift that it should remove.
        """
        emphasis = np.ones(trial.record.y.shape)
        heads = start_states.opening(trial, windows, self.timescale)
        growth = np.maximum((trial.sigma / trial.floor) ** 2 - 2, 0)
        shares = np.repeat(windows.sizes / heads.sizes - 1, heads.sizes)[:, None]
        emphasis[heads.samples()] = np.sqrt(1 + ANCHOR * shares * np.minimum(growth, 1e4))
        return emphasis

    def objective(self, trial: Trial, length: float, robust: bool = False) -> Objective:
        """The problem for windows of one length, without the windows on which the model fails as it is."""
        windows = self.windows(trial, length)
        emphasis = self.anchors(trial, windows)
        starts = self.starts(trial, windows, emphasis)
        trial, result = _fine_enough(trial, windows, starts)
        sound = np.isfinite(result.squares).all(axis=1)
        if not sound.any() or (sound.mean() < 0.5 and trial.length):
            raise FitError(
                f"The formula diverges or is not finite within {length:.3g} s of the measured states. "
                "Check the columns and their units, and start the parameters nearer to their true values."
            )
        if not sound.all():
            windows, starts = windows[sound], starts[sound]
            result = trial.simulate(windows, starts)
        if robust:
            error = window_errors(trial, result)
            emphasis[windows.samples()] /= np.repeat(
                np.hypot(1, error / (3 * np.median(error) + 1e-150)), windows.sizes
            )[:, None]
        return Objective(_updated(trial, result), windows, starts, result.errors, self.noise, emphasis)

    def stage(self, trial: Trial, length: float, iterations: int, tolerance: float, robust: bool = False) -> Trial:
        """Fit on windows of one length. With `robust`, windows that fit far worse than most count for less."""
        objective, before = self.objective(trial, length, robust), np.inf
        learning = bool(trial.model.features)
        damping = 1e-3 if learning else 1e-5
        allowed = SHORTSIGHTED * self._glimpse(trial.formula, trial) if trial.formula else np.inf
        while True:
            # The weights' prior and the count of independent errors both follow the fit, so it goes in rounds.
            solution = levenberg_marquardt(
                objective,
                objective.start,
                objective.lower,
                objective.upper,
                max_iterations=min(ROUND, iterations) if learning else iterations,
                tolerance=tolerance,
                damping=damping,
                metric=objective.metric,
            )
            trial, starts = objective.split(solution.unknowns)
            result = trial.simulate(objective.windows, starts)
            trial = _updated(objective.reweighted(trial) if learning else trial, result)
            if trial.formula and self._glimpse(trial, trial) > allowed:
                sound = objective.trial
                still = sound.but(prior=WeightPrior.holding(sound.weights, STILL), formula=None)
                return self.stage(still, length, ROUND, tolerance).but(prior=sound.prior, formula=sound.formula)
            iterations, damping = iterations - ROUND, min(solution.damping, 1e-3)
            if not learning or iterations <= 0 or (solution.converged and misfit(trial) > (1 - 3 * tolerance) * before):
                return trial.but(length=length, floor=np.minimum(trial.floor, trial.sigma))
            before = misfit(trial)
            emphasis = self.anchors(trial, objective.windows)
            objective = Objective(trial, objective.windows, starts, result.errors, self.noise, emphasis)

    def _glimpse(self, trial: Trial, along: Trial) -> float:
        """A trial's misfit over a moment at a time, along another's motion.

        Under feedback the input cancels whatever disturbs the rig, so a free run is best served by a model that
        ignores the input and recalls the controller's set points. A network can build that from steep wells in its
        force. Long windows reward them, and so do held-out blocks of the same task; the next moment shows them up.
        """
        windows = thinned(self.windows(along, GLIMPSE * self.timescale), GLIMPSE_SAMPLES)
        windows = windows[np.isfinite(along.points[windows.first]).all(axis=1)]
        if not len(windows):
            return np.inf
        trial = trial.but(record=along.record, points=along.points, dt=along.dt)
        errors = window_errors(trial, trial.simulate(windows, self.starts(trial, windows)))
        return float(np.sqrt(np.mean(np.fmin(errors, 1) ** 2))) + EXACT

    def climb(self, trial: Trial, first: float, last: float, iterations: int, tolerance: float) -> Iterator[Trial]:
        """The trial after each length from `first` to `last`, or to the longest that the model can follow."""
        last = min(last, float(self.ranges.durations(trial.record).max()))
        length, count = min(first, last), 0
        while True:
            if count != (count := len(self.windows(trial, length))) or length == last:
                try:
                    longer = self.stage(trial, length, iterations, tolerance)
                except FitError:
                    if length == min(first, last):
                        raise
                    return
                if length > first and misfit(longer) > max(LOST, 1.5 * misfit(trial)):
                    return
                yield (trial := longer)
            limit = min(last, self.predictable(trial, GROWTH**2 * length))
            if limit < 1.2 * length:
                return
            length = limit if limit < 1.5 * GROWTH * length else GROWTH * length

    def predictable(self, trial: Trial, length: float) -> float:
        """The time [s] for which small changes stay small in most windows; infinite if that is beyond `length`."""
        samples = self.ranges.samples()
        known = np.flatnonzero(np.isfinite(trial.points[samples]).all(axis=1))
        first = samples[known[np.linspace(0, len(known) - 1, 16).astype(int)]]
        ends = self.ranges.last[np.searchsorted(self.ranges.first, first, side="right") - 1]
        reach = [
            a + np.searchsorted(trial.record.t[a:b], trial.record.t[a] + length)
            for a, b in zip(first, ends, strict=True)
        ]
        windows = Windows(first, np.maximum(reach, first + 1))
        times = amplification_times(trial, windows, trial.points[first], trial.points[samples[known]])
        return float(np.sort(times)[len(times) // 4])


@np.errstate(over="ignore", invalid="ignore")  # A run that blows up counts as having come apart.
def amplification_times(trial: Trial, windows: Windows, starts: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """When a small change in each start has grown `MAX_AMPLIFICATION` times [s]; infinite if it never does.

    Changes are measured against the spread of the points in `motion`.
    """
    spread = np.nanstd(motion, axis=0)
    spread = np.where(spread > 0, spread, 1.0)
    nudge = np.random.default_rng(0).choice([-1e-5, 1e-5], starts.shape)
    plain, nudged = (
        trial.simulate(windows, points).seen[:, -trial.states :] for points in (starts, starts + nudge * spread)
    )
    apart = ~((np.abs(nudged - plain) / spread).max(axis=1) < 1e-5 * MAX_AMPLIFICATION)
    times = []
    for first, part in zip(windows.first, np.split(apart, windows.offsets[1:-1]), strict=True):
        # Chatter across a jump in the force parts the runs for a moment only.
        lasting = len(part) - int(np.argmin(part[::-1])) if part.any() and part[-1] else None
        times.append(
            np.inf if lasting is None else trial.record.t[first + min(lasting, len(part) - 1)] - trial.record.t[first]
        )
    return np.array(times)


def misfit(trial: Trial) -> float:
    """The typical error as a share of the signal's spread."""
    return float(np.exp(np.mean(np.log(trial.sigma / trial.record.spread))))


def window_errors(trial: Trial, result: Pass) -> np.ndarray:
    """Each window's root-mean-square error, as a share of the signals' spread."""
    return np.sqrt((result.squares / trial.record.spread**2).sum(axis=1) / result.windows.sizes)


def _updated(trial: Trial, result: Pass) -> Trial:
    """The trial with the states and the size of the errors that a simulation gave."""
    record, samples = trial.record, result.windows.samples()
    points = np.full((len(record.t), trial.states), np.nan)
    points[samples] = result.seen[:, -trial.states :]
    numbers = np.isfinite(record.y[samples]).sum(axis=0)
    sigma = np.sqrt(result.squares.sum(axis=0) / np.maximum(numbers, 1)) + EXACT * record.spread
    return trial.but(points=points, sigma=np.where(numbers > 0, sigma, record.spread))


def _fine_enough(trial: Trial, windows: Windows, starts: np.ndarray) -> tuple[Trial, Pass]:
    """Halve the step until that changes the simulation by much less than its error."""
    record, channels = trial.record, len(trial.record.channels)
    result = trial.simulate(windows, starts)
    finest = float(np.median(record.gaps[record.gaps > 0])) / MAX_SUBSTEPS
    while trial.dt > 2 * finest:
        finer = trial.but(dt=trial.dt / 2)
        other = finer.simulate(windows, starts)
        sound, sound_finer = (np.isfinite(item.squares).all(axis=1) for item in (result, other))
        if sound.any() and sound.sum() >= sound_finer.sum():
            rows = np.repeat(sound & sound_finer, windows.sizes)
            with np.errstate(all="ignore"):
                change = np.mean((result.errors - other.errors)[rows, :channels] ** 2, axis=0)
                error = np.minimum(np.mean(other.errors[rows] ** 2, axis=0), record.spread**2)
            if not (change > 0.15**2 * error + (1e-6 * record.spread) ** 2).any():
                break
        trial, result = finer, other
    return trial, result
