"""Options that mean the same in every command."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, check_choice

Out = Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="The folder for the results.")]
Force = Annotated[bool, typer.Option("--force", help="Replace earlier results.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON, and nothing else.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same result.")
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", min=1, metavar="N", help="How many worker processes share the work."),
]
Many = list[str] | None


def option(metavar: str, text: str, *flags: str) -> Any:
    """An option with no default to show."""
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False)


def pairs(option: str, given: Iterable[str] | None) -> dict[str, str]:
    """The values of a repeated option of the form NAME=VALUE, by name."""
    values: dict[str, str] = {}
    for item in given or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value):
            raise KRLError(f"{option} takes NAME=VALUE, and got {item!r}. Repeat the option for each name.")
        if name in values:
            raise KRLError(f"{option} gives {name!r} twice. Keep one.")
        values[name] = value
    return values


def numbers(option: str, given: Iterable[str] | None) -> dict[str, float]:
    """The values of a repeated option of the form NAME=NUMBER, by name."""
    values = {}
    for name, text in pairs(option, given).items():
        try:
            values[name] = float(text)
        except ValueError:
            values[name] = math.nan
        if not math.isfinite(values[name]):
            raise KRLError(f"{option} needs a finite number for {name!r}, such as {name}=1.5, and got {text!r}.")
    return values


def declared_parameters(starts: Many, fixed: Many, lows: Many, highs: Many, groups: Many) -> dict[str, dict[str, Any]]:
    """A table formula's parameters, from --parameter, --fix, --min, --max and --per."""
    parameters: dict[str, dict[str, Any]] = {name: {"value": v} for name, v in numbers("--parameter", starts).items()}
    parameters |= {name: {"value": value, "fixed": True} for name, value in numbers("--fix", fixed).items()}
    fields: dict[str, Any] = {
        "min": numbers("--min", lows),
        "max": numbers("--max", highs),
        "per": pairs("--per", groups),
    }
    for field, values in fields.items():
        for name, value in values.items():
            check_choice(f"parameter in --{field}:", name, parameters)
            parameters[name][field] = value
    return parameters
