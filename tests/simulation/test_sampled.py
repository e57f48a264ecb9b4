"""The graph-level sampled step, against closed forms."""

import math

import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.base.graph import Program, variable, variables
from krl_dynamics.simulation.doubling import fewest_steps
from krl_dynamics.simulation.sampled import SampledStep, dead_times, depth

LAGGED = krl.Model(
    krl.System(inputs=["u"], rates={"x": "delay(u, a) - x", "y": "delay(u, b) + u"}, parameters={"a": 0.23, "b": 0.07})
).equations


def exact(x, window, a, b, period):
    """Each held value acts from its own start plus the dead time."""

    def overlap(k, lag):
        return np.clip([lag - k * period, lag - (k - 1) * period], 0, period)

    first, second = x[0] * math.exp(-period), x[1] + window[0] * period
    for k, u in enumerate(window):
        first += u * np.diff(np.exp(overlap(k, a) - period))[0]
        second += u * np.diff(overlap(k, b))[0]
    return [first, second]


@pytest.mark.parametrize("lags", [(0.23, 0.07), (0.3, 0.0), (0.1, 0.1), (0.02, 0.29)])
@pytest.mark.parametrize("numbers", [False, True])
def test_a_dead_time_need_not_be_whole_periods(lags, numbers):
    eq, theta, j = LAGGED, np.array(lags), variable("j")
    past = variables("past", 1 + (depth(eq, theta, 0.1) if numbers else 3))
    step = SampledStep(eq, 0.1, [[node] for node in past], dead_times(eq, theta) if numbers else None)
    window, x = np.random.default_rng(0).normal(size=len(past)), [0.5, -1.0]
    whole = Program([eq.t, *eq.x, *past, *eq.theta], step.advance(eq.t, eq.x, 4))(0, *x, *window, *theta)
    piece, state = Program([j, eq.t, *eq.x, *past, *eq.theta], step.substep(eq.t, eq.x, j, 4)), x
    for index in range(4):
        state = piece(index, 0, *state, *window, *theta)
    np.testing.assert_allclose([whole, state], [exact(x, window, *lags, 0.1)] * 2, atol=1e-8)  # h⁴/120 is 3e-9.


def test_a_negative_dead_time_is_refused():
    with pytest.raises(krl.KRLError, match=r"A delay comes to -0\.1 s"):
        depth(LAGGED, np.array([-0.1, 0.0]), 0.1)


def test_step_doubling_finds_the_fewest_steps_or_says_that_there_are_none():
    def euler(steps):
        return np.array([[(1 - 1 / steps) ** steps]])

    assert fewest_steps(euler, 1e-3, most=4096) == 128  # Doubling changes the result by about 1/(4e·steps).
    assert fewest_steps(euler, 1e-3, most=64) is None
