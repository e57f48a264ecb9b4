"""The graph-level sampled step, against closed forms."""

import math

import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.base.graph import Program, variable, variables
from krl_dynamics.simulation.compiled.kernel import Kernel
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


def periods(model, x, u, period, substeps=1, stiff=False):
    """The states after each period; and the largest difference that a quiet substep made where it claimed none."""
    eq, j = model.equations, variable("j")
    step = SampledStep(eq, period, [eq.u], stiff=stiff)
    plain, eventful = step.quiet(eq.t, eq.x, j, substeps)
    program = Program([j, eq.t, *eq.x, *eq.u, *eq.theta], [*step.substep(eq.t, eq.x, j, substeps), *plain, eventful])
    kernel, path, miss = Kernel(program), [x], 0.0
    for k, held in enumerate(u):
        for index in range(substeps):
            (found,) = kernel(np.array([[index, k * period, *x, *held, *model.values.values()]]), kernel.pack({}))
            x, quiet = np.split(found[:-1], 2)
            miss = max(miss, np.abs(x - quiet).max() * (1 - found[-1]))
        path.append(x)
    return np.array(path), miss


def test_a_pendulum_hits_its_stop_comes_to_rest_on_it_and_is_lifted_off_as_in_a_rollout():
    stop = {"when": "sin(q) - 0.3", "direction": -1, "set": {"q_dot": "-0.6*q_dot"}}
    model, t = krl.Model(krl.load_system("pendulum").replace(events=[stop])), np.arange(101) * 0.05
    u = 5.0 * (t[:-1, None] > 4)
    path, miss = periods(model, [1.2, 0], u, 0.05, 5)
    exact = krl.rollout(model, [1.2, 0], t, u).x.numpy()
    np.testing.assert_allclose(path[:, 0], exact[:, 0], atol=4e-5)  # A hop of one step is 3·0.01²/8 high.
    assert miss < 1e-12 and abs(path[75, 1]) < 1e-12 and path[-1, 0] > 0.5


def test_each_dose_fires_once_though_it_falls_on_a_sample():
    doses = [{"when": f"t - {time}", "set": {"x": "x + 1"}} for time in (0, 0.3, 0.3, 0.6, 0.7, 0.87)]
    model = krl.Model(krl.System(rates={"x": "-x"}, events=doses))
    path, miss = periods(model, [0], np.zeros((10, 0)), 0.1)
    assert path[-1, 0] == pytest.approx(np.exp(np.array([0, 0.3, 0.3, 0.6, 0.7, 0.87]) - 1).sum(), rel=1e-5)
    assert miss < 1e-12


def test_dry_friction_swings_sticks_and_breaks_away_as_in_closed_form():
    block = {"inputs": ["u"], "rates": {"q": "v", "v": "u - q - 0.3*sign(v)"}}
    u = np.repeat([0, 0.05, 0.5], [120, 30, 50])[:, None]
    path, _ = periods(krl.Model(krl.System(**block)), [2, 0], u, 0.1, 4)
    # Each half swing loses 0.6, so it sticks at −0.2; then a pull of 0.5 swings it about 0.2.
    np.testing.assert_allclose(path[[100, 150, 200], 0], [-0.2, -0.2, 0.6], atol=0.3 * 0.025**2)  # Friction × h².
    assert np.abs(path[100:151, 1]).max() < 1e-15 and np.ptp(path[100:120, 0]) < 1e-15


ARM = {
    "coordinates": ["a", "b"],
    "momenta": ["pa", "pb"],
    "inputs": ["u"],
    "lagrangian": "a_dot^2 + b_dot^2/2 + a_dot*b_dot*cos(a - b) + 9.81*(2*cos(a) + cos(b))",
    "forces": {"a": "u - 6*sign(a_dot)", "b": "-1.5*sign(b_dot)"},
}
STOP = {"when": "a + 0.1", "direction": -1, "restitution": 0}
JUMPING = {
    "two joints that stick in turn": (ARM, [1.0, -0.5, 0, 0]),
    "and a stop": ({**ARM, "events": [STOP]}, [1.2, -0.5, 0, 0]),
    "a thermostat": ({"inputs": ["u"], "rates": {"T": "where(T < 1, 3, 0) - T + u/10"}}, [0.0]),
    "a relay on a position": ({"inputs": ["u"], "rates": {"q": "v", "v": "u/10 - sign(q)"}}, [0.3, 0]),
    "a belt": ({"inputs": ["u"], "rates": {"q": "v", "v": "u/5 - 9*q - 2*sign(v - 0.4)"}}, [0, 0.4]),
}


@pytest.mark.parametrize("name", JUMPING)
def test_steps_over_jumps_in_the_state_converge_to_the_rollout_at_second_order(name):
    fields, x0 = JUMPING[name]
    model, t = krl.Model(krl.System(**fields)), np.arange(41) * 0.1
    u = 8 * np.sin(1.5 * t[:-1, None])
    exact = krl.rollout(model, x0, t, u).x.numpy()
    for substeps in (4, 32):
        path, miss = periods(model, x0, u, 0.1, substeps)
        largest_rate = np.abs(np.diff(exact, axis=0)).max() / 0.1
        assert np.abs(path - exact).max() < 10 * largest_rate * (0.1 / substeps) ** 2 and miss < 1e-12


@pytest.mark.parametrize(
    ("rate", "total"),
    [
        ("1e4*(0.23 < t < 0.2301)", 1),
        ("where(abs(t - 0.57) < 5e-5, 1e4, 0)", 1),
        ("where(mod(t, 0.25) < 1e-5, 1e5, 0)", 4),
        ("(t >= 0.3) + (t > 0.45)", 1.25),
        ("floor(7*t)", 3),
    ],
)
def test_a_jump_in_time_cuts_the_step_however_brief_the_pulse(rate, total):
    path, _ = periods(krl.Model(krl.System(rates={"x": rate})), [0], np.zeros((10, 0)), 0.1)
    assert path[-1, 0] == pytest.approx(total, rel=1e-8)


def test_a_branch_is_not_evaluated_where_it_has_no_value():
    model = krl.Model(krl.System(rates={"x": "-1", "y": "where(x > 0, x*log(x), 0)"}))
    path, _ = periods(model, [0.97, 0], np.zeros((20, 0)), 0.1, 4)

    def area(x):
        return x**2 * (math.log(x) / 2 - 0.25)

    # The last 0.02 lies in a substep that passes over the switch.
    assert path[-1, 1] == pytest.approx(area(0.97), abs=-area(0.02))


def test_a_step_that_crosses_a_jump_is_of_third_order():
    model = krl.Model(krl.System(rates={"q": "v", "v": "-4*q - v - 2*sign(q)"}))

    def error(h):
        start = krl.rollout(model, [0, 1], [0, -0.4 * h]).x[-1].numpy()
        return np.abs(periods(model, start, [[]], h)[0][-1] - krl.rollout(model, start, [0, h]).x[-1].numpy()).max()

    assert round(math.log2(error(0.02) / error(0.01))) >= 3


def test_implicit_steps_are_of_third_order():
    model, t = krl.Model(krl.System(rates={"q": "v", "v": "cos(2*t) - sin(q) - v^3"})), np.arange(11) * 0.1
    exact = krl.rollout(model, [1, 0.5], t).x.numpy()
    coarse, fine = (np.abs(periods(model, [1, 0.5], [[]] * 10, 0.1, n, True)[0] - exact).max() for n in (4, 8))
    assert math.log2(coarse / fine) == pytest.approx(3, abs=0.1)


def test_implicit_steps_follow_a_stiff_motor_through_its_friction_and_its_stop():
    rates = {"q": "v", "v": "i - 4*q - sign(v)", "i": "1e6*(u - i - v)"}
    stop = {"when": "q - 0.3", "direction": 1, "set": {"v": "0"}}
    model, t = krl.Model(krl.System(inputs=["u"], rates=rates, events=[stop])), np.arange(41) * 0.1
    u = 3 * np.sin(1.5 * t[:-1, None])
    exact = krl.rollout(model, [0, 0, 0], t, u).x.numpy()
    assert exact[:, 0].max() == pytest.approx(0.3) and (exact[:, 1] == 0).any()
    # The current jumps with the input, so friction lets go up to a substep late.
    np.testing.assert_allclose(periods(model, [0, 0, 0], u, 0.1, 16, True)[0], exact, atol=3 * 0.1 / 16)


def test_a_relay_switches_when_its_setpoint_jumps_past_the_state():
    events = [
        {"when": "x - u - 0.1", "direction": 1, "set": {"on": "0"}},
        {"when": "x - u + 0.1", "direction": -1, "set": {"on": "1"}},
    ]
    model = krl.Model(krl.System(inputs=["u"], rates={"x": "2*on - 1 - 0.3*x", "on": "0"}, events=events))
    t = np.arange(401) * 0.05
    u = np.where(t[:-1, None] % 5 < 2.5, 0.8, -0.5)
    path, miss = periods(model, [0, 1], u, 0.05)
    np.testing.assert_allclose(path[:, 0], krl.rollout(model, [0, 1], t, u)["x"], atol=0.05**4)
    assert miss < 1e-12
