"""A robot file's names, made fit for formulas and distinct."""

import re
from collections.abc import Sequence
from itertools import count

from krl_dynamics.base.formula import is_name


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._taken = {"t"}

    def new(self, *wanted: str, forms: Sequence[str] = ("{}",)) -> str:
        """The first wanted name whose `forms` are all free, or else the last with a number. Those are then taken."""
        cleaned = [re.sub(r"\W", "_", text[:80], flags=re.ASCII) if not is_name(text) else text for text in wanted]
        cleaned = [text if is_name(text) else f"_{text}" for text in cleaned]
        for serial in count(2 - len(cleaned)):
            name = cleaned[serial + len(cleaned) - 2] if serial < 2 else f"{cleaned[-1]}_{serial}"
            if self._taken.isdisjoint(made := [form.format(name) for form in forms]):
                break
        self._taken.update(made)
        return name
