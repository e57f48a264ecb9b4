"""Improving a batch of plans. Each is refined by iterative LQR, and one that cannot catch the best is replaced."""

from typing import NamedTuple

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.control.compiled import LANES
from krl_dynamics.control.planning.proposals import Guide, catch, propose
from krl_dynamics.control.planning.scan import Sweep, adopt, beats, scan

DRAWS = 2  # Batches of proposals in each round.
PATIENCE = 10.0  # A plan is kept while its recent progress would close its gap to the best in this many rounds.
DAMPING = 0.1
LEAST_DAMPING, MOST_DAMPING = 1e-6, 1e4


class Population(NamedTuple):
    """The plans, shape (row, field, lane), and for each its cost, its damping and its recent progress in a round."""

    plans: np.ndarray
    costs: np.ndarray
    damping: np.ndarray
    progress: np.ndarray


@jit
def improve(
    forward: Sweep,
    backward: Sweep,
    population: Population,
    first: np.ndarray,
    schedule: np.ndarray,
    guide: Guide,
    scale: float,
    rounds: int,
    best: int,
    moved: bool,
) -> int:
    """Improve the plans for some rounds, and return the lane of the best.

    Args:
        first: What the forward pass starts from.
        scale: The typical cost of a step.
        best: The lane that wins a tie.
        moved: Whether the state is new, so that every plan must first be followed from it.
    """
    plans, costs, damping, progress = population
    trial, stepped, sizes = np.empty_like(plans), np.empty_like(plans), np.zeros(LANES)
    chosen, retired = np.zeros(LANES, np.bool_), np.zeros(LANES, np.bool_)
    nothing, totals = np.zeros(len(backward.got) - plans.shape[1]), forward.got[0]
    if moved:
        scan(forward, first, sizes, schedule, plans, plans, False)
        for lane in range(LANES):
            costs[lane] = totals[lane]
    for _ in range(rounds):
        best = _best(costs, best)
        for lane in range(LANES):
            hopeless = PATIENCE * progress[lane] <= costs[lane] - costs[best] or progress[lane] < 1e-2 * scale
            retired[lane] = lane != best and hopeless
            if retired[lane]:
                costs[lane] = np.inf
        for count in range(DRAWS):
            if count % 2 and len(guide.anchor):
                catch(trial, guide)
            else:
                propose(trial, plans, best, retired, guide)
            scan(forward, first, sizes, schedule, trial, trial, False)
            for lane in range(LANES):
                chosen[lane] = retired[lane] and beats(totals[lane], costs[lane])
                if chosen[lane]:
                    costs[lane], damping[lane], progress[lane] = totals[lane], DAMPING, 0.0
                elif beats(totals[lane], costs[best]):
                    costs[best] = totals[lane]
                    _move(trial, lane, plans, best)
            adopt(plans, trial, chosen)

        for lane in range(LANES):
            sizes[lane] = damping[lane] * scale
        scan(backward, nothing, sizes, schedule, plans, stepped, True)
        _take_gains(plans, stepped, guide.limits.shape[1])
        before, lengths = costs.copy(), np.zeros(LANES)
        for length in (1.0, 0.3):
            sizes[:] = length
            scan(forward, first, sizes, schedule, stepped, trial, False)
            for lane in range(LANES):
                chosen[lane] = beats(totals[lane], costs[lane])
                if chosen[lane]:
                    costs[lane], lengths[lane] = totals[lane], length
            adopt(plans, trial, chosen)
        for lane in range(LANES):
            factor = 0.25 if lengths[lane] == 1 else 2.0 if lengths[lane] else 10.0
            damping[lane] = min(max(damping[lane] * factor, LEAST_DAMPING), MOST_DAMPING)
            progress[lane] = max(before[lane] - costs[lane], 0.5 * progress[lane])
    return _best(costs, best)


@jit
def _best(costs: np.ndarray, best: int) -> int:
    for lane in range(LANES):
        if beats(costs[lane], costs[best]):
            best = lane
    return best


@jit
def _take_gains(plans: np.ndarray, stepped: np.ndarray, m: int) -> None:
    """New gains leave a plan's cost as it is, so they are kept even where the step fails."""
    fields = plans.shape[1]
    for row in range(len(plans)):
        for field in range(fields - m * ((fields - 1 - 2 * m) // (m + 1)), fields):
            for lane in range(LANES):
                plans[row, field, lane] = stepped[row, field, lane]


@jit
def _move(source: np.ndarray, lane: int, target: np.ndarray, to: int) -> None:
    for row in range(len(source)):
        for field in range(source.shape[1]):
            target[row, field, to] = source[row, field, lane]
