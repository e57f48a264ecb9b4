"""Users' tables, targets and weights, checked and brought to one form."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse
from sklearn.utils.validation import check_array

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import DataError, listing, suggestion
from krl_dynamics.residual.encoding import is_quantity, labels, numbers


def has_names(table: Any) -> bool:
    """Whether a table names its columns."""
    return isinstance(table, dict) or (hasattr(table, "columns") and all(isinstance(n, str) for n in table.columns))


def as_frame(table: Any) -> pd.DataFrame:
    """A DataFrame, a dict of columns or a 2-D array as a DataFrame. Columns without names are x0, x1 and so on."""
    if sparse.issparse(table):
        raise DataError("Sparse input is not supported. Convert it with X.toarray().")
    if isinstance(table, pd.DataFrame):
        frame = table
    else:
        try:
            if has_names(table):
                frame = pd.DataFrame(table if isinstance(table, dict) else {n: table[n] for n in table.columns})
            else:
                array = to_numpy(table, "X") if hasattr(table, "detach") else table
                frame = pd.DataFrame(check_array(array, dtype=None, ensure_all_finite=False)).infer_objects()
        except ValueError as error:
            raise DataError(f"X must be a table of rows and columns. {error}") from None
    if not frame.size:
        raise DataError(f"X has {len(frame)} rows and {frame.shape[1]} columns. Give at least one of each.")
    if any(types.is_complex_dtype(kind) for kind in frame.dtypes):
        raise DataError("Complex data not supported. Give the real and imaginary parts as two columns.")
    frame = frame.set_axis([n if isinstance(n, str) else f"x{i}" for i, n in enumerate(frame.columns)], axis=1)
    if frame.columns.has_duplicates:
        raise DataError(f"Several columns are named {listing(frame.columns[frame.columns.duplicated()])}. Rename them.")
    return frame


def need(frame: pd.DataFrame, names: Collection[str], who: str) -> None:
    """Raise unless the frame has all these columns."""
    for name in names:
        if name not in frame.columns:
            raise DataError(f"{who} needs the column {name!r}, which is missing. {suggestion(name, frame.columns)}")


def refuse_rows(bad: np.ndarray, index: pd.Index, problem: str, remedy: str) -> None:
    """Raise if any row is `bad`, naming those rows by their labels in `index`."""
    if bad.any():
        word = index.name if index.name == "line" else "row"
        raise DataError(f"{problem} in {bad.sum():,} of {len(bad):,} rows ({word} {listing(index[bad], 8)}). {remedy}")


def check_finite(frame: pd.DataFrame) -> None:
    """Raise if a cell is infinite."""
    for name, column in frame.items():
        if types.is_float_dtype(column):
            refuse_rows(
                np.isinf(numbers(column)), frame.index, f"Column {name!r} is infinite", "Correct or empty them."
            )


def row_weights(given: Any, index: pd.Index) -> np.ndarray:
    """`sample_weight` checked, shape (rows,)."""
    weights = np.ones(len(index)) if given is None else to_numpy(given, "sample_weight")
    weights = np.full(len(index), weights) if weights.ndim == 0 else weights
    if weights.shape != (len(index),):
        raise DataError(f"sample_weight has the shape {weights.shape}. Give one weight for each of {len(index)} rows.")
    refuse_rows(~np.isfinite(weights) | (weights < 0), index, "The weight is negative or not finite", "Correct them.")
    if not weights.any():
        raise DataError("All the weights are zero. Give some rows a weight above zero.")
    return weights


@dataclass(frozen=True, eq=False)
class Rows:
    """Training rows."""

    frame: pd.DataFrame
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,) with a mean of 1

    @classmethod
    def of(cls, frame: pd.DataFrame, targets: np.ndarray, weights: np.ndarray) -> "Rows":
        """The rows that have any weight."""
        kept = weights > 0
        return cls(frame if kept.all() else frame[kept], targets[kept], weights[kept] / weights[kept].mean())

    def take(self, rows: np.ndarray | slice) -> "Rows":
        """Some of them."""
        return Rows.of(self.frame.iloc[rows], self.targets[rows], self.weights[rows])


def shuffled(frame: pd.DataFrame, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights of the weighted rows, in a random order that is the same however they came.

    A row that was pasted twice would be trained on and held out at once, so such copies become one row with their
    summed weight. Where the columns have so few values that rows repeat by chance, each repeat is an observation.
    """
    kept = np.flatnonzero(weights > 0)
    codes: list[np.ndarray] = [
        pd.factorize((numbers if is_quantity(frame[name]) else labels)(frame[name])[kept], sort=True)[0].astype(
            np.int32
        )
        for name in frame.columns
    ]
    codes = [pd.factorize(column, sort=True)[0] for column in targets[kept].T] + codes
    chance = np.prod([np.square(np.bincount(code + 1) / len(kept)).sum() for code in codes])
    order = np.lexsort([weights[kept], *codes])
    kept, repeats = kept[order], np.ones(len(kept) - 1, dtype=bool)
    for code in codes:
        repeats &= np.diff(code[order]) == 0
    copies = repeats.sum() > 10 * chance * len(kept) ** 2
    firsts = np.flatnonzero(np.r_[True, ~(repeats & copies)])
    mixed = np.random.default_rng(0).permutation(len(firsts))
    return kept[firsts][mixed], np.add.reduceat(weights[kept], firsts)[mixed]
