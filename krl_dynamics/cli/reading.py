"""The options for reading a table or a log, which every command that takes one shares."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.cli.options import Many, option, pairs

if TYPE_CHECKING:
    import pandas as pd

    from krl_dynamics.data.run import Run
    from krl_dynamics.physics.system import System

Logs = Annotated[
    list[Path], typer.Argument(metavar="LOG", help="Text, workbook, Parquet, MATLAB, NumPy, HDF5 or TDMS files.")
]


@dataclass(frozen=True)
class TableOptions:
    """How a file is laid out, for the few cases in which the reader cannot tell."""

    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, by name or position.")] = None
    header: Annotated[str, option("LINE", "The line that names the columns, or none.")] = "auto"
    separator: Annotated[str | None, option("CHAR", "Between cells: a character, tab or space.")] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: a point or a comma.")] = None
    dates: Annotated[str | None, option("ORDER", "day-first or month-first.")] = None
    missing: Annotated[Many, option("TEXT", "A cell that means no value; repeatable.")] = None
    encoding: Annotated[str | None, option("NAME", "If not UTF-8, UTF-16 or Windows-1252.")] = None

    def table(self, path: Path, text: Sequence[str] | bool = ()) -> "pd.DataFrame":
        """The table in a file, with the `text` columns, or all, as they are written."""
        from krl_dynamics.data.table import read_table

        return read_table(path, text=text, **self._layout())

    def _layout(self) -> dict[str, Any]:
        header = int(self.header) if self.header.isdecimal() else None if self.header.lower() == "none" else self.header
        plain = {name: getattr(self, name) for name in ("sheet", "separator", "decimal", "dates", "encoding")}
        return {**plain, "header": header, "missing": self.missing or ()}


@dataclass(frozen=True)
class _Selection:
    time: Annotated[
        Many, option("COLUMN", "The time column. For channels with clocks of their own, repeat NAME=COLUMN.")
    ] = None
    column: Annotated[
        Many,
        option(
            "NAME=COLUMN",
            "A channel's column: a name, a position from 1, or a formula such as 'q=atan2(x, -y)'. "
            "A * matches runs side by side. Repeatable.",
        ),
    ] = None
    unit: Annotated[Many, option("NAME=UNIT", "A unit in place of the header's: q=deg, time=ms. Repeatable.")] = None
    rate: Annotated[str | None, option("HZ", "Samples per second, for a missing or rounded clock.")] = None
    between: Annotated[
        tuple[float, float] | None, option("START END", "Keep only these times [s]; END may be inf.")
    ] = None
    run: Annotated[str | None, option("COLUMN", "A column whose labels tell runs apart.")] = None


@dataclass(frozen=True)
class LogOptions(TableOptions, _Selection):
    """Which columns of a log are the time and the channels, and how the file is laid out."""

    def runs(self, sources: "Sequence[Path | pd.DataFrame]", more: Mapping[str, str] | None = None) -> "list[Run]":
        """The runs in some files, with `more` columns than the options name."""
        from krl_dynamics.data.runs import read_runs

        return read_runs(
            list(sources),
            self._clock(),
            {**pairs("--column", self.column), **(more or {})} or None,
            units={name: "" if unit == "none" else unit for name, unit in pairs("--unit", self.unit).items()},
            rate=self.rate,
            between=self.between,
            run=self.run,
            **self._layout(),
        )

    def runs_for(self, system: "System", paths: Sequence[Path], measured: bool = False) -> "list[Run]":
        """The runs in some files, with only the channels that a system has, in its own spelling.

        --column chooses what is measured. An input with a column of its name is read in any case, or it would be zero.

        Args:
            measured: Whether inputs alone are not enough.
        """
        from krl_dynamics.cli.variables import add_named_columns, channel_names, for_system, unmeasured

        given, clock = pairs("--column", self.column), self._clock()
        for name in given:
            check_choice("variable", name, [*system.measurable, *system.inputs])
        more: dict[str, str] = {}
        # A further column would not say which clock, or which of the runs side by side, it belongs to.
        if given and not isinstance(clock, dict) and "*" not in (clock or ""):
            tables = [self.table(path) for path in paths]
            wanted = [name for name in system.inputs if name not in given]
            wanted += system.measurable if measured and given.keys() <= {*system.inputs} else ()
            more = add_named_columns(system, tables, wanted, [*given.values(), *filter(None, [clock, self.run])])
            runs = self.runs(tables, more)
        else:
            runs = self.runs(paths)
        if measured and not any({*channel_names(system, run).values()} & {*system.measurable} for run in runs):
            raise unmeasured(system, runs[0])
        notes = [f"Took the column {column!r} as {name}, by its name." for name, column in more.items()]
        return [for_system(system, run, notes) for run in runs]

    def _clock(self) -> str | dict[str, str] | None:
        if not self.time:
            return None
        if len(self.time) > 1 and not all("=" in time for time in self.time):
            raise KRLError("--time is given more than once. Keep one, or give each channel its own as NAME=COLUMN.")
        name, equals, _ = self.time[0].partition("=")
        own_clocks = len(self.time) > 1 or (equals and name in pairs("--column", self.column))
        return pairs("--time", self.time) if own_clocks else self.time[0]


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameter `reading`, a `TableOptions` or `LogOptions`, into an option for each field."""
    signature = inspect.signature(command, eval_str=True)
    kind = signature.parameters["reading"].annotation
    fields = inspect.signature(kind).parameters
    parameters = [
        item.replace(kind=item.KEYWORD_ONLY)
        for name, parameter in signature.parameters.items()
        for item in (fields.values() if name == "reading" else [parameter])
    ]

    @functools.wraps(command)
    def expanded(**arguments: Any) -> None:
        reading = kind(**{name: arguments.pop(name) for name in fields})
        command(reading=reading, **arguments)

    expanded.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
