"""Giving a model and a task a name in Gymnasium's registry."""

import traceback
from typing import Any

import gymnasium

from krl_dynamics.control.problem import TaskSource
from krl_dynamics.control.tasks import load_task
from krl_envs.interface import ModelSource, lasting
from krl_envs.single import ModelEnv


def register(env_id: str, model: ModelSource, task: TaskSource, **options: Any) -> None:
    """Let `gymnasium.make` and `gymnasium.make_vec` build this environment. `options` go to its class."""
    load_task(task)  # A fault shows now, rather than at first use.
    register_makers(env_id, f"{__name__}:make", "krl_envs:ModelVectorEnv", task, model=model, **options)


def register_makers(env_id: str, single: str, vector: str, task: TaskSource, **options: Any) -> None:
    """Register two entry points. The registry holds no time limit, which would also cut short another task."""
    gymnasium.register(env_id, single, vector_entry_point=vector, kwargs={"task": task, **options})


def make(task: TaskSource, **options: Any) -> gymnasium.Env[Any, Any]:
    """An environment whose episodes last as long as the task says, unless `max_episode_steps` says otherwise."""
    # `gymnasium.make` passes on every keyword but this one, so it is read from that call. Nothing public will do: a
    # limit in the registry would cut a longer task short, a limit in here could not be lengthened by the keyword, and
    # `make_vec` refuses a spec with additional wrappers.
    callers = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code is gymnasium.make.__code__)
    steps = next((frame.f_locals["max_episode_steps"] for frame in callers), None)
    env = ModelEnv(task=lasting(task, steps), **options, time_limit=False)
    return gymnasium.wrappers.TimeLimit(env, env.task.steps) if steps is None else env
