"""Fixed steps on a smooth field. Each row is a small state machine, so no row's result depends on its neighbours."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from krl_dynamics.base.graph import Node, apply, constant, variable, variables
from krl_dynamics.base.graph.derivatives import directional
from krl_dynamics.base.graph.node import less, where
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.dynamics.tensors import as_array
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.compiled.gauss import Gauss
from krl_dynamics.simulation.compiled.scan import Loop, Scan
from krl_dynamics.simulation.compiled.steps import trace_step
from krl_dynamics.simulation.job import Job, Outcome
from krl_dynamics.simulation.status import DIVERGED, EVENT, FINISHED, HUGE, NOT_CONVERGED
from krl_dynamics.simulation.switches import CONTACT, Switch

WIDE_ROWS = 8  # From this many rows on, vectors run across the rows.
REACH = 2  # An event is near if its guard is within this many steps' change of zero.


def integrate(job: Job, watched: Sequence[Switch] = ()) -> Outcome[np.ndarray]:
    """Run a job with a method from `methods.FIXED`. A row that comes near a `watched` event ends, as if it met it."""
    field, (x0, inputs, theta) = job.field, map(as_array, (job.x0, job.inputs, job.theta))
    scan: Loop
    if job.method == "gauss16":
        shape = inputs.shape[2], job.coordinates
        scan = gauss = field.once(("gauss", *shape), lambda: Gauss(field, *shape))
        theta = gauss.constants(theta, job.rtol)
    else:
        settings = job.method, inputs.shape[2], job.coordinates, len(x0) >= WIDE_ROWS, tuple(watched)
        scan = field.once(("scan", *settings), lambda: _build(field, *settings))
    counts, clock = job.counts, np.empty((4, len(job.counts)))
    lengths, firsts, lasts = clock[1], clock[2], clock[3]
    np.add(job.origin, job.t[:-1], out=clock[0])
    np.divide(job.t[1:] - job.t[:-1], counts, out=lengths)
    lasts[:] = counts.cumsum()
    np.subtract(lasts, counts, out=firsts)

    n, rows = x0.shape[1], np.zeros((len(x0), scan.carried + theta.shape[1]))
    rows[:, :n], rows[:, scan.carried :] = x0, theta
    series = inputs.reshape(len(inputs), len(counts), inputs.shape[2] * inputs.shape[3])
    x = scan.run(scan.pack(job.arrays), rows, clock, series, steps=lasts[-1])

    status, step, time = rows[:, n].astype(int), rows[:, n + 1], np.zeros(len(rows))
    if np.count_nonzero(status):
        interval = np.searchsorted(firsts, step, side="right") - 1
        time = job.t[interval] + (step - firsts[interval]) * lengths[interval]
        x[(status > 0)[:, None] & (np.arange(len(job.t)) > interval[:, None])] = np.nan
    return Outcome(x, status, time)


def _build(field: Field, method: str, powers: int, coordinates: int, wide: bool, watched: Sequence[Switch]) -> Scan:
    """The update of a row: one step, or one iteration of an implicit step. Carried first are x, status and step."""
    x, status, step = field.x, variable("status"), variable("step")
    clock = start, h, first, last = variables("clock", 4)
    held = [variables(f"held{power}", len(field.u)) for power in range(powers)]
    t = start + (step - first) * h

    def inputs(fraction: float) -> list[Node]:
        since = (step - first + fraction) * h
        return reduce(lambda high, low: [a * since + b for a, b in zip(high, low, strict=True)], reversed(held))

    guess = [variables(f"guess{i}", len(x)) for i in range(methods.FIXED[method].guesses)]
    after, better = trace_step(field, method, t, x, inputs, h, guess, coordinates)
    finite = less(_pairwise(Node.__add__, [apply("abs", value) for value in after]), HUGE)
    running = where(status, 0, less(step, last))
    outcome, settled, more = where(finite, FINISHED, DIVERGED), constant(1), {}
    if methods.is_implicit(field, method, coordinates):
        old, new = ([k for stage in stages for k in stage] for stages in (guess, better))
        change, (tries, previous, older) = h * _relative_change(x, after, old, new), variables("iteration", 3)
        stalled = where(less(1, tries), where(less(change, older), 0, less(change, methods.STALLED)), 0)
        settled = where(less(change, methods.SETTLED), 1, stalled)
        outcome = where(where(finite, less(tries, methods.MAX_ITERATIONS), 0), FINISHED, NOT_CONVERGED)
        more = {**dict(zip(old, new, strict=True)), tries: where(settled, 0, tries + 1), previous: change}
        more[older] = previous

    if watched:
        guards = [one.guard for one in watched]
        slopes = directional(guards, x, field.rates)
        ends = field.at([*guards, *slopes], t, x, inputs(0)), field.at(guards, t + h, after, inputs(1))
        clear = [
            less(
                REACH * (apply("abs", h * slope) + apply("abs", new - old)),
                old if one.kind == CONTACT else apply("abs", old),
            )
            for one, old, slope, new in zip(watched, ends[0], ends[0][len(guards) :], ends[1], strict=False)
        ]
        outcome = where(
            outcome, outcome, where(settled, where(_pairwise(Node.__mul__, clear), FINISHED, EVENT), FINISHED)
        )

    # The state moves whether or not it is finite, so that the next step need not wait for that check.
    moved, taken = where(running, settled, 0), where(running, where(outcome, 0, settled), 0)
    carried = {old: where(moved, new, old) for old, new in zip(x, after, strict=True)}
    carried |= {status: where(running, outcome, status), step: step + taken}
    carried |= {old: where(running, new, old) for old, new in more.items()}
    busy = where(carried[status], 0, less(carried[step], last))
    return Scan(carried, busy, field.theta, clock, [node for power in held for node in power], len(x), wide)


def _relative_change(x: list[Node], after: list[Node], old: list[Node], new: list[Node]) -> Node:
    """The largest change in a guessed rate, relative to the size of its component of the state."""
    scale = [_larger(apply("abs", a), apply("abs", b)) for a, b in zip(x, after, strict=True)]
    floor = methods.SCALE_FLOOR * _pairwise(_larger, scale) + 1e-300
    changes = [apply("abs", b - a) for a, b in zip(old, new, strict=True)]
    return _pairwise(_larger, [reduce(_larger, changes[i :: len(x)]) / (size + floor) for i, size in enumerate(scale)])


def _larger(a: Node, b: Node) -> Node:
    return where(less(a, b), b, a)  # One instruction, where a NaN-proof max takes several.


def _pairwise(join: Callable[[Node, Node], Node], nodes: Sequence[Node]) -> Node:
    """A reduction as a tree, whose branches the processor works on at once."""
    half = len(nodes) // 2
    return join(_pairwise(join, nodes[:half]), _pairwise(join, nodes[half:])) if half else nodes[0]
