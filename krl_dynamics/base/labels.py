"""Labels that people typed in several ways: "North", "north", "NORTH."."""

from collections.abc import Sequence

import pandas as pd

from krl_dynamics.base.errors import count, quoted
from krl_dynamics.base.units import folded

_SHORT_WORDS = ("no", "ok", "on", "up")  # Other labels this short are codes, in which case may count: AA, Aa, aa.


def one_spelling(column: pd.Series, known: Sequence[str] = ()) -> tuple[pd.Series, list[str]]:
    """A column of text with each word in one spelling, and a note if any cell changed.

    Args:
        known: Spellings that stay as they are, and that others take. Without them, the commonest is taken.
    """
    counts = column.value_counts()
    labels = [label for label in counts.index if isinstance(label, str)]
    usual: dict[str, str] = {}
    for label in [*known, *labels]:
        usual.setdefault(_word(label), label)
    kept = set(known)
    changes = {label: usual[_word(label)] for label in labels if label not in kept and usual[_word(label)] != label}
    # Capitals inside a word, as in AaBb or mV, show that case means something in this column.
    if not changes or not all(map(_is_plainly_cased, [*changes, *changes.values()])):
        return column, []
    old, new = next(iter(changes.items()))
    note = (
        f"Took {count(int(counts[list(changes)].sum()), 'cell')} of {column.name!r} as another spelling of a label, "
        f"such as {quoted(old)} for {quoted(new)}."
    )
    return column.mask(column.isin(changes), column.map(changes)), [note]


def _word(label: str) -> str:
    word = folded(label).removesuffix(".")
    wordy = (len(word) > 2 or word in _SHORT_WORDS) and word[:3].isalpha()
    return word if wordy else label


def _is_plainly_cased(label: str) -> bool:
    return all(word in (word.lower(), word.upper(), word.title()) for word in label.split())
