"""One step of a fixed-step method, as graph nodes."""

from collections.abc import Callable, Sequence

import numpy as np

from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.simulation import methods


def explicit_step(
    field: Field, t: Node, x: Sequence[Node], u: Sequence[Node], h: Node, method: str = "rk4"
) -> list[Node]:
    """The state after one step of an explicit method, with the input held."""
    return trace_step(field, method, t, x, lambda fraction: u, h, [])[0]


def trace_step(
    field: Field,
    method: str,
    t: Node,
    x: Sequence[Node],
    inputs: Callable[[float], Sequence[Node]],
    h: Node,
    guess: list[list[Node]],
    coordinates: int = 0,
) -> tuple[list[Node], list[list[Node]]]:
    """The next state and a better guess, with `inputs` giving the input at each fraction of the step.

    Only Verlet needs to know how many of the states are `coordinates`.
    """

    def rate(fraction: float, state: np.ndarray) -> np.ndarray:
        return np.array(field.at(field.rates, t + fraction * h, list(state), inputs(fraction)))

    momenta = (np.arange(len(x)) >= coordinates) * 1.0
    after, better = methods.FIXED[method].step(rate, np.array(x), h, [np.array(k) for k in guess], momenta)
    return list(after), [list(k) for k in better]
