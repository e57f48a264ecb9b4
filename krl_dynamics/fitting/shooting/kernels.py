"""Kernels for the values of a model's expressions and for their derivatives, as the sweep reads them."""

from collections.abc import Sequence

from krl_dynamics.base.graph import Node, Program, Weight, apply, depends_on, gradient, ordered, variable
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.equations import Equations
from krl_dynamics.physics.elimination import dot
from krl_dynamics.simulation.compiled.kernel import Kernel
from krl_dynamics.simulation.fields import rewritten
from krl_dynamics.simulation.sampled import SampledStep
from krl_dynamics.simulation.switches import is_safeguard

STEP = variable("h")
Unknowns = tuple[tuple[int, ...], tuple[Weight, ...]]  # The positions of some parameters, and some weights.


def program_for(equations: Equations, nodes: Sequence[Node]) -> Program:
    """The nodes as a program of (x, t, h, u, theta)."""
    return Program([*equations.x, equations.t, STEP, *equations.u, *equations.theta], nodes)


def kernel_for(equations: Equations, nodes: Sequence[Node], unknowns: Unknowns | None) -> Kernel:
    """A kernel of (x, t, h, u, theta) that gives the nodes' values, then a row of derivatives for each.

    Args:
        unknowns: What follows x in a row. With None there are no rows.
    """

    def build() -> Kernel:
        rows: list[Node] = []
        if unknowns is not None:
            inputs = [*equations.x, *(equations.theta[i] for i in unknowns[0])]
            rows = [slope for node in nodes for slope in gradient(node, inputs, unknowns[1])]
        return Kernel(program_for(equations, [*nodes, *rows]))

    return equations.once(("jacobian", tuple(nodes), unknowns), build)


def ramped_rates(equations: Equations) -> list[Node]:
    """The rates with their `ramps`."""
    return equations.once("ramped rates", lambda: substitute(equations.rates, ramps(equations)))


def next_state(equations: Equations) -> list[Node]:
    """The state after one step, with its events located and applied."""

    def build() -> list[Node]:
        return SampledStep(rewritten(equations, ramps(equations)), STEP, [equations.u]).substep(
            equations.t, equations.x, 0, 1
        )

    return equations.once("next state", build)


def ramps(equations: Equations) -> dict[Node, Node]:
    """Each jump of the rates, such as dry friction's, spread over the steps around it.

    Fixed steps see a jump early or late by chance, which makes the cost jagged and hides the effect of moving it.
    The ramp shrinks with the step, so both converge to the same motion.
    """

    def build() -> dict[Node, Node]:
        movers = [*equations.x, *equations.theta]
        jumps = [
            node for node in ordered(equations.rates) if node.op in ("sign", "less") and depends_on([node], movers)
        ]
        choices = [node for node in ordered(equations.rates) if _is_movable_choice(node, equations)]
        effects = [_effects(rate, jumps, choices) for rate in equations.rates] if jumps else []
        ramps = {}
        for jump, effect in zip(jumps, zip(*effects, strict=True), strict=True):
            if all(node.equals(0) for node in effect):
                continue
            level, middle, half = jump.args[0], 0.0, 1.0
            if jump.op == "less":
                level, middle, half = jump.args[1] - jump.args[0], 0.5, 0.5
            kick = dot(gradient(level, equations.x), effect)
            speed = apply("abs", equations.rate_of(level) - kick * (jump - middle)) + half * apply("abs", kick)
            share = apply("min", apply("max", level / (STEP * speed + 1e-100), -1), 1)
            ramps[jump] = middle + half * share * (1.5 - 0.5 * share * share)
        for node in choices:
            choice, first, second = substitute(node.args, ramps)
            ramps[node] = second + choice * (first - second)
        return ramps

    return equations.once("ramps", build)


def _is_movable_choice(node: Node, equations: Equations) -> bool:
    """Whether a node is a `where` whose comparison a parameter moves. The ±1 inside cosh and asinh is no jump."""
    if node.op != "where" or node.args[0].op != "less" or any(map(is_safeguard, node.args[0].args)):
        return False
    return not (node.args[1].equals(-1) and node.args[2].equals(1)) and depends_on(node.args[:1], equations.theta)


def _effects(rate: Node, jumps: Sequence[Node], choices: Sequence[Node]) -> list[Node]:
    """The rate's change with each jump, as a factor or as the condition of one of the `choices`."""
    effects = dict(zip(jumps, gradient(rate, jumps), strict=True))
    for node, slope in zip(choices, gradient(rate, choices), strict=True):
        effects[node.args[0]] += slope * (node.args[1] - node.args[2])
    return list(effects.values())
