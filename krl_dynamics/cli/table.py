"""`krl table`: fit a formula and a residual to the rows of a file, and predict new rows."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.files import check_outputs, csv_text, json_text, write_files
from krl_dynamics.cli.options import Force, Jobs, Json, Many, Out, Quiet, Seed, declared_parameters, option
from krl_dynamics.cli.reading import TableOptions, with_reading
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = [
    "krl table decay.csv --target counts --formula 'a*exp(-k*t)' --parameter a=100 --parameter k=0.1 --out decay/",
    "krl table loans.csv --target default --classify --formula 'a + b*ltv' -p a=0 -p b=0 --predict new.csv",
    "krl table decay/model.krl --predict later.csv --out later/",
]


@with_reading
def command(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A file with a row for each measurement, or a saved model.")
    ],
    *,
    target: Annotated[Many, option("COLUMN", "What to predict. Repeat it for several outputs.")] = None,
    formula: Annotated[Many, option("TEXT", "A formula in the columns, for each target or class.")] = None,
    parameter: Annotated[Many, option("NAME=VALUE", "A starting value. Repeatable.", "--parameter", "-p")] = None,
    fix: Annotated[Many, option("NAME=VALUE", "A parameter that is not fitted. Repeatable.")] = None,
    min: Annotated[Many, option("NAME=VALUE", "A parameter's lower bound. Repeatable.")] = None,
    max: Annotated[Many, option("NAME=VALUE", "A parameter's upper bound. Repeatable.")] = None,
    per: Annotated[Many, option("NAME=COLUMN", "Fit a parameter for each group in a column. Repeatable.")] = None,
    feature: Annotated[Many, option("COLUMN", "A column for the residual; by default all. Repeatable.")] = None,
    ignore: Annotated[Many, option("COLUMN", "A column to hide from the residual. Repeatable.")] = None,
    category: Annotated[Many, option("COLUMN", "A column whose numbers are labels. Repeatable.")] = None,
    weight: Annotated[str | None, option("COLUMN", "Each row's weight, such as one over its variance.")] = None,
    classify: Annotated[bool, typer.Option("--classify", help="The target's numbers are classes.")] = False,
    loss: Annotated[str | None, option("NAME", "For classes: logistic, the default, or exponential.")] = None,
    residual: Annotated[str, typer.Option(metavar="KIND", help="auto, network, kernel or none.")] = "auto",
    drop_empty: Annotated[bool, typer.Option("--drop-empty", help="Leave out rows that lack a needed cell.")] = False,
    folds: Annotated[int, typer.Option(min=0, max=20, metavar="N", help="Cross-validation folds; 0 skips it.")] = 5,
    group: Annotated[str | None, option("COLUMN", "Hold out together the rows that share a value in it.")] = None,
    predict: Annotated[Path | None, typer.Option(metavar="FILE", help="New rows to predict.")] = None,
    level: Annotated[float, typer.Option(metavar="SHARE", help="The coverage of the prediction intervals.")] = 0.95,
    reading: TableOptions,
    out: Out = Path("table"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Fit a formula and a learned residual to a table.

    It compares the formula, a network alone and the hybrid on held-out rows, and writes model.krl, report.html and
    summary.json; with --predict, also predictions.csv. A saved model needs only --predict.
    """
    if not target and (predict is None or formula or parameter):
        raise KRLError("Name the column to predict with --target, or give a saved model and --predict FILE.")
    if not 0 < level < 1 or folds == 1:
        raise KRLError(
            "--folds must be 0, or at least 2." if folds == 1 else "--level must be between 0 and 1, such as 0.95."
        )
    parameters = declared_parameters(parameter, fix, min, max, per)
    outputs = ["model.krl", "report.html", "summary.json"] * bool(target) + ["predictions.csv"] * bool(predict)
    check_outputs([out / name for name in outputs], force, filter(None, [table, predict]))

    from krl_dynamics.cli.table_fit import Columns, TableFit, new_rows
    from krl_dynamics.storage.models import load
    from krl_dynamics.tabular.estimator import KRLEstimator
    from krl_dynamics.tabular.files import predictions

    terminal, requests = Terminal(json, quiet), None if predict is None else reading.table(predict)
    summary: dict[str, Any] = {}
    contents: dict[str, bytes | str] = {}
    if target:
        columns = Columns(target, feature, ignore or [], category or [], weight, group, classify or bool(loss))
        read = partial(reading.table, table)
        fit = TableFit(read(), columns, formula or [], parameters, drop_empty, read)
        model = fit.fit(terminal, classify, loss, residual, seed, jobs)
    elif not isinstance(model := load(table), KRLEstimator):
        raise KRLError(f"{table} holds a {type(model).__name__}, not a table model. Give one that krl table wrote.")
    if (
        predict is not None and requests is not None
    ):  # Before the comparison, so that a fault in this file comes to light early.
        rows, shown, notes = new_rows(model, requests, reading.table(predict, True), drop_empty)
        predicted, more = predictions(model, rows, shown, level)
        contents["predictions.csv"] = csv_text(predicted)
        summary = {"predictions": {"rows": len(rows), "notes": notes + more}}
        for note in notes + more:
            terminal.warn(note)
    if target:
        found, files = fit.report(terminal, model, folds, level)
        summary = found | summary
        contents |= files | {"summary.json": json_text(summary)}
    write_files({out / name: contents[name] for name in outputs})
    terminal.finish(summary, [out / name for name in outputs])
