"""Writing results: whole or not at all, never over earlier ones unasked, and with users' text kept as text."""

import csv
import dataclasses
import io
import json
import math
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from krl_dynamics.base.errors import StorageError, listing

_CSV_ROWS = 10_000  # Converted at a time, which bounds the Python objects alive at once.


def check_outputs(paths: Iterable[str | Path], force: bool = False, inputs: Iterable[str | Path] = ()) -> None:
    """Raise unless every path can be written. Call it before the long work; it creates nothing.

    Args:
        force: Whether files that exist may be replaced.
        inputs: Files that the work reads, which not even `force` may replace.
    """
    sources = [source for source in inputs if os.path.exists(source)]
    taken = []
    for path in paths:
        target = _target(path)
        folder = next(parent for parent in target.parents if os.path.exists(parent))
        if not folder.is_dir():
            raise StorageError(f"Cannot write {path}: {folder} is a file, not a folder. Choose another place.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise StorageError(f"Cannot write {path}: no permission to write in {folder}. Choose another place.")
        if os.path.exists(target):
            if any(target.samefile(source) for source in sources):
                raise StorageError(f"The output {path} would replace an input. Choose another place with --out.")
            taken.append(path)
    if taken and not force:
        raise StorageError(
            f"Earlier results would be overwritten: {listing(taken, 4)}. "
            "Choose another place with --out, or add --force to replace them."
        )


def write_file(path: str | Path, content: bytes | str) -> None:
    """Replace one file atomically. Text is written as UTF-8."""
    write_files({path: content})


def write_files(contents: Mapping[Any, bytes | str]) -> None:
    """Write files by path, making their folders. None is replaced until all are whole on disk."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = _target(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            # Beside the target, since a rename is atomic only within one file system.
            staged[target] = target.with_name(f".krl-{secrets.token_hex(6)}.tmp")
            with open(staged[target], "xb") as file:
                if target.exists():
                    shutil.copymode(target, staged[target])
                file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, temporary in staged.items():
            os.replace(temporary, path)
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another place."
        ) from None
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()


def csv_text(columns: Any) -> str:
    """A DataFrame, or a mapping of names to equally long columns, as CSV for programs and spreadsheets.

    Numbers keep every digit, and a missing value is an empty cell. Text that a spreadsheet would run as a formula
    gets a leading apostrophe.
    """
    import pandas as pd  # Here, so that `krl --help` does not wait for it.

    frame = pd.DataFrame(columns)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, frame.columns))
    for start in range(0, len(frame), _CSV_ROWS):
        rows = frame.iloc[start : start + _CSV_ROWS].astype(object)
        writer.writerows(map(_cell, row) for row in rows.where(rows.notna(), "").to_numpy().tolist())
    # Excel reads a file with no byte-order mark in the local code page.
    return text.getvalue() if text.getvalue().isascii() else "\ufeff" + text.getvalue()


def json_text(value: Any) -> str:
    """JSON that any parser reads. Arrays become lists, dataclasses objects, and NaN and infinity null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False) + "\n"


def _target(path: str | Path) -> Path:
    target = Path(os.path.realpath(os.path.expanduser(path)))  # Write through a link, and keep the link.
    if os.path.exists(target) and not target.is_file():
        raise StorageError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    return target


def _cell(value: Any) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    with suppress(ValueError):
        if math.isfinite(float(value)):
            return value
    return "'" + value


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
