"""The stages of the model selection: the formula, then memories and terms, and then a network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals import FUNCTIONS
from krl_dynamics.fitting.problem import Problem
from krl_dynamics.fitting.selection import stepwise
from krl_dynamics.fitting.selection.candidates import Candidate, networks_for
from krl_dynamics.fitting.selection.contest import Contest, each
from krl_dynamics.fitting.selection.cross_validation import Fold, folds_of
from krl_dynamics.fitting.selection.extensions import Extensions
from krl_dynamics.fitting.selection.feedback import CALM, STRONG, feedback_share
from krl_dynamics.fitting.selection.judge import VETO, Judge, Judged
from krl_dynamics.fitting.selection.networks import Learner
from krl_dynamics.fitting.shooting.estimator import Estimator
from krl_dynamics.fitting.shooting.initial_states import is_hidden
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.predictability import predictable
from krl_dynamics.fitting.shooting.restarts import calibrated
from krl_dynamics.residual.selection import clearly_better

FINER = 4  # Until the final fit, a trial gets steps at most this many times shorter than the formula's.
SMALL = 4_000  # Up to this many samples times states, a fit is cheap enough to repeat freely.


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
    free_hand: bool  # The user has left the network to us.


class Search:
    """One fit's way through the stages.

    Attributes:
        contest: None until the formula has had its first fit.
        rivals: Other values of the formula's parameters that fit as well.
        predictable: How far ahead the formula can be followed [s].
    """

    predictable: float

    def __init__(self, problem: Problem, settings: Settings, progress: Callable[[str], None]) -> None:
        self.problem, self.settings, self.progress = problem, settings, progress
        self.contest: Contest | None = None
        self.rivals: list[Iterate] = []
        self.notes: list[str] = []
        work, most = problem.estimator.ranges.sizes.sum() * problem.given.states, 4
        self.starts = settings.starts or int(np.clip(most * SMALL // work, 1, most))

    def run(self, opening: Iterate | None, earlier: Model | None) -> None:
        """All the stages. `earlier` is a model whose residual is to be fitted on."""
        settings, system = self.settings, self.problem.given.model.system
        contest = self._calibrate(opening or self.problem.opening())
        learner = partial(Learner, contest, self.starts, 8 * self.starts * settings.seed, settings.free_hand)
        if earlier is not None and settings.residual in ("auto", earlier.structure):
            self.progress("Fitting a residual: that of the earlier model")
            judged = contest.entered(contest.extensions.resumed(contest.best.candidate, earlier))
            # It has the earlier log's evidence behind it, so this one has only to allow it.
            if judged and not clearly_better(contest.best.free_runs, judged.free_runs, VETO):
                contest.best = judged
        fresh = contest.best is contest.formula
        if settings.residual == "auto" and contest.judge.folds:
            if system.learned and fresh:
                learner().optional([(FUNCTIONS, None)])
                if contest.best is not contest.formula and contest.best.white:  # The gap was where the user said.
                    return
            if settings.sees is None and settings.free_hand:
                stepwise.select(contest, settings.choose_hold)
            if not contest.best.exact:
                learner().optional(networks_for(contest.best.candidate, "auto", settings.sees))
        elif settings.residual == "terms" and fresh:
            self.progress("Fitting a residual: terms")
            if judged := contest.with_terms(contest.best):
                contest.choose(judged)
        elif settings.residual not in ("auto", "none", "terms"):
            networks = networks_for(contest.best.candidate, settings.residual, settings.sees)
            if not contest.best.iterate.model.features:
                self.notes += learner().named(networks)
            elif not contest.best.exact:
                learner().optional(networks)

    def _calibrate(self, opening: Iterate) -> Contest:
        """Fit the formula and choose the hold, and settle how candidates are fitted and judged."""
        self.progress("Calibrating the formula")
        estimator, given, settings = self.problem.estimator, self.problem.given, self.settings
        starts, mapped = settings.starts or 2 * self.starts, partial(each, settings.n_jobs)
        iterate, self.rivals = calibrated(estimator, given, opening, starts, settings.seed, mapped)
        judge = self._judge_by(estimator, iterate)
        contest = self._begin(judge, judged := judge(Candidate(iterate)))
        if not given.record.varied.any() or judged.white:
            return self._begin(judge, judge.estimated(judged.candidate, judged))
        likeliest = other = Candidate(judge.estimator.by(True).fit(judged.iterate if is_hidden(given) else opening))
        if settings.choose_hold:
            self.progress("Choosing how the inputs are held")
            screened = mapped(contest.extensions.screened, [(other, kind) for kind in stepwise.other_holds(other)])
            evidence, held = max(screened, key=lambda item: item[0])
            other = held if evidence > 0 else other
        if (share := feedback_share(estimator, other.iterate)) > STRONG:
            judge = self._judge_by(estimator.by(True), other.iterate)
            self.rivals, judged = [], judge(likeliest)
        judged = judge.estimated(judged.candidate, judged)
        challenger = judged if other is likeliest else judge.estimated(other)
        judged = challenger if clearly_better(challenger.free_runs, judged.free_runs) else judged
        return self._begin(replace(judge, reactive=judge.reactive or (share > 0 and judged.whole > CALM)), judged)

    def _begin(self, judge: Judge, formula: Judged) -> Contest:
        system, estimator = self.problem.given.model.system, judge.estimator
        extensions = Extensions(system, formula.by(False).iterate, estimator, self.settings.hidden)
        self.contest = Contest(
            judge, extensions, formula, formula, self.progress, self.settings.n_jobs, {"none": formula}
        )
        return self.contest

    def _judge_by(self, estimator: Estimator, formula: Iterate) -> Judge:
        self.predictable = predictable(formula, estimator.ranges, estimator.longest)
        reach = min(self.predictable, estimator.longest)
        sizes = min(self.settings.horizon or np.inf, reach), estimator.timescale, formula.states
        folds = [Fold.of(formula.record, estimator.ranges, own, *sizes) for own in folds_of(formula, estimator.ranges)]
        whole = Fold.of(formula.record, estimator.ranges, estimator.ranges, reach, *sizes[1:], warmup=0)
        # A trial that strays to stiff values would otherwise take most of the time.
        estimator = replace(estimator, finest=formula.step.dt / FINER)
        return Judge(estimator, [fold for fold in folds if len(fold.runs)], whole, estimator.filtering)
