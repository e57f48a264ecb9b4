"""The one reader of users' tables."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from krl_dynamics.base.errors import DataError
from krl_dynamics.data.boards import RECEIVED
from krl_dynamics.data.columns import look_up, pack_lines
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.header import stated_rate
from krl_dynamics.data.layout import find_layout
from krl_dynamics.data.options import Options
from krl_dynamics.data.sources import open_source, source_name
from krl_dynamics.data.typed import typed_frame

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def read_table(
    source: Any,
    sheet: str | int | None = None,
    *,
    header: int | str | None = "auto",
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: str | Iterable[str] = (),
    encoding: str | None = None,
    text: Iterable[str] | bool = (),
) -> pd.DataFrame:
    """The table in a file, with its numbers as numbers, its dates as dates and its text as text.

    Units are not converted. `frame.attrs["notes"]` has a sentence on everything that was skipped or assumed, and
    `lines(frame)` gives each row's line in the file. The options are needed only where an error asks for one.

    Args:
        source: The path of a text file, workbook, Parquet, MATLAB, NumPy, HDF5 or TDMS file, or an open file. A
            DataFrame, a dict of columns or an array is taken as it is.
        sheet: The name of a workbook's sheet, or its position from 1.
        header: The line that names the columns, counted from 1; None if there is none.
        separator: The character between cells, "tab" or "space".
        decimal: "." or ",".
        dates: "day-first" or "month-first", for dates such as 01/02/2024.
        missing: Further cell texts that mean no value, such as "-999" or "<*"; a * matches anything.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252.
        text: The columns of a text file or sheet to leave as they are written, or True for all.
    """
    separator = _SEPARATOR_NAMES.get(separator or "", separator)
    marks = tuple(map(str, [missing] if isinstance(missing, str | int | float) else missing))
    options, name = Options(sheet, header, separator, decimal, dates, marks, encoding), source_name(source)
    try:
        found = open_source(source, options)
        if isinstance(found, Grid):
            frame = _grid_frame(found, options, [text] if isinstance(text, str) else text)
        else:
            frame = found.set_axis(_distinct([_label(column) for column in found.columns]), axis=1)
            frame.attrs = {"notes": (), **found.attrs}
        if frame.empty:
            raise DataError("It has no rows of data. Check that the export finished.")
    except DataError as error:
        raise DataError(f"Cannot read {name}. {error}") from None
    frame.attrs["source"] = name if sheet is None or isinstance(source, pd.DataFrame) else f"{name}, sheet {sheet}"
    return frame


def _grid_frame(grid: Grid, options: Options, text: Iterable[str] | bool) -> pd.DataFrame:
    names, rows, notes = find_layout(grid, options.header)
    lines, cells = grid.lines[rows], [grid.contents(i, rows) for i in range(len(names))]
    if grid.stamps is not None:
        names, cells = [*names, RECEIVED], [*cells, grid.stamps.take(lines - 1)]
    columns = dict(zip(_distinct([_label(name) for name in names]), cells, strict=True))
    kept = [*columns] if text is True else [look_up(pd.DataFrame(columns=[*columns]), name) for name in text or ()]
    frame = typed_frame(columns, lines, replace(options, text=kept), grid.separator)
    unnamed = tuple(column for column, name in zip(columns, names, strict=True) if not name)
    frame.attrs["notes"] = (*notes, *frame.attrs["notes"])
    frame.attrs |= {"lines": pack_lines(lines), "unnamed": unnamed, "rate": stated_rate(grid, rows[0])}
    return frame


def _label(name: Any) -> str:
    parts = name if isinstance(name, tuple) else [name]
    return unicodedata.normalize("NFC", " ".join(" ".join(map(str, parts)).split()))


def _distinct(names: list[str]) -> list[str]:
    """The names, with "column3" for a blank one, and "x #1", "x #2" for one that repeats."""
    names = [name or f"column{i}" for i, name in enumerate(names, 1)]
    while (totals := Counter(names)) and len(totals) < len(names):
        seen: Counter[str] = Counter()
        for i, name in enumerate(names):
            seen[name] += 1
            names[i] = f"{name} #{seen[name]}" if totals[name] > 1 else name
    return names
