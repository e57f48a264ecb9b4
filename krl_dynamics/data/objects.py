"""Cells that have a type already, as in a workbook, a Parquet file or a DataFrame's column of objects."""

import datetime
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa


def native(cells: np.ndarray, missing: Iterable[str] = ()) -> pd.Series | None:
    """The cells that are not text, by their row, in one of NumPy's types; None if there are none or they differ."""
    held = pd.Series(cells, dtype=object)[[not isinstance(cell, str) for cell in cells]].dropna()
    kind = pd.api.types.infer_dtype(held)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal"):
        held = pd.to_numeric(held)
        held = held[~held.isin(pd.to_numeric(pd.Series(list(missing), dtype=object), errors="coerce"))]
        return held.astype(np.int64) if ((held == held.round()) & (held.abs() <= 2**53)).all() else held
    if kind in ("date", "datetime", "datetime64"):
        zones = {getattr(cell, "tzinfo", None) for cell in held}
        return None if None in zones and len(zones) > 1 else pd.to_datetime(held, utc=len(zones) > 1, errors="coerce")
    if len(held) and all(isinstance(cell, datetime.time | datetime.timedelta) for cell in held):
        return pd.to_timedelta(held.map(_since_midnight))
    return (held.astype(bool) if len(held) == len(cells) else held.astype(float)) if kind == "boolean" else None


def as_text(cells: Iterable[object], spell: bool = True) -> pa.Array:
    """The cells that are text. The others are spelt out, as labels and names need, or else left empty."""
    texts = [cell.strip() if isinstance(cell, str) else _spelt(cell) if spell else "" for cell in cells]
    return pa.array(texts, pa.large_string())


def _spelt(cell: object) -> str:
    return "" if pd.isna(cell) is True else str(cell).removesuffix(".0")


def _since_midnight(cell: datetime.time | datetime.timedelta) -> datetime.timedelta:
    start = datetime.datetime.min
    return datetime.datetime.combine(start, cell, None) - start if isinstance(cell, datetime.time) else cell
