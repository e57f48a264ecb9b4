"""One row of a plan's forward pass and of its backward pass, as graph nodes.

A plan has a row for each interval ahead, and a last row for the state at its end. Both passes take what they carry
from row to row, then the plan's row, the schedule's row, a setting for each plan, and constants. They give what they
carry, then the plan's new row.
"""

from functools import reduce

import numpy as np

from krl_dynamics.base.graph import Node, apply, constant, gradient, jacobian, variable, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.control.planning import boundary
from krl_dynamics.control.planning.curvature import TINY, box_minimum, clip, convex_hessian, symmetric
from krl_dynamics.control.probe import HUGE
from krl_dynamics.control.problem import Problem, difference
from krl_dynamics.physics.mechanics import solve_symmetric
from krl_dynamics.simulation.compiled.steps import explicit_step

FAILED = 1e200  # What a plan that diverges pays for each step that it had left.
LURE = 0.2  # What a step as far from a goal as the start is pays, in typical costs of a step.
FAR = -3.0  # The least margin to a goal that tells one plan from another.

Pass = tuple[list[Node], list[Node]]


class Passes:
    """The planner's state z is the model's state, then the last value of each input that has a rate limit.

    A plan's row: z, whether the episode is still on, the input u, a step for u, and the gain on a change in z.
    A schedule's row: the time, the control periods that it lasts, whether the terminal cost falls due, the steps
    left, the share of the limits that may be used, an extra weight on the state's cost, and the references.
    The constants: the parameters, the weights of the barrier and of nearing a goal, the barrier's width, a step's
    worst likely cost, and the scale of each comparison in the termination.
    """

    def __init__(self, problem: Problem, substeps: int) -> None:
        self.problem, self.substeps, m = problem, substeps, len(problem.low)
        self.limited = np.flatnonzero(np.isfinite(problem.reach)).tolist()
        self.z = [*problem.equations.x, *variables("last", len(self.limited))]
        self.on, self.u, self.step = variable("on"), problem.equations.u, variables("step", m)
        self.gain = np.array(variables("gain", m * len(self.z))).reshape(m, -1)
        self.periods, self.due, self.left, self.share, self.extra = variables("schedule", 5)
        self.setting, self.barrier, self.lure, self.width, self.worst = variables("constant", 5)
        excesses = boundary.comparisons(problem.termination)
        scales = variables("scale", len(excesses))
        self.margin = boundary.margin(problem.termination, dict(zip(excesses, scales, strict=True)))
        self.arguments = [
            *(*self.z, self.on, *self.u, *self.step, *self.gain.flat),
            *(problem.equations.t, self.periods, self.due, self.left, self.share, self.extra, *problem.references),
            *(self.setting, *problem.equations.theta, self.barrier, self.lure, self.width, self.worst, *scales),
        ]

    def forward(self) -> Pass:
        """Carries the cost so far, the best margin, whether the episode is on, and z. The setting scales the step."""
        problem, eq = self.problem, self.problem.equations
        total, nearest, on, *z = variables("carried", 3 + len(self.z))
        wanted = self.u + self.setting * np.array(self.step) + self.gain @ difference(problem, z, self.z)
        low, high = (substitute(side, dict(zip(self.z, z, strict=True))) for side in self._bounds())
        u = [clip(*each) for each in zip(wanted, low, high, strict=True)]
        cost, *after = substitute([self._cost(), *self._next()], dict(zip([*self.z, *self.u], [*z, *u], strict=True)))
        ends, ending, margin = eq.at(
            [problem.termination, problem.ending(self.left, self.worst), self.margin or constant(FAR)],
            eq.t + self.periods * problem.task.dt,
            after[: len(eq.x)],
            u,
        )
        moving = on * apply("less", 0, self.periods)
        closer = apply("where", moving * apply("less", nearest, margin), margin, nearest)
        cost = cost + apply("where", moving * ends, ending, 0) - self.lure * (closer - nearest)
        size = reduce(Node.__add__, (apply("abs", value) for value in after))
        sound = apply("less", size, HUGE) * apply("less", apply("abs", cost), FAILED)
        paid = apply("where", on, apply("where", sound, cost, FAILED * (self.left + 1)), 0)
        still = apply("where", ends, 0, moving * sound)
        carried = [total + paid, closer, still, *(apply("where", still, a, b) for a, b in zip(after, z, strict=True))]
        kept = [apply("where", on * sound, value, rest) for value, rest in zip(u, problem.rest, strict=True)]
        row = [*z, on, *kept, *[constant(0)] * len(u), *self.gain.flat]
        return [total, nearest, on, *z, *self.arguments], [*carried, *row]

    def backward(self) -> Pass:
        """Carries the slope and the curvature of the cost to go. The setting is the damping of the step."""
        n, both, cost = len(self.z), [*self.z, *self.u], self._cost()
        upper = np.triu_indices(n)
        slope, triangle = variables("slope", n), variables("curvature", len(upper[0]))
        curvature = np.full((n, n), constant(0))
        curvature[upper] = triangle
        motion = np.array(jacobian(self._next(), both))
        first = gradient(cost, both) + slope @ motion
        second = symmetric(convex_hessian(cost, both) + motion.T @ (symmetric(curvature) @ motion))

        span = np.maximum(self.problem.high - self.problem.low, 1e-30)
        damped = second[n:, n:] + np.diag([self.setting / width**2 + TINY for width in span])
        low, high = self._bounds()
        down, up = ([bound - u for bound, u in zip(side, self.u, strict=True)] for side in (low, high))
        step = box_minimum(damped, first[n:], down, up)
        free = np.array([apply("less", a, b) * apply("less", b, c) for a, b, c in zip(down, step, up, strict=True)])
        # An input on a bound follows that bound, which moves with z under a rate limit.
        pinned = [apply("where", apply("less", a, b), h, lo) for a, b, lo, h in zip(down, step, low, high, strict=True)]
        follows = np.array(jacobian(pinned, self.z)) * (1 - free)[:, None]
        reduced = damped * np.outer(free, free) + np.diag(1 - free)
        pull = (second[n:, :n] + damped @ follows) * free[:, None]
        gain = follows - np.array([solve_symmetric(reduced.tolist(), column) for column in pull.T]).T

        new_slope = first[:n] + second[:n, n:] @ step + gain.T @ (first[n:] + second[n:, n:] @ step)
        new_curvature = second[:n, :n] + second[:n, n:] @ gain + gain.T @ (second[n:, :n] + second[n:, n:] @ gain)

        def usable(node: Node) -> Node:
            return apply("where", self.on * apply("less", apply("abs", node), FAILED), node, 0)

        carried = map(usable, [*new_slope, *new_curvature[upper]])
        row = [*self.z, self.on, *self.u, *map(usable, [*step, *gain.flat])]
        return [*slope, *triangle, *self.arguments], [*carried, *row]

    def _next(self) -> list[Node]:
        eq, h = self.problem.equations, self.periods * (self.problem.task.dt / self.substeps)
        x = eq.x
        for k in range(self.substeps):
            x = explicit_step(eq, eq.t + k * h, x, self.u, h)
        return [*x, *(self.u[i] for i in self.limited)]

    def _cost(self) -> Node:
        """The row's smooth cost. An ending has no slope, so a barrier warns of a failure and a lure marks a goal."""
        running = self.problem.cost
        if self.margin is not None:
            running = running + self.barrier * apply("max", 1 + self.margin / self.width, 0) ** 2
            running = running + LURE * self.lure * apply("max", -self.margin, 0)
        (resting,) = substitute([running], dict(zip(self.u, map(constant, self.problem.rest), strict=True)))
        uneven = apply("where", self.extra, self.extra * resting, 0)
        return self.periods * running + uneven + apply("where", self.due, self.problem.terminal_cost, 0)

    def _bounds(self) -> tuple[list[Node], list[Node]]:
        problem = self.problem
        low, high = (
            [
                rest + self.share * (limit - rest)
                for limit, rest in zip(side.tolist(), problem.rest.tolist(), strict=True)
            ]
            for side in (problem.low, problem.high)
        )
        for i, last in zip(self.limited, self.z[len(problem.equations.x) :], strict=True):
            reach = self.periods * float(problem.reach[i])
            low[i], high[i] = clip(low[i], last - reach, last + reach), clip(high[i], last - reach, last + reach)
        return low, high
