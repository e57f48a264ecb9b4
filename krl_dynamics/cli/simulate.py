"""`krl simulate`: a rollout as CSV, plots and an animation."""

from pathlib import Path
from typing import Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, listing
from krl_dynamics.base.files import check_outputs, csv_text, json_text, write_files
from krl_dynamics.cli.options import Force, Json, Out, Quiet
from krl_dynamics.cli.reading import with_reading
from krl_dynamics.cli.scenario import Scenario, Source
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = [
    "krl simulate double_pendulum --start q1=2 --start q2=2 --animate",
    "krl simulate swing/model.krl --start q=0.5 --input 'u=0.2*sin(6*t)' --duration 30",
    "krl simulate rig.toml torques.csv --column u=torque",
    "krl simulate henon_heiles --start y=-0.3:0.5:9 --energy px=0.125 --duration 2000 --section x",
]


@with_reading
def command(
    source: Source,
    reading: Scenario,
    log: Annotated[
        Path | None, typer.Argument(metavar="LOG", help="Recorded inputs, and any measurements to compare with.")
    ] = None,
    show: Annotated[
        list[str] | None, typer.Option(metavar="FORMULA", help="A further column and plot. Repeatable.")
    ] = None,
    section: Annotated[
        str | None, typer.Option(metavar="FORMULA", help="Find the Poincare section where this rises through zero.")
    ] = None,
    plane: Annotated[
        tuple[str, str] | None, typer.Option(metavar="X Y", help="The axes of the phase portrait and the section.")
    ] = None,
    animate: Annotated[bool, typer.Option("--animate", help="Write a GIF of the first run.")] = False,
    speed: Annotated[float | None, typer.Option(metavar="FACTOR", help="The GIF's speed; 1 is real time.")] = None,
    out: Out = Path("simulation"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Simulate a model or a system, and write its motion as CSV and plots."""
    if speed is not None and not animate:
        raise KRLError("--speed is for an animation. Add --animate.")
    names = ["rollout.csv", "rollout.png", "report.html", "summary.json"]
    names += ["section.csv", "section.png"] * (section is not None) + ["animation.gif"] * animate
    check_outputs([out / name for name in names], force, [source, *([log] if log else [])])

    import numpy as np

    from krl_dynamics.analysis.poincare import poincare
    from krl_dynamics.analysis.track import Track
    from krl_dynamics.report import motion
    from krl_dynamics.report.animation import gif

    terminal, files = Terminal(json, quiet), dict[str, Any]()
    with terminal.progress("Simulating") as update:
        model = reading.model(source)
        system, runs = model.system, reading.logged(model, [log] if log else None)
        variables = [*system.state, *system.velocities, *system.inputs, *system.outputs, *(show or ())]
        nodes = {name: model.equations.formula(name, "--show") for name in variables}
        for option, formulas in (("--plane", plane or ()), ("--section", [] if section is None else [section])):
            for formula in formulas:  # A typo shows before the long work.
                model.equations.formula(formula, option)
        if model.equations.energy is not None:
            nodes.setdefault("energy", model.equations.energy)
        simulation = reading.simulate(model, runs)
        path = simulation.path

        update("Drawing")
        values = Track.of(path).values(list(nodes.values()))
        if singular := [
            name for name, value in zip(nodes, values[:, 0].T, strict=True) if not np.isfinite(value).all()
        ]:
            terminal.warn(f"Not finite at the start: {listing(singular)}. Check --start; what it omits is zero.")
        files["rollout.csv"] = csv_text(simulation.table(dict(zip(nodes, values.transpose(2, 0, 1), strict=True))))
        figure = motion.rollout_figure(path, show or (), runs[0] if runs else None, simulation.labels())
        page = simulation.page(figure, plane)
        files["rollout.png"] = page.pictures[0]
        summary = {
            **simulation.summary(),
            "end": dict(zip(nodes, values[:, -1].T.reshape(len(nodes), *path.ok.shape), strict=True)),
        }
        if section is not None:
            update("Finding the section")
            points = poincare(path, section, reading.way(1))
            if not len(points):
                terminal.warn(f"{section} never crosses zero in that direction. Try a longer --duration.")
            columns = {name: points[name].numpy() for name in variables}
            files["section.csv"] = csv_text({"run #": points.row.numpy() + 1, "t": points.t.numpy(), **columns})
            figure = motion.section_figure(points, plane)
            page.section("Poincaré section")
            page.figure(figure)
            files["section.png"], summary["crossings"] = page.pictures[-1], len(points)
        if animate:
            update("Animating")
            files["animation.gif"] = gif(path, speed)

    header, rows = simulation.by_run(summary["end"], list(dict.fromkeys([*(show or ()), *nodes]))[:8])
    page.section("At the end")
    page.table(header, rows)
    files["report.html"], files["summary.json"] = page.html(), json_text(summary)
    write_files({out / name: files[name] for name in names})
    terminal.say(f"{system.name}: {simulation.how}", "bold")
    for note in simulation.notes:
        terminal.say(note, "dim")
    terminal.table(header, rows, "At the end")
    terminal.finish(summary, [out / name for name in names])
