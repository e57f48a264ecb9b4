"""Whether a table model's standard errors and prediction intervals hold, on simulated rows whose truth is known."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import krl_dynamics as krl
from experiments.markdown import select, table
from experiments.registry import Row

TITLE = "Tables: standard errors and prediction intervals"
SEEDS, BATCH = 100, 25


class Case(NamedTuple):
    """A formula with its true parameters, and what the rows hold beyond it. The columns are uniform on [0, 1]."""

    formula: str
    truth: dict[str, float]
    exact: Callable[[pd.DataFrame], pd.Series]
    missing: Callable[[pd.DataFrame], pd.Series | float]
    noise: Callable[[pd.DataFrame], pd.Series | float]
    rows: int
    columns: str = "x"


DECAY = "a*exp(-k*x)", {"a": 5.0, "k": 3.0}, lambda d: 5 * np.exp(-3 * d.x)
CASES = {
    "decay, complete": Case(*DECAY, lambda d: 0.0, lambda d: 0.05, 100),
    "decay, ripple missing, growing noise": Case(
        *DECAY, lambda d: 0.3 * np.sin(9 * d.x), lambda d: 0.02 + 0.1 * d.x, 100
    ),
    "spring, cubic term missing": Case("k*x", {"k": 4.0}, lambda d: 4 * d.x, lambda d: d.x**3, lambda d: 0.05, 50),
    "saturation, second column missing": Case(
        "v*x/(h + x)",
        {"v": 3.0, "h": 0.2},
        lambda d: 3 * d.x / (0.2 + d.x),
        lambda d: 0.6 * d.x * d.z**2,
        lambda d: 0.05,
        120,
        "xz",
    ),
}


def jobs(quick: bool) -> list[Row]:
    """Batches of seeds for each case."""
    if quick:
        return [{"case": "spring, cubic term missing", "first": 0, "seeds": 2}]
    return [{"case": case, "first": first, "seeds": BATCH} for case in CASES for first in range(0, SEEDS, BATCH)]


def run(job: Row, quick: bool) -> Row:
    """Means over the batch's seeds and the case's parameters."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        trials = [trial(CASES[job["case"]], job["first"] + seed) for seed in range(job["seeds"])]
    return {key: float(np.mean([found[key] for found in trials])) for key in trials[0]}


def trial(case: Case, seed: int, residual: str = "auto") -> dict[str, float]:
    """One fit, judged against the truth and 300 new measurements."""
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame({name: generator.uniform(size=case.rows + 300) for name in case.columns})
    y = case.exact(rows) + case.missing(rows) + case.noise(rows) * generator.normal(size=len(rows))
    old, new = slice(case.rows), slice(case.rows, None)
    model, textbook = (
        krl.KRLRegressor(case.formula, case.truth, residual=kind, random_state=seed).fit(rows[old], y[old])
        for kind in (residual, "none")
    )
    truth = np.array(list(case.truth.values()))
    error = np.abs([estimate.value for estimate in model.parameters_.values()] - truth)
    ours, usual = (1.96 * np.array([estimate.stderr for estimate in m.parameters_.values()]) for m in (model, textbook))
    low, high = model.predict_interval(rows[new])
    far_low, far_high = model.predict_interval(rows[new].assign(x=1.5))
    return {
        "kept": model.residual_kept_,
        "textbook": np.mean(error <= usual),
        "covered": np.mean(error <= ours),
        "error": np.mean(error / truth),
        "half": np.mean(ours / truth),
        "inside": np.mean((low <= y[new]) & (y[new] <= high)),
        "width": np.mean(high - low) / np.mean(2 * 1.96 * case.noise(rows[new])),
        "far": np.mean(far_high - far_low) / np.mean(high - low),
    }


def render(rows: list[Row]) -> str:
    """One table for the parameters, and one for new measurements."""
    cases = list(dict.fromkeys(row["case"] for row in rows))

    def line(case: str, shares: list[str], ratios: list[str]) -> list[object]:
        means = {key: select(rows, key, case=case).mean() for key in (*shares, *ratios)}
        return [case, *(f"{means[key]:.1%}" for key in shares), *(f"{means[key]:.2f}" for key in ratios)]

    parameters = table(
        ["case", "residual kept", "textbook covers", "ours covers", "mean error", "our half-width"],
        (line(case, ["kept", "textbook", "covered", "error", "half"], []) for case in cases),
    )
    measurements = table(
        ["case", "covered", "width over that of the noise alone", "widening at x = 1.5"],
        (line(case, ["inside"], ["width", "far"]) for case in cases),
    )
    return f"""\
Default settings, {int(select(rows, "seeds", case=cases[0]).sum())} seeds a case, 50 to 120 rows with x in [0, 1]. The
cases are in `experiments/table_coverage.py`.

How often the value ± 1.96 standard errors holds the true parameter. "Textbook" is the standard error of
`residual="none"`. The error and the half-width are shares of the true value.

{parameters}

How often the 95% prediction interval holds a new measurement:

{measurements}
"""
