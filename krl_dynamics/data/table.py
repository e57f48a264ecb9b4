"""The one reader of users' tables."""

import codecs
import io
import os
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from krl_dynamics.base.errors import DataError, check_choice, listing, suggestion
from krl_dynamics.data import limits
from krl_dynamics.data.columns import pack_lines
from krl_dynamics.data.dates import ORDERS
from krl_dynamics.data.delimited import decode, text_grid
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.layout import find_layout
from krl_dynamics.data.matrices import read_mat, read_numpy, variables_frame
from krl_dynamics.data.serial import RECEIVED
from krl_dynamics.data.typed import typed_frame
from krl_dynamics.data.workbook import sheet_grid, unsplit_text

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
) -> pd.DataFrame:
    """The table in a file, with its numbers as numbers, its dates as dates and its text as text.

    Units are not converted. `frame.attrs["notes"]` has a sentence on everything that was skipped or assumed, and
    `lines(frame)` gives each row's line in the file. The options are needed only where an error asks for one.

    Args:
        source: The path of a text file, workbook, Parquet, .mat, .npz or .npy file, or an open file. A DataFrame, a
            dict of columns or an array is taken as it is.
        sheet: The name of a workbook's sheet, or its position from 1.
        header: The line that names the columns, counted from 1; None if there is none.
        separator: The character between cells, "tab" or "space".
        decimal: "." or ",".
        dates: "day-first" or "month-first", for dates such as 01/02/2024.
        missing: Further cell texts that mean no value, such as "-999" or "<*"; a * matches anything.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252.
    """
    separator = _SEPARATOR_NAMES.get(separator or "", separator)
    marks = tuple(map(str, [missing] if isinstance(missing, str | int | float) else missing))
    _check_options(header, separator, decimal, dates, encoding)
    name = source_name(source)
    try:
        found = _open(source, sheet, separator, decimal, marks, encoding)
        if isinstance(found, Grid):
            frame = _grid_frame(found, header, decimal, dates, marks)
        else:
            frame = found.set_axis(_distinct([_label(column) for column in found.columns]), axis=1)
            frame.attrs = {"notes": (), **found.attrs}
        if frame.empty:
            raise DataError("It has no rows of data. Check that the export finished.")
    except DataError as error:
        raise DataError(f"Cannot read {name}. {error}") from None
    frame.attrs["source"] = name if sheet is None or isinstance(source, pd.DataFrame) else f"{name}, sheet {sheet}"
    return frame


def source_name(source: Any) -> str:
    """What messages call a source."""
    if isinstance(source, pd.DataFrame):
        return source.attrs.get("source", "the table")
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return (Path(path).name or str(path))[:200] if isinstance(path, str | os.PathLike) else "the table"


def _check_options(header: Any, separator: Any, decimal: Any, dates: Any, encoding: Any) -> None:
    if header not in (None, "auto") and (isinstance(header, bool) or not isinstance(header, int | np.integer)):
        raise DataError(f"The header must be a line number from 1, 'auto' or None, not {header!r}.")
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
        raise DataError(f"The separator must be one character, 'tab' or 'space', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise DataError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if dates is not None:
        check_choice("order of dates", dates, ORDERS, DataError)
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise DataError(f"Unknown encoding {encoding!r}. Give a name such as 'cp1251' or 'utf-16-le'.") from None


def _open(
    source: Any, sheet: Any, separator: str | None, decimal: str | None, missing: tuple[str, ...], encoding: str | None
) -> Grid | pd.DataFrame:
    """Cells that still need a layout and types, or a frame that has them. A file's first bytes say what it is."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, np.ndarray):
        return variables_frame({"": source})
    if isinstance(source, Mapping):
        return variables_frame({name: np.asarray(values) for name, values in source.items()})
    raw = _contents(source)
    if isinstance(raw, str):
        return text_grid(raw, separator, decimal, missing)
    if (raw.startswith(b"PK\x03\x04") and _zipped_arrays(raw)) or raw.startswith(b"\x93NUMPY"):
        return read_numpy(raw)
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        grid = sheet_grid(raw, sheet, missing)
        text = unsplit_text(grid)
        return grid if text is None else text_grid(text, separator, decimal, missing)
    if raw.startswith(b"PAR1") and b"\0" in raw:
        return _read_parquet(raw)
    if b"\0" in raw[:128] and (raw.startswith(b"MATLAB") or source_name(source).lower().endswith(".mat")):
        return read_mat(raw)
    if raw.startswith((b"\x1f\x8b", b"%PDF", b"\x89PNG", b"\x89HDF", b"\xff\xd8\xff", b"BZh9", b"\xfd7zXZ")):
        raise DataError("It is compressed, or not a table. Unpack it, or export the data as CSV.")
    if raw[:20].lstrip().startswith((b'{"', b"{\n", b"{\r", b"[{", b"<?xml", b"<html", b"<!DOCTYPE")):
        raise DataError("It is JSON, XML or HTML. Export the data as CSV.")
    return text_grid(decode(raw, encoding), separator, decimal, missing)


def _contents(source: Any) -> bytes | str:
    if hasattr(source, "read"):
        raw = source.read(limits.MAX_BYTES + 1)
    elif isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        try:
            limits.check_bytes(size := path.stat().st_size)
            with path.open("rb") as file:
                raw = file.read(size or limits.MAX_BYTES + 1)  # A pipe has no size.
        except FileNotFoundError:
            near = sorted(item.name for item in path.parent.glob("*.*")) if path.parent.is_dir() else []
            hint = suggestion(path.name, near) if near else "Check the path."
            raise DataError(f"There is no such file in {str(path.parent)!r}. {hint}") from None
        except OSError as error:
            raise DataError(f"{error.strerror}. Give the path of a file that you can read.") from None
    else:
        raise DataError(f"Expected a path, an open file or a DataFrame, and got {type(source).__name__}.")
    limits.check_bytes(len(raw))
    return raw


def _zipped_arrays(raw: bytes) -> bool:
    """Whether an archive is NumPy's and not a workbook. Any other is refused, as is one that unpacks to too much."""
    try:
        members = zipfile.ZipFile(io.BytesIO(raw)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise DataError("It is damaged or cut short. Save or copy it again.") from None
    limits.check_bytes(sum(member.file_size for member in members))
    names = [member.filename for member in members]
    arrays = all(name.endswith(".npy") for name in names)
    if not arrays and not {"[Content_Types].xml", "mimetype"} & set(names):
        raise DataError(f"It is a zip archive of {listing(names, 4)}. Unpack it, and give the file that has the table.")
    return arrays


def _read_parquet(raw: bytes) -> pd.DataFrame:
    from pyarrow import parquet  # Slow to import, and seldom needed.

    try:
        file = parquet.ParquetFile(io.BytesIO(raw))
        limits.check_shape(file.metadata.num_rows, file.metadata.num_columns)
        limits.check_bytes(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        frame = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"It cannot be read as Parquet ({str(error)[:120]}). Save it again.") from None
    frame.attrs = {}
    return frame.reset_index(drop=frame.index.name is None and frame.index.dtype.kind == "i")


def _grid_frame(
    grid: Grid, header: int | str | None, decimal: str | None, dates: str | None, missing: tuple[str, ...]
) -> pd.DataFrame:
    layout = find_layout(grid, header)
    lines = grid.lines[layout.rows]
    names, cells = layout.names, [grid.column(i, layout.rows) for i in range(len(layout.names))]
    if grid.stamps is not None:
        names, cells = [*names, RECEIVED], [*cells, grid.stamps.take(lines - 1)]
    columns = dict(zip(_distinct([_label(name) for name in names]), cells, strict=True))
    frame = typed_frame(columns, lines, decimal, dates, missing, grid.separator)
    frame.attrs["notes"] = (*layout.notes, *frame.attrs["notes"])
    frame.attrs["lines"] = pack_lines(lines)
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
