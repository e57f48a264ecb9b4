"""`krl predict`: run a fitted model freely over a log, and compare."""

from pathlib import Path
from typing import Annotated

import typer

from krl_dynamics.base.files import check_outputs, csv_text, json_text, write_files
from krl_dynamics.cli.options import Force, Json, Many, Out, Quiet, option
from krl_dynamics.cli.reading import LogOptions, Logs, with_reading
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = [
    "krl predict swing/ later.csv --time time --column q=angle",
    "krl predict swing/model.krl a.csv b.csv --warmup 50 --show q_ddot --out check/",
]
NAMES = ("prediction.csv", "prediction.png", "summary.json")


@with_reading
def command(
    source: Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or the folder that krl fit wrote.")],
    logs: Logs,
    *,
    warmup: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Samples that set the start: 100, or a fifth of a short run."),
    ] = None,
    show: Annotated[Many, option("FORMULA", "A further column to predict, such as q_ddot. Repeatable.")] = None,
    reading: LogOptions,
    out: Out = Path("prediction"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Predict a log with a fitted model, and measure the error.

    The first samples of each run set its start. From there the model sees only the inputs. It writes
    prediction.csv, prediction.png and summary.json.
    """
    check_outputs([out / name for name in NAMES], force, [source, Path(source) / "summary.json", *logs])
    terminal = Terminal(json, quiet)
    with terminal.progress("Predicting"):
        import pandas as pd

        from krl_dynamics.report import fit_words, plots
        from krl_dynamics.report.fit_prediction import Forecast, forecast_figure
        from krl_dynamics.storage.sources import open_model

        model = open_model(source)
        for formula in show or ():
            model.equations.formula(formula, "--show")
        runs = reading.runs_for(model.system, logs, measured=True)
        forecasts = [Forecast(model, run, warmup) for run in runs]
        tables = {number: item.table(show or ()) for number, item in enumerate(forecasts, 1)}
        table = pd.concat(tables, names=["run #"]).reset_index(0, drop=len(runs) == 1)
        notes = list(dict.fromkeys(note for item in forecasts for note in item.notes()))
        results = [
            {"name": item.run.name, "samples": len(item.run), "warmup": item.warmup, "rmse": item.errors}
            for item in forecasts
        ]
        summary = {"system": model.system.name, "structure": model.structure, "runs": results, "notes": notes}
        contents: list[bytes | str] = [csv_text(table), plots.png(forecast_figure(forecasts)), json_text(summary)]
    write_files({out / name: content for name, content in zip(NAMES, contents, strict=True)})
    rows = [
        [
            item.run.name,
            fit_words.label(name, model.system, runs),
            item.run.t[-1] - item.run.t[item.warmup - 1],
            f"{error:.3g}",
            fit_words.percent(error / fit_words.deviations(item.record)[name]),
        ]
        for item in forecasts
        for name, error in item.errors.items()
    ]
    if rows:
        terminal.table(["run", "channel", "free run [s]", "RMSE", "normalised RMSE"], rows)
    else:
        terminal.say("Nothing was measured after the warm-up, so there is no error to give.")
    for note in notes:
        terminal.say(f"- {note}")
    terminal.finish(summary, [out / name for name in NAMES])
