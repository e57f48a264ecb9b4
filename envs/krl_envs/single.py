"""One Gymnasium environment from a model and a task."""

from typing import Any

import gymnasium
import numpy as np

from krl_dynamics.control.episodes import Episodes
from krl_dynamics.control.problem import TaskSource
from krl_dynamics.storage.sources import open_model
from krl_envs.interface import Actions, ModelSource, observation_space, start_states
from krl_envs.rendering import RENDER_MODES, Renderer

_CARRY_ON = np.zeros(1, np.uint8)


class ModelEnv(gymnasium.Env[np.ndarray, Any]):
    """The reward is minus the task's cost. `info` holds the energy balance since the reset, and "diverged".

    `reset(options={"state": x})` starts from a state of your own.

    Args:
        model: A model or a fit, the path of a model file or a system file, or a built-in system's name.
        task: A `Task`, the path of a task file, or a built-in task's name.
        normalize: Whether a continuous action of ±1 stands for an input's limits. If not, the action is the input.
        time_limit: Whether the task's number of steps truncates. Turn it off under a `TimeLimit` wrapper.
        uncertainty: For a fitted model: draw each episode's parameters from the fit's posterior, and add the process
            and sensor noise that it found. What the task says comes first.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        model: ModelSource,
        task: TaskSource,
        render_mode: str | None = None,
        *,
        normalize: bool = True,
        time_limit: bool = True,
        uncertainty: bool = False,
    ) -> None:
        self._episodes = Episodes(open_model(model), task, 1, time_limit, uncertainty)
        problem = self._episodes.problem
        self.model, self.task, self.normalize, self.render_mode = problem.model, problem.task, normalize, render_mode
        self._actions, self._renderer = Actions(problem, normalize, ()), Renderer(self._episodes, render_mode)
        self.action_space, self.observation_space = self._actions.space, observation_space(problem)
        self.metadata = {**self.metadata, "render_fps": 1 / self.task.dt}
        self._generator: np.random.Generator | None = None  # The one that the random stream came from.

    @property
    def state(self) -> np.ndarray:
        """The true state, shape (state,), as a controller takes it."""
        return self._episodes.read("x")[0]

    @property
    def parameters(self) -> dict[str, float]:
        """This episode's values of the parameters."""
        return self._episodes.parameters()[0]

    def action_for(self, u: Any) -> Any:
        """The action that commands the input u, shape (input,), such as a controller gives."""
        return self._actions.action_for(u)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        x = start_states(self._episodes.problem, options, 1)
        super().reset(seed=seed)
        if self._generator is not self.np_random:
            self._generator = self.np_random
            self._episodes.seed([self._generator])
        observation, _, _, _, info = self._report(*self._episodes.start(x=x), stepped=False)
        return observation, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._generator is None:
            raise gymnasium.error.ResetNeeded("Call reset before the first step.")
        return self._report(*self._episodes.step(self._actions.commands(action), _CARRY_ON), stepped=True)

    def render(self) -> Any:
        pictures = self._renderer.render()
        return pictures and pictures[0]

    def close(self) -> None:
        self._renderer.close()

    def _report(
        self, observations: np.ndarray, results: np.ndarray, stepped: bool
    ) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated, diverged, *reported = results.ravel().tolist()
        info: dict[str, Any] = dict(zip(self._episodes.reported, reported, strict=True))
        info["diverged"] = diverged > 0
        if self.render_mode:
            self._renderer.update([not stepped], stepped)
        return observations[0], reward, terminated > 0, truncated > 0, info
