"""Environments with dead time, sensors, events, measured inputs and a fit's uncertainty."""

import numpy as np
import pytest
from krl_envs import ModelEnv, ModelVectorEnv
from scipy import stats

import krl_dynamics as krl
from krl_dynamics.control.planning.margins import CLEARANCE
from krl_dynamics.dynamics.posterior import Posterior
from tests.control.rigs import HOLD, ROOM, heater


def step_response(t, theta, tau=80, lag=8):
    """The heater's temperature and its sensor's, above the room's, after full power from t = 0."""
    s = np.maximum(t - theta, 0)
    return 80 * np.array([1 - np.exp(-s / tau), 1 - (tau * np.exp(-s / tau) - lag * np.exp(-s / lag)) / (tau - lag)])


@pytest.mark.parametrize("randomize", [{}, {"theta": (0, 9)}])
def test_a_dead_time_and_a_lagging_sensor_follow_the_closed_form(randomize):
    env = ModelEnv(heater(), HOLD.replace(noise={}, randomize=randomize, delay=1))
    for seed in range(3):
        assert env.reset(seed=seed, options={"state": [20]})[0] == [20] and env.state.tolist() == [20, 20]
        readings, temperatures = zip(*((env.step([1])[0][0], env.state[0]) for _ in range(20)), strict=True)
        expected = 20 + step_response(2 * np.arange(20), env.parameters["theta"])
        # A step may err by 1e-5 of the range.
        assert np.array([temperatures, readings]) == pytest.approx(expected, abs=1e-3)


def test_a_measured_input_is_observed_but_no_action_and_moves_and_violations_are_counted():
    task = krl.Task(
        0.5, "u_dot**2", {"u": (-1, 1)}, measured=["w"], reference={"w": "t"}, constraints=["x <= 0.1"], start={"x": 0}
    )
    env = ModelEnv(ROOM, task)
    assert env.action_space.shape == (1,) and env.reset()[0].tolist() == [0, 0]
    first, second, share = env.step([1]), env.step([0.5]), 1 - np.exp(-0.5)
    assert first[0] == pytest.approx([share, 0.5], abs=1e-5) and (first[1], second[1]) == (-4, -1)
    assert second[0] == pytest.approx([share * (2 - share), 1], abs=1e-5)
    assert first[4]["violation"] == pytest.approx(share - 0.1, abs=1e-5)


def test_process_noise_has_its_variance_and_its_work_is_booked():
    task = krl.Task(0.05, "0", {"u": (0, 0)}, process_noise={"p": 0.3}, start={"q": 0})
    env = ModelVectorEnv(krl.load_system("spring").with_values({"k": 0}), task, 2000)
    env.reset(seed=0)
    info = [env.step(np.zeros((2000, 1))) for _ in range(40)][-1][4]
    assert stats.kstest(env.state[:, 1], stats.norm(0, 0.3 * 2**0.5).cdf).pvalue > 1e-4
    assert info["explicit_work"] == pytest.approx(info["energy"])


def test_uncertainty_draws_from_the_posterior_and_adds_the_fit_s_noise():
    model, factor = heater(), np.array([[2.0, 0], [3, 1], [0, 0.5]])
    model.posterior = Posterior({}, ("K", "tau", "theta"), factor, np.inf, {}, 0, {})
    model.sensor_noise, model.process_noise = {"T": 0.2}, {"T": 0.01, "S": 0.0}
    env = ModelVectorEnv(model, HOLD.replace(noise={}, randomize={"load": (0, 1)}), 4000, uncertainty=True)
    readings = env.reset(seed=0)[0]
    drawn = np.array([[values[name] for name in model.posterior.names] for values in env.parameters])
    whitened = np.linalg.lstsq(factor, (drawn - [80, 80, 6.5]).T)[0]
    assert np.cov(whitened) == pytest.approx(
        np.eye(2), abs=4 * (2 / 4000) ** 0.5
    )  # Four standard errors, here and below.
    assert factor @ whitened == pytest.approx((drawn - [80, 80, 6.5]).T, abs=1e-6)
    assert readings.std() == pytest.approx(0.2, rel=4 / 8000**0.5) and env.task.process_noise == {"T": 0.01}
    with pytest.raises(krl.KRLError, match="needs a fitted model"):
        ModelEnv(heater(), HOLD, uncertainty=True)


BALL = krl.System(
    coordinates=["h"],
    inputs=["u"],
    lagrangian="h_dot**2/2 - 10*h",
    forces={"h": "u"},
    events=[{"when": "h", "direction": -1, "set": {"h_dot": "-0.5*h_dot"}}],
)


def test_a_ball_bounces_as_it_should_comes_to_rest_and_its_impacts_are_booked():
    env = ModelVectorEnv(BALL, krl.Task(0.07, "0", {"u": (0, 0)}), 3)
    env.reset(options={"state": [[5, 0], [0.05, 0], [500, 0]]})
    infos, states = zip(*((env.step(np.zeros((3, 1)))[4], env.state) for _ in range(60)), strict=True)
    # The first lands after 1 s at 10 m/s, and leaves at 5 m/s.
    assert states[19][0] == pytest.approx([5 * 0.4 - 5 * 0.4**2, 1], abs=1e-6)
    assert infos[19]["impact_work"][0] == pytest.approx(-37.5)
    assert states[-1] == pytest.approx(np.array([[0, 0], [0, 0], [500 - 5 * 4.2**2, -42]]), abs=1e-3)


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
def test_a_controller_lifts_a_bouncing_ball_from_its_noisy_height(make):
    task = krl.Task(0.05, "(h - 1)**2 + 1e-6*u_dot**2", {"u": (0, 14)}, start={"h": 0.3, "h_dot": -4}, steps=100)
    controller = make(krl.Model(BALL), task.replace(observations=["h"], noise={"h": 0.002}))
    (episode,) = krl.play(controller)
    assert episode.x[:, 0].min() >= 0 and episode.x[-20:, 0].mean() == pytest.approx(1, abs=0.002)


def test_a_plan_keeps_a_robot_off_its_joint_stop(tmp_path):
    pytest.importorskip("mujoco")
    (path := tmp_path / "slider.xml").write_text(
        '<mujoco><option><flag contact="disable"/></option>'
        '<worldbody><body><joint name="x" type="slide" axis="1 0 0" range="-1 1"/><geom size="0.1" mass="1"/>'
        '</body></worldbody><actuator><motor name="u" joint="x"/></actuator></mujoco>'
    )
    task = krl.Task(0.1, "(x - 2)**2", {"u": (-1, 1)}, start={"x": 0}, steps=50)
    (episode,) = krl.play(krl.MPC(krl.Model(path), task))
    # With an exact state, the plan backs off only by `CLEARANCE` of the constraint's scale, which is under the travel.
    assert episode.x[-1, 0] > 1 - 2 * CLEARANCE and episode.x[:, 0].max() < 1
