"""How well the data determine the physical parameters, when errors are correlated and the formula is incomplete."""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.parameter import Estimate
from krl_dynamics.fitting.attribution import Attribution, in_chart
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.objective import Objective
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.residual.identifiability import Curvature
from krl_dynamics.residual.least_squares import Normal

FLAT = 1e-10
GROUPS = 10
# Common missing forces (dry friction, drag, a cubic spring) hide two to five times as much in a linear term as they
# leave beside it. This is the standard deviation of that ratio.
HIDDEN_SHARE = 2.5


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The physical parameters' estimates, and the covariance of all shared unknowns in the order of `Layout`."""

    parameters: dict[str, Estimate]
    covariance: np.ndarray


def assess(trial: Trial, physics: Trial, ladder: Ladder) -> Uncertainty:
    """The uncertainty of a fitted trial. `physics` is the formula alone, which shows what no data could separate."""
    objective = ladder.objective(trial, trial.length)
    layout, count = objective.layout, objective.layout.physical
    normal = objective.data_terms(objective.start)
    if physics is trial:
        notes = _undetermined(objective, normal)
    else:
        bare = ladder.objective(physics, physics.length)
        notes = _undetermined(bare, bare.data_terms(bare.start))
    objective.add_priors(normal, objective.start)
    covariance = Curvature.of(_reduced(normal)[1], 1e-15).inverse
    variance = np.diag(covariance)[:count].copy()
    if count and objective.independent.sum() < 0.5 * objective.numbers.sum():
        variance = np.maximum(variance, _jackknife(trial, ladder)[:count])
    if objective.attribution is not None:
        variance += _ambiguity(objective.attribution) ** 2
    values = layout.vector(trial)

    def estimate(i: int, unit: str) -> Estimate:
        value, error, note = float(values[i]), float(np.sqrt(variance[i])), notes.get(i, "")
        if not note and layout.initial[i] and error > max(abs(value), abs(layout.initial[i])):
            note = "These data say almost nothing about it: its standard error exceeds its value."
        at_bound = value in (layout.lower[i], layout.upper[i])
        bound = f"It ended on its bound of {value:g}." if at_bound else ""
        return Estimate(value, np.inf if note else error, not note, unit, False, at_bound, note or bound)

    parameters = {}
    for index, (name, parameter) in enumerate(trial.model.system.parameters.items()):
        own = [estimate(i, parameter.unit) for i in np.flatnonzero(layout.owner == index)]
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


def _reduced(normal: Normal) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and curvature of the shared unknowns when the windows' starts are free to follow them."""
    assert normal.local_curvature is not None and normal.coupling is not None and normal.local_gradient is not None
    diagonal = np.einsum("wii->wi", normal.local_curvature)
    return normal.reduced(np.where(diagonal > 1e-200, 1e-14 * diagonal, 1.0))[:2]


def _undetermined(objective: Objective, normal: Normal) -> dict[int, str]:
    layout, trial = objective.layout, objective.trial
    curvature = _reduced(normal)[1]
    absorbed = np.diag(curvature) < FLAT * np.diag(normal.curvature)
    curvature[absorbed] = curvature[:, absorbed] = 0
    names = [list(trial.model.system.parameters)[i] for i in layout.owner]
    ladder_cost = objective.variances(objective.start)

    def same(values: np.ndarray) -> bool:
        return bool(
            np.allclose(objective.variances(np.r_[values, objective.start[layout.size :]]), ladder_cost, 1e-3, 0)
        )

    return Curvature.of(curvature, FLAT).notes(names, layout.vector(trial), same)


def _jackknife(trial: Trial, ladder: Ladder) -> np.ndarray:
    """Variances from leaving out each tenth of the record in turn, which assumes nothing about the errors within it."""
    objective = ladder.objective(trial, min(trial.length, ladder.ranges.durations(trial.record).sum() / GROUPS))
    groups = np.array_split(np.arange(len(objective.windows)), min(GROUPS, len(objective.windows)))
    whole = objective.data_terms(objective.start)
    objective.add_priors(whole, objective.start)
    slope, curvature = _reduced(whole)
    shifts = []
    for group in groups:
        own_slope, own_curvature = _reduced(objective.data_terms(objective.start, group))
        shifts.append(Curvature.of(curvature - own_curvature, 1e-12).inverse @ (slope - own_slope))
    variance = (len(groups) - 1) * np.var(shifts, axis=0)
    owner = objective.layout.owner  # A run's own parameter cannot do without that run.
    variance[: len(owner)][np.bincount(owner)[owner] > 1] = 0
    return variance


def _ambiguity(attribution: Attribution) -> np.ndarray:
    """How much of each parameter may belong to the missing force instead.

    The residual is split into a function of each variable. A part can have lent to a parameter only so far as the
    parameter's effect is a function of that variable too: friction can pass for viscosity, but not for stiffness.
    """
    trial, samples = attribution.trial, attribution.samples
    equations, points = trial.model.equations, trial.points[samples]
    learned = trial.evaluate(in_chart(equations, equations.residual), samples, points) / attribution.scale
    columns = [*points.T, *trial.record.inputs[samples, 0].T]
    for i, name in enumerate(trial.model.system.state):
        columns[i] = (
            np.angle(np.exp(1j * (columns[i] - np.median(columns[i]))))
            if name in equations.system.angles
            else columns[i]
        )
    bases = [_hats(column) for column in columns if np.ptp(column) > 0]
    if not bases:
        return np.zeros(attribution.layout.physical)
    joined = np.hstack(bases)
    terms = np.linalg.solve(joined.T @ joined + 1e-3 * np.eye(joined.shape[1]), joined.T @ learned)
    parts = np.split(terms, np.cumsum([basis.shape[1] for basis in bases])[:-1])
    sizes = np.array([np.linalg.norm(part, axis=0) for part in parts])  # (variables, state)

    directions = attribution.directions
    result = np.zeros(directions.shape[1])
    for j, direction in enumerate(directions.T):
        others = np.delete(directions, j, axis=1)
        others = others / (np.linalg.norm(others, axis=0) + 1e-300)
        own = (direction - others @ np.linalg.lstsq(others, direction, rcond=1e-6)[0]).reshape(learned.shape)
        if (norm := np.sum(own**2)) > 1e-200:
            chance = np.array([basis.shape[1] / len(samples) * np.sum(own**2, axis=0) for basis in bases])
            overlap = np.maximum(np.array([np.sum((basis.T @ own) ** 2, axis=0) for basis in bases]) - chance, 0)
            result[j] = HIDDEN_SHARE * np.sqrt(np.sum(sizes**2 * overlap)) / norm
    return result


def _hats(values: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the piecewise-linear functions of a variable that have no mean."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, 9)))
    hats = np.column_stack([np.interp(values, knots, row) for row in np.eye(len(knots))])
    basis, strengths, _ = np.linalg.svd(hats - hats.mean(axis=0), full_matrices=False)
    return basis[:, strengths > 1e-6 * strengths[0]]
