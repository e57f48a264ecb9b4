"""The model file: named arrays in safetensors form, whose header holds a JSON description and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from krl_dynamics.base.errors import StorageError

VERSION = 2
MAX_FILE_BYTES = 1_000_000_000
MAX_HEADER_BYTES = 32_000_000

_KEY = "krl"  # One key, as safetensors writes several in random order, and equal models should give equal files.
_DTYPES = {"F64", "F32", "I64", "I32", "U8", "BOOL"}


@dataclass(frozen=True, eq=False)
class Contents:
    """What a model file holds. The description is plain JSON data with text keys; its floats may be infinite."""

    description: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    version: int = VERSION  # The format that it was written in; each kind's `unpack` migrates older ones.

    def array(self, name: str, shape: Sequence[int | None]) -> np.ndarray:
        """The array of that name, which must have `shape`; None stands for any length."""
        if name not in self.arrays:
            raise StorageError(f"the array {name!r} is missing")
        found = self.arrays[name].shape
        if len(found) != len(shape) or any(want not in (None, got) for want, got in zip(shape, found, strict=True)):
            raise StorageError(f"the array {name!r} has the shape {found}, not {tuple(shape)}")
        return self.arrays[name]

    def check_layers(self, widths: Sequence[int], copies: int = 1) -> None:
        """Refuse networks with more weights than the file holds. Call it before building them."""
        declared = copies * (sum(widths) + sum(a * b for a, b in pairwise(widths)))
        held = sum(array.size for array in self.arrays.values())
        if not 0 <= declared <= held:
            raise StorageError(f"it declares {declared:,} weights and holds {held:,}")

    def fill(self, module: Any, prefix: str = "") -> None:
        """Set a torch module's state from the arrays that `weights(module, prefix)` gave."""
        state = module.state_dict()
        for name, tensor in state.items():
            array = self.array(prefix + name, tensor.shape)
            if np.isnan(array).any():
                raise StorageError(f"the array {prefix + name!r} holds NaN")
            state[name] = tensor.new_tensor(array)
        module.load_state_dict(state)


def weights(module: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """A torch module's state as named arrays."""
    return {prefix + name: tensor.detach().cpu().numpy() for name, tensor in module.state_dict().items()}


def encode(kind: str, contents: Contents) -> bytes:
    """The bytes of a model file."""
    arrays = {name: np.asarray(array, order="C") for name, array in contents.arrays.items()}
    record = {"version": VERSION, "kind": kind, "description": json.loads(json.dumps(contents.description))}
    data = safetensors.numpy.save(arrays, {_KEY: json.dumps({**record, "sha256": _checksum(record, arrays)})})
    _header(data)  # Write nothing that could not be read back.
    return data


def read(path: str | Path) -> tuple[str, Contents]:
    """The kind and the contents of a model file. An error's message is a clause about "it", the file."""
    try:
        if not os.path.isfile(path):
            raise StorageError("there is no such file. Give the path of a model file, such as results/model.krl.")
        _check_size(os.path.getsize(path))
        data = Path(path).read_bytes()
    except OSError as error:
        raise StorageError(f"{error.strerror}. Check the file's permissions.") from None
    return decode(data)


def decode(data: bytes) -> tuple[str, Contents]:
    """The inverse of `encode`."""
    try:
        record = json.loads(_header(data)["__metadata__"][_KEY])
        if record["version"] > VERSION:
            raise StorageError(
                f"it has format version {record['version']}, and this release reads up to {VERSION}. "
                "Upgrade krl-dynamics."
            )
        arrays = {name: array.copy() for name, array in safetensors.numpy.load(data).items()}
        if record.pop("sha256") == _checksum(record, arrays):
            return record["kind"], Contents(record["description"], arrays, record["version"])
    except StorageError:
        raise
    except (safetensors.SafetensorError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        pass
    raise StorageError("it is cut short or damaged. Copy it again, or fit and save the model again.")


def _header(data: bytes) -> dict[str, Any]:
    _check_size(len(data))
    size = int.from_bytes(data[:8], "little")
    if data[8:9] != b"{" or data.find(f'"{_KEY}"'.encode(), 8, 8 + size) < 0:
        raise StorageError("it is not a model file, or is cut short. Give a file that krl.save or a krl command wrote.")
    if size > MAX_HEADER_BYTES:
        raise StorageError(f"its description is over the limit of {MAX_HEADER_BYTES:,} bytes. Use a smaller model.")
    header = json.loads(data[8 : 8 + size])
    if any(entry["dtype"] not in _DTYPES for name, entry in header.items() if name != "__metadata__"):
        raise StorageError(f"it has an array of a type other than {', '.join(sorted(_DTYPES))}. Use float64.")
    return header


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise StorageError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes for a model file. Check the path.")


def _checksum(record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(record).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
