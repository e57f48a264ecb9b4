"""A regulator's whole `step` as graph programs over one flat memory, from which it is exported."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, Program, apply, constant, gradient, variables
from krl_dynamics.base.graph.formulas import wrap
from krl_dynamics.base.graph.node import less, substitute, where
from krl_dynamics.control.actuator import Actuator
from krl_dynamics.control.estimating import filtering
from krl_dynamics.control.lqr import LQR
from krl_dynamics.simulation.sampled import SampledStep

FINITE = 1e30  # Anything larger counts as not finite, in single precision too.
MAX_UNROLLED = 256  # RK4 steps in a control period, for the filter and the prediction through the delay together.


class StepPrograms(NamedTuple):
    """Each program maps (memory, readings, references) to (memory, inputs).

    Run `start` while memory[0] is 0, which means that the filter has no estimate, and otherwise `step`. A reading that
    is NaN is missing. A reference that is NaN follows the task, and a measured input that is NaN or wild is held.
    """

    start: Program
    step: Program
    memory: np.ndarray  # After a reset.
    estimates: dict[str, int]  # The place in the memory of each state's estimate.
    readings: tuple[str, ...]
    references: tuple[str, ...]  # The task's references, then its measured inputs.
    inputs: tuple[str, ...]


def step_programs(controller: LQR) -> StepPrograms:
    """Those of an `LQR` or a `SwingUp`. They give what its `step` does, with each reference given as a number."""
    observer, problem = controller.observer, controller.problem
    if observer.tracked:
        raise KRLError("A controller that tracks parameters recomputes its gain, which an export cannot. Drop track=.")
    if not observer.sensors.names:
        raise KRLError("None of the task's observations tells of the state, so there is no filter to export.")
    if (steps := controller.probe.accurate * (1 + controller.stage.lead)) > MAX_UNROLLED:
        raise KRLError(
            f"A control period takes {steps} integration steps, and the limit for an export is {MAX_UNROLLED}. The "
            "delay is too many periods long, or the model is too stiff. Change dt."
        )
    tracer = _Tracer(controller)
    estimates = {name: 2 + i for i, name in enumerate(problem.system.state)}
    names = observer.sensors.names, problem.given, problem.inputs
    return StepPrograms(tracer.program(True), tracer.program(False), tracer.first, estimates, *names)


class _Tracer:
    """It follows `Controller.step` line by line, on nodes."""

    def __init__(self, controller: LQR) -> None:
        self.controller, self.problem, self.observer = controller, controller.problem, controller.observer
        self.actuator, self.design = Actuator(self.problem, controller.stage.lead), controller.first_design
        parts = [np.zeros(len(self.observer.flat)), np.zeros(1), np.zeros(len(self.problem.given))]
        parts += [self.actuator.tape.ravel(), self.design["target"], np.zeros(3 * len(self.observer.leaps))]
        self.first, self._ends = np.concatenate(parts), np.cumsum([len(part) for part in parts])[:-1]

    def program(self, starting: bool) -> Program:
        problem, stage, actuator, dt = self.problem, self.controller.stage, self.actuator, self.problem.task.dt
        memory, readings = variables("memory", len(self.first)), variables("reading", len(self.observer.sensors.names))
        told = variables("told", len(problem.given))
        flat, (count,), shifts, old_tape, target, held = np.split(np.array(memory), self._ends)
        t, first = count * dt, len(told) - len(problem.measured)
        known = [less(apply("abs", value), FINITE) for value in told[:first]]
        known += filtering.on_nodes(filtering.screen)(held.reshape(3, -1), told[first:], self.observer.leaps)
        courses = [substitute(problem.scheduled, {problem.field.t: t + k * dt}) for k in range(stage.lead + 1)]
        for i in range(first, len(told)):
            shifts[i] = where(known[i], told[i] - courses[0][i], shifts[i])
        coming = [[where(known[i], told[i], each[i] + shifts[i]) for i in range(len(told))] for each in courses]

        old_tape = old_tape.reshape(actuator.tape.shape)
        tape, last = np.vstack([old_tape[1:], old_tape[-1:]]), list(old_tape[-1, problem.controlled])
        for column, i in zip(problem.measured, range(first, len(told)), strict=True):
            tape[actuator.now :, column] = [each[i] for each in coming]
            tape[: actuator.now, column] = [where(count, old, coming[0][i]) for old in tape[: actuator.now, column]]
        estimate = self._filter(flat, starting, t, tape[: actuator.now], coming[0], readings)
        x, theta = list(estimate[: len(problem.field.x)]), self._theta(estimate)
        for k in range(stage.lead):
            x = self._advance(x, t + k * dt, tape[k + 1 : actuator.now + k + 1], theta)
        arguments, outputs = self.controller.law()
        fixed = [*self.design["constants"], *self.controller.settings]
        values = [*x, *stage.earlier(tape, actuator.due), t + stage.lead * dt, *coming[-1], *theta, *target, *fixed]
        decided = _bound(outputs, arguments, values)
        wanted, moved = decided[: len(last)], decided[len(last) :]

        ready = flat[0]
        wanted = [where(less(apply("abs", a), FINITE), a, b) for a, b in zip(wanted, problem.rest, strict=True)]
        u = self._nearest(problem.limited([where(ready, a, b) for a, b in zip(wanted, last, strict=True)], last))
        tape[actuator.due :, problem.controlled] = u
        target[:] = [where(ready, a, b) for a, b in zip(moved, target, strict=True)]
        return Program([*memory, *readings, *told], [*flat, count + 1, *shifts, *tape.flat, *target, *held, *u])

    def _filter(
        self, flat: np.ndarray, starting: bool, t: Node, tape: np.ndarray, references: list[Node], readings: list[Node]
    ) -> np.ndarray:
        """Update the filter's part of the memory in place, and return the estimate."""
        observer, problem, n = self.observer, self.problem, len(self.problem.field.x)
        memory, unknown = (
            filtering.Memory.of(flat, len(observer.unknowns.sizes)),
            variables("unknown", len(observer.unknowns.sizes)),
        )
        arguments, outputs = observer.sensors.program()
        read = _bound(outputs, arguments, [*unknown[:n], t, *tape.flat, *references, *self._theta(unknown)])

        def at(estimate: np.ndarray, nodes: list[Node]) -> tuple[np.ndarray, np.ndarray]:
            entries = [entry for node in nodes for entry in (node, *gradient(node, unknown))]
            table = np.array(_bound(entries, unknown, list(estimate))).reshape(len(nodes), -1)
            return table[:, 0], table[:, 1:]

        def sense(estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, slopes = at(estimate, read)
            gaps = zip(readings - values, observer.sensors.periodic, strict=True)
            return np.array([wrap(gap) if angle else gap for gap, angle in gaps]), slopes

        if starting:
            prior = np.concatenate([observer.probe.starts.mean(0), problem.theta[observer.unknowns.places]])
            start, angles = filtering.on_nodes(filtering.start), observer.sensors.unread_angles
            start(memory, observer.tuning, prior, observer.unknowns.covariance, n, angles, sense)
        else:
            after = self._advance(unknown[:n], t - problem.task.dt, tape, self._theta(unknown))
            moved, slopes = at(memory.estimate, [*after, *unknown[n:]])
            filtering.on_nodes(filtering.advance)(memory, observer.tuning, moved, slopes)
            innovations, slopes = sense(memory.estimate)
            filtering.on_nodes(filtering.correct)(memory, observer.tuning, readings, innovations, slopes, slopes.copy())
        return memory.estimate

    def _theta(self, estimate: Sequence[Node] | np.ndarray) -> list[Node]:
        theta = np.array([constant(value) for value in self.problem.theta])
        theta[self.observer.unknowns.places] = estimate[len(self.problem.field.x) :]
        return list(theta)

    def _advance(self, x: list[Node], t: Node, tape: np.ndarray, theta: list[Node]) -> list[Node]:
        problem, count = self.problem, self.controller.probe.accurate
        step = SampledStep(problem.field, problem.task.dt, list(tape[::-1]), list(problem.dead_times), problem.stiff)
        for index in range(count):
            x = step.substep(t, x, index, count)
        return _bound(x, problem.field.theta, theta)

    def _nearest(self, u: list[Node]) -> list[Node]:
        """The discrete action that is nearest, if there are any."""
        best, least = u, constant(FINITE)
        for level in () if self.problem.levels is None else self.problem.levels:
            distance = sum((apply("abs", a - b) for a, b in zip(u, level, strict=True)), constant(0))
            best = [where(less(distance, least), a, b) for a, b in zip(level, best, strict=True)]
            least = apply("min", distance, least)
        return best


def _bound(outputs: Sequence[Node], arguments: Sequence[Node], values: Sequence[Node | float]) -> list[Node]:
    return substitute(outputs, dict(zip(arguments, map(constant, values), strict=True)))
