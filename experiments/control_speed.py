"""How fast a model steps as a Gymnasium environment, beside Gymnasium's own pendulum."""

import time
from typing import Any

import gymnasium
import krl_envs
import numpy as np
import torch

import krl_dynamics as krl
from experiments.markdown import table
from experiments.registry import Row

TITLE = "Speed of the environments"
TIMED = True


def jobs(quick: bool) -> list[Row]:
    return [{"envs": count} for count in ((1, 8) if quick else (1, 1024))]


def run(job: Row, quick: bool) -> Row:
    model, count = krl.Model("pendulum", "force", hidden=(8,)), job["envs"]
    with torch.no_grad():  # The residual must not be zero, or its substeps would be too easy.
        model.residual.force.matrices[-1].copy_(torch.tensor(np.random.default_rng(0).normal(0, 0.3, (1, 8))))
    task = krl.load_task("pendulum")
    if count == 1:
        envs = {"ours": krl_envs.ModelEnv(model, task), "pendulum": gymnasium.make("Pendulum-v1").unwrapped}
    else:
        envs = {
            "ours": krl_envs.ModelVectorEnv(model, task, count),
            "pendulum": gymnasium.make_vec("Pendulum-v1", count, vectorization_mode="sync"),
            "ours_sync": gymnasium.vector.SyncVectorEnv([lambda: krl_envs.ModelEnv(model, task)] * count),
        }
    times: dict[str, list[float]] = {name: [] for name in envs}
    for _ in range(1 if quick else 5):  # Taking turns, so that a busy moment does not fall on one alone.
        for name, env in envs.items():
            # A batch of ours is timed across the ends of episodes; the others are too slow for that to matter.
            steps = 2 if quick else 2_000 if count == 1 else 402 if name == "ours" else 10
            times[name].append(_seconds_per_step(env, steps))
    return {name: 1e6 * float(np.median(values)) for name, values in times.items()}


def _seconds_per_step(env: Any, steps: int) -> float:
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.step(actions[0])
    started = time.thread_time()
    for action in actions:
        env.step(action)
    return (time.thread_time() - started) / steps


def render(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        single = row["envs"] == 1
        others = {"pendulum": "Pendulum-v1" if single else "`SyncVectorEnv` of Pendulum-v1"}
        others |= {} if single else {"ours_sync": "`SyncVectorEnv` of `ModelEnv`"}
        lines.append([row["envs"], "`ModelEnv`" if single else "`ModelVectorEnv`", row["ours"], ""])
        lines += [[row["envs"], label, row[key], f"{row[key] / row['ours']:.3g}×"] for key, label in others.items()]
    return (
        "A pendulum with an 8-unit residual, stepped by RK4 with the energy balance in `info`, on one core. "
        "Single environments are unwrapped. Each figure is the median processor time of five repeats.\n\n"
        + table(["environments", "class", "one `step` [µs]", "ours is faster by"], lines)
    )
