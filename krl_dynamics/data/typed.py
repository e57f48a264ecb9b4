"""Columns of cells as numbers, dates, truth values or text."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.base.errors import DataError
from krl_dynamics.data.cells import NumberColumn, is_marked, is_missing, matches
from krl_dynamics.data.dates import ANY_DATE, parse_dates
from krl_dynamics.data.messages import at_lines, count, option, quoted
from krl_dynamics.data.objects import as_text, native


def typed_series(column: pd.Series) -> tuple[pd.Series, str]:
    """A column of text or objects as it would be read from a file, and the unit that is typed in its cells, if any."""
    frame = typed_frame({str(column.name): column.to_numpy(object)}, np.arange(1, len(column) + 1))
    return frame.iloc[:, 0].set_axis(column.index).rename(column.name), "".join(frame.attrs["units"].values())


def typed_frame(
    columns: Mapping[str, pa.Array | np.ndarray],
    lines: np.ndarray,
    decimal: str | None = None,
    dates: str | None = None,
    missing: tuple[str, ...] = (),
    separator: str = "",
    text: Collection[str] = (),
    codes: bool = True,
) -> pd.DataFrame:
    """Each column in the one type that all its cells have, and otherwise as text. Only text is parsed.

    Its attrs are "notes"; "codes", the columns that stay text only since they look like identifiers; and by column:
    "units" that were typed in the cells, "problems" that left nearly all numbers or dates as text, and "remarks", the
    note that concerns that column alone.

    Args:
        columns: Text, or an array of objects, some of which have a type already.
        text: Columns to leave as text.
        codes: Whether to leave identifiers such as 007 as text.
    """
    objects = {name: cells for name, cells in columns.items() if isinstance(cells, np.ndarray)}
    held = {name: own for name in objects if name not in text and (own := native(objects[name], missing)) is not None}
    texts = {**columns, **{name: as_text(cells, name not in held) for name, cells in objects.items()}}
    frame = _parsed(texts, lines, decimal, dates, missing, separator, text, codes)
    for name, own in held.items():
        parsed = frame[name].dropna()
        alike = parsed.dtype.kind == own.dtype.kind or {parsed.dtype.kind, own.dtype.kind} <= set("iuf")
        if len(parsed) and (not alike or name in frame.attrs["units"]):
            columns = {**columns, name: as_text(objects[name], True)}
            return typed_frame(columns, lines, decimal, dates, missing, separator, text, codes)
        frame[name] = pd.concat([own, parsed]) if len(parsed) else own
    return frame


def _parsed(
    columns: Mapping[str, pa.Array],
    lines: np.ndarray,
    decimal: str | None,
    dates: str | None,
    missing: tuple[str, ...],
    separator: str,
    text: Collection[str],
    codes: bool,
) -> pd.DataFrame:
    free = {name: cells for name, cells in columns.items() if name not in text}
    numeric = {name: NumberColumn(cells, missing) for name, cells in free.items() if _has_numbers(cells, missing)}
    coded = tuple(name for name, column in numeric.items() if codes and column.are_codes())
    whole = {name: column for name, column in numeric.items() if not column.strangers.any() and name not in coded}
    marks = {name: set() if decimal else column.marks() for name, column in whole.items()}
    in_file = set().union(*marks.values())
    if separator == ";" and not in_file and not decimal:
        in_file = _marks_beside_ungrouped(whole.values())
    typed: dict[str, Any] = {}
    remarks, problems = {}, {}
    for name, cells in columns.items():
        if name in text or name in coded:
            typed[name] = _text(cells, missing)
            continue
        absent = numeric[name].absent if name in numeric else is_missing(cells, missing)
        if name in whole:
            mark = decimal or _decimal_mark(name, whole[name], marks[name] or in_file, lines, separator)
            typed[name] = _numbers(whole[name], mark)
            strangers = np.zeros(len(cells), bool)
        else:
            try:
                typed[name] = _dates_or_truths(cells, absent, dates)
            except DataError as error:
                typed[name], problems[name] = None, f"In column {name!r}, {error}"
            strangers = numeric[name].strangers if name in numeric else ~absent
        if typed[name] is None:
            typed[name] = _text(cells, missing)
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
    column = NumberColumn(sample, missing)
    return not column.strangers.all()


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
    present = cells.filter(~absent)
    if not len(present):
        return None
    if matches(present[:1], "(?i)true|false")[0] and matches(present, "(?i)true|false").all():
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
