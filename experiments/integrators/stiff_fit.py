"""A fit of Robertson's three rate constants, beside CasADi's CVODES under SciPy's least squares."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import krl_dynamics as krl
from experiments.integrators.race import Solve, quickest, race
from experiments.registry import Row

DESCRIPTION = (
    "**A stiff fit.** Robertson's three constants come from 41 samples of each species over eight decades of time, "
    "with 1% of noise, and must be within 5%. `krl.fit` has no residual and default settings. CasADi's CVODES gives "
    "forward sensitivities to SciPy's Levenberg–Marquardt, on the constants' logarithms and at its quickest tolerance. "
    "Both are told the start, and building CasADi's functions is not timed."
)
TRUTH, START, TARGET = np.array([0.04, 3e7, 1e4]), [1.0, 0.0, 0.0], 0.05
GUESSES = {"guesses off by 2": [2, 0.5, 2], "guesses off by 10": [0.1, 10, 0.1]}


def cases(quick: bool) -> list[str]:
    return list(GUESSES)[: 1 if quick else None]


def _rates(x: np.ndarray, k: np.ndarray) -> list:
    slow, fast = k[0] * x[0] - k[2] * x[1] * x[2], k[1] * x[1] ** 2
    return [-slow, slow - fast, fast]


def _casadi(t: np.ndarray, y: np.ndarray, guess: np.ndarray, rtol: float) -> Solve:
    import casadi

    x, k, logs = casadi.SX.sym("x", 3), casadi.SX.sym("k", 3), casadi.MX.sym("logs", 3)
    field = {"x": x, "p": k, "ode": casadi.vertcat(*_rates(x, casadi.exp(k)))}
    path = casadi.integrator("path", "cvodes", field, 0, t[1:], {"reltol": rtol, "abstol": 1e-6 * rtol})
    errors = casadi.vec((path(x0=START, p=logs)["xf"] - y[:, 1:]) / y.std(1))
    value, slopes = (casadi.Function("f", [logs], [one]) for one in (errors, casadi.jacobian(errors, logs)))
    return lambda: np.exp(
        least_squares(
            lambda z: value(z).full().ravel(), np.log(guess), lambda z: slopes(z).full(), method="lm", ftol=1e-4
        ).x
    )


def run(case: str, quick: bool) -> list[Row]:
    t, guess = np.r_[0, np.logspace(-4, 4, 40)], TRUTH * GUESSES[case]
    y = solve_ivp(lambda _, x: _rates(x, TRUTH), t[[0, -1]], START, "LSODA", t, rtol=1e-10, atol=1e-16).y
    y *= 1 + np.random.default_rng(0).normal(0, 0.01, y.shape)
    system = krl.System(
        rates={"a": "k3*b*c - k1*a", "b": "k1*a - k2*b^2 - k3*b*c", "c": "k2*b^2"},
        parameters={f"k{i}": {"value": value, "min": 0} for i, value in enumerate(guess, 1)},
    )
    log = krl.Run(t, dict(zip("abc", y, strict=True)), start=dict(zip("abc", START, strict=True)))

    def ours() -> np.ndarray:
        return np.array([*krl.fit(system, log, "none", baseline=False).model.values.values()])

    def reaching(solve: Solve) -> Solve | None:
        return solve if np.abs(solve() / TRUTH - 1).max() <= TARGET else None

    theirs = quickest(reaching(_casadi(t, y, guess, rtol)) for rtol in (1e-3, 1e-4, 1e-6))
    return [race({"krl": reaching(ours), "CasADi": theirs}, TARGET, 0.0 if quick else 1.0)]
