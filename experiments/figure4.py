"""The paper's Figure 4: how well models that learned Pend's rates keep its energy."""

import numpy as np
import torch

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets import oscillators
from experiments.paper.networks import EPOCHS, HIDDEN, train_alike
from experiments.registry import Row
from krl_dynamics.report import plots

TITLE = "The paper's Figure 4: energy"

RIGHT, SMALL_ANGLE = "p**2 + 3*(1 - cos(q))", "p**2 + 1.5*q**2"
# Each model's Hamiltonian, its residual, and its colour. The first four are drawn.
MODELS = {
    "NN": ("0", "free", plots.COLORS["network"]),
    "KRL": (RIGHT, "free", plots.COLORS["hybrid"]),
    "Hamiltonian network": ("0", "hamiltonian", plots.CYCLE[4]),
    "conservative residual": (RIGHT, "conservative", plots.CYCLE[2]),
    "KRL, small-angle formula": (SMALL_ANGLE, "free", None),
    "conservative residual, small-angle formula": (SMALL_ANGLE, "conservative", None),
}
DRAWN = list(MODELS)[:4]
STEPS, STEP, LONG = 200, 3 / 44, 10  # A step is the data's sampling interval [s]; the long run is LONG times as long.


def jobs(quick: bool) -> list[Row]:
    return [{"model": name, "seed": seed} for name in (DRAWN if quick else MODELS) for seed in range(1 if quick else 5)]


def run(job: Row, quick: bool) -> Row:
    x, y, x_test, y_test = (torch.tensor(np.array(part)) for part in oscillators.pend(job["seed"]).split(0))
    hamiltonian, residual, _ = MODELS[job["model"]]
    sees = ["q"] if residual == "conservative" else ["q", "p"]
    model = krl.Model(_system(hamiltonian), residual, HIDDEN, job["seed"], sees=sees)
    held_out, rows = np.split(np.random.default_rng(job["seed"]).permutation(len(x)), [len(x) // 5])
    epochs = 2 if quick else EPOCHS
    train_alike(
        model.residual, lambda at: (model(0.0, x[at]) - y[at]).square().mean(), rows, held_out, job["seed"], epochs
    )

    truth = krl.Model(_system(RIGHT))
    with torch.no_grad():
        rates, exact = model(0.0, x_test), truth(0.0, x_test)
        power = exact[:, 0] * rates[:, 1] - exact[:, 1] * rates[:, 0]  # ∇H·x', as ∇H = (−p', q') on the exact field.
        t = STEP * np.arange((2 if quick else STEPS) * LONG + 1)
        energy = truth.energy(krl.rollout(model, x_test[::45], t, method="rk4", dt=STEP / 2).x)
    change = (energy / energy[:, :1] - 1).abs()
    shown = {"_power": power, "_energy": energy[0, : STEPS + 1]} if job["seed"] == 0 else {}
    return shown | {
        "rmse": (rates - y_test).square().mean().sqrt(),
        "power": power.square().mean().sqrt(),
        "change": 100 * change[:, : STEPS + 1].amax(dim=1).median(),
        "long_change": 100 * change.amax(dim=1).median(),
    }


def figures(rows: list[Row]) -> dict:
    shown = {row["model"]: row for row in rows if "_power" in row}
    figure, grid = plots.figure(2, 4, size=(9.5, 5.4))
    wide, *spare = grid[1]
    wide.set_subplotspec(wide.get_gridspec()[1, :])
    for axes in spare:
        axes.remove()
    reach = max(np.quantile(np.abs(shown[name]["_power"]), 0.995) for name in DRAWN)
    wide.axhline(shown["NN"]["_energy"][0], **plots.style("measured") | {"label": "ideal"})
    for axes, name in zip(grid[0], DRAWN, strict=True):
        axes.sharey(grid[0, 0])
        axes.hist(shown[name]["_power"], np.linspace(-reach, reach, 42), color=MODELS[name][2])
        axes.set_title(name, fontsize=11)
        axes.set(xlabel="dH/dt", ylabel="test states" if name == "NN" else None)
        wide.plot(shown[name]["_energy"], color=MODELS[name][2], label=name)
    wide.set(xlabel="step", ylabel="true H")
    plots.legend(figure)
    return {"figure4": figure}


def render(rows: list[Row]) -> str:
    keys = {
        "RMSE of the rates": "rmse",
        "RMS dH/dt": "power",
        f"change in H, {STEPS} steps [%]": "change",
        f"{STEPS * LONG:,} steps [%]": "long_change",
    }
    cells = [
        [name, *(markdown.spread(markdown.select(rows, key, model=name)) for key in keys.values())] for name in MODELS
    ]
    return f"""
{markdown.image("figure4", "Histograms of dH/dt for four models, and the true energy along their rollouts")}

{markdown.table(["model", *keys], cells)}

Each model is a `krl.Model` with three hidden layers of 32, trained on Pend's rates under Table 1's stopping rule.
NN and the Hamiltonian network have no formula. KRL adds a free residual to the formula, and the conservative residual
adds a learned potential. The small-angle formula has 1.5 q² in place of 3(1 − cos q). Nothing in a free residual keeps
the energy, so its error can add up from swing to swing; the other two conserve an energy of their own, close to H.

H is always the true energy, and dH/dt its rate along the learned field at the test states. The change in H is the
largest along a rollout, as the median over the 25 test swings. A step is the data's {STEP:.3f} s, taken as two RK4
steps. The table has the mean and standard deviation over five seeds, and the picture the first seed's first swing.
"""


def _system(hamiltonian: str) -> "krl.System":
    return krl.System(name="Pend", coordinates=["q"], momenta=["p"], hamiltonian=hamiltonian)
