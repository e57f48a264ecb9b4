"""A mechanical system's state from its coordinates and velocities, as graph nodes."""

from collections.abc import Sequence

from krl_dynamics.base.graph import Node, depends_on, jacobian
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.control.states import state_of
from krl_dynamics.dynamics.equations import Equations


def momenta_of(equations: Equations, velocities: Sequence[Node]) -> list[Node]:
    """The momenta that give these velocities at the coordinates in `equations.x`, while the inputs are steady."""
    system, n = equations.system, len(velocities)
    if _has_chart(equations):
        momenta = substitute(equations.mechanics.chart, dict(zip(equations.x[n:], velocities, strict=False)))
    else:
        named = zip([*system.coordinates, *system.velocities], [*equations.x[:n], *velocities], strict=True)
        momenta = state_of(equations, dict(named))
    steady = {node: equations.u[source] for node, source in zip(equations.u, equations.sources, strict=True)}
    return substitute(momenta[n : 2 * n], steady)


def is_linear_in_momenta(equations: Equations) -> bool:
    """Whether the velocities are, so that `momenta_of` is exact. Otherwise it iterates, and may not converge."""
    momenta = equations.x[len(equations.velocities) :][: len(equations.velocities)]
    if _has_chart(equations) or equations.mechanics.chart is equations.x:
        return _has_chart(equations)
    return not any(depends_on(row, momenta) for row in jacobian(equations.velocities, momenta))


def _has_chart(equations: Equations) -> bool:
    """Whether the formula's own way back exists, and no residual has changed the velocities."""
    mechanics = equations.mechanics
    return mechanics.chart is not equations.x and equations.velocities == mechanics.flow[: len(equations.velocities)]
