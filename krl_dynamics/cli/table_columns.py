"""A table file's columns and labels, under the names that a formula or a saved model has for them."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from krl_dynamics.base.formula import names_in, parse_formula, renamed
from krl_dynamics.base.labels import one_spelling
from krl_dynamics.base.units import folded, in_base_units, plain_name, split_header
from krl_dynamics.data.columns import lines, look_up
from krl_dynamics.residual.encoding import Column, find, is_quantity, numbers

_EPOCH_DAY, _DAY = 25_569, 86_400  # A spreadsheet's number for 1970-01-01, and a day in seconds.
_WITH_COMMA = "[-+0-9. \xa0\u202f]*,[0-9.,eE+-]*"
_LAST_DAY = 80_000  # In the year 2119.


def in_headers(formula: str, table: pd.DataFrame, parameters: Collection[str]) -> tuple[str, list[str]]:
    """A formula with the whole header of each column that it names in another case or without its unit, and notes."""
    loose = sorted(names_in(parse_formula(formula)) - {*parameters, *table.columns})
    found = {name: header for name in loose if not name.isdecimal() and (header := look_up(table, name))}
    notes = [f"In the formula, {name} is the column {header!r}, as written." for name, header in found.items()]
    return renamed(formula, found), notes


def date_notes(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """What a formula gets from each column of dates."""
    return [
        f"In a formula, {name!r} is in seconds since 1970. For days since its earliest, write "
        f"(`{name}` - {numbers(table[name].dropna()).min():.0f})/{_DAY}."
        for name in names
        if table[name].dtype.kind == "M"
    ]


def with_one_spelling(table: pd.DataFrame, names: Iterable[str]) -> tuple[pd.DataFrame, list[str]]:
    """The table with one spelling of each label in these columns, and notes on what changed."""
    table, notes = table.copy(), []
    for name in dict.fromkeys(names):
        if not is_quantity(table[name]):
            table[name], more = one_spelling(table[name])
            notes += more
    return table, notes


def as_trained(table: pd.DataFrame, written: pd.DataFrame, columns: Sequence[Column]) -> tuple[pd.DataFrame, list[str]]:
    """New rows with their headers, labels and dates as a model's training rows had them, and notes.

    `written` is the same table as text. A column's unit in `attrs` is that of its cells, or of a header that changed.
    """
    headers, notes = _trained_headers(table.columns, [column.name for column in columns]), []
    units = {old: unit for old, new in headers.items() if (unit := _own_unit(old, new))} | table.attrs.get("units", {})
    table, written = table.rename(columns=headers), written.rename(columns=headers)
    for key, texts in (("problems", table.attrs.get("problems", {})), ("units", units)):
        table.attrs[key] = {headers.get(name, name): text for name, text in texts.items()}
    for column in (column for column in columns if column.name in table.columns):
        cells = table[column.name]
        if column.levels:
            table[column.name], more = _labels(cells, written[column.name], column.levels)
            notes += more
        elif cells.dtype.kind in "if" and _are_days(cells, column):
            table[column.name] = pd.to_datetime((cells - _EPOCH_DAY) * _DAY, unit="s").dt.round("ms")
            notes.append(f"Converted {column.name!r} from a spreadsheet's day numbers to dates.")
        elif cells.dtype.kind == "M" and _EPOCH_DAY <= column.mean <= _LAST_DAY:
            table[column.name] = numbers(cells) / _DAY + _EPOCH_DAY
            notes.append(f"Converted {column.name!r} from dates to a spreadsheet's day numbers, as in training.")
    return table, notes


def with_constants(table: pd.DataFrame, columns: Iterable[Column]) -> tuple[pd.DataFrame, list[str]]:
    """New rows with any of these columns that they lack and that had one value throughout training, and notes."""
    absent = {
        column.name: column.levels[0] if column.levels else column.mean
        for column in columns
        if column.name not in table.columns and len(column.levels or column.knots) == 1 and not column.gaps
    }
    notes = [
        f"There is no column {name!r}. It is taken as {value!r}, as in training." for name, value in absent.items()
    ]
    return table.assign(**absent), notes


def echoed(rows: pd.DataFrame, written: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """New rows to write out again. What is no plain number of the model's stays as written, such as a part 1.10."""
    trained = _trained_headers(written.columns, [column.name for column in columns])
    numbered = {column.name for column in columns if not column.levels} - set(rows.attrs.get("units", ()))
    result = rows.copy()
    for header, cells in written.set_axis(lines(written)).loc[rows.index].items():
        name = trained.get(str(header), header)
        # A decimal comma would not suit the file that is written.
        commas = rows[name].dtype.kind in "if" and cells.astype(str).str.fullmatch(_WITH_COMMA).any()
        if name not in numbered and not commas:
            result[name] = cells.array
    return result.rename(columns={name: header for header, name in trained.items() if name not in numbered})


def _trained_headers(headers: Collection[str], trained: Sequence[str]) -> dict[str, str]:
    """The training column that each new header stands for: in another letter case, or with another unit."""
    found: dict[str, str] = {}
    for spelling in (folded, lambda name: folded(split_header(name)[0])):
        lacking = [name for name in trained if name not in {*headers, *found.values()}]
        spare = [name for name in headers if name not in {*trained, *found}]
        for name in lacking:
            old, new = ([other for other in side if spelling(other) == spelling(name)] for side in (spare, lacking))
            if len(old) != 1 or len(new) != 1:
                continue
            # A header that has lost its unit may be in any other.
            if spelling is folded or split_header(old[0])[1] is not None:
                found[old[0]] = name
    return found


def _own_unit(header: str, trained: str) -> str:
    """The unit of a header that stands for a training column. It is empty if only its letter case has slipped."""
    new, old = split_header(header)[1], split_header(trained)[1]
    if new and old and new.text.casefold() == old.text.casefold():
        first, second = in_base_units(new.text), in_base_units(old.text)
        return new.text if first and second and first[0] == second[0] else ""  # As MW for mW, and not H for h.
    return new.text if new else ""


def _labels(cells: pd.Series, written: pd.Series, levels: Sequence[str]) -> tuple[pd.Series, list[str]]:
    """Labels as they are written. One that training did not have so may be a number or a date that it did have."""
    spelt, notes = (written, []) if is_quantity(written) else one_spelling(written, levels)
    by_value = find(cells, levels)
    respelt = (find(spelt, levels) < 0) & (by_value >= 0)
    if respelt.any():
        first = respelt.argmax()
        notes.append(f"Took {spelt.iloc[first]!r} in {cells.name!r} as the label {levels[by_value[first]]!r}.")
        spelt = spelt.astype(object).mask(respelt, np.array(levels, dtype=object)[by_value])
    return spelt, notes


def _are_days(cells: pd.Series, trained: Column) -> bool:
    """Whether a column that held dates in training has lost its format."""
    dated = any(word in folded(plain_name(trained.name)) for word in ("dat", "day", "time"))
    return dated and 1e8 < trained.mean < 4e9 and bool(cells.dropna().between(_EPOCH_DAY, _LAST_DAY).all())
