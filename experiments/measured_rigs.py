"""Default fits of eight measured rigs over three seeds, beside their own formulas and a linear ARX model."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import krl_dynamics as krl
from experiments import arx, markdown
from experiments.datasets import measured_rigs as data
from experiments.datasets import textbook
from experiments.datasets.memory_rigs import FAMILIES
from experiments.datasets.trajectories import Benchmark
from experiments.registry import Row
from krl_dynamics.report.cells import cell

TITLE = "Eight measured rigs"
SEEDS = 3


class Case(NamedTuple):
    load: Callable[[], Benchmark]
    system: krl.System
    unit: str
    target: float


def _simulated() -> Benchmark:
    rig = FAMILIES["dead time"]
    return Benchmark([rig.record(0, 300)], {"test": [rig.record(1, 150)]}, ("q",), 30)


SIMULATED = {"late spring": Case(_simulated, FAMILIES["dead time"].system, "m", 0.0075)}
CASES = {
    "heater board": Case(data.tclab, textbook.HEATER_BOARD, "K", 0.40),
    "hair dryer": Case(data.dryer, textbook.DRYER, "V", 0.125),
    "ball and beam": Case(data.ballbeam, textbook.BALL_AND_BEAM, "as logged", 0.0585),
    "battery": Case(data.battery, textbook.BATTERY, "V", 0.0060),
    "building": Case(data.building, textbook.BUILDING, "K", 0.32),
    "ship": Case(data.ship, textbook.SHIP, "rad", 0.003),
    "racing car": Case(data.racecar, textbook.BICYCLE, "m/s and rad/s", 0.030),
    "robot arm": Case(data.arm, textbook.ARM, "rad", 0.11),
}


def jobs(quick: bool) -> list[Row]:
    return [
        {"rig": rig, "seed": seed} for seed in range(1 if quick else SEEDS) for rig in (SIMULATED if quick else CASES)
    ]


def run(job: Row, quick: bool) -> Row:
    case = (SIMULATED | CASES)[job["rig"]]
    benchmark, start = case.load(), time.process_time()
    fit = krl.fit(case.system, benchmark.train, seed=job["seed"], baseline=False)
    row = {"seconds": time.process_time() - start, "choice": fit.choice}
    predictors = {
        "formula": partial(krl.predict, fit.physics, warmup=benchmark.warmup),
        "hybrid": partial(krl.predict, fit.model, warmup=benchmark.warmup),
        "ARX": arx.fitted(benchmark, case.system.inputs),
    }
    return row | {name: benchmark.score(predict)["test"] for name, predict in predictors.items()}


def _range(errors: np.ndarray) -> str:
    low, high = (cell(x, 3) if np.isfinite(x) else "diverges" for x in (errors.min(), errors.max()))
    return low if low == high else f"{low} to {high}"


def render(rows: list[Row]) -> str:
    errors, choices, ratios, spreads = [], [], [], []
    for rig in dict.fromkeys(row["rig"] for row in rows):
        case = (SIMULATED | CASES)[rig]
        formula, hybrid, peer = (markdown.select(rows, key, rig=rig) for key in ("formula", "hybrid", "ARX"))
        met = f"{np.sum(hybrid <= case.target)} of {len(hybrid)}"
        errors.append([rig, case.unit, *map(_range, (formula, hybrid, peer)), case.target, met])
        chosen = "; ".join(sorted({row["choice"] for row in rows if row["rig"] == rig}))
        choices.append([rig, chosen, np.median(markdown.select(rows, "seconds", rig=rig))])
        ratios += list(hybrid / formula)
        spreads.append(hybrid.max() / hybrid.min())
    return f"""
Each fit has a textbook formula and default settings, but for `baseline=False`. The score is the RMSE of a free run over
a test record that no fit sees; with two outputs it is the geometric mean of theirs. A cell has the range over
{SEEDS} seeds. **The defaults were developed with these test scores in view**, so expect them to flatter.

{markdown.table(["rig", "unit", "formula", "hybrid", "linear ARX", "target", "seeds that meet it"], errors)}

The hybrid's error is {np.exp(np.mean(np.log(ratios))):.2f} times the formula's in the geometric mean, and
{max(ratios):.2f} times at worst (target: 1.15). Seeds differ by a factor of {max(spreads):.2f} at most (target: 1.5).

{markdown.table(["rig", "what the fit added", "CPU-seconds"], choices)}

The ARX model has a constant, and up to {max(arx.ORDERS)} lags of every output and input. It is fitted by least squares,
and the order with the least free-run error on the training runs is kept. It counts samples and not seconds, so a test
at another rate, as on the heater board, is first resampled.
"""
