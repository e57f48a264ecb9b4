"""What a filter reads: which formulas, how noisy each is, and a user's readings in their order."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.graph import Node, depends_on, gradient, variable
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.control.probe import Probe
from krl_dynamics.control.problem import JUST_BEFORE
from krl_dynamics.dynamics.equations import ZERO
from krl_dynamics.simulation.request import checked_positive
from krl_dynamics.simulation.sampled import SampledStep


class Sensors:
    """The measures that tell of the state. Any others are references or measured inputs, or are passed over.

    Attributes:
        names, nodes, columns: Each sensor's formula, its node, and its place among the measures.
        periodic: Shape (sensor,): which are angles, whose innovations go the short way round.
        unread_angles: The places in the state of the angles that no sensor gives directly.
        variance: Shape (sensor,), of their noise.
        reach: Shape (sensor,): twice as far as the model was seen to move each reading in one period.
    """

    def __init__(self, probe: Probe, measures: Sequence[str], noise: float | Mapping[str, float] | None) -> None:
        self.probe, self.measures, problem = probe, tuple(measures), probe.problem
        nodes = [problem.reading(text) for text in measures]
        self.columns = np.flatnonzero([depends_on([node], problem.field.x) for node in nodes])
        self.names, self.nodes = tuple(self.measures[i] for i in self.columns), [nodes[i] for i in self.columns]
        self._order = (*measures, *(name for name in problem.task.measured if name not in measures))
        self._given = [(text, i) for i, text in enumerate(self._order) if text in problem.given]
        self.periodic = np.array([is_angle(text, problem.system.angles) for text in self.names], bool)
        self.unread_angles = [
            i for i in np.flatnonzero(problem.angles).tolist() if problem.field.x[i] not in self.nodes
        ]

        before, after = (self._probed(self.nodes, x) for x in (probe.x, probe.after))
        moves = np.abs(after - before)
        self.reach = 2 * np.where(self.periodic, np.minimum(moves, np.abs(moves - math.tau)), moves).max(0)
        given = noise if isinstance(noise, Mapping) else {} if noise is None else dict.fromkeys(self.names, noise)
        for name in given:
            check_choice("measure", name, measures)
        deviations = [
            checked_positive(f"the noise of {text}", given[text]) if text in given else self._deviation(text, usual)
            for text, usual in zip(self.names, before.std(0), strict=True)
        ]
        self.variance = np.square(deviations)

    def split(self, y: Any) -> tuple[np.ndarray, dict[str, float]]:
        """A user's readings as the sensors', and by name those of references and measured inputs.

        An array holds the sensors alone, or all the measures, which the other measured inputs may follow.
        """
        if isinstance(y, Mapping):
            given = self.probe.problem.given
            for name in y:
                check_choice("measure", name, (*self.measures, *given))
            values = {name: _number(name, value) for name, value in y.items()}
            readings = np.array([values.get(name, math.nan) for name in self.names])
            return readings, {name: values[name] for name in given if name in values}
        readings = np.atleast_1d(to_numpy(y, "the readings"))
        if readings.shape in ((len(self.measures),), (len(self._order),)):
            return readings[self.columns], {name: readings[i] for name, i in self._given if i < len(readings)}
        if readings.shape != (len(self.names),):
            raise KRLError(f"Expected a reading for each of {list(self._order)}; got shape {readings.shape}.")
        return readings, {}

    def program(self) -> tuple[list[Node], list[Node]]:
        """The readings, of (x, t, the tape of inputs until t, references, theta)."""
        problem, field = self.probe.problem, self.probe.problem.field
        tape = problem.tape(problem.depth + 1)
        inputs = SampledStep(field, problem.task.dt, list(tape[::-1]), list(problem.dead_times)).inputs(JUST_BEFORE)
        acted = {old: new for old, new in zip(field.u, inputs, strict=True) if old not in problem.references}
        nodes = substitute(self.nodes, acted | dict.fromkeys(problem.moves, ZERO))
        return [*field.x, field.t, *tape.flat, *problem.references, *field.theta], nodes

    def _deviation(self, text: str, usual: float) -> float:
        """A variable's noise reaches a formula of it through the formula's steepest slope."""
        problem = self.probe.problem
        stated = {**problem.model.sensor_noise, **problem.task.noise}
        errors = {name: variable(f"noise on {name}") for name in stated}
        slopes = gradient(problem.reading(text, errors), list(errors.values()))
        steepest = [
            abs(node.value) if node.op == "const" else np.abs(self._probed([node], self.probe.x)).max()
            for node in substitute(slopes, dict.fromkeys(errors.values(), ZERO))
        ]
        deviation = math.hypot(*np.multiply(steepest, list(stated.values())))
        return max(deviation, 1e-6 * usual) if deviation else 1e-3 * usual or 1e-9

    def _probed(self, nodes: Sequence[Node], x: np.ndarray) -> np.ndarray:
        problem = self.probe.problem
        return np.nan_to_num(problem.evaluator(nodes)(x, 0.0, self.probe.u, problem.theta), posinf=0, neginf=0)


def _number(name: str, value: Any) -> float:
    array = to_numpy(math.nan if value is None else value, f"the reading {name!r}")
    if array.size != 1:
        raise KRLError(f"Expected one number for the reading {name!r}; got shape {array.shape}.")
    return array.item()


def is_angle(text: str, angles: Sequence[str]) -> bool:
    """Whether a formula is one of those angles, or a function whose value wraps round."""
    expression = parse_formula(text, None, "a measure", None)
    return str(expression) in angles or getattr(expression.func, "__name__", "") in ("wrap", "atan2")
