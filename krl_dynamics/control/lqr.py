"""The linear-quadratic regulator."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_are

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import gradient, jacobian
from krl_dynamics.control.controller import Controller, Preview
from krl_dynamics.control.equilibrium import Equilibria
from krl_dynamics.control.linear import linearize
from krl_dynamics.control.problem import TaskSource, checked_vector
from krl_dynamics.dynamics.model import Model


class LQR(Controller):
    """u = `u_goal` − `gain`·(x − `goal`), within the limits. It is for staying near a state of rest.

    Args:
        goal: That state, shape (state,). By default, the one that the task's cost likes best; it then moves with the
            task's references, while the gain stays.
        Q, R: Weights on the state and the input: a matrix, its diagonal, or a number. By default, from the cost.

    Attributes:
        gain: Shape (input, state).
        value: Shape (state, state): the cost to go from δx is δxᵀ·value·δx.
        poles: The closed loop's eigenvalues over one control period; all lie within the unit circle.
    """

    def __init__(self, model: Model, task: TaskSource, goal: Any = None, *, Q: Any = None, R: Any = None) -> None:
        super().__init__(model, task)
        problem, n = self.problem, len(self.problem.system.state)
        self._equilibria, self._references = Equilibria(self.probe), problem.reference_at(np.zeros(1))
        self._follows = goal is None
        self.goal, self.u_goal = self._first = self._find_goal(goal)
        A, B = linearize(self.model, self.goal, self.u_goal, self.task.dt)
        B = B * (problem.high > problem.low)
        weights = self._curvature()
        for given, name, part in ((Q, "Q", slice(0, n)), (R, "R", slice(n, None))):
            if given is not None:
                weights[:n, n:] = weights[n:, :n] = 0
                weights[part, part] = _matrix(given, name, len(weights[part]))
        self.gain, self.value = _solve(A, B, self._regular(weights))
        self.poles = np.linalg.eigvals(A - B @ self.gain)

    def reset(self) -> None:
        super().reset()
        (self.goal, self.u_goal), self._references = self._first, self.problem.reference_at(np.zeros(1))

    def _decide(self, x: np.ndarray, t: float, preview: Preview) -> np.ndarray:
        if (
            self._follows
            and self.task.reference
            and ((references := preview(np.zeros(1, int))) != self._references).any()
        ):
            moved = self._equilibria.cheapest(t, references, np.concatenate([self.goal, self.u_goal]))
            if moved is not None:
                self.goal, self.u_goal, self._references = moved[: len(x)], moved[len(x) :], references
        return self.u_goal - self.gain @ self.problem.offset(x, self.goal)

    def _find_goal(self, goal: Any) -> tuple[np.ndarray, np.ndarray]:
        state = self.problem.system.state
        if goal is None:
            point = self._equilibria.cheapest(0.0, self._references)
            if point is None:
                raise KRLError(
                    "LQR cannot stabilise this system: no input within the limits holds any state still. "
                    "Widen the limits, or give goal=."
                )
            return point[: len(state)], point[len(state) :]
        x = checked_vector(goal, "the goal", state).copy()
        u = self._equilibria.holding(x, 0.0, self._references)
        if u is None:
            raise KRLError(
                f"No input within the limits holds the goal {x} still. Choose a state of rest, or widen them."
            )
        return x, u

    def _curvature(self) -> np.ndarray:
        """Half the cost's Hessian in the state and the input."""
        problem, eq = self.problem, self.problem.equations
        both = [*eq.x, *eq.u]
        entries = [entry for row in jacobian(gradient(problem.cost, both), both) for entry in row]
        return problem.evaluator(entries)(self.goal, 0.0, self.u_goal, problem.theta).reshape(len(both), -1) / 2

    def _regular(self, weights: np.ndarray) -> np.ndarray:
        """The weights, with a trace of cost on whatever has none, so that the Riccati equation has a solution."""
        span = self.problem.high - self.problem.low
        scale = np.concatenate([self.probe.spread, np.where(span > 0, span / 2, 1.0)])
        levels = np.linalg.eigvalsh(np.nan_to_num(weights * np.outer(scale, scale)))
        if not np.isfinite(weights).all() or levels[0] < -1e-6 * levels[-1] or levels[-1] <= 0:
            raise KRLError(
                f"LQR needs a cost that is a smooth bowl around the goal {self.goal}, and this one is not. "
                "Write the cost with squares, or give Q= and R=, positive semi-definite."
            )
        share = np.where(np.arange(len(scale)) < len(self.goal), 1e-9, 1e-3)
        return weights + np.diag(np.where(np.diag(weights) > 0, 0, share * levels[-1] / scale**2))


def _matrix(given: Any, name: str, size: int) -> np.ndarray:
    array = to_numpy(given, name)
    if array.shape not in ((), (size,), (size, size)):
        raise KRLError(f"{name} must be a number, or have shape ({size},) or ({size}, {size}); got {array.shape}.")
    return (array + array.T) / 2 if array.ndim == 2 else array * np.eye(size)


def _solve(A: np.ndarray, B: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = len(A)
    Q, cross, R = weights[:n, :n], weights[:n, n:], weights[n:, n:]
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # A LinAlgError is a ValueError.
        value = solve_discrete_are(A, B, Q, R, s=cross)
        gain = np.linalg.solve(R + B.T @ value @ B, B.T @ value @ A + cross.T)
        if np.abs(np.linalg.eigvals(A - B @ gain)).max() < 1 - 1e-10:
            return gain, value
    raise KRLError(
        "LQR cannot stabilise this system at its goal: some motion that does not die away by itself is beyond the "
        "inputs' reach. Check that each input acts in a force, with a gain that is not zero, or choose another goal."
    )
