"""A model's linear approximation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import expm

from krl_dynamics.base.errors import KRLError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.operating_point import OperatingPoint
from krl_dynamics.simulation.request import checked_positive
from krl_dynamics.simulation.sampled import dead_times


@dataclass(frozen=True, eq=False)
class Linear:
    """δx' = A·δx + B·δu + drift; or with `dt`, the next δx, with the input held. It unpacks as `A, B`."""

    A: np.ndarray  # (state, state)
    B: np.ndarray  # (state, input)
    drift: np.ndarray  # (state,); zero at an equilibrium
    dt: float | None  # [s]

    def __iter__(self) -> Any:
        return iter((self.A, self.B))


def linearize(model: Model, x: Any, u: Any = None, dt: float | None = None, t: float = 0.0) -> Linear:
    """The exact derivatives at a state x, shape (state,), and an input u, shape (input,) or zero.

    States that x leaves out are at rest, and a delayed input counts as the input itself.

    Args:
        dt: Give the discrete-time form for this control period [s].
    """
    point = OperatingPoint(model, x, u, t)
    system, equations, n = model.system, model.equations, len(point.x)
    if dt is not None and dead_times(equations, model.theta().numpy()).any():
        raise KRLError(
            "A and B alone cannot hold the model's dead time. Use krl.state_space, which adds states for it."
        )
    drift, slopes = point.jacobian(equations.rates)
    table = np.column_stack([slopes[:, :n], slopes[:, n:] @ np.eye(len(point.u))[equations.sources], drift])
    if not np.isfinite(table).all():
        raise KRLError(f"The model has no finite derivative at {point}. Choose another point.")
    if dt is not None:
        table = expm(checked_positive("dt", dt) * np.pad(table, ((0, len(system.inputs) + 1), (0, 0))))[:n]
    return Linear(table[:, :n], table[:, n:-1], table[:, -1], dt)
