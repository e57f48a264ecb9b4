from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from krl_envs import ModelEnv, ModelVectorEnv

import krl_dynamics as krl

TASK = krl.load_task("pendulum").replace(
    steps=7, termination="abs(q_dot) > 2", noise={"q": 0.1, "q_dot": 0.2}, delay=1, randomize={"k": (5, 15)}
)


def assert_alike(ours, theirs, steps):
    """Returns how many terminations and truncations there were."""
    results, ends = [(ours.reset(seed=5), theirs.reset(seed=5))], np.zeros(2, int)
    ours.action_space.seed(0)
    for _ in range(steps):
        actions = ours.action_space.sample()
        results.append((ours.step(actions), theirs.step(actions)))
        ends += np.sum(results[-1][0][2:4], axis=1)
    mask = np.arange(ours.num_envs) % 2 == 0
    results.append((ours.reset(options={"reset_mask": mask}), theirs.reset(options={"reset_mask": mask})))
    for (*arrays, info), (*expected, expected_info) in results:
        for array, other in zip(arrays, expected, strict=True):
            assert array.dtype == other.dtype and array == pytest.approx(other, abs=1e-6)
        assert info.keys() == expected_info.keys()
        assert info["energy"][info["_energy"]] == pytest.approx(expected_info["energy"][expected_info["_energy"]])
    return ends


@pytest.mark.parametrize("count", [2, 19])
def test_it_matches_sync_vector_env_across_the_ends_of_episodes(count):
    sync = SyncVectorEnv([partial(ModelEnv, "pendulum", TASK)] * count)
    assert assert_alike(ModelVectorEnv("pendulum", TASK, count), sync, 40).all()


def test_make_vec_is_native_and_has_the_time_limit():
    ours, sync = (gymnasium.make_vec("KRL/Spring-v0", 3, mode, max_episode_steps=4) for mode in (None, "sync"))
    assert isinstance(ours, ModelVectorEnv) and assert_alike(ours, sync, 10)[1] == 6
    assert gymnasium.make_vec("KRL/Acrobot-v0", 3, effects=True).task.steps == 300


def test_discrete_actions_match_too():
    task = krl.Task(0.05, "q**2", actions={"u": [-1, 0, 2]}, steps=3)
    assert_alike(ModelVectorEnv("pendulum", task, 3), SyncVectorEnv([partial(ModelEnv, "pendulum", task)] * 3), 6)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_async_vector_env_works():
    ours, others = ModelVectorEnv("pendulum", TASK, 2), AsyncVectorEnv([partial(ModelEnv, "pendulum", TASK)] * 2)
    try:
        assert assert_alike(ours, others, 12).any()
    finally:
        others.close()


def test_a_row_that_diverges_leaves_the_others_alone():
    system = krl.System(inputs=["u"], rates={"x": "x**2 + u"})
    env = ModelVectorEnv(system, krl.Task(0.1, "x**2", {"u": (-1, 1)}, start={"x": -1}), 3)
    env.reset(options={"state": [[-1], [1e6], [-0.5]]})
    observations, rewards, terminated, _, info = env.step(np.zeros((3, 1)))
    assert terminated.tolist() == info["diverged"].tolist() == [False, True, False] and np.isfinite(rewards).all()
    assert observations[::2, 0] == pytest.approx([-1 / 1.1, -0.5 / 1.05], rel=1e-5)


def test_the_adapter_behaves_as_stable_baselines_own_vec_env_and_trains():
    sb3 = pytest.importorskip("stable_baselines3")
    from krl_envs.sb3 import SB3VecEnv

    ours = SB3VecEnv(ModelVectorEnv("pendulum", TASK, 4))
    theirs = sb3.common.env_util.make_vec_env(partial(ModelEnv, "pendulum", TASK), 4)
    ours.seed(1), theirs.seed(1)
    assert ours.reset() == pytest.approx(theirs.reset(), abs=1e-6)
    endings = set()
    for actions in np.random.default_rng(0).uniform(-1, 1, (20, 4, 1)):
        (*arrays, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        assert all(a == pytest.approx(b, abs=1e-5) for a, b in zip(arrays, expected, strict=True))
        for info, other in zip(infos, expected_infos, strict=True):
            assert info.keys() == other.keys() and info["TimeLimit.truncated"] == other["TimeLimit.truncated"]
            if "episode" in info:
                endings.add(info["TimeLimit.truncated"])
                assert info["terminal_observation"] == pytest.approx(other["terminal_observation"], abs=1e-6)
                assert info["episode"]["r"] == pytest.approx(other["episode"]["r"], abs=1e-5)
    assert endings == {False, True}
    assert sb3.A2C("MlpPolicy", ours, device="cpu").learn(60).ep_info_buffer
    with pytest.raises(krl.KRLError, match="one batch"):
        ours.set_attr("task", None, indices=[0])


def test_bad_input_is_refused():
    env = ModelVectorEnv("pendulum", TASK, 3)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros((3, 1)))
    env.reset()
    for call, message in [
        (lambda: env.step(np.zeros(3)), r"must have shape \(3, 1\)"),
        (lambda: env.step(np.array([[0], [np.nan], [0]])), "must be finite"),
        (lambda: env.reset(seed=[1, 2]), "2 seeds for 3"),
        (lambda: env.reset(options={"reset_mask": [1, 0]}), "reset_mask must"),
        (lambda: ModelVectorEnv("pendulum", TASK, 0), "num_envs must"),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "steps"), [({}, 230), ({"max_episode_steps": 3}, 3), ({"max_episode_steps": 250}, 250)]
)
def test_a_replaced_task_or_max_episode_steps_sets_the_length_and_the_costs_at_the_end(options, steps):
    task = krl.load_task("spring").replace(steps=230, terminal_cost="100*q**2", termination="abs(q) > 1.3")
    ours, sync = (gymnasium.make_vec("KRL/Spring-v0", 2, mode, task=task, **options) for mode in (None, "sync"))
    assert assert_alike(ours, sync, 260).any()
    assert ours.task.steps == gymnasium.make("KRL/Spring-v0", task=task, **options).spec.max_episode_steps == steps


def test_lists_of_pictures_match_gymnasium_s_own_collection():
    task = krl.load_task("spring").replace(steps=2)
    ours = ModelVectorEnv("spring", task, 1, "rgb_array_list")
    theirs = gymnasium.wrappers.RenderCollection(ModelEnv("spring", task, "rgb_array"))
    single = gymnasium.make("KRL/Spring-v0", task=task, render_mode="rgb_array_list")
    for env, action in ((ours, [[1.0]]), (theirs, [1.0]), (single, [1.0])):
        env.reset(seed=0)
        env.step(np.array(action, np.float32))
    expected = theirs.render()
    assert (
        len(expected) == 2 and np.array_equal(ours.render(), [expected]) and np.array_equal(single.render(), expected)
    )
    assert single.render() == []
    ours.step([[1.0]]), ours.step([[1.0]])  # The second starts a new episode, which drops the old one's pictures.
    assert len(ours.render()[0]) == 1


def test_the_adapter_takes_options_and_gives_attributes_copy_by_copy():
    sb3 = pytest.importorskip("stable_baselines3")
    from krl_envs.sb3 import SB3VecEnv

    results = []
    for env in (
        SB3VecEnv(ModelVectorEnv("pendulum", TASK, 3)),
        sb3.common.vec_env.DummyVecEnv([partial(ModelEnv, "pendulum", TASK)] * 3),
    ):
        env.seed(1)
        env.set_options([{}, {"state": [1.0, 0.5]}, {}])
        first = env.reset()
        ((again, _),) = env.env_method("reset", seed=7, indices=[2])
        stiffness = [values["k"] for values in env.get_attr("parameters", [0, 2])]
        results.append(np.concatenate([first.ravel(), again, *env.get_attr("state"), stiffness]))
        assert env.get_attr("state", 1)[0].tolist() == [1.0, 0.5] and env.get_attr("action_space")[0].shape == (1,)
    assert results[0] == pytest.approx(results[1], abs=1e-6)
