"""A pendulum with a 3×32 residual: one trajectory to a given error, and the gradient of a loss."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import krl_dynamics as krl
from experiments import speed_peers
from experiments.integrators.hamiltonians import taylor
from experiments.integrators.race import Solve, first_within, quickest, race
from experiments.registry import Row

DESCRIPTION = (
    "**A pendulum with a 3×32 tanh residual.** The trajectory lasts 50 s and has 501 outputs. The gradient is that of "
    "a sum of squares by every weight, through RK4 steps of 0.01 s. Its error is the relative difference from JAX's."
)
DT = 0.01
GRADIENTS = {"gradient, 1 × 1,000 steps": (1, 1000), "gradient, 256 × 100 steps": (256, 100)}


def cases(quick: bool) -> list[str]:
    return list(GRADIENTS)[:1] if quick else ["one trajectory", *GRADIENTS]


def run(case: str, quick: bool) -> list[Row]:
    import jax

    model = krl.Model("pendulum", "force", (32, 32, 32))
    with torch.no_grad():
        model.residual.force.matrices[-1].copy_(torch.tensor(np.random.default_rng(0).normal(0, 0.02, (1, 32))))
    with jax.enable_x64():
        return [_gradient(model, *GRADIENTS[case], quick)] if case in GRADIENTS else _trajectory(model)


def _gradient(model: krl.Model, rows: int, steps: int, quick: bool) -> Row:
    import jax

    x0, t = (
        np.random.default_rng(0).uniform(-1.5, 1.5, (rows, 2) if rows > 1 else 2),
        DT * np.arange(1 + (10 if quick else steps)),
    )
    start, wanted = torch.tensor(x0), dict(model.residual.named_parameters())

    def ours() -> Any:
        loss = krl.rollout(model, start, t, method="rk4", dt=DT).x.square().sum()
        return dict(zip(wanted, torch.autograd.grad(loss, list(wanted.values())), strict=True))

    def loss(weights: dict[str, Any]) -> Any:
        return (speed_peers.scanned(speed_peers.field(model, jax.numpy, weights), x0, t) ** 2).sum()

    slopes, weights = (
        jax.jit(jax.grad(loss)),
        {name: jax.numpy.asarray(array) for name, array in model.weights().items()},
    )

    def theirs() -> Any:
        return jax.block_until_ready(slopes(weights))

    found, expected = (np.asarray(solve()["force.matrices.1"]) for solve in (ours, theirs))
    error = float(np.abs(found - expected).max() / np.abs(expected).max())
    return race({"krl": ours, "jax.grad of a scan": theirs}, error, 0.0 if quick else 3.0)


def _trajectory(model: krl.Model) -> list[Row]:
    import diffrax
    import heyoka
    import jax

    x0, t, rate = np.array([1.2, 0.3]), np.linspace(0, 50, 501), speed_peers.field(model, jax.numpy)
    equations, span = _for_heyoka(model, heyoka), np.array([0, 50.0])
    exact = taylor(equations, x0, t, 1e-17, compact_mode=True)()

    def error(x: Any) -> float:
        return float(np.abs(np.asarray(x) - exact).max())

    @jax.jit
    def adaptive(tolerance: float) -> Any:
        options = {"saveat": diffrax.SaveAt(ts=t), "stepsize_controller": diffrax.PIDController(tolerance, tolerance)}
        term = diffrax.ODETerm(lambda _, y, __: rate(y))
        return diffrax.diffeqsolve(term, diffrax.Dopri8(), *span, None, x0, max_steps=10**5, **options).ys

    def scans() -> Iterator[Solve]:
        for parts in (int(2 ** (k / 2)) for k in range(6, 20)):
            solve = jax.jit(
                lambda x, parts=parts: speed_peers.scanned(rate, x, np.linspace(*span, 500 * parts + 1))[::parts]
            )
            yield lambda solve=solve: np.asarray(solve(x0))

    results = []
    for target in (1e-7, 1e-11):
        tolerances = target * 10 ** -np.arange(0, 6, 0.5)
        dopri8 = (lambda r=r: krl.rollout(model, x0, t, rtol=r).x for r in tolerances)
        gauss16 = (
            lambda r=r, dt=dt: krl.rollout(model, x0, t, method="gauss16", dt=dt, rtol=r).x
            for dt in (0.1, 0.05)
            for r in tolerances
        )
        sides = {
            "diffrax": (lambda r=r: np.asarray(adaptive(r)) for r in tolerances),
            "JAX scan": scans(),
            "heyoka": (taylor(equations, x0, t, r, compact_mode=True) for r in tolerances[::2]),
        }
        ours = quickest(first_within(settings, error, target) for settings in (dopri8, gauss16))
        peers = {name: first_within(settings, error, target) for name, settings in sides.items()}
        results.append(race({"krl": ours, **peers}, target, 2.0))
    return results


def _for_heyoka(model: krl.Model, hy: Any) -> list:
    q, p = hy.make_vars("q", "p")
    values, layers = [hy.cos(q), hy.sin(q), p], speed_peers.layers(model, model.weights())
    for depth, (matrix, bias) in enumerate(layers, 1):
        sums = [
            hy.sum([*(w * value for w, value in zip(column.tolist(), values, strict=True)), hy.expression(b)])
            for column, b in zip(matrix.T, bias.tolist(), strict=True)
        ]
        values = sums if depth == len(layers) else [hy.tanh(total) for total in sums]
    return [(q, p), (p, values[0] - model.values["k"] * hy.sin(q))]
