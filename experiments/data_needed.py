"""Error against the amount of data, for the formula, a network alone and the hybrid, all with default settings."""

from functools import partial

import numpy as np

import krl_dynamics as krl
from experiments import markdown
from experiments.datasets import oscillators, tables, trajectories
from experiments.registry import Row
from krl_dynamics.report import plots

TITLE = "How much data is needed"

ROLES = ("formula", "network", "hybrid")
SIZES = {
    "Pend": (10, 30, 100, 300, 1000),
    "nuclear masses": (10, 30, 100, 300, 1000),
    "encoder pendulum": (10, 30, 100, 300, 700),
}
UNITS = {"Pend": "RMSE", "nuclear masses": "RMSE [MeV]", "encoder pendulum": "free-run RMSE [rad]"}
LIQUID_DROP = (
    "volume*(N + Z) - surface*(N + Z)**(2/3) - coulomb*Z*(Z - 1)/(N + Z)**(1/3) - symmetry*(N - Z)**2/(N + Z)"
    " + pairing*(1 - mod(N, 2) - mod(Z, 2))/sqrt(N + Z)"
)


def jobs(quick: bool) -> list[Row]:
    sizes = {"Pend": (10, 30)} if quick else SIZES
    return [
        {"problem": problem, "samples": samples, "seed": seed}
        for problem in sizes
        for samples in sizes[problem]
        for seed in range(1 if quick else 3)
    ]


def run(job: Row, quick: bool) -> Row:
    return {"Pend": _pend, "nuclear masses": _masses, "encoder pendulum": _swing}[job["problem"]](
        job["samples"], job["seed"]
    )


def size_for(error: float, sizes: np.ndarray, errors: np.ndarray) -> float | None:
    """The size from which a curve stays at or below `error`, interpolated in logarithms; None if it never does."""
    above = np.flatnonzero(~(errors <= error))
    if not len(above):
        return sizes[0]
    if (last := above[-1]) == len(sizes) - 1:
        return None
    pair = [last + 1, last]
    return float(np.exp(np.interp(np.log(error), np.log(errors[pair]), np.log(sizes[pair]))))


def figures(rows: list[Row]) -> dict:
    curves = _curves(rows)
    figure, grid = plots.figure(1, len(curves), size=(9.5, 3.4), squeeze=False)
    for axes, (problem, (sizes, medians)) in zip(grid[0], curves.items(), strict=True):
        for role in ROLES:
            errors = [markdown.select(rows, role, problem=problem, samples=size) for size in sizes]
            axes.fill_between(
                sizes, [*map(min, errors)], [*map(max, errors)], color=plots.COLORS[role], alpha=0.12, lw=0
            )
            axes.loglog(sizes, medians[role], marker="o", markersize=3.5, **plots.style(role))
        axes.set(xlabel="training samples", ylabel=UNITS[problem])
        axes.set_title(problem, fontsize=11)
    plots.legend(figure)
    return {"data_needed": figure}


def render(rows: list[Row]) -> str:
    curves = _curves(rows)
    cells = [
        [f"{problem}, {UNITS[problem]}" if i == 0 else "", size, *(medians[role][i] for role in ROLES),
         _saving(size, medians["network"][i], sizes, medians["hybrid"])]
        for problem, (sizes, medians) in curves.items()
        for i, size in enumerate(sizes)
    ]  # fmt: skip
    behind = {role: sum(row["hybrid"] > 1.05 * row[role] for row in rows) for role in ("formula", "network")}
    worst = max(rows, key=lambda row: row["hybrid"] / row["formula"])
    return f"""
{markdown.image("data_needed", "Test error against training samples for the formula, the network and the hybrid")}

{markdown.table(["problem", "samples", *ROLES, "samples at which the hybrid matches that network"], cells)}

Medians over three random training sets; the bands span them all. The formula's parameters are fitted on the same
samples. The network is the hybrid's own learner with the formula taken away, which for tables includes its kernel.
The last column is interpolated along the hybrid's curve; ≤ marks a saving that may be larger, since no run has under
10 samples. Of the {len(rows)} single runs, the hybrid is over 5% behind the formula in {behind["formula"]}, and behind
the network in {behind["network"]}. Its worst run against the formula is on {worst["problem"]} with {worst["samples"]}
samples: {worst["hybrid"]:.3g} against {worst["formula"]:.3g}.

- Pend has the small-angle formula, q' = a·p and p' = −k·q. The noise keeps every model above about 0.18.
- Nuclear masses have the five-term liquid-drop formula, and are tested on the nuclei left over.
- The encoder pendulum has the frictionless formula, and goes through `krl.fit`. Its training blocks are thinned to
  10 Hz, about ten samples a swing, and taken in random order; the test blocks are whole. The swing
  decays, so a small training set lacks most of the amplitudes that are tested.
"""


def _curves(rows: list[Row]) -> dict[str, tuple[np.ndarray, dict[str, np.ndarray]]]:
    curves = {}
    for problem in dict.fromkeys(row["problem"] for row in rows):
        sizes = np.unique(markdown.select(rows, "samples", problem=problem)).astype(int)
        at = partial(markdown.select, rows, problem=problem)
        curves[problem] = sizes, {role: np.array([np.median(at(role, samples=n)) for n in sizes]) for role in ROLES}
    return curves


def _saving(size: int, error: float, sizes: np.ndarray, hybrid: np.ndarray) -> str:
    needed = size_for(error, sizes, hybrid)
    if needed is None:
        return f"over {sizes[-1]:,}: no saving"
    ratio = f"{size / needed:.3g}" if size > 10 * needed else f"{size / needed:.1f}"
    if needed == sizes[0]:
        return f"≤ {needed}" + (f": at least {ratio} times fewer" if size > needed else "")
    return f"{needed:.0f}: " + (f"{ratio} times fewer" if size > 1.05 * needed else "no saving")


def _pend(samples: int, seed: int) -> Row:
    x, y, x_test, y_test = oscillators.pend(seed).split(0)
    chosen = np.random.default_rng(seed).permutation(len(x))[:samples]
    return _rows(["a*p", "-k*q"], {"a": 1, "k": 1}, seed, x.iloc[chosen], y[chosen], x_test, y_test)


def _masses(samples: int, seed: int) -> Row:
    start = {"volume": 15.8, "surface": 18.3, "coulomb": 0.714, "symmetry": 23.2, "pairing": 12.0}
    return _rows(LIQUID_DROP, start, seed, *tables.nuclear_masses(samples, seed + 1).split(seed))


def _rows(formula, parameters: dict, seed: int, x, y, x_test, y_test) -> Row:
    hybrid = krl.KRLRegressor(formula, parameters, random_state=seed).fit(x, y)
    network = krl.KRLRegressor(None, random_state=seed).fit(x, y)
    predictions = hybrid.predict_physics(x_test), network.predict(x_test), hybrid.predict(x_test)
    return {role: np.sqrt(np.mean((found - y_test) ** 2)) for role, found in zip(ROLES, predictions, strict=True)}


def _swing(samples: int, seed: int) -> Row:
    benchmark = trajectories.encoder_pendulum()
    blocks = [benchmark.train[index][::10] for index in np.random.default_rng(seed).permutation(len(benchmark.train))]
    runs = [block[: samples - start] for start, block in zip(range(0, samples, len(blocks[0])), blocks, strict=False)]
    system = krl.System(
        coordinates=["q"], momenta=["p"], angles=["q"], hamiltonian="p**2/2 + k*(1 - cos(q - q0))",
        parameters={"k": 20, "q0": 0},
    )  # fmt: skip
    fit = krl.fit(system, runs, seed=seed)
    return {
        role: benchmark.score(partial(krl.predict, model, warmup=benchmark.warmup))["test"]
        for role, model in zip(ROLES, (fit.physics, fit.network, fit.model), strict=True)
    }
