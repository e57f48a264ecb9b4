"""The fixed-step methods as a stepper, for rollouts that locate jumps or keep a tape."""

from functools import cache
from typing import Any

import numpy as np

from krl_dynamics.base.jit import Doubles, inner
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.methods import MAX_ITERATIONS, SCALE_FLOOR, SETTLED, STALLED
from krl_dynamics.simulation.stepping.dormand_prince import hermite
from krl_dynamics.simulation.stepping.primitives import at, copy, mix
from krl_dynamics.simulation.stepping.workspace import Workspace, evaluate

# Verlet's kick, drift and kick as a partitioned method: the momenta's table, then the coordinates'.
_VERLET = np.array([[[0.5, 0, 0]] * 3 + [[0.5, 0, 0.5]], [[0, 0, 0]] * 2 + [[0, 1, 0]] * 2])


@cache
def tableau(method: str, coordinates: int) -> dict[str, Any]:
    """The workspace's entries for a method from `methods.FIXED`."""
    rule = methods.FIXED[method]
    stages = len(rule.c)
    a = np.zeros((2, stages + 1, stages + 1))
    if isinstance(rule, methods.Verlet):
        a[:, :, :stages] = _VERLET
    else:
        for j, row in enumerate([*rule.a, rule.b]):
            a[0, j, : len(row)] = row
    return {
        "fixed": 1,
        "implicit": int(rule.guesses > 0),
        "split": coordinates * (method == "verlet"),
        "size": stages + 1,
        "stage_count": stages,
        "a": a,
        "c": np.array(rule.c, float),
    }


@inner
def combine(s: Workspace, out: Doubles, base: Doubles, row: Doubles, count: int, vectors: Doubles) -> None:
    """base + h · Σ row[j] · vectors[j], with the second table's row for the leading states of a partitioned method."""
    mix(out, base, s.h, row, count, vectors, s.width)
    if s.split:
        mix(s.spare, base, s.h, at(row, s.size * s.size), count, vectors, s.width)
        copy(out, s.spare, s.split)


def attempt(s: Workspace) -> None:
    """One step. An implicit one is iterated as `methods` describes, and has an error of 2 if it does not settle."""
    width, last = s.width, s.stage_count
    floor = 1e-300
    for i in range(s.n):
        floor = max(floor, SCALE_FLOOR * abs(s.x[i]))
    for j in range(last if s.implicit else 1):
        copy(at(s.stages, j * width), s.rate, s.n)
    s.error, previous, older = 2.0, 1e300, 1e300
    for _ in range(MAX_ITERATIONS):
        change = 0.0
        for j in range(1 - s.implicit, last):
            stage = at(s.stages, j * width)
            combine(s, s.state, s.x, at(s.a, j * s.size), last if s.implicit else j, s.stages)
            if s.implicit:
                copy(s.after, stage, s.n)
            evaluate(s, s.t + s.c[j] * s.h, stage, j)
            for i in range(s.n * s.implicit):
                size = floor + abs(s.x[i]) + abs(s.h * stage[i])
                change = max(change, s.h * abs(stage[i] - s.after[i]) / size)
        if change < SETTLED or older <= change < STALLED:
            s.error = 0.0
            break
        previous, older = change, previous
    combine(s, s.state, s.x, at(s.a, last * s.size), last, s.stages)
    copy(s.after, s.state, s.n)
    evaluate(s, s.t + s.h, s.next_rate, last)


def interpolant(s: Workspace) -> None:
    """A cubic. It only finds a crossing; the driver then steps onto that."""
    hermite(s)
