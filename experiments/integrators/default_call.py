"""`rollout(model, x0, t)` beside SciPy's odeint and CasADi's CVODES."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import odeint, solve_ivp

import krl_dynamics as krl
from experiments.integrators.race import Solve, first_within, race
from experiments.registry import Row

DESCRIPTION = (
    "**The default call**, with the largest error of any state relative to its size. odeint gets a plain Python "
    "function, and CVODES gets CasADi's symbolic one with its exact Jacobian. The last three are stiff."
)


class Problem(NamedTuple):
    """Rates as text, which is also Python for the peers."""

    rates: dict[str, str]
    x0: list[float]
    t: np.ndarray


PROBLEMS = {
    "Lorenz": Problem(
        {"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"}, [1, 1, 1], np.linspace(0, 10, 1001)
    ),
    "damped pendulum": Problem({"q": "v", "v": "-9.81*sin(q) - 0.1*v"}, [2.5, 0], np.linspace(0, 30, 1001)),
    "Lotka–Volterra": Problem({"x": "1.5*x - x*y", "y": "x*y - 3*y"}, [1, 1], np.linspace(0, 50, 1001)),
    "Robertson": Problem(
        {"a": "-0.04*a + 1e4*b*c", "b": "0.04*a - 1e4*b*c - 3e7*b*b", "c": "3e7*b*b"},
        [1, 0, 0],
        np.r_[0, np.logspace(-4, 8, 100)],
    ),
    "van der Pol, μ = 1000": Problem({"x": "y", "y": "1000*(1 - x*x)*y - x"}, [2, 0], np.linspace(0, 3000, 1001)),
    "Oregonator": Problem(
        {"a": "77.27*(b + a*(1 - 8.375e-6*a - b))", "b": "(c - (1 + a)*b)/77.27", "c": "0.161*(a - c)"},
        [1, 2, 3],
        np.linspace(0, 360, 361),
    ),
}


def cases(quick: bool) -> list[str]:
    return list(PROBLEMS)[: 1 if quick else None]


def _function(problem: Problem, sin: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """The function that a user would write by hand, made from this file's own text."""
    scope: dict[str, Any] = {"sin": sin}
    exec(f"def f(state, t):\n {', '.join(problem.rates)} = state\n return {', '.join(problem.rates.values())}", scope)
    return scope["f"]


def _cvodes(problem: Problem, rtol: float, atol: float, method: str) -> Solve:
    import casadi

    x = casadi.SX.sym("x", len(problem.x0))
    field = {"x": x, "ode": casadi.vertcat(*_function(problem, casadi.sin)(casadi.vertsplit(x), 0))}
    options = {"reltol": rtol, "abstol": atol, "max_num_steps": 10**6, "linear_multistep_method": method}
    options |= {"nonlinear_solver_iteration": "functional"} if method == "adams" else {}
    integrator = casadi.integrator("path", "cvodes", field, 0, problem.t, options)
    return lambda: integrator(x0=problem.x0)["xf"].full().T


def run(case: str, quick: bool) -> list[Row]:
    problem = PROBLEMS[case]
    problem = problem._replace(t=problem.t[: 20 if quick else None])
    model, rates, (_, x0, t) = krl.Model(krl.System(rates=problem.rates)), _function(problem, math.sin), problem
    stiff = krl.rollout(model, x0, t).method == "radau"
    exact = solve_ivp(
        lambda t, x: rates(x, t), t[[0, -1]], x0, "LSODA" if stiff else "DOP853", t, rtol=3e-14, atol=1e-20
    ).y.T
    sizes = np.abs(exact).max(0)

    def error(x: Any) -> float:
        return float((np.abs(np.asarray(x) - exact) / sizes).max())

    def ours() -> Any:
        return krl.rollout(model, x0, t).x

    target, rtols, peers = error(ours()) / 3, 10 ** -np.arange(6, 13.6, 0.5), dict[str, Solve | None]()
    while not any(peers.values()):  # Where no peer is as accurate, they get a looser target.
        lsoda = (lambda r=r: odeint(rates, x0, t, rtol=r, atol=1e-2 * r * sizes, mxstep=10**6) for r in rtols)
        cvodes = (_cvodes(problem, r, 1e-2 * r * sizes.min(), "bdf" if stiff else "adams") for r in rtols)
        target *= 3
        peers = {"odeint": first_within(lsoda, error, target), "CVODES": first_within(cvodes, error, target)}
    return [race({"krl": ours, **peers}, target, 0.0 if quick else 0.5)]
