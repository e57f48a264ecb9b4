"""How well the data determine the physical parameters, when errors are correlated and the formula is incomplete.

A standard error is the largest of three: the curvature of the fit, with errors counted by how many are independent; a
jackknife over parts of the record, if the errors are correlated; and the spread among rival formulas. The distance to
those rivals is added to it. Where they agree and fit, the hybrid is moved to their values.
"""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.base.parameter import Estimate
from krl_dynamics.fitting.handover import handed_over
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.objective import Objective
from krl_dynamics.fitting.resampling import Resampling
from krl_dynamics.fitting.rivals import Rivals
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.undetermined import undetermined
from krl_dynamics.fitting.widening import moved_to, reduced
from krl_dynamics.residual.identifiability import Curvature

SURE = 2.0  # A parameter is moved if the rivals' mean is this many of their deviations away.


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The physical parameters' estimates, and the covariance of all shared unknowns in the order of `Layout`."""

    trial: Trial  # As it was fitted, or with work moved from its parameters to its network.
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
    covariance, fitted = posterior.covariance, layout.vector(trial)[:count]
    variance, notes, doubts = np.diag(covariance)[:count], {}, np.zeros(count, bool)
    if count:
        rivals = Rivals.of(trial, ladder, posterior.fitted)
        variance = np.fmax(np.fmax(variance, rivals.variance), Resampling.of(objective, ladder).jackknife()[:count])
        doubts, sure, left = rivals.step**2 > rivals.variance, rivals.step**2 > SURE**2 * rivals.variance, rivals.step
        if sure.any() and rivals.close and trial.model.features and (moved := handed_over(objective, sure * left)):
            trial, left = moved, np.where(sure, rivals.distrust, 1) * left
            covariance = Posterior.of(ladder.objective(trial, trial.length)).covariance
        variance = variance + left**2
        notes = undetermined(objective if physics is trial else _formula_alone(trial, physics, ladder))
    values = layout.vector(trial)

    def estimate(i: int, name: str, unit: str) -> Estimate:
        value, error, note = float(values[i]), float(np.sqrt(variance[i])), notes.get(i, "")
        if not note and layout.initial[i] and covariance[i, i] ** 0.5 > max(abs(value), abs(layout.initial[i])):
            note = f"These data say almost nothing about {name}: its standard error exceeds its value."
        at_bound = value in (layout.lower[i], layout.upper[i])
        remark = f"It ended on its bound of {value:g}." if at_bound else ""
        if doubts[i] and value != fitted[i]:
            remark += (
                f" Standing in for a missing term as well, it would be {fitted[i]:.4g}; `explain` names that term."
            )
        elif doubts[i]:
            remark += " It may partly stand in for a missing term, hence its wide error; `explain` looks for that term."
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
    return Uncertainty(trial, parameters, covariance)


def _formula_alone(trial: Trial, physics: Trial, ladder: Ladder) -> Objective:
    """The formula at the hybrid's values, so that a combination is quoted as the hybrid has it."""
    try:
        return ladder.objective(moved_to(trial, physics.model), min(physics.length, 12 * ladder.timescale))
    except FitError:
        return ladder.objective(physics, physics.length)
