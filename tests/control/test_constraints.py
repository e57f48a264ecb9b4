"""Constraints, costs on moves, dead time and the deadline, against optima that SciPy finds on exact sampled models."""

import itertools

import krl_envs
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize

import krl_dynamics as krl
from tests.control.rigs import HOLD, balanced, heater, loop

CART = krl.Model(krl.System(inputs=["u"], rates={"x": "v", "v": "u"}))
RAIL = krl.Task(0.2, "(x - 3)^2 + 0.01*u^2", {"u": (-1, 1)}, constraints=["abs(x) <= 1"], start={"x": 0}, steps=40)


def cart_path(u, x=0.0, v=0.0):
    speeds = v + 0.2 * np.r_[0, np.cumsum(u)]
    return x + 0.1 * np.r_[0, np.cumsum(speeds[1:] + speeds[:-1])], speeds


def least(cost, count, bound, constraint=None):
    inequalities = [{"type": "ineq", "fun": constraint}] if constraint else []
    return minimize(
        cost, np.zeros(count), method="SLSQP", bounds=[bound] * count, constraints=inequalities, tol=1e-12
    ).fun


@pytest.mark.parametrize(
    ("constraints", "slack"),
    [
        (["abs(x) <= 1"], lambda x, v, u: 1 - x),
        (["x <= 1 and -0.6 <= v <= 0.6"], lambda x, v, u: np.r_[1 - x, 0.6 - v]),
        (["x^2 + v^2 < 1.2"], lambda x, v, u: 1.2 - x**2 - v**2),
        (
            ["u*v <= 0.3", "abs(u_dot) <= 4"],
            lambda x, v, u: np.r_[0.3 - u * v[:-1], 0.8 - np.abs(np.diff(u, prepend=0))],
        ),
    ],
)
def test_the_closed_loop_meets_the_constraints_at_the_least_cost(constraints, slack):
    task = RAIL.replace(constraints=constraints, terminal_cost="(x - 3)^2", steps=20, cost="(x - 3)^2 + 0.01*u_dot^2")

    def cost(u):
        return np.sum((cart_path(u)[0] - 3) ** 2) + 0.01 * np.sum((np.diff(u, prepend=0) / 0.2) ** 2)

    (episode,) = krl.play(krl.MPC(CART, task, reserve=0))
    assert slack(*episode.x.T, episode.u[:, 0]).min() > 0 and all(status.feasible for status in episode.statuses)
    assert -episode.total == pytest.approx(least(cost, 20, (-1, 1), lambda u: slack(*cart_path(u), u)), rel=1e-3)


def test_a_constraint_that_cannot_be_met_is_passed_by_the_least_and_reported():
    mpc = krl.MPC(CART, RAIL.replace(start={"x": 0.5, "v": 1.6}), reserve=0)
    (episode,) = krl.play(mpc)
    # Braking in full from the start stops it after v²/2.
    assert episode.x[:, 0].max() == pytest.approx(0.5 + 1.28, abs=1e-4)
    assert not episode.statuses[0].feasible and episode.statuses[-1].feasible
    assert episode.statuses[0].violations == pytest.approx({"abs(x) <= 1": 0.78}, abs=1e-4)


def test_constraints_that_contradict_each_other_are_both_named():
    (episode,) = krl.play(krl.MPC(CART, RAIL.replace(constraints=["x <= -0.2", "x >= 0.2"])))
    assert not any(status.feasible for status in episode.statuses) and abs(episode.x[-1, 0]) < 0.2
    assert "x <= -0.2 by" in str(episode.statuses[-1]) and "x >= 0.2 by" in str(episode.statuses[-1])


def test_a_constraint_that_has_no_value_is_violated_and_the_plan_leads_back():
    model = krl.Model(krl.System(inputs=["u"], rates={"x": "u"}))
    task = krl.Task(0.1, "(x + 2)^2", {"u": (-1, 1)}, constraints=["log(x) >= -1"], start={"x": -0.5}, steps=30)
    (episode,) = krl.play(krl.MPC(model, task))
    assert episode.statuses[0].violations == {"log(x) >= -1": np.inf} and episode.statuses[-1].feasible
    assert episode.x[10:, 0] == pytest.approx(np.exp(-1), abs=1e-3)
    env = krl_envs.ModelEnv(model, task)
    env.reset(seed=0)
    assert env.step(np.zeros(1))[-1]["violation"] == np.inf


def test_a_limit_on_what_no_sensor_reads_holds_wherever_the_load_acts():
    # An element E heats a body T, which a draught cools. The thermometer on T cannot tell that from a weaker element.
    rates = {"E": "(T - E + 60*u)/5", "T": "(E - T)/20 - loss*T/20"}
    system = krl.System(inputs=["u"], rates=rates, parameters={"loss": 1})
    task = krl.Task(1, "(T - 40)^2 + u_dot^2", {"u": (0, 1)}, constraints=["E <= 60"], observations=["T"])
    task, plant = task.replace(start={"T": 0}, steps=120), krl.Model(system.with_values({"loss": 1.4}))
    # At rest E is 2·T in the model, and 2.4·T in the plant. So a filter that blames the element lets E reach 72.
    for options, limit in (({}, 60), ({"disturbed": "E"}, 72)):
        mpc = krl.MPC(krl.Model(system), task, **options)
        element = loop(mpc, plant)[0][-40:, 0]
        assert limit - 1 < element.min() and element.max() < limit  # The margin for the sensor's noise is far less.


@pytest.mark.parametrize("rates", [{"T": "(10 - T + 25*u)/600"}, {"T": "(10 - T + 25*E)/600", "E": "(u - E)/100"}])
def test_an_on_off_heater_switches_off_in_time(rates):
    task = krl.Task(30, "(T - 22)^2", actions={"u": [0, 1]}, constraints=["T <= 21"], start={"T": 18}, steps=100)
    (episode,) = krl.play(krl.MPC(krl.Model(krl.System(inputs=["u"], rates=rates)), task))
    # A period on warms it by about (35 − 20)·30/600, so it must wait that far below; a period off cools it by 11/20.
    assert episode.x[:, 0].max() <= 21 and episode.x[50:, 0].min() > 21 - 0.75 - 0.55


def test_the_margin_follows_the_noise_and_keeps_the_cart_on_its_rail():
    gaps = []
    for noise in (0.005, 0.05):
        episodes = krl.play(
            krl.MPC(CART, RAIL.replace(observations=["x"], noise={"x": noise}, steps=100)), seeds=range(5)
        )
        assert max(episode.x[:, 0].max() for episode in episodes) < 1
        gaps.append(1 - np.mean([episode.x[50:, 0] for episode in episodes]))
    # The margin is four deviations of the estimate. A filter's deviation is about its sensor's at most, and grows at
    # least as the root of that. The estimate's revisions count as much again in variance.
    assert 10**0.5 * gaps[0] < gaps[1] < 4 * 2**0.5 * 0.05


def test_a_cart_on_an_unknown_slope_stays_on_its_rail():
    # While the input is at one limit, the slope cannot be told from a stronger motor, which would also brake better.
    task = RAIL.replace(dt=0.1, observations=["x"], noise={"x": 0.01}, start={"x": (-0.5, 0.5)})
    sloped = krl.Model(CART.system.replace(rates={"x": "v", "v": "u + 0.15"}))
    assert max(episode.x[:, 0].max() for episode in krl.play(krl.MPC(CART, task), sloped, range(10))) < 1


@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_a_limit_above_the_set_point_holds_on_a_heater_with_a_wrong_gain(gain):
    x, _, _ = loop(krl.MPC(heater(), HOLD.replace(constraints=["T <= 61"])), heater(K=80 * gain, load=-8))
    assert x[:, 0].max() < 61 and abs(x[-100:, 0].mean() - 60) < 0.05


def test_the_surprise_of_a_load_does_not_widen_the_margin_so_far_that_the_heater_dips_again():
    def second_dip(constraints):
        task = HOLD.replace(cost="(T - 60)^2 + 400*u_dot^2", constraints=constraints, steps=260)
        episodes = krl.play(krl.MPC(heater(), task), heater(load=-8), range(4))
        recoveries = (after[after.argmin() :] for after in (episode.x[150:, 0] for episode in episodes))
        return np.mean([(np.maximum.accumulate(recovery) - recovery).max() for recovery in recoveries])

    # The sensor's noise makes dips without any constraint too.
    assert second_dip(["T <= 61"]) - second_dip([]) < 4 * HOLD.noise["T"]


def test_a_cart_pole_waits_near_the_end_of_its_rail_without_violent_inputs():
    task = krl.Task(
        0.02,
        "(x - 2)^2 + 10*q^2 + 0.01*u^2",
        {"u": (-10, 10)},
        constraints=["abs(x) <= 1"],
        observations=["x", "q"],
        noise={"x": 0.005, "q": 0.002},
        start={"x": (-0.2, 0.2), "q": (-0.05, 0.05)},
        steps=250,
    )
    for episode in krl.play(krl.MPC(krl.Model("cartpole"), task), seeds=range(2)):
        # The margin is at most a quarter of the usual distance to the limit.
        assert episode.x[150:, 0].min() > 0.75 and episode.x[:, 0].max() < 1 and np.abs(episode.u[150:]).max() < 10


def test_a_search_swings_up_within_a_short_rail():
    task = krl.load_task("cartpole").replace(constraints=["abs(x) <= 0.5"], steps=120)
    for episode in krl.play(krl.MPC(krl.Model("cartpole"), task), seeds=range(3)):
        assert np.abs(episode.x[:, 0]).max() < 0.5 and balanced(episode.x[:, 1], task.dt)


@pytest.mark.parametrize("lags", [(0.4, 0.4), (0.5, 0.5), (0.0, 0.7), (0.3, 0.9)])
@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
def test_dead_times_are_planned_for_at_the_least_cost(make, lags):
    rates = {"x": "0.5*x + delay(u, a) + 0.5*delay(u, b)"}
    model = krl.Model(krl.System(inputs=["u"], rates=rates, parameters=dict(zip("ab", lags, strict=True))))
    (a, b), first, second = expm(0.1 * np.array([[0.5, 1], [0, 0]]))[0], *(round(10 * lag) for lag in lags)

    def cost(u):  # In half periods, of which each dead time is a whole number.
        held = np.r_[np.zeros(10), u.repeat(2)]
        pushes = held[10 - first :][:80] + 0.5 * held[10 - second :][:80]
        x = np.array(list(itertools.accumulate(pushes, lambda x, push: a * x + b * push, initial=1.0)))
        return np.sum(x[:-1:2] ** 2) + 0.1 * u @ u

    task = krl.Task(0.2, "x^2 + 0.1*u^2", {"u": (-20, 20)}, start={"x": 1}, steps=40)
    assert -krl.play(make(model, task))[0].total == pytest.approx(least(cost, 40, (-20, 20)), rel=1e-4)


def test_a_regulator_refuses_constraints_and_a_constraint_must_compare():
    with pytest.raises(krl.KRLError, match="cannot keep to the task's constraints"):
        krl.LQR(CART, RAIL)
    with pytest.raises(krl.KRLError, match="not a comparison"):
        krl.MPC(CART, RAIL.replace(constraints=["x - 1"]))


@pytest.fixture
def clock(monkeypatch):
    """A wall clock that moves on by a millisecond each time it is read."""
    ticks = itertools.count()
    monkeypatch.setattr("time.perf_counter", lambda: 1e-3 * next(ticks))


@pytest.mark.usefixtures("clock")
def test_a_budget_cuts_the_work_short_and_overruns_are_counted():
    def statuses(budget):
        mpc = krl.MPC(krl.Model("pendulum"), "pendulum", effort=20, budget=budget)
        return [(mpc.act([0.1, 0]), mpc.status)[1] for _ in range(3)]

    free, tight, impossible = statuses(None), statuses(0.012), statuses(0.002)
    assert [status.iterations for status in free] == [100, 20, 20]
    assert all(1 < status.iterations < 20 and not status.overrun for status in tight)
    assert [(status.iterations, status.overruns) for status in impossible] == [(1, 1), (1, 2), (1, 3)]


def test_the_default_work_shrinks_with_the_period_and_is_repeatable():
    task = krl.load_task("pendulum").replace(steps=20)
    slow, fast = (krl.MPC(krl.Model("pendulum"), task.replace(dt=dt), horizon=40 * dt) for dt in (0.05, 4e-4))
    episodes = [krl.play(mpc, seeds=[1, 1]) for mpc in (slow, fast)]
    assert episodes[0][0].statuses[0].iterations > episodes[1][0].statuses[0].iterations
    assert all(np.array_equal(one.u, again.u) for one, again in episodes)


def test_a_speed_limit_holds_between_the_rows_of_a_coarse_plan():
    task = krl.load_task("pendulum").replace(dt=0.01, constraints=["abs(q_dot) <= 5"], steps=700)
    for episode in krl.play(krl.MPC(krl.Model("pendulum"), task), seeds=range(2)):
        assert np.abs(episode.x[:, 1]).max() <= 5 and balanced(episode.x[:, 0] - np.pi, task.dt)
