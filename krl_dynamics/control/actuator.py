"""What a task's limits and delay do to a command, and the record of inputs that a dead time needs."""

import numpy as np

from krl_dynamics.control.problem import Problem


class Actuator:
    """The system's inputs by the period in which they act. Until the first command they have long been steady.

    Args:
        ahead: How many periods after the present one to hold, at the least.
        u: The controlled inputs until now; by default at rest.

    Attributes:
        tape: Shape (period, system's input), oldest first.
        now, due: Its rows for the present period, and for the one in which the present command acts.
        last: The latest command, within the limits.
    """

    def __init__(self, problem: Problem, ahead: int = 0, u: np.ndarray | None = None) -> None:
        self.problem, self.now, self.fresh = problem, problem.depth + 1, True
        self.last = self._before = problem.rest if u is None else u
        self.due = self.now + problem.task.delay
        self.tape = np.zeros((self.now + max(ahead, problem.task.delay) + 1, len(problem.system.inputs)))
        self.tape[:, problem.controlled] = self.last

    def begin(self, given: np.ndarray | None = None) -> None:
        """Move on to the next period, with what the problem is `given` from now on, shape (period or 1, given)."""
        self.tape[:-1], self._before = self.tape[1:], self.last
        if given is not None and self.problem.measured:
            measured = given[:, -len(self.problem.measured) :]
            self.tape[self.now :, self.problem.measured] = measured
            if self.fresh:
                self.tape[: self.now, self.problem.measured] = measured[0]
        self.fresh = False

    def command(self, wanted: np.ndarray) -> np.ndarray:
        """Set this period's command, and return it within the limits."""
        problem = self.problem
        near = np.minimum(np.maximum(wanted, self._before - problem.reach), self._before + problem.reach)
        within = np.minimum(np.maximum(near, problem.low), problem.high)
        self.last = within if problem.levels is None else problem.levels[problem.nearest(within)]
        self.tape[self.due :, problem.controlled] = self.last
        return self.last.copy()

    @property
    def acting(self) -> np.ndarray:
        """The system's inputs during this period."""
        return self.tape[self.now].copy()
