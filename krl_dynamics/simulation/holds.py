"""What an input does between its samples."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.dynamics.tensors import as_tensor

Values = TypeVar("Values", np.ndarray, Tensor)
HOLDS = ("zero", "linear", "cubic")


def polynomials(t: np.ndarray, u: Values, hold: str) -> Values | Tensor:
    """The input on each interval as a polynomial in the time since its start, lowest power first.

    Args:
        t: Shape (time,).
        u: Shape (..., time, input).

    Returns:
        Shape (..., time - 1, powers, input).
    """
    if hold == "zero" or len(t) < 2:
        return u[..., :-1, None, :]
    return _between(t, as_tensor(u), hold)


def throughout(t: np.ndarray, u: Tensor, hold: str) -> Tensor:
    """As `polynomials`, with a last one that keeps the last value: shape (..., time, powers, input)."""
    between = as_tensor(polynomials(t, u, hold))
    return torch.cat([between, torch.nn.functional.pad(u[..., -1:, None, :], (0, 0, 0, between.shape[-2] - 1))], -3)


def _between(t: np.ndarray, u: Tensor, hold: str) -> Tensor:
    """The polynomials that join the samples."""
    start, gap = u[..., :-1, :], torch.as_tensor(np.diff(t), device=u.device)[:, None]
    chord = u.diff(dim=-2) / gap
    if hold == "linear" or len(t) < 4 or not u.numel():
        return torch.stack([start, chord], -2)
    slope = _spline_slopes(gap, chord)
    left, right = slope[..., :-1, :], slope[..., 1:, :]
    return torch.stack([start, left, (3 * chord - 2 * left - right) / gap, (left + right - 2 * chord) / gap**2], -2)


def value_at(coefficients: Any, since: Any) -> Any:
    """The input, shape (..., input), from one interval's (..., powers, input) and the time since its start."""
    value = coefficients[..., -1, :]
    for power in reversed(range(coefficients.shape[-2] - 1)):
        value = value * since + coefficients[..., power, :]
    return value


def shifted(coefficients: Values, since: Any) -> Values:
    """Polynomials, shape (..., powers, input), about a later time: a number, or of shape (..., 1)."""
    powers = [coefficients[..., power, :] for power in range(coefficients.shape[-2])]
    for low in range(len(powers)):
        for power in reversed(range(low, len(powers) - 1)):
            powers[power] = powers[power] + since * powers[power + 1]
    return np.stack(powers, -2) if isinstance(coefficients, np.ndarray) else torch.stack(powers, -2)


def with_slopes(coefficients: Tensor) -> Tensor:
    """Polynomials, shape (..., powers, input), followed by their time derivatives as further inputs."""
    powers = torch.arange(coefficients.shape[-2], device=coefficients.device)[:, None]
    return torch.cat([coefficients, (coefficients * powers).roll(-1, -2)], -1)


def _spline_slopes(gap: Tensor, chord: Tensor) -> Tensor:
    """The slopes at the samples of the not-a-knot cubic spline."""

    def end(near: int, far: int) -> Tensor:
        a, b = gap[near], gap[far]
        return (((3 * a + 2 * b) * b * chord[..., near, :] + a * a * chord[..., far, :]) / (a + b))[..., None, :]

    import scipy.sparse  # Here, so that other rollouts do not wait for it.

    inner = 3 * (gap[1:] * chord[..., :-1, :] + gap[:-1] * chord[..., 1:, :])
    h = gap[:, 0].cpu().numpy()
    bands = [np.r_[h[1:], h[-1] + h[-2]], np.r_[h[1], 2 * (h[:-1] + h[1:]), h[-2]], np.r_[h[0] + h[1], h[:-1]]]
    matrix = scipy.sparse.diags_array(bands, offsets=[-1, 0, 1])
    return _Solve.apply(torch.cat([end(0, 1), inner, end(-1, -2)], -2), matrix)


class _Solve(torch.autograd.Function):
    """A tridiagonal solve along the time axis, which torch lacks."""

    @staticmethod
    def forward(context: Any, right: Tensor, matrix: Any) -> Tensor:
        import scipy.linalg

        context.matrix = matrix
        columns = right.detach().movedim(-2, 0).cpu()
        bands = np.array([np.r_[0, matrix.diagonal(1)], matrix.diagonal(), np.r_[matrix.diagonal(-1), 0]])
        solved = scipy.linalg.solve_banded((1, 1), bands, columns.reshape(len(columns), -1).numpy(), check_finite=False)
        return torch.as_tensor(solved, device=right.device).reshape(columns.shape).movedim(0, -2)

    @staticmethod
    def backward(context: Any, *gradient: Tensor) -> tuple[Tensor, None]:
        return _Solve.apply(gradient[0], context.matrix.T), None

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Tensor:
        return _Solve.apply(tangents[0], context.matrix)
