"""A picture of a system in one state, for animations and for the environments' `render`."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.base.graph import depends_on
from krl_dynamics.dynamics.model import Model
from krl_dynamics.report.plots import CYCLE, INK, MUTED, RULE

MAX_GAUGES = 12
_FINE = 3  # Pillow does not smooth edges, so a picture is drawn larger and reduced.


class Sketch:
    """Draws a system's `[drawing]`; one that has none gets a dial for each angle and a bar for each other variable.

    Args:
        x: Shape (samples, state). States that the view must cover; it widens if a later one falls outside.
        size: The picture's width and height in pixels.
        trail: For how many frames the path of the drawing's last point stays visible.
    """

    def __init__(self, model: Model, x: Any = None, size: int = 400, trail: int = 0) -> None:
        self.system, self.size, self._values = model.system, size, model.values
        self._names = (self.system.coordinates or self.system.state)[:MAX_GAUGES]
        texts = [text for points in self.system.drawing.values() for point in points for text in point] or self._names
        equations = model.equations
        nodes = [equations.formula(text, "the [drawing]") for text in texts]
        self._sources = equations.sources
        self._place, moving = evaluator(model, nodes), {equations.t, *equations.x, *equations.u}
        self._fixed = [not depends_on(nodes[i : i + 2], moving) for i in range(0, len(nodes), 2)]
        # Points share one view, while each bar has a scale of its own that takes in zero.
        self._low = np.full(2, np.inf) if self.system.drawing else np.zeros(len(texts))
        self._high = -self._low
        self._trail: deque[np.ndarray] = deque(maxlen=trail)
        self._font = ImageFont.truetype(
            f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", _FINE * max(size // 32, 6)
        )
        if x is not None:
            self.cover(x)

    def cover(self, x: Any, t: Any = 0.0, u: Any = None, parameters: Mapping[str, Any] | None = None) -> np.ndarray:
        """Widen the view to take in some states, and return the numbers that are drawn for each."""
        x = np.asarray(x, dtype=float).reshape(-1, len(self.system.state))
        inputs = np.broadcast_to(0.0 if u is None else u, (len(x), len(self.system.inputs)))
        theta = [np.broadcast_to(value, len(x)) for value in {**self._values, **(parameters or {})}.values()]
        values = self._place(np.column_stack([np.broadcast_to(t, len(x)), x, inputs[:, self._sources], *theta]))
        seen = np.where(np.isfinite(values), values, np.nan).reshape(-1, len(self._low))
        self._low, self._high = np.fmin.reduce(np.r_[[self._low], seen]), np.fmax.reduce(np.r_[[self._high], seen])
        return values

    def frame(self, x: Any, t: float = 0.0, u: Any = None, parameters: Mapping[str, Any] | None = None) -> np.ndarray:
        """One state as RGB bytes, shape (size, size, 3). Nothing is drawn of a state that is not finite."""
        (values,) = self.cover(x, t, u, parameters)
        image = Image.new("RGB", (_FINE * self.size,) * 2, "white")
        pen = ImageDraw.Draw(image)
        if np.isfinite(values).all():
            (self._mechanism if self.system.drawing else self._gauges)(pen, values)
        pen.text((self._font.size,) * 2, f"t = {t:.2f} s" if abs(t) < 1e4 else f"t = {t:.0f} s", MUTED, self._font)
        return np.array(image.reduce(_FINE))

    def _mechanism(self, pen: ImageDraw.ImageDraw, values: np.ndarray) -> None:
        side = _FINE * self.size
        zoom = 0.82 * side / ((self._high - self._low).max() or 1)

        def pixels(points: Any) -> list[tuple[float, float]]:
            return list(map(tuple, (side / 2 + zoom * (points - (self._low + self._high) / 2) * [1, -1]).tolist()))

        points = values.reshape(-1, 2)
        self._trail.append(points[-1])
        if len(self._trail) > 1:
            pen.line(pixels(np.array(self._trail)), "#b9d2ee", _FINE * 2, joint="curve")
        spots, radius = pixels(points), side / max(40, min(2.5 * len(points), 160))
        own = slice(0, 0)
        for part in self.system.drawing.values():
            own = slice(own.stop, own.stop + len(part))
            if len(part) > 3 and part[0] == part[-1]:
                pen.polygon(spots[own], RULE, MUTED, _FINE)
            else:
                _rods(pen, spots[own], radius, self._fixed[own])

    def _gauges(self, pen: ImageDraw.ImageDraw, values: np.ndarray) -> None:
        side, count = _FINE * self.size, len(values)
        columns = count if count < 4 else math.ceil(math.sqrt(count))
        width, height = side / columns, 0.9 * side / math.ceil(count / columns)
        for i, (name, value) in enumerate(zip(self._names, values, strict=True)):
            x, y = (i % columns + 0.5) * width, 0.07 * side + (i // columns + 0.5) * height
            reach = 0.42 * height - self._font.size
            if name in self.system.angles:
                reach = min(reach, 0.4 * width)
                pen.ellipse((x - reach, y - reach, x + reach, y + reach), outline=RULE, width=_FINE)
                _rods(
                    pen, [(x, y), (x + reach * math.sin(value), y + reach * math.cos(value))], reach / 14, [True, False]
                )
            else:
                shares = (np.sort([0, value]) - self._low[i]) / (self._high[i] - self._low[i] or 1)
                bottom, top = y + reach * (1 - 2 * shares)
                pen.rectangle((x - width / 5, top, x + width / 5, bottom), CYCLE[i % len(CYCLE)])
                pen.rectangle((x - width / 5, y - reach, x + width / 5, y + reach), outline=MUTED, width=_FINE)
            pen.text((x, y + reach + 1.4 * self._font.size), f"{name[:12]} {value:.3g}", INK, self._font, "mm")


def _rods(pen: ImageDraw.ImageDraw, spots: list[tuple[float, float]], radius: float, fixed: Sequence[bool]) -> None:
    pen.line(spots, INK, max(_FINE, round(radius / 3)), joint="curve")
    for (x, y), pivot in zip(spots, fixed, strict=True):
        r = 0.6 * radius if pivot else radius
        pen.ellipse((x - r, y - r, x + r, y + r), INK if pivot else CYCLE[0])
