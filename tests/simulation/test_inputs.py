"""Recorded inputs and their holds, output times, and the step that a rollout picks for itself."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline, make_interp_spline

import krl_dynamics as krl
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.step_size import WINDOWS

INTEGRAL = krl.Model(krl.System(inputs=["u"], rates={"x": "u"}))
MASS = krl.Model(krl.System(coordinates=["q"], momenta=["p"], inputs=["u"], hamiltonian="p^2/2", forces={"q": "u"}))
PENDULUM = krl.Model("pendulum")
RUNS = [("dopri5", "torch"), ("auto", "compiled"), ("gauss16", "compiled"), ("rk4", "torch"), ("rk4", "compiled")]


def allowed_error(path, order):
    """Relative to each state, what the search for a step promises over a rollout, by Richardson's estimate."""
    length, tolerance = WINDOWS[order]
    steps = np.ceil(np.diff(path.t) / path.dt).sum()
    return np.ceil(steps / length) * tolerance / (1 - 2.0**-order)


def jittered(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.cumsum(rng.uniform(0.05, 0.3, count)), rng.normal(size=count)


@pytest.mark.parametrize(
    ("method", "engine"),
    [
        *((name, "torch") for name in methods.METHODS if name != "radau"),
        *((name, "compiled") for name in methods.COMPILED),
    ],
)
def test_a_held_input_integrates_to_its_running_sum(method, engine):
    (t, u), start = jittered(6), [0] * (2 if method == "verlet" else 1)
    for given in (u, u[:-1]):
        path = krl.rollout(INTEGRAL if method != "verlet" else MASS, start, t, given, method, 0.06, engine)
        np.testing.assert_allclose(path.x[1:, -1], np.cumsum(u[:-1] * np.diff(t)), atol=1e-13)


@pytest.mark.parametrize(("method", "engine"), RUNS)
@pytest.mark.parametrize("hold", ["linear", "cubic"])
def test_a_hold_matches_scipys_spline(method, engine, hold):
    t, u = jittered(9)
    spline = CubicSpline(t, u) if hold == "cubic" else make_interp_spline(t, u, k=1)
    path = krl.rollout(INTEGRAL, [0], t, u, method, 0.1, engine, hold=hold)
    np.testing.assert_allclose(path.x[:, 0], [spline.integrate(t[0], end) for end in t], atol=1e-12)


def test_a_model_remembers_its_hold_and_a_short_cubic_is_linear():
    model = krl.Model(INTEGRAL.system)
    model.hold = "cubic"
    assert float(krl.rollout(model, [0], [0, 1], [0, 2]).x[-1]) == pytest.approx(1)


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_a_brief_pulse_gives_the_same_impulse_wherever_it_starts(method):
    t = np.linspace(0, 10, 201)
    for start in (0, 77, 199):
        assert float(krl.rollout(INTEGRAL, [0], t, np.eye(201)[start], method).x[-1]) == pytest.approx(0.05, rel=1e-10)


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_a_brief_force_in_a_formula_is_not_stepped_over(method):
    model = krl.Model(krl.System(rates={"x": "exp(-((t - 7.3)/0.02)^2)"}))
    assert float(krl.rollout(model, [0], [0, 10], method=method).x[-1]) == pytest.approx(0.02 * np.pi**0.5, rel=1e-5)


def test_inputs_may_be_named_or_constant():
    model = krl.Model(krl.System(inputs=["a", "b", "c"], rates={"x": "a + 10*b + 100*c"}))
    path = krl.rollout(model, [[0], [1]], [0, 1, 2], {"a": [1, 2], "b": 3}, "rk4")
    assert path.x[..., -1, 0].tolist() == [63, 64] and path.u.shape == (2, 3, 3)
    assert path["x_dot - a"].tolist() == [[30] * 3] * 2
    assert float(krl.rollout(INTEGRAL, [0], [0, 2], 1.5).x[-1]) == pytest.approx(3)


@pytest.mark.parametrize("method", ["dopri5", "rk4", "gauss4"])
def test_the_end_state_does_not_depend_on_the_output_times_or_the_clock(method):
    paths = [
        krl.rollout(PENDULUM, [0.5, 0], t, method=method, parameters={"k": 0.3})
        for t in ([0, 10], 1.7e9 + np.linspace(0, 10, 1001))  # Unix time.
    ]
    share = 100 * methods.ADAPTIVE[method] if method == "dopri5" else sum(allowed_error(path, 4) for path in paths)
    torch.testing.assert_close(*(path.x[-1] for path in paths), rtol=0, atol=0.5 * share)


def test_a_formula_sees_the_times_as_given():
    model = krl.Model(krl.System(rates={"x": "t - 1.7e9"}))
    for method, engine in RUNS:
        end = krl.rollout(model, [0], [1.7e9 + 1, 1.7e9 + 3], None, method, 0.5, engine, rtol=1e-6).x[-1]
        assert float(end) == pytest.approx(4, abs=1e-5)


@pytest.mark.parametrize(("method", "end"), [("dopri5", 5), ("rk4", 500), ("verlet", 500), ("gauss4", 500)])
def test_a_pendulum_released_at_179_degrees_never_passes_the_top(method, end):
    path = krl.rollout(PENDULUM, [np.radians(179), 0], np.linspace(0, end, 20 * end), method=method)
    assert np.radians(178) < -path.x[:, 0].min() < np.pi and path.x[:, 0].max() < np.pi


@pytest.mark.parametrize("method", [*methods.FIXED, "explicit_adams"])
def test_the_default_step_suits_the_method(method):
    solution = solve_ivp(lambda t, x: (x[1], -9.81 * np.sin(x[0])), (0, 1), [1, 0], "DOP853", rtol=1e-13, atol=1e-13)
    path, peaks = krl.rollout(PENDULUM, [1, 0], [0, 1], method=method), [1, (2 * 9.81 * (1 - np.cos(1))) ** 0.5]
    order = methods.FIXED.get(method, methods.FIXED["heun3"]).order  # A multistep method takes heun3's step.
    assert (np.abs(path.x[-1].numpy() - solution.y[:, -1]) / peaks).max() < allowed_error(path, order)


def test_the_default_step_serves_a_late_kick_and_one_fast_row_among_many():
    spring = krl.Model(krl.System(inputs=["u"], rates={"x": "w*y", "y": "u - w*x"}, parameters={"w": 1}))
    t, w = np.arange(1_011) / 10, np.where(np.arange(200) == 77, 25.0, 1.0)
    path = krl.rollout(spring, [0, 0], t, (t >= 100) * 1.0, "rk4", parameters={"w": w})
    np.testing.assert_allclose(path.x[:, -1, 1], np.sin(w) / w, atol=1e-6)


def test_the_default_step_copes_with_dry_friction():
    """The jump is located, and RK4 is exact on a parabola, so only round-off is left."""
    block = krl.Model(MASS.system.replace(forces={"q": "u - sign(q_dot)"}))
    assert float(krl.rollout(block, [0, 2], [0, 5], method="rk4").x[-1, 0]) == pytest.approx(2, abs=1e-12)
    assert krl.rollout(block, [0, 0], [0, 5], 0.5, "rk4").x.abs().max() < 1e-12  # It sticks.


def test_a_fitted_model_takes_its_own_step_while_that_serves():
    model = krl.Model("pendulum")
    model.dt = 0.125
    assert krl.rollout(model, [1, 0], [0, 1], method="rk4").dt == 0.125
    stiffer = krl.rollout(model, [1e-4, 0], [0, 1], method="rk4", parameters={"k": 900})
    assert float(stiffer.x[-1, 0]) == pytest.approx(1e-4 * np.cos(30), rel=1e-4)
    assert krl.rollout(model, [1, 0], [0, 1], method="euler").dt < 0.01


@pytest.mark.parametrize(
    ("method", "engine"), [("auto", "compiled"), ("dopri5", "torch"), ("rk4", "auto"), ("gauss16", "auto")]
)
@pytest.mark.parametrize("start", [[0, 1e-12, 0], [1e6, 1e-9, 0], [1e6, 0, 0]], ids=["tiny", "mixed", "driven"])
def test_accuracy_does_not_depend_on_the_states_units(method, engine, start):
    size, t = start[1] or 1e-6, np.linspace(0, 1, 11)
    system = krl.System(rates={"a": "-0.01*a", "x": "y", "y": "100*(rest - x)"}, parameters={"rest": size - start[1]})
    path = krl.rollout(krl.Model(system), start, t, method=method, engine=engine)
    np.testing.assert_allclose(path["x"] / size, np.cos(10 * t) if start[1] else 1 - np.cos(10 * t), atol=1e-5)


def test_a_state_that_is_only_round_off_does_not_stall_the_others():
    model = krl.Model(krl.System(rates={"x": "y", "y": "-x", "z": "sin(x)^2 + cos(x)^2 - 1"}))
    np.testing.assert_allclose(krl.rollout(model, [1, 0, 0], [0, 10]).x[-1], [np.cos(10), -np.sin(10), 0], atol=1e-8)


@pytest.mark.parametrize(("method", "engine"), RUNS)
def test_decreasing_times_run_the_model_backward(method, engine):
    model, t = krl.Model(krl.System(inputs=["u"], rates={"x": "cos(t) + u"})), np.linspace(3, 1, 5)
    path = krl.rollout(model, [np.sin(3) + 4.5], t, t, method, 0.05, engine, hold="linear")
    np.testing.assert_allclose(path["x"], np.sin(t) + t**2 / 2, atol=1e-7)
    stopped = krl.rollout(model, [np.sin(3)], t, None, method, 0.05, engine, event="x - 0.5")
    assert float(stopped.event_t) == pytest.approx(5 * np.pi / 6, abs=1e-7)


def test_a_population_comes_back_from_next_to_nothing():
    model = krl.Model(krl.System(rates={"n": "food*n - 10*n", "food": "1"}))  # It falls to e⁻⁵⁰ and returns.
    assert float(krl.rollout(model, [1, 0], [0, 20]).x[-1, 0]) == pytest.approx(1, rel=1e-6)
