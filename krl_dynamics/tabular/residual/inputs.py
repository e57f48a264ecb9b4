"""What the residual is shown of a table's columns and of the formula."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.linalg

from krl_dynamics.base.errors import DataError
from krl_dynamics.residual.encoding import Column, Encoder, is_quantity, labels, numbers
from krl_dynamics.tabular.residual.clusters import LEAST_MEMBERS, MAX_ROWS
from krl_dynamics.tabular.residual.correction import Correction, Known
from krl_dynamics.tabular.residual.evidence import Layout

MAX_INPUTS = 4000
MAX_SLOPES = 64
LEAST_LABELLED = 2  # A label of fewer rows names a row. It teaches little, and is not kept.
SKEWED = 0.95  # A column's correlation with its own quantiles: 0.98 if it is normal, and 0.87 if exponential.


def with_inputs(
    correction: Correction, known: Known, bins: int, knowledge: bool, without: Collection[str]
) -> Correction:
    """The correction with encoders for these rows. Without `knowledge` it sees nothing of the formula."""
    given, frame = known.frame, known.columns()
    # A score that is just one of the columns would count twice in every distance.
    numeric = [column for _, column in given.items() if is_quantity(column)]
    news = [
        name
        for name in frame.columns[given.shape[1] :]
        if knowledge and not any(np.array_equal(frame[name], numbers(column)) for column in numeric)
    ]
    names = [*(name for name in given.columns if name not in without and _recurs(given[name])), *news]
    # A wide table gets fewer bins, which keeps the inputs to about a thousand.
    bins = min(bins, 1000 // max(len(names), 1), len(frame) // LEAST_MEMBERS)
    columns = [Column.fit(name, frame[name], bins, LEAST_LABELLED) for name in names]
    encoder = Encoder([column for column in columns if Encoder([column]).width])
    if encoder.width > MAX_INPUTS:
        raise DataError(
            f"The columns and their categories make {encoder.width:,} inputs; the limit is {MAX_INPUTS:,}. "
            "Name the columns that matter as features."
        )
    cells = np.nan_to_num(encoder.compact(frame.iloc[:MAX_ROWS]))
    ranked = [i for i, column in enumerate(encoder.columns) if column.name in given and _is_skewed(column, cells[:, i])]
    basis = _orthonormal(known.slopes[:MAX_ROWS]) if knowledge else np.zeros((0, 0))
    # A slope is not centred, since that would turn it into another direction.
    slopes = known.directions(basis).items()
    directions = Encoder([Column(str(name), knots=(slope.min(), slope.max())) for name, slope in slopes])
    size = np.sqrt(np.square(known.scores).mean(axis=0))
    sizes = np.where(size > 0, [size, 2 * np.abs(known.scores).max(axis=0)], 1.0)
    return replace(correction, encoder=encoder, directions=directions, basis=basis, sizes=sizes, ranked=ranked)


def layout_of(correction: Correction) -> Layout:
    """The column behind each of the kernels' inputs. A column's quantile counts as a further one."""
    encoder = correction.encoder
    axes = np.r_[encoder.axes, len(encoder.columns) + np.arange(len(correction.ranked))]
    return Layout(axes, encoder.source, np.unique(encoder.kinds, return_inverse=True)[1])


def own_directions(correction: Correction, known: Known, part: slice) -> np.ndarray:
    """Whether each direction is a slope of these outputs."""
    outputs = np.arange(len(correction.basis)) // max(known.slopes.shape[2], 1)
    return np.abs(correction.basis[np.isin(outputs, np.arange(known.scores.shape[1])[part])]).sum(axis=0) > 0


def _recurs(column: pd.Series) -> bool:
    return is_quantity(column) or pd.Series(labels(column)).value_counts().iloc[0] >= LEAST_LABELLED


def _is_skewed(column: Column, values: np.ndarray) -> bool:
    return len(column.knots) > 2 and np.ptp(values) > 0 and np.corrcoef(values, column.quantiles(values))[0, 1] < SKEWED


def _orthonormal(slopes: np.ndarray) -> np.ndarray:
    """`Correction.basis`, output by output. Slopes that are nearly alike would otherwise hardly be free to differ."""
    blocks = []
    for output, own in enumerate(np.moveaxis(slopes, 1, 0)):
        own = own[:, : max(MAX_SLOPES - output * slopes.shape[2], 0)]
        scale = np.abs(own).max(axis=0)
        scale = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 1e-300)
        _, sizes, turns = np.linalg.svd(own * scale / len(own) ** 0.5, full_matrices=False)
        clear = sizes > 1e-6 * sizes.max(initial=0)
        blocks.append(scale[:, None] * turns[clear].T / sizes[clear])
    return scipy.linalg.block_diag(*blocks)
