"""Constrained MPC beside do-mpc, which solves the same problems to convergence with IPOPT."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import krl_envs
import numpy as np

import krl_dynamics as krl
from experiments.markdown import table
from experiments.registry import Row

TITLE = "Constrained MPC beside do-mpc"
TIMED = True


class Case(NamedTuple):
    """A problem, in formulas that Python can also evaluate on CasADi's symbols."""

    rates: dict[str, str]
    cost: str  # Without the moves.
    moves: float  # The weight on the square of each input's change in a step.
    limits: dict[str, tuple[float, float]]
    bounds: dict[str, tuple[float, float]]  # On states.
    start: dict[str, float]
    dt: float
    horizon: int  # Steps.
    steps: int


CASES = {
    "four tanks": Case(
        {
            "h1": "-0.11*sqrt(h1) + 0.11*sqrt(h3) + 0.05*a",
            "h2": "-0.08*sqrt(h2) + 0.08*sqrt(h4) + 0.04*b",
            "h3": "-0.11*sqrt(h3) + 0.07*b",
            "h4": "-0.08*sqrt(h4) + 0.06*a",
        },
        "(h1 - 14)**2 + (h2 - 13)**2",
        0.1,
        {"a": (0, 8), "b": (0, 8)},
        {"h3": (0.5, 5.5), "h4": (0.5, 6)},
        {"h1": 6, "h2": 8, "h3": 2, "h4": 2},
        3.0,
        30,
        100,
    ),
    "exothermic reactor": Case(
        {
            "c": "1 - c - 7.2e10*exp(-8750/T)*c",
            "T": "350 - T + 209*7.2e10*exp(-8750/T)*c + 2.09*(300 + u - T)",
        },
        "100*(c - 0.5)**2 + 0.01*(T - 350)**2",
        0.01,
        {"u": (-20, 20)},
        {"T": (300, 352)},
        {"c": 0.88, "T": 324.5},
        0.05,
        30,
        100,
    ),
    "gantry crane": Case(
        {"x": "v", "v": "u", "q": "w", "w": "-9.81*sin(q) - u*cos(q) - 0.05*w"},
        "(x - 2)**2 + q**2 + 0.01*u**2",
        0.01,
        {"u": (-2, 2)},
        {"x": (-1, 2.02), "v": (-0.8, 0.8), "q": (-0.12, 0.12)},
        {"x": 0, "v": 0, "q": 0, "w": 0},
        0.1,
        30,
        80,
    ),
}


def jobs(quick: bool) -> list[Row]:
    return [{"case": name} for name in list(CASES)[: 1 if quick else None]]


def run(job: Row, quick: bool) -> Row:
    case = CASES[job["case"]]
    model = krl.Model(krl.System(inputs=list(case.limits), rates=case.rates))
    task = krl.Task(
        case.dt,
        " + ".join([case.cost, *(f"{case.moves * case.dt**2}*{name}_dot**2" for name in case.limits)]),
        case.limits,
        constraints=[f"{low} <= {name} <= {high}" for name, (low, high) in case.bounds.items()],
        start=case.start,
        steps=5 if quick else case.steps,
    )
    env, ours = krl_envs.ModelEnv(model, task, normalize=False), krl.MPC(model, task, horizon=case.horizon * case.dt)

    def fresh() -> Callable[[np.ndarray], np.ndarray]:
        ours.reset()
        return ours.act

    results: Row = {}
    for name, make in (("ours", fresh), ("peer", lambda: _do_mpc(case))):
        with warnings.catch_warnings(action="ignore"):  # do-mpc warns of its optional parts, and CasADi of do-mpc.
            episodes = [_episode(env, make()) for _ in range(1 if quick else 3)]
        seconds = np.median([each[2] for each in episodes], axis=0)
        results[name] = {"cost": episodes[0][0], "violation": episodes[0][1]}
        results[name] |= {"mean": seconds.mean(), "slowest": seconds.max()}
    return results


def _episode(env: krl_envs.ModelEnv, act: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float, list[float]]:
    env.reset(seed=0)
    cost, violation, seconds = 0.0, 0.0, []
    for _ in range(env.task.steps):
        x, started = env.state, time.thread_time()
        u = act(x)
        seconds.append(time.thread_time() - started)
        _, reward, _, _, info = env.step(u)
        cost, violation = cost - reward, max(violation, info["violation"])
    return cost, violation, seconds


def _do_mpc(case: Case) -> Callable[[np.ndarray], np.ndarray]:
    import casadi
    import do_mpc

    model = do_mpc.model.Model("continuous")
    scope: dict[str, Any] = {name: model.set_variable("_x", name) for name in case.rates}
    scope |= {name: model.set_variable("_u", name) for name in case.limits}
    scope |= {name: getattr(casadi, name) for name in ("sqrt", "exp", "sin", "cos")}
    for name, rate in case.rates.items():
        model.set_rhs(name, eval(rate, scope))
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step, mpc.settings.use_terminal_bounds = case.horizon, case.dt, True
    mpc.settings.cons_check_colloc_points = mpc.settings.store_lagr_multiplier = False
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(lterm=eval(case.cost, scope), mterm=casadi.SX(0))
    mpc.set_rterm(**dict.fromkeys(case.limits, case.moves))
    for kind, bounds in (("_x", case.bounds), ("_u", case.limits)):
        for name, (low, high) in bounds.items():
            mpc.bounds["lower", kind, name], mpc.bounds["upper", kind, name] = low, high
    mpc.setup()
    mpc.x0 = np.array(list(case.start.values()), float)
    mpc.set_initial_guess()
    return lambda x: mpc.make_step(x).ravel()


def render(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        ours, peer = row["ours"], row["peer"]
        times = [
            f"{1e3 * ours[key]:.2g} against {1e3 * peer[key]:.3g}: {peer[key] / ours[key]:.0f}×"
            for key in ("mean", "slowest")
        ]
        costs = [f"{peer['cost']:.5g}", f"{ours['cost'] / peer['cost'] - 1:+.2%}"]
        lines.append([row["case"], *costs, f"{ours['violation']:.1g} against {peer['violation']:.1g}", *times])
    header = ["problem", "do-mpc's cost", "ours, beside it", "largest violation", "mean step [ms]", "slowest step [ms]"]
    return (
        "Three nonlinear problems whose bounds on states are active, in closed loop from the true state. Both "
        "controllers get the same model, cost, bounds and horizon of 30 steps, and otherwise their default settings: "
        "do-mpc uses orthogonal collocation, and IPOPT with MUMPS from a warm start. Times are processor times, and "
        "each step's is the median of three episodes. Ours is given first.\n\n" + table(header, lines)
    )
