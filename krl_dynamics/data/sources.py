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

from krl_dynamics.base.errors import DataError, KRLError
from krl_dynamics.base.text import decode, read_bytes
from krl_dynamics.data import limits, matrices
from krl_dynamics.data.delimited import text_grid
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.options import Options
from krl_dynamics.data.typed import native
from krl_dynamics.data.workbook import sheet_grid, without_strays

_SIGNATURES = {
    "a zip archive": rb"PK\x03\x04",
    "a workbook": rb"\xd0\xcf\x11\xe0",
    "Parquet": rb"PAR1[^\0]*\0",
    "NumPy's format": rb"\x93NUMPY",
    "HDF5": rb"(.{512})?\x89HDF\r\n",  # MATLAB puts 512 bytes of its own in front.
    "TDMS": rb"TDSm",
    "a MAT-file": rb"MATLAB.{,121}\0|.{12}[\0\1]\0\0\0[^\0]\0\0\0|\0\0[\3\4].{9}\0\0\0",  # Version 4 has only sizes.
}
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
    if isinstance(source, np.ndarray | Mapping):
        named = source if isinstance(source, Mapping) else {"": source}
        return matrices.variables_frame({name: np.asarray(values) for name, values in named.items()})
    raw = _contents(source)
    if isinstance(raw, bytes):
        for form in (form for form, signature in _SIGNATURES.items() if re.match(signature, raw, re.DOTALL)):
            try:
                return _read_binary(io.BytesIO(raw), form, options)
            except KRLError:
                raise
            except Exception as error:  # On a damaged file these libraries raise nearly anything.
                raise DataError(
                    f"It cannot be read as {form} ({str(error)[:120]}). Save it again: as plain arrays of numbers, or "
                    "as a workbook with no password and no stray cells."
                ) from None
        if raw.startswith((b"\x1f\x8b", b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"BZh9", b"\xfd7zXZ")):
            raise DataError("It is compressed, or not a table. Unpack it, or export the data as CSV.")
        raw = decode(raw, options.encoding)
    if _MARKUP.match(raw[:100_000]):
        raise DataError("It is JSON, XML or HTML. Export the data as CSV.")
    return text_grid(raw, options)


def _read_binary(file: io.BytesIO, form: str, options: Options) -> Grid | pd.DataFrame:
    if form == "a workbook":
        return sheet_grid(file, [], options)
    if form != "a zip archive":
        return (matrices.READERS | {"Parquet": _read_parquet})[form](file)
    archive = zipfile.ZipFile(io.BytesIO(file.getvalue()))
    limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    if all(member.endswith(".npy") for member in archive.namelist()):
        return matrices.read_numpy(file)
    return sheet_grid(*without_strays(archive), options)


def _contents(source: Any) -> bytes | str:
    if isinstance(source, str | os.PathLike):
        return read_bytes(source, limits.MAX_BYTES)
    if not hasattr(source, "read"):
        raise DataError(f"Expected a path, an open file or a DataFrame, and got {type(source).__name__}.")
    limits.check_bytes(len(raw := source.read(limits.MAX_BYTES + 1)))
    return raw


def _read_parquet(file: io.BytesIO) -> pd.DataFrame:
    from pyarrow import parquet  # Slow to import, and seldom needed.

    sizes = parquet.read_metadata(file)
    limits.check_shape(sizes.num_rows, sizes.num_columns)
    limits.check_bytes(sum(sizes.row_group(i).total_byte_size for i in range(sizes.num_row_groups)))
    frame = parquet.ParquetFile(file).read().to_pandas()
    for name in frame.columns[frame.dtypes == np.dtype(object)]:  # Dates, times of day and decimals.
        if (held := native(frame[name].to_numpy())) is not None:
            frame[name] = held.reindex(range(len(frame))).set_axis(frame.index)
    unnamed = not any(frame.index.names)
    whole = frame.reset_index(drop=unnamed and frame.index.dtype.kind == "i", allow_duplicates=True)
    whole.attrs = {"unnamed": tuple(whole.columns[: whole.shape[1] - frame.shape[1]]) if unnamed else ()}
    return whole
