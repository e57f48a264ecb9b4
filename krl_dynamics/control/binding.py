"""Matching a task to a model: the checks on its names, and what it leaves to defaults."""

import math

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.graph import Node, constant, depends_on, evaluate
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.control.task import Distribution, Task
from krl_dynamics.dynamics.model import Model
from krl_dynamics.physics.system import System


def check_names(model: Model, task: Task) -> None:
    """Raise unless the task's names are the model's, and every input is accounted for."""
    system = model.system
    inputs = [name for name in system.inputs if name not in task.measured]
    if not inputs:
        raise KRLError(f"The system {system.name!r} has no inputs to control. List some, and use them in a force.")
    for name in (*task.limits, *task.rate_limits, *task.measured):
        check_choice("input", name, system.inputs)
    for name in inputs:
        if name not in task.limits:
            raise KRLError(
                f"The task has no limits for the input {name!r}. Give some, or list it as measured; "
                "(0, 0) holds it at zero."
            )
    for name in task.start:
        check_choice("start variable", name, [*system.state, *system.velocities])
    for name in task.process_noise:
        check_choice("state with process noise", name, system.state)
    for name in task.randomize:
        check_choice("parameter", name, system.parameters)
    for name in task.reference:
        if name in model.equations.names and name not in task.measured:
            raise KRLError(f"The reference {name!r} has the name of one of the system's variables. Rename it.")


def course(model: Model, task: Task, name: str) -> Node:
    """A reference in `t`. A measured input that has none stays in the middle of what a fit saw of it."""
    if name not in task.reference:
        return constant(sum(model.region.get(name, (0, 0))) / 2)
    expression = parse_formula(task.reference[name], ["t"], f"the reference {name}")
    return evaluate(expression, {"t": model.equations.t})


def known_only_as_read(model: Model) -> dict[str, Node]:
    """For each channel whose reading depends on the inputs even at rest, that reading without the sensor's own lag.

    Such a sensor holds a part of the plant's response, and a log cannot tell how that is shared with the state. So a
    task's formulas mean the sum.
    """
    eq, system = model.equations, model.system
    resting = dict(zip(eq.x, eq.completed(range(system.essential)), strict=True))
    lags = {state: value for state, value in resting.items() if not depends_on([value], eq.u)}
    readings = {name: eq.reading(name) for name in system.readings if not depends_on([eq.signal(name)], eq.u)}
    return {
        name: substitute([node], lags)[0]
        for name, node in readings.items()
        if depends_on(substitute([node], resting), eq.u)
    }


def usual_observations(system: System) -> list[str]:
    """All that settles the state, with an angle as its cosine and sine."""
    angles = system.angles
    return [
        text for name in _motion(system) for text in ((f"cos({name})", f"sin({name})") if name in angles else [name])
    ]


def usual_start(model: Model) -> dict[str, Distribution]:
    """Any angle, the middle half of what a fit saw of the other positions, and a gentle speed."""
    start = {}
    for name in _motion(model.system):
        low, high = model.region.get(name, (-2.0, 2.0))
        middle, half = (low + high) / 2, (high - low) / 4
        if name in model.system.angles:
            middle, half = 0.0, math.pi
        elif name in model.system.velocities:
            middle, half = 0.0, min(half, 1.0)
        start[name] = Distribution(middle - half, 2 * half)
    return start


def drawn_parameter(model: Model, task: Task, name: str) -> Distribution:
    """How an episode draws a parameter."""
    parameter = model.system.parameters[name]
    drawn = task.randomize.get(name, Distribution(parameter.value))
    if drawn.offset < parameter.min or drawn.offset + drawn.scale * (not drawn.normal) > parameter.max:
        raise KRLError(
            f"The task draws {name!r} beyond its bounds [{parameter.min:g}, {parameter.max:g}]. Narrow the range."
        )
    return drawn._replace(low=parameter.min, high=parameter.max)


def _motion(system: System) -> tuple[str, ...]:
    """The names that settle the state: coordinates and velocities, and the states that have no value at rest."""
    return (*system.coordinates, *system.velocities, *system.state[2 * len(system.coordinates) : system.essential])
