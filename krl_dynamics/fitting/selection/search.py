"""Forward selection: the formula is extended for as long as some extension clearly predicts the folds better."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed

from krl_dynamics.base.errors import FitError
from krl_dynamics.base.threads import one_thread
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals import FUNCTIONS
from krl_dynamics.fitting.problem import Problem
from krl_dynamics.fitting.selection import memory
from krl_dynamics.fitting.selection.averaging import blended, merged
from krl_dynamics.fitting.selection.candidates import Candidate, Network, measures_velocity, networks_for
from krl_dynamics.fitting.selection.cross_validation import Fold, folds_of
from krl_dynamics.fitting.selection.extensions import Extensions
from krl_dynamics.fitting.selection.feedback import under_feedback
from krl_dynamics.fitting.selection.judge import NEGLIGIBLE, VETO, Judge, Judged
from krl_dynamics.fitting.shooting.estimator import ROUND, Estimator
from krl_dynamics.fitting.shooting.initial_states import is_hidden
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.predictability import predictable
from krl_dynamics.fitting.shooting.restarts import POOR, calibrated
from krl_dynamics.residual.selection import averaging_weights, clearly_better, simplest_adequate, typical_error
from krl_dynamics.residual.subsets import PRICE
from krl_dynamics.simulation.holds import HOLDS

ALIKE = 0.05  # Two extensions whose evidence differs by less than this share explain the same thing.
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
    """The stages of the selection. Whenever one is cut short, `best` is the best that has been reached.

    Attributes:
        formula: The calibrated formula.
        compared: Every candidate that was cross-validated, by its name.
        rivals: Other values of the formula's parameters that fit as well.
        predictable: How far ahead the formula can be followed [s].
    """

    judge: Judge
    formula: Judged
    best: Judged
    predictable: float

    def __init__(self, problem: Problem, settings: Settings, progress: Callable[[str], None]) -> None:
        self.problem, self.settings, self.progress = problem, settings, progress
        self.compared: dict[str, Judged] = {}
        self.rivals: list[Iterate] = []
        self.notes: list[str] = []
        work, most = problem.estimator.ranges.sizes.sum() * problem.given.states, 4
        self.starts = settings.starts or int(np.clip(most * SMALL // work, 1, most))

    def run(self, opening: Iterate | None, earlier: Model | None) -> None:
        """All the stages. `earlier` is a model whose residual is to be fitted on."""
        settings, system = self.settings, self.problem.given.model.system
        self.calibrate(opening or self.problem.opening())
        if earlier is not None and settings.residual in ("auto", earlier.structure):
            self.progress("Fitting a residual: that of the earlier model")
            if judged := self._noted(self._extensions.resumed(self.best.candidate, earlier)):
                # It has the earlier log's evidence behind it, so this one has only to allow it.
                self.best = self.best if clearly_better(self.best.free_runs, judged.free_runs, VETO) else judged
        if settings.residual == "auto" and self.judge.folds:
            if system.learned and self.best is self.formula:
                self.learn([(FUNCTIONS, None)])
                if self.best is not self.formula and self.best.white:  # The gap was where the user said.
                    return
            if settings.sees is None and settings.free_hand:
                self.extend()
                self.prefer_terms()
                self.move_lag()
            if not self._is_complete:
                self.learn(networks_for(self.best.candidate, "auto", settings.sees))
        elif settings.residual == "terms" and self.best is self.formula:
            self.progress("Fitting a residual: terms")
            self.best = self._admitted(self._extensions.terms(self.best.candidate)) or self.best
        elif settings.residual not in ("auto", "none", "terms") and not (
            self.best.iterate.model.features and self._is_complete
        ):
            self.learn(networks_for(self.best.candidate, settings.residual, settings.sees))

    def calibrate(self, opening: Iterate) -> None:
        """Fit the formula and choose the hold, and settle how candidates are fitted and judged."""
        self.progress("Calibrating the formula")
        estimator, given, settings = self.problem.estimator, self.problem.given, self.settings
        iterate, self.rivals = calibrated(
            estimator, given, opening, settings.starts or 2 * self.starts, settings.seed, self.each
        )
        self._judge_by(estimator, iterate)
        self.best = self.formula = self.compared["none"] = judged = self.judge(Candidate(iterate))
        if given.record.varied.any() and not judged.white:
            likeliest = Candidate(estimator.by(True).fit(judged.iterate if is_hidden(given) else opening))
            if settings.choose_hold:
                self.progress("Choosing how the inputs are held")
                screened = self.each(self._extensions.screened, [(likeliest, kind) for kind in self._holds(likeliest)])
                evidence, held = max(screened, key=lambda item: item[0])
            other = held if settings.choose_hold and evidence > 0 else likeliest
            if under_feedback(estimator, other.iterate):
                self._judge_by(estimator.by(True), other.iterate)
                self.rivals, judged = [], self.judge(likeliest)
            judged = self.judge.estimated(judged.candidate, judged)
            if other is not likeliest and clearly_better(
                (challenger := self.judge.estimated(other)).free_runs, judged.free_runs
            ):
                judged = challenger
        else:
            judged = self.judge.estimated(judged.candidate, judged)
        self.best = self.formula = self.compared["none"] = judged

    def extend(self) -> None:
        """Add memories and terms one kind at a time, in the order of their evidence. The hold is chosen again too."""
        kinds = [*memory.KINDS, *["timing"] * measures_velocity(self.best.iterate)]
        terms_open, extensions = True, self._extensions
        while self.best.iterate.misfit > NEGLIGIBLE:
            self.progress("Fitting a residual: dead times, lags, hidden states and usual terms")
            ranked: list[tuple[float, str, Candidate | None]]
            best, ranked = self.best, [(0.0, "terms", None)] * terms_open
            if not self._is_complete:
                base = replace(best.candidate, iterate=best.likeliest or best.iterate)
                base = (
                    base
                    if base.iterate.filtered
                    else replace(base, iterate=extensions.estimator.by(True).fit(base.iterate, None, 4))
                )
                lost = best is self.formula and typical_error(best.free_runs) > POOR
                tried = [
                    *["offsets"] * lost,
                    *kinds,
                    *(self._holds(base) if best is not self.formula and not self.judge.feedback else ()),
                    *["terms"] * terms_open,
                ]
                screened = zip(tried, self.each(extensions.screened, [(base, kind) for kind in tried]), strict=True)
                ranked = [
                    (evidence, kind, found) for kind, (evidence, found) in screened if evidence > 0 or kind == "terms"
                ]
                kinds = [kind for kind in kinds if kind in [item[1] for item in ranked] or best is self.formula]

            for _, kind, found in _in_order(ranked):
                kinds, terms_open = (
                    [other for other in kinds if other not in (kind, memory.PAIR)],
                    terms_open and kind != "terms",
                )
                judged = self._admitted(extensions.terms(best.candidate) if kind == "terms" else found)
                if judged and self._improves(judged, best, kind != "terms"):
                    self.best, terms_open = judged, kind != "terms"
                    kinds = [other for other in kinds if other not in [own.kind for own in judged.candidate.memories]]
                    break
            else:
                return

    def prefer_terms(self) -> None:
        """Take terms alone if they do as well as an added state. A quick one is a friction or a gain in disguise."""
        best = self.best
        if any(own.effects for own in best.candidate.memories):
            others = tuple(own for own in best.candidate.memories if not own.effects)
            judged = self._admitted(
                self._extensions.terms(Candidate(best.iterate if others else self.formula.iterate, others))
            )
            if judged and not self._improves(best, judged, True):
                self.best = judged

    def move_lag(self) -> None:
        """Try the inputs' lag for the sensors'. A linear formula cannot tell them apart, but its terms may."""
        best, extensions = self.best, self._extensions
        if best.candidate.terms and {own.kind for own in best.candidate.memories} == {"sensor lag"} and not best.white:
            formula = Candidate(self.formula.likeliest or self.formula.iterate)
            lagged = extensions.screened(formula, "input lag")[1]
            judged = self._admitted(extensions.terms(lagged) if lagged else None)
            if judged and self._improves(judged, best, False):
                self.best = judged

    def learn(self, networks: list[Network]) -> None:
        """Add the best of some networks. A named one is kept unless it is worse than the formula."""
        settings, judge, base, extensions = self.settings, self.judge, self.best, self._extensions
        named, seed = settings.residual != "auto", 2 * self.starts * settings.seed
        found: list[tuple[Network, Judged]] = []
        for network in networks:
            self.progress(f"Fitting a residual: {network[0]}")
            try:
                if candidate := extensions.network(base.candidate, *network, seed):
                    found.append((network, judge(candidate)))
                    self.compared[str(candidate)] = found[-1][1]
            except FitError:
                continue
            if found and found[-1][1].white and clearly_better(judge.losses(found[-1][1]), judge.losses(base)):
                break
        wholes = np.minimum.accumulate([self.formula.whole, *(judged.whole for _, judged in found)])
        found = [item for item, least in zip(found, wholes, strict=False) if item[1].whole <= VETO * least] or found
        if not found:
            if named:
                raise FitError(
                    f"The {settings.residual!r} residual diverged. Try residual='auto', or check the columns."
                )
            return
        network, chosen = found[simplest_adequate([judge.losses(judged) for _, judged in found])]
        chosen = judge.estimated(chosen.candidate, chosen)
        if not named and self._fades_badly(chosen, base):
            extensions = replace(extensions, frozen=True)
            if (held := self._noted(extensions.network(base.candidate, *network, seed))) is None:
                return
            chosen = held
        self.compared[str(chosen.candidate)] = chosen
        share, named = float(self._admissible(chosen)), named and not base.iterate.model.features
        if not named and not clearly_better(judge.losses(chosen), judge.losses(base)):
            share *= averaging_weights([judge.losses(base), judge.losses(chosen)])[1] * (
                not base.iterate.model.features
            )
        if not (share or named):
            return
        self.best = chosen if share else base
        iterate = chosen.iterate
        if share and iterate.model.features and self.starts > 1:
            self.progress("Fitting the chosen network from further starts")
            jobs = [(extensions, base.candidate, network, seed + i, iterate.filtered) for i in range(1, self.starts)]
            others = self.each(_restarted, jobs)
            mean = merged([iterate, *filter(None, others)], judge.estimator.by(iterate.filtered), settings.free_hand)
            mean = mean.but(noise=iterate.noise)
            iterate = mean if judge.whole(mean) <= VETO * self.formula.whole else iterate
        if share < 1:
            refits = [blended(one, other, share) for one, other in zip(base.refits, chosen.refits, strict=True)]
            mixed = replace(chosen.candidate, iterate=blended(base.iterate, chosen.iterate, share))
            chosen = self.compared[f"{chosen.candidate} at {share:.0%}"] = judge(mixed, refits)
            iterate = blended(base.iterate, iterate, share).but(noise=chosen.iterate.noise)
            if not share:
                self.notes.append(
                    f"The {settings.residual!r} residual predicts worse than the formula, so it is set to zero."
                )
            elif not self._admissible(chosen):
                self.best = base
                return
        likeliest = chosen.likeliest if iterate is chosen.iterate else None
        self.best = replace(
            chosen,
            candidate=replace(chosen.candidate, iterate=iterate.but(frozen=False)),
            refits=[refit.but(frozen=False) for refit in chosen.refits],
            likeliest=likeliest.but(frozen=False) if likeliest else None,
        )

    def each(self, work: Callable, jobs: list[tuple]) -> list:
        """A function's result for each tuple of arguments, through joblib."""
        return Parallel(self.settings.n_jobs)(delayed(_single_threaded)(work, *job) for job in jobs)

    @property
    def _extensions(self) -> Extensions:
        return Extensions(self.problem.given.model.system, self.judge.estimator, self.settings.hidden)

    @property
    def _is_complete(self) -> bool:
        """Whether the best one's free runs leave only the sensors' noise, so that there is nothing more to learn."""
        return self.best.iterate.misfit < NEGLIGIBLE or (self.best.white and not self.best.iterate.filtered)

    def _holds(self, base: Candidate) -> list[str]:
        wanted = self.settings.choose_hold and base.iterate.record.varied.any()
        return [f"{hold} hold" for hold in HOLDS if wanted and hold != base.iterate.record.hold]

    def _judge_by(self, estimator: Estimator, formula: Iterate) -> None:
        self.predictable = predictable(formula, estimator.ranges, estimator.longest)
        reach = min(self.predictable, estimator.longest)
        sizes = min(self.settings.horizon or np.inf, reach), estimator.timescale, formula.states
        folds = [Fold.of(formula.record, estimator.ranges, own, *sizes) for own in folds_of(formula, estimator.ranges)]
        whole = Fold.of(formula.record, estimator.ranges, estimator.ranges, reach, *sizes[1:], warmup=0)
        self.judge = Judge(estimator, [fold for fold in folds if len(fold.runs)], whole)

    def _noted(self, candidate: Candidate | None) -> Judged | None:
        """A candidate's evidence, noted among those compared."""
        try:
            judged = self.judge.estimated(candidate) if candidate else None
        except FitError:
            return None
        if judged and self.compared.get(str(candidate)) is not self.best:
            self.compared[str(candidate)] = judged
        return judged

    def _admitted(self, candidate: Candidate | None) -> Judged | None:
        """A candidate's evidence, noted among those compared; None if it is vetoed."""
        judged = self._noted(candidate)
        return judged if judged and self._admissible(judged) else None

    def _fades_badly(self, hybrid: Judged, base: Judged) -> bool:
        """Whether a network has drawn the parameters to values that predict badly where it fades.

        Values that leave only the sensors' noise are taken for the true ones, however they do alone.
        """
        if not hybrid.iterate.model.equations.gates or (hybrid.white and not hybrid.iterate.filtered):
            return False
        return self.judge.whole(hybrid.iterate.moved_to(base.iterate.model)) > VETO * self.formula.whole

    def _improves(self, new: Judged, old: Judged, memory: bool) -> bool:
        """Whether one is clearly better. A memory acts over moments, so it may show that in the innovations instead."""
        if clearly_better(self.judge.losses(new), self.judge.losses(old)):
            return True
        level = typical_error(new.free_runs) <= typical_error(old.free_runs)
        return memory and level and clearly_better(new.innovations, old.innovations)

    def _admissible(self, judged: Judged) -> bool:
        """Whether its free runs, held out and over the whole log, leave it no worse than the formula."""
        formula = self.formula
        return (
            typical_error(judged.free_runs) <= typical_error(formula.free_runs) and judged.whole <= VETO * formula.whole
        )


def _in_order(ranked: list[tuple[float, str, Candidate | None]]) -> Iterator[tuple[float, str, Candidate | None]]:
    """By falling evidence, but for the first in the list where several have nearly as much."""
    while ranked:
        most = max(evidence for evidence, _, _ in ranked)
        yield ranked.pop(
            next(
                i for i, item in enumerate(ranked) if item[0] >= most - max(PRICE, ALIKE * abs(most)) or item[0] == most
            )
        )


def _restarted(extensions: Extensions, base: Candidate, network: Network, seed: int, filtering: bool) -> Iterate | None:
    candidate = extensions.network(base, *network, seed)
    try:
        if candidate and filtering and not candidate.iterate.filtered:
            return extensions.estimator.by(True).fit(candidate.iterate, None, 2 * ROUND)
    except FitError:
        return None
    return candidate.iterate if candidate else None


def _single_threaded(work: Callable, *arguments: object) -> object:
    with one_thread(), np.errstate(all="ignore"):
        return work(*arguments)
