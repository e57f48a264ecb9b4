"""The ways to extend a candidate. Each fits the extension, and gives None if the data show no sign of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.terms import Term
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals.fading import ELLIPSOIDS, Gate
from krl_dynamics.fitting.data.smoothing import LocalPolynomials
from krl_dynamics.fitting.selection.candidates import Candidate, scaled
from krl_dynamics.fitting.selection.memory import Memory, acting_inputs, proposed, with_memory
from krl_dynamics.fitting.shooting.estimator import GROWTH, ROUND, SHORTEST, TOLERANCE, Estimator, solved
from krl_dynamics.fitting.shooting.iterate import Iterate, groups_of
from krl_dynamics.fitting.shooting.relevance import WeightPrior
from krl_dynamics.fitting.shooting.unknowns import Layout
from krl_dynamics.fitting.terms.library import SENSOR, library, written_in, written_out_of
from krl_dynamics.fitting.terms.search import TermSearch, Written
from krl_dynamics.fitting.terms.survey import on_sensor, residual_terms, with_sensor_terms
from krl_dynamics.physics.system import System
from krl_dynamics.residual.identifiability import Curvature
from krl_dynamics.residual.subsets import PRICE

TERMS = ("sensor terms", "terms")
MOST_MEMORIES = 6  # Of one kind. The work grows as the cube of the states.
RESUMED = 0.05  # How far the standardised weights of an earlier fit are expected to move.
MOST_COLLINEAR = 5.0  # Terms beyond this draw a curve at the parameters' expense, and are left to a network.


@dataclass(frozen=True, eq=False)
class Extensions:
    """For the user's system on one estimator's samples."""

    system: System
    formula: Iterate  # Calibrated.
    estimator: Estimator  # By the likelihood under feedback, and else by output error.
    hidden: tuple[int, ...]
    frozen: bool = False  # Whether a network leaves the parameters as they are.

    def screened(self, base: Candidate, kind: str) -> tuple[float, Candidate | None]:
        """The evidence for a hold, a memory, "timing", "offsets" or "terms", in χ² beyond its price; and its fit.

        The base has been fitted by the likelihood, and so is the extension. Its innovations are all but independent,
        so they tell a lag from a dead time where the few independent errors of a free run cannot.
        """
        estimator, iterate = self.estimator.by(True), base.iterate
        try:
            if kind in TERMS:
                system, _, terms = self._library(base, kind)
                written = TermSearch(system, terms, estimator, most_collinear=MOST_COLLINEAR).first_guess(iterate)
                return self.evidence(iterate, written.iterate) if written else 0.0, None
            if kind.endswith(" hold"):
                record = replace(iterate.record, hold=kind.removesuffix(" hold"))
                found: Candidate | None = replace(base, iterate=estimator.fit(iterate.but(record=record), None, ROUND))
            else:
                special = {"timing": self._timing, "offsets": self._offsets}.get(kind)
                found = special(base) if special else self._memory(base, kind)
        except KRLError:  # The fit has diverged, or the formula cannot hold the extension.
            found = None
        return (
            (-np.inf, None)
            if found is None
            else (self.evidence(iterate, found.iterate) - PRICE * kind.endswith(" hold"), found)
        )

    def evidence(self, old: Iterate, new: Iterate) -> float:
        """For one fit by the likelihood over another, in χ² beyond the price of its further unknowns."""
        count = self.estimator.readings(old)
        return float(2 * count * np.log(old.misfit / new.misfit) - PRICE * (Layout(new).size - Layout(old).size))

    def without(self, base: Candidate, kind: str) -> Candidate | None:
        """The base, which has been fitted by the likelihood, fitted again without one kind of memory.

        None if that fit fails.
        """
        try:
            rest = self._having(base, [memory for memory in base.memories if memory.kind != kind])
            return replace(rest, iterate=self.estimator.by(True).fit(rest.iterate))
        except KRLError:
            return None

    def resumed(self, base: Candidate, earlier: Model) -> Candidate | None:
        """The residual of an earlier fit, fitted on from its weights. Its gates come to cover both logs."""
        model = Model(
            base.iterate.model.system,
            earlier.structure,
            earlier.hidden,
            sees=earlier.sees,
            terms=earlier.terms,
            fading=earlier.fading,
        )
        fresh, weights = scaled(base.iterate, model).weights, {name: w.copy() for name, w in earlier.weights().items()}
        weights |= {
            name: join(weights[name], fresh[name])
            for name, join in (("low", np.minimum), ("high", np.maximum))
            if name in weights
        }
        for name, gate in model.residual.named_modules():
            if isinstance(gate, Gate):
                gate.cover(
                    np.vstack([_outline(own[f"{name}.matrix"], own[f"{name}.offset"]) for own in (weights, fresh)])
                )
                weights |= {f"{name}.{key}": value.numpy() for key, value in gate.state_dict().items()}
        start = base.iterate.moved_to(model, earlier.values).but(
            weights=weights, prior=WeightPrior.of(groups_of(model), weights).holding(weights, RESUMED)
        )
        try:
            return replace(base, iterate=self.estimator.fit(start, GROWTH * SHORTEST * self.estimator.timescale))
        except KRLError:
            return None

    def _offsets(self, base: Candidate) -> Candidate:
        """The formula calibrated afresh, with each sensor's zero at its mean. First order cannot go that far."""
        record, estimator = base.iterate.record, self.estimator
        terms = [term for term in self._library(base, "sensor terms")[2] if _is_offset(term)]
        model = Model(with_sensor_terms(self.system, terms), "none")
        model.values = {term.symbol: mean for term, mean in zip(terms, np.nanmean(record.y, axis=0), strict=True)}
        centred = LocalPolynomials.of(replace(record, y=record.y - np.nanmean(record.y, axis=0)))
        given = Iterate.of(Model(self.system, "none"), centred.record, base.iterate.step)
        opening = replace(estimator, curves=centred).opening(given).moved_to(model).but(record=record)
        return Candidate(estimator.by(True).fit(opening), (), tuple(terms))

    def _timing(self, base: Candidate) -> Candidate | None:
        old = base.iterate.model
        start = scaled(base.iterate, Model(old.system, "timing", terms=old.terms))
        return None if old.features else replace(base, iterate=self.estimator.by(True).fit(start))

    def _memory(self, base: Candidate, kind: str) -> Candidate | None:
        estimator, memories = (
            self.estimator.by(True),
            proposed(kind, self.system, base.iterate, self.formula, self.estimator.timescale),
        )
        if not 0 < len(memories) <= MOST_MEMORIES:
            return None
        wider = self._having(base, [*base.memories, *memories])
        model, starts = wider.iterate.model, []
        for i in range(len(next(iter(memories[0].tries.values())))):
            values = {name: tries[i] for memory in memories for name, tries in memory.tries.items()}
            try:
                objective = estimator.local(wider.iterate.moved_to(model, values))
                starts.append(estimator.local(solved(objective, 4, TOLERANCE)[0]).iterate)
            except KRLError:
                continue
        if any(memory.sensors for memory in (*base.memories, *memories)) and not self.estimator.filtering:
            # A sensor's lag hides the process noise, so the base's noise levels are no guide to its length.
            with suppress(KRLError):
                free = self.estimator.fit(wider.iterate.but(noise=None), self.estimator.longest, ROUND)
                starts.append(estimator.fit(free, None, 4))
        iterate = min(starts, key=lambda start: start.misfit, default=base.iterate)
        if self.evidence(base.iterate, iterate) < -PRICE * (len(model.values) - len(base.iterate.model.values) - 0.5):
            return None
        iterate = estimator.fit(iterate, None, 2 * ROUND)
        if len(memories) == 1 or len(needed := self._needed(iterate, memories)) == len(memories):
            return replace(wider, iterate=iterate)
        fewer = self._having(replace(wider, iterate=iterate), [*base.memories, *needed])
        return replace(fewer, iterate=estimator.fit(fewer.iterate, None, ROUND))

    def _having(self, base: Candidate, memories: Sequence[Memory]) -> Candidate:
        """The base with these memories instead of its own, unfitted. Its terms read the inputs as they now act."""
        old = base.iterate.model
        before, after = (acting_inputs(base.iterate, own) for own in (base.memories, memories))

        def rewritten(parts: Mapping[str, str]) -> dict[str, str]:
            return {place: written_in(written_out_of(text, before), after) for place, text in parts.items()}

        terms = tuple(own if on_sensor(own) else replace(own, parts=rewritten(own.parts)) for own in base.terms)
        system = with_sensor_terms(with_memory(self.system, memories), [*filter(on_sensor, terms)])
        model = Model(
            system, old.structure, old.hidden, sees=old.sees, terms=[*map(rewritten, old.terms)], fading=old.fading
        )
        return Candidate(base.iterate.moved_to(model), tuple(memories), terms)

    def _needed(self, iterate: Iterate, memories: Sequence[Memory]) -> list[Memory]:
        """Backward elimination by Wald's test, down to one. A memory's other parameters are held still."""
        objective = self.estimator.by(True).local(iterate)
        layout, curvature, kept = objective.layout, objective.information(priors=True)[1], list(memories)
        values = layout.vector(iterate) - np.where(np.isfinite(layout.lower), layout.lower, 0)
        held = {name for memory in memories for name in list(memory.parameters)[1:]}
        while len(kept) > 1:
            free = [i for i in range(layout.size) if i >= layout.physical or layout.names[i] not in held]
            variances = np.diag(Curvature.of(curvature[np.ix_(free, free)], 1e-14).inverse)
            places = [layout.names.index(memory.symbol) for memory in kept]
            evidence = [values[i] ** 2 / max(variances[free.index(i)], 1e-300) * (curvature[i, i] > 0) for i in places]
            if min(evidence) > PRICE:
                break
            held.add(kept.pop(int(np.argmin(evidence))).symbol)
        return kept

    def _library(self, base: Candidate, kind: str) -> tuple[System, Iterate, list[Term]]:
        system = with_memory(self.system, base.memories)
        near = base.iterate.moved_to(Model(system, "none"))
        terms = library(near, acting_inputs(near, base.memories), self.estimator.filtering)
        if kind != "terms":
            return system, near, [*filter(on_sensor, terms)]
        # An angle's gain would retune every harmonic to draw some curve, so it must have earned its place alone.
        gains = [{SENSOR + angle: angle} for angle in system.angles]
        earned = [term.parts for term in base.terms]
        return system, near, [term for term in terms if term.parts not in gains or term.parts in earned]

    def terms(self, base: Candidate, kind: str = "terms") -> list[Candidate]:
        """The terms that every part of the log asks for, and then all that were found if those are more.

        They are sought afresh, in the place of any that the base has. With "sensor terms", only those are.
        """
        system, near, terms = self._library(base, kind)
        try:
            search = TermSearch(system, terms, self.estimator, most_collinear=MOST_COLLINEAR)
            found = search.run(near)
            options = dict.fromkeys([search.pruned(found), found])
        except KRLError:
            return []
        return [_as_candidate(written, system, base.memories) for written in options if written.terms]

    def network(self, base: Candidate, structure: str, sees: tuple[str, ...] | None, seed: int) -> Candidate | None:
        """A network beside what the base has, begun on short windows."""
        old, estimator = base.iterate.model, self.estimator
        try:
            model = Model(old.system, structure, self.hidden, seed, sees=sees, terms=old.terms)
            start = scaled(base.iterate, model).but(length=0.0, frozen=self.frozen)
            if estimator.filtering:
                return replace(base, iterate=estimator.fit(start))
            start = estimator.stage(start, first := GROWTH * SHORTEST * estimator.timescale, 2 * ROUND)
            return replace(base, iterate=estimator.fit(start, GROWTH * first, 3 * ROUND))
        except KRLError:
            return None


def _as_candidate(written: Written, system: System, memories: tuple[Memory, ...]) -> Candidate:
    """With the terms' further parameters as numbers, and with limits that suit the motion."""
    iterate, values = written.iterate, written.iterate.to_model().values
    formulas = residual_terms(written.terms, {name: values[name] for term in written.terms for name in term.shape})
    system = with_sensor_terms(system, [term for term in written.terms if on_sensor(term)])
    return Candidate(scaled(iterate, Model(system, iterate.model.structure, terms=formulas)), memories, written.terms)


def _is_offset(term: Term) -> bool:
    return on_sensor(term) and set(term.parts.values()) == {"1"}


def _outline(matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The ends of the axes of the clusters that a gate covers, shape (points, features)."""
    size = matrix.shape[1]
    ends = offset.reshape(ELLIPSOIDS, 1, size) + np.vstack([np.eye(size), -np.eye(size)])
    return (ends @ np.linalg.pinv(matrix.reshape(ELLIPSOIDS, size, size)).mT).reshape(-1, size)
