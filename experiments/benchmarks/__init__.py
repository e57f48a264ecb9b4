"""Real benchmarks with textbook formulas and default settings, beside published figures, PySINDy and a neural ODE."""

import time
from dataclasses import replace

import krl_dynamics as krl
from experiments.benchmarks import peers
from experiments.benchmarks.cases import CASES, SIMULATED, Case
from experiments.benchmarks.section import render as render
from experiments.datasets.trajectories import Benchmark
from experiments.registry import Row

TITLE = "Real benchmarks"


def jobs(quick: bool) -> list[Row]:
    planned: list[Row] = []
    for name, case in (SIMULATED if quick else CASES).items():
        planned += [{"benchmark": name, "method": "krl", "seed": seed} for seed in range(case.seeds)]
        planned += [{"benchmark": name, "method": method} for method in ("PySINDy", "neural ODE")]
    return planned if quick else [*planned, {"benchmark": "EMPS", "method": "each file"}]


def run(job: Row, quick: bool) -> Row:
    case = (SIMULATED | CASES)[job["benchmark"]]
    benchmark = case.load()
    if job["method"] == "krl":
        return _ours(case, benchmark, job["seed"], {"residual": "force", "hold": "zero", "starts": 1} if quick else {})
    if job["method"] == "each file":
        return _each_file(case, benchmark)
    if job["method"] == "PySINDy":
        model, seconds = peers.sindy(benchmark, case.library)
    else:
        model, seconds = peers.neural_ode(benchmark, case.stride, 0.1 if quick else peers.BUDGET)
    return {"seconds": seconds, job["method"]: peers.scores(benchmark, model)}


def _ours(case: Case, benchmark: Benchmark, seed: int, shortcuts: Row) -> Row:
    start = time.process_time()
    fit = krl.fit(case.system, benchmark.train, seed=seed, baseline=False, **shortcuts)
    row = {"seconds": time.process_time() - start, "choice": fit.choice}
    row |= {"parameters": fit.model.values}
    models = {"formula": fit.physics, "hybrid": fit.model}
    if case.explained:
        models["written"] = krl.explain(fit).model
    if case.authors:
        models["authors"] = krl.Model(case.authors())
        benchmark = replace(benchmark, tests=benchmark.tests | {"train": benchmark.train})
    return row | {name: peers.scores(benchmark, model) for name, model in models.items()}


def _each_file(case: Case, benchmark: Benchmark) -> Row:
    """The formula calibrated on the training and on the test runs apart: a diagnosis, on which no model rests."""
    files = {"training": benchmark.train, "test": benchmark.tests["test"]}
    options = {"residual": "none", "hold": "zero", "horizon": 0.4, "baseline": False}
    return {name: krl.fit(case.system, runs, **options).physics.values for name, runs in files.items()}
