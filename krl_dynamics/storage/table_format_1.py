"""Table models of format 1 in today's form, with the same numbers. Each training row there becomes a cluster of one."""

import numpy as np
from scipy.spatial.distance import cdist

from krl_dynamics.base.errors import StorageError
from krl_dynamics.storage.container import Contents
from krl_dynamics.tabular.intervals import nearby, widths
from krl_dynamics.tabular.region import LEAST_RADIUS
from krl_dynamics.tabular.residual.clusters import MAX_ROWS


def from_format_1(old: Contents) -> Contents:
    """The contents that format 2 would have."""
    arrays, kernels, points = dict(old.arrays), old.description["kernels"], old.array("points", (None, None))
    outputs = old.array("shares", (2, None)).shape[1]
    if kernels not in (0, 1, outputs) or not 0 < len(points) <= MAX_ROWS:
        raise StorageError("its kernels or its training region do not match its outputs")
    for name in (f"kernel.{i}." for i in range(kernels)):
        arrays |= {name + part: arrays[name + part][None] for part in ("rates", "amplitudes", "matrix")}
        arrays |= {name + "steps": np.zeros((0, 2, 3)), name + "powers": np.zeros(1)}
    distances = np.sqrt(cdist(points, points, "sqeuclidean"))
    np.fill_diagonal(distances, np.inf)
    radius = max(1.5 * float(np.quantile(distances.min(axis=1), 0.99, method="higher")), LEAST_RADIUS)
    if "intervals.errors" in arrays:
        arrays |= {f"intervals.{name}": np.asarray(value, float) for name, value in _intervals(old, distances).items()}
    added = {"units": None, "radius": radius, "reach": 0.5, "ranked": [], "kernels": list(range(kernels))}
    arrays |= {"sizes": np.ones((2, outputs)), "basis": np.eye(len(old.description["encoders"][1]["columns"]))}
    return Contents({**old.description, **added}, arrays)


def _intervals(old: Contents, distances: np.ndarray) -> dict[str, np.ndarray | float]:
    every = np.abs(old.array("intervals.errors", (len(distances), None)))
    judged = np.isfinite(every).all(axis=1)
    errors, distances, count = every[judged], distances[np.ix_(judged, judged)], int(judged.sum())
    few, gaps = max(min(count - 1, nearby(count)), 1), np.minimum(distances.min(axis=1), 1e100)
    local = errors[np.argpartition(distances, few - 1, axis=1)[:, :few]].mean(axis=1)
    away = np.maximum(gaps - np.median(gaps), 0)[:, None] * old.array("intervals.misfit", every.shape[1:])
    ratios = errors / widths(local, errors.mean(axis=0), old.array("intervals.leverages", every.shape)[judged], away)
    ranked = {"ranks": np.arange(1, count + 1), "ratios": np.sort(ratios, axis=0)}
    return {"errors": every, "neighbours": few, "usual": float(np.median(gaps)), **ranked}
