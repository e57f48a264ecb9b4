"""A term that a formula may lack, and how it is written into the formula's text."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from krl_dynamics.base.parameter import Parameter

COMMON, UNUSUAL, RARE = 0.0, 3.0, 6.0
_LOOSER_THAN_A_SUM = re.compile(r"[<>≤≥]|\b(and|or|not)\b")


@dataclass(frozen=True, eq=False)
class Term:
    """A coefficient times a formula, added to one equation or to several."""

    name: str  # In words, such as "dry friction".
    symbol: str  # The coefficient's name.
    parts: Mapping[str, str]  # By equation, a product with its sign, such as "-sign(q_dot)".
    rarity: float = COMMON  # How much more evidence it needs than a common term, in χ².
    potential: str = ""  # The energy of which it is the force, if there is one.
    shape: Mapping[str, Parameter] = field(default_factory=dict)  # Its further parameters.
    resists: bool = False  # A positive coefficient takes energy away, so it is not expected to change sign.
    family: Hashable = None  # Terms of one family are alternatives to each other.
    refines: Hashable = None  # The family of which it is a finer detail, and without which it is not taken.

    def written(self, equation: str) -> str:
        """Its part in one equation with the coefficient, such as "-c_dry*sign(q_dot)"."""
        sign, product = re.fullmatch(r"(-?)(.*)", self.parts[equation], re.DOTALL).groups()  # type: ignore[union-attr]
        return sign + self.symbol + ("" if product == "1" else product[1:] if product[:2] == "1/" else f"*{product}")


def added(formula: str, terms: Iterable[str]) -> str:
    """The text of a formula, which may be empty, plus some signed products."""
    text, terms = formula.strip(), list(terms)
    text = f"({text})" if terms and _LOOSER_THAN_A_SUM.search(text) else text
    for term in terms:
        text = term if text in ("", "0") else f"{text} - {term[1:]}" if term[0] == "-" else f"{text} + {term}"
    return text


def as_factor(formula: str) -> str:
    """Any formula in a form that can follow a `*`."""
    text = formula.strip()
    plain = re.fullmatch(r"[\w.*^/ ]+", re.sub(r"\([^()]*\)", "", text)) and not _LOOSER_THAN_A_SUM.search(text)
    return text if plain and not text.startswith("1/") else f"({text})"


def fresh(name: str, taken: set[str]) -> str:
    """A name like `name` that is not yet taken, and from now on is."""
    name = next(text for n in range(len(taken) + 1) if (text := f"{name}_{n + 1}" if n else name) not in taken)
    taken.add(name)
    return name
