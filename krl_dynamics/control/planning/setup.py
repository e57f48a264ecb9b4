"""What the planner settles before it starts, from probing the model: how far it looks, how finely, and its scales."""

import math
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import constant
from krl_dynamics.control.planning import boundary
from krl_dynamics.control.probe import Probe

ROWS = 50  # About how many intervals a long horizon is cut into.
SHORTEST, LONGEST = 30, 10_000  # The bounds on a default horizon [steps].
MAX_SUBSTEPS = 64


class Setup(NamedTuple):
    """A plan's grid, and the numbers that its passes read."""

    ahead: np.ndarray  # (row,) the control periods from now to each row.
    substeps: int  # RK4 steps from one row to the next.
    scale: float  # The typical difference between the costs of two steps.
    constants: np.ndarray  # As `Passes` describes them.

    @classmethod
    def of(cls, probe: Probe, horizon: float | None, clearance: float) -> "Setup":
        """The set-up for a horizon [s], or for the default one."""
        problem, task, costs = probe.problem, probe.problem.task, probe.costs
        nodes = [problem.ending(constant(0), constant(0)), *boundary.comparisons(problem.termination)]
        ending, *excesses = problem.evaluator(nodes)(probe.starts, 0.0, problem.rest, problem.theta).T
        # An ending is a goal if it costs nothing, and gives up no reward either.
        goal = task.termination_cost is not None and bool(np.median(ending) <= min(task.steps * costs.min(), 0))
        if horizon is not None:
            steps = round(horizon / task.dt)
        else:
            periods = (4 if goal else 2) * probe.period / task.dt
            wanted = max(periods, SHORTEST) if math.isfinite(periods) else task.steps
            steps = round(min(wanted, LONGEST if task.open_ended else task.steps))
        scale = float(np.subtract(*np.quantile(costs, [0.75, 0.25])) or np.abs(costs).max() or 1.0)
        distances = [np.abs(excess).mean() or 1.0 for excess in excesses]
        constants = np.array([*problem.theta, scale * (not goal), scale * goal, clearance, probe.worst, *distances])
        return cls(*_grid(probe, steps), scale, constants)


def _grid(probe: Probe, steps: int) -> tuple[np.ndarray, int]:
    stride = max(round(steps / ROWS), 1)
    # An interval must stay short beside the fastest motion, or the feedback within a plan could not hold it.
    while (substeps := probe.substeps(0.01, 0.8, stride)) > 2 and stride > 1 and steps / stride < 2 * ROWS:
        stride //= 2
    if substeps > MAX_SUBSTEPS:
        raise KRLError(
            f"The model is too stiff, or grows too fast, to plan for: {stride * probe.problem.task.dt:g} s take "
            f"{substeps} substeps, and the limit is {MAX_SUBSTEPS}. Shorten dt or the horizon, or narrow the limits."
        )
    # The first intervals double from one period, so that the input which is applied is planned for as long as it acts.
    first = 2 ** np.arange((stride - 1).bit_length() + 1) - 1
    return np.r_[first[:-1], np.arange(first[-1], steps + stride, stride)], substeps
