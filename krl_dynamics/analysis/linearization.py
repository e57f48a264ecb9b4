"""A model's linear approximation at an operating point, in coordinates and velocities."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from krl_dynamics.analysis.linear_system import LinearSystem
from krl_dynamics.base.errors import KRLError, listing
from krl_dynamics.base.graph import Node, apply, constant, depends_on, ordered
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.base.threads import one_thread
from krl_dynamics.dynamics.equations import Equations
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.operating_point import OperatingPoint
from krl_dynamics.simulation.sampled import dead_times


@one_thread()
def linearization(
    model: Model, x: Any, u: Any = None, t: float = 0.0, outputs: Sequence[str] | None = None
) -> LinearSystem:
    """The exact derivatives of a model's rates and outputs at one point.

    With z(x, u) the coordinates, velocities and added states, and T = ∂z/∂x:

        A = ∂ż/∂x·T⁻¹,   B = ∂ż/∂u,   C = ∂y/∂x·T⁻¹,   D = ∂y/∂u

    The linear state is T·δx. That is δz, less any part of a velocity that follows an input at once, which D holds.

    Args:
        x: A state, which may leave out added states; or states and velocities by name, with the others zero.
        u: The inputs, in order or by name. They are zero if left out, and have been steady for any dead time.
        outputs: Names or formulas. By default every state and output. A name stands for what its sensor reads.
    """
    point = OperatingPoint(model, x, u, t)
    system, equations = model.system, model.equations
    states, size = motion_names(model), len(system.state)
    names = tuple(dict.fromkeys([*states, *system.outputs, *system.sensors] if outputs is None else listed(outputs)))
    chart = [equations.signal(name) for name in states]
    nodes = [*chart, *map(equations.rate_of, chart), *output_nodes(equations, names)]
    values, slopes = point.jacobian(nodes)
    if not (np.isfinite(values).all() and np.isfinite(slopes).all()):
        raise KRLError(f"The model has no finite derivative at {point}. Choose another point.")
    try:
        by_state = np.linalg.solve(slopes[:size, :size].T, slopes[size:, :size].T).T
    except np.linalg.LinAlgError:
        raise KRLError(f"The velocities do not determine the momenta at {point}. Choose another point.") from None
    by_input = slopes[size:, size:]
    return LinearSystem(
        A=by_state[:size],
        B=by_input[:size],
        C=by_state[size:],
        D=by_input[size:],
        states=states,
        inputs=system.inputs,
        outputs=names,
        delays=delays_of(model),
        name=system.name,
        point=dict(zip([*states, *system.inputs], [*values[:size].tolist(), *point.u.tolist()], strict=True)),
        drift=values[size : 2 * size],
        notes=tuple(_notes(point, nodes)),
    )


@one_thread()
def steady_state(model: Model, x: Any, u: Any = None, t: float = 0.0) -> np.ndarray:
    """A state, shape (state,), in which the model rests under a constant input. The search starts from `x`."""
    point, rates = OperatingPoint(model, x, u, t), model.equations.rates
    start, before = point.x, point.values(rates)

    def linear(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point.x = state
        values, slopes = point.jacobian(rates)
        return values, slopes[:, : len(state)]

    with suppress(ValueError):  # SciPy's word for rates that are not finite.
        found = least_squares(
            lambda state: linear(state)[0], start, lambda state: linear(state)[1], method="lm", max_nfev=200
        ).x
        after, slopes = linear(found)
        if (np.abs(after) <= 1e-8 * (np.abs(before) + np.abs(slopes) @ (np.abs(start) + np.abs(found)))).all():
            return found
    point.x = start
    raise KRLError(f"No state of rest was found near {point}. Start nearer to one, or change the inputs.")


def motion_names(model: Model) -> tuple[str, ...]:
    """The state's names, with velocities in the place of momenta."""
    system = model.system
    return (*system.coordinates, *system.velocities, *system.state[2 * len(system.coordinates) :])


def output_nodes(equations: Equations, outputs: Sequence[str]) -> list[Node]:
    """What the sensor of each name reads, or else the name's or the formula's own value."""
    sensed = equations.system.sensors
    return [equations.reading(text) if text in sensed else equations.formula(text, "the output") for text in outputs]


def delays_of(model: Model) -> tuple[tuple[int, float], ...]:
    """For each of the equations' delays, the index of its input and its length [s]."""
    lengths = dead_times(model.equations, model.theta().numpy())
    return tuple(zip([delay.source for delay in model.equations.delays], lengths.tolist(), strict=True))


def listed(outputs: Sequence[str]) -> list[str]:
    """One output or several, as a list that is not empty."""
    if not (names := [outputs] if isinstance(outputs, str) else list(outputs)):
        raise KRLError("outputs is empty. Name at least one, or leave it out.")
    return names


def _notes(point: OperatingPoint, nodes: Sequence[Node]) -> list[str]:
    """What the derivatives leave out at this point."""
    equations = point.model.equations
    signs = [node.args[0] for node in ordered(nodes) if node.op == "sign"]
    # The slope of |v| is a sign too, but a force such as v·|v| is smooth. So the values on either side decide.
    edges = [edge for edge in signs if depends_on([edge], [*equations.x, *equations.u])]
    on_edge = [edge for edge, value in zip(edges, point.values(edges) if edges else (), strict=True) if value == 0]
    events = [event.name for event in equations.events]
    notes = [f"The linear model leaves out {listing(events, 2)}."] * bool(events)
    if on_edge:
        below, above = (point.values(_with_signs(nodes, on_edge, side)) for side in (-1, 1))
        if (below != above).any():
            notes += ["The model jumps here, as dry friction does at rest. The derivatives leave the jump out."]
    return notes


def _with_signs(nodes: Sequence[Node], edges: Sequence[Node], side: int) -> list[Node]:
    return substitute(nodes, {apply("sign", edge): constant(side) for edge in edges})
