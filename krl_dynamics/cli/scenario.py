"""The options that say what to simulate, which `krl simulate` and `krl energy` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, RolloutError, check_choice, listing
from krl_dynamics.cli.options import Jobs, numbers, pairs
from krl_dynamics.cli.reading import LogOptions

if TYPE_CHECKING:
    import numpy as np

    from krl_dynamics.data.run import Run
    from krl_dynamics.dynamics.model import Model
    from krl_dynamics.report.simulation import Simulation

Source = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model file, a system file, or a built-in name such as fput:50.")
]
MAX_CELLS = 50_000_000  # Rows × samples × states.


@dataclass(frozen=True)
class Motion:
    """What to simulate, and how."""

    start: Annotated[
        list[str] | None,
        typer.Option(
            "--start",
            metavar="NAME=VALUE",
            help="A start value; others are zero. A list (q=1,2,3) or a range (q=0:pi:5) runs several. Repeatable.",
        ),
    ] = None
    set: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter's value, list or range. Repeatable."),
    ] = None
    input: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=FORMULA", help="An input: a number or a formula in t. Repeatable."),
    ] = None
    energy: Annotated[
        str | None,
        typer.Option("--energy", metavar="NAME=ENERGY", help="Raise this start value until the energy is as given."),
    ] = None
    duration: Annotated[
        float | None, typer.Option("--duration", metavar="SECONDS", help="How long to simulate; 10 s by default.")
    ] = None
    samples: Annotated[int | None, typer.Option("--samples", metavar="N", help="The number of output times.")] = None
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Adaptive by default, or rk4 with --dt. Also gauss16, verlet, radau and others."
        ),
    ] = None
    dt: Annotated[
        float | None, typer.Option("--dt", metavar="SECONDS", help="The largest step. By default one is found.")
    ] = None
    hold: Annotated[
        str | None, typer.Option("--hold", metavar="KIND", help="A logged input between samples: zero, linear, cubic.")
    ] = None
    stop: Annotated[str | None, typer.Option("--stop", metavar="FORMULA", help="End where this crosses zero.")] = None
    direction: Annotated[
        str | None,
        typer.Option(
            "--direction", metavar="WAY", help="Which crossings count for --stop and --section: up, down or both."
        ),
    ] = None
    jobs: Jobs = None


@dataclass(frozen=True)
class Scenario(LogOptions, Motion):
    """A start, parameters, inputs and a method; and how to read a log."""

    def model(self, source: str) -> "Model":
        """The model in a model file or a fit's folder, or the formula alone of a system."""
        from krl_dynamics.simulation.holds import HOLDS
        from krl_dynamics.storage.sources import open_model

        model = open_model(source)
        if self.hold is not None:
            check_choice("hold", self.hold, HOLDS)
            model.hold = self.hold
        return model

    def logged(self, model: "Model", logs: Sequence[Path] | None) -> "list[Run]":
        """The runs in some logs, with only the channels that the system has."""
        if not logs and (self.column or self.time or self.between or self.hold):
            raise KRLError("--column, --time, --between and --hold are for a log. Name its file after the model.")
        return self.runs_for(model.system, logs) if logs else []

    def way(self, usual: int) -> int:
        """`--direction` as a sign."""
        ways = {"up": 1, "down": -1, "both": 0}
        if self.direction is None:
            return usual
        check_choice("direction", self.direction, ways)
        return ways[self.direction]

    def simulate(self, model: "Model", runs: "Sequence[Run]") -> "Simulation":
        """Run what the options describe."""
        import numpy as np
        import torch

        from krl_dynamics.analysis import scenario
        from krl_dynamics.report.simulation import Simulation
        from krl_dynamics.simulation.request import checked_positive
        from krl_dynamics.simulation.rollout import rollout

        system, run = model.system, runs[0] if runs else None
        if len(runs) > 1:
            raise KRLError(f"The log holds {len(runs)} runs, and a simulation follows one. Pick it with --between.")
        start, parameters = (
            {name: scenario.values_of(text, f"{option} {name}") for name, text in pairs(option, given).items()}
            for option, given in (("--start", self.start), ("--set", self.set))
        )
        for name in start:
            check_choice("start variable", name, [*system.state, *system.velocities])
        for name in parameters:
            check_choice("parameter", name, system.parameters)
        varied = {name: values for name, values in {**start, **parameters}.items() if values.ndim}
        rows = {len(values) for values in varied.values()} or {1}
        if len(rows) > 1:
            raise KRLError(f"The lists for {listing(varied)} differ in length. Give each one value for each run.")

        wanted = self._times(run, rows.pop() * len(system.state))
        formulas = pairs("--input", self.input)
        t, u, hold = scenario.inputs_over(model, wanted, formulas, run)
        notes = [*(run.notes if run else ())]
        if idle := [name for name in system.inputs if name not in formulas and not (run and name in run)]:
            notes.append(f"Inputs left at zero: {listing(idle)}.")
        if not start and run is not None and set(run.channels) - set(system.inputs):
            start = scenario.logged_start(model, run, parameters)
            notes.append("The start is estimated from the log's first samples.")
        elif not start:
            start = {name: np.asarray(value) for name, value in system.start.items()}
            told = listing((f"{name}={value:.4g}" for name, value in start.items()), 4) or "zero"
            notes.append(f"With no --start, it starts from {told}.")
        values = {**start, **parameters, "t": t[0], **dict(zip(system.inputs, u[0], strict=True))}
        options: dict[str, Any] = {"parameters": parameters, "hold": hold, "event": self.stop, "direction": self.way(0)}
        options["n_jobs"] = self.jobs
        with torch.no_grad():
            x0 = model.state(**values)
            for name, level in numbers("--energy", [self.energy] if self.energy else None).items():
                x0 = scenario.state_at_energy(model, level, name, **values)
            try:
                dt = None if self.dt is None else checked_positive("--dt", self.dt)
                path = rollout(model, x0, t, u, self.method or ("auto" if dt is None else "rk4"), dt, **options)
            except RolloutError as error:  # The last remedy in its message is for Python alone.
                raise RolloutError(str(error).partition("; or pass on_failure")[0].rstrip(".") + ".") from None
        return Simulation(path, np.searchsorted(t, wanted), varied, notes)

    def _times(self, run: "Run | None", width: int) -> "np.ndarray":
        import numpy as np

        from krl_dynamics.simulation.request import checked_positive

        if run is not None:
            if self.duration is not None or self.samples is not None:
                raise KRLError("A log sets the times. Leave out --duration and --samples, and trim with --between.")
            if len(run) < 2:
                raise KRLError(f"{run.name} has one sample. A simulation needs at least two times.")
            return run.t
        duration = checked_positive("--duration", 10 if self.duration is None else self.duration)
        intervals = int(np.clip(100 * duration, 1_000, np.clip(1_000_000 // width, 1_000, 20_000)))
        samples = intervals + 1 if self.samples is None else self.samples
        if not 2 <= samples <= MAX_CELLS // width:
            raise KRLError(f"--samples must be from 2 to {MAX_CELLS // width:,} for these runs; got {samples:,}.")
        if self.samples is None and self.dt is not None:  # Whole steps between the outputs keep the step as asked.
            steps = duration / checked_positive("--dt", self.dt)
            gap = self.dt * np.ceil(min(steps, 1e18) / intervals)
            return np.r_[np.arange(0, max(duration - 1e-6 * self.dt, duration / 2), gap), duration]
        return np.linspace(0, duration, samples)
