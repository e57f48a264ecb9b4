"""Where the training data lie, and how far other rows are from them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from krl_dynamics.residual.encoding import MAX_LEVELS, Encoder
from krl_dynamics.tabular.residual.clusters import clusters

MARGIN = 0.02  # The share of a column's range by which a value may exceed that range and still count as inside.
LEAST_RADIUS = 0.25
_CHUNK = 1024


def neighbours(positions: np.ndarray, points: np.ndarray, count: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The distance to the nearest point, and the indices of the `count` nearest, shape (rows, count)."""
    distances, nearest = [], []
    for start in range(0, len(positions), _CHUNK):
        squared = cdist(positions[start : start + _CHUNK], points, "sqeuclidean")
        distances.append(np.sqrt(squared.min(axis=1)))
        nearest.append(np.argpartition(squared, count - 1, axis=1)[:, :count].copy())
    return np.concatenate(distances), np.concatenate(nearest)


@dataclass(frozen=True, eq=False)
class Clustering:
    """Training rows in clusters. It is not kept."""

    positions: np.ndarray  # (rows, axes)
    cluster: np.ndarray  # (rows,)
    centres: np.ndarray  # (clusters, axes)
    gaps: np.ndarray  # (rows,) the distance to the nearest centre, had the row not pulled its own towards it

    @classmethod
    def of(cls, positions: np.ndarray, most: int) -> "Clustering":
        """At most so many clusters."""
        cluster = clusters(positions, most)
        sizes = np.bincount(cluster)
        centres = np.array([positions[cluster == number].mean(axis=0) for number in range(len(sizes))])
        distances = cdist(positions, centres)
        distances[np.arange(len(cluster)), cluster] *= (sizes / np.maximum(sizes - 1, 1))[cluster]
        return cls(positions, cluster, centres, distances.min(axis=1))


@dataclass(frozen=True, eq=False)
class Region:
    """The range of each column, and the centres of clusters of rows. Distances are in standard deviations."""

    encoder: Encoder
    points: np.ndarray  # (points, axes)
    radius: float  # A row that is further from every point lies in a hole.

    @classmethod
    def of(cls, encoder: Encoder, rows: Clustering) -> "Region":
        """The region of some rows."""
        return cls(
            encoder, rows.centres, max(1.25 * float(np.quantile(rows.gaps, 0.99, method="higher")), LEAST_RADIUS)
        )

    @property
    def columns(self) -> list[str]:
        """The columns that the model reads."""
        return [column.name for column in self.encoder.columns]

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
        """Whether each row is out of range, or in a hole."""
        cells = self.encoder.compact(frame)
        return (self.beyond(cells) > 0) | (neighbours(self.encoder.positions(cells), self.points)[0] > self.radius)
