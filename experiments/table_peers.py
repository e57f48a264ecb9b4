"""`KRLRegressor` beside four peers on simulated tables with partly wrong formulas, from 10 to 2,000 rows."""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from xgboost import XGBRegressor

import krl_dynamics as krl
from experiments.datasets.simulated_tables import DEVELOPMENT, LAWS, TEST_ROWS, UNSEEN, Draw, draw
from experiments.markdown import table
from experiments.registry import Row

TITLE = "Tables beside four peers"
SEEDS = {10: 8, 30: 5, 100: 2, 300: 1, 2000: 1}  # By the number of rows.
# The laws that are also run on 2,000 rows.
LONG = ("eight columns", "stairs on a curve", "solar panel", "dry friction", "inverted law", "night shift")
PEERS = ("formula + forest", "formula + GP", "GP", "XGBoost")
TESTS = ("within", "beyond")
TUNING_ROWS = 300  # The peers' Gaussian process takes its hyperparameters from this many rows, and then uses all.


def gaussian_process(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """scikit-learn's, with a Matérn 5/2 kernel and a length scale for each standardised column."""
    x, new = ((rows - x.mean(axis=0)) / x.std(axis=0) for rows in (x, new))
    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), (1e-2, 1e3), nu=2.5) + WhiteKernel(0.1, (1e-6, 10))
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(x[:TUNING_ROWS], y[:TUNING_ROWS])
    if len(x) > TUNING_ROWS:
        model = GaussianProcessRegressor(model.kernel_, optimizer=None, normalize_y=True).fit(x, y)
    return model.predict(new)


def peers(name: str, rows: Draw, new: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each peer's predictions. The formula is calibrated on the training rows."""
    formula = krl.KRLRegressor(LAWS[name].formula, LAWS[name].start, residual="none").fit(rows.x, rows.y)
    x, at, left, known = rows.x.to_numpy(), new.to_numpy(), rows.y - formula.predict(rows.x), formula.predict(new)
    boosted = XGBRegressor(n_estimators=300, learning_rate=0.05, max_depth=4, subsample=0.8, n_jobs=1)
    return {
        "formula": known,
        "formula + forest": known + RandomForestRegressor(random_state=0).fit(x, left).predict(at),
        "formula + GP": known + gaussian_process(x, left, at),
        "GP": gaussian_process(x, rows.y, at),
        "XGBoost": boosted.fit(x, rows.y).predict(at),
    }


def jobs(quick: bool) -> list[Row]:
    """A law and a size."""
    if quick:
        return [{"law": "spring with a stop", "rows": 10, "seeds": 1}]
    cases = [(law, rows) for law in LAWS for rows in SEEDS if rows < 2000 or law in LONG]
    return [{"law": law, "rows": rows, "seeds": SEEDS[rows]} for law, rows in cases]


def run(job: Row, quick: bool) -> Row:
    """Each method's mean RMSE over the seeds, within the training range and beyond it, and our seconds a fit."""
    law, found = LAWS[job["law"]], []
    for seed in range(job["seeds"]):
        rows = draw(job["law"], job["rows"], seed)
        new = pd.concat([rows.tests[test][0] for test in TESTS], ignore_index=True)
        measured = np.array([rows.tests[test][1] for test in TESTS])
        with warnings.catch_warnings(action="ignore"):
            start = time.process_time()
            model = krl.KRLRegressor(law.formula, law.start).fit(rows.x, rows.y)
            scores = {"seconds": time.process_time() - start}
            for method, values in (peers(job["law"], rows, new) | {"ours": model.predict(new)}).items():
                errors = np.sqrt(np.square(values.reshape(-1, TEST_ROWS) - measured).mean(axis=1))
                scores |= {f"{method} {test}": error for test, error in zip(TESTS, errors, strict=True)}
        found.append(scores)
    return pd.DataFrame(found).mean().to_dict()


def render(rows: list[Row]) -> str:
    """Ratios to the best peer of each case, by size and by kind of law."""
    cases = pd.DataFrame(rows)
    for test in TESTS:
        own = [f"{method} {test}" for method in ("ours", *PEERS)]
        cases[own] = cases[own].div(cases[own[1:]].min(axis=1), axis=0)

    def line(label: str, own: pd.DataFrame) -> list[object]:
        cells = (cell for test in TESTS for cell in _summary(own[f"ours {test}"]))
        return [label, len(own), *cells, f"{own['seconds'].median():.1f}"]

    def method(name: str) -> list[object]:
        ratios = [cases[f"{name} {test}"] for test in TESTS]
        return [name, *(cell for own in ratios for cell in _summary(own))]

    groups = {f"{size:,} rows": own for size, own in cases.groupby("rows")}
    groups |= {f"lacks: {kind}": own for kind, own in cases.groupby(cases["law"].map(lambda law: LAWS[law].kind))}
    groups |= {"unseen laws": cases[cases["law"].isin(UNSEEN)], "all": cases}
    columns = [f"{test}: {column}" for test in TESTS for column in ("mean", "worst", "over 1.1")]
    lines = [line(label, own) for label, own in groups.items() if len(own)]
    return f"""\
Each figure is `KRLRegressor`'s test RMSE over that of the best of four peers in the same case, so below 1 it wins.
A case is a simulated law and a number of rows, averaged over {SEEDS[10]} seeds at 10 rows, down to one from 300 rows.
Means are geometric. "Within" tests inside the training range, and "beyond" up to half that range past the end of one
column.

{table(["cases", "count", *columns, "CPU seconds a fit"], lines)}

The best peer of a case is picked on its test score, which no user could do. Each method by itself, over all cases and
against that same best:

{table(["method", *columns], map(method, ("ours", *PEERS)))}

Beyond the range, the rows seldom show whether the formula's trend goes on. `KRLRegressor` averages the two
possibilities, and so trails whichever peer happened to be right.

The peers are the calibrated formula plus a random forest, the formula plus a Gaussian process, that process alone, and
XGBoost, with the fixed settings in `experiments/table_peers.py`. The learner was developed on {len(DEVELOPMENT)} of the
laws, with other seeds; {len(UNSEEN)} are unseen.
"""


def _summary(ratios: pd.Series) -> list[object]:
    return [f"{np.exp(np.log(ratios).mean()):.2f}", f"{ratios.max():.2f}", int((ratios > 1.1).sum())]
