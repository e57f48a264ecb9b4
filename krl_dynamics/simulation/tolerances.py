"""Absolute tolerances that follow each state's own scale, whatever its unit.

A state's scale is the largest size that it reaches. The first run guesses that from the start, and a row is run again
if one of its states stayed so small that the guess did not hold its error in check.
"""

from collections.abc import Callable

import numpy as np

from krl_dynamics.base.graph import ordered
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.dynamics.tensors import as_array
from krl_dynamics.simulation.job import Job, Outcome
from krl_dynamics.simulation.switches import hybrid_of

FLOOR = 1e-4  # atol is this times rtol times the scale.
SLACK = 100  # A run stands if each atol is within this many times rtol of its state's largest size.
ROUND_OFF = 1e-13  # A state this much smaller than its row's largest may be nothing but round-off.
PASSES = 6
DEPTH = 1e-40  # The factor on the absolute tolerance of a `proportional` state.


def proportional(field: Field) -> list[bool]:
    """Whether each state is a factor of its own rate, as a population is.

    Such a state can come back from any depth, and has no round-off from others in it, so its error is kept relative.
    """
    factors = {node: frozenset([node]) for node in field.x}
    for node in ordered(field.rates):
        found = [factors.get(arg, frozenset()) for arg in node.args]
        if node.op in ("add", "sub"):
            factors[node] = found[0] & found[1]
        elif node.op in ("mul", "div", "neg"):
            factors[node] = found[0] | found[1] if node.op == "mul" else found[0]
    return [state in factors.get(rate, ()) for state, rate in zip(field.x, field.rates, strict=True)]


def guessed(x0: np.ndarray) -> np.ndarray:
    """Each state's scale, shape (rows, state): its start, or if that is zero the largest start in its row, or 1."""
    size = np.abs(x0)
    if np.count_nonzero(size) == size.size:
        return size
    largest = size.max(-1, keepdims=True)
    return np.where(size, size, np.where(largest, largest, 1.0))


def with_own_scales(job: Job, solve: Callable[[Job], Outcome]) -> Outcome:
    """Run an adaptive job that was given no `atol`. The outcome's `peaks` are no smaller than what was resolved."""
    scale = guessed(x0 := as_array(job.x0))
    # The forces on a state that is held cancel only to round-off, and so its start may be no more than that.
    if (scale < FLOOR / SLACK).any() and hybrid_of(job.field, None).holds:
        scale = guessed(np.where(np.abs(x0) < FLOOR / SLACK, 0, x0))
    atol = FLOOR * job.rtol * scale + 1e-300
    outcome, open_rows = solve(job.but(atol=atol, relative=True)), True
    for _ in range(PASSES):
        peaks = _peaks(outcome)
        loose = (peaks < scale * (FLOOR / SLACK)) & (peaks > 0)
        if not np.count_nonzero(loose) or not (again := loose.any(-1) & outcome.ok & open_rows).any():
            break
        # Following round-off would never end, so a state that may be no more than that gets a limited try.
        doubtful = (loose & (peaks < ROUND_OFF * peaks.max(-1, keepdims=True))).any(-1)
        doubtful |= hybrid_of(job.field, None).holds
        tighter, steps = np.where(loose, peaks, scale), 0 if outcome.steps is None else outcome.steps[again].max()
        limit = min(job.max_steps, int(10 * steps + 1000)) if doubtful[again].all() else job.max_steps
        better = solve(job.but(atol=FLOOR * job.rtol * tighter + 1e-300, relative=True, max_steps=limit).rows(again))
        taken = again.copy()
        taken[again] = better.ok | ~doubtful[again]
        scale, open_rows = np.where(taken[:, None], tighter, scale), taken
        parts = [outcome.rows(~taken), better.rows(taken[again])]
        outcome = Outcome.joined(parts, [np.flatnonzero(~taken), np.flatnonzero(taken)])
    outcome.peaks = np.fmax(_peaks(outcome), scale * (FLOOR / SLACK))
    return outcome


def _peaks(outcome: Outcome) -> np.ndarray:
    return np.fmax.reduce(np.abs(as_array(outcome.x)), axis=1) if outcome.peaks is None else outcome.peaks
