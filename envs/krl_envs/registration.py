"""Giving a model and a task a name in Gymnasium's registry."""

from typing import Any

import gymnasium

from krl_dynamics.control.problem import TaskSource
from krl_dynamics.control.tasks import load_task
from krl_envs.interface import ModelSource
from krl_envs.single import ModelEnv


def register(env_id: str, model: ModelSource, task: TaskSource, **options: Any) -> None:
    """Let `gymnasium.make` and `gymnasium.make_vec` build this environment. `options` go to its class."""
    register_makers(env_id, f"{__name__}:make", "krl_envs:ModelVectorEnv", task, model=model, **options)


def register_makers(env_id: str, single: str, vector: str, task: TaskSource, **options: Any) -> None:
    """Register two entry points, with the task's number of steps as the time limit."""
    steps = load_task(task).steps
    arguments = {"task": task, **options}
    gymnasium.register(env_id, single, vector_entry_point=vector, max_episode_steps=steps, kwargs=arguments)


def make(**options: Any) -> ModelEnv:
    """An environment that leaves the time limit to Gymnasium's wrapper, so that `max_episode_steps` can change it."""
    return ModelEnv(**options, time_limit=False)
