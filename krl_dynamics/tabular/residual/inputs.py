"""What the residual is shown of a table's columns and of the formula."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError
from krl_dynamics.residual.encoding import Column, Encoder, is_quantity, labels
from krl_dynamics.tabular.residual.clusters import LEAST_MEMBERS, MAX_ROWS
from krl_dynamics.tabular.residual.correction import Correction, Known
from krl_dynamics.tabular.residual.evidence import Layout

MAX_INPUTS = 4000
LEAST_LABELLED = 2  # A label of fewer rows names a row. It teaches little, and is not kept.
SKEWED = 0.95  # A column's correlation with its own quantiles: 0.98 if it is normal, and 0.87 if exponential.


def with_inputs(
    correction: Correction, known: Known, bins: int, knowledge: bool, without: Collection[str]
) -> Correction:
    """The correction with encoders for these rows. Without `knowledge` it sees nothing of the formula."""
    given, frame = known.frame, known.columns()
    # A score that is just one of the columns would count twice in every distance.
    news = [
        name
        for name in frame.columns[given.shape[1] :]
        if knowledge and not any(np.array_equal(frame[name], column) for _, column in given.items())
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
    directions = [_direction(str(name), slope.to_numpy()) for name, slope in known.directions().items() if slope.any()]
    size = np.sqrt(np.square(known.scores).mean(axis=0))
    sizes = np.where(size > 0, [size, 2 * np.abs(known.scores).max(axis=0)], 1.0)
    return replace(correction, encoder=encoder, directions=Encoder(directions * knowledge), sizes=sizes, ranked=ranked)


def layout_of(correction: Correction) -> Layout:
    """The column behind each of the kernels' inputs. A column's quantile counts as a further one."""
    encoder = correction.encoder
    axes = np.r_[encoder.axes, len(encoder.columns) + np.arange(len(correction.ranked))]
    return Layout(axes, encoder.source, np.unique(encoder.kinds, return_inverse=True)[1])


def _recurs(column: pd.Series) -> bool:
    return is_quantity(column) or pd.Series(labels(column)).value_counts().iloc[0] >= LEAST_LABELLED


def _is_skewed(column: Column, values: np.ndarray) -> bool:
    return len(column.knots) > 2 and np.ptp(values) > 0 and np.corrcoef(values, column.quantiles(values))[0, 1] < SKEWED


def _direction(name: str, slope: np.ndarray) -> Column:
    """A slope is scaled but not centred, since that would turn it into another direction."""
    largest = np.abs(slope).max()
    size = float(largest * np.sqrt(np.square(slope / largest).mean()))
    return Column(name, spread=size, knots=(slope.min() / size, slope.max() / size))
