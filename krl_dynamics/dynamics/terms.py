"""The "terms" residual: a few formulas, each times a learned coefficient."""

from collections.abc import Mapping, Sequence

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import MAX_LENGTH, parse_formula
from krl_dynamics.base.graph import Node, Weight, apply, constant
from krl_dynamics.base.graph.node import stored
from krl_dynamics.physics.mechanics import Mechanics
from krl_dynamics.physics.system import System

POTENTIAL = "potential energy"  # With its space, it cannot be a variable's name.
Terms = tuple[tuple[tuple[str, str], ...], ...]  # Each term's formulas, by equation.


def checked_terms(system: System, terms: Sequence[Mapping[str, str]]) -> Terms:
    """The terms in a form that can be hashed."""
    places = (*system.coordinates, POTENTIAL) if system.mechanical else system.state
    if not isinstance(terms, list | tuple) or not all(
        isinstance(term, Mapping) and term and all(isinstance(text, str) for text in term.values()) for term in terms
    ):
        raise KRLError(f"terms must be a list of formulas by equation, such as [{{{places[0]!r}: '1'}}].")
    if sum(len(text) + 1 for term in terms for text in term.values()) > MAX_LENGTH:
        raise KRLError(f"The formulas in terms are over the limit of {MAX_LENGTH:,} characters. Use fewer.")
    for place, text in (item for term in terms for item in term.items()):
        check_choice("equation of a term", place, places)
        known = system.coordinates if place == POTENTIAL else ("t", *system.state, *system.velocities, *system.inputs)
        parse_formula(text, dict.fromkeys([*known, *system.parameters]), "terms")
    return tuple(tuple(term.items()) for term in terms)


def bounded_names(system: System) -> list[str]:
    """The variables that the terms read only within limits, so that a power of one cannot blow up far from the data."""
    motion = (*system.coordinates, *system.velocities) if system.mechanical else system.state
    return [name for name in (*motion, *system.inputs) if name not in system.angles]


def summed(system: System, mechanics: Mechanics, terms: Terms, moving: Mapping[str, Node]) -> dict[str, Node]:
    """What the terms add to each equation and to the potential energy. `moving` holds the velocities."""
    names = bounded_names(system)
    low, high = (stored(Weight(name, (len(names),))).items() if names else [] for name in ("low", "high"))
    scope = {**mechanics.scope, **moving}
    scope |= {name: apply("min", apply("max", scope[name], a), b) for name, a, b in zip(names, low, high, strict=True)}
    known, sums = dict.fromkeys(scope), dict[str, Node]()
    for term, coefficient in zip(terms, stored(Weight("coefficients", (len(terms),))).items(), strict=True):
        for place, text in term:
            value = mechanics.evaluate(parse_formula(text, known), scope)
            sums[place] = sums.get(place, constant(0)) + coefficient * value
    return sums
