"""The coming values of a task's references and measured inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.control.problem import Problem


class Preview:
    """Each follows the task's own course, moved to pass through its latest reading, unless the caller gives another.

    Attributes:
        shifts: Shape (given,): by how much the latest readings lay above the task's courses.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.shifts = problem, np.zeros(len(problem.given))
        self.unknown = [name for name in problem.task.measured if name not in problem.task.reference]
        self._now, self._courses = 0.0, dict[int, Any]()

    def begin(self, now: float, read: Mapping[str, float], given: Mapping[str, Any] | None) -> None:
        """Start a period, with the readings and the caller's courses by name. A reading may be NaN."""
        names, given = self.problem.given, {} if given is None else given
        if not isinstance(given, Mapping):
            raise KRLError(f"reference must map the task's references, {list(names)}, to values; got {given!r:.60}.")
        for name in given:
            check_choice("reference", name, names)
        for name in self.unknown:
            if name not in read and name not in given:
                raise KRLError(
                    f"The measured input {name!r} has no value. Give it among the readings, as "
                    f"reference={{{name!r}: ...}}, or as a formula under the task's reference."
                )
        courses = {
            names.index(name): value if callable(value) else _series(name, value) for name, value in given.items()
        }
        # A measured input keeps its last value when the caller stops giving one; a reference returns to the task's.
        for name in given.keys() & self.problem.task.measured:
            read = {**read, name: _series(name, given[name](now) if callable(given[name]) else given[name])[0]}
        self._now, self._courses = now, courses
        if read:
            values = np.array([read.get(name, np.nan) for name in names])
            values -= self.problem.reference_at(np.array([now]))[0]
            self.shifts = np.where(np.isfinite(values), values, self.shifts)
            self.unknown = [name for name in self.unknown if name not in read]

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        """The values, shape (steps, given), at whole numbers of periods from now."""
        times = self._now + steps * self.problem.task.dt
        values = self.problem.reference_at(times) + self.shifts
        for i, course in self._courses.items():
            values[:, i] = (
                _series(self.problem.given[i], [course(t) for t in times.tolist()])
                if callable(course)
                else course.take(steps, mode="clip")
            )
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_courses": {}}  # They hold for one period, and a function may not pickle.


def _series(name: str, values: Any) -> np.ndarray:
    series = np.atleast_1d(to_numpy(values, f"the reference {name!r}"))
    if series.ndim > 1 or not series.size or not np.isfinite(series).all():
        raise KRLError(f"The reference {name!r} must be finite: one number, or one for each coming step.")
    return series
