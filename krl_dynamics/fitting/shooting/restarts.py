"""Calibrating the formula: from the user's values, and from others where there may be several minima."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting.data.windows import thinned
from krl_dynamics.fitting.shooting.estimator import GROWTH, ROUND, SHORTEST, Estimator, window_errors
from krl_dynamics.fitting.shooting.gradient_matching import scattered
from krl_dynamics.fitting.shooting.initial_states import is_hidden
from krl_dynamics.fitting.shooting.iterate import FREE, Iterate
from krl_dynamics.fitting.shooting.objective import correlation_lengths
from krl_dynamics.fitting.shooting.unknowns import Layout

POOR = 0.3  # A misfit that may be a false minimum's even with every state measured.
SCREENED = 8  # Values tried for each start.
TIE = 6.0  # In χ²: two minima this close fit equally well.


def calibrated(
    estimator: Estimator,
    given: Iterate,
    opening: Iterate,
    starts: int,
    seed: int,
    each: Callable[[Callable, list], list],
) -> tuple[Iterate, list[Iterate]]:
    """The formula's least output error, and the other fits that are as good.

    Among those that tie, the one nearest to the user's values is taken. `each` maps a function over argument tuples.
    """
    best, layout = _fit(estimator, opening, opening.length) or opening, Layout(given)
    # Unmeasured states allow several minima, and so do samples too far apart to tell a motion from its alias.
    coarse = estimator.timescale < 1.5 * given.record.interval
    if not layout.size or not (is_hidden(given) or coarse or best.misfit > POOR):
        return best, []
    generator = np.random.default_rng(seed)
    # Where measurements give the starts, many values can be tried unfitted for the price of one fit.
    tries = scattered(given, (starts - 1) * (1 if is_hidden(given) else SCREENED), generator)
    if len(tries) >= starts:
        tries = sorted(tries, key=partial(_first_error, estimator))[: starts - 1]
    tries.insert(0, given)
    tries += _swapped(best, given)[: starts // 2]
    # All are compared on windows of a few periods, and only the distinct ones that do well go on to longer windows.
    middle = min(GROWTH**2 * SHORTEST * estimator.timescale, estimator.longest)
    jobs = [
        (estimator, start, middle / GROWTH ** (1 + (coarse or i % 2)), middle) for i, start in enumerate([best, *tries])
    ]
    found = [fit for fit in each(_begun, jobs) if fit]
    hopeful = [fit for fit in found if fit.misfit < 1.1 * min(other.misfit for other in found)]
    distinct = [
        fit for i, fit in enumerate(hopeful) if not any(_same(fit, other) for other in [*found[:1], *hopeful[:i]])
    ]
    fits = [best, *filter(None, each(_fit, [(estimator, fit, middle) for fit in distinct]))]
    longest = max(fit.length for fit in fits)
    fits = [fit for fit in fits if fit.length >= longest / 2]
    least = min(fits, key=lambda fit: fit.misfit)
    count = independent_errors(estimator, least)
    ties = [fit for fit in fits if 2 * count * np.log(fit.misfit / least.misfit) < TIE]

    def distance(fit: Iterate) -> float:
        scale = np.where(layout.initial != 0, 0.1 * np.abs(layout.initial), np.inf)
        return float(np.sum((np.arcsinh(layout.vector(fit) / scale) - np.arcsinh(layout.initial / scale)) ** 2))

    best, *others = sorted(ties, key=distance)
    return best, others


def independent_errors(estimator: Estimator, iterate: Iterate) -> float:
    """How many independent errors those of an iterate's free runs are worth."""
    windows = estimator.windows(iterate, iterate.length)
    errors = iterate.simulate(windows, iterate.points[windows.first]).errors
    measured = np.isfinite(iterate.record.y[windows.samples()])
    return float(np.sum(measured.sum(axis=0) / correlation_lengths(np.nan_to_num(errors), measured)))


def _fit(estimator: Estimator, iterate: Iterate, first: float) -> Iterate | None:
    try:
        return estimator.fit(iterate, first)
    except FitError:
        return None


def _first_error(estimator: Estimator, iterate: Iterate) -> float:
    windows = thinned(estimator.windows(iterate, SHORTEST * estimator.timescale), 500)
    iterate = iterate.but(step=iterate.step.halved())
    errors = window_errors(iterate, iterate.simulate(windows, estimator.starts(iterate, windows, FREE)))
    return float(np.fmin(errors, 1).mean())


def _begun(estimator: Estimator, iterate: Iterate, first: float, last: float) -> Iterate | None:
    try:
        return estimator.stage(estimator.stage(iterate, first, 2 * ROUND), last)
    except FitError:
        return None


def _same(one: Iterate, other: Iterate) -> bool:
    return bool(np.allclose(one.theta, other.theta, rtol=0.03, atol=0))


def _swapped(best: Iterate, given: Iterate) -> list[Iterate]:
    """Starts with two of the values exchanged, since rates in a chain often can be. The closest pairs come first."""
    layout, starts = Layout(given), []
    values = layout.vector(best)
    pairs = [pair for pair in combinations(range(layout.size), 2) if np.prod(values[list(pair)]) > 0]
    for i, j in sorted(pairs, key=lambda pair: abs(np.log(values[pair[0]] / values[pair[1]]))):
        other = values.copy()
        other[[i, j]] = values[[j, i]]
        if ((other >= layout.lower) & (other <= layout.upper)).all():
            starts.append(layout.assign(given, other))
    return starts
