"""The gate that fades a network out away from its data: a smooth union of a few ellipsoids.

    g(z) = 1 − Π_j (1 − 1/(1 + e_j⁴)),   e_j = max(|W_j·z − b_j|² − 1, 0)/(MARGIN² − 1)

It is exactly one within any ellipsoid, and everywhere before a fit. It holds only means and covariances of the data.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.base.graph import Node, Weight, apply, constant
from krl_dynamics.base.graph.node import matvec, pack, stored

ELLIPSOIDS = 6  # Enough to follow a ring, which is what an oscillation covers.
THINNEST = 0.15  # In standard deviations of the data. A repeat of the same experiment strays about this far.
MARGIN = 1.7  # The gate is half open at this multiple of a cluster's reach.


class Gate(nn.Module):
    """The ellipsoids of one network."""

    matrix: Tensor
    offset: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(ELLIPSOIDS * features, features, dtype=torch.float64))
        self.register_buffer("offset", torch.zeros(ELLIPSOIDS * features, dtype=torch.float64))
        self.register_buffer("sums", torch.eye(ELLIPSOIDS, dtype=torch.float64).repeat_interleave(features, 1))

    def cover(self, features: np.ndarray, clusters: int = ELLIPSOIDS) -> None:
        """Put the ellipsoids round k-means clusters of rows of features."""
        from scipy.cluster.vq import kmeans2  # Here, so that a rollout does not wait for it.

        spread, size = features.std(axis=0), features.shape[1]
        varies = spread > 1e-9 * np.abs(features).max(axis=0)
        scale = np.where(varies, 1 / np.where(varies, spread, 1), 0)
        points = features * scale
        distinct = np.unique(points, axis=0)
        clusters = clusters if varies.sum() > 1 else 1  # On a line, more would only make the edges abrupt.
        with warnings.catch_warnings(action="ignore"):  # A cluster may end up empty.
            labels = kmeans2(distinct, min(clusters, len(distinct)), minit="++", rng=0)[1]
        matrices, offsets = [], []
        for label in np.resize(np.unique(labels), ELLIPSOIDS):
            cluster = distinct[labels == label]
            centred = cluster - cluster.mean(axis=0)
            whiten = np.linalg.inv(np.linalg.cholesky(centred.T @ centred / len(cluster) + THINNEST**2 * np.eye(size)))
            whiten /= max(np.linalg.norm(centred @ whiten.T, axis=1).max(), 1)
            matrices.append(whiten * scale)
            offsets.append(whiten @ cluster.mean(axis=0))
        self.matrix.copy_(torch.from_numpy(np.vstack(matrices)))
        self.offset.copy_(torch.from_numpy(np.concatenate(offsets)))


def trace_gate(features: Sequence[Node], prefix: str) -> Node:
    """The gate on graph nodes. Weights are named `prefix` plus their key in `state_dict`."""
    rows = ELLIPSOIDS * len(features)
    z = matvec(Weight(prefix + "matrix", (rows, len(features))), pack(features))
    z = z - stored(Weight(prefix + "offset", (rows,)))
    closed = constant(1)
    for squared in matvec(Weight(prefix + "sums", (ELLIPSOIDS, rows)), z * z).items():
        closed = closed * (1 - 1 / (1 + (apply("max", squared - 1, 0) * (1 / (MARGIN**2 - 1))) ** 4))
    return 1 - closed
