"""What a fit returns."""

import html
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from krl_dynamics.base.parameter import Estimate
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.search import Search
from krl_dynamics.fitting.trial import Trial

LABELS = {"formula": "formula, calibrated", "network": "network alone", "hybrid": "hybrid"}


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One stretch of the test data, and each model's free run over it."""

    run: int  # Its place among the runs, or among the validation runs if those were given.
    t: np.ndarray  # (time,) [s]
    measured: Mapping[str, np.ndarray]  # By channel.
    predicted: Mapping[str, Mapping[str, np.ndarray]]  # By model, as in `Fit.scores`, then by channel.


@dataclass(frozen=True, eq=False)
class Evidence:
    """The fitter's own view of the result, from which intervals, explanations and reports are made.

    Where the hybrid holds the user's own module or a large network, these are trials of the small one that taught it.
    """

    trial: Trial  # The final model, with the screened record and its fitted states.
    ladder: Ladder  # Fits on all usable samples.
    roles: np.ndarray  # (sample,) TRAIN, CHOOSE or TEST, as they were before the final fit.
    covariance: np.ndarray  # Of the trial's unknowns, in the order of `Layout`.
    search: Search  # Fits on the training samples, and judges on the choosing ones.
    horizon: float  # How far ahead the models were meant to predict [s].
    exam: Exam | None  # The test, or the validation runs.
    scored: Mapping[str, Trial]  # The models that sat it, on its record.
    cache: dict[str, Any] = field(default_factory=dict)  # What is worked out from all this on first use.

    @property
    def validated(self) -> bool:
        """Whether the exam is on validation runs, which the final models sat."""
        return self.exam is not None and self.exam.smoother is not self.ladder.smoother


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted hybrid, the formula alone, and how they did on data that played no part in fitting or choosing.

    The scores are those of the models as they stood before the test samples joined the final fit.
    """

    model: Model  # The hybrid; the calibrated formula if no residual helped.
    physics: Model  # The formula alone, calibrated.
    network: Model | None  # A network with no physics, as it was scored.
    parameters: Mapping[str, Estimate]  # The hybrid's physical parameters.
    scores: Mapping[str, Mapping[str, float]]  # Free-run RMSE of "formula", "network" and "hybrid", by channel.
    horizon: float  # The length of the scored free runs [s].
    candidates: Mapping[str, float]  # Each residual's error where the choice was made, as a share of the spread.
    held_out: tuple[HeldOut, ...]
    runs: tuple[Run, ...]
    notes: tuple[str, ...]
    interrupted: bool  # Ctrl-C ended it, and this is the best model so far.
    evidence: Evidence = field(repr=False)

    @property
    def structure(self) -> str:
        """The residual that was chosen."""
        return self.model.structure

    @property
    def hold(self) -> str:
        """What the inputs are taken to do between samples."""
        return self.model.hold

    @property
    def shown(self) -> dict[str, Mapping[str, float]]:
        """The scores to show. With no residual the hybrid is the formula, and is not shown twice."""
        return {name: errors for name, errors in self.scores.items() if name != "hybrid" or self.structure != "none"}

    def summary(self) -> dict[str, Any]:
        """The results as plain data."""
        return {
            "system": self.model.system.name,
            "structure": self.structure,
            "sees": list(self.model.features),
            "hold": self.hold,
            "step": self.model.dt,
            "runs": len(self.runs),
            "samples": sum(map(len, self.runs)),
            "horizon": self.horizon,
            "held_out_rmse": self.scores,
            "candidates": self.candidates,
            "parameters": {name: asdict(estimate) for name, estimate in self.parameters.items()},
            "formula_parameters": self.physics.values,
            "notes": list(self.notes),
            "interrupted": self.interrupted,
        }

    def score_table(self) -> tuple[list[str], list[list[str]]]:
        """The header and rows of the held-out errors."""
        channels = list(next(iter(self.scores.values()), {}))
        rows = [[LABELS[name], *(f"{errors[c]:.3g}" for c in channels)] for name, errors in self.shown.items()]
        return ["model", *(f"held-out RMSE of {name}" for name in channels)], rows

    def parameter_table(self) -> tuple[list[str], list[list[str]]]:
        """The header and rows of the parameters. One that the data do not determine shows no value."""
        rows = []
        for name, whole in self.parameters.items():
            for label, item in (
                {f"{name}, run {i + 1}": own for i, own in whole.groups.items()} or {name: whole}
            ).items():
                error = item.error_text() + " (at its bound)" * (item.at_bound and not item.fixed)
                shown = [f"{item.value:.6g}", error] if item.identifiable else ["not determined", ""]
                rows.append([label, *shown, item.unit])
        return ["parameter", "value", "standard error", "unit"], rows

    def __repr__(self) -> str:
        lines = [f"Fit of {self.model.system.name}: residual {self.structure!r}"]
        for header, rows in (self.score_table(), self.parameter_table()):
            widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
            lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows) if rows]
        return "\n".join([*lines, *self.notes])

    def _repr_html_(self) -> str:
        parts = [f"<p><b>Fit of {html.escape(self.model.system.name)}</b>: residual <i>{self.structure}</i></p>"]
        for header, rows in (self.score_table(), self.parameter_table()):
            cells = [
                [f"<{tag}>{html.escape(text)}</{tag}>" for text in row]
                for tag, row in [("th", header), *(("td", row) for row in rows)]
            ]
            parts.append("<table>" + "".join(f"<tr>{''.join(row)}</tr>" for row in cells) + "</table>")
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<ul>{notes}</ul></div>'
