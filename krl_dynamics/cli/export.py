"""`krl export`: a model as C, ONNX or an FMU."""

from pathlib import Path
from typing import Annotated

import typer

from krl_dynamics.base.files import check_outputs
from krl_dynamics.cli.options import Force, Json, Quiet
from krl_dynamics.cli.scenario import Source
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = [
    "krl export swing/model.krl --out swing.c",
    "krl export cartpole --dt 0.02 --out cartpole.onnx",
    "krl export swing/model.krl --out swing.fmu",
]


def command(
    source: Source,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="The file to write; it ends in .c, .onnx or .fmu.")
    ],
    dt: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The step. By default, the one that the fit used.")
    ] = None,
    substeps: Annotated[int, typer.Option(metavar="N", help="Cover the step with this many equal RK4 steps.")] = 1,
    precision: Annotated[str, typer.Option(metavar="KIND", help="double, or for C also single.")] = "double",
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write a model as C99, ONNX or an FMU, to run without Python."""
    check_outputs([out], force, [source])

    from krl_dynamics.exporters.export import export
    from krl_dynamics.storage.sources import open_model

    terminal, model = Terminal(json, quiet), open_model(source)
    exported = export(model, out, dt, substeps=substeps, precision=precision, force=force)
    terminal.say(f"{exported.signature} advances {exported.dt:g} s")
    terminal.say(f"x: {', '.join(exported.state)}; u: {', '.join(exported.inputs) or 'none'}")
    terminal.finish(exported, [out])
