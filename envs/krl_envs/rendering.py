"""Pictures of an environment, as arrays or in a window."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from krl_dynamics.base.errors import check_choice
from krl_dynamics.control.episodes import Episodes

RENDER_MODES = ["human", "rgb_array", "rgb_array_list"]


class Renderer:
    """Draws on first use, so that an environment which never renders never loads the plotting code."""

    def __init__(self, episodes: Episodes, mode: str | None) -> None:
        if mode is not None:
            check_choice("render_mode", mode, RENDER_MODES)
        self.episodes, self.mode = episodes, mode
        self._sketch: Any = None
        self._image: Any = None
        self._collected: list[list[np.ndarray]] = [[] for _ in range(episodes.rows if mode == "rgb_array_list" else 0)]

    def update(self, started: Sequence[bool] | np.ndarray, stepped: bool) -> None:
        """Follow a step of every episode, or a reset of some. `started` marks those that began anew."""
        if self.mode == "human":
            self.show()
        elif self._collected:
            for frames, frame, fresh in zip(self._collected, self.frames(), started, strict=True):
                if fresh:
                    frames.clear()
                if fresh or stepped:
                    frames.append(frame)

    def render(self) -> tuple[Any, ...] | None:
        """For each episode, its picture, or its pictures since the last call. A window or no mode gives None."""
        if self.mode == "rgb_array_list":
            collected, self._collected = self._collected, [[] for _ in self._collected]
            return tuple(collected)
        if self.mode == "human":
            self.show()
        return tuple(self.frames()) if self.mode == "rgb_array" else None

    def frames(self, most: int | None = None) -> list[np.ndarray]:
        """A picture of each episode, or of the first few: (height, width, 3) uint8."""
        from krl_dynamics.report.sketch import Sketch

        episodes, problem = self.episodes, self.episodes.problem
        self._sketch = self._sketch or Sketch(problem.model, episodes.probe.x[:: len(episodes.probe.x) // 64 + 1])
        rows = zip(*(episodes.read(group)[:most] for group in ("x", "count", "u", "theta")), strict=True)
        return [
            self._sketch.frame(x, count * problem.task.dt, u, dict(zip(problem.system.parameters, theta, strict=True)))
            for x, (count,), u, theta in rows
        ]

    def show(self) -> None:
        """Show the first episode in a Matplotlib window, and wait one control period."""
        from matplotlib import pyplot

        (frame,) = self.frames(1)
        if self._image is None:
            figure = pyplot.figure(figsize=(4, 4))
            axes = figure.add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            self._image = axes.imshow(frame)
            if figure.canvas.required_interactive_framework:
                figure.show()
        self._image.set_data(frame)
        canvas = self._image.figure.canvas
        if canvas.required_interactive_framework:  # Without a display there is no window, and nothing to wait for.
            canvas.draw_idle()
            canvas.start_event_loop(self.episodes.problem.task.dt)

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._image is not None:
            from matplotlib import pyplot

            pyplot.close(self._image.figure)
            self._image = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Renderer, (self.episodes, self.mode)
