"""The paper's Figure 3: KRL on Pend with a right, a partly right and a wrong formula, as training goes on."""

import numpy as np
import pandas as pd

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets import oscillators
from experiments.paper.networks import HIDDEN
from experiments.registry import Row
from krl_dynamics.report import plots

TITLE = "The paper's Figure 3: right and wrong formulas"

FORMULAS = {"right": "-3*sin(q)", "partly right": "-3*q", "wrong": "3*cos(q)", "none (NN)": None}
STAGES = ("epoch 0", "epoch 20", "last epoch")
ANGLES = np.linspace(-np.pi, np.pi, 101)
# One plain network, whose output is kept whole.
PLAIN = {"residual": "network", "hidden": HIDDEN, "members": 1, "bins": 0, "shrink": False}


def jobs(quick: bool) -> list[Row]:
    return [{"formula": name, "seed": seed} for name in FORMULAS for seed in range(1 if quick else 5)]


def run(job: Row, quick: bool) -> Row:
    x, y, x_test, y_test = oscillators.pend(job["seed"]).split(0)
    x, x_test, y, y_test = x[["q"]], x_test[["q"]], y[:, 1], y_test[:, 1]
    formula, snapshots = FORMULAS[job["formula"]], []

    def snapshot(predict) -> tuple[float, np.ndarray]:
        return np.sqrt(np.mean((predict(x_test) - y_test) ** 2)), predict(pd.DataFrame({"q": ANGLES}))

    def watch(epoch: int, predict) -> None:
        if epoch in (0, 20):
            snapshots.append(snapshot(predict))

    plain = krl.KRLRegressor(formula, **PLAIN, random_state=job["seed"], **({"epochs": 20} if quick else {}))
    snapshots.append(snapshot(plain.fit(x, y, watch=watch).predict))
    errors, curves = zip(*snapshots, strict=True)
    shown = {"_curves": curves, "_data": [x["q"].to_numpy()[::3], y[::3]]} if job["seed"] == 0 else {}
    return shown | dict(zip(STAGES, errors, strict=True))


def figures(rows: list[Row]) -> dict:
    *shown, alone = (row for row in rows if "_curves" in row)
    figure, grid = plots.figure(3, 3, size=(9.5, 7), sharex=True, sharey=True)
    for row, line in zip(shown, grid, strict=True):
        line[0].set_ylabel(f"{row['formula']}: {FORMULAS[row['formula']]}\ndp/dt")
        for stage, axes in enumerate(line):
            axes.plot(*row["_data"], ".", color="#b9bfc8", markersize=3, label="training data")
            axes.plot(ANGLES, -3 * np.sin(ANGLES), **plots.style("measured") | {"label": "truth"})
            axes.plot(ANGLES, alone["_curves"][stage], **plots.style("network") | {"label": "NN"})
            axes.plot(ANGLES, row["_curves"][stage], **plots.style("hybrid") | {"label": "KRL"})
    for stage, top, bottom in zip(STAGES, grid[0], grid[-1], strict=True):
        top.set_title(stage, fontsize=11)
        bottom.set(xlabel="q [rad]", ylim=(-5, 5))
    plots.legend(figure)
    return {"figure3": figure}


def render(rows: list[Row]) -> str:
    cells = [
        [name + (f": `{text}`" if text else "")]
        + [markdown.spread(markdown.select(rows, key, formula=name)) for key in STAGES]
        for name, text in FORMULAS.items()
    ]
    *ends, alone = (markdown.select(rows, STAGES[-1], formula=name).mean() for name in FORMULAS)
    behind = [name for name, end in zip(FORMULAS, ends, strict=False) if end > alone]
    verdict = f"behind NN with the {' and the '.join(behind)} formula" if behind else "ahead of NN with every formula"
    return f"""
{markdown.image("figure3", "The learned dp/dt against q, for three formulas at three epochs")}

{markdown.table(["formula for dp/dt", *STAGES], cells)}

Test RMSE of dp/dt from the noisy angle, as the mean and standard deviation over five seeds; the picture is the first
seed. The paper's text does not give its partly right and wrong formulas, so these are ours. The epochs are those of
`KRLRegressor` with one plain network of three layers of 32, and the last is the one that early stopping keeps.
Beyond the training angles the learned part keeps its edge value, and the formula alone gives the shape.
On average KRL ends {verdict}.
"""
