"""The variables that an FMU shows, in the order of their value references."""

import math
from dataclasses import dataclass

import torch

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics.model import Model
from krl_dynamics.exporters.step import sets_dead_time


@dataclass(frozen=True)
class Variable:
    """A ScalarVariable of type Real. The fields that the standard has take its words."""

    name: str
    node: Node
    causality: str
    description: str
    variability: str = "continuous"
    initial: str = "calculated"
    start: float | None = None
    unit: str = ""
    min: float = -math.inf
    max: float = math.inf


def variables_of(model: Model) -> list[Variable]:
    """The states, their rates, the inputs, the parameters, and then the velocities, outputs and readings."""
    system, equations = model.system, model.equations
    start = _start(model)
    units = {f"{name}{ending}": unit for name in system.angles for ending, unit in (("", "rad"), ("_dot", "rad/s"))}
    units |= {reading: units.get(channel, "") for channel, reading in system.readings.items()}

    def output(name: str, description: str, initial: str = "calculated") -> Variable:
        node, unit = equations.signal(name), units.get(name, "")
        return Variable(name, node, "output", description, initial=initial, start=start.get(name), unit=unit)

    def state(index: int, name: str) -> Variable:
        if name in system.momenta:
            return output(name, "A momentum. It follows from the velocities, unless it has a start value.", "approx")
        if index in equations.rest:
            return output(name, "A state that starts at rest, unless it has a start value.", "approx")
        return output(name, "A coordinate." if system.mechanical else "A state.", "exact")

    def parameter(name: str, node: Node) -> Variable:
        given = system.parameters[name]
        # Inputs are remembered for no longer than the dead time, so it cannot grow during a run.
        variability = "fixed" if sets_dead_time(equations, node) else "tunable"
        return Variable(
            name, node, "parameter", "", variability, "exact", given.value, given.unit, given.min, given.max
        )

    return [
        *(state(index, name) for index, name in enumerate(system.state)),
        *(
            Variable(f"der({name})", rate, "local", "")
            for name, rate in zip(system.state, equations.rates, strict=True)
        ),
        *(Variable(name, equations.signal(name), "input", "", initial="", start=0.0) for name in system.inputs),
        *map(parameter, system.parameters, equations.theta),
        *(output(name, "A velocity.", "exact") for name in system.velocities),
        *(output(name, "An output.") for name in system.outputs),
        *(output(reading, f"What the sensor of {channel} reads.") for channel, reading in system.readings.items()),
    ]


@torch.no_grad()
def _start(model: Model) -> dict[str, float]:
    """The states and velocities at the system's own start."""
    system = model.system
    x = model.state(**system.start)
    start = {name: float(model.observe(name, x)) for name in [*system.state, *system.velocities]} | system.start
    if singular := [name for name, value in start.items() if not math.isfinite(value)]:
        raise KRLError(f"An FMU needs start values, and {singular[0]} is not finite. Give the system a [start].")
    return start
