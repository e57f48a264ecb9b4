"""Parameters that set a dead time. They move the pieces of the grid, which the sensitivities along it cannot show."""

from collections.abc import Callable

import numpy as np

from krl_dynamics.base import graph
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.unknowns import Layout

NUDGE = 1e-4  # Of the time between samples: the difference that gives the derivative.


def nudged(iterate: Iterate, layout: Layout) -> list[tuple[int, float, Iterate]]:
    """For each such parameter: its column, a small change in it, and the iterate with that change."""
    result = []
    for column, sample in _samples(iterate, layout).items():
        theta = iterate.theta.copy()
        theta[:, layout.unknowns[0][column]] += NUDGE * sample
        result.append((column, NUDGE * sample, iterate.but(theta=theta)))
    return result


def searched(iterate: Iterate, layout: Layout, cost: Callable[[np.ndarray], float], unknowns: np.ndarray) -> np.ndarray:
    """The unknowns after a search along each dead time, in steps that double from half a sample.

    A filter forgets an error in a few samples. Its cost is then a staircase with a level tread at each whole sample,
    on which Gauss–Newton would stop.
    """
    for column, sample in _samples(iterate, layout).items():
        places, least = np.unique(layout.columns[:, column]), cost(unknowns)
        for step in (sample / 2, -sample / 2):
            while True:
                trial = unknowns.copy()
                trial[places] = np.clip(trial[places] + step, layout.lower[places], layout.upper[places])
                if not (lower := cost(trial)) < least:
                    break
                unknowns, least, step = trial, lower, 2 * step
    return unknowns


def _samples(iterate: Iterate, layout: Layout) -> dict[int, float]:
    """By each such parameter's column, the change in it that lengthens or shortens a dead time by one sample."""
    equations, changes = iterate.model.equations, {}
    durations = [delay.duration for delay in equations.delays]
    for column, i in enumerate(layout.unknowns[0] if durations else ()):
        slopes = graph.Program(equations.theta, [graph.gradient(node, [equations.theta[i]])[0] for node in durations])
        if slope := float(np.abs(slopes(*iterate.theta[0])).max()):
            changes[column] = iterate.record.interval / slope
    return changes
