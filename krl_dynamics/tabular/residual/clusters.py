"""Clusters of training rows. A model keeps what it needs of where the rows lie through these, and never a row."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from krl_dynamics.residual.encoding import Encoder

LEAST_MEMBERS = 5
MAX_ROWS = 2000  # The first of them stand for a longer table.
_AXES = 16  # More are projected at random to this many.


def clusters(positions: np.ndarray, most: int = MAX_ROWS) -> np.ndarray:
    """Each row's cluster, numbered from 0. They are the leaves of a tree that splits where the variance falls most."""
    if not positions.size:
        return np.zeros(len(positions), dtype=int)
    if positions.shape[1] > _AXES:
        positions = positions @ np.random.default_rng(0).normal(size=(positions.shape[1], _AXES))
    tree = DecisionTreeRegressor(min_samples_leaf=LEAST_MEMBERS, max_leaf_nodes=most, random_state=0)
    positions = positions.round(6)  # So that round-off does not decide between equally good splits.
    return np.unique(tree.fit(positions, positions).apply(positions), return_inverse=True)[1]


def inducing_points(encoder: Encoder, cells: np.ndarray, count: int) -> np.ndarray:
    """At most `count` made-up rows that lie as the real ones do, in the encoder's compact form.

    Numbers are drawn from the normal distribution of a cluster. A label, an empty cell, or a number that many rows
    share is taken from one of its members, who is picked anew for each column.
    """
    cells, generator = cells[:MAX_ROWS], np.random.default_rng(0)
    cluster, shared = clusters(encoder.positions(cells)), np.isnan(cells)
    for i, column in enumerate(encoder.columns):
        _, value, counts = np.unique(cells[:, i], return_inverse=True, return_counts=True)
        shared[:, i] |= bool(column.levels) | (counts[value] >= LEAST_MEMBERS)
    points, quotas = [], np.diff(np.cumsum([0, *np.bincount(cluster)]) * count // len(cells))
    for number, quota in enumerate(quotas):
        members = np.flatnonzero(cluster == number)
        values = np.nan_to_num(cells[members])
        mixes = generator.normal(size=(quota, len(members))) / max(len(members) - 1, 1) ** 0.5
        drawn = values.mean(axis=0) + mixes @ (values - values.mean(axis=0))
        donors = generator.choice(members, drawn.shape)
        points.append(np.where(np.take_along_axis(shared, donors, 0), np.take_along_axis(cells, donors, 0), drawn))
    return np.unique(np.concatenate(points), axis=0)
