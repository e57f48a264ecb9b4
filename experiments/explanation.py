"""How often `explain` names the friction that a formula lacks, from noisy positions alone, beside PySINDy."""

import warnings
from functools import partial
from itertools import combinations

import numpy as np
import scipy.signal

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets import rigs, trajectories
from experiments.registry import Row

TITLE = "Naming the missing terms"

SAMPLES, TOLERANCE = 500, 0.1
SYMBOLS = {"viscous": "c_viscous", "dry": "c_dry", "quadratic": "c_drag"}
SIZES = {
    "pendulum": {"viscous": 0.1, "dry": 0.12, "quadratic": 0.04},
    "spring": {"viscous": 0.3, "dry": 0.2, "quadratic": 0.2},
}
CASES = [" + ".join(names) or "nothing" for size in range(3) for names in combinations(SYMBOLS, size)]
SEEDS = {"pendulum": 20, "spring": 10}
WITH_HYBRID = 1  # The first seed fits a network too. The terms owe it only starting values, and it costs the most.
THRESHOLDS, WINDOWS = (0.015, 0.025, 0.05, 0.1), (21, 35, 55)


def jobs(quick: bool) -> list[Row]:
    if quick:
        return [{"system": "pendulum", "missing": "viscous", "seed": WITH_HYBRID}]
    simulated = [
        {"system": system, "missing": case, "seed": seed}
        for system, seeds in SEEDS.items()
        for case in CASES
        for seed in range(seeds)
    ]
    return [*simulated, {"system": "encoder pendulum"}]


def run(job: Row, quick: bool) -> Row:
    if job["system"] == "encoder pendulum":
        return _encoder()
    seed = 1000 * CASES.index(job["missing"]) + 500 * (job["system"] == "spring") + job["seed"] + 10_000
    generator = np.random.default_rng([seed, 1])
    sizes = SIZES[job["system"]]
    truth = {name: sizes[name] * generator.uniform(0.75, 1.25) for name in job["missing"].split(" + ") if name in sizes}
    rig = rigs.pendulum(truth) if job["system"] == "pendulum" else rigs.spring(truth, viscous=0, noise=0.01)
    log = rig.record(seed, SAMPLES)
    residual = "auto" if job["seed"] < WITH_HYBRID else "none"
    fit = krl.fit(rig.system, log, residual, "zero", baseline=False, starts=1)
    found = {term.symbol: term.coefficient for term in krl.explain(fit).terms}
    wanted = {SYMBOLS[name]: size for name, size in truth.items()}
    rivals = [_verdict(rival, wanted) for rival in _pysindy(log, job["system"] == "pendulum")]
    return {"explain": _verdict(found, wanted), "pysindy": "".join(map(str, rivals))}


def render(rows: list[Row]) -> str:
    cells = []
    for system in dict.fromkeys(row["system"] for row in rows if "missing" in row):
        own = [row for row in rows if row["system"] == system]
        rivals = np.array([[*map(int, row["pysindy"])] for row in own])
        best = int(np.argmax((rivals == 2).sum(axis=0) + 1e-3 * (rivals > 0).sum(axis=0)))
        for case in dict.fromkeys(row["missing"] for row in own):
            here = np.array([row["missing"] == case for row in own])
            ours = markdown.select(own, "explain", missing=case)
            shares = [f"{np.mean(found >= least):.0%}" for found in (ours, rivals[here, best]) for least in (1, 2)]
            cells.append([system, case, len(ours), *shares])
    header = ["system", "missing", "seeds", "right terms", "and within 10%", "PySINDy: right terms", "and within 10%"]
    real = [
        f"""On the real encoder pendulum, `explain` adds to the frictionless formula: {row["terms"]}. On the test blocks
the free-run RMSE is {row["formula"]:.3g} rad for the formula, {row["hybrid"]:.3g} for the hybrid, and
{row["written"]:.3g} for the written-out system."""
        for row in rows
        if "written" in row
    ]
    return f"""
{markdown.table(header, cells)}

Each log is {SAMPLES} positions with a noise of 0.01: a free swing of 20 s, or a spring under random steps of force for
25 s. The formula has no friction. A seed counts only if exactly the missing terms are found, among the whole library.

PySINDy's STLSQ gets the same log, with its smoothed finite difference for the velocity, in weak form: both sides of
the equation are averaged under a smooth window. Its library has only the formula's own terms, the three frictions, a
constant and one further stiffness. Its threshold and window are the best of {len(THRESHOLDS) * len(WINDOWS)} settings,
chosen for each system with the answers in hand.

{"".join(real)}
"""


def _verdict(found: dict[str, float], wanted: dict[str, float]) -> int:
    """0 for the wrong terms, 1 for the right ones, and 2 if their coefficients are right too."""
    if found.keys() != wanted.keys():
        return 0
    return 1 + all(abs(found[name] / size - 1) <= TOLERANCE for name, size in wanted.items())


def _pysindy(log: krl.Run, angle: bool) -> list[dict[str, float]]:
    """For each setting, the terms that PySINDy finds beyond the formula's own."""
    import pysindy

    smoother = pysindy.SmoothedFiniteDifference(order=4, smoother_kws={"window_length": 9, "polyorder": 4})
    v, q = smoother(log["q"][:, None], log.t)[1:-1, 0], log["q"][1:-1]
    own = [np.sin(q)] if angle else [q, (log["u"][:-2] + log["u"][1:-1]) / 2]
    extra = {"c_viscous": -v, "c_dry": -np.sign(v), "c_drag": -v * np.abs(v), "bias": np.ones(len(q))}
    extra["stiffness"] = np.sin(2 * q) if angle else q**3
    columns = np.column_stack([*own, *extra.values(), np.diff(log["q"], 2) / (log.t[1] - log.t[0]) ** 2])
    found = []
    for window in WINDOWS:
        test_function = np.hanning(window)[:, None] ** 2
        weak = scipy.signal.convolve(columns, test_function / test_function.sum(), "valid")
        for threshold in THRESHOLDS:
            with warnings.catch_warnings(action="ignore"):
                optimizer = pysindy.STLSQ(threshold=threshold, alpha=1e-6).fit(weak[:, :-1], weak[:, -1:])
            found.append({name: c for name, c in zip(extra, optimizer.coef_[0, len(own) :], strict=True) if c})
    return found


def _encoder() -> Row:
    benchmark = trajectories.encoder_pendulum()
    system = krl.System(
        **rigs.PENDULUM | {"hamiltonian": "p**2/2 + k*(1 - cos(q - q0))"}, parameters={"k": 20, "q0": 0}
    )
    fit = krl.fit(system, benchmark.train, baseline=False)
    explanation = krl.explain(fit)
    models = {"formula": fit.physics, "hybrid": fit.model, "written": explanation.model}
    scores = {name: benchmark.score(partial(krl.predict, model, warmup=100))["test"] for name, model in models.items()}
    return {**scores, "terms": "; ".join(f"{term.name}, {term.share:.1%}" for term in explanation.terms)}
