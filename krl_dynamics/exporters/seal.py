"""A checksum inside each exported file, which tells an untouched export from a file that the user has edited."""

import hashlib
import re
from pathlib import Path

_LABEL = "krl-dynamics sha256:"
BLANK = _LABEL + "0" * 64  # An exporter writes this once, anywhere that its format keeps text as it is.
_SEAL = re.compile(_LABEL.encode() + b"[0-9a-f]{64}")


def sealed(content: bytes | str) -> bytes:
    """The content with its first `BLANK` filled in."""
    content = content.encode() if isinstance(content, str) else content
    return content.replace(BLANK.encode(), (_LABEL + hashlib.sha256(content).hexdigest()).encode(), 1)


def is_untouched(path: Path) -> bool:
    """Whether the file is just as it was exported, or empty. One that cannot be read is neither."""
    try:
        content = path.read_bytes()
    except OSError:
        return False
    seals = {found[0] for found in _SEAL.finditer(content)}
    return not content or any(sealed(content.replace(seal, BLANK.encode(), 1)) == content for seal in seals)
