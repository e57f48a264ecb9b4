"""Rollout speed beside torchdiffeq, diffrax, a JAX scan and SciPy, in one process and at equal accuracy."""

import ctypes
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any
from unittest import mock

import numpy as np
import torch

import krl_dynamics as krl
from experiments import markdown, speed_peers
from experiments.registry import Row
from krl_dynamics.dynamics.equations import equations_of
from krl_dynamics.simulation.compiled.assembly import Assembly, literal
from krl_dynamics.simulation.compiled.machine import Library, host

TITLE = "Speed of simulation"
TIMED = True

DT = 0.01
OURS, SCIPY, JAX_PEERS = "krl, compiled engine", "SciPy DOP853", ("diffrax", "JAX scan")
CHECKED_ROWS = 4  # Errors are measured on this many trajectories.


def jobs(quick: bool) -> list[Row]:
    if quick:
        return [{"rows": 1, "steps": 20}, {"system": "fput:3"}]
    systems = [{"system": "linked_pendulum:5"}, {"system": "fput:50"}]
    return [{"rows": 1, "steps": 5_000}, {"rows": 1_024, "steps": 200}, *systems]


def run(job: Row, quick: bool) -> Row:
    with _empty_cache():
        if "system" in job:
            return _build(job["system"])
        import jax

        with jax.enable_x64():
            return _race(job["rows"], job["steps"], patience=0.0 if quick else 3.0)


@contextmanager
def _empty_cache() -> Iterator[None]:
    equations_of.cache_clear()
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, KRL_CACHE=folder):
        yield


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def _best(work: Callable[[], Any], patience: float) -> float:
    """The least time [s] of the runs that start within `patience` seconds."""
    times = [_timed(work)[0]]
    while sum(times) < patience:
        times.append(_timed(work)[0])
    return min(times)


def _race(rows: int, steps: int, patience: float) -> Row:
    rng, t = np.random.default_rng(0), DT * np.arange(steps + 1)
    model = krl.Model("pendulum", "force", (32, 32, 32)).requires_grad_(False)
    model.residual.force.matrices[-1].copy_(torch.tensor(rng.normal(0, 0.02, (1, 32))))
    x0 = rng.uniform(-1.5, 1.5, (rows, 2) if rows > 1 else 2)
    exact = speed_peers.with_scipy(model, x0.reshape(-1, 2)[:CHECKED_ROWS], t, 1e-12)()

    def error(states: Any) -> float:
        return float(np.abs(np.asarray(states).reshape(len(t), -1, 2)[:, :CHECKED_ROWS] - exact).max())

    def ours(engine: str) -> speed_peers.Solve:
        return lambda: krl.rollout(model, x0, t, method="rk4", dt=DT, engine=engine).x.movedim(-2, 0)

    solvers = {
        OURS: ours("compiled"),
        "krl, torch engine": ours("torch"),
        "torchdiffeq": speed_peers.with_torchdiffeq(model, x0, t),
        "diffrax": speed_peers.with_diffrax(model, x0, t),
        "JAX scan": speed_peers.with_jax_scan(model, x0, t),
    }
    firsts = {name: _timed(solve) for name, solve in solvers.items()}
    for tolerance in 10 ** -np.arange(4, 13, 0.5):
        solvers[SCIPY] = speed_peers.with_scipy(model, x0, t, tolerance)
        firsts[SCIPY] = _timed(solvers[SCIPY])
        if error(firsts[SCIPY][1]) <= error(firsts[OURS][1]):
            break
    # They take turns, so that a slow spell of the machine falls on all alike.
    turns = [{name: _best(solve, patience / 3) for name, solve in solvers.items()} for _ in range(3)]
    results = {
        name: {"cold": cold, "warm": min(turn[name] for turn in turns), "error": error(states)}
        for name, (cold, states) in firsts.items()
    }
    products = sum(a * b for a, b in pairwise(model.residual.force.sizes))
    return {
        "results": results,
        "flops": 2 * products * 4 * steps * rows / results[OURS]["warm"],
        "peak": _peak(patience / 3),
        "call": _best(lambda: krl.rollout(model, x0, t[:2], method="rk4", dt=DT), patience / 10),
    }


def _peak(patience: float) -> float:
    """Floating-point operations a second in a loop of nothing but independent multiply-adds, all in registers."""
    code, width, count = Assembly(), host().shape(False).register, 3_000_000
    totals = [code.buffer(width) for _ in range(12)]
    for i, total in enumerate(totals):
        code.store(code.load(code.offset("%values", i, width), width), total, width)
    with code.loop(count):
        for total in totals:
            value = code.intrinsic("fmuladd", width, code.load(total, width), literal(0.5), literal(1))
            code.store(value, total, width)
    for i, total in enumerate(totals):
        code.store(code.load(total, width), code.offset("%values", i, width), width)
    numbers = len(totals) * width
    library = Library(code.function("spin", ["ptr %values"]))
    spin, values = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin")), np.ones(numbers)
    return 2 * numbers * count / _best(lambda: spin(values.ctypes), patience)


def _build(name: str) -> Row:
    def first_step(method: str) -> Callable[[], Any]:
        return lambda: krl.rollout(model, x0, [0, 1e-3], method=method, dt=1e-3)

    seconds, model = _timed(lambda: krl.Model(name))
    x0 = model.state(**model.system.start)
    result = {"build": seconds, **{method: _timed(first_step(method))[0] for method in ("rk4", "gauss4")}}
    equations_of.cache_clear()
    result["cached"] = _timed(first_step("rk4"))[0]
    return result | {"step": _best(lambda: krl.rollout(model, x0, [0, 10], method="rk4", dt=1e-3), 0.1) / 10_000}


def render(rows: list[Row]) -> str:
    parts = [
        f"A pendulum with a 3×32 tanh force residual, in float64, with every step kept. All take RK4 steps of {DT} s "
        "but SciPy, which gets the loosest tolerance that is as accurate. The error is the largest against SciPy at "
        "a tolerance of 1e-12. Times are processor time, summed over threads. A cold one is the first call's, with "
        "nothing compiled; a warm one is the best after. "
        "The ratios depend on the processor's vectors: with AVX2 they are smaller than with AVX-512."
    ]
    for row in (row for row in rows if "results" in row):
        results, work = row["results"], row["rows"] * row["steps"]
        own = results[OURS]["warm"]
        lines = [
            (name, item["cold"], 1e3 * item["warm"], 1e6 * item["warm"] / work, item["warm"] / own, item["error"])
            for name, item in results.items()
        ]
        parts += [
            f"**{row['rows']:,} × {row['steps']:,} steps.** The compiled engine is "
            f"{min(results[name]['warm'] for name in JAX_PEERS) / own:.1f} times as fast as the faster JAX peer, and "
            f"{results['torchdiffeq']['warm'] / own:.0f} times as fast as torchdiffeq. Its matrix products alone come "
            f"to {row['flops'] / 1e9:.1f} GFLOP/s, which is {row['flops'] / row['peak']:.0%} of the "
            f"{row['peak'] / 1e9:.1f} that a bare loop of multiply-adds reaches on a core. "
            f"A call for one step takes {1e6 * row['call']:.0f} µs.",
            markdown.table(["", "cold [s]", "warm [ms]", "a step of a row [µs]", "× ours", "error"], lines),
        ]
    builds = [
        (f"`{row['system']}`", row["build"], row["rk4"], row["gauss4"], row["cached"], 1e6 * row["step"])
        for row in rows
        if "system" in row
    ]
    header = ["system", "build [s]", "compile rk4 [s]", "compile gauss4 [s]", "rebuild and load rk4 [s]", "a step [µs]"]
    return "\n\n".join([*parts, "**Large systems**, with no residual.", markdown.table(header, builds)])
