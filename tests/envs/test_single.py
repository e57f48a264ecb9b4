import copy
import math
import warnings

import gymnasium
import krl_envs
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from krl_envs import ModelEnv
from scipy import stats
from scipy.integrate import solve_ivp

import krl_dynamics as krl

PLAIN = krl.Task(0.05, "wrap(q)**2 + 0.1*q_dot**2 + 0.001*u**2", {"u": (-2, 2)})
DRIFT = krl.System(inputs=["u"], rates={"x": "k*u"}, parameters={"k": 1})


def hybrid(structure):
    model, generator = krl.Model("pendulum", structure), np.random.default_rng(0)
    for weight in model.residual.parameters():
        weight.data += torch.tensor(generator.normal(0, 0.1, weight.shape))
    return model


@pytest.mark.parametrize("env_id", krl_envs.BUILT_IN)
def test_both_libraries_checkers_pass_without_a_warning(env_id):
    sb3 = pytest.importorskip("stable_baselines3.common.env_checker")
    with warnings.catch_warnings(action="error"):
        check_env(gymnasium.make(env_id, effects=True).unwrapped)
        sb3.check_env(gymnasium.make(env_id, effects=True, render_mode="rgb_array"), skip_render_check=False)


def test_step_cost_and_limits_alone_make_an_environment_from_a_file(tmp_path):
    krl.save(hybrid("force"), tmp_path / "rig.krl")
    krl_envs.register("Test/Rig-v0", tmp_path / "rig.krl", PLAIN)
    with warnings.catch_warnings(action="error"):
        check_env(gymnasium.make("Test/Rig-v0").unwrapped)
    assert gymnasium.make_vec("Test/Rig-v0", 3).reset(seed=0)[0].shape == (3, 3)


def test_a_step_matches_scipy_and_the_balance_closes():
    env = gymnasium.make("KRL/Pendulum-v0", effects=True).unwrapped
    start, y = env.reset(options={"state": [1.0, 2.0]})[1]["energy"], np.array([1.0, 2, 0, 0])

    def field(t, y, u):
        friction = 0.8 * math.tanh(y[1] / 0.1) + 0.08 * y[1] * abs(y[1])
        return y[1], u - 9.81 * math.sin(y[0]) - friction, u * y[1], friction * y[1]

    for action in np.sin(np.arange(30) / 3):
        observation, reward, *_, info = env.step(np.array([action]))
        cost = math.remainder(y[0] - math.pi, math.tau) ** 2 + 0.1 * y[1] ** 2 + 0.001 * (4 * action) ** 2
        y = solve_ivp(field, (0, 0.05), y, args=(4 * action,), rtol=1e-10, atol=1e-12).y[:, -1]
        # Across a kink, as in this friction, an environment's step is held to 1e-3.
        assert reward == pytest.approx(-cost, rel=1e-3)
        assert observation == pytest.approx([math.cos(y[0]), math.sin(y[0]), y[1]], abs=1e-3)
    assert [info["input_work"], info["dissipated"]] == pytest.approx(y[2:], abs=2e-3)
    assert info["energy"] - start == pytest.approx(info["input_work"] - info["dissipated"] + info["integrator_error"])
    assert abs(info["integrator_error"]) < 1e-3


@pytest.mark.parametrize("model", [hybrid("hamiltonian"), hybrid("free"), krl.Model("pendulum", torch.nn.Linear(3, 2))])
def test_any_residual_steps_as_a_rollout_does(model):
    env = ModelEnv(model, PLAIN.replace(start={"q": 1, "q_dot": 0.5}), normalize=False)
    assert env.reset(seed=0)[0][2] == pytest.approx(0.5)
    info = env.step([1.5])[4]
    with torch.no_grad():
        path = krl.rollout(model, model.state(q=1, q_dot=0.5), [0, 0.05], [[1.5]])
    assert env.state == pytest.approx(path.x[-1].numpy(), abs=1e-4)
    assert info["energy"] == pytest.approx(float(model.energy(path.x[-1]).detach()), abs=1e-3)
    assert abs(info["integrator_error"]) < 1e-3


def test_commands_are_clipped_slewed_and_delayed():
    task = krl.Task(0.5, "u", {"u": (-1, 3)}, rate_limits={"u": 4}, delay=2, start={"x": 0})
    env = ModelEnv(DRIFT, task)
    env.reset()
    steps = [env.step([action]) for action in (1, 9, -1, -1, 0, 0, 0)]
    assert [-step[1] for step in steps] == [0, 0, 2, 3, 1, -1, 1]
    assert env.state == pytest.approx([3]) and env.action_for([2]) == 0.5


def test_starts_parameters_and_noise_follow_their_distributions():
    task = krl.Task(
        1, "0", {"u": (-1, 1)}, start={"x": {"mean": 2, "std": 3}}, randomize={"k": (1, 4)}, noise={"x": 0.5}
    )
    env, draws = ModelEnv(DRIFT, task), []
    env.reset(seed=0)
    for _ in range(1000):
        env.reset()
        x, seen = env.state[0], env.step([1])[0][0]
        draws.append((x, env.state[0] - x, seen - env.state[0], env.parameters["k"]))
    x, moved, noise, k = np.transpose(draws)
    assert moved == pytest.approx(k)
    for values, law in ((x, stats.norm(2, 3)), (k, stats.uniform(1, 3)), (noise, stats.norm(0, 0.5))):
        assert stats.kstest(values, law.cdf).pvalue > 1e-4


def test_noise_on_an_angle_keeps_its_cosine_and_sine_on_the_circle():
    env = ModelEnv("pendulum", PLAIN.replace(noise={"q": 0.3}, start={"q": 0}))
    cos, sin, _ = env.reset(seed=0)[0]
    assert sin != 0 and cos**2 + sin**2 == pytest.approx(1)


def run_out(env, action, **options):
    env.reset(seed=0, **options)
    steps = [env.step(action)]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(action))
    return len(steps), sum(step[1] for step in steps), *steps[-1][2:]


def test_a_time_limit_sets_truncated_alone():
    task = krl.Task(1, "1", {"u": (-1, 1)}, steps=5, terminal_cost="10*x", start={"x": 0})
    assert run_out(ModelEnv(DRIFT, task), [1])[:4] == (5, -55, False, True)
    assert run_out(gymnasium.make("KRL/Spring-v0", max_episode_steps=250), [0])[::3] == (250, True)


@pytest.mark.parametrize(("fields", "total"), [({"termination_cost": "7*x"}, -3 - 21), ({}, -10)])
def test_termination_is_charged_for(fields, total):
    task = krl.Task(1, "1", actions={"u": [0, 1]}, steps=10, termination="x > 2.5", start={"x": 0}, **fields)
    assert run_out(ModelEnv(DRIFT, task), 1)[:4] == (3, total, True, False)


@pytest.mark.parametrize("cost", ["x**2", "1", "-1", "1000*exp(-x**2)", "(u - 1)**2"])
def test_diverging_never_pays_better_than_carrying_on(cost):
    model = krl.Model(krl.System(inputs=["u"], rates={"x": "u*x**2"}))
    env = ModelEnv(model, krl.Task(0.1, cost, {"u": (-1, 1)}, start={"x": 1}, steps=50))
    steps, total, terminated, truncated, info = run_out(env, [1])
    assert steps < 15 and terminated and not truncated and info["diverged"] and np.isfinite(env.state).all()
    assert math.isfinite(total) and total < min(run_out(env, [u])[1] for u in (0, -1))


def test_a_brief_push_later_in_the_episode_is_resolved():
    system = krl.System(inputs=["u"], rates={"x": "u + 100*exp(-((t - 2.03)/0.005)^2)"})
    env = ModelEnv(system, krl.Task(0.1, "x^2", {"u": (-1, 1)}, start={"x": 0}, steps=30))
    run_out(env, [0])
    assert env.state == pytest.approx([0.5 * math.sqrt(math.pi)], rel=1e-3)


def test_a_stiff_model_is_stepped_implicitly():
    system = krl.System(inputs=["u"], rates={"x": "v - x", "v": "1e7*(u - v)"})
    env = ModelEnv(system, krl.Task(0.1, "x^2", {"u": (-1, 1)}, start={"x": 0, "v": 0}, steps=10), normalize=False)
    run_out(env, [0.5])
    assert env.state == pytest.approx([0.5 * (1 - math.exp(-1)), 0.5], rel=1e-4)  # Ten periods, each within 1e-5.


def test_a_model_that_is_too_fast_to_step_is_refused():
    system = krl.System(inputs=["u"], rates={"x": "1e7*v", "v": "1e7*(u - x) + 1e3*v"})
    with pytest.raises(krl.KRLError, match="too fast"):
        ModelEnv(system, krl.Task(0.1, "x^2", {"u": (-1, 1)}))


def test_a_turn_changes_no_observation_or_reward():
    env = ModelEnv("pendulum", PLAIN)
    results = [(env.reset(options={"state": [q, 1]}), env.step([0.3]))[1] for q in (1, 1 + math.tau)]
    assert results[0][0] == pytest.approx(results[1][0]) and results[0][1] == pytest.approx(results[1][1])


def test_a_copy_carries_on_alike_and_apart():
    env = ModelEnv("pendulum", PLAIN.replace(noise={"q": 0.1}))
    env.reset(seed=0)
    twin = copy.deepcopy(env)
    assert (env.step([1])[0] == twin.step([1])[0]).all() and (env.reset()[0] == twin.reset()[0]).all()


def test_pictures_show_the_state_and_the_window_closes():
    from matplotlib import pyplot

    env = gymnasium.make("KRL/CartPole-v0", render_mode="rgb_array")
    first, again, other = ((env.reset(options={"state": [0, q, 0, 0]}), env.render())[1] for q in (0, 0, 1))
    assert first.dtype == np.uint8 and (first == again).all() and (first != other).any()
    before, human = len(pyplot.get_fignums()), gymnasium.make("KRL/CartPole-v0", render_mode="human")
    human.reset()
    assert len(pyplot.get_fignums()) == before + 1
    human.close()
    assert len(pyplot.get_fignums()) == before


def test_bad_input_is_refused_and_leaves_the_state_alone():
    env, discrete = ModelEnv("pendulum", PLAIN), ModelEnv(DRIFT, krl.Task(1, "1", actions={"u": [0, 1]}))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0])
    env.reset(), discrete.reset()
    state = env.state
    for call, message in [
        (lambda: env.step([np.nan]), "must be finite"),
        (lambda: env.step(np.array([np.inf], np.float32)), "must be finite"),
        (lambda: env.step([0, 0]), r"must have shape \(1,\)"),
        (lambda: env.step([[0]]), r"has shape \(1, 1\)"),
        (lambda: env.step("left"), "real numbers"),
        (lambda: discrete.step(2), "whole number from 0 to 1"),
        (lambda: discrete.step(0.5), "whole number from 0 to 1"),
        (lambda: discrete.step(np.nan), "whole number from 0 to 1"),
        (lambda: env.reset(options={"stat": [0, 0]}), "Did you mean 'state'"),
        (lambda: env.reset(options={"state": [0]}), "start state"),
        (lambda: ModelEnv("pendulum", PLAIN, "video"), "Unknown render_mode"),
        (
            lambda: ModelEnv("pendulum", PLAIN.replace(observations=["log(-1 - q**2)"])).reset(),
            "not finite at the start",
        ),
        (lambda: gymnasium.make("KRL/Spring-v0", effects="yes"), "effects must be"),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            call()
    assert (env.state == state).all()
