"""Wording that the reader's errors and notes share."""

import shlex
from collections.abc import Mapping
from typing import Any

from krl_dynamics.base.errors import listing

RATE = "rate=HZ (--rate HZ)"  # With no example, which someone would copy, and get wrong times.
_FLAGS = {"units": "unit", "columns": "column"}


def option(name: str, value: Any) -> str:
    """An option as both kinds of user write it: `units={'q': 'deg'} (--unit q=deg)`."""
    words = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else [str(value)]
    flags = " ".join(f"--{_FLAGS.get(name, name)} {shlex.quote(word)}" for word in words)
    return f"{name}={value!r} ({flags})"


def quoted(text: object) -> str:
    """A cell or a line, cut short, with control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= 50 else text[:47] + "...")


def count(number: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def at_lines(lines: Any, noun: str = "line") -> str:
    """Such as "line 3" or "lines 3, 8, 9 and 20 more"."""
    more = f" and {len(lines) - 3:,} more" if len(lines) > 3 else ""
    return f"{noun}{'' if len(lines) == 1 else 's'} {listing(lines[:3])}{more}"
