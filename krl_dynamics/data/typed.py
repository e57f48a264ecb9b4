"""Columns of cells as numbers, dates, truth values or text."""

import datetime
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.base.errors import DataError, at_lines, count, option, quoted
from krl_dynamics.data.cells import NumberColumn, is_marked, is_missing, matches, matches_all
from krl_dynamics.data.dates import ANY_DATE, parse_dates
from krl_dynamics.data.options import Options

_PLAIN = Options()


def typed_series(column: pd.Series) -> tuple[pd.Series, str]:
    """A column of text or objects as it would be read from a file, and the unit that is typed in its cells, if any."""
    frame = typed_frame({str(column.name): column.to_numpy(object)}, np.arange(1, len(column) + 1))
    return frame.iloc[:, 0].set_axis(column.index).rename(column.name), "".join(frame.attrs["units"].values())


def typed_frame(
    columns: Mapping[str, pa.Array | np.ndarray], lines: np.ndarray, options: Options = _PLAIN, separator: str = ""
) -> pd.DataFrame:
    """Each column in the one type that all its cells have, or else as text. Among objects only text is parsed.

    Its attrs are "notes"; "codes", the columns that stay text only since they look like identifiers; and by column:
    "units" that were typed in the cells, "problems" that left nearly all numbers or dates as text, and "remarks", the
    note that concerns that column alone.
    """
    objects = {name: cells for name, cells in columns.items() if isinstance(cells, np.ndarray)}
    held = {name: native(cells, options.missing) for name, cells in objects.items() if name not in options.text}
    texts = {name: as_text(cells, spell=held.get(name) is None) for name, cells in objects.items()}
    frame = _parsed({**columns, **texts}, lines, options, separator)
    mixed = {}
    for name, own in ((name, own) for name, own in held.items() if own is not None):
        parsed = frame[name].dropna()
        alike = parsed.dtype.kind == own.dtype.kind or {parsed.dtype.kind, own.dtype.kind} <= set("iuf")
        if len(parsed) and (not alike or name in frame.attrs["units"]):
            mixed[name] = as_text(objects[name])
        else:
            frame[name] = pd.concat([own, parsed]) if len(parsed) else own
    return typed_frame({**columns, **mixed}, lines, options, separator) if mixed else frame


def _parsed(columns: Mapping[str, pa.Array], lines: np.ndarray, options: Options, separator: str) -> pd.DataFrame:
    decimal, missing = options.decimal, options.missing
    free = {name: cells for name, cells in columns.items() if name not in options.text}
    numeric = {name: NumberColumn(cells, missing) for name, cells in free.items() if _has_numbers(cells, missing)}
    coded = tuple(name for name, column in numeric.items() if options.codes and column.are_codes())
    whole = {name: column for name, column in numeric.items() if not column.strangers.any() and name not in coded}
    marks = {name: set() if decimal else column.marks() for name, column in whole.items()}
    in_file = set().union(*marks.values())
    if separator == ";" and not in_file and not decimal:
        in_file = _marks_beside_ungrouped(whole.values())
    typed: dict[str, Any] = {}
    remarks, problems = {}, {}
    for name, cells in columns.items():
        if name not in free or name in coded:
            typed[name] = _text(cells, missing)
            continue
        absent = numeric[name].absent if name in numeric else is_missing(cells, missing)
        if name in whole:
            mark = decimal or _decimal_mark(name, whole[name], marks[name] or in_file, lines, separator)
            typed[name] = _numbers(whole[name], mark)
        else:
            try:
                typed[name] = _dates_or_truths(cells, absent, options.dates)
            except DataError as error:
                typed[name], problems[name] = None, f"In column {name!r}, {error}"
        if typed[name] is None:
            typed[name], strangers = _text(cells, missing), numeric[name].strangers if name in numeric else ~absent
            if name not in problems and (problem := _nearly(name, cells, absent, strangers, lines)):
                problems[name] = problem
        elif len(spelt := np.flatnonzero(absent & ~is_marked(cells, ()))):
            remarks[name] = (
                f"Took {count(len(spelt), 'cell')} of {name!r} as missing, such as {quoted(cells[spelt[0]])}."
            )
    units = {name: next(iter(column.units)) for name, column in whole.items() if column.units}
    for name in (name for name in units if len(whole[name].units) > 1):
        remarks[name] = f"{remarks.get(name, '')} Converted the cells of {name!r} to {units[name]}.".strip()
    remarks |= problems
    notes = (*["Read commas in numbers as decimal marks."] * ("," in in_file), *remarks.values())
    frame = pd.DataFrame(typed, copy=False)
    frame.attrs = {"notes": notes, "remarks": remarks, "units": units, "problems": problems, "codes": coded}
    return frame


def _has_numbers(cells: pa.Array, missing: tuple[str, ...]) -> bool:
    """A quick look that spares long columns of plain text the search for numbers."""
    sample = cells.take(np.linspace(0, len(cells) - 1, min(len(cells), 50)).astype(int))
    return not NumberColumn(sample, missing).strangers.all()


def _marks_beside_ungrouped(columns: Collection[NumberColumn]) -> set[str]:
    """Where one column passes 1000 with no grouping, the mark that every cell of another has is a decimal mark."""
    plain = [c for c in columns if matches(c.text, r"-?\d+").all()]
    if not any(matches(c.text, r"-?[1-9]\d\d").any() and matches(c.text, r"-?\d{4,}").any() for c in plain):
        return set()
    others = [c for c in columns if c not in plain]
    if not all((c.doubtful() | c.absent).all() for c in others):
        return set()
    return {mark for mark in ".," for c in others if matches(c.text, f".*[{mark}].*").any()}


def _decimal_mark(name: str, column: NumberColumn, proven: set[str], lines: np.ndarray, separator: str) -> str:
    if len(proven) == 1:
        return next(iter(proven))
    doubtful = column.doubtful()
    # Three decimals after a point are commonplace, except where semicolons hint at a country that groups with points.
    if separator != ";" and not proven:
        doubtful &= matches(column.text, ".*,.*")
    if doubtful.any():
        row = int(doubtful.argmax())
        raise DataError(
            f"In column {name!r}, {quoted(column.text[row])} on line {lines[row]} may have a decimal mark or a "
            f"thousands separator. Name the decimal mark: {option('decimal', ',')} or '.'."
        )
    return "."


def _numbers(column: NumberColumn, decimal: str) -> Any:
    values = column.values(decimal)
    if values.dtype.kind == "f" and abs(values).max() > 2**63 and matches(column.text, r"\d+").all():
        return None  # Whole numbers past 64 bits are ids, which a float would round.
    if not column.absent.any():
        return values.copy()  # Arrow's memory is read-only.
    if values.dtype.kind != "f" and abs(values).max() > 2**53:
        return pd.arrays.IntegerArray(values.copy(), column.absent)
    return np.where(column.absent, np.nan, values)


def _text(cells: pa.Array, missing: tuple[str, ...]) -> pd.Series:
    text = pc.if_else(is_marked(cells, missing), None, cells).to_pandas()
    # An accent may be a character of its own, which would make two labels of one.
    return text.str.normalize("NFC") if matches(cells, r"(?s).*\pM.*").any() else text


def _dates_or_truths(cells: pa.Array, absent: np.ndarray, order: str | None) -> Any:
    if matches_all(present := cells.filter(~absent), "(?i)true|false"):
        truths = matches(cells, "(?i)true")
        return np.where(absent, np.nan, truths) if absent.any() else truths
    dates = parse_dates(present, order)
    return None if dates is None else dates.set_axis(np.flatnonzero(~absent)).reindex(range(len(cells)))


def _nearly(name: str, cells: pa.Array, absent: np.ndarray, strangers: np.ndarray, lines: np.ndarray) -> str:
    """What keeps a column that is mostly numbers or dates from being so; empty if it is not that."""
    for kind, odd in (("numbers", strangers), ("dates", ~absent & ~matches(cells, ANY_DATE))):
        if 0 < 2 * odd.sum() <= (~absent).sum():
            cell = cells[int(odd.argmax())].as_py()
            return (
                f"Column {name!r} has {kind} and also text, such as {quoted(cell)} ({at_lines(lines[odd])}). "
                f"Correct it, or mark it as missing with {option('missing', cell[:50])}; a * there matches anything."
            )
    return ""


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
        return pd.to_timedelta(held.map(lambda cell: str(cell.replace(tzinfo=None)) if hasattr(cell, "hour") else cell))
    return (held.astype(bool) if len(held) == len(cells) else held.astype(float)) if kind == "boolean" else None


def as_text(cells: Iterable[object], spell: bool = True) -> pa.Array:
    """The cells that are text. The others are spelt out, as labels and names need, or else left empty."""
    texts = [cell.strip() if isinstance(cell, str) else _spelt(cell) if spell else "" for cell in cells]
    return pa.array(texts, pa.large_string())


def _spelt(cell: object) -> str:
    return "" if pd.isna(cell) is True else str(cell).removesuffix(".0")
