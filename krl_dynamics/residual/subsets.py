"""Which few of many candidate terms to add to a model, judged on its normal equations."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from krl_dynamics.residual.identifiability import Curvature

BEAM = 24
REDUNDANT = 1e-9  # A term with less than this share of its effect to itself is already in the model.


@dataclass(frozen=True, eq=False)
class Subset:
    """Some of the candidates, with the least χ² that they allow and the sum of their prices."""

    chosen: tuple[int, ...]
    misfit: float
    price: float


@dataclass(frozen=True, eq=False)
class Quadratic:
    """χ² = misfit + 2·slope·z + z·curvature·z, where z is a change in `kept` parameters, then the terms' coefficients."""

    misfit: float
    slope: np.ndarray
    curvature: np.ndarray
    kept: int

    def moved(self, step: np.ndarray, size: int) -> "Quadratic":
        """The same function about another point, in its first `size` unknowns."""
        pull = self.curvature @ step
        misfit = self.misfit + (2 * self.slope + pull) @ step
        return Quadratic(misfit, (self.slope + pull)[:size], self.curvature[:size, :size], self.kept)

    def solve(self, chosen: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The best changes in the parameters and then the chosen terms' coefficients, and their variances."""
        free = np.r_[: self.kept, self.kept + np.array(chosen, dtype=int)]
        inverse = Curvature.of(self.curvature[np.ix_(free, free)], REDUNDANT / 10).inverse
        return -inverse @ self.slope[free], np.diag(inverse)

    def subsets(self, prices: Sequence[float], families: Sequence[Hashable], most: int) -> list[Subset]:
        """The best subsets of each size up to `most`, by beam search. None holds two terms of one family."""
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
        for _ in range(most):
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
