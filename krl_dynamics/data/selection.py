"""What the user asked for, as numbers in SI: a column, a formula in columns, or a pattern for runs side by side."""

import copy
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, FormulaError, at_lines, option
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.base.graph import Program, evaluate, variable
from krl_dynamics.base.units import Unit, parse_unit, remark, split_header
from krl_dynamics.data.columns import lines, look_up, no_such_column, numbers, pattern_matches
from krl_dynamics.data.typed import typed_series

Spec = str | int | float
TIME_KEYS = ("time", "t")  # What `units` calls the clock.


@dataclass(eq=False)
class Quantity:
    """Values for each row of a table, in SI if their unit was stated."""

    values: np.ndarray
    sources: list[str]  # The columns that they came from.
    notes: list[str] = field(default_factory=list)
    unit: Unit | None = None


def wildcard_values(frame: pd.DataFrame, spec: Spec) -> list[str]:
    """What the * in a column's name can stand for, in the table's order; empty if there is no such *."""
    if not isinstance(spec, str) or "*" not in spec or look_up(frame, spec):
        return []
    try:
        names = sorted(names_in(parse_formula(spec)))
    except FormulaError:
        names = [spec]
    if not all("*" in name or look_up(frame, name) for name in names):
        names = [spec]  # Not a product after all, as with "x*y" in a table that has x1y and x2y.
    return list(dict.fromkeys(star for name in names if "*" in name for star in pattern_matches(frame, name)))


class Selector:
    """Reads specs from one table, with `star` in place of each * in a name.

    Args:
        units: The user's own, by channel or by column. They override the table's.
    """

    def __init__(self, frame: pd.DataFrame, units: Mapping[str, str]) -> None:
        self.frame, self.units = frame, units
        self.star: str | None = None
        # Each search reads every header, and runs side by side would all repeat it.
        self._matches, self._look_up = cache(partial(pattern_matches, frame)), cache(partial(look_up, frame))

    def at(self, star: str | None) -> "Selector":
        """The selector for one of the runs that stand side by side."""
        other = copy.copy(self)
        other.star = star
        return other

    def column(self, spec: Spec) -> str | None:
        """The one column that a spec names, if it names one."""
        if isinstance(spec, float):
            return None
        if self.star is not None and (name := self._matches(str(spec)).get(self.star)):
            return name
        return self._look_up(str(spec))

    def stated_unit(self, name: str, keys: Iterable[str] = ()) -> tuple[Unit | None, bool]:
        """A column's unit, and whether it is the user who stated it, under one of `keys` or the column's name."""
        own = [key for key in keys if key in self.units] or [key for key in self.units if self.column(key) == name]
        if own:
            return self._given(own[0]), True
        column = self.frame[name]
        typed = typed_series(column)[1] if column.dtype.kind == "O" else self.frame.attrs.get("units", {}).get(name)
        return parse_unit(typed) if typed else split_header(name)[1], False

    def quantity(self, spec: Spec, key: str) -> Quantity:
        """The values of a column or formula, for the channel called `key`."""
        name = self.column(spec)
        found = self._formula(str(spec), key) if name is None else self._column(name, key, [key])
        if len(infinite := np.flatnonzero(np.isinf(found.values))):
            found.values = np.where(np.isinf(found.values), np.nan, found.values)
            found.notes.append(f"{key} is infinite on {at_lines(lines(self.frame)[infinite])}; that counts as missing.")
        return found

    def _given(self, key: str) -> Unit | None:
        if not (text := self.units[key]):
            return None
        if not isinstance(text, str) or not (unit := parse_unit(text)):
            raise DataError(
                f"Unknown unit {text!r} for {key!r}. Use one such as ms, deg, cm/s or rpm, '' for none, "
                "or scale the column with a formula such as '0.01*x'."
            )
        return unit

    def _column(self, name: str, key: str, keys: list[str]) -> Quantity:
        values = numbers(self.frame, name)
        unit, own = self.stated_unit(name, keys)
        written = self.frame.attrs.get("units", {}).get(name) or remark(name)
        doubt = unit.doubt if unit else f"{written} is not a known unit" if written and not own else ""
        if doubt and not (key in TIME_KEYS and unit and unit.si == "s"):
            kept = unit if unit and unit.size == 1 and unit.si == unit.text else None
            return Quantity(values, [name], [f"{name!r} is used as it is written: {doubt}."], kept)
        if unit is None or unit.size == 1:
            return Quantity(values, [name], [], unit)
        if not own and unit.si == "rad" and math.isclose(unit.size, math.pi / 180) and _like_radians(values):
            subject = key if keys else split_header(name)[0]
            raise DataError(
                f"Column {name!r} is labelled as degrees, but it lies between {np.nanmin(values):.3g} and "
                f"{np.nanmax(values):.3g}, as radians would. Say which it is: "
                f"{option('units', {subject: 'rad'})} or 'deg'."
            )
        return Quantity(values * unit.size, [name], [_conversion(repr(name), unit)], unit)

    def _formula(self, text: str, key: str) -> Quantity:
        try:
            expression = parse_formula(text, where=f"the column for {key}")
        except FormulaError as error:
            # More likely a misspelt name with brackets or spaces than a formula, unless it has an operator or a call.
            if not re.search(r"[-+*/^`]|\w\(", re.sub(r"\s\(.*?\)", "", text)) or ("#" in text and "`" not in text):
                raise no_such_column(self.frame, text.replace("*", self.star or "*")) from None
            if pattern_matches(self.frame, text):
                raise DataError(f"No column matches {text!r} where * is {self.star!r}. Name each run's.") from None
            raise DataError(f"{no_such_column(self.frame, text)} Nor is it a formula. {error}") from None
        scope, sources = {symbol: variable(symbol) for symbol in sorted(names_in(expression))}, []
        for symbol in scope:
            if (name := self.column(symbol)) is None:
                raise no_such_column(self.frame, symbol.replace("*", self.star or "*"))
            sources.append(name)
        program = Program(list(scope.values()), [evaluate(expression, scope)])
        if key in self.units:  # The user has said what the result is in, so the columns go in as they are written.
            parts = [Quantity(numbers(self.frame, name), [name]) for name in sources]
        else:
            parts = [self._column(name, key, []) for name in sources]
            _refuse_second_conversion(program, parts, text, key)
        inputs = np.reshape([part.values for part in parts], (-1, len(self.frame)))
        lacking = np.isnan(inputs).any(axis=0)  # Comparisons would hide a missing value.
        values, notes = np.where(lacking, np.nan, program(*inputs)[..., 0]), [n for part in parts for n in part.notes]
        if (undefined := np.isnan(values) & ~lacking).any():
            notes.append(f"{key} = {text} has no value on {at_lines(lines(self.frame)[undefined])}.")
        unit = self._given(key) if key in self.units else None
        if unit and unit.size != 1:
            values, notes = values * unit.size, [*notes, _conversion(key, unit)]
        return Quantity(values, sources, notes, unit)


def _conversion(what: str, unit: Unit) -> str:
    return f"Converted {what} from {unit.text} to {unit.si}."


def _like_radians(values: np.ndarray) -> bool:
    """Whether a varying angle keeps within one turn in radians. Whole numbers, or a handful, prove nothing."""
    seen = values[np.isfinite(values)]
    if len(seen) < 20 or not np.ptp(seen) or (seen == seen.round()).all():
        return False
    low, high = np.percentile(seen, [1, 99])  # Spikes do not count.
    return bool(low >= -3.2 and high <= (6.3 if low >= 0 else 3.2))


def _refuse_second_conversion(program: Program, parts: list[Quantity], text: str, key: str) -> None:
    """Refuse a formula such as angle*pi/180 on a column whose header has already turned it into radians."""
    for i, part in enumerate(parts):
        if part.unit and part.unit.size != 1:
            at = np.ones((len(parts), 3))
            at[i] = [1, 2, 3]
            if np.allclose(abs(np.diff(program(*at)[:, 0])), part.unit.size, rtol=5e-3, atol=0):
                raise DataError(
                    f"{part.sources[0]!r} is converted from {part.unit.text} to {part.unit.si} before it enters "
                    f"{text!r}, which would convert it again. Leave the factor out, or use the column as it is "
                    f"written with {option('units', {key: part.unit.si})}."
                )
