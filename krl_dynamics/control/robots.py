"""What a Gymnasium environment says about itself: its period, its limits and, in MuJoCo, its robot and sensors."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from krl_dynamics.base.errors import KRLError
from krl_dynamics.control.task import Task
from krl_dynamics.physics.system import System

GLANCES = 4  # Resets, each followed by a step, on which an observation must equal a joint's value.


def make_environment(name: str, **options: Any) -> gymnasium.Env[Any, Any]:
    """The environment with that id."""
    try:
        # Gymnasium imports the module before a colon, which registers our own environments.
        return gymnasium.make(f"krl_envs:{name}" if name.startswith("KRL/") else name, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise KRLError(f"Cannot make the environment {name!r}: {error}") from None


def robot_file(env: gymnasium.Env[Any, Any]) -> str:
    """The path of a MuJoCo environment's MJCF file."""
    path = getattr(env.unwrapped, "fullpath", None)
    if not isinstance(path, str):
        raise KRLError("The environment has no robot file, as a MuJoCo environment does. Give a system.")
    return path


def task_for(env: gymnasium.Env[Any, Any], system: System, cost: str) -> Task:
    """A task with that cost, and the environment's own period, limits and length."""
    dt, space = getattr(env.unwrapped, "dt", None), env.action_space
    if dt is None or not isinstance(space, spaces.Box) or space.low.size != len(system.inputs):
        raise KRLError(
            f"A cost alone will do for an environment that has a dt, and a Box of actions for {list(system.inputs)}. "
            "For this one, give a Task."
        )
    limits = dict(
        zip(system.inputs, zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True), strict=True)
    )
    return Task(dt, cost, limits, steps=getattr(env.spec, "max_episode_steps", None))


def observed_joints(env: gymnasium.Env[Any, Any], system: System) -> dict[str, str]:
    """The formula in obs[0], obs[1] and so on of each coordinate and velocity that a MuJoCo environment shows.

    The simulator's state is read only here, to recognise the entries. An angle may appear as its cosine and sine.
    """
    data = getattr(env.unwrapped, "data", None)
    if not len(getattr(data, "qpos", ())) == len(getattr(data, "qvel", ())) == len(system.coordinates) > 0:
        return {}
    assert data is not None and isinstance(env.action_space, spaces.Box)
    rows = []
    for seed in range(GLANCES):
        env.reset(seed=2**31 + seed)
        observation = spaces.flatten(env.observation_space, env.step(0 * env.action_space.sample())[0])
        rows.append((np.asarray(observation), data.qpos.copy(), data.qvel.copy()))
    seen, positions, velocities = (np.array(column).T for column in zip(*rows, strict=True))

    def entry(values: np.ndarray) -> str | None:
        matches = np.flatnonzero(np.isclose(seen, values, rtol=1e-6, atol=0).all(1))
        return f"obs[{matches[0]}]" if len(matches) and np.ptp(values) else None

    found = {}
    for name, values in zip((*system.coordinates, *system.velocities), (*positions, *velocities), strict=True):
        plain, sine, cosine = entry(values), entry(np.sin(values)), entry(np.cos(values))
        if formula := plain or (sine and cosine and f"atan2({sine}, {cosine})"):
            found[name] = formula
    return found
