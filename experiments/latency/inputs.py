"""Simulated inputs of any size, made without the package so that making them compiles nothing."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SMALL, LARGE = 0.5, 10.0  # In units of a usual input.

# A crane's load that swings under a driven pivot. The formula lacks its drag.
SYSTEM = """
name = "crane"
coordinates = ["q"]
momenta = ["p"]
angles = ["q"]
inputs = ["u"]
hamiltonian = "p^2/2 + k*(1 - cos(q))"
forces = { q = "b*u*cos(q) - c*q_dot" }
parameters = { k = 3.5, b = 1.2, c = 0.1 }
start = { q = 0.8 }
"""
TASK = {"dt": 0.05, "cost": "q^2 + 0.1*q_dot^2 + 0.01*u^2", "limits": {"u": (-2, 2)}, "start": {"q": (-0.8, 0.8)}}
FORMULA, STARTS = "a*speed^2", {"a": 1.0}


def log(scale: float) -> pd.DataFrame:
    """The angle under a smooth random input, at 50 Hz."""
    count, rng = round(2_000 * scale), np.random.default_rng(0)
    u, angles, q, v = lfilter([0.2], [1, -0.96], rng.normal(size=count)), np.empty(count), 0.8, 0.0
    for k in range(count):
        angles[k] = q
        for _ in range(20):  # Leapfrog.
            q += 0.0005 * v
            v += 0.001 * (u[k] * np.cos(q) - 4 * np.sin(q) - 0.15 * v - 0.2 * v * abs(v))
            q += 0.0005 * v
    return pd.DataFrame({"t": 0.02 * np.arange(count), "q": angles + rng.normal(0, 0.003, count), "u": u})


def fan_table(scale: float) -> pd.DataFrame:
    """A fan's pressure, which the formula gives without its loss to the flow."""
    rng = np.random.default_rng(0)
    speed, flow, noise = rng.uniform([1, 0, -0.05], [3, 2, 0.05], (round(300 * scale), 3)).T
    return pd.DataFrame({"speed": speed, "flow": flow, "pressure": 1.3 * speed**2 - 0.4 * flow * speed + noise})


def roads(scale: float) -> tuple[pd.DataFrame, list[list[int]]]:
    """A grid's edges, and trips that go along a row and then down a column. Usually: 400 nodes, 100 trips."""
    side, rng = round((400 * scale) ** 0.5), np.random.default_rng(0)
    steps = [(i, j, i + a, j + b) for i, j in np.ndindex(side, side) for a, b in ((0, 1), (1, 0), (0, -1), (-1, 0))]
    pairs = [(side * i + j, side * k + m) for i, j, k, m in steps if min(k, m) >= 0 and max(k, m) < side]
    edges = pd.DataFrame(pairs, columns=["u", "v"]).assign(length=rng.uniform(90, 110, len(pairs)))
    edges["kind"] = np.where(edges.u % side % 3 == 0, "avenue", "street")
    number, trips = {pair: index for index, pair in enumerate(pairs)}, []
    for row, column, across, down in rng.integers([0, 0, 1, 1], [side - 5, side - 5, 6, 6], (round(100 * scale), 4)):
        corner = side * row + column + across
        nodes = [*range(corner - across, corner), *range(corner, corner + side * down + 1, side)]
        trips.append([number[pair] for pair in pairwise(nodes)])
    return edges, trips
