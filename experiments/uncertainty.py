"""How often standard errors and prediction intervals hold the truth, when the formula lacks a force."""

import numpy as np

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets import rigs
from experiments.registry import Row

TITLE = "Standard errors and prediction intervals"

SAMPLES, SEEDS, WARMUP = 500, 60, 100
AUTOMATIC = 30  # The seeds of each case whose fits choose their own residual, which takes most of the time.
Z = 1.96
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
    return [{"case": case, "seed": 100 * i + seed} for seed in range(SEEDS) for i, case in enumerate(CASES)]


def run(job: Row, quick: bool) -> Row:
    rig = CASES[job["case"]]()
    named = "none" if "complete" in job["case"] else "force" if rig.system.mechanical else "free"
    options = ("auto", "auto") if job["seed"] % 100 < AUTOMATIC else (named, "zero")
    fit = krl.fit(rig.system, rig.record(job["seed"], SAMPLES), *options, job["seed"], baseline=False, starts=1)
    found = fit.parameters
    estimates = {name: [found[name].value - true, found[name].stderr] for name, true in rig.truth.items()}
    fresh = [rig.record(10**6 + 2 * job["seed"] + i, SAMPLES) for i in range(2)]
    return {"choice": fit.choice, "estimates": estimates, **intervals(fit, fresh, WARMUP, list(rig.seen))}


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
    errors, bands = [], []
    for case in dict.fromkeys(row["case"] for row in rows):
        own = [row for row in rows if row["case"] == case]
        for i, (name, truth) in enumerate(CASES[case]().truth.items()):
            miss, stderr = _estimates([row["estimates"][name] for row in own])
            shares = [
                f"{float(f'{100 * size / truth:.2g}'):g}%"
                for size in (np.sqrt(np.mean(miss**2)), Z * np.median(stderr))
            ]
            errors.append([case * (i == 0), name, f"{np.sum(np.abs(miss) <= Z * stderr)} of {len(own)}", *shares])
        inside = markdown.select(own, "inside")
        bands.append([case, f"{inside.mean():.1%}", f"{inside.min():.0%}", np.median(markdown.select(own, "width"))])
    miss, stderr = _estimates([pair for row in rows for pair in row["estimates"].values()])
    return f"""
Over {len(rows)} simulated logs, each with a seed of its own, 95% intervals for the parameters held the truth
{np.mean(np.abs(miss) <= Z * stderr):.1%} of the time, and 95% prediction intervals held
{markdown.select(rows, "inside").mean():.1%} of new measurements.

{markdown.table(["case", "parameter", "truth inside", "RMS error", "half-width of the interval"], errors)}

{markdown.table(["case", "new measurements inside", "in the worst seed", "half-width over RMS error"], bands)}

Each log has {SAMPLES} noisy samples, and is fitted with `starts=1`. In {AUTOMATIC} seeds of each case the fit chooses
its residual; the others are given a free force, or none if the formula is complete. A fit then predicts two
new logs from a warm-up of {WARMUP} samples. Errors and widths of parameters are shares of the true value. Each
missing force is among the terms that the fitter knows, though Stribeck's is too small here to be named.
The gusts are a random force that is not recorded.
"""


def _estimates(pairs: list[list]) -> np.ndarray:
    """Errors and standard errors. A parameter that was called undetermined has NaN, and counts as a miss."""
    return np.array(pairs, dtype=float).T
