"""One fit from start to end, keeping the best model so far at every point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting.candidates import NONE, TERMS, Candidate, candidates_for
from krl_dynamics.fitting.ladder import misfit
from krl_dynamics.fitting.objective import correlation_lengths
from krl_dynamics.fitting.preparation import Preparation
from krl_dynamics.fitting.search import Contender, Search
from krl_dynamics.fitting.starts import is_hidden
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import CHOOSE, FOLDS, TEST, Windows
from krl_dynamics.residual.selection import PLAIN, WORTHWHILE, simplest_adequate, still_open, typical_error

SMALL = 4_000  # Up to this many training samples times states, a fit is cheap enough to repeat freely.
PERSISTENT = 8.0  # Errors that persist for this many samples are not noise.
SCATTER = 1.3  # With unmeasured states, the single fits that are compared err about this much more than their mean.
PROMISING = 1.3  # A candidate that fits the training blocks this many times better is not dropped on one fold.
NEGLIGIBLE = 3e-4  # An error below this share of the spread is not worth a freer model.


@dataclass(frozen=True)
class Settings:
    """The user's choices, checked."""

    residual: str
    choose_hold: bool
    hidden: tuple[int, ...]
    sees: Sequence[str] | None
    horizon: float | None
    seed: int
    starts: int | None
    n_jobs: int | None
    baseline: bool
    average: bool  # The user has left the network to us.


class Course:
    """The stages of a fit. Whenever one is cut short, the attributes hold the best that has been reached.

    Attributes:
        scored: The models to score, none of which has seen the test samples, by their names in `Fit.scores`.
        final: The formula and the hybrid as they should be returned.
        compared: Each candidate's result on each fold that it ran.
    """

    def __init__(self, plan: Preparation, settings: Settings, progress: Callable[[str], None]) -> None:
        self.plan, self.settings, self.progress = plan, settings, progress
        self.search = plan.search(settings.n_jobs)
        self.scored: dict[str, Trial] = {}
        self.final: dict[str, Trial] = {}
        self.compared: dict[Candidate, list[Contender]] = {}
        self.rungs: list[Trial] = []
        self.finished = False
        self.horizon = settings.horizon or np.inf
        work = self.search.ladder.ranges.sizes.sum() * plan.given.states
        self.small = work <= SMALL
        # Small logs and unmeasured states have the most false minima.
        most = 8 if is_hidden(plan.given) else 4
        self.starts = settings.starts or int(np.clip(most * SMALL // 2 // work, 1, most))

    def run(self) -> None:
        settings = self.settings
        self.calibrate()
        chosen = self.choose()
        record = self.scored["hybrid"].record
        pool = [item.trial.but(record=record) for item in self.compared[chosen]] if self.starts > 1 else []
        pool, search, rungs = pool or [self.scored["hybrid"]], self.search, self.rungs
        if self.small and search.exam is not None:
            # A short log cannot spare the blocks that chose: what is scored should be like what is returned.
            self.progress("Fitting the chosen model to all but the test blocks")
            search = self._on(self.plan.everything.ranges.within(self.plan.roles != TEST))
            rungs = search.rungs(rungs[0]) or rungs
            physics, hybrid, pool = self._fit_on(search, chosen, pool, min(self.starts, len(FOLDS)))
            self.keep(formula=physics, hybrid=hybrid)
        if settings.baseline and settings.residual != "none":
            self.progress("Fitting a network alone, for comparison")
            jobs = [(None, self._seed(i), i) for i in range(min(self.starts, 2))]
            alone = [item for item in search.hybrids(rungs, settings.hidden, jobs) if item]
            if alone:
                self.scored["network"] = min(alone, key=lambda item: item.error).trial
        self.progress("Fitting the chosen model to all the data")
        physics, hybrid, _ = self._fit_on(self._on(self.plan.everything.ranges), chosen, pool, self.starts)
        self.final = {"formula": physics, "hybrid": hybrid}
        self.finished = True

    def _on(self, ranges: Windows) -> Search:
        return replace(self.search, ladder=replace(self.search.ladder, ranges=ranges), exam=None)

    def _fit_on(
        self, search: Search, chosen: Candidate, pool: list[Trial], starts: int
    ) -> tuple[Trial, Trial, list[Trial]]:
        """The formula and the hybrid on a search's samples, and the fits that made the hybrid."""
        physics = search.finish(search.carried([self.scored["formula"]]))
        if chosen == NONE:
            return physics, physics, pool
        pool = search.carried(pool)
        if chosen == TERMS and self.small:
            pool = self._terms_anew(search, pool, physics) or [physics]
        if len(pool) < starts and pool[0].model.features:
            rungs = self._rungs_for(search, pool[0])
            jobs = [(chosen, self._seed(len(FOLDS) + starts + i), i) for i in range(len(pool), starts)]
            pool += [item.trial for item in search.hybrids(rungs, self.settings.hidden, jobs) if item]
        return physics, search.finish(pool, self.settings.average), pool

    def _terms_anew(self, search: Search, pool: list[Trial], physics: Trial) -> list[Trial]:
        """More of a short log may show other terms. If it shows none, they stand only if most of its parts did."""
        (found,) = search.hybrids(self._rungs_for(search, pool[0]), (), [(TERMS, 0, 0)])
        earlier = [trial for trial in pool if trial.model.terms] if _mostly_terms(pool) else []
        trials = [found.trial] if found else earlier
        return [trial for trial in trials if trial.length > physics.length / 2 and misfit(trial) < misfit(physics)]

    def _rungs_for(self, search: Search, hybrid: Trial) -> list[Trial]:
        """The formula on a search's samples, under a hybrid's hold."""
        return search.rungs(self.rungs[0].but(record=hybrid.record)) or self.rungs

    def keep(self, **trials: Trial) -> None:
        self.scored, self.final = self.scored | trials, self.final | trials

    def errors(self) -> dict[str, float]:
        """Each candidate's error on the first fold, which all of them ran."""
        return {str(candidate): results[0].error for candidate, results in self.compared.items()}

    def calibrate(self) -> None:
        """Fit the formula alone, and settle the horizon and the hold."""
        plan, settings = self.plan, self.settings
        self.progress("Calibrating the formula")
        opening = self.search.opening(plan.given)
        self.keep(formula=opening, hybrid=opening)
        if settings.horizon is not None:
            self.search = replace(self.search, longest=max(settings.horizon, opening.length))
        self.rungs = rungs = self.search.physics(opening, plan.given, self.starts + 1, settings.seed)
        self.keep(formula=rungs[-1], hybrid=rungs[-1])
        limit = min(plan.longest, self.search.ladder.predictable(rungs[-1], plan.longest))
        self.horizon = settings.horizon or max(limit, opening.length)
        self.search = replace(self.search, exam=plan.exam(CHOOSE, self.horizon))
        physics = self.search.judge(rungs[-1])
        if self._has_holds_to_choose():
            self.progress("Choosing what the input does between samples")
            physics = self.search.best_hold(physics)
            self.rungs = [rung.but(record=physics.trial.record) for rung in rungs[:-1]] + [physics.trial]
        self.compared[NONE] = [physics]
        self.keep(formula=physics.trial, hybrid=physics.trial)

    def choose(self) -> Candidate:
        """Run every candidate on the first fold, and on further folds those that are still in the running."""
        settings, (physics,) = self.settings, self.compared[NONE]
        running = [NONE] if settings.residual in ("auto", "none") else []
        if running and self.search.exam is None:
            return NONE
        system, record = physics.trial.model.system, physics.trial.record
        for candidate in candidates_for(system, record, settings.residual, settings.sees, settings.average):
            if candidate.structure == "timing" and settings.choose_hold:
                # A smooth hold shifts the input by half a sample, so the formula may have chosen one to mimic the lag.
                candidate = replace(candidate, hold="zero")
            if running and self._nothing_is_left(self.compared[running[-1]][0]):
                break
            self.progress(f"Fitting a residual: {candidate}")
            (result,) = self.search.hybrids(self.rungs, settings.hidden, [(candidate, self._seed(0), 0)])
            if result := result or self._in_default_of(candidate, physics):
                self.compared[candidate] = [result]
                running.append(candidate)
                self._lead(running)
        if not running and settings.residual == "terms":
            return NONE
        if not running:
            raise FitError(f"The {settings.residual!r} residual diverged as it was fitted. Try residual='auto'.")
        incomplete = self._persistence(physics.trial) > PERSISTENT
        for fold in range(1, len(FOLDS) if self.search.exam else 0):
            # A formula that is known to be incomplete does not win by default while folds remain.
            contest = running[1:] if incomplete and self.small and len(running) > 1 and running[0] == NONE else running
            kept = self._still_open(contest)
            running = running[: len(running) - len(contest)] + kept
            if len(running) > 1:
                self.progress(f"Comparing again on other blocks: {', '.join(map(str, running))}")
                running = self._run_fold(fold, running)
        # Terms that are mostly the formula standing in must not keep a network from its turn against the formula.
        hopeful = TERMS in running and self.small
        if hopeful and NONE in running and not _mostly_terms([item.trial for item in self.compared[TERMS]]):
            running.remove(TERMS)
        chosen = self._lead(running)
        if chosen == NONE and incomplete and len(running) > 1:
            # The test of chance guards a formula that may be complete. For one that is not, any real gain will do.
            gain = typical_error(self._losses(NONE)) / min(typical_error(self._losses(item)) for item in running[1:])
            needed = 1 / SCATTER if is_hidden(physics.trial) and self.starts > 2 else WORTHWHILE
            chosen = self._lead(running[1:]) if gain > needed else NONE
        if chosen == NONE and hopeful:
            # Terms have passed a strict test of their own, so they need only not be beaten.
            chosen = self._lead([TERMS, NONE])
        if self._has_holds_to_choose() and chosen != NONE:
            self.keep(hybrid=self._under_own_hold(self.compared[chosen][0], physics))
        return chosen

    def _under_own_hold(self, hybrid: Contender, physics: Contender) -> Trial:
        """The formula's error may have hidden the difference between the holds, or made one mimic a missing force."""
        trial = self.search.best_hold(hybrid).trial if hybrid.error < physics.error / 2 else hybrid.trial
        plain = None if trial.record.hold == "zero" else self.search.under("zero", trial)
        return plain if plain and misfit(plain) < misfit(trial) else trial

    def _run_fold(self, fold: int, running: list[Candidate]) -> list[Candidate]:
        plan = self.plan.fold(fold)
        search = replace(
            plan.search(self.settings.n_jobs), exam=plan.exam(CHOOSE, self.horizon), longest=self.search.longest
        )
        rungs = search.rungs(self.rungs[0]) if search.exam and len(search.ladder.windows(self.rungs[0], np.inf)) else []
        if not rungs:
            return running
        learned = [candidate for candidate in running if candidate != NONE]
        jobs = [(candidate, self._seed(fold), fold) for candidate in learned]
        results = dict(zip(learned, search.hybrids(rungs, self.settings.hidden, jobs), strict=True))
        results[NONE] = physics = search.judge(rungs[-1])
        results = {item: result or self._in_default_of(item, physics) for item, result in results.items()}
        survivors = [candidate for candidate in running if results[candidate] is not None]
        for candidate in survivors:
            self.compared[candidate] += filter(None, [results[candidate]])
        return survivors or running

    def _in_default_of(self, candidate: Candidate, physics: Contender) -> Contender | None:
        """Where part of a short log shows no terms, the formula stands in for them: the whole may still show some."""
        return physics if candidate == TERMS and self.small and not is_hidden(physics.trial) else None

    def _still_open(self, contest: list[Candidate]) -> list[Candidate]:
        kept = [contest[i] for i in still_open([self._losses(item) for item in contest], self.small)]
        # One block may be a log's only visit to some region, where the right model fails by bad luck.
        fits = {item: float(np.mean([misfit(result.trial) for result in self.compared[item]])) for item in contest}
        bar = min(fits[item] for item in kept)
        if self.small:
            kept += [TERMS, *(item for item in contest if fits[item] < bar / PROMISING)]
        elif fits[closest := min(contest, key=fits.__getitem__)] < bar / PLAIN:
            kept.append(closest)
        return [item for item in contest if item in kept]

    def _losses(self, candidate: Candidate) -> np.ndarray:
        return np.concatenate([result.losses for result in self.compared[candidate]])

    def _lead(self, running: list[Candidate]) -> Candidate:
        chosen = running[simplest_adequate([self._losses(item) for item in running])]
        self.keep(hybrid=self.compared[chosen][0].trial)
        return chosen

    def _seed(self, attempt: int) -> int:
        return 1000 * self.settings.seed + attempt

    def _has_holds_to_choose(self) -> bool:
        return self.settings.choose_hold and self.plan.given.record.driven

    def _nothing_is_left(self, contender: Contender) -> bool:
        """Whether the errors are negligible or white, so that no freer model could be told from this one."""
        trial, ranges = contender.trial, self.search.ladder.ranges
        tested = (
            ranges.sizes.sum() >= 400 and trial.length >= min(self.horizon, ranges.durations(trial.record).max()) / 2
        )
        return contender.error < NEGLIGIBLE or (tested and self._persistence(trial) < 1.06)

    def _persistence(self, trial: Trial) -> float:
        """For how many samples the training errors stay alike, in the channel where that is longest."""
        ladder = self.search.ladder
        windows = ladder.windows(trial, trial.length)
        errors = trial.simulate(windows, ladder.starts(trial, windows)).errors
        return float(correlation_lengths(errors, np.isfinite(trial.record.y[windows.samples()])).max())


def _mostly_terms(trials: Sequence[Trial]) -> bool:
    return 2 * sum(bool(trial.model.terms) for trial in trials) > len(trials)
