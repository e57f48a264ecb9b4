"""The speed benchmark's field, written by hand for each peer as its users would write it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from scipy.integrate import solve_ivp
from torchdiffeq import odeint

from krl_dynamics import Model

Solve = Callable[[], Any]  # Gives the states, shape (time, ..., state), as a NumPy array or a tensor.


def layers(model: Model, weights: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """Each layer's matrix, shape (inputs, outputs), and its bias. The pendulum's input is zero, and so is left out."""
    found = [(weights[f"force.matrices.{i}"].T, weights[f"force.biases.{i}"]) for i in range(len(model.hidden) + 1)]
    return [(found[0][0][:3], found[0][1]), *found[1:]]


def field(model: Model, xp: Any, weights: Mapping[str, Any] | None = None) -> Callable[[Any], Any]:
    """A pendulum with a force residual in NumPy, torch or JAX, with the model's own weights or with others."""
    k, arrays = model.values["k"], layers(model, weights or model.weights())
    *hidden, (matrix, bias) = [(xp.asarray(w.copy()), xp.asarray(b)) for w, b in arrays]

    def rate(x: Any) -> Any:
        q, p = x[..., 0], x[..., 1]
        sine = xp.sin(q)
        value = xp.stack([xp.cos(q), sine, p], -1)
        for w, b in hidden:
            value = xp.tanh(value @ w + b)
        return xp.stack([p, (value @ matrix + bias)[..., 0] - k * sine], -1)

    return rate


def with_torchdiffeq(model: Model, x0: np.ndarray, t: np.ndarray) -> Solve:
    rate, start, times = field(model, torch), torch.tensor(x0), torch.tensor(t)
    return torch.inference_mode()(lambda: odeint(lambda _, x: rate(x), start, times, method="rk4"))


def scanned(rate: Callable[[Any], Any], x0: Any, t: np.ndarray) -> Any:
    """RK4 in a JAX scan, with one step between times that are evenly spaced."""
    import jax

    h = t[1] - t[0]

    def step(x: Any, _: None) -> tuple[Any, Any]:
        k1 = rate(x)
        k2 = rate(x + h * k1 / 3)
        k3 = rate(x + h * (k2 - k1 / 3))
        k4 = rate(x + h * (k1 - k2 + k3))
        return x + h * (k1 + 3 * (k2 + k3) + k4) / 8, x

    return jax.lax.scan(step, x0, length=len(t))[1]


def with_jax_scan(model: Model, x0: np.ndarray, t: np.ndarray) -> Solve:
    import jax

    rate = field(model, jax.numpy)
    solve = jax.jit(lambda x: scanned(rate, x, t))
    return lambda: np.asarray(solve(x0))


def with_diffrax(model: Model, x0: np.ndarray, t: np.ndarray) -> Solve:
    import diffrax
    import jax

    class ThreeEighths(diffrax.AbstractERK):
        tableau = diffrax.ButcherTableau(
            c=np.array([1 / 3, 2 / 3, 1]),
            b_sol=np.array([1, 3, 3, 1]) / 8,
            b_error=np.zeros(4),
            a_lower=(np.array([1 / 3]), np.array([-1 / 3, 1]), np.array([1.0, -1, 1])),
        )
        interpolation_cls = diffrax.ThirdOrderHermitePolynomialInterpolation.from_k

    rate = field(model, jax.numpy)

    @jax.jit
    def solve(x: Any) -> Any:
        term, kept = diffrax.ODETerm(lambda _, y, __: rate(y)), diffrax.SaveAt(t0=True, steps=True)
        options = {"saveat": kept, "stepsize_controller": diffrax.StepTo(t), "max_steps": len(t) - 1}
        return diffrax.diffeqsolve(term, ThreeEighths(), t[0], t[-1], None, x, **options).ys

    return lambda: np.asarray(solve(x0))


def with_scipy(model: Model, x0: np.ndarray, t: np.ndarray, tolerance: float) -> Solve:
    """SciPy has no fixed steps. It gets its highest order, and a batch as one long state."""
    rate = field(model, np)

    def flat(_: float, x: np.ndarray) -> np.ndarray:
        return rate(x.reshape(x0.shape)).ravel()

    def solve() -> np.ndarray:
        path = solve_ivp(flat, t[[0, -1]], x0.ravel(), "DOP853", t, rtol=tolerance, atol=tolerance)
        return path.y.T.reshape(len(t), *x0.shape)

    return solve
