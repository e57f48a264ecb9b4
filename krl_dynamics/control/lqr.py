"""The linear-quadratic regulator."""

from contextlib import suppress
from typing import Any

import numpy as np

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, apply, gradient, jacobian, variables
from krl_dynamics.base.graph.node import less, substitute, where
from krl_dynamics.base.threads import one_thread
from krl_dynamics.control.controller import Controller
from krl_dynamics.control.equilibrium import Equilibria
from krl_dynamics.control.observer import Observer
from krl_dynamics.control.planning.curvature import clip
from krl_dynamics.control.problem import TaskSource, difference
from krl_dynamics.control.riccati import Design, Designer
from krl_dynamics.control.target import Target
from krl_dynamics.dynamics.model import Model

REDESIGN = 0.02  # The share by which a parameter must change before the gain is worked out again.


class LQR(Controller):
    """u = `u_goal` − `gain`·(x − `goal`), within the limits. It is for staying near a state of rest.

    Where the model's dry friction would stop it short, it adds a push towards the goal that nearly cancels that.

    Args:
        goal: That state, shape (state,). By default, the one that the task's cost likes best; it then moves with the
            task's references, while the gain stays. Under `step`, either moves as far as the disturbances require.
        Q, R: Weights on the state and the input: a matrix, its diagonal, or a number. By default, from the cost.
        filtering: `Observer`'s keywords, for `step`.
    """

    target: np.ndarray  # The goal, its input, and their multipliers.
    constants: np.ndarray  # Of `law`.
    design: Design
    _designed: np.ndarray  # The parameters for which the gain was worked out.
    _exports = True
    _memory: tuple[str, ...] = ("target", "constants", "design", "_designed")

    @one_thread()
    def __init__(
        self, model: Model, task: TaskSource, goal: Any = None, *, Q: Any = None, R: Any = None, **filtering: Any
    ) -> None:
        super().__init__(model, task, {"goal": goal, "Q": Q, "R": R}, filtering)
        problem, n = self.problem, len(self.problem.field.x)
        if problem.constraints:
            raise KRLError(
                f"{type(self).__name__} does not look ahead, so it cannot keep to the task's constraints. Use MPC, or "
                "task.replace(constraints=[])."
            )
        references = problem.reference_at(np.zeros(1))[0]
        x, u = self._find_goal(goal, references)
        weights, bowl = self._weights(x, u, Q, R)
        # The goal stays as near to the first as it can, unless the task's cost can say where it should be.
        self._distance = variables("distance", n * (n + 1))
        offset = np.array(problem.field.x) - self._distance[:n]
        nearness = offset @ np.array(self._distance[n:]).reshape(n, n) @ offset
        self._target = Target(self.probe, problem.cost if goal is None and bowl else nearness, self._distance)
        self._designer = Designer(self.probe, self.stage, weights)
        self._nearness = np.concatenate([x, weights[:n, :n].ravel()])
        self._redesign(x, u, 0.0, references, problem.theta)
        # The design as the law reads it.
        self._symbols = Design._make(
            np.array(variables(name, part.size)).reshape(part.shape) for name, part in self.design._asdict().items()
        )
        self.first_design = {name: getattr(self, name) for name in LQR._memory}
        self._prepare()
        self._law = problem.compile((type(self).__name__, goal is None and bowl, *self._variant), self.law, lanes=1)
        self._warm_up()

    @property
    def gain(self) -> np.ndarray:
        """Shape (input, state). A cost on moves, or a dead time, adds columns for the inputs of earlier periods."""
        return self.design.gain

    @property
    def value(self) -> np.ndarray:
        """Shape (state, state), with the same additions: the cost to go from δx is δxᵀ·value·δx."""
        return self.design.value

    @property
    def poles(self) -> np.ndarray:
        """The closed loop's eigenvalues over one control period; all lie within the unit circle."""
        return self.design.poles

    @property
    def goal(self) -> np.ndarray:
        """The state of rest that it now steers to."""
        return self.target[: len(self.problem.field.x)]

    @property
    def u_goal(self) -> np.ndarray:
        """The input that holds it."""
        return self.target[len(self.goal) : -len(self.goal)]

    def reset(self, u: Any = None) -> None:
        super().reset(u)
        vars(self).update(self.first_design)

    def law(self) -> tuple[list[Node], list[Node]]:
        """The wanted input and the new target, of (z, t, references, theta, target, `constants`, `settings`)."""
        problem, (target, beyond), n = self.problem, self._target.improved(), len(self.problem.field.x)
        feedback, settings = self._feedback(target[:n], target[n:-n])
        wanted = np.array(feedback) + self._pressure(target[n:-n], beyond[:n], beyond[n:-n])
        given = [*self.stage.z, problem.field.t, *problem.references, *problem.field.theta, *self._target.unknowns]
        return [*given, *self._target.constants, *self._distance, *self._symbols.flat(), *settings], [*wanted, *target]

    @property
    def settings(self) -> np.ndarray:
        """The last arguments of `law`, which a subclass adds."""
        return np.zeros(0)

    @property
    def _variant(self) -> tuple[Any, ...]:
        return ()

    def _prepare(self) -> None:
        """A subclass's own set-up, once there is a gain."""

    def _offset(self, goal: list[Node], u_goal: list[Node]) -> np.ndarray:
        return np.array(difference(self.problem, self.stage.z, self.stage.holding(goal, u_goal)))

    def _feedback(self, goal: list[Node], u_goal: list[Node]) -> tuple[list[Node], list[Node]]:
        """The input for a goal, and the variables of `settings`."""
        design, offset = self._symbols, self._offset(goal, u_goal)
        ways = np.array([clip(way, -1, 1) for way in design.lean @ offset])
        return list(u_goal - design.gain @ offset + design.push @ ways), []

    def _pressure(self, u_goal: list[Node], further: np.ndarray, more: np.ndarray) -> list[Node]:
        """For each input that the goal holds at a limit, what steering to the goal without limits would add.

        Such a goal is only the best that can be held. Without this, a heater that is too weak for its load would switch
        off, to reach the lower temperature sooner.
        """
        problem, gain = self.problem, self._symbols.gain
        added, near = more + gain @ self.stage.holding(further, more), 1e-9 * (problem.high - problem.low)
        return [
            where(less(high, u), apply("max", change, 0), where(less(u, low), apply("min", change, 0), 0))
            for u, change, low, high in zip(u_goal, added, problem.low + near, problem.high - near, strict=True)
        ]

    def _decide(
        self, z: np.ndarray, t: float, theta: np.ndarray, observer: Observer | None, started: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        references, count = self._preview(np.array([self.stage.lead]))[0], len(self._designed)
        if (np.abs(theta[:count] - self._designed) > REDESIGN * np.abs(self._designed)).any():
            with suppress(KRLError):  # An estimate may pass through values for which there is no gain.
                self._redesign(self.goal, self.u_goal, t, references, theta)
        result = self._law(z, t, references, theta, self.target, self.constants, self.settings)[0]
        u, self.target = np.split(result, [len(self.problem.u)])
        return u, {}

    def _redesign(self, x: np.ndarray, u: np.ndarray, t: float, references: np.ndarray, theta: np.ndarray) -> None:
        """Work out the gain, and what the target needs, at a state of rest."""
        self.design = self._designer(x, u, t, references, theta)
        self.target, chord = self._target.design(x, u, np.concatenate([[t], references, theta, self._nearness]))
        self.constants = np.concatenate([chord, self._nearness, self.design.flat()], axis=None)
        self._designed = theta[: len(self.problem.system.parameters)].copy()

    def _find_goal(self, goal: Any, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        equilibria, n = Equilibria(self.probe), len(self.problem.field.x)
        if goal is None:
            point = equilibria.cheapest(0.0, references)
            if point is None:
                raise KRLError(
                    "LQR cannot stabilise this system: no input within the limits holds any state still. "
                    "Widen the limits, or give goal=."
                )
            return point[:n], point[n:]
        held = equilibria.holding(self.problem.checked_state(goal, "the goal"), np.size(goal), 0.0, references)
        if held is None:
            raise KRLError(
                f"No input within the limits holds the goal {goal} still. Choose a state of rest, or widen them."
            )
        return held[:n], held[n:]

    def _weights(self, x: np.ndarray, u: np.ndarray, Q: Any, R: Any) -> tuple[np.ndarray, bool]:
        """Those on (z, u), and whether the task's own cost is smooth and convex.

        Whatever has no cost gets a trace of one, so that the Riccati equation has a solution.
        """
        problem, stage, n, m = self.problem, self.stage, len(x), len(u)
        both, (cost,) = [*stage.z, *problem.u], stage.at_start([problem.cost])
        held = dict(zip(stage.z[n:], stage.holding([], problem.u), strict=True))
        entries = substitute([entry for row in jacobian(gradient(cost, both), both) for entry in row], held)
        weights = problem.evaluator(entries)(x, 0.0, u, problem.theta).reshape(len(both), -1) / 2
        halves = np.where(problem.high > problem.low, (problem.high - problem.low) / 2, 1.0)
        scale = np.concatenate([stage.holding(self.probe.spread, halves), halves])
        bowl = _largest_level(weights, scale) > 0
        if Q is not None or R is not None:
            weights[:n, n:] = weights[n:, :n] = 0
        if Q is not None:
            essential = problem.system.essential
            size = essential if np.shape(Q)[:1] == (essential,) else n
            weights[:n, :n] = np.pad(_matrix(Q, "Q", size), (0, n - size))
        if R is not None:
            weights[n:, n:] = np.pad(_matrix(R, "R", m), (len(both) - n - m, 0))
        if not (level := _largest_level(weights, scale)):
            raise KRLError(
                f"LQR needs a cost that is smooth and convex around the goal {x}, and this one is not. "
                "Write the cost with squares, or give Q= and R=, positive semi-definite."
            )
        share = np.where(np.arange(len(scale)) < len(stage.z), 1e-9, 1e-3)
        return weights + np.diag(np.where(np.diag(weights) > 0, 0, share * level / scale**2)), bowl


def _largest_level(weights: np.ndarray, scale: np.ndarray) -> float:
    """The largest eigenvalue of the scaled weights if they are positive semi-definite, and else zero."""
    levels = np.linalg.eigvalsh(np.nan_to_num(weights * np.outer(scale, scale)))
    return max(float(levels[-1]), 0.0) if np.isfinite(weights).all() and levels[0] >= -1e-6 * levels[-1] else 0.0


def _matrix(given: Any, name: str, size: int) -> np.ndarray:
    array = to_numpy(given, name)
    if array.shape not in ((), (size,), (size, size)):
        raise KRLError(f"{name} must be a number, or have shape ({size},) or ({size}, {size}); got {array.shape}.")
    return (array + array.T) / 2 if array.ndim == 2 else array * np.eye(size)
