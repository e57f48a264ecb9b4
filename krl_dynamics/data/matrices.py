"""The variables of a .mat, .npz or .npy file as columns."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.data.limits import check_shape

_DAMAGE = (ValueError, TypeError, OSError, EOFError, IndexError, KeyError, MemoryError, zlib.error, zipfile.BadZipFile)


def read_mat(raw: bytes) -> pd.DataFrame:
    """The variables of a MATLAB file."""
    from scipy.io import matlab  # Slow to import, and seldom needed.

    try:
        check_shape(sum(math.prod(shape) for _, shape, _ in matlab.whosmat(io.BytesIO(raw))), 1)
        variables = matlab.loadmat(io.BytesIO(raw), simplify_cells=True)
    except DataError:
        raise
    except NotImplementedError:
        raise DataError("It is a version 7.3 MAT-file. Save it again in MATLAB with save(name, '-v7').") from None
    except (*_DAMAGE, matlab.MatReadError) as error:
        raise DataError(f"It cannot be read as a MAT-file ({error}). Save it again.") from None
    return variables_frame({name: value for name, value in variables.items() if not name.startswith("__")})


def read_numpy(raw: bytes) -> pd.DataFrame:
    """The arrays of a NumPy file. Pickled ones are refused, since loading them runs code."""
    try:
        loaded = np.load(io.BytesIO(raw), allow_pickle=False)
        variables = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except _DAMAGE as error:
        raise DataError(f"NumPy cannot read it ({error}). Save plain arrays of numbers with numpy.savez.") from None
    return variables_frame(variables)


def variables_frame(variables: Mapping[str, Any]) -> pd.DataFrame:
    """Named arrays as columns: `x`, `matrix_2`, `struct.field`, `cell{3}`. A single number fills its column.

    Short columns end in NaN. `attrs["lengths"]` keeps each one's own length, so that they are not paired by mistake.
    """
    found = [item for name, value in variables.items() for item in _columns(str(name), value)]
    columns = {name: values for name, values in found if values is not None}
    if not columns:
        raise DataError("It has no arrays of real numbers. Save a vector for each quantity.")
    rows = max(map(len, columns.values()))
    check_shape(rows, len(columns))
    frame = pd.DataFrame(
        {name: pd.Series(np.repeat(v, rows) if len(v) == 1 else v) for name, v in columns.items()}, index=range(rows)
    )
    frame.attrs["lengths"] = {name: len(values) for name, values in columns.items()}
    if skipped := [name for name, values in found if values is None]:
        frame.attrs["notes"] = (f"Left out what is not a vector or matrix of real numbers: {listing(skipped)}.",)
    return frame


def _are_records(value: Any) -> bool:
    """Whether this is an array of structs with single values in the same fields, one struct for each sample."""
    return (
        isinstance(value, list)
        and len(value) > 1
        and all(
            isinstance(item, Mapping) and item.keys() == value[0].keys() and all(map(np.isscalar, item.values()))
            for item in value
        )
    )


def _columns(name: str, value: Any) -> Iterator[tuple[str, np.ndarray | None]]:
    if hasattr(value, "_fieldnames"):  # A MATLAB struct inside a two-dimensional cell array.
        value = {field: getattr(value, field) for field in value._fieldnames}
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if _are_records(value):
        value = {field: np.array([record[field] for record in value]) for field in value[0]}
    if isinstance(value, Mapping):
        for field, item in value.items():
            yield from _columns(f"{name}.{field}" if name else field, item)
        return
    array = np.squeeze(np.fromiter(value, object) if isinstance(value, list) else value)
    if array.dtype.kind == "O" and array.ndim and all(np.isscalar(item) for item in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind == "O" and array.ndim:
        for i, item in enumerate(array.ravel(order="F"), 1):
            yield from _columns(f"{name}{{{i}}}", item)
    elif not array.size or array.ndim > 2 or array.dtype.kind not in ("biufmMU" if array.ndim else "biuf"):
        yield name, None
    elif array.ndim < 2:
        yield name, np.atleast_1d(array.astype(array.dtype.newbyteorder("=")))
    else:
        check_shape(1, min(array.shape))
        for i, column in enumerate(array.T if array.shape[0] >= array.shape[1] else array, 1):  # Samples are many.
            yield from _columns(f"{name}_{i}" if name else f"column{i}", column)
