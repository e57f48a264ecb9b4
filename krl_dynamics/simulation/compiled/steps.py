"""One step of a fixed-step method, as graph nodes."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from krl_dynamics.base.graph import Node, Program, apply, constant, depends_on, variable, variables
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.simulation import methods


def explicit_step(
    field: Field, t: Node, x: Sequence[Node], u: Sequence[Node], h: Node, method: str = "rk4"
) -> list[Node]:
    """The state after one step of an explicit method, with the input held."""
    return _trace(field, method, t, x, lambda fraction: u, h, [])[0]


def step_program(field: Field, method: str, event: Node | None) -> tuple[Program, int]:
    """The program that the rollout loop repeats, and how many of its values are a guess to iterate on.

    Inputs: x, the guess, t, h, the input at each stage and at both ends, theta.
    Outputs: the next x, a better guess, the next x's size, the guess's relative change, and the event at both ends.
    """
    rule, n, h = methods.FIXED[method], len(field.x), variable("h")
    guess = [variables(f"k{i}", n) for i in range(rule.guesses)]
    inputs = {fraction: variables(f"u{i}", len(field.u)) for i, fraction in enumerate(fractions(method))}
    after, better = _trace(field, method, field.t, field.x, inputs.__getitem__, h, guess)
    old, new = [k for stage in guess for k in stage], [k for stage in better for k in stage]
    if not depends_on(after, old):
        old, new = [], []

    largest = partial(reduce, _larger)
    scale = [_larger(apply("abs", a), apply("abs", b)) for a, b in zip(field.x, after, strict=True)]
    floor = methods.SCALE_FLOOR * largest(scale) + 1e-300
    changes = [apply("abs", b - a) / (scale[i % n] + floor) for i, (a, b) in enumerate(zip(old, new, strict=True))]
    size = sum((apply("abs", value) for value in after), constant(0))
    ends = [constant(0)] * 2
    if event is not None:
        ends = field.at([event], field.t, field.x, inputs[0]) + field.at([event], field.t + h, after, inputs[1])
    arguments = [*field.x, *old, field.t, h, *(node for stage in inputs.values() for node in stage), *field.theta]
    return Program(arguments, [*after, *new, size, h * largest(changes or [constant(0)]), *ends]), len(old)


def fractions(method: str) -> list[float]:
    """The points of a step at which the input is needed."""
    return sorted({0.0, 1.0, *methods.FIXED[method].c})


def _larger(a: Node, b: Node) -> Node:
    return apply("where", apply("less", a, b), b, a)  # One instruction, where a NaN-proof max takes several.


def _trace(
    field: Field,
    method: str,
    t: Node,
    x: Sequence[Node],
    inputs: Callable[[float], Sequence[Node]],
    h: Node,
    guess: list[list[Node]],
) -> tuple[list[Node], list[list[Node]]]:
    def rate(fraction: float, state: np.ndarray) -> np.ndarray:
        return np.array(field.at(field.rates, t + fraction * h, list(state), inputs(fraction)))

    momenta = (np.arange(len(x)) >= len(x) // 2) * 1.0
    after, better = methods.FIXED[method].step(rate, np.array(x), h, [np.array(k) for k in guess], momenta)
    return list(after), [list(k) for k in better]
