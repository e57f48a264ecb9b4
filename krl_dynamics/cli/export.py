"""`krl export`: a model as C, ONNX or an FMU, or its controller as C."""

from pathlib import Path
from typing import Annotated

import typer

import krl_dynamics
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.files import check_outputs
from krl_dynamics.cli.options import Force, Json, Quiet, option
from krl_dynamics.cli.scenario import Source
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = [
    "krl export swing/model.krl --out swing.c",
    "krl export cartpole --dt 0.02 --out cartpole.onnx",
    "krl export swing/model.krl --out swing.fmu",
    "krl export cartpole --task cartpole --controller swingup --precision single --out loop.c",
]
CONTROLLERS = {"lqr": "LQR", "swingup": "SwingUp", "mpc": "MPC"}  # The last is refused with its reason.


def command(
    source: Source,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="The file to write; it ends in .c, .onnx or .fmu.")
    ],
    dt: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The step. By default, the one that the fit used.")
    ] = None,
    substeps: Annotated[int, typer.Option(metavar="N", help="Cover the step with this many equal RK4 steps.")] = 1,
    task: Annotated[str | None, option("FILE", "Write a controller for this task, in place of the model.")] = None,
    controller: Annotated[str | None, option("KIND", "With --task: lqr or swingup. [default: lqr]")] = None,
    precision: Annotated[str, typer.Option(metavar="KIND", help="double, or for C also single.")] = "double",
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write a model as C99, ONNX or an FMU, or a controller as C99."""
    if controller is not None:
        check_choice("controller", controller, CONTROLLERS)
        if task is None:
            raise KRLError("--controller needs a task to control. Add --task.")
    check_outputs([out], force, [source, *([task] if task else [])])

    from krl_dynamics.exporters.export import export
    from krl_dynamics.storage.sources import open_model

    terminal, model = Terminal(json, quiet), open_model(source)
    subject = model if task is None else getattr(krl_dynamics, CONTROLLERS[controller or "lqr"])(model, task)
    exported = export(subject, out, dt, substeps=substeps, precision=precision, force=force)
    terminal.say(f"{exported.signature} advances {exported.dt:g} s")
    terminal.say(f"x: {', '.join(exported.state)}; u: {', '.join(exported.inputs) or 'none'}")
    terminal.finish(exported, [out])
