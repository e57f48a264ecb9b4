"""Prediction intervals: a width that follows the local errors and grows away from the data, set by held-out rows."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, KRLError
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.region import Clustering, Region, neighbours
from krl_dynamics.tabular.residual.clusters import MAX_ROWS

_CHUNK = 20_000
RANKS = 48  # So many of the held-out errors' order statistics are kept, most of them near the largest.


def leverage(physics: Physics, inverse: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
    """The variance that the unknowns' covariance `inverse` gives to ρ, shape (rows, outputs)."""
    pieces = []
    for start in range(0, len(frame), size := max(2_000_000 // (len(inverse) + 1), 1)):
        for chunk in physics.chunks(frame.iloc[start : start + size]):
            slopes = physics.slopes(chunk)
            jacobian = physics.jacobian(chunk, slopes)
            pieces.append((jacobian * (jacobian @ inverse)).sum(axis=1).reshape(slopes.shape[:2]))
    return np.maximum(np.concatenate(pieces), 0)


def nearby(count: int) -> int:
    """How many of `count` rows say how large the errors are at one place."""
    return max(30, int(1.5 * count**0.5))


def widths(local: np.ndarray, typical: np.ndarray, leverages: np.ndarray, away: np.ndarray) -> np.ndarray:
    """An error's size before calibration, from the mean error nearby and everywhere."""
    return np.sqrt((0.85 * local + 0.15 * typical + 1e-101) ** 2 * (1 + leverages) + away**2)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Summaries of the errors on rows that the model had not seen, from which split-conformal intervals are made."""

    errors: np.ndarray  # (points, outputs) the mean size of those around each of the region's points; NaN if none
    neighbours: int  # So many points count as nearby.
    usual: float  # The width grows past this distance from the nearest point.
    ranks: np.ndarray  # (ranks,) rising from 1 to the number of held-out rows
    ratios: np.ndarray  # (ranks, outputs) the error of that rank, over its row's uncalibrated width
    inverse: np.ndarray  # (unknowns, unknowns) the inverse of the calibration's curvature
    misfit: np.ndarray  # (outputs,) the formula's root-mean-square error

    @classmethod
    def of(
        cls, rows: Clustering, errors: np.ndarray, leverages: np.ndarray, inverse: np.ndarray, misfit: np.ndarray
    ) -> "Intervals":
        """From each row's error, NaN if it was never held out, and its leverage in units of the misfit squared."""
        judged = np.isfinite(errors).all(axis=1)
        errors, cluster, count = np.abs(errors[judged]), rows.cluster[judged], int(judged.sum())
        means = pd.DataFrame(errors).groupby(cluster).mean().reindex(range(len(rows.centres))).to_numpy()
        known, usual = np.unique(cluster), float(np.quantile(rows.gaps, 0.95))
        few = min(len(known), math.ceil(nearby(count) * len(known) / count))
        nearest = known[neighbours(rows.positions[judged], rows.centres[known], few)[1]]
        # A row's own error must not set the width by which it is judged.
        own = ((nearest == cluster[:, None]).any(axis=1) / np.bincount(cluster)[cluster])[:, None]
        local = np.maximum(means[nearest].sum(axis=1) - own * errors, 0) / np.maximum(few - own, 1e-9)
        away = np.maximum(rows.gaps[judged] - usual, 0)[:, None] * misfit
        ratios = np.sort(errors / widths(local, means[known].mean(axis=0), leverages[judged], away), axis=0)
        ranks = np.unique(count + 1 - np.geomspace(1, count, RANKS).round())
        return cls(means, few, usual, ranks, ratios[ranks.astype(int) - 1], inverse, misfit)

    def half_widths(self, physics: Physics, region: Region, frame: pd.DataFrame, level: float) -> np.ndarray:
        """Half of each row's interval, shape (rows, outputs)."""
        if not isinstance(level, Real) or not 0 < level < 1:
            raise KRLError(f"level must be between 0 and 1, such as 0.95, and is {level!r}.")
        count, needed = int(self.ranks[-1]), max(math.ceil(level / (1 - level) - 1e-9), 5)
        if count < needed:
            remedy = "Lower the level." if needed > MAX_ROWS else "Add rows, or lower the level."
            raise DataError(
                f"A {100 * level:g}% interval needs {needed} held-out rows, and there are {count}. {remedy}"
            )
        rank, known = math.ceil((count + 1) * level - 1e-9), np.isfinite(self.errors).all(axis=1)
        errors, found = self.errors[known], []
        for part in (frame.iloc[start : start + _CHUNK] for start in range(0, len(frame), _CHUNK)):
            cells = region.encoder.compact(part)
            gaps, nearest = neighbours(region.encoder.positions(cells), region.points[known], self.neighbours)
            # One standard deviation from the data, the error is taken to be as large as all that the formula missed.
            away = np.maximum(gaps - self.usual, region.beyond(cells))[:, None] * self.misfit
            leverages = leverage(physics, self.inverse, part) / self.misfit**2
            found.append(widths(errors[nearest].mean(axis=1), errors.mean(axis=0), leverages, away))
        return np.concatenate(found) * [np.interp(rank, self.ranks, ratios) for ratios in self.ratios.T]
