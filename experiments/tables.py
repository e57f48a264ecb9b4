"""The table estimators with their default settings: on real data, on NIST's certified problems, and at scale."""

import json
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import krl_dynamics as krl
from experiments.datasets import tables
from experiments.markdown import select, spread, table
from experiments.paper.formulas import UTILITY, UTILITY_START
from experiments.registry import Row

TITLE = "Tables"


class Task(NamedTuple):
    """A table with its number of splits, a formula, and the columns that the residual sees."""

    load: Callable[[], tables.Table]
    splits: int
    formula: str
    parameters: dict[str, Any]
    features: list[str] | None = None
    baseline: bool = True  # False where another task has the same network alone.


def _per(column: str, value: float, **bounds: float) -> dict[str, Any]:
    return {"value": value, "per": column, **bounds}


def _radi() -> tables.Table:
    found = tables.radi()
    found.x["half_life"] = found.x["nuclide"].map(tables.HALF_LIVES)
    return found


def _radi_by_random_dates() -> tables.Table:
    """Four fifths of the dates train, drawn at random. The nuclides of one sample stay together."""
    found = _radi()
    dates, day = np.unique(found.x["days"], return_inverse=True)
    draws = tables.permuted(len(dates), int(0.8 * len(dates)), 3)
    return replace(found, splits=[tuple(np.flatnonzero(np.isin(day, part)) for part in draw) for draw in draws])


def _simulated(rows: int) -> tables.Table:
    """Ten columns, of which the formula `a*exp(-k*x0)` leaves out the effects of three; noise 0.1."""
    generator = np.random.default_rng(0)
    x = pd.DataFrame(generator.uniform(size=(rows + 2000, 10)), columns=[f"x{i}" for i in range(10)])
    y = 5 * np.exp(-3 * x.x0) + np.sin(6 * x.x1) * x.x2 + 0.5 * (x.x3 > 0.5) + 0.1 * generator.normal(size=len(x))
    return tables.Table(x, y.to_numpy(), [(np.arange(rows), np.arange(rows, len(x)))])


LIQUID_DROP = (
    "volume*(N + Z) - surface*(N + Z)^(2/3) - coulomb*Z*(Z - 1)/(N + Z)^(1/3) - asymmetry*(N - Z)^2/(N + Z)"
    " + pairing*(1 - mod(N, 2) - mod(Z, 2))/sqrt(N + Z)",
    {"volume": 15.8, "surface": 18.3, "coulomb": 0.714, "asymmetry": 23.2, "pairing": 12.0},
)
FRONT = (
    "c0/(1 + (c0 - cx0)/cx0*exp(gk*depth))",
    {
        "c0": _per("location", 1500, min=100, max=5000),
        "cx0": _per("location", 300, min=1, max=2000),
        "gk": _per("location", 1, min=0, max=20),
    },
)
FLOOR = "a*exp(-k*days) + b", {"a": _per("nuclide", 5), "k": _per("nuclide", 0.01, min=0), "b": _per("nuclide", -8)}
DECAY = "start - log(2)*days/half_life", {"start": _per("nuclide", 0)}
TASKS = {
    "Weather, the publishers' formula values": Task(tables.weather, 5, "published", {}, ["depth", "age", "published"]),
    "Weather, formula fitted per profile": Task(tables.weather, 5, *FRONT, ["depth", "age", "location"]),
    "Nuclear masses, 200 rows [MeV]": Task(tables.nuclear_masses, 5, *LIQUID_DROP),
    "Nuclear masses, 80% [MeV]": Task(lambda: tables.nuclear_masses(1965, 3), 3, *LIQUID_DROP),
    "Radi, random dates, known half-lives": Task(_radi_by_random_dates, 3, *DECAY, ["days", "nuclide"]),
    "Radi by date, a fall to a floor": Task(_radi, 1, *FLOOR, ["days", "nuclide"]),
    "Radi by date, known half-lives": Task(_radi, 1, *DECAY, ["days", "nuclide"], baseline=False),
    "Loan, 3,000 balanced rows": Task(tables.loan, 3, UTILITY, UTILITY_START),
    "Simulated": Task(lambda: _simulated(60), 0, "a*exp(-k*x0)", {"a": 4.0, "k": 2.0}, ["x0", "x1", "x2", "x3"]),
}


def jobs(quick: bool) -> list[Row]:
    """A split of a task, a NIST problem, or a size."""
    if quick:
        return [{"task": "Simulated", "split": 0}]
    splits = [{"task": name, "split": split} for name, task in TASKS.items() for split in range(task.splits)]
    return [*splits, *({"nist": name} for name in tables.NIST), {"rows": 1000}, {"rows": 1_000_000}]


def run(job: Row, quick: bool) -> Row:
    """The job's scores."""
    if "rows" in job:  # A process of its own, so that the peak memory is this fit's.
        command = [sys.executable, "-m", __name__, str(job["rows"])]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return certified(job["nist"]) if "nist" in job else scores(job["task"], job["split"])


def scores(name: str, split: int) -> Row:
    """Test scores of the formula, of the residual learner alone, and of the hybrid."""
    task, classes = TASKS[name], name.startswith("Loan")
    x, y, x_test, y_test = task.load().split(split)
    kind = krl.KRLClassifier if classes else krl.KRLRegressor
    hybrid = kind(task.formula, task.parameters, features=task.features).fit(x, y)
    method = "decision_function" if classes else "predict"
    predicted = {"formula": hybrid.predict_physics(x_test), "hybrid": getattr(hybrid, method)(x_test)}
    if task.baseline:
        features = task.features and [feature for feature in task.features if feature != task.formula]
        predicted["network"] = getattr(kind(features=features).fit(x, y), method)(x_test)
    if classes:
        accuracy = {f"{model} accuracy": np.mean((logits > 0) == y_test) for model, logits in predicted.items()}
        return accuracy | {f"{model} AUC": roc_auc_score(y_test, logits) for model, logits in predicted.items()}
    low, high = hybrid.predict_interval(x_test)
    errors = {f"{model} RMSE": root_mean_squared_error(y_test, values) for model, values in predicted.items()}
    return errors | {"covered": np.mean((low <= y_test) & (y_test <= high))}


def certified(name: str) -> Row:
    """The worst agreement with NIST over the parameters and both starts."""
    problem = tables.nist(name)
    values, stderrs = (np.array(list(given.values())) for given in (problem.values, problem.stderrs))

    def fitted(residual: str) -> np.ndarray:
        models = [krl.KRLRegressor(problem.formula, start, residual=residual) for start in problem.starts]
        return np.array(
            [[(e.value, e.stderr) for e in m.fit(problem.x, problem.y).parameters_.values()] for m in models]
        )

    alone, default = fitted("none"), fitted("auto")
    return {
        "digits": -np.log10(max(np.abs(found[..., 0] / values - 1).max() for found in (alone, default))),
        "stderr": np.abs(alone[..., 1] / stderrs - 1).max(),
        "widened": (default[..., 1] / stderrs).max(),
    }


def scale(rows: int) -> Row:
    """The cost of one fit, imports apart."""
    task = TASKS["Simulated"]
    x, y, x_test, y_test = _simulated(rows).split(0)
    model, start = krl.KRLRegressor(task.formula, task.parameters), time.process_time()
    model.fit(x, y)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "gigabytes": peak / 1e9, "RMSE": root_mean_squared_error(y_test, model.predict(x_test))}


def render(rows: list[Row]) -> str:
    """Scores, NIST, and scale."""
    lines = []
    for name in dict.fromkeys(row["task"] for row in rows if "task" in row):
        own = [row for row in rows if row.get("task") == name]
        for measure in (m for m in ("RMSE", "accuracy", "AUC") if f"hybrid {m}" in own[0]):
            keys = [f"{model} {measure}" for model in ("formula", "network", "hybrid")]
            covered = f"{select(own, 'covered').mean():.1%}" if "covered" in own[0] else None
            lines.append([name, measure, *(spread(select(own, k)) if k in own[0] else None for k in keys), covered])
    nist = [[r["nist"], f"{r['digits']:.1f}", f"{r['stderr']:.0e}", f"{r['widened']:.2f}"] for r in rows if "nist" in r]
    sizes = [[r["rows"], r["seconds"], r["gigabytes"], r["RMSE"]] for r in rows if "rows" in r]
    return f"""\
`KRLRegressor` and `KRLClassifier` with default settings; the mean and standard deviation over splits. "Network" is the
same residual learner without the formula. The formulas are in `experiments/tables.py`.

{table(["data", "test score", "formula", "network", "hybrid", "in the 95% interval"], lines)}

The publishers' values for Weather seem fitted on whole profiles, test rows included; the second row has no such leak.
In "Radi by date" all test days come after the training days, so those rows measure extrapolation.
The defaults were chosen on simulated tables, but with these data sets in view, which favours them.

NIST's certified problems, the worst over the parameters and both starts. With `residual="none"` the standard errors are
NIST's. By default they are wider where held-out rows show that the formula misses something.

{table(["problem", "correct digits", "relative error of the standard errors", "default over certified"], nist)}

One fit to a simulated table of ten columns with noise 0.1, on one thread:

{table(["rows", "CPU seconds", "peak memory, at most [GB]", "test RMSE"], sizes)}
"""


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        print(json.dumps(scale(int(sys.argv[1]))))
