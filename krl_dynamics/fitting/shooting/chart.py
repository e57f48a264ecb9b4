"""The coordinates in which a fit holds its states, chosen to keep their meaning while the model changes.

A point of the chart has velocities in the place of momenta, and each lag or memory as its distance from rest.
"""

from krl_dynamics.base.graph import Node, constant, gradient
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.equations import Equations
from krl_dynamics.physics.elimination import dot


def state_of_point(equations: Equations) -> list[Node]:
    """The state, with `equations.x` read as a point."""

    def build() -> list[Node]:
        state = list(equations.mechanics.chart)
        for i, rest in equations.rest.items():
            state[i] = state[i] + substitute([rest], dict(zip(equations.x, state, strict=True)))[0]
        return state

    return equations.once("state of point", build)


def point_of_state(equations: Equations) -> list[Node]:
    """The inverse of `state_of_point`."""
    point, n = list(equations.x), len(equations.system.coordinates)
    if equations.mechanics.chart is not equations.mechanics.x:
        point[n : 2 * n] = equations.mechanics.flow[:n]
    return [node - equations.rest.get(i, 0) for i, node in enumerate(point)]


def point_names(equations: Equations) -> tuple[str, ...]:
    """What the entries of a point are."""
    system, plain = equations.system, equations.mechanics.chart is equations.mechanics.x
    return system.state if plain else (*system.coordinates, *system.velocities, *system.added)


def point_rates(equations: Equations) -> list[Node]:
    """The rate of the point, as a function of the point: velocities and accelerations."""

    def build() -> list[Node]:
        flow = [constant(1), *equations.rates]
        rates = [dot(gradient(z, [equations.t, *equations.x]), flow) for z in point_of_state(equations)]
        return substitute(rates, dict(zip(equations.x, state_of_point(equations), strict=True)))

    return equations.once("point rates", build)
