"""`krl fit`: from a measured log and a formula to a hybrid model and its report."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, check_choice, listing
from krl_dynamics.base.files import check_outputs, json_text, write_files
from krl_dynamics.cli.options import Force, Json, Many, Out, Quiet, Seed, numbers, option
from krl_dynamics.cli.precompile import precompiling
from krl_dynamics.cli.reading import LogOptions, Logs, with_reading
from krl_dynamics.cli.terminal import Terminal

if TYPE_CHECKING:
    from krl_dynamics.physics.system import System

EXAMPLES = [
    "krl fit log.csv --system pendulum --time time --column q=angle --out swing/",
    "krl fit video.txt --system pendulum --column 'q=atan2(x, -y)' --parameter k=7 --fix c=0",
    "krl fit a.csv b.csv --system rig.toml --residual force --sees q_dot --validation c.csv",
]
NAMES = ("model.krl", "report.html", "summary.json")


@with_reading
def command(
    logs: Logs,
    *,
    system: Annotated[
        str, option("NAME|FILE", "The formula: a name from krl systems, or a system or robot file.", "--system")
    ],
    reading: LogOptions,
    parameter: Annotated[Many, option("NAME=VALUE", "A starting value. Repeatable.", "--parameter", "-p")] = None,
    fix: Annotated[Many, option("NAME[=VALUE]", "A parameter that is not fitted. Repeatable.")] = None,
    per_run: Annotated[Many, option("NAME", "A parameter with a value for each run. Repeatable.")] = None,
    start: Annotated[Many, option("NAME=VALUE", "A state that is known at the start of each run. Repeatable.")] = None,
    residual: Annotated[
        str,
        typer.Option(metavar="KIND", help="none, terms, friction, conservative, dissipative, force, free and others."),
    ] = "auto",
    hold: Annotated[str, typer.Option(metavar="KIND", help="An input between samples: zero, linear, cubic.")] = "auto",
    hidden: Annotated[str, typer.Option(metavar="WIDTHS", help="The network's layers, such as 16,16.")] = "",
    sees: Annotated[Many, option("FORMULA", "What the network takes in, such as q_dot. Repeatable.")] = None,
    horizon: Annotated[float | None, option("SECONDS", "How far ahead the model must predict.")] = None,
    noise: Annotated[Many, option("[NAME=]LEVEL", "A channel's noise, which sets its weight. Repeatable.")] = None,
    validation: Annotated[
        list[Path] | None, option("LOG", "Score on this, not by cross-validation. Repeatable.")
    ] = None,
    starts: Annotated[int | None, typer.Option(min=1, metavar="N", help="Restarts of each model's fit.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many candidates run at once.")] = None,
    baseline: Annotated[bool, typer.Option(help="Also fit a network alone, for comparison.")] = True,
    out: Out = Path("fit"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
    seed: Seed = 0,
) -> None:
    """Fit a formula and a learned residual to measured motion.

    It compares the formula, a network alone and the hybrid on held-out data, and writes model.krl, report.html and
    summary.json. Columns named as the system's variables need no --column. Ctrl-C keeps the best model so far.
    """
    widths, levels, values = _widths(hidden) if hidden else None, _noise(noise), numbers("--parameter", parameter)
    check_outputs([out / name for name in NAMES], force, [*logs, *(validation or ()), system])
    terminal = Terminal(json, quiet)
    with precompiling(), terminal.progress("Reading") as update:
        from krl_dynamics.physics.catalogue import load_system

        formula = _adjusted(load_system(system), values, fix or [], per_run or [])
        runs = reading.runs_for(formula, logs, measured=True)
        others = reading.runs_for(formula, validation, measured=True) if validation else None
        if known := numbers("--start", start):
            for run in [*runs, *(others or ())]:
                run.start = known

        # Only now, so that a fault in a file does not wait for torch to load.
        from krl_dynamics.cli.fit_output import FitOutput
        from krl_dynamics.fitting.fit import fit

        options: dict[str, Any] = {"hidden": widths, "sees": sees, "horizon": horizon, "noise": levels}
        options |= {"validation": others, "starts": starts, "n_jobs": jobs, "baseline": baseline}
        try:
            fitted = fit(formula, runs, residual, hold, seed, progress=update, **options)
        except KeyboardInterrupt:
            terminal.warn("The fit was interrupted with no model to keep, so nothing was written.")
            raise
        update("Writing the report")
        notes = dict.fromkeys([*fitted.notes, *(note for run in others or () for note in run.notes)])
        output = FitOutput(replace(fitted, notes=tuple(notes)), listing((path.name for path in logs), 3), terminal)
    files = {**output.files, "summary.json": json_text(output.summary)}
    write_files({out / name: files[name] for name in NAMES})
    output.show([out / name for name in NAMES])


def _widths(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 10 for part in parts):
        raise KRLError(f"--hidden takes the widths of the layers, such as 8 or 16,16, and got {text!r}.")
    return tuple(map(int, parts))


def _noise(given: Many) -> float | dict[str, float] | None:
    if given and len(given) == 1 and "=" not in given[0]:
        return numbers("--noise", [f"level={given[0]}"])["level"]
    return numbers("--noise", given) or None


def _adjusted(system: "System", values: dict[str, float], fix: list[str], per_run: list[str]) -> "System":
    """The system with the starting values, and the parameters fixed or freed by run, that the options ask for."""
    settled = numbers("--fix", [item for item in fix if "=" in item])
    fixed = [item.partition("=")[0].strip() for item in fix]
    if twice := [name for name in fixed if name in per_run or (name in values and name in settled)]:
        raise KRLError(f"--fix clashes with --parameter or --per-run over {listing(twice)}. Keep one of them.")
    parameters = dict(system.with_values(values | settled).parameters)
    for name in [*fixed, *per_run]:
        check_choice("parameter", name, parameters)
        parameters[name] = replace(parameters[name], fixed=name in fixed, per_run=name in per_run)
    return system.replace(parameters=parameters)
