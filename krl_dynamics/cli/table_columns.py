"""A table file's columns and labels, under the names that a formula or a saved model has for them."""

from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from krl_dynamics.base.formula import names_in, parse_formula, renamed
from krl_dynamics.data.columns import folded, look_up, plain_name
from krl_dynamics.data.labels import one_spelling
from krl_dynamics.residual.encoding import Column, is_quantity, numbers

_EPOCH_DAY, _DAY = 25_569, 86_400  # A spreadsheet's number for 1970-01-01, and a day in seconds.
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


def as_trained(table: pd.DataFrame, columns: Sequence[Column]) -> tuple[pd.DataFrame, list[str]]:
    """New rows with their headers, labels and dates as a model's training rows had them, and notes."""
    spelt = {folded(column.name): column.name for column in columns if column.name not in table.columns}
    trained = {column.name for column in columns}
    headers = {name: spelt.pop(folded(name)) for name in table.columns if folded(name) in spelt and name not in trained}
    table, notes = table.rename(columns=headers), []
    table.attrs["problems"] = {headers.get(name, name): text for name, text in table.attrs.get("problems", {}).items()}
    for column in (column for column in columns if column.name in table.columns):
        cells = table[column.name]
        if column.levels and not is_quantity(cells):
            table[column.name], more = one_spelling(cells, column.levels)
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


def _are_days(cells: pd.Series, trained: Column) -> bool:
    """Whether a column that held dates in training has lost its format."""
    dated = any(word in folded(plain_name(trained.name)) for word in ("dat", "day", "time"))
    return dated and 1e8 < trained.mean < 4e9 and bool(cells.dropna().between(_EPOCH_DAY, _LAST_DAY).all())
