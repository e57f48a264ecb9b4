"""The terms that a formula for the rows of a table most often lacks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from krl_dynamics.base.formula import is_name
from krl_dynamics.base.terms import COMMON, RARE, UNUSUAL, Term, fresh

MAX_TERMS = 300  # A wide table keeps the most common ones.


def table_library(columns: Mapping[str, np.ndarray], outputs: Sequence[str], taken: set[str]) -> list[Term]:
    """Candidates in some columns of numbers, for each output. Their coefficients' names are not among `taken`."""
    shapes = sorted(_shapes(columns), key=lambda shape: shape[3])[: max(MAX_TERMS // len(outputs), 1)]
    terms = []
    for output in outputs:
        where = f" in {output}" * (len(outputs) > 1)
        for name, text, tag, rarity in shapes:
            symbol = re.sub(r"\W+", "_", tag + where, flags=re.ASCII).strip("_")
            terms.append(Term(name + where, fresh(symbol, taken), {output: text}, rarity))
    return terms


def _shapes(columns: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str, str, float]]:
    """Each one's name, formula, coefficient and rarity."""
    quoted = {name: name if is_name(name) else f"`{name}`" for name in columns if "`" not in name}
    yield "constant bias", "1", "bias", COMMON
    for name, x in quoted.items():
        values = columns[name]
        yield f"term in {name}", x, f"a_{name}", COMMON
        if len(np.unique(values)) < 4:
            continue
        yield f"square of {name}", f"{x}**2", f"a_{name}_2", COMMON
        yield f"cube of {name}", f"{x}**3", f"a_{name}_3", UNUSUAL
        if values.min() >= 0:
            yield f"root of {name}", f"sqrt({x})", f"a_root_{name}", UNUSUAL
        if values.min() > 0:
            yield f"logarithm of {name}", f"log({x})", f"a_log_{name}", UNUSUAL
            yield f"inverse of {name}", f"1/{x}", f"a_over_{name}", UNUSUAL
            yield f"inverse square of {name}", f"1/{x}**2", f"a_over_{name}_2", RARE
        if values.min() < 0 < values.max():
            yield f"sign of {name}", f"sign({x})", f"a_sign_{name}", RARE
            yield f"size of {name}", f"abs({x})", f"a_abs_{name}", RARE
            yield f"signed square of {name}", f"{x}*abs({x})", f"a_drag_{name}", UNUSUAL
        if 1 < np.ptp(values) < 10 * np.pi:  # It could be an angle in radians.
            for function in ("sin", "cos"):
                yield f"{function}({name})", f"{function}({x})", f"a_{function}_{name}", UNUSUAL
                yield f"{function}(2 {name})", f"{function}(2*{x})", f"a_{function}2_{name}", RARE
    for a, b in combinations(list(quoted)[:40], 2):
        yield f"product of {a} and {b}", f"{quoted[a]}*{quoted[b]}", f"a_{a}_{b}", UNUSUAL
        for top, bottom in ((a, b), (b, a)):
            if columns[bottom].min() > 0:
                yield f"{top} over {bottom}", f"{quoted[top]}/{quoted[bottom]}", f"a_{top}_over_{bottom}", RARE
