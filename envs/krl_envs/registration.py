"""Giving a model and a task a name in Gymnasium's registry."""

from typing import Any

import gymnasium

from krl_dynamics.control.problem import TaskSource
from krl_dynamics.control.tasks import load_task
from krl_envs.interface import ModelSource
from krl_envs.single import ModelEnv


def register(env_id: str, model: ModelSource, task: TaskSource, **options: Any) -> None:
    """Let `gymnasium.make` and `gymnasium.make_vec` build this environment. `options` go to its class."""
    load_task(task)  # A fault shows now, rather than at first use.
    register_makers(env_id, f"{__name__}:make", "krl_envs:ModelVectorEnv", task, model=model, **options)


def register_makers(env_id: str, single: str, vector: str, task: TaskSource, **options: Any) -> None:
    """Register two entry points. The registry holds no time limit, which would also cut short another task."""
    gymnasium.register(env_id, single, vector_entry_point=vector, kwargs={"task": task, **options})


def make(**options: Any) -> gymnasium.Env[Any, Any]:
    """An environment under a `TimeLimit` of its task's steps, so that its `spec` gives the episode's length."""
    env = ModelEnv(**options, time_limit=False)
    return gymnasium.wrappers.TimeLimit(env, env.task.steps)
