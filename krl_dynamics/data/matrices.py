"""The variables of a MATLAB, NumPy, HDF5 or TDMS file as columns."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.base.extras import import_extra
from krl_dynamics.data.limits import check_bytes, check_shape


def _read_mat(file: IO[bytes]) -> pd.DataFrame:
    from scipy.io import matlab  # Slow to import, and seldom needed.

    with suppress(TypeError):  # An object, such as a timeseries, has no shape to list.
        check_shape(sum(math.prod(shape) for _, shape, _ in matlab.whosmat(file)), 1)
    with warnings.catch_warnings(action="ignore"):  # SciPy names every object None, and warns of the duplicates.
        variables = matlab.loadmat(file, simplify_cells=True)
    return variables_frame({"objects" if k == "None" else k: value for k, value in variables.items() if k[:2] != "__"})


def read_numpy(file: IO[bytes]) -> pd.DataFrame:
    """An npy or npz file."""
    loaded = np.load(file, allow_pickle=False)  # Loading a pickle runs code.
    return variables_frame({"": loaded} if isinstance(loaded, np.ndarray) else loaded)


def _read_hdf5(file: IO[bytes]) -> pd.DataFrame:
    """Groups as structs. A MAT-file of version 7.3 is HDF5, with its arrays transposed and its cells as references."""
    h5py, size, units = import_extra("h5py", "hdf5", "Reading HDF5 and MAT-files of version 7.3"), 0, {}

    def value(node: Any) -> Any:
        nonlocal size
        check_bytes(size := size + getattr(node, "nbytes", 0) + 10_000)  # Links may multiply even empty groups.
        if {"MATLAB_object_decode", "MATLAB_empty", "MATLAB_sparse"} & set(node.attrs):
            return None
        if isinstance(node, h5py.Group):  # No link to another file is followed.
            own = [key for key in node if not isinstance(node.get(key, getlink=True), h5py.ExternalLink)]
            return {key: value(node[key]) for key in own if not key.startswith("#")}
        if node.external or node.is_virtual or node.attrs.get("MATLAB_class") == b"char":
            return None
        unit = node.attrs.get("units", node.attrs.get("unit", ""))
        units[node.name[1:].replace("/", ".")] = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
        array = np.asarray(node[()]).T if "MATLAB_class" in node.attrs or node.dtype == h5py.ref_dtype else node[()]
        if h5py.check_ref_dtype(node.dtype):
            return [value(node.file[reference]) for reference in array.ravel(order="F")]
        return array

    with h5py.File(file) as root:
        return variables_frame(value(root), units)


def _read_tdms(file: IO[bytes]) -> pd.DataFrame:
    """Channels, under their group's name if there are several. Waveforms gain their times, once if they share them."""
    tdms = import_extra("nptdms", "tdms", "Reading TDMS").TdmsFile.read(file)
    variables, units = dict[str, Any](), dict[str, str]()
    for group in (groups := [group for group in tdms.groups() if len(group)]):
        lead = f"{group.name}." if len(groups) > 1 else ""
        waves = {
            c.name: c.time_track() for c in group.channels() if {"wf_increment", "wf_start_offset"} <= {*c.properties}
        }
        shared = len({times.tobytes() for times in waves.values()}) == 1
        variables |= {lead + ("time" if shared else f"{name} time"): times for name, times in waves.items()}
        variables |= {lead + channel.name: channel[:] for channel in group.channels()}
        units |= {lead + channel.name: channel.properties.get("unit_string", "") for channel in group.channels()}
    return variables_frame(variables, units)


READERS = {"a MAT-file": _read_mat, "NumPy's format": read_numpy, "HDF5": _read_hdf5, "TDMS": _read_tdms}


def variables_frame(variables: Mapping[str, Any], units: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Named arrays as columns: `x`, `matrix_2`, `struct.field`, `cell{3}`. A single number fills its column.

    Short columns end in NaN. `attrs["lengths"]` keeps each one's own length, so that they are not paired by mistake.
    """
    found = [item for name, value in variables.items() for item in _columns(str(name), value)]
    columns = {name: values for name, values in found if values is not None}
    if not columns:
        raise DataError("It has no arrays of real numbers. Save it again with a plain vector for each quantity.")
    rows = max(map(len, columns.values()))
    check_shape(rows, len(columns))
    frame = pd.DataFrame(
        {name: pd.Series(np.repeat(v, rows) if len(v) == 1 else v) for name, v in columns.items()}, index=range(rows)
    )
    frame.attrs["lengths"] = {name: len(values) for name, values in columns.items()}
    frame.attrs["units"] = {name: unit for name, unit in (units or {}).items() if unit and name in columns}
    if skipped := [name for name, values in found if values is None]:
        frame.attrs["notes"] = (f"Left out what is not a vector or matrix of real numbers: {listing(skipped)}.",)
    return frame


def _columns(name: str, value: Any) -> Iterator[tuple[str, np.ndarray | None]]:
    if hasattr(value, "_fieldnames"):  # A MATLAB struct inside a two-dimensional cell array.
        value = {field: getattr(value, field) for field in value._fieldnames}
    if isinstance(value, np.ndarray) and value.dtype.names and type(value).__name__ != "MatlabOpaque":
        value = {field: value[field] for field in value.dtype.names}
    structs = isinstance(value, list) and len(value) > 1 and all(isinstance(item, Mapping) for item in value)
    if structs and (records := pd.DataFrame(value)).map(np.isscalar).all(axis=None):  # One struct for each sample.
        value = {key: np.array(records[key].tolist()) for key in records}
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
