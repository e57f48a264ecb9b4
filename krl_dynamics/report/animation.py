"""A rollout as an animated GIF: the mechanism beside its traces."""

import io
import os
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from krl_dynamics.analysis.retrace import Retrace
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.files import write_file
from krl_dynamics.report import plots
from krl_dynamics.report.sketch import Sketch
from krl_dynamics.simulation.request import checked_positive
from krl_dynamics.simulation.rollout import Rollout

FRAMES_PER_SECOND = 25
MAX_SECONDS = 60
_SIDE = 400  # [pixels]
_TRACES = 6


def animate(path: Rollout, file: "str | os.PathLike[str]", speed: float | None = None, row: int = 0) -> None:
    """Write one trajectory as a GIF. Frames between the output times come from the equations.

    Args:
        speed: Simulated seconds in each second of play. By default real time, fitted into 2 to 20 s.
        row: The trajectory's position in the flattened batch.
    """
    if not os.fspath(file).lower().endswith(".gif"):
        raise KRLError(f"An animation is a GIF. Give {file} the ending .gif.")
    write_file(os.fspath(file), gif(path, speed, row))


def gif(path: Rollout, speed: float | None = None, row: int = 0) -> bytes:
    """The file that `animate` writes."""
    track = Track.of(path)
    if not isinstance(row, int | np.integer) or not 0 <= row < len(track.x):
        raise KRLError(f"The rollout has {len(track.x)} rows, and no row {row!r}. Count from 0.")
    sound = track.t[np.isfinite(track.x[row]).all(-1)]
    span = min(sound[-1], track.stop[row]) - track.t[0] if len(sound) else 0
    if not span:
        raise KRLError("There is nothing to animate. Roll out at least two times, from a start that does not fail.")
    seconds = np.clip(span, 2, 20) if speed is None else span / checked_positive("speed", speed)
    if seconds > MAX_SECONDS:
        raise KRLError(
            f"The animation would play for {seconds:.3g} s, and the limit is {MAX_SECONDS} s. "
            f"Raise the speed above {span / MAX_SECONDS:.3g}, or simulate a shorter time."
        )
    times = track.t[0] + np.linspace(0, span, 1 + max(1, round(seconds * FRAMES_PER_SECOND)))
    frames, buffer = _frames(track, row, times), io.BytesIO()
    next(frames).save(
        buffer, "GIF", save_all=True, append_images=frames, duration=1000 // FRAMES_PER_SECOND, loop=0, optimize=False
    )
    return buffer.getvalue()


def _frames(track: Track, row: int, times: np.ndarray) -> Iterator[Image.Image]:
    system, n = track.model.system, track.x.shape[-1]
    x = Retrace(track).states_at(row, times)
    index = np.searchsorted(track.t, times, side="right") - 1
    u = track.arguments(np.full(len(x), row), index, times, x)[:, 1 + n : 1 + n + len(system.inputs)]
    parameters = dict(zip(system.parameters, track.theta[row], strict=True))
    sketch = Sketch(track.model, size=_SIDE, trail=FRAMES_PER_SECOND)
    sketch.cover(x, times, u, parameters)

    # The traces are drawn once; only a cursor moves over them.
    figure, axes = plots.figure(size=(_SIDE / 100,) * 2)
    figure.set_dpi(100)
    shown = track.t <= times[-1]
    order = np.argsort(np.r_[track.t[shown], times])
    states = np.r_[track.x[row, shown], x][order]
    names = system.coordinates or system.state
    for i in np.unique(np.linspace(0, len(names) - 1, _TRACES).round().astype(int)):
        axes.plot(np.r_[track.t[shown], times][order], states[:, i], linewidth=1.2, label=names[i])
    axes.set(xlabel="time [s]", xlim=times[[0, -1]])
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    backdrop = Image.new("RGB", (2 * _SIDE, _SIDE))
    backdrop.paste(Image.open(io.BytesIO(plots.png(figure, dpi=100))), (_SIDE, 0))
    left, bottom, right, top = axes.bbox.extents

    palette = None
    for t, state, inputs, cursor in zip(times, x, u, _SIDE + np.linspace(left, right, len(x)), strict=True):
        image = backdrop.copy()
        image.paste(Image.fromarray(sketch.frame(state, t, inputs, parameters)))
        ImageDraw.Draw(image).line([(cursor, _SIDE - top), (cursor, _SIDE - bottom)], plots.INK)
        palette = palette or image.quantize(255, Image.Quantize.MAXCOVERAGE)  # One palette, so that nothing flickers.
        yield image.quantize(palette=palette, dither=Image.Dither.NONE)
