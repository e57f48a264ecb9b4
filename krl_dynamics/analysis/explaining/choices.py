"""The user's own candidate terms, checked."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from krl_dynamics.base.errors import FormulaError, check_choice, listing
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.terms import Term, as_factor, fresh

Formula = str | Mapping[str, str]
Wanted = Sequence[Formula] | Mapping[str, Formula] | None
MOST_WANTED = 100


def own_terms(
    wanted: Wanted,
    equations: Sequence[str],
    names: Collection[str],
    taken: set[str],
    values: Callable[[str], np.ndarray],
) -> list[Term]:
    """The candidates that the user asks for.

    Args:
        names: What their formulas may use.
        taken: The names that their coefficients cannot have.
        values: Gives a formula's values on the data.
    """
    wanted = [wanted] if isinstance(wanted, str) else () if wanted is None else wanted
    if not isinstance(wanted, Mapping | list | tuple):
        raise FormulaError(f"terms must be a list of formulas, or a dict of them by name; got {type(wanted).__name__}.")
    if len(wanted) > MOST_WANTED:
        raise FormulaError(f"There are {len(wanted):,} terms; the limit is {MOST_WANTED}. Try fewer at a time.")
    terms: list[Term] = []
    for label, given in wanted.items() if isinstance(wanted, Mapping) else [("", given) for given in wanted]:
        shared = isinstance(given, Mapping)
        parts = dict(given) if isinstance(given, Mapping) else dict.fromkeys(equations, given)
        if not parts:
            raise FormulaError(f"The term {label!r} is an empty dict. Give a formula for one of its equations.")
        for equation, text in parts.items():
            check_choice("equation for a term:", equation, equations, FormulaError)
            parse_formula(text, names, "the term")
            if not (np.abs(values(text)) < 1e100).all():
                raise FormulaError(
                    f"The term {text[:70]!r} is not finite everywhere on the data. Guard it, or drop it."
                )
        name = str(label) or next(iter(parts.values())).strip()
        stem = "a_" + (
            re.sub(r"\W+", "_", str(label), flags=re.ASCII).strip("_")[:30] * (label != given) or str(len(terms) + 1)
        )
        for group in [parts] if shared else [{equation: text} for equation, text in parts.items()]:
            where = "" if shared or len(equations) == 1 else f" in {next(iter(group))}"
            terms.append(Term(name + where, fresh(stem, taken), {key: as_factor(text) for key, text in group.items()}))
    return terms


def unused_note(own: Sequence[Term], chosen: Sequence[Term]) -> list[str]:
    """A sentence on those of the user's formulas that were added nowhere, if there are any."""
    added = {text for term in chosen for text in term.parts.values()}
    unused = dict.fromkeys(text for term in own for text in term.parts.values() if text not in added)
    return [f"Not needed, or already in the formula: {listing(unused)}."] if unused else []
