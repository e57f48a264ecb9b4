"""The errors that a user can cause, and the wording that messages share. Each names the cause and the remedy."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

RATE = "rate=HZ (--rate HZ)"  # With no example, which someone would copy, and get wrong times.
_FLAGS = {"units": "unit", "columns": "column"}


class KRLError(ValueError):
    """Something in the user's input or request cannot work."""


class FormulaError(KRLError):
    """A formula or a system cannot be understood."""


class DataError(KRLError):
    """A file, table or run cannot be used."""


class RolloutError(KRLError):
    """A simulation failed."""


class FitError(KRLError):
    """A fit cannot go on."""


class StorageError(KRLError):
    """A file cannot be written, or a model file cannot be read."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """The items joined by commas, cut short after `most`."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name nearest to a typo, and lists the others."""
    names = [str(item) for item in known]
    folded = {item.casefold(): item for item in names}
    nearest = get_close_matches(str(name)[:200].casefold(), folded, n=1, cutoff=0.55)
    offer = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return offer + (f"Choose from: {listing(names)}." if names else "There are none to choose from.")


def check_choice(what: str, name: object, known: Collection[str], error: type[KRLError] = KRLError) -> None:
    """Raise unless `name` is one of `known`; `what` says what sort of name it is."""
    if not isinstance(name, str) or name not in known:
        raise error(f"Unknown {what} {name!r}. {suggestion(name, known)}")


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
