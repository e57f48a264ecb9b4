"""Model predictive control."""

import math
from numbers import Integral, Real

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import depends_on
from krl_dynamics.control.compiled import LANES
from krl_dynamics.control.controller import Controller, Preview
from krl_dynamics.control.equilibrium import Equilibria
from krl_dynamics.control.planning.passes import FAR, Passes
from krl_dynamics.control.planning.proposals import Guide
from krl_dynamics.control.planning.scan import Sweep, scan, shift
from krl_dynamics.control.planning.search import DAMPING, Population, improve
from krl_dynamics.control.planning.setup import Setup
from krl_dynamics.control.problem import TaskSource
from krl_dynamics.control.randomness import stream
from krl_dynamics.dynamics.model import Model

FIRST_ROUNDS = 5  # How many times the usual effort the first step of an episode gets.


class MPC(Controller):
    """Plans ahead at every step, and applies the plan's first input.

    It keeps sixteen plans. Each is refined by iterative LQR, and one that falls behind gives way to a sampled one.

    Args:
        seed: The same seed and the same states give the same inputs, after each `reset`.
        horizon: How far ahead to plan [s]. By default, two periods of the model's slowest swing, or four to a goal.
        effort: Rounds of sampling and refinement in each step. The time that a step takes grows with it.
        reserve: The share of the limits that a plan leaves unused after its first interval, against model error.
        clearance: Where a barrier begins before an ending that is to be avoided, as a share of the way to it from
            a typical start.

    Attributes:
        horizon: As chosen [s].
    """

    def __init__(
        self,
        model: Model,
        task: TaskSource,
        seed: int = 0,
        *,
        horizon: float | None = None,
        effort: int = 2,
        reserve: float = 0.02,
        clearance: float = 0.1,
    ) -> None:
        super().__init__(model, task)
        if not self.model.compilable:
            raise KRLError(
                "MPC runs on the compiled engine, which cannot hold your own module. Use a built-in residual."
            )
        for name, value, kind, least, most in (
            ("seed", seed, Integral, 0, math.inf),
            ("effort", effort, Integral, 1, 10_000),
            ("horizon", self.task.dt if horizon is None else horizon, Real, self.task.dt, 1e6 * self.task.dt),
            ("reserve", reserve, Real, 0, 0.9),
            ("clearance", clearance, Real, 1e-6, 1),
        ):
            if not isinstance(value, kind) or not least <= value <= most:
                what = "a whole number" if kind is Integral else "a number"
                raise KRLError(f"{name} must be {what} from {least:g} to {most:g}; got {value!r}.")
        self.seed, self.effort, self.reserve = seed, effort, reserve
        setup = self._setup = Setup.of(self.probe, horizon, clearance)
        self.horizon = float(setup.ahead[-1] * self.task.dt)
        problem, passes = self.problem, Passes(self.problem, setup.substeps)
        self._limited, self._n = passes.limited, len(passes.z)
        self._programs = [
            problem.compile((build.__name__, setup.substeps), build) for build in (passes.forward, passes.backward)
        ]
        self._sweeps = [
            Sweep(each.address, each.weights, np.zeros((each.inputs, LANES)), np.zeros((each.outputs, LANES)))
            for each in self._programs
        ]
        for sweep in self._sweeps:
            sweep.given[-len(setup.constants) :] = setup.constants[:, None]
        limits, spread = np.array([problem.low, problem.rest, problem.high]), self.probe.spread
        self._guide = Guide(limits, self._anchor(), np.where(problem.angles, -spread, spread), np.zeros(1, np.uint64))
        self.reset()
        self.act(self.probe.starts[0])  # Compile now, rather than inside the first control period.
        self.reset()

    def reset(self) -> None:
        super().reset()
        plans = self._steady(self.probe.starts[0], self.problem.rest)
        self._population = Population(plans, np.zeros(LANES), np.full(LANES, DAMPING), np.zeros(LANES))
        self._guide.streams[0] = stream(np.random.default_rng(self.seed))
        self._best = self._count = 0

    def plan(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The latest plan: times (time,) [s], states (time, state), and the inputs (time − 1, input) between them."""
        if not self._count:
            raise KRLError("There is no plan yet. Call act first.")
        best, system = self._population.plans[:, :, self._best], self.problem.system
        rows = max(int(best[:, self._n].sum()), 2)  # It stops where the episode would.
        u = best[: rows - 1, self._n + 1 : self._n + 1 + len(system.inputs)]
        return self._times[:rows].copy(), best[:rows, : len(system.state)].copy(), u.copy()

    def _decide(self, x: np.ndarray, t: float, preview: Preview) -> np.ndarray:
        plans, at_u, m = self._population.plans, self._n + 1, len(self.problem.rest)
        if self._count:
            shift(plans, self._setup.ahead)
        schedule = self._schedule(t, preview)
        first = np.concatenate([(0.0, FAR, 1.0), x, self._actuator.last[self._limited]])
        rounds = self.effort * (1 if self._count else FIRST_ROUNDS)
        forward, backward = self._sweeps
        self._best = improve(
            forward, backward, self._population, first, schedule, self._guide, self._setup.scale, rounds, self._best
        )
        self._count += 1
        return plans[0, at_u : at_u + m, self._best]

    def _schedule(self, t: float, preview: Preview) -> np.ndarray:
        """The rows' times and weights, as `Passes` describes them."""
        task, ahead = self.task, self._setup.ahead
        left = task.steps - round(t / task.dt)
        if task.terminal_cost and 0 < left < ahead[-1]:
            ahead = np.minimum(ahead, left)
        schedule = np.zeros((len(ahead), 6 + len(task.reference)))
        self._times = schedule[:, 0] = t + ahead * task.dt
        schedule[:-1, 1] = ahead[1:] - ahead[:-1]
        schedule[ahead.argmax(), 2] = 1
        schedule[:, 3] = max(task.steps, ahead[-1]) - ahead
        schedule[:, 4], schedule[0, 4] = 1 - self.reserve, 1
        # The trapezoid rule: a state stands for half of the interval on each side of it.
        schedule[1:, 5] = np.minimum(schedule[:-1, 1] - schedule[1:, 1], 0) / 2
        if task.reference:
            schedule[:, 6:] = preview(ahead)
        return schedule

    def _steady(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Plans that expect one state and hold one input throughout, with no feedback."""
        row = np.concatenate([x, u[self._limited], [1.0], u, np.zeros(len(u) * (1 + self._n))])
        return np.tile(row[:, None], (len(self._setup.ahead), 1, LANES))

    def _anchor(self) -> np.ndarray:
        """The first row of the plan that stays at the task's cheapest state of rest: a regulator for that state."""
        eq, preview = self.problem.equations, self._preview(0.0, {})
        wanted = depends_on([self.problem.cost], eq.x)
        rest = Equilibria(self.probe).cheapest(0.0, preview(np.zeros(1, int))) if wanted else None
        if rest is None:
            return np.zeros(0)
        plans, backward, m = self._steady(*np.split(rest, [len(eq.x)])), self._sweeps[1], len(eq.u)
        nothing = np.zeros(len(backward.got) - plans.shape[1])
        damping = np.full(LANES, DAMPING * self._setup.scale)
        scan(backward, nothing, damping, self._schedule(0.0, preview), plans, plans, True)
        plans[0, self._n + 1 + m : self._n + 1 + 2 * m] = 0
        return plans[0, :, 0].copy()
