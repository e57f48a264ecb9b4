"""A trial with terms added to its formula, and what any few of many terms would do to its fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from krl_dynamics.base.terms import Term, added
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.relevance import WeightPrior
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.physics.system import System
from krl_dynamics.residual.least_squares import Normal
from krl_dynamics.residual.subsets import Survey


def with_terms(system: System, terms: Sequence[Term]) -> System:
    """The system with terms whose coefficients are zero. One that has a potential goes into the energy."""
    fields = system.to_dict()
    table = fields.setdefault("forces" if system.mechanical else "rates", {})
    for equation in dict.fromkeys(name for term in terms if not term.potential for name in term.parts):
        own = [term.written(equation) for term in terms if equation in term.parts and not term.potential]
        table[equation] = added(table.get(equation, ""), own)
    if system.mechanical:
        sign = "-" * (system.form == "lagrangian")
        energies = [f"{sign}{term.symbol}*{term.potential}" for term in terms if term.potential]
        fields[system.form] = added(fields[system.form], energies)
    fields["parameters"] |= {name: shape for term in terms for name, shape in term.shape.items()}
    fields["parameters"] |= {term.symbol: 0.0 for term in terms}
    return System(**fields)


def moved_to(trial: Trial, model: Model, values: Mapping[str, Any] | None = None) -> Trial:
    """The trial with another model. Parameters and weights keep their values by name, unless `values` has others."""
    known = {**model.values, **dict(zip(trial.model.values, trial.theta.T, strict=True)), **(values or {})}
    theta = np.zeros((len(trial.theta), len(model.values)))
    for i, name in enumerate(model.values):
        theta[:, i] = known[name]
    weights = {name: trial.weights[name] for name in model.weights()}
    return trial.but(model=model, theta=theta, weights=weights, prior=WeightPrior.around(weights), formula=None)


def widened(trial: Trial, system: System, terms: Sequence[Term]) -> Trial:
    """The same motion, with every one of the terms in the formula."""
    model = trial.model
    return moved_to(
        trial, Model(with_terms(system, terms), model.structure, model.hidden, sees=model.sees, terms=model.terms)
    )


def reduced(normal: Normal) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and curvature of the shared unknowns when the windows' starts are free to follow them."""
    assert normal.local_curvature is not None
    diagonal = np.einsum("wii->wi", normal.local_curvature)
    return normal.reduced(np.where(diagonal > 1e-200, 1e-14 * diagonal, 1.0))[:2]


def survey_of(trial: Trial, ladder: Ladder, system: System, terms: Sequence[Term]) -> Survey:
    """The χ² of a formula with any of some terms and no network, to first order about a fitted trial.

    The trial has a network beside the formula, or some of the terms. It follows the data, and so does any model
    worth having, so first order is enough to rank them. The first unknowns are those of the formula's own `Layout`.
    """
    model, wide = trial.model, widened(trial, system, terms)
    objective = ladder.objective(wide, trial.length)
    layout, values = objective.layout, objective.layout.vector(wide)
    normal = objective.data_terms(objective.start)
    slope, curvature = reduced(normal)
    # What the starts can do by themselves is no effect, though round-off leaves a trace of it.
    idle = ~(np.diag(curvature) > 1e-11 * np.diag(normal.curvature))
    slope[idle] = curvature[idle] = curvature[:, idle] = 0
    kept, count = layout.physical - len(terms), float(objective.independent.sum())
    removed = np.zeros(layout.size, bool)
    removed[kept : layout.physical] = True
    for name, place in layout.slices.items():  # A residual is proportional to its last layer, gain or coefficients.
        last = name.endswith(f".{len(model.hidden)}") and not name.startswith("damping")
        removed[place] = last or name in ("gain", "coefficients")
    return Survey.about(terms, count, slope, curvature, kept, -values * removed)
