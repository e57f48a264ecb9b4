"""A Jacobian as a band, with the states in an order that makes it narrow. A chain then factors in linear time."""

from typing import NamedTuple

import numpy as np

from krl_dynamics.base.graph import Node
from krl_dynamics.base.graph.derivatives import ZERO

FEW_STATES = 16  # These are not worth reordering.


class Band(NamedTuple):
    """Entry (i, j) of the reordered matrix lies at i·stride + j. Rows have room for the entries that pivoting adds."""

    order: np.ndarray  # The state in each place.
    reach: int  # No entry lies further from the diagonal.
    stride: int
    entries: list[Node]


def band_of(jacobian: list[list[Node]]) -> Band:
    """The band under the reverse Cuthill–McKee order, or the whole matrix where that is no larger."""
    n, order = len(jacobian), np.arange(len(jacobian))
    pattern = np.array([[entry is not ZERO for entry in row] for row in jacobian])
    if n > FEW_STATES:
        from scipy.sparse import csgraph, csr_array  # Here, so that a small system does not wait for it.

        order = csgraph.reverse_cuthill_mckee(csr_array(pattern | pattern.T), symmetric_mode=True).astype(np.int64)
    rows, columns = np.nonzero(pattern[np.ix_(order, order)])
    reach = int(np.abs(rows - columns).max(initial=0))
    stride = min(3 * reach, n)
    entries = [ZERO] * ((n - 1) * stride + n)
    for i, j in zip(rows, columns, strict=True):
        entries[i * stride + j] = jacobian[order[i]][order[j]]
    return Band(order, reach, stride, entries)
