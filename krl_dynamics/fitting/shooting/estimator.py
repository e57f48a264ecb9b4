"""Fitting one model to some stretches of a record, by output error or by the Kalman filter's likelihood.

Output error is multiple shooting with horizon continuation: windows grow from short to long, so that each length starts
near its own minimum.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.estimation.noise import Noise
from krl_dynamics.fitting.data.smoothing import LocalPolynomials
from krl_dynamics.fitting.data.windows import Windows, cut, excerpt
from krl_dynamics.fitting.shooting import dead_times, initial_states
from krl_dynamics.fitting.shooting.filtering import Track, filled, innovation_sizes
from krl_dynamics.fitting.shooting.gradient_matching import matched
from krl_dynamics.fitting.shooting.iterate import Iterate, Pass, Weighting
from krl_dynamics.fitting.shooting.objective import EXACT, Objective
from krl_dynamics.fitting.shooting.predictability import converged_step, predictable
from krl_dynamics.residual.least_squares import Solution, levenberg_marquardt
from krl_dynamics.residual.selection import WORTHWHILE

SHORTEST = 1.5  # The first windows, in timescales: a quarter of a period.
GROWTH = 3.0
LONGEST_SAMPLES = 25_000  # In one window, so that a Jacobian fits in memory.
ROUND = 8  # Iterations between updates of the weights' prior, or of the filter's gains.
ITERATIONS, TOLERANCE = 32, 3e-3
LOST = 0.6  # An error of this share of the signal's spread means that a free run no longer follows the data.
FOLLOWED = 0.1  # One below this share means that it does, and that no other start is needed.
NOISE_NUMBERS = 40_000  # Samples times states squared from which the noise is estimated.


@dataclass(frozen=True, eq=False)
class Estimator:
    """How models are fitted to some stretches of a record."""

    curves: LocalPolynomials
    ranges: Windows
    timescale: float  # [s]
    levels: np.ndarray | None = None  # The sensors' noise levels, if the user gave them.
    filtering: bool = False  # Whether `fit` maximises the filter's likelihood, rather than minimise output error.
    finest: float = 0.0  # The shortest step [s] that a fit may take.

    def by(self, filtering: bool) -> "Estimator":
        return replace(self, filtering=filtering)

    def on(self, ranges: Windows) -> "Estimator":
        return replace(self, ranges=ranges)

    @property
    def longest(self) -> float:
        """The longest window [s]."""
        record = self.curves.record
        return min(float(self.ranges.durations(record).max()), LONGEST_SAMPLES * record.interval)

    def readings(self, iterate: Iterate) -> int:
        """How many measured values the ranges hold."""
        return int(np.isfinite(iterate.record.y[self.ranges.samples()]).sum())

    def windows(self, iterate: Iterate, length: float = np.inf) -> Windows:
        return cut(iterate.record, iterate.after_dead_time(self.ranges), min(length, self.longest), iterate.states)

    def starts(self, iterate: Iterate, windows: Windows, weighting: Weighting) -> np.ndarray:
        """The best starts for the model as it is."""
        starts = iterate.points[windows.first]
        unknown = np.isnan(starts).any(axis=1)
        if unknown.any():
            starts[unknown] = initial_states.first_guess(iterate, self.curves, windows[unknown], self.timescale)
        return initial_states.refine(iterate, windows, starts, 5, weighting)[0]

    def objective(self, iterate: Iterate, length: float, robust: bool = False, check_step: bool = True) -> Objective:
        """Output error on windows of one length, without those on which the model fails as it is.

        Args:
            robust: Windows that fit far worse than most count for less.
        """
        windows, record = self.windows(iterate, length), iterate.record
        weighting = Weighting(None if record.excess is None else (1 + record.excess / iterate.sigma**2) ** -0.5)
        starts = initial_states.with_known(iterate, windows, iterate.points[windows.first])[0]
        if np.isnan(starts).any():
            starts = self.starts(iterate, windows, weighting)
        if check_step:
            iterate, result = converged_step(iterate, windows, starts, weighting, finest=self.finest)
        else:
            result = iterate.simulate(windows, starts, weighting)
        sound = np.isfinite(result.squares).all(axis=1)
        if not sound.any() or (sound.mean() < 0.5 and iterate.length):
            raise FitError(
                f"The formula diverges or is not finite within {length:.3g} s of the measured states. "
                "Check the columns and their units, and start the parameters nearer to their true values."
            )
        if not sound.all():
            windows, starts = windows[sound], starts[sound]
            result = iterate.simulate(windows, starts, weighting)
        if robust:
            error, emphasis = window_errors(iterate, result), np.ones(record.y.shape)
            factors = np.hypot(1, error / (3 * np.median(error) + 1e-150))
            emphasis[windows.samples()] /= np.repeat(factors, windows.sizes)[:, None]
            weighting = Weighting(emphasis * (1 if weighting.emphasis is None else weighting.emphasis))
        weighted = iterate.simulate(windows, starts, weighting) if robust else result
        return Objective(updated(iterate, result), starts, weighted, self.levels, weighting)

    def likelihood(self, iterate: Iterate, refresh: bool = True) -> Objective:
        """The filter's innovations with its gains held. With `refresh`, the noise and states are estimated first."""
        iterate, track = (
            self.tracked(iterate) if refresh or not iterate.noise else (iterate, Track(iterate, self.windows(iterate)))
        )
        assert iterate.noise is not None
        weighting, sizes = track.weighting(iterate.noise)
        starts = filled(iterate)[track.windows.first]
        result = iterate.simulate(track.windows, starts, weighting)
        return Objective(iterate.but(sigma=sizes), starts, result, self.levels, weighting)

    def local(self, iterate: Iterate) -> Objective:
        """The objective that `fit` has minimised."""
        return (
            self.likelihood(iterate, False) if self.filtering else self.objective(iterate, iterate.length, False, False)
        )

    def noise(self, iterate: Iterate) -> Noise:
        """The likeliest noise, from an excerpt of a long record."""
        samples = max(NOISE_NUMBERS // iterate.states**2, 1200 // len(iterate.record.channels), 100)
        rough = Track(iterate, excerpt(iterate.record, self.windows(iterate), samples, iterate.states))
        track = rough.settled(noise := rough.estimated(iterate.noise, self.timescale, self.levels), 2)[0]
        return noise if track is rough else track.estimated(noise, self.timescale, self.levels)

    def with_noise(self, iterate: Iterate) -> Iterate:
        """An iterate of output error with its likeliest noise: on the states, or else coloured and on the sensors.

        A sensor's filter makes errors that are correlated for a moment and never add up, as process noise would.
        """
        noise, record = self.noise(iterate), iterate.record
        if not noise.process.any():
            return iterate.but(noise=noise)
        windows = self.windows(iterate, iterate.length)
        errors = iterate.simulate(windows, filled(iterate)[windows.first]).errors.T
        series = [own[known] for own, known in zip(errors, np.isfinite(record.y[windows.samples()]).T, strict=True)]
        sizes = np.array([np.sqrt(np.mean(own**2)) for own in series]) + EXACT * record.spread
        memory = np.array([own[1:] @ own[:-1] / max(len(own), 1) for own in series]) / sizes**2
        if (memory < np.exp(-record.interval / self.timescale)).all():
            innovations = innovation_sizes(Track(iterate, self.windows(iterate)).filtered(noise))
            if np.prod(sizes * np.sqrt(1 - memory**2) / innovations) < 1:  # First-order autoregression does better.
                noise = Noise(sizes**2, 0 * noise.process)
        return iterate.but(noise=noise)

    def tracked(self, iterate: Iterate) -> tuple[Iterate, Track]:
        """The iterate with its likeliest noise and its smoothed states, and the model linearised along them."""
        track, x = Track(iterate, self.windows(iterate)).settled(noise := self.noise(iterate), 2)
        points = np.full(iterate.points.shape, np.nan)
        points[track.samples] = iterate.points_at(track.samples, x)
        return iterate.but(points=points, noise=noise), track

    def opening(self, iterate: Iterate) -> Iterate:
        """The formula on the shortest windows, from the user's values or from gradient matching."""
        length, results, failure = SHORTEST * self.timescale, list[Iterate](), None
        match = matched(iterate, self.curves, self.ranges)
        for start in [*([match.iterate] if match else []), iterate]:
            if results and match and match.own and results[0].misfit < FOLLOWED:
                break
            try:
                results.append(self.stage(start, length, robust=True))
            except FitError as error:
                failure = error
        if failure is not None and not results:
            raise failure
        covered = [len(result.fitted) for result in results]
        results = [result for result, count in zip(results, covered, strict=True) if count >= 0.9 * max(covered)]
        return results[-1] if results[-1].misfit < WORTHWHILE * results[0].misfit else results[0]

    def fit(
        self, iterate: Iterate, first: float | None = None, iterations: int = ITERATIONS, tolerance: float = TOLERANCE
    ) -> Iterate:
        """The best values near an iterate's. Output error begins on windows `first` seconds long, or the iterate's."""
        if not self.filtering:
            return [*self.continuation(iterate, first or iterate.length, iterations, tolerance)][-1]
        iterate = self.stage(iterate, first, ROUND) if first else iterate
        iterate = self.stepped(iterate)
        best = objective = self.likelihood(iterate)
        for _ in range(-(-iterations // ROUND)):
            fitted = solved(objective, min(ROUND, iterations), tolerance)[0]
            try:
                before, objective = best.iterate.misfit, self.likelihood(fitted.but(length=self.longest))
            except FitError:  # With its gains held, the filter has been led to values at which it diverges.
                break
            best = objective if objective.iterate.misfit < before * (1 + tolerance) else best
            if not objective.iterate.misfit < before * (1 - tolerance):
                break
        return best.iterate.but(length=self.longest, filtered=True)

    def stepped(self, iterate: Iterate) -> Iterate:
        """The iterate with a step that has converged on the windows of its fit, or on short ones for the filter."""
        windows = self.windows(iterate, SHORTEST * self.timescale if self.filtering else iterate.length)
        return converged_step(iterate, windows, filled(iterate)[windows.first], Weighting(), finest=self.finest)[0]

    def stage(
        self,
        iterate: Iterate,
        length: float,
        iterations: int = ITERATIONS,
        tolerance: float = TOLERANCE,
        robust: bool = False,
    ) -> Iterate:
        """Minimise output error on windows of one length."""
        objective, before, damping = self.objective(iterate, length, robust), np.inf, None
        learning = bool(iterate.model.features)
        while True:  # The weights' prior and the count of independent errors both follow the fit, so it goes in rounds.
            iterate, result, solution = solved(
                objective, min(ROUND, iterations) if learning else iterations, tolerance, damping
            )
            iterations, damping = iterations - ROUND, min(solution.damping, 1e-3)
            if (
                not learning
                or iterations <= 0
                or (solution.converged and iterate.misfit > (1 - 3 * tolerance) * before)
            ):
                return iterate.but(length=length, filtered=False)
            before, starts = iterate.misfit, objective.split(solution.unknowns)[1]
            objective = Objective(iterate, starts, result, self.levels, objective.weighting)

    def continuation(
        self, iterate: Iterate, first: float, iterations: int = ITERATIONS, tolerance: float = TOLERANCE
    ) -> Iterator[Iterate]:
        """The iterate after each length of window from `first`, up to the longest that the model can follow."""
        last = self.longest
        length, count = min(first, last), 0
        while True:
            if count != (count := len(self.windows(iterate, length))) or length == last:
                try:
                    longer = self.stage(iterate, length, iterations, tolerance)
                except FitError:
                    if length == min(first, last):
                        raise
                    return
                if length > first and longer.misfit > max(LOST, 1.5 * iterate.misfit):
                    return
                yield (iterate := longer)
            if not (length := self.next_length(iterate, length)):
                return

    def next_length(self, iterate: Iterate, length: float) -> float:
        """The length [s] of the next windows, or zero if they can grow no more."""
        if self.longest < 1.2 * length:
            return 0.0
        limit = min(self.longest, predictable(iterate, self.ranges, GROWTH**2 * length))
        return 0.0 if limit < 1.2 * length else limit if limit < 1.5 * GROWTH * length else GROWTH * length


def solved(
    objective: Objective, iterations: int, tolerance: float, damping: float | None = None
) -> tuple[Iterate, Pass, Solution]:
    """Levenberg–Marquardt from the objective's iterate: the new one, its simulation, and how the search ended."""
    learning = bool(objective.iterate.model.features and objective.layout.groups)
    start = objective.start
    if len(objective.weighting.gains):
        start = dead_times.searched(objective.iterate, objective.layout, objective.cost, start)
    solution = levenberg_marquardt(
        objective,
        start,
        objective.lower,
        objective.upper,
        max_iterations=iterations,
        tolerance=tolerance,
        damping=damping or (1e-3 if learning else 1e-5),
        metric=objective.metric,
    )
    iterate, result = objective.split(solution.unknowns)[0], objective.simulated(solution.unknowns)
    return updated(objective.reweighted(iterate) if learning else iterate, result), result, solution


def window_errors(iterate: Iterate, result: Pass) -> np.ndarray:
    """Each window's root-mean-square error, as a share of the signals' spread."""
    return np.sqrt((result.squares / iterate.record.spread**2).sum(axis=1) / result.windows.sizes)


def updated(iterate: Iterate, result: Pass) -> Iterate:
    """The iterate with the states and the size of the errors that a simulation gave."""
    record, samples = iterate.record, result.windows.samples()
    points = np.full((len(record.t), iterate.states), np.nan)
    points[samples] = result.seen[:, -iterate.states :]
    numbers = np.isfinite(record.y[samples]).sum(axis=0)
    sigma = np.sqrt(result.squares.sum(axis=0) / np.maximum(numbers, 1)) + EXACT * record.spread
    return iterate.but(points=points, sigma=np.where(numbers > 0, sigma, record.spread))
