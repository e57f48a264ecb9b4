"""The default fit on rigs that are drawn at random, so that no default can have been tuned to one of them."""

import numpy as np

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets.random_rigs import WARMUP, RandomRig
from experiments.registry import Row

TITLE = "Rigs drawn at random"
SEEDS, LARGER, WORSE = range(100, 200), 1.3, 1.15


def jobs(quick: bool) -> list[Row]:
    return [{"seed": seed} for seed in SEEDS[: 1 if quick else None]]


def run(job: Row, quick: bool) -> Row:
    rig, seed = RandomRig.draw(job["seed"]), 3 * job["seed"] + 10**6
    samples = 100 if quick else rig.samples
    fit = krl.fit(rig.system, rig.record(seed, samples)[0], baseline=False)
    length = min(300, WARMUP + round((8 if rig.plant == "servo" else 40) / rig.dt))
    amplitudes = 1, 1 if rig.drive == "two levels" else LARGER
    logs, floors = zip(*(rig.record(seed + 1 + i, length, own) for i, own in enumerate(amplitudes)), strict=True)

    def error(model: krl.Model) -> float:
        return np.sqrt(np.mean([(krl.predict(model, log, WARMUP)["q"] - log["q"])[WARMUP:] ** 2 for log in logs]))

    errors = {"formula": error(fit.physics), "hybrid": error(fit.model), "truth": np.sqrt(np.mean(np.square(floors)))}
    return {"plant": rig.plant, "lacks": rig.lacks, "samples": samples, "choice": fit.choice, **errors}


def render(rows: list[Row]) -> str:
    groups = {"all": rows, "an exact formula": [row for row in rows if not row["lacks"]]}
    groups |= {f"{n} missing": [row for row in rows if len(row["lacks"]) == n] for n in (1, 2, 3)}
    groups |= {f"{n:,} samples": [row for row in rows if row["samples"] == n] for n in (250, 600, 1500)}
    table = []
    for name, own in ((name, own) for name, own in groups.items() if own):
        formula, hybrid, truth = (markdown.select(own, model) for model in ("formula", "hybrid", "truth"))
        ratios = hybrid / formula
        summary = np.exp(np.log(ratios).mean()), ratios.max(), int(np.sum(ratios > WORSE)), np.median(hybrid / truth)
        table.append([name, len(own), *summary])
    heads = ["rigs", "count", "hybrid ÷ formula", "at worst", f"over {WORSE}", "hybrid ÷ true model, median"]
    return f"""
Each rig is a spring, a servo, a pendulum or a chain of one or two lags, in units from 0.01 to 100. Its formula starts
up to twice wrong, and lacks up to three effects: a dead time, lags, an offset, stiffening, dry friction, drag, a hidden
mass, or an actuator's saturation, dead zone or square. Half have a random force, and about a third run under feedback.
These are kinds that the fitter knows. It was developed on rigs like them, but on none of these.

A default fit on one log predicts two others from their first {WARMUP} samples. Unless the input has two levels, the
second is driven {LARGER} times as hard. Ratios are of RMSEs, and the first is their geometric mean. The true model
knows the state after the warm-up, but not the random force.

{markdown.table(heads, table)}
"""
