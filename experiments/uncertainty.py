"""How often standard errors and prediction intervals hold the truth, when the formula lacks a force."""

import numpy as np

import krl_dynamics as krl
from experiments.datasets import rigs
from experiments.registry import Row

TITLE = "Standard errors and prediction intervals"

SAMPLES, SEEDS, WARMUP = 500, 25, 100
CASES = {
    "pendulum, lacks all friction": lambda: rigs.pendulum({"viscous": 0.08, "dry": 0.1}),
    "pendulum, lacks quadratic drag": lambda: rigs.pendulum({"quadratic": 0.03}, 0.08),
    "pendulum, lacks Stribeck friction": lambda: rigs.pendulum({"Stribeck": 0.1}, 0.08),
    "pendulum, lacks drag; correlated noise": lambda: rigs.pendulum({"quadratic": 0.03}, 0.08, memory=0.8),
    "pendulum, lacks drag; random gusts": lambda: rigs.pendulum({"quadratic": 0.03}, 0.08, gusts=0.15),
    "spring, lacks a cubic term": lambda: rigs.spring({"cubic spring": 0.8}),
    "spring, lacks a one-sided stop": lambda: rigs.spring({"one-sided stop": 1.5}),
    "motor, lacks a fan": rigs.motor,
    "pendulum, complete": lambda: rigs.pendulum({}, 0.15),
}


def jobs(quick: bool) -> list[Row]:
    if quick:
        return [{"case": "pendulum, complete", "seed": 0}]
    return [{"case": case, "seed": i * SEEDS + seed} for i, case in enumerate(CASES) for seed in range(SEEDS)]


def run(job: Row, quick: bool) -> Row:
    rig = CASES[job["case"]]()
    fit = krl.fit(rig.system, rig.record(job["seed"], SAMPLES), baseline=False, starts=1, seed=job["seed"])
    estimates = {name: [item.value - rig.truth[name], item.stderr] for name, item in fit.parameters.items()}
    fresh = [rig.record(10**6 + 2 * job["seed"] + i, SAMPLES) for i in range(2)]
    return {"estimates": estimates, **intervals(fit, fresh, WARMUP, list(rig.seen))}


def intervals(fit: krl.Fit, runs: list[krl.Run], warmup: int, channels: list[str]) -> Row:
    """The share of new measurements inside 95% intervals, and the intervals' half-width over the RMS error."""
    errors, halves = [], []
    for fresh in runs:
        prediction = krl.predict(fit, fresh, warmup, level=0.95)
        for name in channels:
            errors.append(np.abs(prediction[name] - fresh[name])[warmup:])
            halves.append((prediction.interval(name)[1] - prediction[name])[warmup:])
    error, half = np.concatenate(errors), np.concatenate(halves)
    return {"inside": np.mean(error <= half), "width": np.median(half) / np.sqrt(np.mean(error**2))}


def render(rows: list[Row]) -> str:
    return ""
