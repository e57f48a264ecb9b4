"""Prediction intervals: a width that follows the local errors and grows away from the data, set by held-out rows."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, KRLError
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.region import Region

_CHUNK = 20_000


def leverage(physics: Physics, inverse: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
    """The variance that the unknowns' covariance `inverse` gives to ρ, shape (rows, outputs)."""
    pieces = []
    for start in range(0, len(frame), size := max(2_000_000 // (len(inverse) + 1), 1)):
        for chunk in physics.chunks(frame.iloc[start : start + size]):
            slopes = physics.slopes(chunk)
            jacobian = physics.jacobian(chunk, slopes)
            pieces.append((jacobian * (jacobian @ inverse)).sum(axis=1).reshape(slopes.shape[:2]))
    return np.maximum(np.concatenate(pieces), 0)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Errors on rows that the model had not seen, from which split-conformal intervals are made."""

    errors: np.ndarray  # (points, outputs) at the region's points; NaN for one that was never held out
    leverages: np.ndarray  # (points, outputs) in units of the misfit squared
    inverse: np.ndarray  # (unknowns, unknowns) the inverse of the calibration's curvature
    misfit: np.ndarray  # (outputs,) the formula's root-mean-square error

    def half_widths(self, physics: Physics, region: Region, frame: pd.DataFrame, level: float) -> np.ndarray:
        """Half of each row's interval, shape (rows, outputs)."""
        if not isinstance(level, Real) or not 0 < level < 1:
            raise KRLError(f"level must be between 0 and 1, such as 0.95, and is {level!r}.")
        judged = np.isfinite(self.errors).all(axis=1)
        errors, count = np.abs(self.errors[judged]), int(judged.sum())
        rank, needed = math.ceil((count + 1) * level - 1e-9), max(math.ceil(level / (1 - level) - 1e-9), 5)
        if count < needed:
            remedy = "Lower the level." if needed > len(self.errors) >= 2000 else "Add rows, or lower the level."
            raise DataError(
                f"A {100 * level:g}% interval needs {needed} held-out rows, and there are {count}. {remedy}"
            )
        near, few = Region(region.encoder, region.points[judged]), min(count - 1, max(30, int(1.5 * count**0.5)))
        gaps, nearest = near.neighbours(None, few)
        usual, typical = np.median(gaps), errors.mean(axis=0) + 1e-100

        def scale(gaps: np.ndarray, nearest: np.ndarray, leverages: np.ndarray, beyond: np.ndarray) -> np.ndarray:
            local = 0.85 * errors[nearest].mean(axis=1) + 0.15 * typical
            # One standard deviation from the data, the error is taken to be as large as all that the formula missed.
            away = np.maximum(gaps - usual, beyond)[:, None] * self.misfit
            return np.sqrt(local**2 * (1 + leverages) + away**2)

        ratios = errors / scale(gaps, nearest, self.leverages[judged], np.zeros(count))
        factor, widths = np.sort(ratios, axis=0)[rank - 1], []
        for part in (frame.iloc[start : start + _CHUNK] for start in range(0, len(frame), _CHUNK)):
            cells = region.encoder.compact(part)
            found = near.neighbours(region.encoder.positions(cells), few)
            widths.append(scale(*found, leverage(physics, self.inverse, part) / self.misfit**2, region.beyond(cells)))
        return factor * np.concatenate(widths)
