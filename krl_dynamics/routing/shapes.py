"""Where edges and GPS trips lie: lines from text or from Shapely, and longitude and latitude as metres."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

METRES_PER_DEGREE = 111_195.0  # On a sphere of the Earth's mean radius.
_PUNCTUATION = str.maketrans("[](),;", "      ")


@dataclass(frozen=True, eq=False)
class Shapes:
    """Each edge's line from its tail to its head, with two points or more."""

    points: np.ndarray  # (points, 2) longitude and latitude [degrees], or east and north [m]
    start: np.ndarray  # (edges + 1,) where each edge's points start

    @cached_property
    def degrees(self) -> bool:
        """Whether the points are longitude and latitude: in their range, with steps too small to be metres."""
        steps = np.hypot(*(self.points[self.start[:-1] + 1] - self.points[self.start[:-1]]).T)
        return bool((np.abs(self.points) <= (360, 90)).all() and np.median(steps) < 0.5)

    @cached_property
    def plane(self) -> np.ndarray:
        """The points in metres."""
        return self.project(self.points)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Points given like the graph's own, shape (count, 2), as metres east and north."""
        if not self.degrees:
            return points
        centre = self.points[0]
        east, north = (points - centre).T
        # A local flat map is right to a part in a thousand across a city. The wrap serves the date line.
        return METRES_PER_DEGREE * np.c_[((east + 180) % 360 - 180) * np.cos(np.radians(centre[1])), north]

    def line(self, edge: int) -> np.ndarray:
        """One edge's points in metres."""
        return self.plane[self.start[edge] : self.start[edge + 1]]


def read_line(given: Any) -> np.ndarray | None:
    """Points, shape (count, 2), from Shapely, WKT, "[[x, y], ...]" or an array; None for anything else."""
    try:
        if isinstance(given, str):
            text = re.sub(r"^\s*(LINESTRING|POINT)\s*(Z\b)?", "", given, flags=re.IGNORECASE)
            first = re.split(r"[)\]]" if text == given else "[,)]", text, maxsplit=1)[0]
            width = 3 if len(first.translate(_PUNCTUATION).split()) == 3 else 2
            points = np.array(text.translate(_PUNCTUATION).split(), dtype=float).reshape(-1, width)
        else:
            points = np.array(getattr(given, "coords", given), dtype=float)
    except (TypeError, ValueError, NotImplementedError):
        try:  # Parquet gives a list of points as an array of arrays.
            points = np.array([[float(value) for value in point] for point in given])
        except (TypeError, ValueError):
            return None
    if not points.size:
        return np.empty((0, 2))
    return points[:, :2] if points.ndim == 2 and points.shape[1] in (2, 3) else None
