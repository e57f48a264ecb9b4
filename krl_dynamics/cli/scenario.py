"""The options that say what to simulate, which `krl simulate` and `krl energy` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, check_choice, listing
from krl_dynamics.cli.options import numbers, pairs
from krl_dynamics.cli.reading import LogOptions, _option
from krl_dynamics.cli.terminal import Terminal

if TYPE_CHECKING:
    import numpy as np

    from krl_dynamics.data import Run
    from krl_dynamics.dynamics.model import Model
    from krl_dynamics.simulation.rollout import Rollout

Source = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model file, a system file, or a built-in name such as fput:50.")
]
MAX_CELLS = 50_000_000  # Rows × samples × states.


@dataclass(frozen=True)
class Motion:
    """What to simulate, and how."""

    start: Annotated[
        list[str] | None,
        _option(
            "--start",
            "NAME=VALUE",
            "A start value; others are zero. A list (q=1,2,3) or a range (q=0:pi:5) runs several. Repeatable.",
        ),
    ] = None
    set: Annotated[
        list[str] | None, _option("--set", "NAME=VALUE", "A parameter's value, list or range. Repeatable.")
    ] = None
    input: Annotated[
        list[str] | None, _option("--input", "NAME=FORMULA", "An input: a number or a formula in t. Repeatable.")
    ] = None
    energy: Annotated[
        str | None, _option("--energy", "NAME=ENERGY", "Raise this start value until the energy is as given.")
    ] = None
    duration: Annotated[float | None, _option("--duration", "SECONDS", "How long to simulate. [default: 10]")] = None
    samples: Annotated[int | None, _option("--samples", "N", "The number of output times.")] = None
    method: Annotated[str, typer.Option(metavar="NAME", help="Or verlet, gauss2, gauss4, dopri5 and so on.")] = "rk4"
    dt: Annotated[float | None, _option("--dt", "SECONDS", "The largest step. By default one is found.")] = None
    hold: Annotated[str | None, _option("--hold", "KIND", "A logged input between samples: zero, linear, cubic.")] = (
        None
    )
    stop: Annotated[str | None, _option("--stop", "FORMULA", "End where this crosses zero.")] = None
    direction: Annotated[
        str | None, _option("--direction", "WAY", "Which crossings count for --stop and --section: up, down or both.")
    ] = None


@dataclass(frozen=True, eq=False)
class Simulation:
    """A rollout, the positions of the times that the user asked for, and sentences on how it was made."""

    path: "Rollout"
    shown: "np.ndarray"
    varied: dict[str, "np.ndarray"]  # The values that differ by row.
    notes: list[str]

    @property
    def how(self) -> str:
        """The method, the step and the span, in a few words."""
        path = self.path
        step = "" if path.dt is None else f", steps of at most {path.dt:.3g} s"
        rows = f"{path.ok.numel():,} runs of " if path.ok.ndim else ""
        return f"{rows}{float(path.t[-1] - path.t[0]):.6g} s by {path.method}{step}"

    def labels(self) -> list[str]:
        """What tells each run from the others."""
        return [
            ", ".join(f"{name}={values[row]:.4g}" for name, values in self.varied.items())
            for row in range(self.path.ok.numel())
        ]

    def summary(self) -> dict[str, Any]:
        """How it was made, for programs."""
        path = self.path
        system = path.model.system
        return {
            "system": system.name,
            **{name: getattr(path, name) for name in ("method", "dt", "hold", "event_t")},
            "duration": float(path.t[-1] - path.t[0]),
            "start": dict(zip(system.state, path.x[..., 0, :].unbind(-1), strict=True)),
            "parameters": {**path.model.values, **path.parameters},
            "notes": self.notes,
        }

    def by_run(self, values: Mapping[str, Any], names: Sequence[str]) -> tuple[list[str], list[list[Any]]]:
        """The header and rows of a table of the first runs' end times, and of some values of shape (...)."""
        path = self.path
        columns = {"run": self.labels()} if self.varied else {}
        columns["t"] = path.event_t.nan_to_num(float(path.t[-1])).ravel().tolist()
        columns |= {name: values[name].ravel().tolist() for name in names}
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)][:20]

    def table(self, columns: Mapping[str, Any]) -> dict[str, "np.ndarray"]:
        """Arrays of shape (..., time) as the columns of a CSV file, in which a row ends at its event."""
        import numpy as np

        t, ends = self.path.t.numpy()[self.shown], self.path.event_t.numpy().reshape(-1, 1)
        row, index = np.nonzero(~(np.r_[-np.inf, t[:-1]] >= ends))
        table = {"run #": row + 1} if self.path.ok.ndim else {}
        table["t"] = np.fmin(t[index], ends[row, 0])
        for name, values in columns.items():
            table[name] = np.asarray(values).reshape(len(ends), -1)[row, self.shown[index]]
        return table


@dataclass(frozen=True)
class Scenario(LogOptions, Motion):
    """A start, parameters, inputs and a method; and how to read a log."""

    def model(self, source: str) -> "Model":
        """The model in a model file or a fit's folder, or the formula alone of a system."""
        from krl_dynamics.dynamics.model import Model
        from krl_dynamics.physics.catalogue import is_built_in
        from krl_dynamics.simulation.holds import HOLDS
        from krl_dynamics.storage.models import load

        file = Path(source) / "model.krl" if Path(source).is_dir() else Path(source)
        model = load(file) if file.suffix == ".krl" and not is_built_in(source) else Model(source)
        if not isinstance(model, Model):
            raise KRLError(f"{source} holds a {type(model).__name__}, which has no motion. Give a model from krl fit.")
        if self.hold is not None:
            check_choice("hold", self.hold, HOLDS)
            model.hold = self.hold
        return model

    def logged(self, model: "Model", logs: Sequence[Path] | None) -> "list[Run]":
        """The runs in some logs, with only the channels that the system has."""
        from krl_dynamics.data import Run

        known = [*model.system.measurable, *model.system.inputs]
        for name in pairs("--column", self.column):
            check_choice("variable", name, known)
        spelling = {**{name.casefold(): name for name in known}, **{name: name for name in known}}
        runs = []
        for run in self.runs(logs) if logs else ():
            names = {key: spelling.get(key) or spelling.get(key.casefold()) for key in run.channels}
            channels = {name: run[key] for key, name in names.items() if name}
            if not channels:
                raise KRLError(
                    f"No column of {run.name} ({listing(names)}) is named as a variable of the system. "
                    f"Say which is which, as in --column {known[0]}={next(iter(names))}."
                )
            ignored = [key for key, name in names.items() if not name]
            notes = [*run.notes, *([f"Columns left unused: {listing(ignored)}."] if ignored else [])]
            runs.append(Run(run.t, channels, run.name, notes=notes))
        return runs

    def way(self, usual: int) -> int:
        """`--direction` as a sign."""
        ways = {"up": 1, "down": -1, "both": 0}
        if self.direction is None:
            return usual
        check_choice("direction", self.direction, ways)
        return ways[self.direction]

    def simulate(self, model: "Model", runs: "Sequence[Run]", terminal: Terminal) -> Simulation:
        """Run what the options describe."""
        import numpy as np
        import torch

        from krl_dynamics.analysis import scenario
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
            from krl_dynamics.fitting.predict import predict

            start = dict(zip(system.state, predict(model, run).x[0], strict=True))
            notes.append("The start is estimated from the log's first samples.")
        elif not start:
            start = {name: np.asarray(value) for name, value in system.start.items()}
            told = listing((f"{name}={value:.4g}" for name, value in start.items()), 4) or "zero"
            notes.append(f"With no --start, it starts from {told}.")
        values = {**start, **parameters, "t": t[0], **dict(zip(system.inputs, u[0], strict=True))}
        options: dict[str, Any] = {"parameters": parameters, "hold": hold, "event": self.stop, "direction": self.way(0)}
        with torch.no_grad():
            x0 = model.state(**values)
            for name, level in numbers("--energy", [self.energy] if self.energy else None).items():
                x0 = scenario.state_at_energy(model, level, name, **values)
            if self.method == "rk4" and self.dt is None:
                path, error = scenario.checked_rollout(model, x0, t, u, **options)
                if error > 1e-3:
                    terminal.warn(f"The steps' errors add up to {error:.2g} of the motion. Try a shorter --dt.")
            else:
                dt = None if self.dt is None else checked_positive("--dt", self.dt)
                path = rollout(model, x0, t, u, self.method, dt, **options)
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
