"""The fits that a course is made of: the formula, a residual, a hold, and one model from several starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from krl_dynamics.base.errors import FitError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.averaging import averaged, can_average, held
from krl_dynamics.fitting.candidates import Candidate, network_alone, with_residual
from krl_dynamics.fitting.consensus import taught
from krl_dynamics.fitting.ladder import GROWTH, ROUND, SHORTEST, Ladder, misfit
from krl_dynamics.fitting.matching import matched, scattered
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.sparse import with_found_terms
from krl_dynamics.fitting.starts import is_hidden
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.residual.selection import clearly_better, typical_error
from krl_dynamics.simulation.holds import HOLDS

ITERATIONS = 32
TOLERANCE = 3e-3
LARGE = 50_000  # So many samples need few iterations, having started from the fit to some of them.
POLISH = 200_000  # Samples times iterations for the last stage.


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
        best = self.rungs(opening) or [opening]
        # Matched derivatives have made a good start unless some state is hidden, or the windows stopped growing.
        if misfit(best[-1]) > (0.05 if is_hidden(given) else 0.3) and given.theta.size:
            generator = np.random.default_rng(seed)
            tries = [given, *(scattered(given, generator) for _ in range(starts - 1))]
            firsts = [SHORTEST * GROWTH ** (1 + i % 2) * self.ladder.timescale for i in range(starts)]
            for rungs in filter(None, self._each(self.rungs, list(zip(tries, firsts, strict=True)))):
                margin = 1.0 if rungs[-1].length > 2 * best[-1].length else 0.9
                if rungs[-1].length >= best[-1].length and misfit(rungs[-1]) < margin * misfit(best[-1]):
                    best = rungs
        return best

    def rungs(self, trial: Trial, first: float | None = None) -> list[Trial]:
        """A trial fitted at each length of window from `first`, or from its own; none if it fails."""
        iterations = ITERATIONS if self.ladder.ranges.sizes.sum() < LARGE else ROUND
        try:
            return list(self.ladder.climb(trial, first or trial.length, self.longest, iterations, TOLERANCE))
        except FitError:
            return []

    def best_hold(self, contender: Contender) -> Contender:
        """The same model refitted under each hold; the present one stays unless another is clearly better."""
        trial, best = contender.trial, contender
        for hold in HOLDS:
            if hold != trial.record.hold and (other := self.under(hold, trial)):
                challenger = self.judge(other)
                if challenger.error < 0.98 * best.error and clearly_better(challenger.losses, contender.losses):
                    best = challenger
        return best

    def under(self, hold: str, trial: Trial) -> Trial | None:
        """A trial refitted under a hold, unless that fails."""
        other = trial.but(record=replace(trial.record, hold=hold))
        try:
            for _ in range(2):
                other = self.ladder.stage(other, trial.length, 10, TOLERANCE)
        except FitError:
            return None
        return other

    def hybrids(
        self, rungs: Sequence[Trial], hidden: Sequence[int], jobs: Sequence[tuple[Candidate | None, int, int]]
    ) -> list[Contender | None]:
        """A fit for each (candidate, seed, attempt), or None where it fails. No candidate means a network alone."""
        return self._each(self._hybrid, [(rungs, hidden, *job) for job in jobs])

    def carried(self, trials: Sequence[Trial]) -> list[Trial]:
        """Trials fitted on to this search's samples and longest windows, the best first."""
        ends = [rungs[-1] for rungs in self._each(self.rungs, [(trial,) for trial in trials]) if rungs]
        return sorted(ends, key=misfit) or list(trials[:1])

    def finish(self, trials: Sequence[Trial], average: bool = False) -> Trial:
        """One model from several fits: their mean if that fits about as well as they do, or else the best."""
        longest = max(trial.length for trial in trials)
        trials = sorted((trial for trial in trials if trial.length > longest / 2), key=misfit)
        best, typical = trials[0], misfit(trials[len(trials) // 2])
        sound = [trial for trial in trials if misfit(trial) <= 1.5 * typical]
        iterations = int(np.clip(POLISH // self.ladder.ranges.sizes.sum(), 4, 100))
        try:
            if len(sound) > 2 and best.model.features and is_hidden(best) and best.record.driven:
                return taught(sound[len(sound) // 2], sound, self.ladder)
            if average and len(sound) > 1 and can_average(best.model):
                mean = held(averaged(sound))
                for _ in range(3):  # Unmeasured states mean something a little different in each fit.
                    mean = held(self.ladder.stage(mean, best.length, ROUND, TOLERANCE))
                    if misfit(mean) < 1.5 * typical:
                        return mean
            return self.ladder.stage(best, best.length, iterations, TOLERANCE / 10 if best.weights else 1e-7)
        except FitError:
            return best

    def _hybrid(
        self, rungs: Sequence[Trial], hidden: Sequence[int], candidate: Candidate | None, seed: int, attempt: int
    ) -> Contender | None:
        # Attempts differ in the windows that they begin on as well as in their weights.
        physics = rungs[min(1 - attempt % 2, len(rungs) - 1)]
        if candidate is None:
            trial, first = network_alone(rungs[0], hidden, seed), rungs[0].length
        elif candidate.structure == "terms":
            trial, first = with_found_terms(rungs[min(1, len(rungs) - 1)], self.ladder, self.longest), None
        else:
            if candidate.hold is not None:
                physics = physics.but(record=replace(physics.record, hold=candidate.hold))
            model = Model(physics.model.system, candidate.structure, hidden, seed, sees=candidate.sees)
            trial, first = with_residual(physics, model), physics.length
            # With an unmeasured state, a free start lets any model fit a moment.
            if model.features and physics.record.driven and not is_hidden(physics):
                trial = trial.but(formula=physics)
        path = [] if trial is None else self.rungs(trial, first)
        return self.judge(path[-1]) if path else None

    def _each(self, work: Callable, jobs: list[tuple]) -> list:
        return Parallel(self.n_jobs)(delayed(_single_threaded)(work, *job) for job in jobs)


def _single_threaded(work: Callable, *arguments: object) -> object:
    with threadpool_limits(1):
        return work(*arguments)
