"""A simulation as the commands tell of it: in words, in a summary and in tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
