"""Simulated rigs with a dead time, a lag or hysteresis that the formula lacks, and exact formulas under feedback."""

import numpy as np

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets.memory_rigs import FAMILIES, closed_loop_log, closed_loop_system
from experiments.registry import Row

TITLE = "Memory and feedback"
SEEDS, SAMPLES, WARMUP = range(10, 13), 800, 60
LOOPS = {"hanging": False, "upright": True}


def jobs(quick: bool) -> list[Row]:
    if quick:
        return [{"family": "dead time", "seed": 0}, {"loop": "hanging", "seed": 0}]
    cases = [*({"family": name} for name in FAMILIES), *({"loop": name} for name in LOOPS)]
    return [case | {"seed": seed} for case in cases for seed in SEEDS]


def run(job: Row, quick: bool) -> Row:
    if "loop" in job:
        system, truth = closed_loop_system(LOOPS[job["loop"]])
        log = closed_loop_log(job["seed"], LOOPS[job["loop"]])
        fit = krl.fit(system, log, "none" if quick else "auto", baseline=False)
        gain = fit.parameters["b"]
        return {"choice": fit.choice, "error": gain.value / truth["b"] - 1, "stderr": gain.stderr / truth["b"]}
    rig = FAMILIES[job["family"]]
    fit = krl.fit(rig.system, rig.record(job["seed"], 300 if quick else SAMPLES), baseline=False)
    new, (channel,) = rig.record(1000 + job["seed"], SAMPLES), rig.seen

    def error(model: krl.Model) -> float:
        return np.sqrt(np.mean((krl.predict(model, new, WARMUP)[channel] - new[channel])[WARMUP:] ** 2)) / rig.noise

    return {"choice": fit.choice, "formula": error(fit.physics), "hybrid": error(fit.model)}


def _largest(shares: np.ndarray) -> str:
    return f"{np.abs(shares).max():.1%}" if np.isfinite(shares).all() else "infinite: called undetermined"


def render(rows: list[Row]) -> str:
    def chosen(**wanted: str) -> str:
        return "; ".join(sorted({row["choice"] for row in rows if wanted.items() <= row.items()}))

    families = [
        [
            name,
            *(markdown.select(rows, model, family=name).max() for model in ("formula", "hybrid")),
            3 if name == "hysteresis" else 1.5,
            chosen(family=name),
        ]
        for name in dict.fromkeys(row["family"] for row in rows if "family" in row)
    ]
    loops = [
        [
            name,
            *(_largest(markdown.select(rows, key, loop=name)) for key in ("error", "stderr")),
            chosen(loop=name),
        ]
        for name in dict.fromkeys(row["loop"] for row in rows if "loop" in row)
    ]
    return f"""
A default fit on {SAMPLES} samples predicts a new log. Errors are RMSEs over the sensor's noise, so 1 is perfect.
Each is the worst of {len(SEEDS)} seeds. These are kinds of memory that the fitter knows; the rig with an input lag also
has a cubic spring.

{markdown.table(["the formula lacks", "formula", "hybrid", "target", "what the fit added"], families)}

A pendulum with an exact formula follows steps under a PD controller, against a random force that is not logged. The
target is the input's gain within 10%.

{markdown.table(["pendulum", "largest error of the gain", "largest standard error", "what the fit added"], loops)}
"""
