"""The terms that a learned function may be written in, and writing them into its formula."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from krl_dynamics.base.parameter import Parameter
from krl_dynamics.base.terms import COMMON, RARE, UNUSUAL, Term, added, fresh
from krl_dynamics.dynamics.residuals.terms import FUNCTION
from krl_dynamics.physics.functions import head_of
from krl_dynamics.physics.system import System

_POWERS = {"linear": COMMON, "quadratic": COMMON, "cubic": COMMON, "quartic": UNUSUAL, "quintic": RARE}


def function_terms(system: System, name: str, seen: np.ndarray, taken: set[str]) -> Iterator[Term]:
    """Candidates for one function, whose arguments took the values `seen`, shape (rows, arguments)."""
    function, place = system.functions[name], FUNCTION + name
    if function.grid or not len(seen):  # A table has no formula to add them to.
        return
    yield Term(f"constant in {name}", f"{name}_constant", {place: "1"})
    for z, values in zip(function.arguments, seen.T, strict=True):
        size, width = float(f"{np.sqrt(np.mean(values**2)):.2g}"), fresh(f"{name}_{z}_scale", taken)
        for word, text, rarity in _shapes(z, width, values) if size else ():
            shape = {width: Parameter(size, size / 30, 30 * size)} if width in text else {}
            symbol, family = f"{name}_{z}_{word.replace(' ', '_')}", (name, z) if shape else None
            yield Term(f"{word} term of {z} in {name}", symbol, {place: text}, rarity, shape=shape, family=family)
    for a, b in combinations(function.arguments, 2):
        yield Term(f"product of {a} and {b} in {name}", f"{name}_{a}_{b}", {place: f"{a}*{b}"})


def _shapes(z: str, width: str, values: np.ndarray) -> Iterator[tuple[str, str, float]]:
    for power, (word, rarity) in enumerate(_POWERS.items(), 1):
        yield word, z + f"**{power}" * (power > 1), rarity
    yield "growing exponential", f"exp({z}/{width})", UNUSUAL
    yield "decaying exponential", f"exp(-{z}/{width})", UNUSUAL
    yield "tanh", f"tanh({z}/{width})", UNUSUAL
    if values.min() < -np.ptp(values) / 20:
        yield "absolute", f"abs({z})", RARE
        yield "signed square", f"{z}*abs({z})", UNUSUAL
        yield "sine", f"sin({z})", UNUSUAL
        yield "cosine", f"cos({z})", UNUSUAL
        return
    yield "saturating", f"{z}/({width} + {z})", COMMON
    yield "root", f"sqrt({z})", UNUSUAL
    if values.min() > values.max() / 100:
        yield "logarithmic", f"log({z})", UNUSUAL
        yield "inverse", f"1/{z}", COMMON
        for word, power in (("square", 2), ("sixth", 6), ("twelfth", 12)):
            yield f"inverse {word}", f"1/{z}**{power}", UNUSUAL


def in_function(term: Term) -> bool:
    return any(place.startswith(FUNCTION) for place in term.parts)


def with_function_terms(functions: Mapping[str, Any], terms: Sequence[Term]) -> dict[str, Any]:
    """A system's `[functions]` with the terms written in. A function that gets some is learned no more."""
    written = dict(functions)
    for key, entry in functions.items():
        place = FUNCTION + head_of(key)[0]
        if own := [term.written(place) for term in terms if place in term.parts]:
            written[key] = added(str(entry.get("formula") or "0"), own)
    return written
