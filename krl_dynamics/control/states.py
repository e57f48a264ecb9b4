"""A state from named values, as graph nodes, so that an episode can start and a sensor be read without torch."""

from collections.abc import Mapping
from typing import Any

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, depends_on, jacobian, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.equations import ZERO, Equations, Field
from krl_dynamics.physics.elimination import solve_symmetric

NEWTON_STEPS = 12


def state_of(equations: Equations, named: Mapping[str, Node]) -> list[Node]:
    """The state at which states and velocities have the named values; what is left out is zero.

    A state that has a value at rest takes that instead. The nodes may depend on the equations' `t`, `u` and `theta`.
    """
    system, n = equations.system, len(equations.system.coordinates)
    for momentum, velocity in zip(system.momenta, system.velocities, strict=True):
        if momentum in named and velocity in named:
            raise KRLError(f"Both {momentum} and {velocity} are given, and each settles the other. Give one.")
    x = [named.get(name, ZERO) for name in system.state]
    unknown = [i for i, momentum in enumerate(system.momenta) if momentum not in named]
    momenta = [equations.x[n + i] for i in unknown]
    slopes = jacobian([equations.velocities[i] for i in unknown], momenta)
    wanted = variables("wanted", n)  # Stand-ins, since the named values may themselves depend on the state.
    misses = [equations.velocities[i] - wanted[i] for i in unknown]
    speeds = {stand_in: named.get(name, ZERO) for stand_in, name in zip(wanted, system.velocities, strict=True)}
    better = [p - step for p, step in zip(momenta, solve_symmetric(slopes, misses), strict=True)]
    # One step of Newton's method is exact where velocity is linear in momentum, as it nearly always is.
    for _ in range(NEWTON_STEPS if any(depends_on(row, momenta) for row in slopes) else 1):
        so_far = speeds | dict(zip(equations.x, x, strict=True))
        for i, value in zip(unknown, substitute(better, so_far), strict=True):
            x[n + i] = value
    given = {i for i, name in enumerate(system.state) if name in named or i < 2 * n}
    return substitute(equations.completed(given), dict(zip(equations.x, x, strict=True)))


def varied(field: Field, **changes: Any) -> Field:
    """The field with some of its attributes replaced."""
    result = Field(field.t, field.x, field.u, field.theta, field.rates)
    vars(result).update({"delays": field.delays, "events": field.events, **changes})
    return result
