"""The gate that fades a network out away from its data: a smooth union of a few ellipsoids.

    g(z) = 1 − Π_j (1 − 1/(1 + d_j¹⁶)),   d_j = |W_j·z − b_j|

It is one where every d_j is zero, as it is before a fit, and holds only means and covariances of the data.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from krl_dynamics.base.graph import Node, Weight, constant
from krl_dynamics.base.graph.node import matvec, pack, stored

ELLIPSOIDS = 6  # Enough to follow a ring, which is what an oscillation covers.
THINNEST = 0.15  # In standard deviations of the data. A repeat of the same experiment strays about this far.
MARGIN = 1.5  # The gate is half open at this multiple of a cluster's reach, and so 99.8% open within the cluster.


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
        spread, size = features.std(axis=0), features.shape[1]
        varies = spread > 1e-9 * np.abs(features).max(axis=0)
        scale = np.where(varies, 1 / np.where(varies, spread, 1), 0)
        points = features * scale
        distinct = np.unique(points, axis=0)
        with warnings.catch_warnings(action="ignore"):  # A cluster may end up empty.
            labels = kmeans2(distinct, min(clusters, len(distinct)), minit="++", rng=0)[1]
        matrices, offsets = [], []
        for label in np.resize(np.unique(labels), ELLIPSOIDS):
            cluster = distinct[labels == label]
            centred = cluster - cluster.mean(axis=0)
            whiten = np.linalg.inv(np.linalg.cholesky(centred.T @ centred / len(cluster) + THINNEST**2 * np.eye(size)))
            whiten /= MARGIN * max(np.linalg.norm(centred @ whiten.T, axis=1).max(), 1)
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
    for outside in (1 - 1 / (1 + matvec(Weight(prefix + "sums", (ELLIPSOIDS, rows)), z * z) ** 8)).items():
        closed = closed * outside
    return 1 - closed
