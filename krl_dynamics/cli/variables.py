"""Which of a log's columns are a system's variables."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import FormulaError, KRLError, listing
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.base.units import folded, plain_name
from krl_dynamics.data.columns import look_up
from krl_dynamics.data.run import Run
from krl_dynamics.physics.system import System

# The customary symbols of quantities that headers spell out.
_SYMBOLS = {
    "temperature|temp": "T",
    "heater|heating|heat": "Q q",
    "flow|flow rate": "Q q",
    "current": "I i",
    "voltage": "V U v",
    "pressure": "p P",
    "force": "F",
    "torque": "tau",
    "level|height": "h H",
}


def variables_of(columns: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The variable for each column that has its name, with or without a unit. The same letter case comes first."""
    plain = {column: plain_name(column) for column in columns}
    free, found = dict.fromkeys(known), {}
    for spelling in (str, folded):
        spelt = {spelling(name): name for name in free}
        for column, name in plain.items():
            if column not in found and (variable := spelt.pop(spelling(name), None)):
                found[column] = variable
                del free[variable]
    return found


def _by_symbol(columns: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The variable for each column that spells out its symbol, as "Heater 1" does Q1, unless either has a rival."""
    pairs = [
        (column, name)
        for column in columns
        for words, symbols in _SYMBOLS.items()
        if (found := re.fullmatch(rf"(?:{words})[ _#]*(\d*)", folded(plain_name(column))))
        for name in known
        if name in [symbol + mark + found[1] for symbol in symbols.split() for mark in ("", "_")]
    ]
    return {column: name for column, name in pairs if sum(a == column or b == name for a, b in pairs) == 1}


def channel_names(system: System, run: Run) -> dict[str, str]:
    """The variable for each of a run's channels. Only a log that names nothing measurable is searched for symbols."""
    known = [*system.measurable, *system.inputs]
    names = variables_of(run.channels, known)
    if {*names.values()} & {*system.measurable}:
        return names
    free = [name for name in known if name not in names.values()]
    return names | _by_symbol([key for key in run.channels if key not in names], free)


def add_named_columns(
    system: System, tables: Sequence[pd.DataFrame], wanted: Collection[str], specs: Collection[str]
) -> dict[str, str]:
    """The column that is named as each wanted variable, if any is. A table that lacks one gains it, as not logged.

    Args:
        specs: What the options name. Those columns have their use already.
    """
    found = []
    for table in tables:
        used, problems = _columns_in(table, specs), [*table.attrs.get("problems", ()), *table.attrs.get("codes", ())]
        numeric = [name for name in table.columns if table[name].dtype.kind in "biuf" or name in problems]
        named = variables_of((name for name in numeric if name not in used and table[name].notna().any()), wanted)
        found.append({variable: column for column, variable in named.items()})
    columns: dict[str, str] = {}
    for variable, column in (item for named in found for item in named.items()):
        columns[variable] = column if columns.get(variable, column) == column else plain_name(column)
    for table, named in zip(tables, found, strict=True):
        for variable, column in columns.items():
            if variable not in named and look_up(table, column) is None:
                table[column] = 0.0 if variable in system.inputs else np.nan
    return columns


def for_system(system: System, run: Run, notes: Sequence[str]) -> Run:
    """A run with only the channels that a system has, in its own spelling."""
    names = channel_names(system, run)
    if not names:
        raise unmeasured(system, run)
    unused = [key for key in run.channels if key not in names]
    spelt = [f"{key!r} as {name}" for key, name in names.items() if folded(plain_name(key)) != folded(name)]
    notes = [*run.notes, *notes, *[f"Took {listing(spelt)}, by their usual symbols."] * bool(spelt)]
    notes += [f"Columns left unused: {listing(unused)}."] * bool(unused)
    units = {name: run.units[key] for key, name in names.items() if key in run.units}
    return Run(run.t, {name: run[key] for key, name in names.items()}, run.name, units, notes)


def unmeasured(system: System, run: Run) -> KRLError:
    """The error for a run in which nothing of the system is found."""
    driven = " To follow inputs alone, use krl simulate." * bool(variables_of(run.channels, system.inputs))
    columns = listing(repr(name) if "," in name else name for name in run.channels)
    return KRLError(
        f"No column of {run.name} ({columns}) is named as a variable that can be measured "
        f"({listing(system.measurable)}). Say which is which, as in --column {system.measurable[0]}=COLUMN.{driven}"
    )


def _columns_in(table: pd.DataFrame, specs: Iterable[str]) -> set[str | None]:
    used: set[str | None] = set()
    for spec in specs:
        with suppress(FormulaError):
            name = look_up(table, spec)
            used |= {name} if name else {look_up(table, symbol) for symbol in names_in(parse_formula(spec))}
    return used
