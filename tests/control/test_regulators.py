import math

import krl_envs
import numpy as np
import pytest
from scipy.signal import cont2discrete

import krl_dynamics as krl
from tests.control.rigs import balanced, heater

PENDULUM, SPRING = krl.Model("pendulum"), krl.Model("spring")


def test_linearize_matches_the_equations_and_scipy():
    model = krl.Model(PENDULUM.system.with_values({"c": 0.3, "b": 2}))
    linear = krl.linearize(model, [1.0, 0.5], [0.25])
    A, B = linear
    assert pytest.approx(np.array([[0, 1], [-9.81 * math.cos(1), -0.3]])) == A and B[:, 0] == pytest.approx([0, 2])
    assert linear.drift == pytest.approx([0.5, -9.81 * math.sin(1) - 0.15 + 0.5])
    held = cont2discrete((A, B, np.eye(2), 0 * B), 0.1)
    for ours, theirs in zip(krl.linearize(model, [1.0, 0.5], [0.25], dt=0.1), held, strict=False):
        assert ours == pytest.approx(theirs)


def test_linearize_completes_a_state_at_rest_and_refuses_to_sample_a_dead_time():
    linear = krl.linearize(heater(), [60], [0.5])
    assert pytest.approx(np.array([[-1 / 80, 0, 1], [1 / 8, -1 / 8, 0]])) == np.hstack(list(linear))
    assert linear.drift == pytest.approx([0, 0])
    with pytest.raises(krl.KRLError, match="state_space"):
        krl.linearize(heater(), [60], [0.5], dt=1)


def test_lqr_finds_the_goal_and_its_gain_is_the_limit_of_value_iteration():
    lqr = krl.LQR(PENDULUM, "pendulum")
    assert abs(math.remainder(lqr.goal[0] - math.pi, math.tau)) < 1e-6 and abs(lqr.u_goal[0]) < 1e-5
    A, B, *_ = cont2discrete((np.array([[0, 1], [9.81, 0]]), np.array([[0.0], [1]]), np.eye(2), np.zeros((2, 1))), 0.05)
    P = np.zeros((2, 2))
    for _ in range(2000):
        K = np.linalg.solve(0.001 + B.T @ P @ B, B.T @ P @ A)
        P = np.diag([1, 0.1]) + 0.001 * K.T @ K + (A - B @ K).T @ P @ (A - B @ K)
    assert lqr.gain == pytest.approx(K, rel=1e-6) and lqr.value == pytest.approx(P, rel=1e-6)
    explicit = krl.LQR(PENDULUM, "pendulum", [math.pi, 0], Q=[1, 0.1], R=0.001)
    assert explicit.gain == pytest.approx(K, rel=1e-6)
    assert lqr.act([3.1, 0]) == pytest.approx(lqr.act([3.1 - math.tau, 0]))


def test_lqr_holds_a_goal_that_needs_an_input_and_follows_a_reference():
    lqr = krl.LQR(SPRING, krl.Task(0.1, "(q - r)**2", {"u": (-2, 2)}, reference={"r": "where(t < 10, 0.5, -1)"}))
    (episode,) = krl.play(lqr)
    assert episode.x[[99, -1], 0] == pytest.approx([0.5, -1], abs=1e-4)
    assert episode.u[[98, -1], 0] == pytest.approx([0.5, -1], abs=1e-3)


def test_lqr_balances_a_cart_pole_whose_cost_omits_the_speeds():
    task = krl.Task(0.02, "q**2 + x**2 + 0.01*u**2", {"u": (-10, 10)}, start={"q": 0.15}, steps=400)
    lqr = krl.LQR(krl.Model("cartpole"), task)
    (episode,), (A, B) = krl.play(lqr), krl.linearize(lqr.model, lqr.goal, dt=task.dt)
    # By half time the motion is small enough to follow the linear loop, which is stable.
    loop, halfway = np.linalg.matrix_power(A - B @ lqr.gain, 200), episode.x[200]
    assert np.abs(np.linalg.eigvals(loop)).max() < 1
    assert episode.x[400] == pytest.approx(loop @ halfway, abs=1e-3 * np.abs(halfway).max())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (krl.Model(PENDULUM.system.with_values({"b": 0})), {}, "cannot stabilise"),
        (krl.Model(PENDULUM.system.with_values({"b": 0})), {"goal": [math.pi, 0]}, "cannot stabilise"),
        (PENDULUM, {"goal": [math.pi / 2, 0]}, "No input within the limits holds"),
        (PENDULUM, {"Q": [1, -1]}, "smooth and convex"),
        (PENDULUM, {"R": [1, 1]}, "R must be a number, or have shape"),
    ],
)
def test_lqr_says_why_it_cannot_work(model, options, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.LQR(model, "pendulum", **options)


def test_lqr_says_when_nothing_is_at_rest():
    model = krl.Model(krl.System(inputs=["u"], rates={"x": "2 + u"}))
    with pytest.raises(krl.KRLError, match="holds any state still"):
        krl.LQR(model, krl.Task(0.1, "x**2", {"u": (-1, 1)}))


@pytest.mark.parametrize(
    ("name", "effects", "top"), [("pendulum", 0, math.pi), ("pendulum", 1, math.pi), ("cartpole", 0, 0)]
)
def test_energy_shaping_swings_up_from_rest(name, effects, top):
    model = krl_envs.make_model(name, effects)
    (episode,) = krl.play(krl.SwingUp(model, krl.load_task(name).replace(start={"q": top + math.pi}, steps=300)))
    assert not episode.terminated and balanced(episode.x[:, model.system.state.index("q")] - top, 0.05)


def test_energy_shaping_says_what_it_cannot_do():
    with pytest.raises(krl.KRLError, match="swinging angle"):
        krl.SwingUp(SPRING, "spring")
    with pytest.raises(krl.KRLError, match="mechanical system"):
        krl.SwingUp(krl.Model(krl.System(inputs=["u"], rates={"x": "u"})), krl.Task(0.1, "x**2", {"u": (-1, 1)}))
    with pytest.raises(krl.KRLError, match="did not bring the model to its goal"):
        krl.SwingUp(krl.Model(PENDULUM.system.with_values({"c": 3})), krl.load_task("pendulum").replace(start={"q": 0}))


def test_the_observer_finds_the_speed_from_a_noisy_wrapped_angle_with_gaps():
    t, generator = np.arange(120) * 0.05, np.random.default_rng(0)
    u = np.sin(3 * t)[:, None]
    x = krl.rollout(PENDULUM, [2.0, 5.0], t, u, "rk4", 0.01).x.numpy()
    readings = np.angle(np.exp(1j * (x[:, 0] + generator.normal(0, 0.02, len(t)))))
    readings[60:66] = np.nan
    observer = krl.Observer(PENDULUM, "pendulum", ["q"], noise=0.02)
    speeds, variances = np.transpose(
        [
            (observer.update({"q": y}, u[k - 1] if k else None)[1], observer.covariance[1, 1])
            for k, y in enumerate(readings)
        ]
    )
    assert np.ptp(x[:, 0]) > math.tau
    # The filter is no worse than it claims, and claims to beat a finite difference.
    assert np.mean((speeds - x[:, 1])[20:] ** 2) < variances[20:].mean() < 2 * (0.02 / 0.05) ** 2


def test_a_pendulum_with_only_an_angle_sensor_is_swung_up():
    task = krl.load_task("pendulum").replace(observations=["cos(q)", "sin(q)"], noise={"q": 0.005}, delay=1, steps=160)
    for episode in krl.play(krl.MPC(PENDULUM, task), seeds=range(3)):
        assert balanced(episode.x[:, 0] - math.pi, task.dt)


def test_the_observer_refuses_bad_input():
    observer = krl.Observer(PENDULUM, "pendulum", ["q"])
    observer.update([0.1])
    for call, message in [
        (lambda: observer.update([0.1]), "input that was commanded"),
        (lambda: observer.update([0.1, 0.2], [0]), "a reading for each"),
        (lambda: observer.update({"p": 0.1}, [0]), "Unknown measure 'p'"),
        (lambda: krl.Observer(PENDULUM, "pendulum", []), "measures nothing"),
        (lambda: krl.Observer(PENDULUM, "pendulum", ["q"], noise=-1), "noise of q"),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            call()
