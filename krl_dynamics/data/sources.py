"""What a source is, by its type or its first bytes, and the reader for each format."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from krl_dynamics.base.errors import DataError, listing, suggestion
from krl_dynamics.data import limits
from krl_dynamics.data.delimited import decode, text_grid
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.matrices import read_mat, read_numpy, variables_frame
from krl_dynamics.data.workbook import sheet_grid, unsplit_text


def source_name(source: Any) -> str:
    """What messages call a source."""
    if isinstance(source, pd.DataFrame):
        return source.attrs.get("source", "the table")
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return (Path(path).name or str(path))[:200] if isinstance(path, str | os.PathLike) else "the table"


def open_source(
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
