"""The bytes of a user's file as text."""

import chardet

# With a free choice, a lone ° or µ among numbers is taken for Japanese.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def decode(raw: bytes, encoding: str | None = None) -> str:
    """The text, in a named encoding or else in UTF-8, UTF-16, UTF-32 or Windows-1252. Raises `UnicodeError`."""
    # Loggers pad their files with NULs, and DOS ends them with Ctrl-Z. UTF-32 needs its last four bytes whole.
    written = raw[: (len(raw.rstrip(b"\0")) + 3) // 4 * 4].removesuffix(b"\x1a")
    encoding = encoding or chardet.detect(written, include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)["encoding"]
    if encoding is None:
        raise UnicodeError("The bytes are not text.")
    return raw.decode(encoding).removeprefix("\ufeff")
