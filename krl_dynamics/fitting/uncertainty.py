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
from krl_dynamics.fitting.widening import reduced, survey_of
from krl_dynamics.residual.identifiability import Curvature

GROUPS = 10
PRICE = 7.0  # In χ²: before the data are seen, a common term is missing about one time in 30.
LEFTOVER_SHAPES = 8.0  # A force that no few terms describe is as uncertain as this many independent numbers.


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The physical parameters' estimates, and the covariance of all shared unknowns in the order of `Layout`."""

    parameters: dict[str, Estimate]
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class Posterior:
    """What the curvature of a fit says of its unknowns."""

    covariance: np.ndarray  # In the order of `Layout`.
    fitted: float  # How many of the weights the data have in effect set.
    optimism: float  # How many times the variance of new errors exceeds that of the fitted ones.

    @classmethod
    def of(cls, objective: Objective) -> "Posterior":
        normal = objective.data_terms(objective.start)
        information = reduced(normal)[1]
        objective.add_priors(normal, objective.start)
        covariance = Curvature.of(reduced(normal)[1], 1e-15).inverse
        shares = np.sum(covariance * information, axis=1)
        optimism = 1 / float(np.clip(1 - shares.sum() / objective.independent.sum(), 0.25, 1))
        weights = shares[objective.layout.physical :]
        return cls(optimism * covariance, float(np.clip(weights.sum(), 0, len(weights))), optimism)


def assess(trial: Trial, physics: Trial, ladder: Ladder) -> Uncertainty:
    """The uncertainty of a fitted trial. `physics` is the formula alone, which shows what no data could separate."""
    objective = ladder.objective(trial, trial.length)
    layout, count = objective.layout, objective.layout.physical
    posterior = Posterior.of(objective)
    covariance = posterior.covariance
    variance, notes, doubts = np.diag(covariance)[:count], {}, np.zeros(0)
    if count:
        notes = undetermined(objective if physics is trial else ladder.objective(physics, physics.length))
        rival, doubts = _with_missing_terms(trial, ladder, posterior.fitted)
        variance = np.fmax(np.fmax(variance, rival), jackknife(objective, ladder)[:count])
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
        own = [estimate(i, name, parameter.unit) for i in np.flatnonzero(layout.owner == index).tolist()]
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


def jackknife(objective: Objective, ladder: Ladder) -> np.ndarray:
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
        survey = survey_of(trial, ladder, trial.model.system, library(trial))
    except FitError:
        return 0.0, np.zeros(0)
    subsets, layout = survey.subsets(PRICE), Layout(trial)
    if not np.isfinite([subset.misfit for subset in subsets]).all():
        return 0.0, np.zeros(0)
    values, lower, upper = (array[: layout.physical] for array in (layout.vector(trial), layout.lower, layout.upper))
    solved = np.array([np.array(survey.solve(subset.chosen))[:, : layout.physical] for subset in subsets])
    steps, variances = solved[:, 0], np.maximum(solved[:, 1], 0)
    allowed = np.clip(values + steps, lower, upper) - values
    # A rival that needs a parameter beyond its bound fits that much worse.
    misfits = [subset.misfit for subset in subsets] + np.max((steps - allowed) ** 2 / (variances + 1e-300), axis=1)
    noise = 1 + max(misfits.min() - survey.count - fitted, 0) / LEFTOVER_SHAPES
    scores = misfits / noise + [subset.price for subset in subsets]
    squares, chances = allowed**2 + noise * variances, np.exp((scores.min() - scores) / 2)
    # An unlikely rival in which a parameter is all but free would swamp the mean, and yet leave a 95% interval alone.
    most = np.quantile(squares, 0.95, axis=0, weights=chances, method="inverted_cdf")
    total = np.average(np.minimum(squares, most), axis=0, weights=chances)
    return total, np.flatnonzero(np.average(allowed, axis=0, weights=chances) ** 2 > 0.9 * total)
