"""What a source is, by its type or its first bytes, and the reader for each format."""

import io
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from krl_dynamics.base.errors import DataError
from krl_dynamics.base.text import decode, read_bytes
from krl_dynamics.data import limits
from krl_dynamics.data.delimited import text_grid
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.matrices import read_arrays, variables_frame
from krl_dynamics.data.options import Options
from krl_dynamics.data.typed import native
from krl_dynamics.data.workbook import sheet_grid

_MARKUP = re.compile(r'(?s)\s*(\{\s*["}]|\[\s*\{|\[\s*\[[^\n]*\],|<[?!]|<[A-Za-z].*?(</|/>))')


def source_name(source: Any) -> str:
    """What messages call a source."""
    if isinstance(source, pd.DataFrame):
        return source.attrs.get("source", "the table")
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return (Path(path).name or str(path))[:200] if isinstance(path, str | os.PathLike) else "the table"


def open_source(source: Any, options: Options) -> Grid | pd.DataFrame:
    """Cells that still need a layout and types, or a frame that has them. A file's first bytes say what it is."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, np.ndarray):
        return variables_frame({"": source})
    if isinstance(source, Mapping):
        return variables_frame({name: np.asarray(values) for name, values in source.items()})
    raw = _contents(source)
    if isinstance(raw, bytes):
        archive = _archive(raw) if raw.startswith(b"PK\x03\x04") else None
        if form := _array_form(raw, archive, source_name(source)):
            return read_arrays(raw, form)
        if raw.startswith(b"PAR1") and b"\0" in raw:
            return _read_parquet(raw)
        if archive or raw.startswith(b"\xd0\xcf\x11\xe0"):
            return sheet_grid(raw, archive, options)
        if raw.startswith((b"\x1f\x8b", b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"BZh9", b"\xfd7zXZ")):
            raise DataError("It is compressed, or not a table. Unpack it, or export the data as CSV.")
        raw = decode(raw, options.encoding)
    if _MARKUP.match(raw[:100_000]):
        raise DataError("It is JSON, XML or HTML. Export the data as CSV.")
    return text_grid(raw, options)


def _array_form(raw: bytes, archive: zipfile.ZipFile | None, name: str) -> str | None:
    if raw.startswith(b"\x93NUMPY") or (archive and all(member.endswith(".npy") for member in archive.namelist())):
        return "NumPy's format"
    if b"\x89HDF\r\n" in (raw[:6], raw[512:518]):  # MATLAB puts 512 bytes of its own in front.
        return "HDF5"
    if raw.startswith(b"TDSm"):
        return "TDMS"
    return "a MAT-file" if b"\0" in raw[:128] and (raw.startswith(b"MATLAB") or name.lower().endswith(".mat")) else None


def _contents(source: Any) -> bytes | str:
    if isinstance(source, str | os.PathLike):
        return read_bytes(source, limits.MAX_BYTES)
    if not hasattr(source, "read"):
        raise DataError(f"Expected a path, an open file or a DataFrame, and got {type(source).__name__}.")
    limits.check_bytes(len(raw := source.read(limits.MAX_BYTES + 1)))
    return raw


def _archive(raw: bytes) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(io.BytesIO(raw))
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise DataError("It is damaged or cut short. Save or copy it again.") from None
    limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    return archive


def _read_parquet(raw: bytes) -> pd.DataFrame:
    from pyarrow import parquet  # Slow to import, and seldom needed.

    try:
        file = parquet.ParquetFile(io.BytesIO(raw))
        limits.check_shape(file.metadata.num_rows, file.metadata.num_columns)
        limits.check_bytes(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        frame = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"It cannot be read as Parquet ({str(error)[:120]}). Save it again.") from None
    for name in frame.columns[frame.dtypes == np.dtype(object)]:  # Dates, times of day and decimals.
        if (held := native(frame[name].to_numpy())) is not None:
            frame[name] = held.reindex(range(len(frame))).set_axis(frame.index)
    unnamed = not any(frame.index.names)
    whole = frame.reset_index(drop=unnamed and frame.index.dtype.kind == "i", allow_duplicates=True)
    whole.attrs = {"unnamed": tuple(whole.columns[: whole.shape[1] - frame.shape[1]]) if unnamed else ()}
    return whole
