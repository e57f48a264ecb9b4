"""The course of a fit: the formula first, then each residual, the choice among them, and the refit on everything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from krl_dynamics.base.errors import FitError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.candidates import Candidate, network_alone, with_residual
from krl_dynamics.fitting.ladder import GROWTH, Ladder, misfit
from krl_dynamics.fitting.matching import matched, scattered
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.residual.selection import clearly_better, typical_error
from krl_dynamics.simulation.holds import HOLDS

SHORTEST = 1.5  # The first windows, in timescales: a quarter of a period.
ITERATIONS = 25
TOLERANCE = 3e-3


@dataclass(frozen=True, eq=False)
class Contender:
    """A fitted trial and its losses on the data that choose."""

    trial: Trial
    losses: np.ndarray

    @property
    def error(self) -> float:
        return typical_error(self.losses)


@dataclass(frozen=True, eq=False)
class Search:
    """Fits on the training stretches, judged on the choosing ones. It never sees the test samples."""

    ladder: Ladder
    exam: Exam | None  # None where the log is too short to hold anything out.
    longest: float  # [s]
    n_jobs: int | None

    def judge(self, trial: Trial) -> Contender:
        own = (trial.sigma / trial.record.spread)[None] ** 2
        return Contender(trial, own if self.exam is None else self.exam.losses(trial))

    def opening(self, trial: Trial) -> Trial:
        """The formula on the shortest windows, from the user's values or from matched derivatives."""
        length, results, failure = SHORTEST * self.ladder.timescale, [], None
        for start in filter(None, [matched(trial, self.ladder), trial]):
            try:
                results.append(self.ladder.stage(start, length, ITERATIONS, TOLERANCE, robust=True))
            except FitError as error:
                failure = error
        if failure is not None and not results:
            raise failure
        covered = [np.isfinite(result.points).all(axis=1).sum() for result in results]
        results = [result for result, count in zip(results, covered, strict=True) if count >= 0.9 * max(covered)]
        return results[-1] if misfit(results[-1]) < 1.02 * misfit(results[0]) else results[0]

    def physics(self, opening: Trial, given: Trial, starts: int, seed: int) -> list[Trial]:
        """The formula at each length of window. If it fits poorly, scattered starts get a chance."""
        best = self._rungs(opening)
        if starts > 1 and misfit(best[-1]) > 0.05 and given.theta.size:
            generator = np.random.default_rng(seed)
            tries = [given, *(scattered(given, generator) for _ in range(starts - 2))]
            firsts = [SHORTEST * GROWTH ** (1 + i % 2) * self.ladder.timescale for i in range(len(tries))]
            for rungs in self._each(self._rungs, list(zip(tries, firsts, strict=True))):
                if (rungs and rungs[-1].length >= best[-1].length and misfit(rungs[-1]) < 0.9 * misfit(best[-1])) or (rungs and rungs[-1].length > 2 * best[-1].length and misfit(rungs[-1]) < misfit(best[-1])):
                    best = rungs
        return best

    def best_hold(self, contender: Contender) -> Contender:
        """The same model refitted under each hold; the present one stays unless another is clearly better."""
        trial, best = contender.trial, contender
        for hold in HOLDS:
            if hold != trial.record.hold:
                other = trial.but(record=replace(trial.record, hold=hold))
                try:
                    other = self.ladder.stage(
                        self.ladder.stage(other, trial.length, 10, TOLERANCE), trial.length, 10, TOLERANCE
                    )
                except FitError:
                    continue
                challenger = self.judge(other)
                if challenger.error < 0.98 * best.error and clearly_better(challenger.losses, contender.losses):
                    best = challenger
        return best

    def hybrid(
        self, rungs: Sequence[Trial], candidate: Candidate | None, hidden: Sequence[int], starts: int, seed: int
    ) -> Contender | None:
        """The best of several starts of a residual, or of a network alone if `candidate` is None."""
        jobs = [(rungs, candidate, hidden, seed * starts + i, i) for i in range(starts)]
        return min(filter(None, self._each(self._hybrid, jobs)), key=lambda item: item.error, default=None)

    def _rungs(self, trial: Trial, first: float | None = None) -> list[Trial]:
        try:
            return list(self.ladder.climb(trial, first or trial.length, self.longest, ITERATIONS, TOLERANCE))
        except FitError:
            return [] if first else [trial]

    def _hybrid(
        self, rungs: Sequence[Trial], candidate: Candidate | None, hidden: Sequence[int], seed: int, attempt: int
    ) -> Contender | None:
        # Starts differ in the windows that they begin on as well as in their weights.
        physics = rungs[min(1, len(rungs) - 1) if attempt % 2 == 0 else -1]
        if candidate is None:
            trial, first = network_alone(rungs[0], hidden, seed), rungs[0].length
        else:
            model = Model(physics.model.system, candidate.structure, hidden, seed, sees=candidate.sees)
            trial, first = with_residual(physics, model), physics.length
        if trial is None:
            return None
        try:
            path = [self.judge(rung) for rung in self.ladder.climb(trial, first, self.longest, ITERATIONS, TOLERANCE)]
        except FitError:
            return None
        best = min(path, key=lambda item: item.error)
        # Longer windows are nearer to how the model will be used, so they have the benefit of the doubt.
        return next(item for item in reversed(path) if not clearly_better(best.losses, item.losses))

    def _each(self, work: Callable, jobs: list[tuple]) -> list:
        return Parallel(self.n_jobs)(delayed(_single_threaded)(work, *job) for job in jobs)


def _single_threaded(work: Callable, *arguments: object) -> object:
    with threadpool_limits(1):
        return work(*arguments)
