"""Swing-up by energy shaping."""

import math
from typing import Any

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, apply, constant, gradient, variable, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.control.controller import Preview
from krl_dynamics.control.linear import linearize
from krl_dynamics.control.lqr import LQR
from krl_dynamics.control.planning.curvature import clip
from krl_dynamics.control.problem import TaskSource, difference
from krl_dynamics.control.states import state_of
from krl_dynamics.dynamics.equations import ZERO
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.compiled.steps import explicit_step

TRIALS, TRIAL_STARTS, TRIAL_PERIODS = 256, 8, 20


class SwingUp(LQR):
    """Pumps a pendulum's energy to that of the goal, and hands over to `LQR` once that can hold it.

    It is for one input, and one swinging angle beside at most one driven coordinate: a pendulum, a cart-pole, a
    Furuta pendulum or an acrobot. The energy is that of the swing, with the driven coordinate held at its goal.
    The gains are chosen by trials on the model. It takes `LQR`'s arguments, and plans nothing while it runs.

    Attributes:
        gains: The pump's gain and strength, the driven coordinate's stiffness and damping, the surplus of energy
            that it aims for against friction, and the level of the cost to go below which the regulator takes over.
    """

    def __init__(self, model: Model, task: TaskSource, goal: Any = None, *, Q: Any = None, R: Any = None) -> None:
        super().__init__(model, task, goal, Q=Q, R=R)
        problem, system, eq = self.problem, self.problem.system, self.problem.equations
        if len(system.inputs) != 1 or len(system.coordinates) not in (1, 2) or not self.model.compilable:
            raise KRLError(
                "SwingUp is for a mechanical system with one input, one or two coordinates and a built-in residual. "
                "Use MPC for anything else."
            )
        n = len(system.coordinates)
        pushes = np.abs(linearize(self.model, self.goal, self.u_goal).B[n:, 0])
        self._driven = int(pushes.argmax()) if n == 2 else None
        self._swinging = 1 - int(pushes.argmax()) if n == 2 else 0
        if system.coordinates[self._swinging] not in system.angles or not math.isfinite(self.probe.period):
            raise KRLError(f"SwingUp needs {system.coordinates[self._swinging]!r} to be a swinging angle. Use MPC.")
        size = len(eq.x)
        self._gains, self._target = variables("gains", 6), variables("goal", size + 1)
        self._matrices = np.array(variables("matrices", size * (size + 1))).reshape(size + 1, size)
        self._fixed = np.concatenate([self.goal, self.u_goal, self.gain[0], self.value.ravel(), problem.theta])
        self._policy = problem.compile(("swing", self._driven), self._policy_program, lanes=1)
        self.gains = self._tune()

    def _decide(self, x: np.ndarray, t: float, preview: Preview) -> np.ndarray:
        return self._policy(x, t, self.gains, self._fixed)[0]

    def _arguments(self) -> list[Node]:
        eq = self.problem.equations
        return [eq.t, *self._gains, *self._target, *self._matrices.flat, *eq.theta]

    def _policy_program(self) -> tuple[list[Node], list[Node]]:
        return [*self.problem.equations.x, *self._arguments()], [self._law()[0]]

    def _law(self) -> tuple[Node, Node]:
        """The input, and the regulator's cost to go."""
        problem, system, eq = self.problem, self.problem.system, self.problem.equations
        (u,), (*goal, u_goal), (pump, strength, stiffness, damping, surplus, level) = eq.u, self._target, self._gains
        offset, i, j = np.array(difference(problem, eq.x, goal)), self._swinging, self._driven
        value, regulated = offset @ self._matrices[1:] @ offset, u_goal - self._matrices[0] @ offset

        def energy(angle: Node, speed: Node) -> Node:
            named = dict(zip(system.coordinates, goal, strict=False))
            named |= {system.coordinates[i]: angle, system.velocities[i]: speed}
            return eq.at([eq.energy or ZERO], eq.t, state_of(eq, named), eq.u)[0]

        speed, top = eq.velocities[i], energy(goal[i], ZERO)
        depth = top - energy(goal[i] + math.pi, ZERO)
        excess = (energy(eq.x[i], speed) - top) / depth
        # The motion is taken as linear in what the law commands: the input, or the driven coordinate's acceleration.
        rise = eq.rate_of(excess)
        driven = u if j is None else eq.rate_of(eq.velocities[j])
        drift, (authority,), (effect,) = driven, gradient(driven, [u]), gradient(rise, [u])
        half = float(problem.high[0] - problem.low[0]) / 2
        # At rest there is no swing to push with, so a slight bias starts one.
        way = apply("where", apply("less", effect * half, -1e-6), -1, 1)
        effort = pump * (surplus - excess) * (effect * half + 1e-2 * way)
        command = half * strength * clip(effort, -1, 1)
        if j is not None:
            command = command - (drift + stiffness * offset[j] + damping * eq.velocities[j]) / authority
        (command,) = substitute([command], {u: ZERO})
        chosen = apply("where", apply("less", value, level), regulated, command)
        return clip(chosen, problem.low[0], problem.high[0]), value

    def _trial_program(self) -> tuple[list[Node], list[Node]]:
        """One control period of the closed loop. It carries the state, the time, and the share of steps not held."""
        problem, eq, missed, near = self.problem, self.problem.equations, variable("missed"), variable("near")
        (u, value), x, substeps = self._law(), eq.x, self._substeps
        for k in range(substeps):
            x = explicit_step(eq, eq.t + k * problem.task.dt / substeps, x, [u], constant(problem.task.dt / substeps))
        (ends,) = problem.at([problem.termination], eq.t, x, [u])
        miss = 1 - apply("less", value, near) + apply("where", ends, 100, 0)
        return [missed, *eq.x, *self._arguments(), near], [missed + miss, *x, eq.t + problem.task.dt]

    def _tune(self) -> np.ndarray:
        """The gains, among some drawn at random, that get the model to the goal soonest and keep it there."""
        problem, period, generator = self.problem, self.probe.period, np.random.default_rng(0)
        self._substeps = min(self.probe.substeps(1e-3, 0.8), 8)
        trial = problem.compile(("swing trial", self._driven, self._substeps), self._trial_program)
        # The regulator saturates where its cost to go passes this level; it can hold on somewhat beyond.
        half = (problem.high[0] - problem.low[0]) / 2
        unsaturated = half**2 / (self.gain[0] @ np.linalg.solve(self.value, self.gain[0]))
        low = np.log([1, 0.2, 0.1 * math.tau / period, 0.3, 1e-3, unsaturated])
        high = np.log([300, 1, 2 * math.tau / period, 2, 0.5, 1000 * unsaturated])
        gains = np.exp(generator.uniform(low, high, (TRIALS, 6)))
        gains[:, 2], gains[:, 3] = gains[:, 2] ** 2, 2 * gains[:, 2] * gains[:, 3]
        starts = self.probe.starts[:TRIAL_STARTS].copy()
        starts[0] = self.goal
        starts[0, self._swinging] += math.pi
        steps = math.ceil(TRIAL_PERIODS * period / self.task.dt)
        rows = np.tile(starts, (TRIALS, 1)), 0.0, gains.repeat(len(starts), 0), self._fixed
        result = trial(0.0, *rows, 0.01 * unsaturated, times=steps, carried=len(self.goal) + 2)
        missed = np.nan_to_num(result[:, 0], nan=np.inf).reshape(TRIALS, -1)
        best = np.minimum(missed, steps).mean(1) + steps * (missed >= steps).mean(1)
        if (missed[best.argmin()] >= steps).mean() > 0.5:
            raise KRLError(
                f"Energy shaping did not bring the model to its goal within {steps * self.task.dt:.3g} s with any "
                "gains that were tried. Widen the limits or shorten dt, or use MPC."
            )
        return gains[best.argmin()]
