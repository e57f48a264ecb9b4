"""Where the training data lie, and how far other rows are from them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from krl_dynamics.residual.encoding import MAX_LEVELS, Encoder

MAX_POINTS = 2000
MARGIN = 0.02  # The share of a column's range by which a value may exceed that range and still count as inside.
_CHUNK = 1024


@dataclass(frozen=True, eq=False)
class Region:
    """The range of each column, and a sample of the rows. Distances are in standard deviations of the columns."""

    encoder: Encoder
    points: np.ndarray  # (points, axes) the first training rows

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> "Region":
        """The region of rows that are in random order."""
        encoder = Encoder.fit(frame, bins=0)
        return cls(encoder, encoder.positions(encoder.compact(frame.iloc[:MAX_POINTS])))

    def neighbours(self, positions: np.ndarray | None, count: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The distance to the nearest point, and the indices of the `count` nearest, shape (rows, count).

        None asks this of the points themselves, each without itself.
        """
        asked, distances, nearest = self.points if positions is None else positions, [], []
        for start in range(0, len(asked), _CHUNK):
            squared = cdist(asked[start : start + _CHUNK], self.points, "sqeuclidean")
            if positions is None:
                np.fill_diagonal(squared[:, start:], np.inf)
            distances.append(np.sqrt(squared.min(axis=1)))
            nearest.append(np.argpartition(squared, count - 1, axis=1)[:, :count].copy())
        return np.concatenate(distances), np.concatenate(nearest)

    def beyond(self, cells: np.ndarray) -> np.ndarray:
        """How far each row is out of the columns' ranges, shape (rows,). A new kind of cell counts as 1."""
        total = np.zeros(len(cells))
        for column, values in zip(self.encoder.columns, cells.T, strict=True):
            if column.levels:
                total += (values < 0) & (len(column.levels) < MAX_LEVELS)
            else:
                low, high = column.knots[0], column.knots[-1]
                excess = np.maximum(low - values, values - high) - MARGIN * (high - low) - 1e-9
                total += np.where(np.isnan(values), not column.gaps and high > low, np.clip(excess, 0, 1e6) ** 2)
        return np.sqrt(total)

    def outside(self, frame: pd.DataFrame) -> np.ndarray:
        """Whether each row is out of range, or much further from the points than they are from each other."""
        cells = self.encoder.compact(frame)
        usual = np.quantile(self.neighbours(None)[0], 0.99, method="higher")
        return (self.beyond(cells) > 0) | (self.neighbours(self.encoder.positions(cells))[0] > max(1.5 * usual, 0.25))
