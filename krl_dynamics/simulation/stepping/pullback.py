"""The Python side of the reverse pass: its kernels, its checkpoints, and the products that give the weights' share."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.errors import RolloutError
from krl_dynamics.base.graph import Node, Weight, constant
from krl_dynamics.base.graph.derivatives import pullback
from krl_dynamics.base.graph.node import stored, substitute
from krl_dynamics.base.threads import spread
from krl_dynamics.dynamics.equations import ZERO
from krl_dynamics.physics.elimination import dot
from krl_dynamics.simulation.compiled.codegen import address_of, aligned
from krl_dynamics.simulation.compiled.machine import Library, entry, host
from krl_dynamics.simulation.compiled.outer import Pair, outer_products
from krl_dynamics.simulation.stepping import reverse
from krl_dynamics.simulation.stepping.lanes import interleaved, separated
from krl_dynamics.simulation.stepping.plan import MOST_STAGES, Plan, assign
from krl_dynamics.simulation.stepping.primitives import PACK
from krl_dynamics.simulation.stepping.runner import Batch, Runner
from krl_dynamics.simulation.stepping.workspace import FIELDS

GATHERED = 96  # Pullbacks whose outer products are summed at once. They stay in the processor's cache.


class Derivatives(NamedTuple):
    """Of the sum of the seeds times the path, each in the shape of what it is taken by."""

    start: np.ndarray
    inputs: np.ndarray
    theta: np.ndarray
    weights: list[np.ndarray]


class _Factors:
    """A map's pullback as one kernel's outputs, and the code that multiplies those out for the weights."""

    def __init__(self, plan: Plan, outputs: Sequence[Node], weights: Sequence[Weight]) -> None:
        field = plan.hybrid.field
        sources = [*field.x, *field.u, *field.theta]
        adjoint, products = pullback(dot(plan.seed[: len(outputs)], outputs), sources, weights)
        self.nodes = [adjoint.get(node, ZERO) for node in plan.sources]
        self.size, places = len(self.nodes), dict[Node, range]()

        def align() -> None:
            gap = -self.size % PACK if plan.lanes == 1 else 0
            self.nodes, self.size = [*self.nodes, *[ZERO] * gap], self.size + gap

        def place(vector: Node) -> range:
            if vector not in places:
                align()
                places[vector] = range(self.size, self.size + max(vector.size, 1))
                self.nodes.append(vector)
                self.size = places[vector].stop
            return places[vector]

        pairs = []
        for weight, start in zip(weights, _starts(weights), strict=False):
            if len(weight.shape) == 1 and adjoint.get(stored(weight), ZERO) is not ZERO:
                products[weight] = [(constant(1), adjoint[stored(weight)])]
            pairs += [Pair(place(left), place(right), start) for left, right in products.get(weight, [])]
        align()
        self._library = Library(outer_products(pairs, self.size, host().shape(False, plan.lanes)))
        self.outer = self._library.address("outer")


def _starts(weights: Sequence[Weight]) -> list[int]:
    return [0, *accumulate(math.prod(weight.shape) for weight in weights)]


def pull_back(batch: Batch, seeds: np.ndarray, weights: Sequence[Weight] = ()) -> Derivatives:
    """The reverse pass of a batch that has run with a tape.

    Args:
        seeds: Shape (rows, time, state).
    """
    if any(runner.s.chattered for runner in batch.runners):
        raise RolloutError(
            "A switch chattered too fast to be located, so this rollout has no gradient. Smooth the switch, as with "
            "tanh(x/0.001) for sign(x), or end the rollout before the chatter begins."
        )
    job, lanes, starts = batch.job, batch.plan.lanes, _starts(weights)
    shared = {"seeds": interleaved(seeds, lanes, 0.0), "by_start": np.zeros_like(batch.settings["starts"])}

    def work(first: int, last: int) -> list[tuple[np.ndarray, ...]]:
        return [_pull(runner, shared, tuple(weights), starts[-1]) for runner in batch.runners[first:last]]

    parts = (part for parts in spread(work, len(batch.runners)) for part in parts)
    inputs, theta, totals = (sum(others, first) for first, *others in zip(*parts, strict=True))
    return Derivatives(
        separated(shared["by_start"], lanes, len(job.x0)),
        separated(inputs, lanes, len(job.inputs)),
        separated(theta, lanes, len(job.theta)),
        [totals[starts[i] : starts[i + 1]].reshape(weight.shape) for i, weight in enumerate(weights)],
    )


def _pull(runner: Runner, shared: dict, weights: tuple[Weight, ...], size: int) -> tuple[np.ndarray, ...]:
    """One thread's share of the derivatives by the inputs, the parameters and the weights."""
    plan, s, given = runner.plan, runner.s, runner.settings
    own = {"by_series": np.zeros_like(given["series"]), "by_theta": np.zeros_like(given["thetas"])}
    own["by_weights"] = np.zeros(size)

    def factors(name: str, outputs: Sequence[Node]) -> _Factors:
        return plan.hybrid.field.once((plan, name, weights), lambda: _Factors(plan, outputs, weights))

    steps = factors("pullback", plan.hybrid.rates)
    jumps = factors("jump_pullback", plan.hybrid.crossing) if plan.switches else steps
    gathered, count = GATHERED // plan.lanes, runner.address + 8 * FIELDS["factor_rows"]
    buffer = aligned(max((gathered + MOST_STAGES) * steps.size * plan.lanes, jumps.size) + 2 * PACK)
    adjoint = runner.memory[plan.starts["adjoint"] :][: plan.width]
    adjoint[:] = 0
    for earlier, checkpoint in enumerate(reversed(runner.checkpoints)):
        if earlier or not s.taped:  # The tape holds the last stretch, unless an earlier reverse pass has used it up.
            carried = adjoint.copy()
            runner.retape(checkpoint)
            adjoint[:] = carried
        runner.bind("pullback", steps, lambda: substitute(steps.nodes, plan.recalled))
        if plan.switches:
            runner.bind("jump_pullback", jumps, lambda: jumps.nodes)
        if runner.stiff is not None:
            runner.enable_radau()
            runner.bind("stiff_pullback", (steps, "whole") if plan.recalled else steps, lambda: steps.nodes)
            s.stiff_reverse = entry(reverse.stiff_reverse).address
        runner.point("outer", steps.outer, count)
        runner.point("jump_outer", jumps.outer, count)
        assign(s, shared | own)
        s.factors_out, s.factor_size, s.gathered = address_of(buffer), steps.size * plan.lanes, gathered
        while s.taped:
            s.budget = runner.budget
            entry(reverse.reverse).call(runner.address)
    return tuple(own.values())
