"""What every controller does: estimate the state, look past the delay, keep within the limits, and report."""

import copy
import gc
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.control.actuator import Actuator
from krl_dynamics.control.observer import Observer, rebuild
from krl_dynamics.control.preview import Preview
from krl_dynamics.control.probe import Probe
from krl_dynamics.control.problem import Problem, TaskSource, checked_vector
from krl_dynamics.control.stage import Stage
from krl_dynamics.control.status import Status
from krl_dynamics.dynamics.model import Model

Arguments = ParamSpec("Arguments")
FILTER_OPTIONS = ("measures", "noise", "disturbance", "process_noise", "disturbed", "track")


def _uninterrupted(method: Callable[Arguments, np.ndarray]) -> Callable[Arguments, np.ndarray]:
    """Put off Python's garbage collection, whose full pass takes a tenth of a second once torch is loaded."""

    @wraps(method)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> np.ndarray:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return method(*arguments, **keywords)
        finally:
            if collecting:
                gc.enable()

    return call


class Controller(ABC):
    """Turns readings, or a state, into an input, once every control period.

    Args:
        arguments: The subclass's own, with which a copy is made.
        filtering: For the `Observer`.

    Attributes:
        observer: The filter that `step` uses.
        status: How the latest step went.
    """

    budget: float | None = None
    _plans_rate_limits = False
    _exports = False  # If it does, its filter has the export's exact Jacobians.
    _memory: tuple[str, ...] = ()  # The attributes of a subclass that change as it runs.

    def __init__(
        self, model: Model, task: TaskSource, arguments: Mapping[str, Any], filtering: Mapping[str, Any]
    ) -> None:
        for name in filtering:
            check_choice("option", name, [*arguments, *FILTER_OPTIONS])
        self._arguments, self._filtering = {**arguments, **filtering}, dict(filtering)
        problem = self.problem = Problem(model, task)
        self.model, self.task, self.probe = problem.model, problem.task, Probe(problem)
        self.stage = Stage(problem, self._plans_rate_limits)
        self.observer = Observer(self.model, self.task, **filtering, probe=self.probe, exact=self._exports)
        lead = self.stage.lead
        self._predictor = problem.sampled(problem.depth + lead, lanes=1) if lead else None
        Controller.reset(self)

    def reset(self, u: Any = None) -> None:
        """Start an episode, with the clock at zero.

        Args:
            u: The input that has been acting until now, for a smooth takeover. By default the inputs are at rest.
        """
        problem = self.problem
        held = None if u is None else np.clip(checked_vector(u, "the input", problem.inputs), problem.low, problem.high)
        self._clock = 0.0, 0  # The last time that was given, and the periods since.
        self._actuator, self._preview = Actuator(problem, self.stage.lead, held), Preview(problem)
        self.status = Status()
        self.observer.reset()

    def step(self, reading: Any, t: float | None = None, reference: Mapping[str, Any] | None = None) -> np.ndarray:
        """The input, shape (input,), for this period's readings. It is finite and within the task's limits.

        A Kalman filter estimates the state and constant disturbances, so a wrong model leaves no steady offset.

        Args:
            reading: The task's observations, in order or by name. NaN marks one that is missing.
            t, reference: As for `act`.
        """
        return self.step_through(self.observer, reading, t, reference)

    @_uninterrupted
    def act(self, x: Any, t: float | None = None, reference: Mapping[str, Any] | None = None) -> np.ndarray:
        """The input, shape (input,), for the state x, shape (state,). It is finite and within the task's limits.

        Args:
            t: The time [s]. By default, one control period after the last call.
            reference: References and measured inputs in place of the task's own, by name: a number, a function of
                time, or the values for this step and those after it, the last of which is then held.
        """
        started, now = time.perf_counter(), self._time(t)
        x = self.problem.checked_state(x, "the state", now, self._actuator.last)
        self._begin(now, {}, reference)
        return self._finish(started, now, x, None)

    def observer_for(self, measures: Sequence[str]) -> Observer:
        """A filter with this controller's settings, for sensors that may be other than its own."""
        if tuple(measures) == self.observer.measures:
            return self.observer
        options = {**self._filtering, "measures": measures}
        if isinstance(options.get("noise"), Mapping):
            options["noise"] = {name: value for name, value in options["noise"].items() if name in measures}
        return Observer(self.model, self.task, **options, probe=self.probe, exact=self._exports)

    @_uninterrupted
    def step_through(
        self, observer: Observer, reading: Any, t: float | None = None, reference: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """`step`, with the readings of a filter from `observer_for`."""
        started, now = time.perf_counter(), self._time(t)
        if not observer.sensors.names:
            raise KRLError("None of the task's observations tells of the state. Add one, or call act with the state.")
        readings, given = observer.split(reading)
        references = self._begin(now, given, reference)
        observer.take(readings, now, self._actuator.tape[: self._actuator.now], references)
        return self._finish(started, now, observer.x, observer)

    def override(self, u: Any) -> np.ndarray:
        """Take another input in place of the one that was just given, and return it within the limits."""
        return self._actuator.command(checked_vector(u, "the input", self.problem.inputs))

    @property
    def acting(self) -> np.ndarray:
        """All of the system's inputs during the present period, which lag the commands by the task's delay."""
        return self._actuator.acting

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, (type(self), self.model, self.task, self._arguments), self.__getstate__()

    def __copy__(self) -> "Controller":
        return copy.deepcopy(self, {id(self.model): self.model})  # It shares the model, and nothing that changes.

    def __getstate__(self) -> dict[str, Any]:
        names = ("_clock", "_actuator", "_preview", "status", *self._memory)
        return {name: getattr(self, name) for name in names} | {"observer": self.observer.__reduce__()[2]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.observer.__setstate__(state["observer"])
        vars(self).update(state, observer=self.observer)

    @abstractmethod
    def _decide(
        self, z: np.ndarray, t: float, theta: np.ndarray, observer: Observer | None, started: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """The input that is wanted, and fields for the status.

        Args:
            z, t: The stage's state and time, which lie its `lead` ahead.
            theta: The parameters and disturbances.
            observer: Where they came from, if they are estimates.
            started: When the step began, by `time.perf_counter`.
        """

    def _warm_up(self) -> None:
        """Compile and load now, rather than inside the first control period."""
        problem, x = self.problem, self.probe.starts[0]
        reference = dict(zip(problem.given, problem.reference_at(np.zeros(1))[0], strict=True))
        self.reset()
        self.act(x, reference=reference)
        if self.observer.sensors.names:
            read = problem.evaluator([problem.reading(text) for text in self.observer.measures])
            for _ in range(2):
                self.step(read(x, 0.0, problem.rest, problem.theta)[0], reference=reference)
        self.reset()

    def _time(self, t: float | None) -> float:
        if t is not None:
            self._clock = float(checked_vector(t, "the time", ["t"])[0]), 0
        return self._clock[0] + self._clock[1] * self.task.dt

    def _begin(self, now: float, read: Mapping[str, float], reference: Mapping[str, Any] | None) -> np.ndarray:
        """Move on to this period, and return its references."""
        self.problem.follow_model()
        self._preview.begin(now, read, reference)
        if not self.problem.given:
            self._actuator.begin()
            return self._preview.shifts
        coming = self._preview(np.arange(len(self._actuator.tape) - self._actuator.now))
        self._actuator.begin(coming)
        return coming[0]

    def _finish(self, started: float, now: float, x: np.ndarray, observer: Observer | None) -> np.ndarray:
        problem, actuator, lead, dt = self.problem, self._actuator, self.stage.lead, self.task.dt
        theta, wanted = problem.theta if observer is None else observer.theta, actuator.last
        fields: dict[str, Any] = {"blind": True}
        if observer is None or observer.ready:
            if self._predictor:
                tape, substeps = actuator.tape[1 : actuator.now + lead].ravel(), self.probe.accurate
                given = x, 0.0, now, tape, theta, substeps, dt
                x = self._predictor(*given, times=lead * substeps, carried=self._predictor.outputs)[0, : len(x)]
            z = np.concatenate([x, self.stage.earlier(actuator.tape, actuator.due)])
            with np.errstate(all="ignore"):
                wanted, fields = self._decide(z, now + lead * dt, theta, observer, started)
        u = actuator.command(np.where(np.isfinite(wanted), wanted, problem.rest))
        if observer:
            fields |= {"missing": observer.missing, "rejected": observer.rejected}
        seconds, self._clock = time.perf_counter() - started, (self._clock[0], self._clock[1] + 1)
        late = seconds > (self.budget or dt)
        self.status = Status(**fields, seconds=seconds, overrun=late, overruns=self.status.overruns + late)
        return u

    def _given(self, ahead: np.ndarray) -> np.ndarray:
        """What the stage is `given`, shape (time, given), at whole numbers of periods after its start."""
        stage, actuator, steps = self.stage, self._actuator, ahead + self.stage.lead
        columns, first = [self._preview(steps)], len(self.problem.references)
        for source, lag in zip(stage.sources[first:], stage.lags[first:], strict=True):
            # A delayed measured input is its mean over the period, from the record and then from the preview.
            past = actuator.tape[: actuator.now, self.problem.measured[source - first]]
            course = np.concatenate([past, self._preview(np.arange(steps[-1] + 1))[:, source]])
            columns.append(np.interp(actuator.now + steps - lag, np.arange(len(course)), course)[:, None])
        return np.concatenate(columns, 1)
