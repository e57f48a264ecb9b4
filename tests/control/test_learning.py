import itertools
import math

import gymnasium
import krl_envs
import numpy as np
import pytest

import krl_dynamics as krl
from experiments.control_gymnasium import case
from krl_dynamics.control.bridge import Bridge
from krl_dynamics.control.learning import collect
from krl_dynamics.control.problem import Problem
from tests.control.rigs import balanced

SYSTEM, TASK, VARIABLES, *_ = case("Pendulum-v1")


def random_run(seed):
    env = gymnasium.make("Pendulum-v1")
    env.action_space.seed(seed)
    u = np.array([env.action_space.sample() for _ in range(201)])
    seen = np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in u[:-1])], dtype=float)
    return krl.Run(0.05 * np.arange(201), {"q": np.arctan2(seen[:, 1], seen[:, 0]), "q_dot": seen[:, 2], "u": u})


def test_a_default_fit_of_200_random_steps_swings_the_pendulum_up():
    fit = krl.fit(SYSTEM, random_run(0))
    mpc, env = krl.MPC(fit.model, TASK), gymnasium.make("Pendulum-v1")
    for seed in range(3):
        (cos, sin, speed), angles = env.reset(seed=seed)[0], []
        mpc.reset()
        for _ in range(200):
            angles.append(math.atan2(sin, cos))
            cos, sin, speed = env.step(mpc.act(fit.model.state(q=angles[-1], q_dot=speed)))[0]
        assert balanced(angles, TASK.dt)


def test_the_lag_and_the_constants_are_found_although_the_speed_is_clipped():
    clipped = (run for run in map(random_run, itertools.count()) if np.sum(np.abs(run["q_dot"]) == 8) >= 5)
    for run in itertools.islice(clipped, 2):
        fit = krl.fit(SYSTEM, run, "timing", baseline=False)
        # The environment takes leapfrog steps, which depart from the equations by (speed·dt)²/12.
        found = {**fit.model.values, "lag": float(fit.model.residual.lag)}
        assert found == pytest.approx({"k": 15, "b": 3, "lag": TASK.dt / 2}, rel=(8 * TASK.dt) ** 2 / 12)
        assert any("speed limit" in note for note in fit.notes)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1"])
def test_discrete_environments_are_solved_from_400_steps(env_id):
    system, task, variables, *_ = case(env_id)
    learned = krl.learn(gymnasium.make(env_id), system, task, variables, residual="none")
    assert learned.steps == 400 and len(learned.rounds) == 2
    assert learned.agent.play([0])[0].total >= gymnasium.spec(env_id).reward_threshold


def test_an_angle_alone_is_enough_with_normalised_and_delayed_actions():
    task = krl.load_task("pendulum").replace(delay=1, rate_limits={"u": 60})
    env, wrong = krl_envs.ModelEnv("pendulum", task), krl.load_system("pendulum").with_values({"k": 5, "b": 2})
    learned = krl.learn(env, wrong, task, {"q": "atan2(obs[1], obs[0])"}, steps=100, residual="none")
    assert learned.fit.model.values == pytest.approx(
        {"k": 9.81, "q0": 0, "b": 1, "c": 0}, rel=1e-3, abs=1e-3
    )  # A step's tolerance.
    observation, angles = env.reset(seed=0)[0], []
    learned.agent.reset()
    for _ in range(task.steps):
        observation = env.step(learned.agent.act(observation))[0]
        angles.append(env.state[0] - math.pi)
    assert balanced(angles, task.dt)


def test_the_parameters_of_a_marker_that_never_moves_are_left_alone():
    system = krl.System(
        coordinates=["q", "goal"],
        inputs=["u"],
        lagrangian="m*q_dot**2/2 + marker*goal_dot**2/2",
        forces={"q": "u - q_dot"},
        parameters={"m": 2, "marker": 1},
    )
    task = krl.Task(0.1, "(q - goal)^2", {"u": (-1, 1)}, start={"goal": (-1, 1)}, steps=30)
    env, variables = krl_envs.ModelEnv(system.with_values({"m": 1}), task), {"q": "obs[0]", "goal": "obs[1]"}
    fit = krl.learn(env, system, task, variables, steps=90, rounds=1, residual="none").fit
    assert fit.model.values == pytest.approx({"m": 1, "marker": 1}, rel=1e-3)
    assert not fit.parameters["marker"].identifiable


def test_a_coordinate_that_is_read_by_atan2_is_logged_without_jumps():
    wheel = krl.Model(krl.System(inputs=["u"], rates={"q": "2 + u"}))
    task = krl.Task(0.5, "u^2", {"u": (-1, 1)}, observations=["cos(q)", "sin(q)"], start={"q": 0})
    env = krl_envs.ModelEnv(wheel, task)
    bridge = Bridge(env, Problem(wheel, task), {"q": "atan2(obs[1], obs[0])"})
    (run,), _ = collect(env, bridge, 20, np.random.default_rng(0))
    assert np.diff(run["q"]) == pytest.approx(0.5 * (2 + run["u"][:-1]), abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variables": {"q": "obs[3]"}}, "unknown symbol 'obs3'"),
        ({"variables": {"angle": "obs[0]"}}, "Unknown variable 'angle'"),
        ({"variables": {}}, "Say what the observations mean"),
        ({"task": TASK.replace(limits={"u": (-3, 3)})}, "beyond the action space"),
        ({"env": gymnasium.make("CartPole-v1")}, "2 discrete actions"),
        ({"env": 3}, "Expected one Gymnasium environment"),
        ({"env": "Pendulm-v1"}, "Cannot make the environment"),
        ({"system": None}, "no robot file"),
        ({"cost": "q**2"}, "either a task or a cost"),
        ({"env": "CartPole-v1", "task": None, "cost": "q**2"}, "give a Task"),
        ({"rounds": 0}, "rounds must be a whole number"),
        ({"steps": 10**9}, "the limit is 10,000,000"),
    ],
)
def test_a_loop_that_cannot_work_is_refused(changes, message):
    arguments = {"env": gymnasium.make("Pendulum-v1"), "system": SYSTEM, "task": TASK, "variables": VARIABLES}
    with pytest.raises(krl.KRLError, match=message):
        krl.learn(**{**arguments, **changes})


@pytest.mark.parametrize("seed", range(4))
def test_a_smooth_hold_does_not_stand_in_for_the_lag_of_the_velocity(seed):
    fit = krl.fit(SYSTEM, random_run(seed), baseline=False)
    assert (fit.structure, fit.hold) == ("timing", "zero")


@pytest.mark.filterwarnings("ignore:.*Contacts are left out")
def test_a_mujoco_environment_needs_only_a_cost():
    pytest.importorskip("mujoco")
    learned = krl.learn(
        "InvertedPendulum-v5", cost="hinge**2 + 0.1*slider**2 + 0.01*slide**2", steps=60, rounds=1, residual="none"
    )
    task, agent = learned.agent.controller.task, learned.agent
    assert (task.dt, task.limits, task.steps) == (0.04, {"slide": (-3, 3)}, 1000)
    assert agent.bridge.variables == {
        "slider": "obs[0]",
        "hinge": "obs[1]",
        "slider_dot": "obs[2]",
        "hinge_dot": "obs[3]",
    }
    agent.env = gymnasium.make("InvertedPendulum-v5", max_episode_steps=100)
    assert agent.play()[0].total == 100
