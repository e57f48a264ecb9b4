"""The results of `krl energy`: its tables, its summary and its page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from krl_dynamics.analysis.audit import EnergyAudit
from krl_dynamics.analysis.comparison import Trial
from krl_dynamics.analysis.drift import Drift
from krl_dynamics.base.files import csv_text
from krl_dynamics.report import energy
from krl_dynamics.report.page import Page
from krl_dynamics.report.simulation import MOST_LINES

_MOST_FIGURES = 4
_GROWTH = (
    "Growth is the largest error in the last tenth over that in the first: near 1 if bounded, 10 for a steady drift."
)


@dataclass
class EnergyReport:
    """The audits of some runs, each with the drift of any further invariants."""

    system: str
    subtitle: str
    notes: Sequence[str]
    trials: tuple[Sequence[Trial], Sequence[Trial]] | None = None  # By step, and at equal cost.
    _runs: list[tuple[str, EnergyAudit, int, Sequence[Drift]]] = field(default_factory=list)
    _records: list[dict[str, Any]] = field(default_factory=list)

    def add(self, audit: EnergyAudit, drifts: Sequence[Drift], labels: Sequence[str]) -> None:
        """Add an audit, with a label for each of its rows."""
        ends = {"energy_start": audit.energy[..., 0], "energy_end": audit.energy[..., -1]}
        ends |= {name: term[..., -1] for name, term in audit.terms().items()}
        own = [] if audit.measured else [Drift.of(audit)]
        errors = {drift.name: (drift.worst, drift.growth) for drift in [*own, *drifts]}
        shares = energy.remainder_share(audit)
        for row, label in enumerate(labels):
            record = {name: float(values.ravel()[row]) for name, values in ends.items()}
            drift = {
                name: {"worst": float(worst.ravel()[row]), "growth": float(growth.ravel()[row])}
                for name, (worst, growth) in errors.items()
            }
            self._records.append({"run": label, **record, "remainder_share": shares[row], "drift": drift})
            self._runs.append((label, audit, row, drifts))

    @staticmethod
    def columns(audit: EnergyAudit, drifts: Sequence[Drift]) -> dict[str, np.ndarray]:
        """What the CSV file holds, each of shape (..., time)."""
        own = {"energy": audit.energy, **audit.terms(), "dH/dt": audit.rate}
        further = {f"({drift.name})" if drift.name in (*own, "t") else drift.name: drift.value for drift in drifts}
        return {name: values.numpy() for name, values in (own | further).items()}

    @property
    def verdict(self) -> str:
        """The balance of the run with the largest remainder."""
        label, audit, row, _ = self._runs[self._worst]
        return f"The largest remainder is in {label}. " * (len(self._runs) > 1) + energy.audit_caption(audit, row)

    def tables(self) -> dict[str, tuple[list[str], list[list[Any]]]]:
        """Each table's header and rows, by its title."""
        records, several = self._records[:MOST_LINES], len(self._records) > 1
        keys = ["run"] * several + list(records[0])[1:-2]
        drifts = [
            [record["run"]] * several + [name, *drift.values()]
            for record in records
            for name, drift in record["drift"].items()
        ]
        more = f", first {len(records)} of {len(self._records):,} runs" * (len(self._records) > len(records))
        tables = {
            f"Balance{more}": ([key.replace("_", " ") for key in keys], [[r[key] for key in keys] for r in records]),
            f"Drift{more}": (["run"] * several + ["quantity", "largest error", "growth"], drifts),
        }
        if self.trials:
            rows = [list(_record(trial).values()) for trial in self.trials[1]]
            rows = [[*row[:3], row[3] if np.isfinite(row[3]) else "failed", row[4]] for row in rows]
            tables["Methods at equal cost"] = ["method", "step [s]", "evaluations", "largest error", "growth"], rows
        return {title: table for title, table in tables.items() if table[1]}

    def summary(self) -> dict[str, Any]:
        """Everything in the tables, for programs."""
        summary = {"verdict": self.verdict, "runs": self._records}
        for key, trials in zip(("by_step", "equal_cost"), self.trials or (), strict=False):
            summary[key] = [_record(trial) for trial in trials]
        return summary

    def files(self) -> dict[str, bytes | str]:
        """The page and the pictures, by file name."""
        page = self.page()
        files: dict[str, bytes | str] = {"energy.png": page.pictures[0]}
        if self.trials:
            studies = zip(("by_step", "equal_cost"), self.trials, strict=True)
            rows = [{"study": key, **_record(one)} for key, trials in studies for one in trials]
            files |= {"methods.csv": csv_text(rows), "methods.png": page.pictures[-1]}
        return {**files, "report.html": page.html()}

    def page(self) -> Page:
        """The whole report."""
        _, audit, _, drifts = self._runs[self._worst]
        poor = not self._records[self._worst]["remainder_share"] < (0.1 if audit.measured else 1e-3)
        title = f"Energy audit of {self.system}" if self.system else "Energy audit"
        page = Page(title, self.subtitle, self.verdict, "warning" if poor else "good")
        page.notes(self.notes)
        balance, *others = self.tables().items()
        causes = "input work − dissipated + residual work + explicit work" + " + impact work" * audit.impacts
        page.section(balance[0], f"Change in energy = {causes} + remainder.")
        page.table(*balance[1])
        for number in dict.fromkeys([self._worst, *range(min(len(self._runs), _MOST_FIGURES))]):
            label, one, at, _ = self._runs[number]
            page.figure(energy.audit_figure(one, at), label if len(self._runs) > 1 else "")
        if others:
            page.section(others[0][0], _GROWTH)
            page.table(*others[0][1])
        if drifts:
            page.figure(energy.drift_figure(drifts))
        page.section("Rate of change", "Equations that conserve energy put all of the left histogram at zero.")
        page.figure(energy.rate_figure(audit))
        if self.trials:
            page.section(others[1][0], "Cost is evaluations of the field, with an implicit method's iterations.")
            page.table(*others[1][1])
            page.figure(energy.methods_figure(*self.trials))
        return page

    @property
    def _worst(self) -> int:
        return int(np.argmax([record["remainder_share"] for record in self._records]))


def audit_page(audit: EnergyAudit) -> Page:
    """The report of an audit that was made in Python."""
    report = EnergyReport("", f"{float(audit.t[-1] - audit.t[0]):.6g} s", ())
    report.add(audit, (), [f"run {row + 1}" for row in range(audit.energy[..., 0].numel())])
    return report.page()


def _record(trial: Trial) -> dict[str, Any]:
    errors = {"worst": float(trial.drift.worst), "growth": float(trial.drift.growth)}
    return {"method": trial.method, "dt": trial.dt, "evaluations": trial.evaluations, **errors}
