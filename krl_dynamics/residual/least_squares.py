"""Bounded Levenberg–Marquardt on normal equations, with blocks of local unknowns eliminated by Schur complement."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.linalg


@dataclass(eq=False)
class Normal:
    """A cost |r|²/2 near one point, for unknowns that are `shared` ones followed by `blocks` × `local` ones.

    No residual involves two blocks: a block is a window's start state, or a group's parameters.
    """

    cost: float
    gradient: np.ndarray  # (shared,) Jᵀr
    curvature: np.ndarray  # (shared, shared) JᵀJ
    local_gradient: np.ndarray | None = None  # (blocks, local)
    local_curvature: np.ndarray | None = None  # (blocks, local, local)
    coupling: np.ndarray | None = None  # (blocks, local, shared)

    def diagonal(self) -> np.ndarray:
        """The curvature along each unknown."""
        local = [] if self.local_curvature is None else np.einsum("bii->bi", self.local_curvature).ravel()
        return np.concatenate([np.diag(self.curvature), local])

    def slope(self) -> np.ndarray:
        """The gradient along each unknown."""
        return np.concatenate([self.gradient, [] if self.local_gradient is None else self.local_gradient.ravel()])

    def reduced(self, damping: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Eliminate the local unknowns, with `damping` added to their diagonal.

        Returns:
            The shared unknowns' gradient and curvature, and how the local ones follow: shape (blocks, local,
            shared + 1), of which the last column is minus their step while the shared ones stand still.
        """
        shared = len(self.gradient)
        if self.local_curvature is None or self.local_gradient is None or self.coupling is None:
            return self.gradient, self.curvature, np.zeros((0, 0, shared + 1))
        blocks, local = self.local_gradient.shape
        damped = self.local_curvature + damping.reshape(blocks, local, 1) * np.eye(local)
        solved = np.linalg.inv(damped) @ np.concatenate([self.coupling, self.local_gradient[..., None]], axis=-1)
        removed = self.coupling.reshape(blocks * local, shared).T @ solved.reshape(blocks * local, shared + 1)
        return self.gradient - removed[:, -1], self.curvature - removed[:, :-1], solved

    def step(self, damping: np.ndarray) -> np.ndarray:
        """The step that minimises the quadratic model with `damping` added to its diagonal."""
        shared = len(self.gradient)
        slope, curvature, solved = self.reduced(damping[shared:])
        step = -_solve(curvature + np.diag(damping[:shared]), slope)
        return np.concatenate([step, -(solved[..., -1] + solved[..., :-1] @ step).ravel()])


class Problem(Protocol):
    """A sum of squares."""

    def cost(self, unknowns: np.ndarray) -> float:
        """The cost; infinite or NaN where the model fails."""

    def linearize(self, unknowns: np.ndarray) -> Normal:
        """The cost with its gradient and curvature."""


@dataclass(frozen=True, eq=False)
class Solution:
    """Where the search ended."""

    unknowns: np.ndarray
    cost: float
    iterations: int
    converged: bool
    damping: float


def levenberg_marquardt(
    problem: Problem,
    start: np.ndarray,
    lower: np.ndarray | float = -np.inf,
    upper: np.ndarray | float = np.inf,
    *,
    max_iterations: int = 100,
    tolerance: float = 1e-8,
    damping: float = 1e-3,
    metric: Callable[[np.ndarray], np.ndarray] | None = None,
    watch: Callable[[np.ndarray, float], bool | None] | None = None,
) -> Solution:
    """Minimise within bounds. A step on which the model fails is shortened, so the cost never rises.

    Args:
        tolerance: Stop once two steps in a row lower the cost by less than this share of it.
        metric: Turns the curvature along each unknown into the relative damping of each.
        watch: Called with the unknowns and the cost after each step; it returns True to stop.
    """
    point = np.clip(start, lower, upper)
    normal = problem.linearize(point)
    cost, small, scale = normal.cost, 0, np.zeros(len(point))
    for iteration in range(max_iterations):
        slope, diagonal = normal.slope(), normal.diagonal()
        if not (np.isfinite(cost) and np.isfinite(slope).all() and np.isfinite(diagonal).all()):
            return Solution(point, cost, iteration, False, damping)
        # A memory of earlier curvature keeps an unknown from running off once its effect has faded.
        scale = np.maximum(0.5 * scale, diagonal if metric is None else metric(diagonal))
        weights = np.where(scale > 0, scale, 1.0)
        pinned = ((point <= lower) & (slope >= 0)) | ((point >= upper) & (slope <= 0))
        growth = 2.0
        while True:
            try:
                step = np.where(pinned, 0.0, normal.step(weights * np.where(pinned, 1e30, damping)))
            except np.linalg.LinAlgError:
                step = np.full(len(point), np.nan)
            expected = 0.5 * step @ (damping * weights * step - slope)
            if 0 <= expected <= 1e-3 * tolerance * cost or damping > 1e12:
                return Solution(point, cost, iteration, True, damping)
            trial = np.clip(point + step, lower, upper)
            trial_cost = problem.cost(trial) if expected > 0 else np.inf
            if trial_cost < cost:
                break
            damping, growth = damping * growth, 2 * growth
        gain = cost - trial_cost
        # A step that was hardly damped, and gained what the quadratic model promised, has reached that model's minimum.
        trusted = damping <= 1e-4 and abs(gain - expected) < 0.2 * expected
        damping = max(damping * max(0.2, 1 - (2 * min(gain / expected, 1) - 1) ** 3), 1e-15)
        small = min(small + 1 + trusted, 2) if gain <= tolerance * cost else 0
        point, cost = trial, trial_cost
        if (watch is not None and watch(point, cost)) or small == 2:
            return Solution(point, cost, iteration + 1, small == 2, damping)
        if iteration + 1 < max_iterations:
            normal = problem.linearize(point)
    return Solution(point, cost, max_iterations, False, damping)


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    if not len(right):
        return right
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix, check_finite=False), right, check_finite=False)
