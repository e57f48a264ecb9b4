"""Pend and Spring: simulated states and their rates, by the recipe of Greydanus, Dzamba and Yosinski (2019)."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

from experiments.datasets.tables import Table

NOISE = 0.1


def pend_rates(x: np.ndarray) -> np.ndarray:
    """(q', p') under H = 3(1 − cos q) + p², for states (q, p) of shape (..., 2)."""
    return np.stack([2 * x[..., 1], -3 * np.sin(x[..., 0])], axis=-1)


def spring_rates(x: np.ndarray) -> np.ndarray:
    """(q', p') under H = q² + p²."""
    return np.stack([2 * x[..., 1], -2 * x[..., 0]], axis=-1)


def pend(seed: int = 0) -> Table:
    """Fifty swings of 45 samples; the first half trains. Columns `q` and `p` are noisy, and the targets are exact."""
    return _simulate(pend_rates, 45, (1.3, 2.3), seed)


def spring(seed: int = 0) -> Table:
    """Like `pend`, with 30 samples a swing."""
    return _simulate(spring_rates, 30, (0.1, 1.0), seed)


def _simulate(rates, samples: int, radii: tuple[float, float], seed: int) -> Table:
    generator = np.random.default_rng(seed)
    starts = generator.uniform(-1, 1, (50, 2))
    starts *= generator.uniform(*radii, (50, 1)) / np.linalg.norm(starts, axis=1, keepdims=True)
    t = np.linspace(0, 3, samples)
    solution = solve_ivp(
        lambda _, x: rates(x.reshape(-1, 2)).ravel(), (0, 3), starts.ravel(), "DOP853", t, rtol=1e-10, atol=1e-12
    )
    states = solution.y.reshape(50, 2, samples).transpose(0, 2, 1).reshape(-1, 2)
    noisy = pd.DataFrame(states + generator.normal(0, NOISE, states.shape), columns=["q", "p"])
    train, test = np.split(np.arange(len(states)), 2)
    return Table(noisy, rates(states), [(train, test)])
