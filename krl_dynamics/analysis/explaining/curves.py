"""Each term beside what the hybrid learned in its place, for a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Curve:
    """A missing part of one equation at some of the data, against the variable that it follows most closely."""

    term: str  # Empty if none was found.
    equation: str
    variable: str
    x: np.ndarray
    learned: np.ndarray  # The hybrid, less all of the written formula but this term.
    written: np.ndarray  # The term.


def curves_of(
    equations: Sequence[str], variables: Mapping[str, np.ndarray], gap: np.ndarray, terms: Mapping[str, np.ndarray]
) -> tuple[Curve, ...]:
    """A curve for each term that is not a constant; with no terms, one for each equation that the hybrid changes.

    Args:
        gap: The hybrid minus the written formula, shape (rows, equations).
        terms: What each adds, in that shape, by its name.
    """
    shown = [(name, int(np.ptp(added, axis=0).argmax()), added) for name, added in terms.items()]
    curves = []
    for name, i, added in shown or [("", i, 0 * gap) for i in range(len(equations))]:
        shape = (added if terms else gap)[:, i]
        if variables and np.ptp(shape) > 1e-6 * np.abs(shape).max():
            roughness = {key: np.sum(np.diff(shape[np.argsort(x)]) ** 2) for key, x in variables.items()}
            best = min(roughness, key=roughness.__getitem__)
            curves.append(Curve(name, equations[i], best, variables[best], (gap + added)[:, i], added[:, i]))
    return tuple(curves)
