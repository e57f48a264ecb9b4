"""Plots of a rollout, and of its Poincaré section."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from krl_dynamics.analysis.poincare import Section
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.data.run import Run
from krl_dynamics.physics.system import System
from krl_dynamics.report import plots
from krl_dynamics.simulation.rollout import Rollout

_MOST_PANELS = 6
_MOST_ROWS = 8


def rollout_figure(
    path: Rollout, show: Sequence[str] = (), measured: Run | None = None, labels: Sequence[str] = ()
) -> Figure:
    """The motion, the inputs that act and any further formulas against time, with measurements where there are some.

    Args:
        labels: What to call each row of a batch.
    """
    track, system, show = Track.of(path), path.model.system, [show] if isinstance(show, str) else show
    names = [*system.coordinates, *system.velocities] if system.mechanical else list(system.state)
    if len(names) > _MOST_PANELS:
        names = list(system.coordinates or system.state)
    chain = names if len(names) > _MOST_PANELS else []
    acting = [name for i, name in enumerate(system.inputs) if track.held[..., i].any()]
    seen = list(measured.channels) if measured is not None else []
    names = list(dict.fromkeys([*names[len(chain) :], *seen[:_MOST_PANELS], *acting[:_MOST_PANELS], *show]))
    count = len(names) + 2 * bool(chain)
    heights = [2] * bool(chain) + [1] * len(names)
    figure, grid = plots.figure(
        len(heights), size=(9, 0.9 + 1.5 * count), sharex=True, squeeze=False, height_ratios=heights
    )
    axes = list(grid[:, 0])
    axes[-1].set_xlabel("time [s]")
    if chain:  # Too many for a panel each.
        ax = axes.pop(0)
        mesh = ax.pcolormesh(track.t, np.arange(len(chain)), track.x[0, :, : len(chain)].T, cmap="RdBu_r")
        ax.set_yticks([0, len(chain) - 1], [chain[0], chain[-1]])
        figure.colorbar(mesh, ax=ax, pad=0.01)
    for ax, name in zip(axes, names, strict=True):
        values = _values(track, name)
        if measured is not None and name in measured and name not in system.inputs:
            known = np.isfinite(measured[name])
            ax.plot(measured.t[known], measured[name][known], **plots.style("measured"))
        steps = "steps-post" if name in system.inputs and path.hold == "zero" else "default"
        for row, line in enumerate(values):
            label = (labels[row] if labels else "") or ("" if measured is None else "simulated")
            ax.plot(np.minimum(track.t, track.stop[row]), line, linewidth=1.1, drawstyle=steps, label=label[:40])
        ax.set_ylabel(name if len(name) < 20 else name[:18] + "…")
    if any(ax.get_legend_handles_labels()[1] for ax in axes):
        plots.legend(figure)
    return figure


def portrait_figure(path: Rollout, plane: Sequence[str]) -> Figure:
    """Two formulas against each other along a rollout, with a dot at each start."""
    track = Track.of(path)
    figure, ax = plots.figure(size=(5.5, 4.5))
    for x, y in zip(*(_values(track, name) for name in plane), strict=True):
        (line,) = ax.plot(x, y, linewidth=0.8)
        ax.plot(x[0], y[0], "o", color=line.get_color(), markersize=4)
    ax.set(xlabel=plane[0], ylabel=plane[1])
    return figure


def section_figure(section: Section, plane: Sequence[str] | None = None) -> Figure:
    """A section's points in the plane of two formulas, with a colour for each row. Angles are wrapped."""
    system = section.model.system
    plane = plane or usual_plane(system, section.surface)
    x, y = (section[f"wrap({name})" if name in system.angles else name].numpy() for name in plane)
    figure, ax = plots.figure(size=(6.5, 5.8))
    colors = np.array(plots.CYCLE)[section.row.numpy() % len(plots.CYCLE)]
    ax.scatter(x, y, s=np.clip(150 / math.sqrt(len(x) + 1), 1, 20), c=colors, linewidths=0)
    ax.set(xlabel=plane[0], ylabel=plane[1])
    ax.set_title(f"{len(x):,} crossings of {section.surface[:50]} = 0", fontsize=10)
    return figure


def usual_plane(system: System, surface: str = "0") -> tuple[str, str]:
    """A coordinate and its momentum, or two states; if possible, ones that a section's formula leaves free."""
    taken = names_in(parse_formula(surface))
    names = sorted(system.coordinates or system.state, key=lambda name: name in taken)
    if system.mechanical:
        return names[0], system.momenta[system.coordinates.index(names[0])]
    return names[0], names[1] if len(names) > 1 else f"{names[0]}_dot"


def _values(track: Track, formula: str) -> np.ndarray:
    values = track.values([track.model.equations.formula(formula, "the formula")])[:_MOST_ROWS, :, 0]
    ended = np.r_[-np.inf, track.t[:-1]] >= track.stop[:_MOST_ROWS, None]
    return np.where(ended, np.nan, values)
