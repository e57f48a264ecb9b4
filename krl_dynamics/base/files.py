"""Writing results: whole or not at all, never over earlier ones unasked, and with users' text kept as text."""

import dataclasses
import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from krl_dynamics.base.errors import StorageError, listing

_CSV_ROWS = 10_000  # Converted at a time, which bounds the Python objects alive at once.
# A spreadsheet that splits at another separator pays no heed to our quotes, so a cell may start after any of these.
_FORMULA = re.compile(
    r'(?:^|(?<=[;|\t\r\n]))(?=[ "]*[-+=@＝＋－＠])(?! *[-+][\d.,]+(?:[eE][-+]?\d+)? *(?:$|[;|\t\r\n]))'
)
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')

_Stamp = tuple[int, int, int] | None
_checked: dict[Path, _Stamp] = {}  # What stood at each path when `check_outputs` allowed it, until it is written.


def check_outputs(paths: Iterable[str | Path], force: bool = False, inputs: Iterable[str | Path] = ()) -> None:
    """Raise unless every path can be written. Call it before the long work; it creates nothing.

    `write_files` will replace only what stands at these paths now, and not what another command writes meanwhile.

    Args:
        force: Whether files that exist may be replaced.
        inputs: Files that the work reads, which not even `force` may replace.
    """
    sources = [source for source in inputs if os.path.exists(source)]
    taken, stamps = [], {}
    for path in paths:
        target = _target(path)
        stamps[target] = _stamp(target)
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
    _checked.update(stamps)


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
        if lost := _claim(staged):
            path = lost.parent / f"krl-{secrets.token_hex(3)}"
            path.mkdir()
            for target, temporary in staged.items():
                shutil.move(temporary, path / target.name)
            raise StorageError(
                f"Something else wrote {lost} while this command ran, so these results are in {path} instead. "
                "Give each command a place of its own with --out."
            )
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

    Numbers keep every digit, and a missing value is an empty cell. Text that a spreadsheet would run as a formula,
    whichever separator it splits at, gets an apostrophe before it.
    """
    text = "".join(_number_lines(columns) if _all_numbers(columns) else _frame_lines(columns))
    # Excel reads a file with no byte-order mark in the local code page.
    return text if text.isascii() else "\ufeff" + text


def _all_numbers(columns: Any) -> bool:
    """Whether they are plain arrays of numbers, which are written sooner than pandas is imported."""
    arrays = columns.values() if isinstance(columns, Mapping) else ()
    return len(arrays) > 1 and all(type(a).__name__ == "ndarray" and a.dtype.kind in "if" for a in arrays)


def _number_lines(columns: Mapping[str, Any]) -> Iterator[str]:
    yield _line(columns)
    for start in range(0, max(map(len, columns.values())), _CSV_ROWS):
        rows = zip(*(map(str, a[start : start + _CSV_ROWS].tolist()) for a in columns.values()), strict=True)
        yield "".join(",".join(row) + "\r\n" for row in rows).replace("nan", "")


def _frame_lines(columns: Any) -> Iterator[str]:
    import pandas as pd  # Here, so that `krl --help` does not wait for it.

    frame = pd.DataFrame(columns)
    yield _line(frame.columns)
    for start in range(0, len(frame), _CSV_ROWS):
        rows = frame.iloc[start : start + _CSV_ROWS].astype(object)
        yield "".join(map(_line, rows.where(rows.notna(), "").to_numpy().tolist()))


def json_text(value: Any) -> str:
    """JSON that any parser reads. Arrays become lists, dataclasses objects, and NaN and infinity null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False) + "\n"


def _target(path: str | Path) -> Path:
    target = Path(os.path.realpath(os.path.expanduser(path)))  # Write through a link, and keep the link.
    if os.path.exists(target) and not target.is_file():
        raise StorageError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    return target


def _stamp(target: Path) -> _Stamp:
    if not os.path.exists(target):
        return None
    status = target.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def _claim(targets: Collection[Path]) -> Path | None:
    """Take the paths that were checked. If one has been written since, take none and return that one."""
    expected = {target: _checked.pop(target) for target in sorted(targets) if target in _checked}
    created = []
    for target, stamp in expected.items():  # In one order, so that of two commands only one can lose.
        with suppress(FileExistsError):
            target.touch(exist_ok=False)  # Atomic on every file system, which a test followed by a rename is not.
            created.append(target)
            continue
        if _stamp(target) != stamp:
            for placeholder in created:
                placeholder.unlink()
            return target
    return None


def _line(values: Iterable[Any]) -> str:
    return (",".join(map(_cell, values)) or '""') + "\r\n"


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return str(value)
    text = _FORMULA.sub("'", str(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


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
