"""The "terms" residual: a few formulas, each times a learned coefficient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import MAX_LENGTH, parse_formula
from krl_dynamics.base.graph import Node, Weight, apply, evaluate, variables
from krl_dynamics.base.graph.node import stored, substitute
from krl_dynamics.dynamics.residuals.network import anything, motion_names
from krl_dynamics.dynamics.residuals.part import ZERO, Group, Motion, Part
from krl_dynamics.physics.expansion import Learned
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

POTENTIAL = "potential energy"  # With its space, it cannot be a variable's name.
FUNCTION = "function "  # Begins the place of a term that is added to a learned function.
REACH = 0.5  # The terms stop growing this share of a variable's fitted range beyond each end of it.


@dataclass(frozen=True)
class Terms(Part):
    """The terms read each variable but an angle only within limits, so that no power blows up far from the data."""

    terms: tuple[tuple[tuple[str, str], ...], ...]  # Each term's formulas, by equation.

    @classmethod
    def checked(cls, system: System, terms: Sequence[Mapping[str, str]]) -> "Terms":
        places = (*system.coordinates, POTENTIAL) if system.mechanical else system.state
        arguments = {FUNCTION + name: system.functions[name].arguments for name in system.learned}
        if not isinstance(terms, list | tuple) or not all(
            isinstance(term, Mapping) and term and all(isinstance(text, str) for text in term.values())
            for term in terms
        ):
            raise KRLError(f"terms must be a list of formulas by equation, such as [{{{places[0]!r}: '1'}}].")
        if sum(len(text) + 1 for term in terms for text in term.values()) > MAX_LENGTH:
            raise KRLError(f"The formulas in terms are over the limit of {MAX_LENGTH:,} characters. Use fewer.")
        for place, text in (item for term in terms for item in term.items()):
            check_choice("equation of a term", place, [*places, *arguments])
            if place in arguments:
                parse_formula(text, [*arguments[place], *system.parameters], "terms")
                continue
            known = (*system.coordinates, *system.parameters) if place == POTENTIAL else anything(system)
            system.parse(text, dict.fromkeys(known), "terms")
        return cls("terms", tuple(tuple(term.items()) for term in terms))

    def attach(self, residual: nn.Module, system: System, seed: int, own: nn.Module | None) -> None:
        residual.coefficients = nn.Parameter(torch.zeros(len(self.terms), dtype=torch.float64))
        for name, limit in (("low", -1e300), ("high", 1e300)):
            residual.register_buffer(name, torch.full((len(_bounded(system)),), limit, dtype=torch.float64))

    def functions(self, system: System) -> Learned:
        parameters = dict(zip(system.parameters, variables("theta", len(system.parameters)), strict=True))

        def total(name: str, arguments: Sequence[Node]) -> Node:
            scope = parameters | dict(zip(system.functions[name].arguments, arguments, strict=True))
            own = self._at(FUNCTION + name)
            return sum((size * evaluate(parse_formula(text, scope), scope, arguments) for size, text in own), ZERO)

        return {name: partial(total, name) for name in system.learned if self._at(FUNCTION + name)}

    def _at(self, place: str) -> list[tuple[Node, str]]:
        """The coefficient and the formula of each term that has a part there."""
        coefficients = stored(Weight("coefficients", (len(self.terms),))).items()
        pairs = zip(coefficients, self.terms, strict=True)
        return [(coefficient, text) for coefficient, term in pairs for own, text in term if own == place]

    def energy(self, equations: "Equations") -> Node:
        return self._sums(equations, [POTENTIAL])[0]

    def flow(self, equations: "Equations") -> list[Node]:
        system = equations.system
        return [*[ZERO] * len(system.coordinates), *self._sums(equations, [*system.coordinates, *system.rates])]

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        if names := _bounded(equations.system):
            seen = motion.values([equations.signal(name) for name in names])
            margin = REACH * np.ptp(seen, axis=0)
            residual.get_buffer("low").copy_(torch.from_numpy(seen.min(axis=0) - margin))
            residual.get_buffer("high").copy_(torch.from_numpy(seen.max(axis=0) + margin))

    def groups(self) -> list[Group]:
        return [Group("coefficients", amplitude=True)]

    def _sums(self, equations: "Equations", places: Sequence[str]) -> list[Node]:
        system, mechanics = equations.system, equations.mechanics
        sums = [
            sum(
                (size * mechanics.evaluate(system.parse(text), equations.moving) for size, text in self._at(place)),
                ZERO,
            )
            for place in places
        ]
        names, scope, clipped = _bounded(system), mechanics.scope | equations.moving, dict[Node, Node]()
        low, high = (stored(Weight(name, (len(names),))).items() if names else [] for name in ("low", "high"))
        for name, a, b in zip(names, low, high, strict=True):
            delayed = [delay.variable for delay in mechanics.delays if system.inputs[delay.source] == name]
            clipped |= {node: apply("min", apply("max", node, a), b) for node in (scope.get(name, ZERO), *delayed)}
        clipped.pop(ZERO, None)
        return substitute(sums, clipped)


def _bounded(system: System) -> list[str]:
    return [name for name in (*motion_names(system), *system.inputs) if name not in system.angles]
