"""What a residual has learned, against the variables that it sees and beside the formula."""

import numpy as np
from matplotlib.figure import Figure

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.fitting.result import Fit
from krl_dynamics.fitting.shooting.chart import point_names
from krl_dynamics.report import fit_words, plots
from krl_dynamics.report.fit_plots import wrapped

MOST_VARIABLES = 3
MOST_RATES = 2
STEPS = 201


class LearnedForce:
    """The formula's and the residual's part of each rate, at states from the log and along lines through them.

    Attributes:
        rows: Shape (samples, variable), for the time, the chart's point and the inputs.
        rates: The places in the state of the rates that the residual changes most, as a share of their size.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, model, iterate = fit, fit.model, fit.evidence.iterate
        equations, system = model.equations, model.system
        formula = [a - b for a, b in zip(equations.rates, equations.residual, strict=True)]
        chart = dict(zip(equations.x, equations.mechanics.chart, strict=True))
        self._function = evaluator(model, substitute([*formula, *equations.residual], chart))
        self.names = [
            "t",
            *point_names(equations),
            *system.inputs,
            *(f"{system.inputs[own.source]}, delayed" for own in equations.delays),
        ]
        samples = iterate.typical_samples(2000)
        self.rows = np.column_stack(
            [
                iterate.record.t[samples],
                iterate.motion_at(samples),
                iterate.grid.inputs[iterate.grid.offsets[samples], 0],
            ]
        )
        for column, name in zip(self.rows.T, self.names, strict=True):
            if name in system.angles and np.ptp(column) > 2 * np.pi and system.mechanical:
                column[:] = wrapped(column)
        given, self.learned = self.parts(self.rows)
        size = np.sqrt(np.nanmean(self.learned**2, axis=0))
        self.shares = size / np.maximum(np.sqrt(np.nanmean((given + self.learned) ** 2, axis=0)), 1e-300)
        self.rates = sorted(int(i) for i in np.argsort(-self.shares)[:MOST_RATES] if size[i] > 0)

    def parts(self, rows: np.ndarray) -> list[np.ndarray]:
        """The formula's and the residual's part, each of shape (rows, state)."""
        theta = np.tile(list(self.fit.model.values.values()), (len(rows), 1))
        values = self._function(np.hstack([rows, theta]))
        return np.split(np.where(np.isfinite(values), values, np.nan), 2, axis=1)

    def along(self, variable: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One variable over its range in the log, with the others at their medians; and the two parts there."""
        rows = np.tile(np.median(self.rows, axis=0), (STEPS, 1))
        rows[:, variable] = np.linspace(self.rows[:, variable].min(), self.rows[:, variable].max(), STEPS)
        given, learned = self.parts(rows)
        return rows[:, variable], given, learned

    def title(self, rate: int) -> str:
        system = self.fit.model.system
        n = len(system.coordinates)
        return f"force on {system.coordinates[rate - n]}" if 0 < n <= rate < 2 * n else f"rate of {system.state[rate]}"

    def figure(self, rate: int) -> Figure:
        """A column for each variable that matters most: the sum beside the formula, and the residual alone."""
        lines = [self.along(variable) for variable in range(len(self.names))]
        effects = np.array([np.ptp(np.nan_to_num(learned[:, rate])) for _, _, learned in lines])
        order = np.argsort(-effects, kind="stable")[:MOST_VARIABLES]
        chosen = [i for i in order if effects[i] > 1e-9 * effects.max()] or [1]
        several = len(chosen) > 1
        figure, grid = plots.figure(2, len(chosen), (9, 5.2), sharex="col") if several else plots.figure(1, 2, (9, 3.4))
        grid = grid.reshape(2, -1)
        for (whole, alone), i in zip(grid.T, chosen, strict=True):
            values, given, learned = lines[i][0], lines[i][1][:, rate], lines[i][2][:, rate]
            whole.plot(values, given, **plots.style("formula") | {"label": "formula's part"})
            whole.plot(values, given + learned, **plots.style("hybrid") | {"label": "formula + residual"})
            dots = {"color": plots.INK, "alpha": 0.3, "markeredgewidth": 0, "label": "residual along the log"}
            alone.plot(self.rows[:, i], self.learned[:, rate], ".", markersize=5 + 4 * (len(self.rows) < 200), **dots)
            alone.plot(values, learned, color=plots.CYCLE[2], linewidth=1.6, label="residual")
            for ax in [alone] if several else [whole, alone]:
                ax.set_xlabel(fit_words.label(self.names[i], self.fit.model.system, self.fit.runs))
        for ax in grid[1, 1:]:
            ax.sharey(grid[1, 0])
        grid[1, 0].autoscale()
        grid[0, 0].set_ylabel(self.title(rate))
        grid[1, 0].set_ylabel("the residual alone")
        plots.legend(figure)
        return figure

    def caption(self, rate: int) -> str:
        return (
            f"Along the log, the residual is {fit_words.percent(self.shares[rate])} of the whole {self.title(rate)}. "
            "Each line varies one variable and holds the others at their medians, where the log may never have been; "
            "the dots are states from the log."
        )
