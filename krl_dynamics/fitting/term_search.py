"""Finding the few terms that a formula lacks, by free-run error on windows that grow."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.base.parameter import Parameter
from krl_dynamics.base.terms import RARE, Term
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.ladder import GROWTH, SHORTEST, Ladder
from krl_dynamics.fitting.overlap import Overlap
from krl_dynamics.fitting.resampling import Resampling
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.widening import moved_to, survey_of, with_terms
from krl_dynamics.physics.system import System
from krl_dynamics.residual.subsets import PRICE

ITERATIONS = 15
ROUNDS = 4  # On the longest windows, the choice is made again from each new best until it stands.
RIVALS = 3
MOST_CANCELLING = 30.0  # See `Overlap`.
STEADY = 2.0  # How far a coefficient must be from zero, as a multiple of the disagreement on it.


@dataclass(frozen=True, eq=False)
class Written:
    """A formula with some terms, fitted."""

    terms: tuple[Term, ...]
    trial: Trial

    @property
    def coefficients(self) -> np.ndarray:
        names = list(self.trial.model.values)
        return self.trial.theta[0, [names.index(term.symbol) for term in self.terms]]

    def score(self, count: float) -> float:
        """Minus twice the log of its chance, given `count` independent errors."""
        fit = 2 * count * float(np.mean(np.log(self.trial.sigma + 1e-7 * self.trial.record.spread)))
        return fit + sum(PRICE + term.rarity for term in self.terms) + _surcharge(self.terms, self.coefficients)

    def bounded(self) -> Trial:
        """The trial, with each friction that came out positive bound to stay so."""
        system, values = self.trial.model.system, dict(zip(self.trial.model.values, self.trial.theta[0], strict=True))
        floors = {t.symbol: Parameter(0.0, min=0.0) for t in self.terms if t.resists and values[t.symbol] > 0}
        return moved_to(self.trial, Model(system.replace(parameters=system.parameters | floors)))


@dataclass(frozen=True, eq=False)
class TermSearch:
    """First order ranks the subsets of the candidates, and full fits decide among the best."""

    start: Trial  # The formula alone, with first values for its parameters and the states.
    candidates: Sequence[Term]
    ladder: Ladder
    progress: Callable[[str], None]

    @property
    def system(self) -> System:
        return self.start.model.system

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap.of(self.start, self.candidates)

    def run(self, horizon: float) -> Written:
        """The best formula, for free runs of up to `horizon` seconds."""
        last = min(horizon, float(self.ladder.ranges.durations(self.start.record).max()))
        length = min(GROWTH * SHORTEST * self.ladder.timescale, last)
        best = self.fitted((), self.start, length)
        while True:
            self.progress(f"Trying terms on free runs of {length:.3g} s")
            best = self.improved(best)
            limit = min(last, self.ladder.predictable(best.trial, GROWTH**2 * length))
            if limit < 1.2 * length:
                break
            length = limit if limit < 1.5 * GROWTH * length else GROWTH * length
            try:
                best = self.fitted(best.terms, best.trial, length)
            except FitError:
                break
        for _ in range(ROUNDS):
            if best is (best := self.improved(best)):
                break
        return self.pruned(best)

    def pruned(self, present: Written) -> Written:
        """Without the terms that one part of the record asks for and the others deny, as after a disturbance."""
        if not present.terms:
            return present
        objective, count = self.ladder.objective(present.trial, present.trial.length), len(present.terms)
        values, variances = (
            objective.start[: objective.layout.size],
            Resampling.of(objective, self.ladder).disagreement(),
        )
        doubts = variances[-count:] / (values[-count:] ** 2 + 1e-300)
        if doubts.max() < 1 / STEADY**2:
            return present
        rest = [term for i, term in enumerate(present.terms) if i != doubts.argmax()]
        try:
            return self.pruned(self.fitted(rest, present.trial, present.trial.length))
        except FitError:
            return present

    def fitted(self, terms: Iterable[Term], near: Trial, length: float, values: dict | None = None) -> Written:
        """The formula with these terms, fitted from another trial's values and any given ones."""
        terms = tuple(terms)
        trial = moved_to(near, Model(with_terms(self.system, terms)), values)
        return Written(terms, self.ladder.stage(trial, length, ITERATIONS, 2e-4))

    def improved(self, present: Written) -> Written:
        """The present formula, or a better one on windows of the same length."""
        trial = present.trial
        survey = survey_of(trial, self.ladder, self.system, self.candidates)
        promise, subsets = survey.promise, []
        for subset in survey.subsets():
            step = survey.solve(subset.chosen)[0]
            if not self.overlap.cancelling(subset.chosen, step) > MOST_CANCELLING:
                extra = _surcharge([self.candidates[i] for i in subset.chosen], step[survey.kept :])
                subsets.append(replace(subset, price=subset.price + extra))
        subsets.sort(key=promise)
        # The present errors may be few and smooth only because a term is missing, so the best of each size is tried
        # if it explains most of them, even where so few errors could not justify it.
        near = [subset for subset in subsets[:RIVALS] if promise(subset) < promise(subsets[0]) + PRICE / 2]
        for size in range(len(subsets[0].chosen) + 1, len(subsets[0].chosen) + 3):
            larger = [subset for subset in subsets if len(subset.chosen) == size][:1]
            near += [subset for subset in larger if subset.misfit < 0.7 * min(item.misfit for item in near)]
        rivals = [present]
        for subset in near:
            terms = [self.candidates[i] for i in subset.chosen]
            if set(terms) != set(present.terms):
                rivals += self._tried(terms, survey.solve(subset.chosen)[0], trial)
        if len(rivals) == 1:
            return present
        closest = min(rivals, key=lambda rival: np.log(rival.trial.sigma).sum()).trial
        objective = self.ladder.objective(closest, closest.length)
        count = max(float(objective.independent.sum()) - objective.layout.size - 2, 0)
        return min(rivals, key=lambda rival: rival.score(count))

    def _tried(self, terms: list[Term], step: np.ndarray, near: Trial) -> list[Written]:
        """The fit from a first-order guess, unless it diverges."""
        values = {term.symbol: float(value) for term, value in zip(terms, step[len(step) - len(terms) :], strict=True)}
        bare = moved_to(near, Model(self.system))
        layout = Layout(bare)
        bare = layout.assign(bare, np.clip(layout.vector(bare) + step[: layout.size], layout.lower, layout.upper))
        try:
            return [
                self.fitted(terms, near, near.length, dict(zip(bare.model.values, bare.theta.T, strict=True)) | values)
            ]
        except FitError:
            return []


def _surcharge(terms: Sequence[Term], coefficients: np.ndarray) -> float:
    """A friction that pushes is rare in a rig, but common as a way to bend the other terms into some other curve."""
    return RARE * sum(term.resists and value < 0 for term, value in zip(terms, coefficients, strict=True))
