"""Compiled code on disk. A cache that is missing, read-only or damaged costs only a recompile."""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def folder() -> Path:
    """Where compiled code is kept: `KRL_CACHE`, or else the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "krl_dynamics"
    return Path(os.environ.get("KRL_CACHE") or default)


def digest(*parts: object) -> str:
    """A key that changes with any of the parts' texts."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:40]


def read(key: str) -> bytes | None:
    """What was stored under the key, if it is whole."""
    with suppress(OSError):
        content = (folder() / key).read_bytes()
        if content[:32] == _checksum(key, content[32:]):
            return content[32:]
    return None


def write(key: str, payload: bytes) -> None:
    """Store the payload if that is possible. Two processes may do so at once."""
    draft = folder() / f"{key}.{uuid.uuid4().hex}"
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(key, payload) + payload)
            draft.replace(folder() / key)
        finally:
            draft.unlink(missing_ok=True)


def kept(key: str, make: Callable[[], bytes]) -> bytes:
    """What is stored under the key, made now if it is not there."""
    payload = read(key)
    if payload is None:
        write(key, payload := make())
    return payload


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
