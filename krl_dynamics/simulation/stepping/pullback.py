"""The Python side of the reverse pass: its kernels, its checkpoints, and the products that give the weights' share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.errors import RolloutError
from krl_dynamics.base.graph import Node, Weight
from krl_dynamics.base.graph.derivatives import pullback
from krl_dynamics.base.graph.node import stored
from krl_dynamics.base.threads import spread
from krl_dynamics.dynamics.equations import ZERO
from krl_dynamics.physics.elimination import dot
from krl_dynamics.simulation.compiled.codegen import aligned
from krl_dynamics.simulation.compiled.machine import entry
from krl_dynamics.simulation.stepping import reverse
from krl_dynamics.simulation.stepping.primitives import PACK
from krl_dynamics.simulation.stepping.runner import Batch, Plan, Runner, assign

BUFFER = 1 << 17  # Doubles of pullbacks that are gathered for one matrix product; they stay in the cache.


class Derivatives(NamedTuple):
    """Of the sum of the seeds times the path, each in the shape of what it is taken by."""

    start: np.ndarray
    inputs: np.ndarray
    theta: np.ndarray
    weights: list[np.ndarray]


class _Factors:
    """A map's pullback as one kernel's outputs, and where among them each weight's derivative lies."""

    def __init__(self, plan: Plan, outputs: Sequence[Node], weights: Sequence[Weight]) -> None:
        field = plan.hybrid.field
        adjoint, products = pullback(
            dot(plan.seed[: len(outputs)], outputs), [*field.x, *field.u, *field.theta], weights
        )
        self.nodes = [
            adjoint.get(node, ZERO) for node in plan.inputs[1 : 1 + plan.width + len(field.u) + len(field.theta)]
        ]
        self.size, places = len(self.nodes), dict[Node, slice]()

        def align() -> None:
            self.nodes += [ZERO] * (-self.size % PACK)
            self.size += -self.size % PACK

        def place(vector: Node) -> slice:
            if vector not in places:
                align()
                places[vector] = slice(self.size, self.size + vector.size)
                self.nodes.append(vector)
                self.size += vector.size
            return places[vector]

        vectors = [(i, adjoint.get(stored(one), ZERO)) for i, one in enumerate(weights) if len(one.shape) == 1]
        self.sums = [(i, place(vector)) for i, vector in vectors if vector is not ZERO]
        self.summed = self.size  # The columns up to here hold all that is only added up.
        self.products = [(i, place(a), place(b)) for i, one in enumerate(weights) for a, b in products.get(one, [])]
        align()

    def add(self, rows: np.ndarray, totals: list[np.ndarray]) -> None:
        """Add the weights' derivatives from some rows of outputs."""
        for i, left, right in self.products:
            totals[i] += rows[:, left].T @ rows[:, right]
        if self.sums:
            summed = np.ones(len(rows)) @ rows[:, : self.summed]
            for i, place in self.sums:
                totals[i] += summed[place]


def pull_back(batch: Batch, seeds: np.ndarray, weights: Sequence[Weight] = ()) -> Derivatives:
    """The reverse pass of a batch that has run with a tape.

    Args:
        seeds: Shape (rows, time, state), C-contiguous.
    """
    if any(runner.s.chattered for runner in batch.runners):
        raise RolloutError(
            "A switch chattered too fast to be located, so this rollout has no gradient. Smooth the switch, as with "
            "tanh(x/0.001) for sign(x), or end the rollout before the chatter begins."
        )
    start = np.zeros_like(batch.settings["starts"])

    def work(first: int, last: int) -> list[Derivatives]:
        return [_pull(runner, seeds, start, tuple(weights)) for runner in batch.runners[first:last]]

    first, *others = (part for parts in spread(work, len(batch.runners)) for part in parts)
    for part in others:
        for total, more in zip([*first[1:3], *first.weights], [*part[1:3], *part.weights], strict=True):
            total += more
    return first


def _pull(runner: Runner, seeds: np.ndarray, start: np.ndarray, weights: tuple[Weight, ...]) -> Derivatives:
    plan, s, given = runner.plan, runner.s, runner.settings
    result = Derivatives(
        start, np.zeros_like(given["series"]), np.zeros_like(given["thetas"]), [np.zeros(w.shape) for w in weights]
    )

    def factors(name: str, outputs: Sequence[Node]) -> _Factors:
        return plan.hybrid.field.once((plan, name, weights), lambda: _Factors(plan, outputs, weights))

    steps = factors("pullback", plan.hybrid.rates)
    jumps = factors("jump_pullback", plan.hybrid.crossing) if plan.switches else steps
    budget = max(BUFFER // steps.size, 64)
    buffers = [
        aligned((budget + 16) * one.size).reshape(-1, one.size) for one in (steps, jumps)[: 1 + bool(plan.switches)]
    ]
    adjoint = runner.memory[plan.starts["adjoint"] :][: plan.width]
    adjoint[:] = 0
    for count, checkpoint in enumerate(reversed(runner.checkpoints)):
        if count or not s.taped:  # The tape holds the last stretch, unless an earlier reverse pass has used it up.
            carried = adjoint.copy()
            runner.retape(checkpoint)
            adjoint[:] = carried
        runner.bind("pullback", steps, lambda: steps.nodes)
        if plan.switches:
            runner.bind("jump_pullback", jumps, lambda: jumps.nodes)
        if runner.stiff is not None:
            runner.enable_radau()
            s.stiff_reverse = entry(reverse.stiff_reverse).address
        assign(s, {"seeds": seeds, "by_start": start, "by_series": result.inputs, "by_theta": result.theta})
        assign(
            s, {"factors_out": buffers[0], "jump_out": buffers[-1], "factor_size": steps.size, "jump_size": jumps.size}
        )
        s.budget = budget
        while s.taped:
            s.factor_rows = s.jump_rows = 0
            entry(reverse.reverse).call(runner.address)
            steps.add(buffers[0][: s.factor_rows], result.weights)
            if s.jump_rows:
                jumps.add(buffers[-1][: s.jump_rows], result.weights)
    return result
