"""Fitting speed beside torchdiffeq with Adam, and how time and memory grow with the length of a log."""

import multiprocessing
import os
import re
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy.signal import savgol_filter
from torchdiffeq import odeint

import krl_dynamics as krl
from experiments import casadi_fit, markdown
from experiments.datasets import rigs, trajectories
from experiments.encoder_picture import FRICTIONLESS
from experiments.registry import Row
from krl_dynamics.base.threads import cores
from krl_dynamics.simulation import demo_rig

TITLE = "Speed of fitting"
TIMED = True

WINDOW, LEARNING_RATE, GOOD_GUESS = 250, 0.01, 37.0
GOAL, CAP = 0.0038, 90.0  # The usual recipe stops at this training RMSE [rad], or after this long [s].
WANTED_RMSE, WANTED_RATIO = 0.012, 60
ANGLES = 5_000


def jobs(quick: bool) -> list[Row]:
    sizes = [{"samples": n} for n in ([1_000] if quick else [10**4, 10**5, 10**6])]
    return [{"race": "encoder pendulum"}, {"peer": "CasADi"}, *sizes]


def run(job: Row, quick: bool) -> Row:
    if "peer" in job:
        return _formula_only(1_000 if quick else ANGLES)
    work = partial(_race, quick) if "race" in job else partial(_scaling, job["samples"])
    if quick:
        return work()
    # Only a new process has nothing compiled, and a peak of memory that is its own.
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, {"KRL_CACHE": folder} if "race" in job else {}),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(work).result()


def _race(quick: bool) -> Row:
    if quick:
        log = demo_rig.measure(0)
        benchmark = trajectories.Benchmark([log[:500]], {"test": [log[500:700]]}, ("q",), 100)
    else:
        benchmark = trajectories.encoder_pendulum()

    def score(model: krl.Model) -> float:
        return benchmark.score(partial(krl.predict, model, warmup=benchmark.warmup))["test"]

    times = []
    for _ in range(2 if quick else 4):
        start = time.perf_counter()
        fit = krl.fit(FRICTIONLESS, benchmark.train, "force", baseline=False, starts=1 if quick else None)
        times.append(time.perf_counter() - start)
    guess, cap = (demo_rig.STIFFNESS, 0.0) if quick else (GOOD_GUESS, CAP)
    model, recipe = _usual_recipe(benchmark.train, guess, cap)
    ours = {"cold": times[0], "warm": min(times[1:]), "rmse": score(fit.model), "threads": cores()}
    return ours | {"recipe": recipe | {"rmse": score(model)}}


def _usual_recipe(runs: list[krl.Run], stiffness: float, cap: float) -> tuple[krl.Model, Row]:
    """Adam on the weights, the parameters and each window's start, through torchdiffeq's RK4 on all windows at once."""
    dt = float(np.median(np.diff(runs[0].t)))
    angle, speed = (
        np.concatenate([savgol_filter(run["q"], 11, 4, order, dt).reshape(-1, WINDOW) for run in runs])
        for order in (0, 1)
    )
    measured, t = torch.tensor(np.concatenate([run["q"] for run in runs])).reshape(-1, WINDOW).T, np.arange(WINDOW) * dt
    model = krl.Model(FRICTIONLESS, "force", (8,))
    network = model.residual.force
    network.scale_to(np.stack([np.cos(angle), np.sin(angle), speed], -1).reshape(-1, 3), 1.0)
    x0 = torch.tensor(np.column_stack([angle[:, 0], speed[:, 0]]), requires_grad=True)
    k, q0 = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (stiffness, 0.0))

    def rate(_: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        q, p = x.unbind(-1)
        return torch.stack([p, network(torch.stack([q.cos(), q.sin(), p], -1))[:, 0] - k * (q - q0).sin()], -1)

    # The starts are nearly right already, and steps of the full size would shake them by more than the goal.
    groups = [{"params": [k, *network.parameters()]}, {"params": [x0, q0], "lr": LEARNING_RATE / 10}]
    optimizer, steps = torch.optim.Adam(groups, LEARNING_RATE), 0
    began = time.perf_counter()  # Only now, since the first optimizer costs seconds of imports.
    while True:
        loss = (odeint(rate, x0, torch.tensor(t), method="rk4")[..., 0] - measured).square().mean()
        error, seconds = loss.item() ** 0.5, time.perf_counter() - began
        if error <= GOAL or (steps and seconds >= cap):
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steps += 1
    fitted = krl.Model(FRICTIONLESS.with_values({"k": k.item(), "q0": q0.item()}), "force", (8,))
    fitted.residual.load_state_dict(model.residual.state_dict())
    return fitted, {"seconds": seconds, "steps": steps, "train": error}


def _formula_only(samples: int) -> Row:
    """The least of three times for each, on a damped pendulum whose formula is complete."""
    system = krl.System(
        coordinates=["q"],
        momenta=["p"],
        hamiltonian="p**2/2 + k*(1 - cos(q))",
        forces={"q": "-c*q_dot"},
        parameters={"k": 12.0, "c": 0.05},
    )
    t, truth = 0.01 * np.arange(samples), krl.Model(system.with_values({"k": 14.0, "c": 0.1}))
    angle = krl.rollout(truth, [2.0, 0.0], t)["q"].numpy() + np.random.default_rng(0).normal(0, 0.01, samples)
    fitters = {
        "ours": lambda: krl.fit(system, krl.Run(t, {"q": angle}), "none", baseline=False).model.values["k"],
        "casadi": lambda: casadi_fit.calibrated(t, angle, (12.0, 0.05), WINDOW)[0],
    }
    return {name: {"k": fit(), "seconds": min(timeit.repeat(fit, number=1, repeat=3))} for name, fit in fitters.items()}


def _scaling(samples: int) -> Row:
    generator, system = np.random.default_rng(0), rigs.spring({}).system
    truth = krl.Model(system.replace(forces={"q": "b*u - c*q_dot - 0.3*tanh(5*q_dot)"}))
    t, u = 0.05 * np.arange(samples), generator.uniform(-2, 2, samples // 10).repeat(10)
    q = krl.rollout(truth, [0.0, 0.0], t, u[:, None], method="rk4", dt=0.05).x[:, 0].numpy()
    log = krl.Run(t, {"u": u, "q": q + generator.normal(0, 0.01, samples)})
    fit = partial(krl.fit, system, residual="force", hold="zero", starts=1, baseline=False)
    fit(log[:500])  # So that compiling is not timed.
    start = time.perf_counter()
    error = fit(log).scores["hybrid"]["q"]
    return {"seconds": time.perf_counter() - start, "rmse": error, "bytes": _peak_memory()}


def _peak_memory() -> int | None:
    """This process's greatest resident memory [bytes], on Linux. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else None


def render(rows: list[Row]) -> str:
    race, plain, *sizes = rows
    ours, peer = plain["ours"], plain["casadi"]
    recipe = race["recipe"]
    lines = [
        ["`krl.fit`, cold: with nothing compiled", race["cold"], recipe["seconds"] / race["cold"], race["rmse"]],
        ["`krl.fit`, warm", race["warm"], recipe["seconds"] / race["warm"], race["rmse"]],
        ["torchdiffeq and Adam", recipe["seconds"], 1, recipe["rmse"]],
    ]
    ending = "reached that goal" if recipe["train"] <= GOAL else "met the cap first, so its time is a lower bound"
    samples, seconds, errors, memory = (markdown.select(sizes, key) for key in ("samples", "seconds", "rmse", "bytes"))
    growth = zip(samples.astype(int), seconds, 1e6 * seconds / samples, errors, memory / 1e9, strict=True)
    return f"""
The encoder pendulum's training blocks and the frictionless formula, with a force residual of 8 units, in one process.
`krl.fit` has `residual="force", baseline=False`, starts from k = 20, and may use {race["threads"]} thread(s). Its time
includes screening, every start, scoring and standard errors. The target is {WANTED_RATIO} times the usual recipe's
speed when warm, at a test RMSE of at most {WANTED_RMSE} rad.

{markdown.table(["", "time [s]", "× as fast as the recipe", "test RMSE [rad]"], lines)}

The usual recipe is torchdiffeq's `rk4` on windows of {WINDOW} samples, and Adam at a rate of {LEARNING_RATE}, from the
good guess k = {GOOD_GUESS:g}. It runs to a training RMSE of {GOAL} rad or for {CAP:g} s. It {ending}:
{recipe["train"]:.2g} rad after {recipe["steps"]} steps.

**The formula alone**, on {ANGLES:,} angles of a damped pendulum with k = 14. A warm `krl.fit` with `residual="none"`,
which also screens, cross-validates and gives standard errors, takes {ours["seconds"]:.2g} s and finds {ours["k"]:.5g}.
Multiple shooting in CasADi with SciPy's Levenberg–Marquardt takes {peer["seconds"]:.2g} s and finds {peer["k"]:.5g}.
So ours is {peer["seconds"] / ours["seconds"]:.2g} times as fast, against a target of 2.

**Longer logs.** A simulated spring under random steps of force, whose formula lacks dry friction, with a noise of
0.01. Each is a warm fit with `residual="force", hold="zero", starts=1, baseline=False` in a process of its own, whose
memory includes Python and torch. The targets are linear growth, and 2 GB for a million samples.

{markdown.table(["samples", "time [s]", "a sample [µs]", "held-out RMSE", "peak memory [GB]"], growth)}
"""
