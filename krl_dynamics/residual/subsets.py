"""Which few of many candidate terms to add to a model, judged on its normal equations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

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

    def solve(self, chosen: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The best changes in the parameters and then the chosen terms' coefficients, and their variances.

        Several subsets of one size may be stacked along leading axes.
        """
        inverse, follow, _, slope, curvature = self._eliminated
        rows = np.array(chosen, dtype=int)
        curvature = curvature + np.diag(REDUNDANT / 1e3 * np.diag(self.curvature)[self.kept :] + 1e-300)
        own, follow = np.linalg.inv(curvature[rows[..., None], rows[..., None, :]]), follow[rows]
        step = -own @ slope[rows, None]
        steps = -inverse @ self.slope[: self.kept] - np.sum(step * follow, axis=-2), step[..., 0]
        variances = np.diag(inverse) + np.sum(own @ follow * follow, axis=-2), np.linalg.diagonal(own)
        return np.concatenate(steps, axis=-1), np.concatenate(variances, axis=-1)

    @cached_property
    def _eliminated(self) -> tuple[np.ndarray, np.ndarray, float, np.ndarray, np.ndarray]:
        """The parameters' covariance and how they follow each term; then χ², its slope and its curvature as they do."""
        kept, rest = slice(self.kept), slice(self.kept, None)
        inverse = Curvature.of(self.curvature[kept, kept], REDUNDANT / 10).inverse
        follow = self.curvature[rest, kept] @ inverse
        misfit = self.misfit - self.slope[kept] @ inverse @ self.slope[kept]
        slope = self.slope[rest] - follow @ self.slope[kept]
        return inverse, follow, misfit, slope, self.curvature[rest, rest] - follow @ self.curvature[kept, rest]

    @property
    def curvature_beside_parameters(self) -> np.ndarray:
        """That of the terms' coefficients, with the parameters free to follow them."""
        return self._eliminated[-1]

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
        labels = np.array([families.index(family) for family in families], dtype=int)
        (misfit, slope, curvature), whole = self._eliminated[2:], np.diag(self.curvature)[self.kept :]
        least = 1e-9 * abs(self.misfit)  # Below this, the differences are round-off.
        found = [Subset((), max(misfit, least), 0.0)]
        details = np.array([[term.refines == family for term in self.terms] for family in families], bool)
        beam = [(found[0], slope, curvature, np.array([term.refines is None for term in self.terms], bool))]
        while beam and len(beam[0][0].chosen) < MOST_TERMS:
            own, slopes = np.array([item[2].diagonal() for item in beam]), np.array([item[1] for item in beam])
            allowed = (own > REDUNDANT * whole) & [item[3] for item in beam]
            gains = slopes**2 / np.where(allowed, own, np.inf)
            misfits = np.maximum([[item[0].misfit] for item in beam] - gains, least)
            totals = np.where(allowed, misfits + [[item[0].price] for item in beam] + prices, np.inf)
            longer: dict[tuple[int, ...], tuple[Subset, np.ndarray, np.ndarray, np.ndarray]] = {}
            for place in np.argsort(totals, axis=None, kind="stable")[: allowed.sum()].tolist():
                (row, i), (parent, slope, curvature, unused) = divmod(place, len(labels)), beam[place // len(labels)]
                if len(longer) == BEAM:
                    break
                if (key := tuple(sorted((*parent.chosen, i)))) not in longer:
                    subset, share = Subset(key, misfits[row, i], parent.price + prices[i]), curvature[i] / own[row, i]
                    reduced = slope - share * slope[i], curvature - share[:, None] * curvature[i]
                    longer[key] = subset, *reduced, unused & (labels != labels[i]) | details[i]
            beam = list(longer.values())
            found += [item[0] for item in beam]
        return found
