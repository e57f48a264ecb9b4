"""A table's columns as bounded network inputs: scaled numbers, quantile bins, categories and empty cells."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from krl_dynamics.base.errors import DataError, listing, suggestion

MAX_LEVELS = 256  # Rarer categories than these share the encoding of one that was never seen.
_DATES = ("date", "datetime", "datetime64", "timedelta", "timedelta64", "time")


def is_quantity(column: pd.Series) -> bool:
    """Whether a column holds numbers, truth values, dates or durations, rather than categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    kinds = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty", *_DATES)
    return types.infer_dtype(column, skipna=True) in kinds


def numbers(column: pd.Series) -> np.ndarray:
    """A column as floats, NaN where empty. Durations are in seconds, and dates in seconds since 1970."""
    kind = types.infer_dtype(column, skipna=True)
    if kind in ("date", "datetime", "datetime64"):
        column = pd.to_datetime(column, utc=True)
    elif kind in _DATES:
        column = pd.to_timedelta(column.map(str, na_action="ignore") if kind == "time" else column)
    if types.is_datetime64_any_dtype(column):
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    values = pd.to_numeric(column.astype(object) if column.dtype == "category" else column, errors="coerce")
    text = column[(values.isna() & column.notna()).to_numpy()]
    if len(text):
        raise DataError(
            f"Column {column.name!r} must hold numbers, but has text such as {str(text.iloc[0])[:40]!r} in rows "
            f"{listing(text.index)}. Correct those cells, or empty them."
        )
    return values.to_numpy(dtype=float, na_value=np.nan)


def labels(column: pd.Series) -> np.ndarray:
    """A column of categories as text, "" where empty. 3 and 3.0 are one category, as files do not keep them apart."""
    codes, found = pd.factorize(column.map(str, na_action="ignore") if column.dtype == object else column)
    texts = [str(item) for item in found]
    texts = [text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text for text in texts]
    return np.array([*texts, ""], dtype=object)[codes]


def find(column: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Each cell's position among `levels`, or -1. Dates, and numbers whose spelling is lost, are found by value."""
    found = pd.Index(np.array(levels, dtype=object)).get_indexer(pd.Index(labels(column)))
    if (found >= 0).all():
        return found
    texts, known = pd.Series(labels(column)), pd.Series(levels, dtype=object)
    if types.is_numeric_dtype(column) and not (texts.str.len() > 15).any():  # A float cannot tell longer ones apart.
        values, known = (pd.to_numeric(own, errors="coerce") for own in (texts, known))
    else:
        dated = (own.where(own.str.match(r"\d{4}-\d\d-\d\d")) for own in (texts, known))
        values, known = (pd.to_datetime(own, format="ISO8601", errors="coerce", utc=True) for own in dated)
    known = known.dropna().drop_duplicates(keep=False)
    return np.where(found >= 0, found, np.r_[known.index, -1][pd.Index(known).get_indexer(values)])


@dataclass(frozen=True)
class Column:
    """What training showed of one column. It holds categories if it has `levels`, and otherwise numbers."""

    name: str
    levels: Sequence[str] = ()
    mean: float = 0.0
    spread: float = 1.0
    knots: Sequence[float] = (0.0,)  # Standardised quantiles, from the least value to the greatest.
    gaps: bool = False  # Some cells were empty.

    @classmethod
    def fit(cls, name: str, column: pd.Series, bins: int, least: int = 1) -> "Column":
        """Describe a training column. Labels of fewer than `least` rows count as never seen; some must have as many."""
        if not is_quantity(column):
            counts = pd.Series(labels(column)).value_counts()
            return cls(name, levels=list(counts.index[counts >= least][:MAX_LEVELS]))
        values = numbers(column)
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(name)
        mean, spread, gaps = float(values.mean()), float(values.std()), len(values) < len(column)
        if spread <= 1e-14 * abs(mean):
            return cls(name, mean=mean, spread=abs(mean) or 1.0, gaps=gaps)
        knots = np.quantile((values - mean) / spread, np.linspace(0, 1, max(bins, 1) + 1), method="nearest")
        return cls(name, mean=mean, spread=spread, knots=np.unique(knots).tolist(), gaps=gaps)

    def compact(self, column: pd.Series) -> np.ndarray:
        """Standardised numbers with NaN where empty, or each category's position with -1 for an unknown one."""
        if self.levels:
            return find(column, self.levels).astype(float)
        return (numbers(column) - self.mean) / self.spread

    def quantiles(self, standardised: np.ndarray) -> np.ndarray:
        """Where those numbers rank in the training column, on a scale with a standard deviation of 1."""
        return np.interp(np.nan_to_num(standardised), self.knots, np.linspace(-(3**0.5), 3**0.5, len(self.knots)))


class Encoder:
    """Turns rows into `width` inputs of about unit size, each of which keeps its edge value beyond the training range.

    A number gives its standardised value, a ramp from -1 to 1 across each quantile bin, and a flag if training had
    empty cells; an empty cell counts as the mean. A category gives a flag for each level. A constant gives nothing.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = list(columns)
        features: list[tuple[int, str, float, float]] = []  # The column, the kind, and the range that it spans.
        for i, column in enumerate(self.columns):
            knots = column.knots
            features += [(i, "level", level, level) for level in range(len(column.levels)) if len(column.levels) > 1]
            features += [(i, "value", knots[0], knots[-1])] * (len(knots) > 1)
            features += [(i, "bin", knots[j], knots[j + 1]) for j in range(len(knots) - 1) if len(knots) > 2]
            features += [(i, "gap", 0, 0)] * column.gaps
        self.width = len(features)
        self.source = np.array([feature[0] for feature in features], dtype=int)
        self.kinds = np.array([feature[1] for feature in features], dtype=str)
        self._low, self._high = np.array([feature[2:] for feature in features], dtype=float).reshape(-1, 2).T
        self._levels, self._gaps, ramps = (self.kinds == kind for kind in ("level", "gap", "bin"))
        self.axes = self.source[~ramps]  # The column behind each coordinate of `positions`.
        ranges = np.array([(column.knots[0], column.knots[-1]) for column in self.columns]).reshape(-1, 2)
        self._outermost = np.stack([self._low, self._high]) == ranges[self.source].T
        self._middle = np.where(ramps, (self._low + self._high) / 2, 0)
        self._gain = 2 / np.where(ramps, self._high - self._low, 2)

    @classmethod
    def fit(cls, frame: pd.DataFrame, bins: int = 16) -> "Encoder":
        """Learn every column of `frame`. With `bins=0`, numbers are only standardised."""
        return cls([Column.fit(str(name), column, bins) for name, column in frame.items()])

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        """The inputs, shape (rows, width)."""
        return self.expand(self.compact(frame))

    def compact(self, frame: pd.DataFrame) -> np.ndarray:
        """One number for each cell, shape (rows, columns): a long table is kept so, and expanded batch by batch."""
        given = {str(name): column for name, column in frame.items()}
        cells = np.empty((len(frame), len(self.columns)))
        for i, column in enumerate(self.columns):
            if column.name not in given:
                raise DataError(f"The model needs the column {column.name!r}. {suggestion(column.name, given)}")
            cells[:, i] = column.compact(given[column.name])
        return cells

    def expand(self, cells: np.ndarray, reach: float = 0.0) -> np.ndarray:
        """The inputs, shape (..., width), from the result of `compact`.

        Args:
            reach: Inputs go on this many standard deviations past the training range, and a ramp at most its width.
        """
        empty = np.isnan(cells)
        values = np.where(empty, 0.0, cells)[..., self.source]
        matches = values[..., self._levels] == self._low[self._levels]
        below, above = np.minimum(reach, self._high - self._low) * self._outermost
        np.clip(values, self._low - below, self._high + above, out=values)
        values -= self._middle
        values *= self._gain
        values[..., self._levels] = matches
        values[..., self._gaps] = empty[..., self.source[self._gaps]]
        return values

    def positions(self, cells: np.ndarray, reach: float = 1e6) -> np.ndarray:
        """Coordinates for distances between rows, shape (rows, len(axes)): the inputs without bins, up to `reach`."""
        chosen = self.kinds != "bin"
        values = cells[:, self.axes]
        flags = np.where(self._gaps[chosen], np.isnan(values), values == self._low[chosen])
        bounded = np.nan_to_num(values).clip(self._low[chosen] - reach, self._high[chosen] + reach)
        return np.where(self.kinds[chosen] == "value", bounded, flags)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, as `from_dict` takes it."""
        return {"columns": [asdict(column) for column in self.columns]}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Encoder":
        """The encoder that `to_dict` described."""
        return cls(
            [
                Column(
                    str(c["name"]),
                    [*map(str, c["levels"])],
                    float(c["mean"]),
                    float(c["spread"]),
                    [*map(float, c["knots"])],
                    bool(c["gaps"]),
                )
                for c in fields["columns"]
            ]
        )
