"""Simulated tables whose formulas are partly wrong. The laws are textbook ones, and the missing effects are made up."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy import abs, cos, exp, log, pi, sin, sqrt, tanh, where

BEYOND = 0.5  # Extrapolation goes this share of the first column's range past its upper end.
TEST_ROWS = 500


class Law(NamedTuple):
    """A formula with starting values, each column's range, and what is really measured."""

    kind: str  # What the formula lacks: "smooth", "stepped", "nothing" or "everything".
    formula: str
    start: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    truth: Callable[[pd.DataFrame], np.ndarray]
    noise: float  # A standard deviation; a negative one is a share of the value.
    design: Callable[[np.ndarray], np.ndarray] = lambda u: u  # Moves uniform rows within the unit cube.
    tails: float = 100  # The degrees of freedom of the noise, which is Student's t.


class Draw(NamedTuple):
    """Training rows, and for "within" and "beyond" their range the test rows and their measurements."""

    x: pd.DataFrame
    y: np.ndarray
    tests: dict[str, tuple[pd.DataFrame, np.ndarray]]


def _unit(*names: str) -> dict[str, tuple[float, float]]:
    return dict.fromkeys(names, (0.0, 1.0))


# The learner was developed on these.
DEVELOPMENT = {
    "decay with a ripple": Law(
        "smooth", "a*exp(-k*t)", {"a": 4, "k": 1}, {"t": (0, 2)}, lambda d: 5 * exp(-d.t) + 0.3 * sin(6 * d.t), 0.06
    ),
    "small-angle pendulum": Law(
        "smooth", "-k*q", {"k": 1}, {"q": (-2, 2), "p": (-2, 2)}, lambda d: -3 * sin(d.q) - 0.1 * d.p, 0.15
    ),
    "gas with attraction": Law(
        "smooth", "R*T/V", {"R": 1}, {"V": (0.5, 3), "T": (1, 2), "u": (0, 1)},
        lambda d: d["T"] / (d.V - 0.15) - 0.9 / d.V**2, -0.02,
    ),
    "cutting force": Law(
        "smooth", "k*depth*feed", {"k": 1},
        {"feed": (0.1, 1), "depth": (1, 4), "speed": (50, 300), **_unit("wear", "u")},
        lambda d: 3 * d.depth * d.feed**0.75 * (d.speed / 100) ** -0.2 * (1 + 0.3 * d.wear**2), -0.04,
    ),
    "eight columns": Law(
        "smooth", "a*x0 + b*x1^2", {"a": 1, "b": 1}, _unit(*(f"x{i}" for i in range(8))),
        lambda d: 3 * d.x0 + 2 * d.x1**2 + sin(pi * d.x2 * d.x3) + 2 * (d.x4 - 0.5) ** 2, 0.15,
    ),
    "faint bias in loud noise": Law(
        "smooth", "v*s/(h + s)", {"v": 2, "h": 1}, {"s": (0.1, 5), **_unit("ph", "u", "w")},
        lambda d: 3 * d.s / (0.8 + d.s) + 0.3 * cos(3 * d.ph), 0.25,
    ),
    "curing of a mix": Law(
        "smooth", "a*exp(-b*water/binder)", {"a": 80, "b": 1},
        {"binder": (150, 500), "water": (130, 230), "age": (1, 300), "filler": (0, 200), **_unit("sand", "u")},
        lambda d: 90 * exp(-1.5 * d.water / (d.binder + 0.6 * d.filler)) * d.age / (6 + 0.85 * d.age) - 6 * d.sand,
        -0.1, design=lambda u: (0.7 * u + 0.3 * u[:, 4:5]) ** [1, 1, 5, 3, 1, 1], tails=5,
    ),
    "noise of a fan": Law(
        "smooth", "a + b*log(v)", {"a": 50, "b": 10},
        {"v": (20, 70), "f": (100, 1e4), "size": (0.02, 0.3), "u": (0, 1)},
        lambda d: 40 + 15 * log(d.v) - 6 * abs(log(d.f * d["size"] / d.v / 3)) - 4 * d.u**2, 1.5,
        design=lambda u: (np.floor(u * [4, 20, 6, 8]) / [3, 19, 5, 7]) ** [1, 4, 2, 1],
    ),
    "wild readings": Law(
        "smooth", "a*x", {"a": 1}, _unit("x", "z", "w"), lambda d: 3 * d.x + exp(2 * d.z) / 4, 0.1, tails=2.5
    ),
    "catalogue of sizes": Law(
        "stepped", "a*area", {"a": 1}, {"area": (1, 2), **_unit("floors", "glass", "facing", "shape")},
        lambda d: 10 * d.area + 8 * d.floors * (1 + 0.4 * d.glass) + 2 * sin(40 * d["shape"]) + 2 * (d.glass > 0), 0.5,
        design=lambda u: np.floor(u * [6, 2, 4, 4, 6]) / [5, 1, 3, 3, 5],
    ),
    "spring with a stop": Law(
        "stepped", "k*x", {"k": 1}, {"x": (0, 1)}, lambda d: 4 * d.x + 0.8 * (d.x > 0.62), 0.08
    ),
    "tariff bands": Law(
        "stepped", "a*use + b", {"a": 1, "b": 1}, _unit("use", "hour", "size", "u"),
        lambda d: 5 * d.use + 1.0 * (d.hour > 0.3) - 1.5 * (d.hour > 0.8) + 0.7 * (d["size"] > 0.55), 0.15,
    ),
    "fault in one corner": Law(
        "stepped", "a*sqrt(h)", {"a": 1}, {"h": (0.2, 2), **_unit("p", "q", "u", "w")},
        lambda d: 3 * sqrt(d.h) - 1.2 * ((d.p > 0.5) & (d.q < 0.6)) + 0.3 * d.u, 0.12,
    ),
    "drag crisis": Law(
        "stepped", "c*area*v^2", {"c": 1}, {"v": (1, 5), "area": (1, 2), "rough": (0, 1)},
        lambda d: where(d.v + 1.5 * d.rough > 4, 0.3, 0.5) * d.area * d.v**2, -0.04,
    ),
    "stairs on a curve": Law(
        "stepped", "a*x^2", {"a": 1}, _unit("x", "z", "w"),
        lambda d: 4 * d.x**2 + 0.4 * np.floor(4 * d.z) + 0.5 * sin(4 * d.w), 0.1,
    ),
    "complete decay": Law(
        "nothing", "a*exp(-k*t)", {"a": 4, "k": 1}, {"t": (0, 2), **_unit("u", "w")}, lambda d: 5 * exp(-1.3 * d.t), 0.1
    ),
    "wrong law": Law(
        "everything", "a*exp(x)*z", {"a": 1}, {"x": (0, 2), "z": (0.5, 2)}, lambda d: 2 + sin(2 * d.x) + 1 / d.z, 0.08
    ),
    "fixed wrong law": Law(
        "everything", "3*cos(3*x) + z", {}, {"x": (-1, 1), **_unit("z", "w")}, lambda d: 2 * d.x + d.z * d.w, 0.1
    ),
    "beam with shear": Law(
        "smooth", "F*L^3/(E*b*h^3)", {"E": 1}, {"L": (1, 3), "F": (1, 5), "b": (0.5, 1), "h": (0.5, 1)},
        lambda d: d.F * d.L**3 / (4 * d.b * d.h**3) + 1.5 * d.F * d.L / (d.b * d.h), -0.03,
    ),
    "solar panel": Law(
        "smooth", "eta*G", {"eta": 0.2},
        {"G": (100, 1000), "air": (0, 35), "wind": (0, 8), "tilt": (0, 1), "u": (0, 1)},
        lambda d: 0.2 * d.G * (1 - 0.005 * (d.air + d.G / (20 + 5 * d.wind) - 25)) * cos(0.6 * d.tilt), 2.0,
    ),
    "saturating motor": Law(
        "smooth", "k*i - c*w", {"k": 1, "c": 0.1}, {"i": (-3, 3), "w": (-10, 10)},
        lambda d: 3 * tanh(d.i / 2.5) - 0.03 * d.w - 0.004 * d.w * abs(d.w), 0.05,
    ),
    "dry friction": Law(
        "stepped", "c*v", {"c": 1}, {"v": (-1, 1), "load": (1, 2), "u": (0, 1)},
        lambda d: 2 * d.v + 0.5 * d.load * np.sign(d.v), 0.1,
    ),
    "staged chiller": Law(
        "stepped", "a + b*heat", {"a": 1, "b": 1}, _unit("heat", "air", "damp", "u", "w", "s"),
        lambda d: 1 + 4 * d.heat + 0.6 * (d.air > 0.4) + 0.6 * (d.air > 0.75) * (d.damp > 0.3) + 0.4 * d.damp**2, 0.2,
    ),
    "inverted law": Law(
        "everything", "a/x + b*z^3", {"a": 1, "b": 1}, {"x": (1, 4), "z": (-1, 1), "u": (0, 1)},
        lambda d: log(d.x) + abs(d.z), 0.05,
    ),
}  # fmt: skip

# These were first run once the learner was settled.
UNSEEN = {
    "warming resistor": Law(
        "smooth", "R*i", {"R": 1}, {"i": (0, 2), "air": (0, 1), "u": (0, 1)},
        lambda d: 5 * d.i * (1 + 0.06 * d.i**2 + 0.1 * d.air), 0.1,
    ),
    "flow over a weir": Law(
        "smooth", "c*b*h^1.5", {"c": 1}, {"h": (0.1, 1), "b": (1, 3), "sill": (0.5, 1.5)},
        lambda d: (1.8 + 0.25 * d.h / d.sill) * (d.b - 0.2 * d.h) * d.h**1.5, -0.02,
    ),
    "stalling wing": Law(
        "smooth", "a*angle + b", {"a": 0.1, "b": 0}, {"angle": (0, 14), **_unit("flap", "u", "w")},
        lambda d: 0.2 + 0.11 * d.angle / (1 + (d.angle / 17) ** 6) + 0.3 * d.flap, 0.03,
    ),
    "relief valve": Law(
        "stepped", "c*sqrt(p)", {"c": 1}, {"p": (1, 9), **_unit("heat", "u")},
        lambda d: 2 * sqrt(d.p) * (1 + 0.1 * d.heat) + 1.5 * (d.p > 6), 0.15,
    ),
    "night shift": Law(
        "stepped", "a*load + b", {"a": 1, "b": 1}, _unit("load", "hour", "cold", "u", "w"),
        lambda d: 2 + 3 * d.load + (d.hour > 0.65) * (0.5 + d.cold), 0.15,
    ),
    "mistaken power": Law(
        "everything", "a*x^2*z", {"a": 1}, {"x": (0.5, 3), "z": (1, 2), "u": (0, 1)},
        lambda d: 3 * sqrt(d.x) / d.z, 0.08,
    ),
}  # fmt: skip
LAWS = DEVELOPMENT | UNSEEN


def draw(name: str, rows: int, seed: int) -> Draw:
    """One table."""
    law, generator = LAWS[name], np.random.default_rng([seed, rows, *name.encode()])

    def measured(count: int, ranges: dict[str, tuple[float, float]]) -> tuple[pd.DataFrame, np.ndarray]:
        low, high = np.transpose(list(ranges.values()))
        x = pd.DataFrame(low + (high - low) * law.design(generator.uniform(size=(count, len(low)))), columns=[*ranges])
        exact = np.asarray(law.truth(x), dtype=float)
        return x, exact + generator.standard_t(law.tails, count) * (law.noise if law.noise > 0 else law.noise * exact)

    first, (low, high) = next(iter(law.ranges.items()))
    beyond = law.ranges | {first: (high, high + BEYOND * (high - low))}
    tests = {"within": measured(TEST_ROWS, law.ranges), "beyond": measured(TEST_ROWS, beyond)}
    return Draw(*measured(rows, law.ranges), tests)
