"""Which few of many candidate terms to add to a model, judged on its normal equations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from krl_dynamics.base.terms import Term
from krl_dynamics.residual.identifiability import Curvature

BEAM = 24
MOST_TERMS = 8
PRICE = 12.0  # The fall in χ² that a common term must bring. By chance, one in 2,000 does.
REDUNDANT = 1e-9  # A term with less than this share of its effect to itself is already in the model.


@dataclass(frozen=True, eq=False)
class Subset:
    """Some of the candidates, with the least χ² that they allow and the sum of their prices."""

    chosen: tuple[int, ...]
    misfit: float
    price: float


@dataclass(frozen=True, eq=False)
class Survey:
    """χ² = misfit + 2·slope·z + z·curvature·z, with z a change in `kept` parameters, then the terms' coefficients."""

    terms: Sequence[Term]
    count: float  # The number of independent errors.
    misfit: float
    slope: np.ndarray
    curvature: np.ndarray
    kept: int

    @classmethod
    def about(
        cls, terms: Sequence[Term], count: float, slope: np.ndarray, curvature: np.ndarray, kept: int, step: np.ndarray
    ) -> "Survey":
        """From the normal equations at a fit whose χ² is `count`, and the step that takes all its additions away.

        Any unknowns after the terms' coefficients are dropped.
        """
        pull, size = curvature @ step, kept + len(terms)
        misfit = count + (2 * slope + pull) @ step
        return cls(terms, count, misfit, (slope + pull)[:size], curvature[:size, :size], kept)

    def promise(self, subset: Subset) -> float:
        """Minus twice the log of a subset's chance, when the size of the noise is unknown."""
        return self.count * np.log(subset.misfit + 1e-3 * self.count) + subset.price

    def solve(self, chosen: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The best changes in the parameters and then the chosen terms' coefficients, and their variances."""
        free = self._free(chosen)
        inverse = Curvature.of(self.curvature[np.ix_(free, free)], REDUNDANT / 10).inverse
        return -inverse @ self.slope[free], np.diag(inverse)

    def shares(self) -> np.ndarray:
        """Each term's share of the fall in χ² that all bring together, averaged over the orders of adding them."""
        count = len(self.terms)
        gains = {}
        for chosen in (chosen for size in range(count + 1) for chosen in combinations(range(count), size)):
            gains[frozenset(chosen)] = -self.solve(chosen)[0] @ self.slope[self._free(chosen)]
        shares = np.zeros(count)
        for together, gain in gains.items():
            for i in together:
                shares[i] += (gain - gains[together - {i}]) / math.comb(count - 1, len(together) - 1)
        shares = np.maximum(shares, 0)
        return shares / (shares.sum() or 1.0)

    def _free(self, chosen: Sequence[int]) -> np.ndarray:
        return np.r_[: self.kept, self.kept + np.array(chosen, dtype=int)]

    def subsets(self, price: float = PRICE) -> list[Subset]:
        """The best subsets of each size, by beam search. A term costs `price` in χ², and more if it is rare."""
        prices, families = [price + term.rarity for term in self.terms], [term.family or term for term in self.terms]
        kept, rest = slice(self.kept), slice(self.kept, None)
        inverse = Curvature.of(self.curvature[kept, kept], REDUNDANT / 10).inverse
        follow = self.curvature[rest, kept] @ inverse
        misfit = self.misfit - self.slope[kept] @ inverse @ self.slope[kept]
        slope = self.slope[rest] - follow @ self.slope[kept]
        curvature = self.curvature[rest, rest] - follow @ self.curvature[kept, rest]
        whole = np.diag(self.curvature)[rest]
        least = 1e-9 * abs(self.misfit)  # Below this, the differences are round-off.
        found = [Subset((), max(misfit, least), 0.0)]
        beam = [(found[0], slope, curvature)]
        for _ in range(MOST_TERMS):
            options: dict[tuple[int, ...], tuple[Subset, int, np.ndarray, np.ndarray]] = {}
            for parent, slope, curvature in beam:
                own, taken = np.diag(curvature), {families[i] for i in parent.chosen}
                for i in np.flatnonzero(own > REDUNDANT * whole).tolist():
                    if families[i] not in taken and (key := tuple(sorted((*parent.chosen, i)))) not in options:
                        misfit = max(parent.misfit - slope[i] ** 2 / own[i], least)
                        options[key] = Subset(key, misfit, parent.price + prices[i]), i, slope, curvature
            beam = []
            for subset, i, slope, curvature in sorted(options.values(), key=lambda o: o[0].misfit + o[0].price)[:BEAM]:
                share = curvature[i] / curvature[i, i]
                beam.append((subset, slope - share * slope[i], curvature - np.outer(share, curvature[i])))
            found += [subset for subset, _, _ in beam]
        return found
