"""One learned function that many equations share: a chain's bond, a pair potential, and a rate of predation."""

import resource
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import krl_dynamics as krl
from experiments import markdown
from experiments.registry import Row

TITLE = "Learned functions and many bodies"

SEEDS, BODIES = 3, 200


class Problem(NamedTuple):
    """A formula with an unknown function, and the truth in NumPy. Positions come first in the state."""

    system: krl.System
    rate: Callable[[np.ndarray], np.ndarray]
    start: Callable[[np.random.Generator], np.ndarray]
    runs: int
    t: np.ndarray
    noise: float


def chain(n: int) -> Problem:
    system = krl.System(
        indices={"n": n, "i": "1..n"},
        coordinates=["q[i]"],
        momenta=["p[i]"],
        hamiltonian="sum(i, p[i]^2/2) + bond(q[1]) + sum(i < n, bond(q[i + 1] - q[i])) + bond(-q[n])",
        functions={"bond(d)": {"formula": "k*d^2/2", "learn": True}},
        parameters={"k": {"value": 0.8, "min": 0}},
    )

    def rate(x: np.ndarray) -> np.ndarray:
        return np.r_[x[n:], np.diff(1 - np.exp(-np.diff(x[:n], prepend=0, append=0)))]  # Toda's springs.

    def start(rng: np.random.Generator) -> np.ndarray:
        x = rng.normal(size=2 * n)
        return x * 0.35 * np.sqrt(2 * n / np.sum(np.r_[np.diff(x[:n], prepend=0, append=0), x[n:]] ** 2))

    return Problem(system, rate, start, 1, np.arange(0, 40, 0.1), 0.005)


def two_bodies() -> Problem:
    system = krl.System(
        indices={"i": "1..2"},
        coordinates=["x[i]", "y[i]"],
        momenta=["px[i]", "py[i]"],
        hamiltonian="sum(i, px[i]^2 + py[i]^2)/2 + pair(hypot(x1 - x2, y1 - y2))",
        functions={"pair(r)": {"formula": "f*r", "learn": True}},
        parameters={"f": 0.3},
    )

    def rate(x: np.ndarray) -> np.ndarray:
        apart = x[[0, 2]] - x[[1, 3]]
        return np.r_[x[4:], np.outer(apart, [-1, 1]).ravel() / np.linalg.norm(apart) ** 3]

    def start(rng: np.random.Generator) -> np.ndarray:
        position = rng.uniform(0.5, 1.5, 2)
        velocity = position[::-1] * [-1, 1] / (2 * np.linalg.norm(position) ** 1.5) * rng.normal(1, 0.05)
        return np.outer(np.r_[position, velocity], [1, -1]).ravel()

    return Problem(system, rate, start, 20, np.linspace(0, 20, 50), 0.005)


def predation() -> Problem:
    system = krl.System(
        rates={"x": "x*(1 - x/4) - eaten(x)*y", "y": "0.7*eaten(x)*y - 0.4*y"},
        functions={"eaten(x)": {"formula": "a*x", "learn": True}},
        parameters={"a": {"value": 0.5, "min": 0}},
    )

    def rate(z: np.ndarray) -> np.ndarray:
        eaten = z[0] / (1 + 0.6 * z[0]) * z[1]
        return np.array([z[0] * (1 - z[0] / 4) - eaten, 0.7 * eaten - 0.4 * z[1]])

    return Problem(system, rate, lambda rng: rng.uniform(0.5, 3, 2), 3, np.arange(0, 30, 0.2), 0.02)


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "chain of 10": lambda: chain(10),
    "two bodies": two_bodies,
    "predation": predation,
    "chain of 50": lambda: chain(50),
}


def jobs(quick: bool) -> list[Row]:
    if quick:
        return [{"problem": "predation", "seed": 0}, {"bodies": 3}]
    fits = [{"problem": name, "seed": seed} for name in PROBLEMS for seed in range(1 if "50" in name else SEEDS)]
    return [*fits, {"bodies": BODIES}]


def run(job: Row, quick: bool) -> Row:
    began = time.process_time()
    if "bodies" in job:
        model = krl.Model(f"n_body:{job['bodies']}")
        krl.rollout(model, model.state(**model.system.start), [0, 0.01])
        return {"seconds": time.process_time() - began}
    problem, rng = PROBLEMS[job["problem"]](), np.random.default_rng(job["seed"])
    names = problem.system.coordinates or problem.system.state

    def truth(t: np.ndarray) -> np.ndarray:
        return solve_ivp(
            lambda _, x: problem.rate(x), t[[0, -1]], problem.start(rng), "DOP853", t, rtol=1e-10, atol=1e-12
        ).y

    runs = []
    for _ in range(1 if quick else problem.runs):
        seen = truth(problem.t)[: len(names)] + problem.noise * rng.normal(size=(len(names), len(problem.t)))
        runs.append(krl.Run(problem.t, dict(zip(names, seen, strict=True))))
    began = time.process_time()
    fit = krl.fit(problem.system, runs, baseline=False)
    row = {
        "seconds": time.process_time() - began,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    t = problem.t[problem.t <= 20]
    true = truth(t).T
    for key, model in (("formula", fit.physics), ("hybrid", fit.model)):
        errors = krl.rollout(model, true[0], t, on_failure="flag").x.numpy() - true
        row[key] = np.sqrt(np.mean(errors[:, : len(names)] ** 2))
    if job["problem"] == "two bodies":
        x = krl.rollout(fit.model, true[0] + np.r_[[0] * 4, [0.1] * 4], np.arange(201.0), method="gauss4", dt=0.1).x
        kept = ["px1 + px2", "py1 + py2", "sum(i, x[i]*py[i] - y[i]*px[i])"]
        row["drift"] = max(np.ptp(fit.model.observe(text, x).numpy()) for text in kept)
    return row | {"structure": fit.model.structure}


def render(rows: list[Row]) -> str:
    cells = []
    for name in dict.fromkeys(row["problem"] for row in rows if "problem" in row):
        formula, hybrid, seconds, memory = (
            markdown.select(rows, key, problem=name) for key in ("formula", "hybrid", "seconds", "megabytes")
        )
        hybrid = np.nan_to_num(hybrid, nan=np.inf)  # It diverged.
        cells.append(
            [
                name,
                len(hybrid),
                *map(np.median, (formula, hybrid)),
                f"{np.sum(hybrid < formula / 10)} of {len(hybrid)}",
                np.median(seconds),
                memory.max(),
            ]
        )
    header = ["problem", "seeds", "formula", "learned function", "ten times better", "fit [s]", "peak memory [MB]"]
    drifts = [row["drift"] for row in rows if "drift" in row]
    notes = [f"In 200 s of `gauss4`, no momentum of the two bodies drifts over {max(drifts):.1g}."] if drifts else []
    notes += [
        f"`n_body:{r['bodies']}` builds, compiles and starts in {r['seconds']:.2g} s." for r in rows if "bodies" in r
    ]
    return f"""
{markdown.table(header, cells)}

The errors are the median RMSE over 20 s from a new start, after a default fit to noisy positions alone. The chains
have Toda's springs, and their formula has linear ones; every start has the same energy in those, and
the log is 400 samples with a noise of 0.005. The two bodies follow the task of Greydanus, Dzamba and Yosinski
(Hamiltonian Neural Networks, 2019): unit masses on nearly circular orbits. Here there are 20 orbits
of 50 samples, and the formula has a constant attraction. The predators saturate, and their formula does not.

{" ".join(notes)}
"""
