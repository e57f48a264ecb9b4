"""Where the parameters would lie if the formula had the terms that it may lack: Bayesian averaging over subsets.

A parameter takes up whatever part of a missing force looks like its own effect: viscous friction does most of the work
of quadratic drag. No data can show that part, but the rest of the force shows what it was a part of.
"""

from collections.abc import Sequence

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.base.terms import Term
from krl_dynamics.fitting.shooting.estimator import Estimator
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.unknowns import Layout
from krl_dynamics.fitting.terms.survey import USUAL_COLLINEARITY, TermSurvey, on_sensor
from krl_dynamics.residual.subsets import Subset

PRICE = 7.0  # In χ²: before the data are seen, a common term is missing about one time in 30.
LEFTOVER_SHAPES = 8.0  # A force that no few terms describe is as uncertain as this many independent numbers.


def averaged_over_subsets(
    iterate: Iterate, estimator: Estimator, terms: Sequence[Term], overfit: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean step from each physical unknown to its value among formulas with terms, and the variance about that.

    Args:
        overfit: The χ² that the iterate's residual has gained by following the noise.
    """
    layout, terms = Layout(iterate), [term for term in terms if not on_sensor(term)]  # A gain would redefine them.
    count, none = layout.physical, (np.zeros(layout.physical), np.zeros(layout.physical))
    try:
        found = TermSurvey.of(iterate, estimator, iterate.model.system, terms)
    except FitError:
        return none
    subsets = found.subsets(PRICE, 2 * USUAL_COLLINEARITY)
    if not subsets or not np.isfinite([subset.misfit for subset, _, _ in subsets]).all():
        return none
    values, wanted = layout.vector(iterate)[:count], np.array([step[:count] for _, step, _ in subsets])
    steps = np.clip(values + wanted, layout.lower[:count], layout.upper[:count]) - values
    variances = np.maximum([variance[:count] for _, _, variance in subsets], 1e-300)
    # A formula that needs a parameter beyond its bound fits that much worse. Far beyond, first order means nothing.
    with np.errstate(over="ignore"):
        misfits = [subset.misfit for subset, _, _ in subsets] + np.max((wanted - steps) ** 2 / variances, axis=1)
    reach = np.maximum(np.maximum(np.abs(values), np.abs(layout.initial)), 3 * np.sqrt(variances))
    misfits[(np.abs(wanted - steps) > reach).any(axis=1)] = np.inf
    # Terms that leave most of what could be explained are not the cause of it, and say nothing of the parameters.
    if not misfits.min() - found.floor - overfit <= max(subsets[0][0].misfit - misfits.min(), PRICE):
        return none
    noise = 1 + max(misfits.min() - found.survey.count - overfit, 0) / LEFTOVER_SHAPES
    scores = misfits / noise + [_price(subset, terms) for subset, _, _ in subsets]
    if not np.isfinite(scores.min()):
        return none
    chances = np.exp((scores.min() - scores) / 2)
    mean = np.average(steps, axis=0, weights=chances)
    squares = (steps - mean) ** 2 + noise * variances
    # An unlikely formula in which a parameter is all but free would swamp the mean, and leave a 95% interval alone.
    most = np.quantile(squares, 0.95, axis=0, weights=chances, method="inverted_cdf")
    return mean, np.average(np.minimum(squares, most), axis=0, weights=chances)


def _price(subset: Subset, terms: Sequence[Term]) -> float:
    """A named force is an idealisation, so beside it a finer detail of it is as likely as not."""
    chosen = [terms[i] for i in subset.chosen]
    families = {term.family for term in chosen} - {None}
    return subset.price - sum(PRICE + term.rarity for term in chosen if term.refines in families)
