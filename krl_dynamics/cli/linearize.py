"""`krl linearize`: a model's poles, its step and frequency responses, and its matrices for MATLAB."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, listing
from krl_dynamics.base.files import check_outputs, json_text, write_files
from krl_dynamics.cli.options import Force, Json, Many, Out, Quiet, option, pairs
from krl_dynamics.cli.scenario import Source
from krl_dynamics.cli.terminal import Terminal

if TYPE_CHECKING:
    from krl_dynamics.analysis.linear_system import LinearSystem

EXAMPLES = [
    "krl linearize swing/model.krl",
    "krl linearize pendulum --at q=pi --output q --dt 0.02",
    "krl linearize heater/model.krl --input u=40 --at T=50 --steady",
]


def command(
    source: Source,
    at: Annotated[
        Many, option("NAME=VALUE", "A state or velocity; others are zero. By default, a state of rest. Repeatable.")
    ] = None,
    inputs: Annotated[Many, option("NAME=VALUE", "An input's value; others are zero. Repeatable.", "--input")] = None,
    steady: Annotated[bool, typer.Option("--steady", help="Search from --at for a state of rest.")] = False,
    values: Annotated[Many, option("NAME=VALUE", "A parameter's value. Repeatable.", "--set")] = None,
    output: Annotated[Many, option("FORMULA", "An output. By default, every state and output. Repeatable.")] = None,
    dt: Annotated[float | None, option("SECONDS", "Write discrete matrices for this period.")] = None,
    pade: Annotated[int, typer.Option(metavar="ORDER", help="The Pade order for dead time in linear.mat.")] = 4,
    out: Out = Path("linear"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Linearise a model: print its poles, and write step and Bode plots and a .mat file."""
    names = ["linear.mat", "step.png", "bode.png", "report.html", "summary.json"]
    check_outputs([out / name for name in names], force, [source])

    from krl_dynamics.analysis.linearization import linearization, steady_state
    from krl_dynamics.analysis.track import with_values
    from krl_dynamics.exporters.python_control import mat_bytes
    from krl_dynamics.report import linearization as report
    from krl_dynamics.report.plots import png
    from krl_dynamics.storage.sources import open_model

    terminal, model = Terminal(json, quiet), with_values(open_model(source), _values("--set", values))
    x: Any = _values("--at", at)
    u = _values("--input", inputs)
    if steady or not at:
        x = steady_state(model, x, u)
    linear = linearization(model, x, u, outputs=output or None)
    if not steady and at:
        linear = replace(linear, notes=(*linear.notes, *_motion(linear)))
    plain = linear.rational(pade) if dt is None else linear.sampled(dt)

    figures = report.figures_of(linear)
    files: dict[str, bytes | str] = {"linear.mat": mat_bytes(plain)}
    files |= {f"{name}.png": png(figure) for name, figure in figures.items()}
    summary = {
        "system": linear.name,
        "point": linear.point,
        "poles": [{"real": pole.real, "imag": pole.imag} for pole in linear.poles],
        "dead_times": [{"input": linear.inputs[i], "seconds": length} for i, length in linear.delays],
        **{name: getattr(plain, name) for name in ("dt", "states", "inputs", "outputs", "A", "B", "C", "D", "notes")},
    }
    files["report.html"] = report.linearization_page(linear, figures).html()
    files["summary.json"] = json_text(summary)
    write_files({out / name: content for name, content in files.items()})
    terminal.say(f"{linear.name} at {report.place(linear)}", "bold")
    terminal.table(*report.pole_table(linear))
    terminal.say(report.verdict(linear))
    for note in linear.notes:
        terminal.warn(note)
    terminal.finish(summary, [out / name for name in files])


def _values(flag: str, given: Many) -> dict[str, float]:
    """Numbers by name, each of which may be a formula such as pi/2."""
    from krl_dynamics.analysis.scenario import values_of

    values = {name: values_of(text, f"{flag} {name}") for name, text in pairs(flag, given).items()}
    if several := [name for name, value in values.items() if value.ndim]:
        raise KRLError(f"{flag} gives several values for {listing(several)}. A linear model is for one point.")
    return {name: float(value) for name, value in values.items()}


def _motion(linear: "LinearSystem") -> list[str]:
    """A note, unless the point is at rest to the digits that a user would type."""
    sizes = abs(linear.A) @ [abs(linear.point[name]) for name in linear.states]
    rates = zip(linear.states, linear.drift, sizes, strict=True)
    moving = listing(f"{name} changes by {rate:.3g} a second" for name, rate, size in rates if abs(rate) > 1e-4 * size)
    return [f"The model is not at rest here: {moving}. Add --steady to search for a state of rest."] * bool(moving)
