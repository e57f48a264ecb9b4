"""Finding the few terms that a formula lacks: first order ranks the subsets, and full fits decide among the best."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.base.terms import Term
from krl_dynamics.fitting.selection.cross_validation import folds_of, jackknife, refitted
from krl_dynamics.fitting.shooting.estimator import GROWTH, ROUND, SHORTEST, Estimator
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.unknowns import Layout
from krl_dynamics.fitting.terms.survey import TermSurvey, coefficients_of, surcharge, with_terms
from krl_dynamics.physics.system import System
from krl_dynamics.residual.subsets import PRICE, Subset

RIVALS = 2  # Subsets that are fitted in full at each step.
STEADY = 2.0  # How many jackknife errors a coefficient must be from zero.


@dataclass(frozen=True, eq=False)
class Written:
    """A formula with some terms, fitted."""

    terms: tuple[Term, ...]
    iterate: Iterate

    @property
    def coefficients(self) -> dict[str, float]:
        return coefficients_of(self.iterate, self.terms)

    def score(self, count: float) -> float:
        """Minus twice the log of its chance, given `count` independent errors."""
        fit = 2 * count * float(np.mean(np.log(self.iterate.sigma + 1e-7 * self.iterate.record.spread)))
        prices = sum(PRICE + term.rarity for term in self.terms)
        return fit + prices + float(surcharge(self.terms, list(self.coefficients.values())))


@dataclass(frozen=True, eq=False)
class TermSearch:
    """The choice is made again on each length of window, and on the longest until it stands."""

    system: System
    candidates: Sequence[Term]
    estimator: Estimator
    progress: Callable[[str], None] = lambda text: None
    most_collinear: float = 30.0

    def run(self, near: Iterate) -> Written:
        """The best formula, from an iterate that gives first values for the parameters and the states."""
        estimator = self.estimator
        length = min(GROWTH * SHORTEST * estimator.timescale, estimator.longest)
        best = self.fitted((), near, {}, length)
        while not estimator.filtering and (longer := estimator.next_length(best.iterate, length)):
            self.progress(f"Trying terms on free runs of {length:.3g} s")
            best = self.improved(best)
            try:
                best = self.fitted(best.terms, best.iterate, best.coefficients, length := longer)
            except FitError:
                break
        for _ in range(4):
            if best is (best := self.improved(best)):
                break
        return best

    def fitted(
        self,
        terms: Sequence[Term],
        near: Iterate,
        values: Mapping[str, float],
        length: float,
    ) -> Written:
        """The formula with these terms, fitted from another iterate's values and the given coefficients."""
        iterate, estimator = with_terms(near, self.system, terms, values), self.estimator
        iterate = (
            estimator.fit(iterate, None, ROUND) if estimator.filtering else estimator.stage(iterate, length, 15, 5e-4)
        )
        return Written(tuple(terms), iterate)

    def first_guess(self, near: Iterate) -> Written | None:
        """The subset that first order favours about an iterate, fitted; None if that is the empty one."""
        found = TermSurvey.of(near, self.estimator, self.system, self.candidates)
        subset, step, _ = min(found.subsets(PRICE, self.most_collinear), key=lambda item: found.survey.promise(item[0]))
        return self._stepped(near, subset, step) if subset.chosen else None

    def _stepped(self, near: Iterate, subset: Subset, step: np.ndarray) -> Written:
        """A subset, fitted from the survey's step in the parameters and its coefficients."""
        terms, bare = [self.candidates[i] for i in subset.chosen], with_terms(near, self.system, (), {})
        layout = Layout(bare)
        values = {term.symbol: float(value) for term, value in zip(terms, step[layout.size :], strict=True)}
        start = layout.assign(bare, np.clip(layout.vector(bare) + step[: layout.size], layout.lower, layout.upper))
        with suppress(FitError):
            if (written := self.fitted(terms, start, values, near.length)).iterate.misfit < 1.5 * near.misfit:
                return written
        return self.fitted(terms, bare, {}, near.length)  # The step has gone beyond first order.

    def improved(self, present: Written) -> Written:
        """The present formula, or a better one on windows of the same length."""
        iterate = present.iterate
        found = TermSurvey.of(iterate, self.estimator, self.system, self.candidates)
        promise = found.survey.promise
        ranked = sorted(found.subsets(PRICE, self.most_collinear), key=lambda item: promise(item[0]))
        near = [item for item in ranked[:RIVALS] if promise(item[0]) < promise(ranked[0][0]) + PRICE / 2]
        rivals = [present]
        for subset, step, _ in near:
            if {self.candidates[i] for i in subset.chosen} != set(present.terms):
                with suppress(FitError):
                    rivals.append(self._stepped(iterate, subset, step))
        if len(rivals) == 1:
            return present
        objective = self.estimator.local(min(rivals, key=lambda rival: rival.iterate.misfit).iterate)
        count = max(float(objective.independent.sum()) - objective.layout.size - 2, 0)
        return min(rivals, key=lambda rival: rival.score(count))

    def pruned(self, present: Written) -> Written:
        """Without the terms that one part of the record asks for and the others deny, as after a disturbance."""
        folds = folds_of(present.iterate, self.estimator.ranges) if present.terms else []
        if not folds:
            return present
        others = refitted(self.estimator.local(present.iterate), folds)
        errors = jackknife(np.array([list(coefficients_of(other, present.terms).values()) for other in others])) ** 0.5
        sureness = np.abs(list(present.coefficients.values())) / (errors + 1e-300)
        refined = {term.refines for term in present.terms} - {None}
        sureness[[term.family in refined for term in present.terms]] = np.inf  # Its finer detail goes first.
        if sureness.min() > STEADY:
            return present
        rest = [term for i, term in enumerate(present.terms) if i != sureness.argmin()]
        try:
            return self.pruned(self.fitted(rest, present.iterate, present.coefficients, present.iterate.length))
        except FitError:
            return present
