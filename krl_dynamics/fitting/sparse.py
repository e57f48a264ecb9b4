"""A residual of a few usual terms, which needs less data than a network and holds farther from them."""

import re

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.base.terms import Term
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals.terms import POTENTIAL
from krl_dynamics.dynamics.residuals.terms import _bounded as bounded_names
from krl_dynamics.fitting.attribution import typical_samples
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.library import library
from krl_dynamics.fitting.relevance import WeightPrior
from krl_dynamics.fitting.term_search import TermSearch
from krl_dynamics.fitting.trial import Trial

MOST_OVERLAP = 5.0  # See `Overlap`.
REACH = 0.5  # The terms stop growing this share of a variable's fitted range beyond each end of it.


def with_found_terms(physics: Trial, ladder: Ladder, horizon: float) -> Trial | None:
    """The formula with the terms that it lacks as its residual; None if the data show none."""
    search = TermSearch(physics, library(physics), ladder, lambda text: None)
    try:
        written = search.run(horizon)
    except FitError:
        return None
    if not written.terms:
        return None
    trial, system = written.trial, physics.model.system
    values = dict(zip(trial.model.values, trial.theta[0].tolist(), strict=True))
    chosen = [search.candidates.index(term) for term in written.terms]
    if search.overlap.cancelling(chosen, written.coefficients) > MOST_OVERLAP:
        return None  # They draw a curve at the parameters' expense. A network draws it and leaves them their meaning.
    model = Model(system, "terms", terms=[_formulas(term, values) for term in written.terms])
    samples = typical_samples(trial, 5000)
    signals = [trial.model.equations.signal(name) for name in ("t", *bounded_names(system))]  # Never an empty list.
    seen = trial.evaluate(signals, samples, trial.states_at(samples, trial.points[samples]))[:, 1:]
    margin = REACH * np.ptp(seen, axis=0)
    weights = {
        "coefficients": written.coefficients,
        "low": seen.min(axis=0) - margin,
        "high": seen.max(axis=0) + margin,
    }
    theta = trial.theta[:, : len(model.values)].copy()
    return trial.but(model=model, theta=theta, weights=weights, prior=WeightPrior.around(weights))


def _formulas(term: Term, values: dict[str, float]) -> dict[str, str]:
    """A term by equation, with the fitted values of its further parameters written in."""
    formulas = {POTENTIAL: term.potential} if term.potential else dict(term.parts)
    for name in term.shape:
        formulas = {place: re.sub(rf"\b{name}\b", f"{values[name]:.3g}", text) for place, text in formulas.items()}
    return formulas
