"""How well the data determine the physical parameters, when errors are correlated and the formula is incomplete.

A standard error is the largest of three. The curvature of the fit, with errors counted by how many are independent.
A jackknife over parts of the record, if the errors are correlated. And the distance to where the parameter would lie
if the formula had the terms that it may lack, averaged over those by how well they fit.
"""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.base.parameter import Estimate
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.library import library
from krl_dynamics.fitting.objective import Objective
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.undetermined import undetermined
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.widening import Survey, reduced
from krl_dynamics.residual.identifiability import Curvature

GROUPS = 10
PRICE = 7.0  # In χ²: before the data are seen, a common term is missing about one time in 30.
LEFTOVER_SHAPES = 8.0  # A force that no few terms describe is as uncertain as this many independent numbers.


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The physical parameters' estimates, and the covariance of all shared unknowns in the order of `Layout`."""

    parameters: dict[str, Estimate]
    covariance: np.ndarray


def assess(trial: Trial, physics: Trial, ladder: Ladder) -> Uncertainty:
    """The uncertainty of a fitted trial. `physics` is the formula alone, which shows what no data could separate."""
    objective = ladder.objective(trial, trial.length)
    layout, count = objective.layout, objective.layout.physical
    covariance, fitted = _posterior(objective)
    variance, notes, doubts = np.diag(covariance)[:count], {}, np.zeros(0)
    if count:
        notes = undetermined(objective if physics is trial else ladder.objective(physics, physics.length))
        rival, doubts = _with_missing_terms(trial, ladder, fitted)
        variance = np.fmax(np.fmax(variance, rival), _jackknife(objective, ladder)[:count])
    values = layout.vector(trial)

    def estimate(i: int, name: str, unit: str) -> Estimate:
        value, error, note = float(values[i]), float(np.sqrt(variance[i])), notes.get(i, "")
        if not note and layout.initial[i] and covariance[i, i] ** 0.5 > max(abs(value), abs(layout.initial[i])):
            note = f"These data say almost nothing about {name}: its standard error exceeds its value."
        at_bound = value in (layout.lower[i], layout.upper[i])
        remark = f"It ended on its bound of {value:g}." if at_bound else ""
        if i in doubts:
            remark += " Most of its error is work that it does for a missing term: `explain` names that, and refits it."
        return Estimate(value, np.inf if note else error, not note, unit, False, at_bound, note or remark.strip())

    parameters = {}
    for index, (name, parameter) in enumerate(trial.model.system.parameters.items()):
        own = [estimate(i, name, parameter.unit) for i in np.flatnonzero(layout.owner == index)]
        if not own:
            parameters[name] = Estimate(parameter.value, 0.0, unit=parameter.unit, fixed=True)
        elif not parameter.per_run:
            parameters[name] = own[0]
        else:
            parameters[name] = Estimate(
                value=float(np.mean([item.value for item in own])),
                stderr=float(np.mean([item.stderr for item in own])),  # Their errors may well be common.
                identifiable=all(item.identifiable for item in own),
                unit=parameter.unit,
                at_bound=any(item.at_bound for item in own),
                note=next((item.note for item in own if item.note), ""),
                groups=dict(enumerate(own)),
            )
    return Uncertainty(parameters, covariance)


def covariance_of(trial: Trial, ladder: Ladder) -> np.ndarray:
    """The covariance of a trial's unknowns, in the order of `Layout`."""
    return _posterior(ladder.objective(trial, trial.length))[0]


def _posterior(objective: Objective) -> tuple[np.ndarray, float]:
    """The covariance, and how many of the weights the data have in effect set."""
    normal = objective.data_terms(objective.start)
    information = reduced(normal)[1]
    objective.add_priors(normal, objective.start)
    covariance = Curvature.of(reduced(normal)[1], 1e-15).inverse
    weights = np.sum(covariance * information, axis=1)[objective.layout.physical :]
    return covariance, float(np.clip(weights.sum(), 0, len(weights)))


def _jackknife(objective: Objective, ladder: Ladder) -> np.ndarray:
    """Variances from leaving out each tenth of the record in turn; zero if the errors are white.

    Counting independent errors is not enough where they ring as the system does, as after a random push.
    """
    trial, size = objective.trial, objective.layout.size
    if objective.independent.sum() > 0.8 * (objective.numbers.sum() - len(objective.start) + size):
        return np.zeros(size)
    if trial.length > (tenth := ladder.ranges.durations(trial.record).sum() / GROUPS):
        objective = ladder.objective(trial, tenth)
    groups = np.array_split(np.arange(len(objective.windows)), min(GROUPS, len(objective.windows)))
    whole = objective.data_terms(objective.start)
    objective.add_priors(whole, objective.start)
    slope, curvature = reduced(whole)
    shifts = []
    for group in groups:
        own_slope, own_curvature = reduced(objective.data_terms(objective.start, group))
        shifts.append(Curvature.of(curvature - own_curvature, 1e-12).inverse @ (slope - own_slope))
    variance = (len(groups) - 1) * np.var(shifts, axis=0)
    owner = objective.layout.owner  # A run's own parameter cannot do without that run.
    variance[np.flatnonzero(np.bincount(owner)[owner] > 1)] = 0
    return variance


def _with_missing_terms(trial: Trial, ladder: Ladder, fitted: float) -> tuple[np.ndarray | float, np.ndarray]:
    """Each parameter's mean squared distance from its value in rival formulas, and which are surely far from it.

    A parameter takes up whatever part of a missing force looks like its own effect: viscous friction does most of the
    work of quadratic drag. No data can show that part, but the rest of the force shows what it was a part of.

    Args:
        fitted: The χ² that the network has gained by following the noise.
    """
    if not trial.model.compilable:
        return 0.0, np.zeros(0)
    try:
        survey = Survey.of(trial, ladder, trial.model.system, library(trial))
    except FitError:
        return 0.0, np.zeros(0)
    subsets, kept = survey.subsets(PRICE), Layout(trial).physical
    leftover = min(subset.misfit for subset in subsets) - survey.count - fitted
    noise = 1 + max(leftover, 0) / LEFTOVER_SHAPES
    scores = np.array([subset.misfit / noise + subset.price for subset in subsets])
    chances = np.exp((scores.min() - scores) / 2)
    likely = np.argsort(scores)[:40]
    steps, variances = np.array(
        [np.array(survey.quadratic.solve(subsets[i].chosen))[:, :kept] for i in likely]
    ).swapaxes(0, 1)
    total = np.average(steps**2 + noise * variances, axis=0, weights=chances[likely])
    return total, np.flatnonzero(np.average(steps, axis=0, weights=chances[likely]) ** 2 > 0.9 * total)
