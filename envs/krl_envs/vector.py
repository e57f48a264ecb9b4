"""Many environments, stepped as one batch."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from krl_dynamics.base.errors import KRLError
from krl_dynamics.control.episodes import DIVERGED, REWARD, TERMINATED, TRUNCATED, Episodes
from krl_dynamics.control.problem import TaskSource
from krl_dynamics.storage.sources import open_model
from krl_envs.interface import UNLIMITED, Actions, ModelSource, lasting, observation_space, start_states
from krl_envs.rendering import RENDER_MODES, Renderer

MAX_ENVS = 1_000_000


class ModelVectorEnv(VectorEnv):
    """What `SyncVectorEnv` makes of `ModelEnv`s, to round-off, for the same seeds. It takes `ModelEnv`'s arguments.

    An episode that ends starts anew on the next step, which is then not a transition.
    `reset` takes the options "state", for all rows or for each, and "reset_mask".

    Args:
        max_episode_steps: In place of the task's number of steps; −1 for no time limit.
    """

    metadata = {"render_modes": RENDER_MODES, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        model: ModelSource,
        task: TaskSource,
        num_envs: int = 1,
        render_mode: str | None = None,
        *,
        normalize: bool = True,
        max_episode_steps: int | None = None,
        uncertainty: bool = False,
    ) -> None:
        if not isinstance(num_envs, int | np.integer) or not 1 <= num_envs <= MAX_ENVS:
            raise KRLError(f"num_envs must be a whole number from 1 to {MAX_ENVS:,}; got {num_envs!r}.")
        task = lasting(task, max_episode_steps)
        self._episodes = Episodes(open_model(model), task, num_envs, max_episode_steps != UNLIMITED, uncertainty)
        problem = self._episodes.problem
        self.model, self.task, self.num_envs, self.render_mode = problem.model, problem.task, num_envs, render_mode
        self._actions, self._renderer = Actions(problem, normalize, (num_envs,)), Renderer(self._episodes, render_mode)
        self.single_action_space, self.single_observation_space = self._actions.space, observation_space(problem)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.metadata = {**self.metadata, "render_fps": 1 / self.task.dt}
        self._seeded, self._ended = np.zeros(num_envs, bool), np.zeros(num_envs, bool)
        self._ready = False

    @property
    def state(self) -> np.ndarray:
        """The true states, shape (num_envs, state)."""
        return self._episodes.read("x")

    @property
    def parameters(self) -> list[dict[str, float]]:
        """Each episode's values of the parameters."""
        return self._episodes.parameters()

    def action_for(self, u: Any) -> Any:
        """The action of one environment that commands the input u, shape (input,), such as a controller gives."""
        return self._actions.action_for(u)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        x = start_states(self._episodes.problem, options, self.num_envs, "reset_mask")
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise KRLError(f"reset_mask must hold a boolean for each of the {self.num_envs} environments.")
        if seed is not None or not self._ready:
            self._seed(seed, mask)
        self._ended &= ~mask
        observations, results = self._episodes.start(mask, x)
        self._renderer.update(mask, stepped=False)
        return observations, self._report(results, mask)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._ready:
            raise gymnasium.error.ResetNeeded("Reset every environment before the first step.")
        observations, results = self._episodes.step(self._actions.commands(actions), self._ended.view(np.uint8))
        terminated, truncated = results[TERMINATED] > 0, results[TRUNCATED] > 0
        self._renderer.update(self._ended, stepped=True)
        self._ended = terminated | truncated
        return observations, results[REWARD], terminated, truncated, self._report(results, np.ones(self.num_envs, bool))

    def render(self) -> Any:
        return self._renderer.render()

    def close_extras(self, **_: Any) -> None:
        self._renderer.close()

    def _seed(self, seed: Any, mask: np.ndarray) -> None:
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(int(seed), int(seed) + self.num_envs)
        seeds = [None] * self.num_envs if seed is None else list(seed)
        if len(seeds) != self.num_envs:
            raise KRLError(f"There are {len(seeds)} seeds for {self.num_envs} environments. Give one, or one for each.")
        unseeded = [None if done else self.np_random for done in self._seeded]
        generators = [
            other if one is None else seeding.np_random(int(one))[0] for one, other in zip(seeds, unseeded, strict=True)
        ]
        self._episodes.seed([generator if chosen else None for generator, chosen in zip(generators, mask, strict=True)])
        self._seeded |= mask
        self._ready = bool(self._seeded.all())

    def _report(self, results: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
        info = dict(zip(self._episodes.reported, results[DIVERGED + 1 :], strict=True))
        info["diverged"] = results[DIVERGED] > 0
        return info | {f"_{name}": mask.copy() for name in info}
