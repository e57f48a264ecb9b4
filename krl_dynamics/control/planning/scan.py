"""Running a pass along a batch of plans. A batch has the shape (row, field, lane), with one plan in each lane."""

from typing import NamedTuple

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.control.compiled import LANES
from krl_dynamics.simulation.compiled.kernel import call


class Sweep(NamedTuple):
    """A compiled pass and its buffers, each of shape (count, lane). `given` ends in the setting and the constants."""

    address: int
    weights: np.ndarray
    given: np.ndarray
    got: np.ndarray


@jit
def _copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    """Copy `count` fields of all lanes. Unsigned indices spare the loop a test that would keep it from vectorising."""
    a, b = np.uintp(to * LANES), np.uintp(start * LANES)
    for i in range(np.uintp(count * LANES)):
        target[a + i] = source[b + i]


@jit
def scan(
    sweep: Sweep,
    first: np.ndarray,
    settings: np.ndarray,
    schedule: np.ndarray,
    plans: np.ndarray,
    result: np.ndarray,
    backward: bool,
) -> None:
    """Carry `first` through the rows of `plans`, and write the new rows to `result`, which may be `plans`.

    What was carried to the end is left at the top of `sweep.got`.
    """
    rows, fields, carried = len(plans), plans.shape[1], len(first)
    given, got = sweep.given.reshape(-1), sweep.got.reshape(-1)
    source, target, at_schedule = plans.reshape(-1), result.reshape(-1), carried + fields
    for lane in range(LANES):
        sweep.given[at_schedule + schedule.shape[1], lane] = settings[lane]
        for i in range(carried):
            sweep.got[i, lane] = first[i]
    for count in range(rows):
        row = rows - 1 - count if backward else count
        _copy(given, 0, got, 0, carried)
        _copy(given, carried, source, row * fields, fields)
        for i in range(schedule.shape[1]):
            value, at = schedule[row, i], np.uintp((at_schedule + i) * LANES)
            for lane in range(np.uintp(LANES)):
                given[at + lane] = value
        call(sweep.address, given, sweep.weights, got)
        _copy(target, row * fields, got, carried, fields)


@jit
def adopt(plans: np.ndarray, others: np.ndarray, chosen: np.ndarray) -> None:
    """Replace the chosen lanes' plans."""
    for row in range(len(plans)):
        for field in range(plans.shape[1]):
            for lane in range(LANES):
                plans[row, field, lane] = others[row, field, lane] if chosen[lane] else plans[row, field, lane]


@jit
def shift(plans: np.ndarray, ahead: np.ndarray) -> None:
    """Move every plan one control period on, which may be only a part of a row. The last interval stays as it is."""
    for row in range(len(plans) - 2):
        share = 1 / (ahead[row + 1] - ahead[row])
        for field in range(plans.shape[1]):
            for lane in range(LANES):
                plans[row, field, lane] = (1 - share) * plans[row, field, lane] + share * plans[row + 1, field, lane]


@jit
def beats(cost: float, other: float) -> bool:
    """Whether a cost is lower by more than round-off, so that a flat cost leaves the inputs at rest."""
    return cost + 1e-12 * abs(cost) < other
