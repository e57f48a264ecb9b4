"""The places on the roads that lie near GPS points."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from krl_dynamics.routing.graph import starts
from krl_dynamics.routing.shapes import Shapes

MAX_PIECES = 5_000_000


class Candidates(NamedTuple):
    """For each pair of a point and an edge near it, the edge's nearest place. Sorted by point."""

    point: np.ndarray
    edge: np.ndarray
    offset: np.ndarray  # [m] along the edge from its tail
    distance: np.ndarray  # [m] from the point


class RoadIndex:
    """Finds the edges within `radius` metres of points. `length` holds each edge's length in metres."""

    def __init__(self, shapes: Shapes, radius: float) -> None:
        first = np.delete(np.arange(len(shapes.plane)), shapes.start[1:] - 1)
        self._from, self._step = shapes.plane[first], shapes.plane[first + 1] - shapes.plane[first]
        self._edge = np.repeat(np.arange(len(shapes.start) - 1), np.diff(shapes.start) - 1)
        self._size = np.hypot(*self._step.T)
        self.length = np.bincount(self._edge, self._size)
        self._offset = np.cumsum(self._size) - self._size - (np.cumsum(self.length) - self.length)[self._edge]
        # A long segment is entered in pieces, each by its middle.
        self._radius, self._spacing = radius, max(radius, self._size.sum() / MAX_PIECES)
        pieces = (self._size // self._spacing).astype(int) + 1
        self._segment = np.repeat(np.arange(len(first)), pieces)
        share = (np.arange(pieces.sum()) - starts(pieces)[self._segment] + 0.5) / pieces[self._segment]
        self._tree = KDTree(self._from[self._segment] + share[:, None] * self._step[self._segment])

    def near(self, points: np.ndarray) -> Candidates:
        """The candidates of points in metres, shape (count, 2)."""
        pairs = KDTree(points).sparse_distance_matrix(
            self._tree, self._radius + self._spacing / 2, output_type="ndarray"
        )
        point, segment = pairs["i"], self._segment[pairs["j"]]
        apart, step, size = points[point] - self._from[segment], self._step[segment], self._size[segment]
        share = np.clip((apart * step).sum(axis=1) / np.maximum(size, 1e-9) ** 2, 0, 1)
        distance, edge = np.hypot(*(apart - share[:, None] * step).T), self._edge[segment]
        order = np.argsort(distance, kind="stable")
        order = order[distance[order] <= self._radius]
        kept = order[np.unique(point[order] * len(self.length) + edge[order], return_index=True)[1]]
        return Candidates(point[kept], edge[kept], (self._offset[segment] + share * size)[kept], distance[kept])
