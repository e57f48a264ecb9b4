"""Batches: each row has its own parameters, status and event."""

import math
import re

import numpy as np
import pytest
import torch

import krl_dynamics as krl

SQUARE = krl.Model(krl.System(rates={"x": "x^2"}))
BALL = krl.Model(krl.System(coordinates=["h"], momenta=["p"], hamiltonian="p^2/2 + g*h", parameters={"g": 9.81}))
PENDULUM = krl.Model("pendulum")
RUNS = pytest.mark.parametrize(
    ("method", "engine"), [("dopri5", "torch"), ("auto", "compiled"), ("rk4", "torch"), ("rk4", "compiled")]
)


@RUNS
def test_batch_axes_broadcast_and_parameters_differ_by_row(method, engine):
    model = krl.Model(krl.System(rates={"x": "-a*x + b"}, parameters={"a": 1, "b": 0}))
    x0, a = np.array([1.0, 2.0, 3.0])[:, None, None], np.array([0.5, 2.0])
    path = krl.rollout(model, x0, [0, 0.5], None, method, 0.02, engine, {"a": a})
    assert path.x.shape == (3, 2, 2, 1) and path.ok.shape == path.event_t.shape == (3, 2)
    np.testing.assert_allclose(path.x[..., -1, 0], x0[..., 0] * np.exp(-a / 2), rtol=1e-7)
    np.testing.assert_allclose(path["x_dot"][..., 0], -a * x0[..., 0])


@pytest.mark.parametrize("method", ["dopri5", "rk4", "gauss2"])
def test_one_output_time_gives_the_start(method):
    assert krl.rollout(PENDULUM, [1, 2], [5], method=method).x.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "options",
    [{"rtol": 1e-5}, {"method": "rk4"}, {"method": "rk4", "dt": 0.01, "engine": "torch"}],
    ids=["adaptive", "default step", "torch"],
)
def test_a_blow_up_raises_with_its_time_and_row(options):
    with pytest.raises(krl.RolloutError, match=r"1 of 2 trajectories failed. Row 1 diverged at t = ") as error:
        krl.rollout(SQUARE, [[0.1], [1]], [0, 2], **options)
    assert float(re.search(r"t = (\S+) s", str(error.value))[1]) == pytest.approx(1, abs=3 * 0.01)  # Three steps.


@pytest.mark.parametrize(
    ("method", "engine", "dt", "tolerance"),
    [
        ("dopri5", "torch", None, 3e-5),
        ("auto", "compiled", None, 0),
        ("rk4", "torch", 0.05, 0),
        ("rk4", "compiled", 0.05, 1e-15),
        ("rk4", "compiled", None, 1e-15),
        ("gauss4", "compiled", 0.05, 1e-15),
        ("gauss2", "torch", 0.1, 1e-14),
    ],
)
def test_a_row_is_the_same_alone_and_among_999_others_that_rest_or_fail(method, engine, dt, tolerance):
    x0 = np.zeros((1_000, 1))
    x0[[3, 4, 5, 999], 0] = 0.4, 1, np.nan, -np.inf
    options = {"method": method, "engine": engine, "dt": dt, "rtol": 1e-5}
    path = krl.rollout(SQUARE, x0, [0, 0.5, 2], on_failure="flag", **options)
    assert np.flatnonzero(~path.ok).tolist() == [4, 5, 999]
    assert float(path.x[4, 1]) == pytest.approx(2, rel=0.02) and path.x[[4, 5, 999], 2].isnan().all()
    torch.testing.assert_close(path.x[3], krl.rollout(SQUARE, [0.4], [0, 0.5, 2], **options).x, rtol=tolerance, atol=0)


def test_rows_at_rest_do_not_dilute_a_busy_rows_accuracy():
    x0 = np.zeros((1_000, 2))
    x0[0, 0] = 2
    alone, among = (krl.rollout(PENDULUM, start, [0, 1], rtol=1e-5).x[0] for start in (x0[:1], x0))
    torch.testing.assert_close(alone, among, rtol=1e-12, atol=0)


def test_scipy_solves_each_row_by_itself():
    path = krl.rollout(SQUARE, [[0.25], [1e70], [np.nan]], [0, 2], method="scipy_solver", rtol=1e-4, on_failure="flag")
    assert path.ok.tolist() == [True, False, False] and float(path.x[0, -1]) == pytest.approx(0.5, rel=1e-3)


def test_a_row_that_blows_up_is_not_carried_over_its_singularity_by_the_others_step():
    path = krl.rollout(SQUARE, [[0], [1], [0]], [0, 1.1], method="rk4", on_failure="flag")
    assert path.ok.tolist() == [True, False, True] and path.dt == 1.1


def test_an_orbits_close_pass_is_not_taken_for_a_stall():
    x0 = [2, 0, 0, 1e-3 / math.sqrt(2)]  # It passes the centre at a millionth of its size.
    # There each of a hundred steps may err by 1e-10 of a potential of 1e6. The far point moves by four times that.
    assert float(krl.rollout(krl.Model("kepler"), x0, [0, 2 * math.pi]).x[-1, 0]) == pytest.approx(
        2, abs=4 * 100 * 1e-4
    )


def test_scipy_solves_a_stiff_system():
    model = krl.Model(krl.System(rates={"x": "1e9*(y - x)", "y": "-y"}))
    np.testing.assert_allclose(krl.rollout(model, [0, 1], [0, 1], method="scipy_solver").x[-1], math.exp(-1), rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [{"dt": 0.5}, {"method": "rk4"}, {"method": "verlet", "dt": 4}, {"method": "gauss2", "dt": 4, "engine": "torch"}],
    ids=["adaptive", "default step", "one step", "one step on torch"],
)
def test_three_balls_thrown_from_the_ground_land_at_three_times(options):
    speeds = np.array([5.0, 2.0, 7.0, 40.0])
    path = krl.rollout(BALL, np.c_[0 * speeds, speeds], [0, 3], event="h", **options)
    np.testing.assert_allclose(path.event_t, [*(2 * speeds[:3] / 9.81), np.nan], rtol=1e-10)
    np.testing.assert_allclose(path.x[:3, -1], np.c_[0 * speeds, -speeds][:3], atol=1e-9)
    assert float(path.event_t[0]) == pytest.approx(1.0194, abs=5e-5) and path.ok.all()


@RUNS
@pytest.mark.parametrize(("direction", "root"), [(1, -1), (0, -1), (-1, 1)])
def test_an_event_has_a_direction_and_the_row_then_stands_still(method, engine, direction, root):
    t = 10 + np.linspace(0, 1.2, 13)
    path = krl.rollout(BALL, [0, 5], t, None, method, 0.05, engine, event="h - 1", direction=direction)
    expected = 10 + (5 + root * math.sqrt(25 - 2 * 9.81)) / 9.81
    assert float(path.event_t) == pytest.approx(expected, abs=1e-11)
    np.testing.assert_allclose(path.x[t > expected, 0], 1, atol=1e-11)


@pytest.mark.parametrize("engine", ["torch", "compiled"])
def test_an_event_exactly_on_a_step_is_found(engine):
    path = krl.rollout(BALL, [0, 0], [0, 0.5, 1], None, "euler", 0.25, engine, event="t - 0.5")
    assert path.event_t == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": PENDULUM.system}, "takes a Model, not a System"),
        ({"method": "dorpi5"}, "Did you mean 'dopri5'?"),
        ({"hold": "lineer"}, "Did you mean 'linear'?"),
        ({"on_failure": "skip"}, "Unknown on_failure"),
        ({"engine": "compiled", "method": "bosh3"}, "has no method 'bosh3'"),
        ({"engine": "torch", "method": "radau"}, "needs the compiled engine"),
        ({"method": "scipy_solver", "x0": torch.ones(2, requires_grad=True)}, "gives no gradients"),
        ({"x0": [1]}, "last axis must hold ['q', 'p']"),
        ({"x0": [np.nan, 0]}, "started from a state that is not finite"),
        ({"x0": "up"}, "Expected real numbers"),
        ({"t": 1}, "Give the output times as one list"),
        ({"t": [0, 1, 1]}, "t[2] is 1"),
        ({"t": [np.nan, 1]}, "t[0] is nan"),
        ({"u": [1, 2, 3]}, "it must be (..., 2, 1) or (..., 1, 1)"),
        ({"u": [0, np.nan]}, "not finite at index [1, 0]"),
        ({"u": {"v": 1}}, "Unknown input 'v'"),
        ({"model": BALL, "u": [1, 2]}, "the system has no inputs"),
        ({"x0": np.ones((3, 2)), "parameters": {"k": [1, 2]}}, "Make them match"),
        ({"parameters": {"k": []}}, "Give at least one row"),
        ({"parameters": {"b": [1, np.nan]}}, "'b' is given as nan"),
        ({"parameters": {"k": -1}}, "'k' is given as -1, and must be a finite number in [0, inf]"),
        ({"dt": 0.0}, "dt must be one finite number above zero"),
        ({"rtol": [1, 2]}, "rtol must be one finite number"),
        ({"event": "hieght"}, "In the event"),
        ({"event": "q", "direction": 2}, "direction must be"),
        ({"event": "q", "adjoint": True, "engine": "torch"}, "neither with the adjoint"),
        ({"method": "rk4", "dt": 1e-300}, "steps of 1e-300 s"),
        ({"dt": 1e-12}, "steps of 1e-12 s"),
        ({"method": "rk4", "t": [0, 1e12]}, "at its pace. Raise max_steps"),
        ({"x0": torch.zeros(2, dtype=torch.float64).expand(10**9, 2), "t": range(1_000)}, "fewer output times"),
        ({"x0": torch.ones(10_000, 2, requires_grad=True), "method": "rk4", "dt": 1e-6}, "torch.no_grad()"),
        (
            {"x0": torch.ones(10_000, 2, requires_grad=True), "method": "rk4", "dt": 1e-6, "engine": "torch"},
            "adjoint=True",
        ),
        (
            {"model": krl.Model(krl.System(rates={"x": "-1", "y": "log(x)"})), "t": [0, 2]},
            "t = 1 s where a rate is not a number",
        ),
    ],
)
def test_a_request_that_cannot_work_is_refused_with_a_remedy(options, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        krl.rollout(**{"model": PENDULUM, "x0": [1, 0], "t": [0, 1], **options})
