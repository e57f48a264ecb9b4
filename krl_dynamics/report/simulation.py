"""A simulation as the commands tell of it: in words, in a summary and in tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from krl_dynamics.report import motion
from krl_dynamics.report.page import Page
from krl_dynamics.simulation.rollout import Rollout

MOST_LINES = 20  # Of a table on a page or the terminal; the files have all.


@dataclass(frozen=True, eq=False)
class Simulation:
    """A rollout, the positions of the times that the user asked for, and sentences on how it was made."""

    path: Rollout
    shown: np.ndarray
    varied: dict[str, np.ndarray]  # The values that differ by row.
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

    def page(self, figure: Figure, plane: Sequence[str] | None = None) -> Page:
        """The opening of the report: the `figure` of the motion, and the phase portrait in a plane."""
        system = self.path.model.system
        page = Page(f"Simulation of {system.name}", self.how)
        page.notes(self.notes)
        page.section("Motion")
        page.figure(figure)
        page.figure(motion.portrait_figure(self.path, plane or motion.usual_plane(system)), "A dot marks the start.")
        return page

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
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)][:MOST_LINES]

    def table(self, columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Arrays of shape (..., time) as the columns of a CSV file, in which a row ends at its event."""
        t, ends = self.path.t.numpy()[self.shown], self.path.event_t.numpy().reshape(-1, 1)
        row, index = np.nonzero(~(np.r_[-np.inf, t[:-1]] >= ends))
        table = {"run #": row + 1} if self.path.ok.ndim else {}
        table["t"] = np.fmin(t[index], ends[row, 0])
        for name, values in columns.items():
            table[name] = np.asarray(values).reshape(len(ends), -1)[row, self.shown[index]]
        return table


def rollout_page(path: Rollout, show: Sequence[str] = ()) -> Page:
    """The report of a rollout that was made in Python, with any further formulas to `show`."""
    runs = {"run": 1 + np.arange(path.ok.numel())} if path.ok.ndim else {}
    simulation, system = Simulation(path, np.arange(len(path.t)), runs, []), path.model.system
    page = simulation.page(motion.rollout_figure(path, show, labels=simulation.labels()))
    names = list(dict.fromkeys([*show, *system.state, *system.velocities]))[:8]
    page.section("At the end")
    page.table(*simulation.by_run({name: path[name][..., -1] for name in names}, names))
    return page
