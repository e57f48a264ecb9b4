"""`krl explain`: write what a formula misses as a few named terms."""

import re
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, listing
from krl_dynamics.base.files import check_outputs, json_text, write_files
from krl_dynamics.cli.options import Force, Json, Many, Out, Quiet, Seed, declared_parameters, option
from krl_dynamics.cli.reading import LogOptions, TableOptions, with_reading
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = [
    "krl explain log.csv --system pendulum --time time --column q=angle --out why/",
    "krl explain log.csv --system rig.toml --term 'cogging=sin(12*q)'",
    "krl explain decay.csv --target counts --formula 'a*exp(-k*t)' -p a=100 -p k=0.1",
]


@with_reading
def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Logs, each a run; or one table.")],
    *,
    system: Annotated[
        str | None, option("NAME", "For logs: a built-in name, or a system or robot file.", "--system")
    ] = None,
    term: Annotated[
        Many, option("[NAME=]FORMULA", "A further candidate, which gets a coefficient. Repeatable.")
    ] = None,
    library: Annotated[bool, typer.Option(help="Try the built-in terms, or only your own.")] = True,
    residual: Annotated[str, typer.Option(metavar="KIND", help="The hybrid's residual; none is quickest.")] = "auto",
    hold: Annotated[str, typer.Option(metavar="KIND", help="An input between samples: zero, linear, cubic.")] = "auto",
    target: Annotated[Many, option("COLUMN", "For a table: what to predict. Repeat it for several outputs.")] = None,
    formula: Annotated[Many, option("TEXT", "For a table: a formula in the columns, for each target.")] = None,
    parameter: Annotated[Many, option("NAME=VALUE", "For a table: a starting value.", "--parameter", "-p")] = None,
    fix: Annotated[Many, option("NAME=VALUE", "For a table: a parameter that is not fitted.")] = None,
    min: Annotated[Many, option("NAME=VALUE", "For a table: a parameter's lower bound.")] = None,
    max: Annotated[Many, option("NAME=VALUE", "For a table: a parameter's upper bound.")] = None,
    per: Annotated[Many, option("NAME=COLUMN", "For a table: a parameter for each group in a column.")] = None,
    feature: Annotated[Many, option("COLUMN", "For a table: a column that terms may use; by default all.")] = None,
    ignore: Annotated[Many, option("COLUMN", "For a table: a column that terms may not use.")] = None,
    weight: Annotated[str | None, option("COLUMN", "For a table: each row's weight.")] = None,
    classify: Annotated[bool, typer.Option("--classify", help="For a table: the target holds classes.")] = False,
    drop_empty: Annotated[bool, typer.Option("--drop-empty", help="For a table: leave out incomplete rows.")] = False,
    reading: LogOptions,
    out: Out = Path("explanation"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
    seed: Seed = 0,
) -> None:
    """Write what a formula misses as a few named terms.

    It fits the hybrid, finds the terms, and fits the formula again with them. It writes system.toml (formula.toml
    for a table), formula.tex, model.krl, report.html and summary.json.
    """
    if (system is None) == (not target):
        raise KRLError("Give either --system, for logs of motion, or --target and --formula, for a table.")
    for_tables = {"formula": formula, "parameter": parameter, "fix": fix, "min": min, "max": max, "per": per}
    for_tables |= {"feature": feature, "ignore": ignore}
    flags: dict[str, Any] = {**for_tables, "weight": weight, "classify": classify, "drop-empty": drop_empty}
    if target:
        layout = {item.name for item in fields(TableOptions)}
        flags = {item.name: getattr(reading, item.name) for item in fields(reading) if item.name not in layout}
        flags["hold"] = hold != "auto"
    if misplaced := [f"--{name}" for name, given in flags.items() if given]:
        raise KRLError(
            f"With --{'target' if target else 'system'}, there is no use for {listing(misplaced)}. Leave it out."
        )
    if target and len(files) > 1:
        raise KRLError(f"A table is one file, and there are {len(files)}. Join them, or name one.")
    wanted, parameters = _terms(term or []), declared_parameters(parameter, fix, min, max, per)
    if not library and not wanted:
        raise KRLError("With --no-library there is nothing to try. Give some candidates with --term.")
    names = ["formula.toml" if target else "system.toml", "formula.tex", "model.krl", "report.html", "summary.json"]
    check_outputs([out / name for name in names], force, [*files, *filter(None, [system])])

    from krl_dynamics.analysis.explaining.explain import explain
    from krl_dynamics.report.explanation import explanation_page
    from krl_dynamics.storage.models import model_bytes

    terminal, data = Terminal(json, quiet), {}
    if system is None:
        from krl_dynamics.cli.table_fit import Columns, TableFit

        columns = Columns(target or [], feature, ignore or [], [], weight, None, classify)
        read = partial(reading.table, files[0])
        table = TableFit(read(), columns, formula or [], parameters, drop_empty, read)
        fitted: Any = table.fit(terminal, classify, None, residual, seed)
        data = {"X": table.frame[table.inputs], "y": table.y, "sample_weight": table.weights}
        notes, interrupted = table.notes, fitted.interrupted_
    else:
        fitted = _fit(system, files, reading, wanted, terminal, residual=residual, hold=hold, seed=seed)
        superseded = {estimate.note for estimate in fitted.parameters.values()}
        notes, interrupted = [note for note in fitted.notes if note not in superseded], fitted.interrupted
    if interrupted:
        terminal.warn("The fit was interrupted before any term was sought, so nothing was written.")
        raise KeyboardInterrupt
    with terminal.progress("Explaining") as update:
        explanation = explain(fitted, **data, terms=wanted, library=library, progress=update)
        explanation = replace(explanation, notes=tuple(dict.fromkeys([*notes, *explanation.notes])))
        page = explanation_page(explanation, listing((path.name for path in files), 3))
    summary = explanation.summary()
    contents: list[bytes | str] = [
        explanation.to_toml(),
        explanation.to_latex(),
        model_bytes(explanation.model),
        page.html(),
        json_text(summary),
    ]
    write_files({out / name: content for name, content in zip(names, contents, strict=True)})
    terminal.say(explanation.verdict + "\n", "bold")
    for header, rows in explanation.tables().values():
        terminal.table(header, rows)
    for note in explanation.notes:
        terminal.say(note, "dim")
    terminal.finish(summary, [out / name for name in names])


def _terms(given: Sequence[str]) -> dict[str, str]:
    """Each candidate by its name, which is the formula itself if it has none."""
    terms: dict[str, str] = {}
    for text in given:
        named = re.fullmatch(r"\s*(\w[\w ]*?)\s*=(.*)", text, re.DOTALL)
        name, formula = named.groups() if named else (text.strip(), text)
        if name in terms:
            raise KRLError(f"--term gives {name!r} twice. Keep one.")
        terms[name] = formula
    return terms


def _fit(
    name: str, logs: Sequence[Path], reading: LogOptions, terms: dict[str, str], terminal: Terminal, **options: Any
) -> Any:
    from krl_dynamics.analysis.explaining.motion import term_names
    from krl_dynamics.base.formula import parse_formula
    from krl_dynamics.fitting.fit import fit
    from krl_dynamics.physics.catalogue import load_system

    system = load_system(name)
    for text in terms.values():  # A typo shows before the long work.
        parse_formula(text, term_names(system), "--term")
    with terminal.progress("Reading") as update:
        return fit(system, reading.runs_for(system, logs, measured=True), baseline=False, progress=update, **options)
