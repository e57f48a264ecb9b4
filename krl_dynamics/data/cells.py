"""Columns of text as numbers, in the spellings that people and programs use."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.base.units import convert, in_base_units, parse_unit

_BY_HAND = "- -- --- – — . ? na n/a n.a. nd n.d. none missing"
_BY_PROGRAMS = "nan -nan nat <na> null ovf #n/a #div/0! #value! #num! #ref! #name? #null! #nv #wert!"
_MISSING = pa.array(["", *_BY_HAND.split(), *_BY_PROGRAMS.split()], pa.large_string())

_EXPONENT = r"(?:(?:[eE][-+]?|[dD][-+])\d+)?"
_WITH_POINT = (
    rf"[-+]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|\d+\.\d*[dD]\d+|(?i:inf|infinity)"
    r"|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?)"
)
_WITH_COMMA = rf"[-+]?(?:(?:\d+|\d*,\d+){_EXPONENT}|[1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d+)?|(?i:inf|infinity))"
NUMBER = f"{_WITH_POINT}|{_WITH_COMMA}"
EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 is about one in Paris and over a thousand in London.
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
UNIT_IN_CELL = (
    r"\s?(?:[%°€]|(?:[mµμnckM]?(?:[smgVANWJL]|Pa|Hz|Wh)|rad|deg|rpm|min|h|°[CF]|in|ft|lbs?|psi|bar|mph)(?:/h|/s[²2]?)?)"
)
LOOKS_LIKE_VALUE = (
    rf"[-+−(]?[$€£]?[.,]?\p{{Nd}}[\p{{Nd}}.,．:/'’\pZT_+-]*(?:[eEdD][-+]?\d+)?(?:[)Z]|[AP]M|UTC|{UNIT_IN_CELL})?"
    rf"|[-+]?(?i:inf|infinity)|(?:\d\d?[ -])?{MONTH}[ ,.-]+\d[\d ,:.]*(?:[AP]M)?|\d+ days? \d\d:[\d:.]+"
)

_WITH_UNIT = r"^(?P<number>[-+]?[\d.,]+(?:[eE][-+]?\d+)?) ?(?P<unit>[^\d.,].{0,11})$"
_MOST_UNITS = 12  # In one column. With more endings than this, its cells are labels.
_RESPELLINGS = [
    (r"\s+#.*", ""),
    (r"^[−–]", "-"),
    (r"([eE])−", r"\1-"),
    (r"^([-(]?)[$€£]\s?|\s?€$", r"\1"),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),
    (r"^([\d.,' ]+)-$", r"-\1"),
]


def literal(text: str) -> str:
    """The pattern that matches just this text. Arrow's engine rejects some of what `re.escape` writes."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Whether the whole of each cell matches."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def matches_all(cells: pa.Array, pattern: str) -> bool:
    """Whether there are cells, and all match. The first few settle most columns."""
    return len(cells) > 0 and all(matches(some, pattern).all() for some in (cells[:20], cells))


def is_missing(cells: pa.Array, extra: Iterable[str] = ()) -> np.ndarray:
    """Whether each cell stands for no value. In the `extra` spellings a * matches anything."""
    found = pc.is_in(pc.ascii_lower(cells), _MISSING).to_numpy(zero_copy_only=False)
    return found | is_marked(cells, extra)


def is_marked(cells: pa.Array, marks: Iterable[str]) -> np.ndarray:
    """Whether each cell is empty or one of the user's own marks for a missing value."""
    patterns = [".*".join(map(literal, mark.split("*"))) for mark in marks]
    return matches(cells, "(?i)|" + "|".join(patterns)) if patterns else pc.binary_length(cells).to_numpy() == 0


def _cast(cells: pa.Array, kind: pa.DataType) -> np.ndarray | None:
    try:
        cells[:100].cast(kind)  # A cast that fails is slow, so a few cells go first.
        return cells.cast(kind).to_numpy()
    except pa.ArrowInvalid:
        return None


class NumberColumn:
    """A column's cells, read as numbers so far as that can be done without knowing the decimal mark.

    Attributes:
        absent: Cells that stand for no value.
        strangers: Cells that are neither that nor a number.
        units: The cells that have each unit typed beside their number. Values are in the first, the commonest.
    """

    def __init__(self, cells: pa.Array, missing: Iterable[str] = ()) -> None:
        self.absent = is_missing(cells, missing)
        self.text = pc.if_else(self.absent, "0", cells) if self.absent.any() else cells
        self.units: dict[str, np.ndarray] = {}
        self.strangers = np.zeros(len(cells), bool)
        self._point = ~self.strangers  # The cells that are numbers if the decimal mark is a point.
        self._floats = _cast(self.text, pa.float64())  # Most columns need no more than this.
        if self._floats is None and not self._classify():
            self._respell()
            self._classify()
            if self.units:  # A bare number among them has no known unit.
                self.strangers |= ~np.any([self.absent, *self.units.values()], axis=0)

    def marks(self) -> set[str]:
        """The decimal marks that some cell proves to be in use. There must be no strangers."""
        point = self._point.any() and not matches_all(self.text.filter(self._point), _WITH_COMMA)
        return {mark for mark, proven in ((".", point), (",", not self._point.all())) if proven}

    def doubtful(self) -> np.ndarray:
        """The cells whose value depends on the decimal mark."""
        return matches(self.text, EITHER_MARK)

    def are_codes(self) -> bool:
        """Whether the cells are identifiers that a number would alter: 007, 12E4 or +4915112345678."""
        digits = not self.units and matches_all(self.text, r"\d+(E\d+)?|\+\d+")
        return digits and bool(matches(self.text, r"0\d+|\d+E\d+|\+\d{8,}").any())

    def values(self, decimal: str) -> np.ndarray:
        """Shape (rows,): integers if all are whole, otherwise floats; 0 where absent. There must be no strangers."""
        text, floats = self.text, self._floats
        if floats is None or decimal == ",":
            comma = ~self._point | (self.doubtful() if decimal == "," else False)
            as_comma = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
            text = as_comma if comma.all() else pc.if_else(comma, as_comma, pc.replace_substring(text, ",", ""))
            floats = pc.replace_substring(pc.ascii_lower(text), "d", "e").cast(pa.float64()).to_numpy()
        if len(self.units) > 1:
            first = next(iter(self.units))
            return np.select(list(self.units.values()), [convert(floats, unit, first) for unit in self.units])
        if (floats == floats.round()).all():
            for kind in (pa.int64(), pa.uint64()):
                if (whole := _cast(pc.ascii_ltrim(text, "+"), kind)) is not None:
                    return whole
        return floats

    def _classify(self) -> bool:
        self._point, comma = matches(self.text, _WITH_POINT), matches(self.text, _WITH_COMMA)
        self.strangers = ~(self._point | comma)
        commas = pc.match_substring(self.text, ",").to_numpy(zero_copy_only=False)
        if (comma & ~self._point).any() and (commas & ~comma & self._point).any():
            self.strangers = self.strangers | commas  # Commas cannot both group and divide; these are lists.
        return not self.strangers.any()

    def _respell(self) -> None:
        text = pc.replace_substring_regex(self.text, r"(\d)[\x{a0}\x{202f}\x{2009}'’](\d\d\d)", r"\1\2")
        text = pc.replace_substring_regex(text, r"(\d)[\x{a0}\x{202f}\x{2009}'’](\d\d\d)", r"\1\2")
        text = pc.utf8_normalize(text, "NFKC")
        # Plain spaces also separate a list of ids, so they count as grouping only before a decimal mark.
        spaced = r"[-+]?\d{1,3}(?: \d{3})+"
        if matches(text, spaced + r"[.,]\d+").any():
            text = pc.if_else(matches(text, spaced + r"(?:[.,]\d+)?"), pc.replace_substring(text, " ", ""), text)
        for pattern, replacement in _RESPELLINGS:
            text = pc.replace_substring_regex(text, pattern, replacement)
        self.text = text
        number, unit = pc.extract_regex(text, _WITH_UNIT).flatten()
        written = pc.unique(unit.drop_null()).to_pylist()
        known = [name for name in written if parse_unit(name)] if len(written) <= _MOST_UNITS else []
        units = {name: matches(unit.fill_null(""), literal(name)) for name in known}
        if len(units) > 1:
            kinds = {name: (in_base_units(name) or [name])[0] for name in sorted(units, key=lambda n: -units[n].sum())}
            units = {name: units[name] for name, kind in kinds.items() if kind == next(iter(kinds.values()))}
        if 2 * sum(cells.sum() for cells in units.values()) > (~self.absent).sum():
            self.text, self.units = pc.if_else(np.any(list(units.values()), axis=0), number, text), units
