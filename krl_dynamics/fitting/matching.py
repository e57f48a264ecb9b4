"""Starting values for the parameters, from the formula's match to smoothed derivatives."""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.fitting.attribution import formula_rates, with_slopes
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.starts import smoothed_points
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import Windows, some_of
from krl_dynamics.residual.least_squares import Normal, levenberg_marquardt

POINTS = 500
ATTEMPTS = 12


def scattered(trial: Trial, generator: np.random.Generator) -> Trial:
    """The trial with its free parameters drawn widely about their values. A zero may be an offset in the data."""
    layout = Layout(trial)
    vector, values = layout.vector(trial), layout.initial
    levels = np.r_[0.0, np.nanmean(trial.record.y, axis=0)]
    offsets = np.where(layout.lower[: layout.physical] < 0, generator.choice(levels, len(values)), 0)
    vector[: layout.physical] = np.where(values != 0, values * np.exp(generator.normal(0, 1.2, len(values))), offsets)
    inside = (vector >= layout.lower) & (vector <= layout.upper)
    return layout.assign(trial, np.where(inside, vector, layout.vector(trial)))


def matched(trial: Trial, ladder: Ladder) -> Trial | None:
    """Parameters that need no simulation, and so no good guess; None if some state is not measured."""
    layout, samples = Layout(trial), np.sort(some_of(ladder.ranges.samples(), POINTS))
    owner = np.searchsorted(ladder.ranges.first, samples, side="right") - 1
    bounds = Windows(ladder.ranges.first[owner], ladder.ranges.last[owner])
    points, rates = smoothed_points(trial, ladder.smoother, samples, bounds)
    known = np.isfinite(points + rates).all(axis=1)
    if not layout.size or known.sum() < 3:
        return None
    problem = _Match(trial, layout, samples[known], points[known], rates[known])
    generator, best = np.random.default_rng(0), None
    for attempt in range(ATTEMPTS):
        start = layout.vector(scattered(trial, generator) if attempt else trial)
        solution = levenberg_marquardt(problem, start, layout.lower, layout.upper, max_iterations=60, tolerance=1e-4)
        # The user's own start is kept unless another is clearly better, since equivalent minima are common.
        if np.isfinite(solution.cost) and (best is None or solution.cost < 0.9 * best.cost):
            best = solution
        if best is not None and best.cost < 0.05**2:
            break
    return None if best is None else layout.assign(trial, best.unknowns)


@dataclass(frozen=True, eq=False)
class _Match:
    trial: Trial
    layout: Layout
    samples: np.ndarray
    points: np.ndarray
    rates: np.ndarray

    def cost(self, unknowns: np.ndarray) -> float:
        return self.linearize(unknowns).cost

    def linearize(self, unknowns: np.ndarray) -> Normal:
        trial = self.layout.assign(self.trial, unknowns)
        values, slopes = with_slopes(
            trial, self.layout, formula_rates(trial.model.equations), self.samples, self.points
        )
        moving = slice(len(trial.model.system.coordinates), None)  # A coordinate's rate is its velocity in any model.
        wanted = self.rates[:, moving]
        scale = np.sqrt(np.sum(wanted**2, axis=0) * wanted.shape[1]) + 1e-150
        with np.errstate(all="ignore"):
            errors = ((values[:, moving] - wanted) / scale).ravel()
            jacobian = (slopes[:, moving] / scale[:, None]).reshape(len(errors), -1)
            return Normal(float(errors @ errors) / 2, errors @ jacobian, jacobian.T @ jacobian)
