"""What every controller does: check the state, look past the input delay, and keep within the limits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.control.actuator import Actuator
from krl_dynamics.control.probe import Probe
from krl_dynamics.control.problem import Problem, TaskSource, checked_vector
from krl_dynamics.dynamics.model import Model

# The references, shape (time, reference), at whole numbers of steps after the input takes effect.
Preview = Callable[[np.ndarray], np.ndarray]


class Controller(ABC):
    """Turns a state into an input, once every control period."""

    def __init__(self, model: Model, task: TaskSource) -> None:
        self.problem = Problem(model, task)
        self.model, self.task = self.problem.model, self.problem.task
        self.probe = Probe(self.problem)
        Controller.reset(self)

    def reset(self) -> None:
        """Start an episode: the clock is at zero, and the inputs are at rest."""
        self._t, self._actuator, self._before = 0.0, Actuator(self.problem), self.problem.rest

    def act(self, x: Any, t: float | None = None, reference: Mapping[str, Any] | None = None) -> np.ndarray:
        """The input, shape (input,), for the state x, shape (state,). It is finite and within the task's limits.

        Args:
            t: The time [s]. By default, one control period after the last call.
            reference: In place of the task's own, by name: a number, a function of time, or the values for this step
                and those after it, the last of which is then held.
        """
        problem, dt = self.problem, self.task.dt
        x = checked_vector(x, "the state", problem.system.state)
        now = self._t if t is None else float(checked_vector(t, "the time", ["t"])[0])
        preview = self._preview(now, {} if reference is None else reference)
        for k, u in enumerate(self._actuator.pending):
            x = problem.advance(x, now + k * dt, u, self.probe.accurate)[0]
        with np.errstate(all="ignore"):
            wanted = self._decide(x, now + self.task.delay * dt, preview)
        self._t, self._before = now + dt, self._actuator.last
        self._actuator.push(np.where(np.isfinite(wanted), wanted, problem.rest))
        return self._actuator.last.copy()

    def override(self, u: Any) -> np.ndarray:
        """Take another input in place of the one that `act` just gave, and return it within the limits."""
        actuator = self._actuator
        actuator.last = actuator.allowed(checked_vector(u, "the input", self.problem.system.inputs), self._before)
        if actuator.pending:
            actuator.pending[-1] = actuator.last
        return actuator.last.copy()

    @abstractmethod
    def _decide(self, x: np.ndarray, t: float, preview: Preview) -> np.ndarray:
        """The input that is wanted at the state and time at which it will take effect."""

    def _preview(self, now: float, given: Mapping[str, Any]) -> Preview:
        names = list(self.task.reference)
        if not isinstance(given, Mapping):
            raise KRLError(f"reference must map the task's references, {names}, to values; got {given!r:.60}.")
        for name in given:
            check_choice("reference", name, names)

        def preview(ahead: np.ndarray) -> np.ndarray:
            steps = ahead + self.task.delay
            times = now + steps * self.task.dt
            values = self.problem.reference_at(times)
            for name, value in given.items():
                series = to_numpy([value(t) for t in times] if callable(value) else value, f"the reference {name!r}")
                if series.ndim > 1 or not series.size or not np.isfinite(series).all():
                    raise KRLError(f"The reference {name!r} must be finite: one number, or one for each coming step.")
                values[:, names.index(name)] = series if callable(value) else series.take(steps, mode="clip")
            return values

        return preview
