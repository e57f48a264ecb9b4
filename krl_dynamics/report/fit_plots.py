"""A fit's pictures of the motion: the log, and the held-out predictions."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from krl_dynamics.fitting.data.record import Record, make_record
from krl_dynamics.fitting.result import Fit, HeldOut
from krl_dynamics.report import fit_words, plots

MOST_CHANNELS = 3
MOST_POINTS = 3000  # In one line.
SHOWN = 50.0  # The longest close view, in timescales: about eight swings.
SPARSE = 60  # Fewer samples than this are drawn as dots.
NAMES = {"formula": "formula", "network": "network alone", "hybrid": "hybrid"}


def shown_channels(fit: Fit) -> list[str]:
    """The measured channels; of many, those that are predicted worst."""
    channels = list(fit.scores["hybrid"] if fit.scores else fit.evidence.iterate.record.channels)
    if fit.scores and len(channels) > MOST_CHANNELS:
        channels.sort(key=fit_words.shares(fit, "hybrid").__getitem__, reverse=True)
    return channels[:MOST_CHANNELS]


def draw(ax: Axes, t: np.ndarray, values: np.ndarray, role: str, **changes: Any) -> None:
    """Draw a series in a role's style. A long one keeps each stretch's extremes, so it looks the same."""
    style: dict[str, Any] = plots.style(role) | {"label": NAMES.get(role, role)} | changes
    if np.isfinite(values).sum() < SPARSE:
        style |= {"marker": "o", "markersize": 7 if role == "measured" else 3}
    if len(t) > MOST_POINTS:
        cuts = np.linspace(0, len(t), MOST_POINTS // 2, endpoint=False).astype(int)
        extremes = [np.fmin.reduceat(values, cuts), np.fmax.reduceat(values, cuts)]
        t, values = np.repeat(np.fmin.reduceat(t, cuts), 2), np.column_stack(extremes).ravel()
    ax.plot(t, values, **style)


def log_figure(fit: Fit) -> Figure:
    """The whole log: its runs end to end, each input that varies, every other fold shaded, left-out data marked."""
    record, system = fit.evidence.iterate.record, fit.model.system
    raw = make_record(system, fit.runs, "zero", record.channels)
    clock = clock_of(record)
    acting = [i for i in range(len(system.inputs)) if record.varied[i]]
    series = {name: raw.y[:, record.channels.index(name)] for name in shown_channels(fit)}
    series |= {system.inputs[i]: record.inputs[:, 0, i] for i in acting}
    figure, grid = plots.figure(len(series), size=(9, 1.1 + 1.35 * len(series)), sharex=True, squeeze=False)
    spans = [] if fit.evidence.validation else _spans(fit, clock)
    for ax, (name, values) in zip(grid[:, 0], series.items(), strict=True):
        known = np.isfinite(values)
        breaks = np.flatnonzero(np.diff(record.run_of[known])) + 1
        t, line = np.insert(clock[known], breaks, clock[known][breaks]), np.insert(values[known], breaks, np.nan)
        draw(ax, t, line, "measured", linewidth=0.7, alpha=0.8)
        if spans:
            shade = {"color": plots.COLORS["hybrid"], "alpha": 0.16, "linewidth": 0, "label": "every other fold"}
            ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), **shade)
        if name in record.channels:
            dropped = np.flatnonzero(known & np.isnan(record.y[:, record.channels.index(name)]))
            dropped = dropped[:: 1 + len(dropped) // MOST_POINTS]
            if len(dropped):
                ax.plot(clock[dropped], values[dropped], ".", color=plots.CYCLE[4], markersize=4, label="left out")
        for start in clock[record.edges[1:-1]] if len(fit.runs) <= 50 else ():
            ax.axvline(start, color=plots.MUTED, linewidth=0.6, linestyle=":")
        ax.set_ylabel(fit_words.label(name, system, fit.runs))
        ax.margins(x=0.005)
    grid[-1, 0].set_xlabel("time [s]" + ", runs end to end" * (len(fit.runs) > 1))
    plots.legend(figure)
    return figure


def held_out_figure(fit: Fit) -> Figure:
    """For the second and the last fold: each channel as measured and as predicted, and the errors."""
    channels, views = shown_channels(fit), _views(fit)
    size, heights = (9, 0.9 + 3.2 * len(channels) ** 0.85), [5, 3] * len(channels)
    figure, grid = plots.figure(len(heights), len(views), size, sharex="col", squeeze=False, height_ratios=heights)
    for column, pieces in zip(grid.T, views, strict=True):
        for name, above, below in zip(channels, column[::2], column[1::2], strict=True):
            _compare(fit, pieces, name, above, below)
        which = "validation run" if fit.evidence.validation else "run"
        column[-1].set_xlabel("time [s]" + f" in {which} {pieces[0].run + 1}" * (len(fit.runs) > 1 or which != "run"))
    for name, above, below in zip(channels, grid[::2, 0], grid[1::2, 0], strict=True):
        above.set_ylabel(fit_words.label(name, fit.model.system, fit.runs))
        below.set_ylabel("error")
    plots.legend(figure)
    return figure


def _compare(fit: Fit, pieces: list[HeldOut], name: str, above: Axes, below: Axes) -> None:
    record = fit.evidence.iterate.record
    t, measured = _joined([piece.t for piece in pieces]), _joined([piece.measured[name] for piece in pieces])
    times = t[np.isfinite(measured)]
    if not len(times):
        return
    near = ~(t < min(times[-1] - SHOWN * fit.evidence.problem.estimator.timescale, times[-SPARSE:][0]))
    known = near & (np.isfinite(measured) | np.isnan(t))
    draw(above, t[known], measured[known], "measured")
    largest = 0.0
    for model in fit.shown:
        predicted = _joined([piece.predicted[model][name] for piece in pieces])
        error = (predicted - measured)[known]
        error = wrapped(error) if record.periodic[record.channels.index(name)] else error
        draw(above, t[near], predicted[near], model)
        draw(below, t[known], error, model)
        if model != "network":
            largest = np.fmax.reduce(np.abs(error), initial=largest)
    # A network that goes astray, or a run that blows up, must not flatten the rest.
    spread = record.spread[record.channels.index(name)]
    margin = min(2 * largest, 4 * spread) or spread
    _confine(above, measured[known], max(margin, 0.1 * float(np.ptp(measured[near & np.isfinite(measured)]))))
    _confine(below, np.zeros(1), margin)


def wrapped(angle: np.ndarray) -> np.ndarray:
    """The angle within [−π, π)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _confine(ax: Axes, values: np.ndarray, margin: float) -> None:
    low, high = ax.get_ylim()
    ax.set_ylim(max(low, np.nanmin(values) - margin), min(high, np.nanmax(values) + margin))


def clock_of(record: Record) -> np.ndarray:
    """The time of each sample, with each run following on from the one before."""
    return record.t[0] * (len(record.edges) == 2) + np.r_[0, np.cumsum(record.gaps[:-1])]


def _spans(fit: Fit, clock: np.ndarray) -> list[tuple[float, float]]:
    """The start and the length of each block of every other fold."""
    record, reduced = fit.evidence.iterate.record, fit.evidence.reduced.record
    shift = (clock[record.edges[:-1]] - record.t[record.edges[:-1]])[reduced.run_of]
    blocks = [pair for fold in fit.evidence.folds[1::2] for pair in fold.blocks.pairs()]
    return [(reduced.t[first] + shift[first], reduced.t[last - 1] - reduced.t[first]) for first, last in blocks]


def _views(fit: Fit) -> list[list[HeldOut]]:
    """The held-out stretches of two folds, each within one run. The first fold often lies beyond all the others."""
    edges = np.cumsum([0, *(len(fold.runs) for fold in fit.evidence.folds)])
    groups = [
        [piece for piece in fit.held_out[a:b] if piece.run == fit.held_out[b - 1].run] for a, b in pairwise(edges)
    ]
    return groups if len(groups) < 3 else [groups[1], groups[-1]]


def overview_figure(fit: Fit) -> Figure:
    """The held-out predictions, or the log if none of it could be held out."""
    return held_out_figure(fit) if fit.scores else log_figure(fit)


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    """End to end, with a NaN after each to lift the pen. Values too large to draw become NaN too."""
    values = np.concatenate([np.r_[piece, np.nan] for piece in pieces])
    return np.where(np.abs(values) < 1e100, values, np.nan)
