"""A user's file as bytes, and its bytes as text."""

import os
from contextlib import suppress
from pathlib import Path

import chardet

from krl_dynamics.base.errors import DataError, option, suggestion

# With a free choice, a lone ° or µ among numbers is taken for Japanese.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read_bytes(source: str | os.PathLike, limit: int) -> bytes:
    """The contents of a file or a pipe. One that holds more than `limit` bytes is refused."""
    path = Path(os.path.expanduser(source))
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # A pipe has none.
            raw = b"" if size > limit else file.read(size or limit + 1)
    except FileNotFoundError:
        near = sorted(item.name for item in path.parent.glob("*.*")) if path.parent.is_dir() else []
        hint = suggestion(path.name, near) if near else "Check the path."
        raise DataError(f"There is no such file in {str(path.parent)!r}. {hint}") from None
    except OSError as error:
        raise DataError(f"{error.strerror}. Give the path of a file that you can read.") from None
    if max(size, len(raw)) > limit:
        raise DataError(f"It is over the limit for such a file; that limit is {limit:,} bytes. Make it smaller.")
    return raw


def decode(raw: bytes, encoding: str | None = None) -> str:
    """The text, in a named encoding or else in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    # Loggers pad their files with NULs, and DOS ends them with Ctrl-Z. UTF-32 needs its last four bytes whole.
    written = raw[: (len(raw.rstrip(b"\0")) + 3) // 4 * 4].removesuffix(b"\x1a")
    found = encoding or chardet.detect(written, include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)["encoding"]
    with suppress(UnicodeError):
        if found:
            return raw.decode(found).removeprefix("\ufeff")
    raise DataError(
        f"It is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as UTF-8, or for a table name its "
        f"encoding, as in {option('encoding', 'cp932')}."
    )
