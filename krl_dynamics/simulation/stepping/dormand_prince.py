"""The explicit adaptive steppers: Dormand and Prince's pairs of orders 5 and 8, with SciPy's coefficients."""

import math
import pickle
from functools import cache as memoize
from typing import Any

import numpy as np

from krl_dynamics.base import cache
from krl_dynamics.base.jit import fingerprint, inner
from krl_dynamics.simulation.stepping.primitives import at, copy, mix
from krl_dynamics.simulation.stepping.workspace import Workspace, evaluate, largest

SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.8, 0.1, 6.0  # Of one step's length over the last one's.


@memoize
def tableau(method: str) -> dict[str, Any]:
    """The workspace's entries for "dopri5" or "dopri8". They are cached, since SciPy takes half a second to import."""
    key = cache.digest(fingerprint(_from_scipy), method, np.__version__)
    return pickle.loads(cache.kept(key, lambda: pickle.dumps(_from_scipy(method))))


def _from_scipy(method: str) -> dict[str, Any]:
    from scipy.integrate import DOP853, RK45

    pair: Any = DOP853 if method == "dopri8" else RK45
    stages, extra = pair.n_stages, getattr(pair, "C_EXTRA", ())
    size = stages + 1 + len(extra)
    a, estimates = np.zeros((size, size)), np.zeros((6, size))
    a[:stages, : pair.A.shape[1]], a[stages, :stages] = pair.A, pair.B
    if method == "dopri8":
        a[stages + 1 :], estimates[:2, : stages + 1], estimates[2:] = pair.A_EXTRA, (pair.E5, pair.E3), pair.D
    else:
        estimates[0], estimates[2] = pair.E, pair.P[:, 3]
    return {
        "size": size,
        "stage_count": stages,
        "a": a,
        "c": np.r_[pair.C, 1, extra],
        "estimates": estimates,  # Two of the error, then the rows of the interpolant beyond the cubic's.
        "dense_rows": 4 if method == "dopri8" else 1,
        "exponent": -1 / pair.order,
        "stability": 1.5 if method == "dopri8" else 0.8,  # A quarter of the stable range: a smooth motion needs less.
    }


def attempt(s: Workspace) -> None:
    """One step, with Hairer's blend of two error estimates."""
    width, last = s.width, s.stage_count
    copy(s.stages, s.rate, s.n)
    for j in range(1, last + 1):
        mix(s.state, s.x, s.h, at(s.a, j * s.size), j, s.stages, width)
        evaluate(s, s.t + s.c[j] * s.h, at(s.stages, j * width), j)
    copy(s.after, s.state, s.n)
    copy(s.next_rate, at(s.stages, last * width), s.n)
    mix(s.spare, s.zero, s.h, s.estimates, last + 1, s.stages, width)
    high = largest(s, s.spare)
    mix(s.spare, s.zero, s.h, at(s.estimates, s.size), last + 1, s.stages, width)
    low = largest(s, s.spare)
    s.error = (
        high / math.sqrt(1 + 0.01 * (low / high) * (low / high)) if 0 < high < 1e100 and low < 1e100 else high + low
    )
    factor = SAFETY * math.exp(s.exponent * math.log(s.error + 1e-30))
    s.wish = s.h * max(LEAST_FACTOR, min(factor, 1.0 if s.rejected else MOST_FACTOR))
    if s.error <= 1 and (s.evidence or not s.steps & 7):
        _watch_stiffness(s)


@inner
def _watch_stiffness(s: Workspace) -> None:
    """The last two stages are at one time, so their difference measures the largest eigenvalue."""
    last = s.stage_count
    mix(s.spare, s.x, s.h, at(s.a, (last - 1) * s.size), last - 1, s.stages, s.width)
    apart = change = 0.0
    for i in range(s.n):
        size = s.atol[i] + s.rtol * s.peak[i]
        apart = max(apart, abs(s.after[i] - s.spare[i]) / size)
        change = max(change, abs(s.next_rate[i] - s.stages[(last - 1) * s.width + i]) / size)
    s.evidence = min(s.evidence + 1, s.patience) if s.h * change > s.stability * apart else max(s.evidence - 1, 0)
    if s.may_switch and s.evidence == s.patience and s.times[s.count - 1] - s.t > s.worth_switching * s.h:
        s.changing, s.explicit_step = 1, s.h


@inner
def hermite(s: Workspace) -> None:
    """Set the cubic through the step's ends and their rates."""
    s.degree = 3
    for i in range(s.n):
        change = s.after[i] - s.x[i]
        s.dense[i] = change
        s.dense[s.width + i] = s.h * s.rate[i] - change
        s.dense[2 * s.width + i] = 2 * change - s.h * (s.rate[i] + s.next_rate[i])


def interpolant(s: Workspace) -> None:
    """The pair's own dense output, which at order 8 takes three more stages."""
    hermite(s)
    for j in range(s.stage_count + 1, s.size):
        mix(s.state, s.x, s.h, at(s.a, j * s.size), j, s.stages, s.width)
        evaluate(s, s.t + s.c[j] * s.h, at(s.stages, j * s.width), j)
    for j in range(s.dense_rows):
        mix(at(s.dense, (3 + j) * s.width), s.zero, s.h, at(s.estimates, (2 + j) * s.size), s.size, s.stages, s.width)
    s.degree += s.dense_rows
