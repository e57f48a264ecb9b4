"""The errors that a user can cause. Each message names the cause and the remedy."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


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
