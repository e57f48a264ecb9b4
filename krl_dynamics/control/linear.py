"""A model's linear approximation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.linalg import expm

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError
from krl_dynamics.control.problem import checked_vector
from krl_dynamics.dynamics.model import Model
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
    if not isinstance(model, Model):
        raise KRLError(f"Expected a Model, such as fit.model; got {type(model).__name__}.")
    system = model.system
    u = np.zeros(len(system.inputs)) if u is None else u
    u, n = checked_vector(u, "the input", system.inputs), len(system.state)
    names = system.state[: max(to_numpy(x, "the state").size, system.essential)]
    x = checked_vector(x, "the state", names)
    if len(x) < n:
        x = model.state(t=t, **dict(zip((*names, *system.inputs), (*x, *u), strict=True))).detach().numpy()
    if dt is not None and dead_times(model.equations, model.theta().numpy()).any():
        raise KRLError(
            "A and B alone cannot hold the model's dead time. Use krl.state_space, which adds states for it."
        )
    point = np.concatenate([x, u])
    with torch.inference_mode(False):
        slopes = torch.autograd.functional.jacobian(lambda z: model(t, z[:n], z[n:]), torch.tensor(point))
    table = np.column_stack([slopes.numpy(), model(t, point[:n], point[n:]).detach().numpy()])
    if not np.isfinite(table).all():
        raise KRLError(f"The model has no finite derivative at the state {point[:n]}. Choose another point.")
    if dt is not None:
        table = expm(checked_positive("dt", dt) * np.pad(table, ((0, len(system.inputs) + 1), (0, 0))))[:n]
    return Linear(table[:, :n], table[:, n:-1], table[:, -1], dt)
