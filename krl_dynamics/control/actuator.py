"""What a task's limits and delay do to a command."""

from collections import deque

import numpy as np

from krl_dynamics.control.problem import Problem


class Actuator:
    """It starts at rest.

    Attributes:
        last: The latest command, within the limits.
        pending: The commands that have yet to take effect, the oldest first.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.last = problem, problem.rest
        self.pending = deque([problem.rest] * problem.task.delay)

    def push(self, command: np.ndarray) -> np.ndarray:
        """Take a command, and return the input that acts during this step."""
        self.last = self.allowed(command, self.last)
        self.pending.append(self.last)
        return self.pending.popleft()

    def allowed(self, command: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The nearest command that may follow another."""
        problem = self.problem
        near = np.minimum(np.maximum(command, before - problem.reach), before + problem.reach)
        within = np.minimum(np.maximum(near, problem.low), problem.high)
        return within if problem.levels is None else problem.levels[problem.nearest(within)]
