"""New plans to try: fresh ones, and changes to the best so far."""

import math
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.control.compiled import LANES
from krl_dynamics.control.randomness import uniform


class Guide(NamedTuple):
    """What proposals are made from."""

    limits: np.ndarray  # (3, input): each input's least, resting and greatest value.
    anchor: np.ndarray  # (field,): a row that regulates the state to the task's state of rest; empty without one.
    spread: np.ndarray  # (state,): the scale of each part of the state, negated for an angle.
    streams: np.ndarray


@jit
def propose(trial: np.ndarray, plans: np.ndarray, best: int, fresh: np.ndarray, guide: Guide) -> None:
    """Fill `trial` with a fresh plan in each lane that `fresh` marks, and a changed best plan in each other lane."""
    limits, streams = guide.limits, guide.streams
    rows, fields, m = len(plans), plans.shape[1], limits.shape[1]
    at_u = (fields - 1 - 2 * m) // (m + 1) + 1
    for row in range(rows):
        for field in range(fields):
            value = plans[row, field, best]
            for lane in range(LANES):
                trial[row, field, lane] = value
    for lane in range(LANES):
        kind, start = uniform(streams, 0), int(rows * uniform(streams, 0) ** 2)
        if fresh[lane]:
            for i in range(m):
                _swing(trial, lane, at_u, i, 0 if kind < 0.6 else start, limits, streams)
        elif kind < 0.4:
            _retime(trial, lane, start, uniform(streams, 0) < 0.6)
        else:
            i, length = int(m * uniform(streams, 0)), 1 + int(rows / 5 * uniform(streams, 0) ** 2)
            _hold(trial, lane, at_u, i, m, start, start + length, limits[int(3 * uniform(streams, 0)), i])


@jit
def catch(trial: np.ndarray, guide: Guide) -> None:
    """Hand each plan over to the anchor a little before it comes nearest to it, within some first part of the plan.

    An open-loop plan falls away from an unstable goal, and refinement cannot see past the fall.
    """
    rows = len(trial)
    for lane in range(LANES):
        least, nearest = np.inf, 0
        for row in range(int(rows * min(1.3 * uniform(guide.streams, 0), 1.0))):
            distance = 0.0
            for i in range(len(guide.spread)):
                gap = trial[row, i, lane] - guide.anchor[i]
                if guide.spread[i] < 0:
                    gap -= math.tau * math.floor(gap / math.tau + 0.5)
                distance += (gap / guide.spread[i]) ** 2
            if distance < least:
                least, nearest = distance, row
        for row in range(max(nearest - int(rows / 6 * uniform(guide.streams, 0)), 0), rows):
            for field in range(len(guide.anchor)):
                trial[row, field, lane] = guide.anchor[field]


@jit
def _swing(
    trial: np.ndarray, lane: int, at_u: int, i: int, start: int, limits: np.ndarray, streams: np.ndarray
) -> None:
    """Push one way and then the other at an uneven beat, as pumps energy into whatever can swing."""
    rows = len(trial)
    beat = rows / 24 * 10 ** uniform(streams, 0)
    strength = 1.0 if uniform(streams, 0) < 0.7 else uniform(streams, 0) ** 2
    side, length = 2 * int(2 * uniform(streams, 0)), beat * uniform(streams, 0)
    while start < rows:
        end, value = start + 1 + int(length), limits[1, i] + strength * (limits[side, i] - limits[1, i])
        _hold(trial, lane, at_u, i, limits.shape[1], start, end, value)
        start, side, length = end, 2 - side, beat * (0.7 + 0.6 * uniform(streams, 0))


@jit
def _hold(trial: np.ndarray, lane: int, at_u: int, i: int, m: int, start: int, end: int, value: float) -> None:
    """Hold one input at a value for some rows, with no feedback."""
    n = at_u - 1
    for row in range(start, min(end, len(trial))):
        trial[row, at_u + i, lane] = value
        for j in range(n):
            trial[row, at_u + 2 * m + i * n + j, lane] = 0.0


@jit
def _retime(trial: np.ndarray, lane: int, start: int, earlier: bool) -> None:
    """Do everything from some row on one row earlier, or later."""
    for count in range(len(trial) - 1 - start):
        row = start + count if earlier else len(trial) - 1 - count
        for field in range(trial.shape[1]):
            trial[row, field, lane] = trial[row + 1 if earlier else row - 1, field, lane]
