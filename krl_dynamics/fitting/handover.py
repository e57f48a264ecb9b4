"""Moving a hybrid's parameters, with the network taking over the work that they give up."""

import copy
from dataclasses import dataclass

import numpy as np

from krl_dynamics.fitting.attribution import in_chart, typical_samples, with_slopes
from krl_dynamics.fitting.objective import Objective
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.residual.least_squares import Normal, Problem, levenberg_marquardt

LOSS = 12.0  # The most that the χ² may rise. The network's structure may not be able to take the work over.
WORSE = 1.25  # Nor may a mean squared error grow more than this, however few the independent errors are.


def handed_over(objective: Objective, step: np.ndarray) -> Trial | None:
    """The objective's trial with its physical unknowns moved by `step`, if it then fits as well; else None."""
    layout, count = objective.layout, objective.layout.physical
    start, lower, upper = objective.start.copy(), objective.lower.copy(), objective.upper.copy()
    start[:count] = lower[:count] = upper[:count] = np.clip(start[:count] + step, lower[:count], upper[:count])
    # A free run with the new values alone would lose the data, so the rates are matched first.
    shared, match = slice(layout.size), _SameRates.of(objective.trial, layout)
    with np.errstate(all="ignore"):
        start[shared] = _descend(match, start[shared], lower[shared], upper[shared], objective, 60)
        free = copy.copy(objective)
        free.attribution, free.centre = None, start  # Both would pull the work back to the parameters.
        unknowns = _descend(free, start, lower, upper, objective, 15)
        ratios = objective.variances(unknowns) / objective.variances(objective.start)
        alike = objective.independent @ np.log(ratios) < max(LOSS, 0.01 * objective.independent.sum())
    return objective.split(unknowns)[0] if alike and (ratios < WORSE).all() else None


def _descend(
    problem: Problem, start: np.ndarray, lower: np.ndarray, upper: np.ndarray, objective: Objective, steps: int
) -> np.ndarray:
    return levenberg_marquardt(
        problem, start, lower, upper, max_iterations=steps, tolerance=1e-3, metric=objective.metric
    ).unknowns


@dataclass(frozen=True, eq=False)
class _SameRates:
    trial: Trial
    layout: Layout
    samples: np.ndarray
    wanted: np.ndarray

    @classmethod
    def of(cls, trial: Trial, layout: Layout) -> "_SameRates":
        equations, samples = trial.model.equations, typical_samples(trial, 300)
        return cls(
            trial,
            layout,
            samples,
            trial.evaluate(in_chart(equations, equations.rates, True), samples, trial.points[samples]),
        )

    def cost(self, unknowns: np.ndarray) -> float:
        return self.linearize(unknowns).cost

    def linearize(self, unknowns: np.ndarray) -> Normal:
        trial, equations = self.layout.assign(self.trial, unknowns), self.trial.model.equations
        nodes, scale = in_chart(equations, equations.rates, True), np.linalg.norm(self.wanted, axis=0) + 1e-150
        rates, slopes = with_slopes(trial, self.layout, nodes, self.samples, trial.points[self.samples])
        errors, jacobian = ((rates - self.wanted) / scale).ravel(), (slopes / scale[:, None]).reshape(rates.size, -1)
        return Normal(float(errors @ errors) / 2, errors @ jacobian, jacobian.T @ jacobian)
