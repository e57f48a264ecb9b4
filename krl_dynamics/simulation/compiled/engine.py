"""The compiled engine's rollout: a Numba loop around the kernel for one step."""

from collections.abc import Mapping

import numpy as np
import torch

from krl_dynamics.base.jit import jit
from krl_dynamics.base.threads import spread
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.simulation.compiled.kernel import Kernel, call
from krl_dynamics.simulation.compiled.steps import fractions, step_program
from krl_dynamics.simulation.job import DIVERGED, EVENT, FINISHED, HUGE, NOT_CONVERGED, Job, Outcome, steps_in
from krl_dynamics.simulation.methods import MAX_ITERATIONS, SETTLED, STALLED

WIDE_ROWS = 8  # From this many rows on, vectors run across the rows.


def integrate(field: Field, weights: Mapping[str, np.ndarray], job: Job) -> Outcome:
    """Run a job with a method from `methods.FIXED`."""
    wide = len(job.x0) >= WIDE_ROWS

    def build() -> tuple[Kernel, int]:
        program, guesses = step_program(field, job.method, job.event)
        return Kernel(program, wide), guesses

    kernel, guesses = field.once(("step", job.method, job.event, wide), build)
    x0, inputs, theta = (
        np.require(item.detach().numpy(), requirements="CW") for item in (job.x0, job.inputs, job.theta)
    )
    rows, packed = len(x0), kernel.pack(weights)
    counts = steps_in(np.diff(job.t), job.dt or np.inf)
    x, before, stops = np.empty((rows, len(job.t), x0.shape[1])), x0.copy(), np.zeros((rows, 4))
    grid = job.origin, job.t, counts, np.array(fractions(job.method))
    arguments = kernel.address, packed, kernel.lanes, guesses, job.direction, *grid, x0, inputs, theta, x, before, stops

    def work(first: int, last: int) -> None:
        _roll(first * kernel.lanes, min(last * kernel.lanes, rows), *arguments)

    spread(work, -(-rows // kernel.lanes), worthwhile=float(counts.sum()) * rows * kernel.cost > 4e6)
    status, interval, start, length = stops.T
    return Outcome(
        torch.from_numpy(x), status.astype(int), interval.astype(int), start, length, torch.from_numpy(before)
    )


@jit
def _settle(address: int, weights: np.ndarray, given: np.ndarray, got: np.ndarray, n: int, history: np.ndarray) -> None:
    """Iterate an implicit step. Afterwards history[0] is negative for each lane that settled."""
    lanes, guesses = given.shape[1], len(got) - n - 4
    history[:] = np.inf
    for _ in range(MAX_ITERATIONS):
        waiting = False
        for lane in range(lanes):
            change = got[n + guesses + 1, lane]
            if history[0, lane] < 0 or change <= SETTLED or history[1, lane] <= change < STALLED:
                history[0, lane] = -1.0
            elif got[n + guesses, lane] < HUGE:
                history[1, lane], history[0, lane], waiting = history[0, lane], change, True
        for i in range(n, n + guesses):
            for lane in range(lanes):
                given[i, lane] = got[i, lane]
        if not waiting:
            return
        call(address, given, weights, got)


@jit
def _roll(
    first: int,
    last: int,
    address: int,
    weights: np.ndarray,
    lanes: int,
    guesses: int,
    direction: int,
    origin: float,
    t: np.ndarray,
    counts: np.ndarray,
    stages: np.ndarray,
    x0: np.ndarray,
    inputs: np.ndarray,
    theta: np.ndarray,
    x: np.ndarray,
    before: np.ndarray,
    stops: np.ndarray,
) -> None:
    """Fill `x`, `before` and `stops` for rows `first` to `last`. `step_program` gives the layout of the buffers."""
    n, m, at_t = x0.shape[1], inputs.shape[3], x0.shape[1] + guesses
    at_theta = at_t + 2 + len(stages) * m
    given, got = np.zeros((at_theta + theta.shape[1], lanes)), np.zeros((at_t + 4, lanes))
    history, level = np.zeros((2, lanes)), np.zeros(lanes)
    history[0] = -1.0
    for block in range(first, last, lanes):
        used = running = min(lanes, last - block)
        given[:] = 0.0
        for lane in range(lanes):
            row = block + min(lane, used - 1)
            for i in range(n):
                given[i, lane] = x[row, 0, i] = x0[row, i]
            for i in range(theta.shape[1]):
                given[at_theta + i, lane] = theta[min(row, len(theta) - 1), i]
        for interval in range(len(counts)):
            h = (t[interval + 1] - t[interval]) / counts[interval]
            for step in range(counts[interval]):
                for lane in range(lanes):
                    given[at_t, lane], given[at_t + 1, lane] = origin + t[interval] + step * h, h
                if step == 0 or inputs.shape[2] > 1:
                    for stage in range(len(stages)):
                        since = (step + stages[stage]) * h
                        for i in range(m):
                            for lane in range(lanes):
                                row, value = min(block + lane, len(inputs) - 1), 0.0
                                for power in range(inputs.shape[2] - 1, -1, -1):
                                    value = value * since + inputs[row, interval, power, i]
                                given[at_t + 2 + stage * m + i, lane] = value
                call(address, given, weights, got)
                if guesses:
                    _settle(address, weights, given, got, n, history)
                for lane in range(used):
                    then, now = got[at_t + 2, lane] if interval + step == 0 else level[lane], got[at_t + 3, lane]
                    level[lane], status = now, FINISHED
                    if history[0, lane] >= 0:
                        status = NOT_CONVERGED
                    elif not got[at_t, lane] < HUGE:
                        status = DIVERGED
                    elif (then < 0 <= now and direction >= 0) or (then > 0 >= now and direction <= 0):
                        status = EVENT
                    if status != FINISHED and stops[block + lane, 0] == FINISHED:
                        row, running = block + lane, running - 1
                        stops[row, 0], stops[row, 1] = status, interval
                        stops[row, 2], stops[row, 3] = t[interval] + step * h, h
                        for i in range(n):
                            before[row, i] = given[i, lane]
                for i in range(n):
                    for lane in range(lanes):
                        given[i, lane] = got[i, lane]
                if not running:
                    break
            if not running:
                break
            for lane in range(used):
                for i in range(n):
                    x[block + lane, interval + 1, i] = given[i, lane]
