"""Kernels for the values of a model's expressions and for their derivatives, as the sweep reads them."""

from collections.abc import Sequence

from krl_dynamics.base.graph import Node, Program, Weight, apply, depends_on, gradient, ordered, variable
from krl_dynamics.dynamics.equations import Equations
from krl_dynamics.physics.mechanics import dot
from krl_dynamics.simulation.compiled.kernel import Kernel

STEP = variable("h")


def kernel_for(
    equations: Equations, nodes: Sequence[Node], unknowns: tuple[tuple[int, ...], tuple[Weight, ...]] | None
) -> Kernel:
    """A kernel of (x, t, h, u, theta) that gives the nodes' values, then a row of derivatives for each.

    Args:
        unknowns: The parameters' positions and the weights that follow x in a row. With None there are no rows.
    """

    def build() -> Kernel:
        rows: list[Node] = []
        if unknowns is not None:
            inputs = [*equations.x, *(equations.theta[i] for i in unknowns[0])]
            switches = _switches(equations, inputs) if list(nodes) == equations.rates else {}
            for node in nodes:
                row = gradient(node, [*switches, *inputs], unknowns[1])
                effects, row = row[: len(switches)], row[len(switches) :]
                for i in range(len(inputs)):
                    row[i] += dot(effects, [slopes[i] for slopes in switches.values()])
                rows += row
        return Kernel(Program([*equations.x, equations.t, STEP, *equations.u, *equations.theta], [*nodes, *rows]))

    return equations.once(("slopes", tuple(nodes), unknowns), build)


def _switches(equations: Equations, inputs: list[Node]) -> dict[Node, list[Node]]:
    """The derivatives of each jump in the rates, such as dry friction's, with its impulse spread over a few steps.

    A jump has no slope on either side, yet moving the moment at which it comes does move the trajectory.
    """
    jumps = [node for node in ordered(equations.rates) if node.op in ("sign", "less") and depends_on([node], inputs)]
    effects = [gradient(rate, jumps) for rate in equations.rates] if jumps else []
    result = {}
    for i, jump in enumerate(jumps):
        effect = [row[i] for row in effects]
        if all(node.equals(0) for node in effect):
            continue
        level, middle, half = (jump.args[0], 0.0, 1.0) if jump.op == "sign" else (jump.args[1] - jump.args[0], 0.5, 0.5)
        slopes = gradient(level, inputs)
        kick = dot(slopes[: len(effect)], effect)
        width = STEP * (apply("abs", equations.rate_of(level) - kick * (jump - middle)) + half * apply("abs", kick))
        width = apply("max", width, 1e-150)
        impulse = half * apply("max", 1 - apply("abs", level) / (2 * width), 0) / width
        result[jump] = [impulse * slope for slope in slopes]
    return result
