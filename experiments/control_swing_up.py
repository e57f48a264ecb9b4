"""The same planner on three models of a plant that has dry friction and drag, as the data grow."""

import krl_envs
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import krl_dynamics as krl
from experiments.markdown import image, table
from experiments.registry import Row
from krl_dynamics.control.bridge import Bridge
from krl_dynamics.control.learning import collect
from krl_dynamics.control.problem import Problem
from krl_dynamics.report import plots

TITLE = "Swing-up with effects that the formula lacks"
MODELS = {"formula": "formula, calibrated", "network": "network alone", "hybrid": "hybrid"}
SIZES = (100, 500)
DATA_SETS, SEEDS = 10, 12  # Each data set's models are scored on their own reset seeds.
STEPS = {"pendulum": 90, "cartpole": 80, "acrobot": 120}  # Long enough for the swing-up, which is what is compared.
NOISE = 0.01


def jobs(quick: bool) -> list[Row]:
    if quick:
        return [{"system": "pendulum", "size": size, "data": 0} for size in (0, 100)]
    return [
        {"system": name, "size": size, "data": i} for name in STEPS for size in (0, *SIZES) for i in range(DATA_SETS)
    ]


def run(job: Row, quick: bool) -> Row:
    name, count = job["system"], 2 if quick else SEEDS
    plant, task = krl_envs.make_model(name, effects=True), krl.load_task(name).replace(steps=STEPS[name])
    models = _fitted(plant, task, job["size"], job["data"]) if job["size"] else {"true": plant}
    returns = {}
    for label, model in models.items():
        episodes = krl.play(
            krl.MPC(model, task, effort=1), plant, range(job["data"] * count, (job["data"] + 1) * count)
        )
        returns[label] = [round(episode.total, 2) for episode in episodes]
    return returns


def _fitted(plant: krl.Model, task: krl.Task, size: int, seed: int) -> dict[str, krl.Model]:
    system = krl.load_system(plant.system.name)
    names = [*system.coordinates, *system.velocities]
    env = krl_envs.ModelEnv(plant, task.replace(observations=names, noise=dict.fromkeys(names, NOISE)))
    bridge = Bridge(env, Problem(plant, task), {name: f"obs[{i}]" for i, name in enumerate(names)})
    runs, _ = collect(env, bridge, size, np.random.default_rng(seed))
    options = {"hold": "zero", "seed": seed, "starts": 1, "baseline": False}
    hybrid = krl.fit(system, runs, **options)
    blank = krl.System(
        **{key: getattr(system, key) for key in ("coordinates", "momenta", "angles", "inputs")},
        hamiltonian=" + ".join(f"{p}**2/2" for p in system.momenta),
    )
    network = krl.fit(blank, runs, "force", hidden=(16,), sees=[*names, *system.inputs], **options)
    return {"formula": hybrid.physics, "network": network.model, "hybrid": hybrid.model}


def _returns(rows: list[Row], system: str, size: int, label: str) -> np.ndarray:
    """Shape (data set, reset seed)."""
    return np.array([row[label] for row in rows if (row["system"], row["size"]) == (system, size)])


def _interval(values: np.ndarray) -> tuple[float, float]:
    """The mean and the half-width of its 95% interval. Episodes that share a model count as one draw."""
    means = values.mean(1) if len(values) > 1 else values[0]
    return float(means.mean()), float(stats.t.ppf(0.975, len(means) - 1) * stats.sem(means))


def _cells(rows: list[Row]) -> list[tuple[str, int]]:
    return list(dict.fromkeys((row["system"], row["size"]) for row in rows if row["size"]))


def render(rows: list[Row]) -> str:
    lines = []
    for system, size in _cells(rows):
        true, got = _returns(rows, system, 0, "true"), {label: _returns(rows, system, size, label) for label in MODELS}
        gaps = [true - values for values in got.values()] + [got["hybrid"] - got["formula"]]
        lines.append([system, size, f"{true.mean():.1f}", *("{:.1f} ± {:.1f}".format(*_interval(gap)) for gap in gaps)])
    header = ["task", "steps of data", "return, true model", *(f"loss: {label}" for label in MODELS.values())]
    return (
        f"The built-in tasks with `effects=True`, cut to {', '.join(map(str, STEPS.values()))} steps. "
        f"The data are random inputs, with noise of {NOISE} on each coordinate and velocity. The formula has viscous "
        "friction to calibrate, the hybrid adds the residual that the fit chooses, and the network alone has 16 "
        "units and knows only which variables are angles and velocities. Each is fitted from one start and planned on "
        "by `MPC` with `effort=1`, through `step`, whose filter corrects a part of each model's error. "
        "A loss is the return that is given up beside planning on the true model, on the "
        f"same reset seeds: {DATA_SETS} data sets of {SEEDS} seeds each. ± is a 95% interval over the data sets.\n\n"
        + table([*header, "hybrid's gain on the formula"], lines)
        + "\n\n"
        + image("control_swing_up", "The mean return of each model against the amount of data")
    )


def figures(rows: list[Row]) -> dict[str, Figure]:
    systems = list(dict.fromkeys(row["system"] for row in rows))
    figure, grid = plots.figure(1, len(systems), size=(3.2 * len(systems) + 0.4, 3.3), squeeze=False)
    for ax, system in zip(grid[0], systems, strict=True):
        sizes, true = [size for name, size in _cells(rows) if name == system], _returns(rows, system, 0, "true")
        ax.axhline(true.mean(), **{**plots.style("measured"), "label": "true model"})
        for label in MODELS:
            mean, half = np.array([_interval(_returns(rows, system, size, label) - true) for size in sizes]).T
            ax.plot(sizes, true.mean() + mean, marker="o", markersize=4, **plots.style(label))
            ax.fill_between(
                sizes, *(true.mean() + mean + np.outer([-1, 1], half)), color=plots.COLORS[label], alpha=0.12, lw=0
            )
        lowest = min(_returns(rows, system, size, label).mean() for size in sizes for label in MODELS)
        room = 0.12 * abs(true.mean() - lowest) + 1e-6
        ax.set(title=system, xlabel="steps of data", xscale="log", ylim=(lowest - room, true.mean() + room))
        ax.set_xticks(sizes, map(str, sizes))
        ax.minorticks_off()
    grid[0, 0].set_ylabel("mean return")
    plots.legend(figure)
    return {"control_swing_up": figure}
