"""Which parameters the data determine, and which combinations of the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import scipy.linalg
from scipy.sparse.csgraph import connected_components

from krl_dynamics.base.errors import listing

FLAT = 1e-13  # Curvature below this share of the largest is round-off, once every parameter has unit curvature.


@dataclass(frozen=True, eq=False)
class Curvature:
    """A curvature matrix JᵀJ, split into the directions that the data determine and those that they do not."""

    inverse: np.ndarray  # (count, count) right for any combination that is determined
    flat: np.ndarray  # (count, count) projects onto the flat directions, in units of `scale`
    scale: np.ndarray  # (count,)
    rank: int

    @classmethod
    def of(cls, matrix: np.ndarray, flat: float = FLAT) -> "Curvature":
        """Split `matrix`."""
        diagonal = np.diag(matrix)
        scale = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))
        sizes, directions = np.linalg.eigh(matrix * scale * scale[:, None])
        firm = sizes > flat * sizes.max(initial=1.0)
        kept = directions[:, firm] * scale[:, None]
        return cls(kept / sizes[firm] @ kept.T, directions[:, ~firm] @ directions[:, ~firm].T, scale, int(firm.sum()))

    def notes(self, names: Sequence[str], values: np.ndarray, same: Callable[[np.ndarray], bool]) -> dict[int, str]:
        """A sentence for each parameter that is not determined, by its position.

        Args:
            same: Whether other values give the same predictions. It tells a product from a sum.
        """
        loose = np.flatnonzero(np.diag(self.flat) > 1e-8)
        count, tangle = connected_components(np.abs(self.flat[np.ix_(loose, loose)]) > 1e-6)
        notes: dict[int, str] = {}
        for members in (loose[tangle == i] for i in range(count)):
            named = [names[i] for i in members]
            if len(members) == 1:
                note = f"{named[0]} has no effect on these data, so they do not determine it. Fix it, or add data."
            else:
                found = self._combinations(members, named, values, same) if len(members) <= 8 else ""
                found = found or "a combination of them"
                spare = round(float(np.trace(self.flat[np.ix_(members, members)])))
                remedy = f"Fix {spare if spare > 1 else 'one'} of them."
                note = f"The data cannot separate {listing(named)}: they determine only {found}. {remedy}"
            notes |= dict.fromkeys(map(int, members), note)
        return notes

    def _combinations(
        self, members: np.ndarray, names: list[str], values: np.ndarray, same: Callable[[np.ndarray], bool]
    ) -> str:
        sizes, directions = np.linalg.eigh(self.flat[np.ix_(members, members)])
        firm, own, scale = directions[:, sizes < 0.5].T, values[members], self.scale[members]
        if not len(firm):
            return ""
        move = (directions[:, sizes >= 0.5] * scale[:, None]).sum(axis=1)
        if own.all() and same(_moved(values, members, own * np.exp(0.2 * _unit(move / own)))):
            powers = _reduced(firm / scale * own)
            return " and ".join(f"{_product(row, names)} = {np.prod(_signed_power(own, row)):.4g}" for row in powers)
        if same(_moved(values, members, own + 0.2 * np.abs(own).max() * _unit(move))):
            return " and ".join(f"{_sum(row, names)} = {row @ own:.4g}" for row in _reduced(firm / scale))
        return ""


def _moved(values: np.ndarray, members: np.ndarray, new: np.ndarray) -> np.ndarray:
    moved = values.copy()
    moved[members] = new
    return moved


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.abs(vector).max()


def _signed_power(values: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return np.where(powers % 1 == 0, values, np.abs(values)) ** powers


def _reduced(rows: np.ndarray) -> np.ndarray:
    """The same row space, each row with a leading 1 and as many zeros as it can have, and plain ratios made exact."""
    pivots = np.sort(scipy.linalg.qr(rows, pivoting=True)[2][: len(rows)])
    reduced = np.linalg.solve(rows[:, pivots], rows)
    reduced[np.abs(reduced) < 1e-7] = 0
    reduced /= np.array([row[row != 0][0] for row in reduced])[:, None]
    plain = np.vectorize(lambda value: float(Fraction(value).limit_denominator(6)))(reduced)
    return np.where(np.isclose(reduced, plain, rtol=1e-5, atol=0), plain, reduced)


def _product(powers: np.ndarray, names: list[str]) -> str:
    pairs = sorted(((power, name) for power, name in zip(powers, names, strict=True) if power), key=lambda p: p[0] < 0)
    return "".join(("*" if p > 0 else "/") + name + (f"^{abs(p):.4g}" if abs(p) != 1 else "") for p, name in pairs)[1:]


def _sum(factors: np.ndarray, names: list[str]) -> str:
    pairs = [(factor, name) for factor, name in zip(factors, names, strict=True) if factor]
    return "".join((" + " if f > 0 else " - ") + (f"{abs(f):.4g}*" if abs(f) != 1 else "") + n for f, n in pairs)[3:]
