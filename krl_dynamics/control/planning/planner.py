"""The plans that an MPC keeps, and one period's work on them: a search among many, then the refinement of the best."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from krl_dynamics.base.graph import ordered
from krl_dynamics.control.compiled import LANES
from krl_dynamics.control.planning.margins import CLEARANCE, MOST_FORCE, UNCHANGED, Doubt
from krl_dynamics.control.planning.passes import FAILED, FAR, LEFT_OUT, Pass, Passes
from krl_dynamics.control.planning.proposals import Guide
from krl_dynamics.control.planning.quadratic import PRICE, STIFFNESS, regulator
from krl_dynamics.control.planning.refinement import LEAST_DAMPING, LEAST_PRICE, Refiner, linearise, refine
from krl_dynamics.control.planning.scan import Sweep, scan, shift
from krl_dynamics.control.planning.search import DAMPING, Population, improve
from krl_dynamics.control.planning.setup import Setup
from krl_dynamics.control.probe import Probe
from krl_dynamics.control.randomness import stream
from krl_dynamics.control.stage import Stage

SEARCH_STIFFNESS = 1e3  # The search needs a smooth cost, so it charges for half the square of a violation alone.


class Planner:
    """Times are those of the stage.

    Args:
        limits: Shape (2, input): the least and the greatest inputs after a plan's first interval.

    Attributes:
        times: Shape (row,) [s]: those of the latest plan.
    """

    def __init__(self, probe: Probe, stage: Stage, setup: Setup, limits: np.ndarray) -> None:
        self._spread = probe.spread
        problem, (ahead, substeps) = stage.problem, setup.grid
        self.problem, self.stage, self.setup = problem, stage, setup
        self.n, self.m, self._start = len(stage.z), len(problem.u), probe.starts[0]
        stretched = bool(ahead[-1] >= len(ahead))
        passes, self._programs = Passes(stage, substeps, stretched), list[Any]()
        self._steered = passes.steered
        constants = np.concatenate([[0, 0], problem.theta, limits, setup.constants], axis=None)

        def sweep(build: Callable[[], Pass]) -> Sweep:
            program = problem.compile((build.__name__, substeps, stretched), build)
            self._programs.append(program)  # Its address is valid for as long as it lives.
            given = np.zeros((program.inputs, LANES))
            given[-len(constants) :] = constants[:, None]
            return Sweep(program.address, program.weights, given, np.zeros((program.outputs, LANES)))

        self._forward = sweep(passes.forward)
        self._backward = sweep(passes.backward) if setup.search.first else self._forward
        spans = np.maximum(problem.high - problem.low, 1e-30)
        sizes = np.concatenate([stage.holding(probe.spread, spans), spans])
        self._refiner = Refiner.of(sweep(passes.expansion), sweep(passes.transition), sizes, setup)
        self._constants = [
            each.given[-len(constants) :] for each in (self._forward, self._backward, self._refiner.expansion)
        ]
        self._theta, self._usual = problem.theta, self._timing(ahead)
        self._limits = limits
        levels, spread = np.array([problem.low, problem.rest, problem.high]), probe.spread
        self._guide = Guide(levels, np.zeros(0), np.where(problem.angles, -spread, spread), np.zeros(1, np.uint64))
        self.reset(0)

    def reset(self, seed: int) -> None:
        """Forget the plans."""
        plans = self._steady(self._start, self.problem.rest)
        self.population = Population(plans, np.zeros(LANES), np.full(LANES, DAMPING), np.zeros(LANES))
        self._guide.streams[0] = stream(np.random.default_rng(seed))
        self._refiner.settings[:2] = LEAST_DAMPING, LEAST_PRICE
        self._refiner.cushions[:] = np.repeat([0, MOST_FORCE], len(self._steered))
        self.best, self.count, self.times = 0, 0, np.zeros(0)
        self._back_offs = self._usual[:, self._usual.shape[1] - len(self._steered) :].copy()

    def anchor_at(self, x: np.ndarray, u: np.ndarray, given: np.ndarray) -> None:
        """Let plans hand over to a regulator for a state of rest: the first row of the plan that stays there.

        A body that dry friction holds does not answer a small input, and gets no gain. It is then linearised in motion.
        """
        plans, schedule, moving = self._steady(x, u), self._usual.copy(), x.copy()
        count = len(self.problem.model.system.coordinates)
        moving[count : 2 * count] += self._spread[count : 2 * count] / 4
        schedule[:, 6 : 6 + len(given)] = given
        for point in [x, moving] if any(node.op == "sign" for node in ordered(self.problem.field.rates)) else [x]:
            self._refiner.settings[0] = DAMPING
            linearise(self._refiner, self._steady(point, u), 0, schedule)
            gain = np.nan_to_num(regulator(self._refiner.program), posinf=0, neginf=0).reshape(self.m, self.n)
            if gain[:, : 2 * count].any(axis=0).all():
                break
        plans[0, -self.m * self.n :, 0] = gain.ravel()
        self._guide = self._guide._replace(anchor=plans[0, :, 0].copy())

    def plan(
        self,
        z: np.ndarray,
        t: float,
        theta: np.ndarray,
        limits: np.ndarray,
        given: Callable[[np.ndarray], np.ndarray],
        doubt: Doubt,
        deadline: float,
    ) -> tuple[int, np.ndarray | None]:
        """Improve the plans from z, and return the iterations and each constraint's excess; None if no plan is finite.

        Args:
            given: What the stage is given at whole numbers of periods ahead.
            deadline: By `time.perf_counter`. No iteration but the first starts unless it is likely to end by then.
        """
        plans, soft = self.population.plans, len(self._steered)
        search, refinement = self.setup.search, self.setup.refinement
        if self.count:
            shift(plans, self.setup.grid.ahead)
        if theta is not self._theta or limits is not self._limits:
            self._theta, self._limits, values = theta, limits, np.concatenate([theta, limits], axis=None)
            for constants in self._constants:
                constants[2 : 2 + len(values)] = values[:, None]
        schedule, first = self._schedule(t, given), np.concatenate([(0.0, FAR, 1.0), z, np.full(soft, -np.inf)])
        rounds, iterations = (each.later if self.count else each.first for each in (search, refinement))
        kept = plans[:, :, self.best].copy() if rounds and soft and self.count else None
        self.count += 1
        if rounds:
            done = self._search(first, schedule, rounds, _Clock(deadline, 0.5 if iterations else 1.0, search.seconds))
        else:
            done = self._follow(first, schedule)
        if not iterations:
            return done, np.zeros(0) if self.population.costs[self.best] < FAILED else None
        clock = _Clock(deadline, 1.0, refinement.seconds)
        count, result = self._refine(first, schedule, doubt, iterations, clock)
        if kept is not None and (violation := self._violation(result)) > 0 and not clock.late():
            # The search passes constraints slightly, so it may have left a plan that meets them for one that cannot.
            found, self.best = self.best, (self.best + 1) % LANES
            plans[:, :, self.best] = kept
            scan(self._forward, first, np.zeros(LANES), schedule, plans, plans, False)
            more, other = self._refine(first, schedule, doubt, iterations, clock)
            count += more
            self.best, result = (self.best, other) if self._violation(other) < violation else (found, result)
        if soft and self.problem.levels is not None:
            result = self._choose_level(first, schedule, self.problem.levels)
        self._back_offs = schedule[:, schedule.shape[1] - soft :]
        return done + count, result[len(result) - soft :] if result[0] < FAILED else None

    def memory(self) -> tuple[Any, ...]:
        """All that changes as it runs, for `restore`."""
        arrays = self.population, self._guide.streams, self._refiner.settings, self._refiner.cushions
        return *arrays, self._back_offs, self.best, self.count, self.times

    def restore(self, memory: tuple[Any, ...]) -> None:
        """Carry on from another planner's `memory`."""
        self.population, self._guide.streams[:], self._refiner.settings[:], self._refiner.cushions[:] = memory[:4]
        self._back_offs, self.best, self.count, self.times = memory[4:]

    def _search(self, first: np.ndarray, schedule: np.ndarray, rounds: int, clock: "_Clock") -> int:
        if len(self._steered):
            self._constants[0][:2] = self._constants[1][:2] = [[0.0], [SEARCH_STIFFNESS]]
        batch = rounds if clock.deadline == math.inf else 1
        for done in range(batch, rounds + 1, batch):
            given = self._forward, self._backward, self.population, first, schedule, self._guide, self.setup.scale
            self.best = improve(*given, batch, self.best, done == batch)
            if clock.late():
                break
        return done

    def _refine(
        self, first: np.ndarray, schedule: np.ndarray, doubt: Doubt, iterations: int, clock: "_Clock"
    ) -> tuple[int, np.ndarray]:
        """The iterations taken on the best plan, and what its forward pass carried to the end."""
        plans, result = self.population.plans, np.empty_like(first)
        count, settled = 0, False
        while not settled and count < iterations:
            settled = refine(self._refiner, self._forward, plans, self.best, first, schedule, doubt, result)
            count, settled, doubt = count + 1, clock.late() or settled, UNCHANGED
        return count, result

    def _choose_level(self, first: np.ndarray, schedule: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Begin the best plan with a discrete action, and return what its forward pass carried to the end.

        The nearest action may pass a constraint that the plan meets, so each near one is followed to the end, both
        with the plan's feedback and without.
        """
        plans, inputs = self.population.plans, slice(self.n + 1, self.n + 1 + self.m)
        trial = plans[:, :, self.best, None].repeat(LANES, 2)
        nearest = np.abs(levels - trial[0, inputs, 0]).sum(1).argsort()
        trial[0, inputs] = levels[np.resize(nearest, LANES // 2).repeat(2)].T
        trial[:, -self.m * self.n :, 1::2] = 0
        self._constants[0][:2] = [[PRICE], [STIFFNESS]]
        scan(self._forward, first, np.zeros(LANES), schedule, trial, trial, False)
        chosen = self._forward.got[0].argmin()
        plans[:, :, self.best] = trial[:, :, chosen]
        return self._forward.got[: len(first), chosen].copy()

    def _violation(self, result: np.ndarray) -> float:
        """The largest excess as a share of its constraint's scale; negative where there is room."""
        return (result[-len(self._steered) :] / self.setup.sizes).max() if result[0] < FAILED else math.inf

    def _follow(self, first: np.ndarray, schedule: np.ndarray) -> int:
        """Run the last plan from the present state. The anchor's regulator, or inputs at rest, may do better."""
        plans, price = self.population.plans, self._refiner.settings[1]
        plans[:, self.n + 1 :, 1] = 0
        plans[:, self.n + 1 : self.n + 1 + self.m, 1] = self.problem.rest
        if len(self._guide.anchor):
            plans[:, :, 2] = self._guide.anchor
        self._constants[0][:2] = [[price], [price * STIFFNESS / PRICE]]
        scan(self._forward, first, np.zeros(LANES), schedule, plans, plans, False)
        if best := self._forward.got[0, :3].argmin():
            plans[:, :, 0] = plans[:, :, best]
        return 0

    def _schedule(self, t: float, given: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The rows' times and weights, as `Passes` describes them."""
        task, ahead, soft = self.problem.task, self.setup.grid.ahead, len(self._steered)
        left = task.steps - round(t / task.dt)
        if task.terminal_cost and 0 < left < ahead[-1]:
            schedule = self._timing(ahead := np.minimum(ahead, left))
        else:
            schedule = self._usual.copy()
        self.times = schedule[:, 0] = t + ahead * task.dt
        if self.stage.given:
            schedule[:, 6 : 6 + len(self.stage.given)] = given(ahead)
        if soft:
            schedule[:, -3 * soft : -soft] = self._refiner.cushions
            np.copyto(schedule[:, -soft:], self._back_offs, where=(schedule[:, -soft:] > 0) & (self._back_offs > 0))
        return schedule

    def _timing(self, ahead: np.ndarray) -> np.ndarray:
        first = 6 + len(self.stage.given) + 2 * len(self._steered)
        schedule = np.zeros((len(ahead), first + len(self._steered)))
        schedule[:-1, 1] = ahead[1:] - ahead[:-1]
        schedule[ahead.argmax(), 2] = 1
        schedule[:, 3] = max(self.problem.task.steps, ahead[-1]) - ahead
        schedule[1:, 4] = 1
        # The trapezoid rule: a state stands for half of the interval on each side of it.
        schedule[1:, 5] = np.minimum(schedule[:-1, 1] - schedule[1:, 1], 0) / 2
        # The first row's state is past changing, and the last row has no input.
        idle = np.where(self._steered, schedule[:, 1:2] == 0, ahead[:, None] == 0)
        schedule[:, first:] = np.where(idle, LEFT_OUT, CLEARANCE)
        return schedule

    def _steady(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Plans that expect one state and hold one input throughout, with no feedback."""
        row = np.concatenate([self.stage.holding(x, u), [1.0], u, np.zeros(len(u) * (1 + self.n))])
        return np.tile(row[:, None], (len(self.setup.grid.ahead), 1, LANES))


class _Clock:
    """Times the iterations of some work that may take a share of the time until a deadline."""

    def __init__(self, deadline: float, share: float, expected: float) -> None:
        self.last, self.longest = time.perf_counter(), expected / 2
        self.deadline = self.last + share * (deadline - self.last)

    def late(self) -> bool:
        """Note that an iteration has ended, and say whether another might not end in time."""
        now = time.perf_counter()
        self.last, self.longest = now, max(self.longest, now - self.last)
        return now + 2 * self.longest > self.deadline
