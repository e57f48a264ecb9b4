"""A fit's pictures of the motion: the log, the held-out predictions and the phase portrait."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from krl_dynamics.fitting.attribution import typical_samples
from krl_dynamics.fitting.record import Record, make_record
from krl_dynamics.fitting.result import Fit, HeldOut
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.report import fit_words, plots

MOST_CHANNELS = 3
MOST_POINTS = 3000  # In one line.
SHOWN = 50.0  # The longest close view, in timescales: about eight swings.
SPARSE = 60  # Fewer samples than this are drawn as dots.
NAMES = {"formula": "formula", "network": "network alone", "hybrid": "hybrid"}


def shown_channels(fit: Fit) -> list[str]:
    """The measured channels; of many, those that are predicted worst."""
    channels = list(fit.scores["hybrid"] if fit.scores else fit.evidence.trial.record.channels)
    if fit.scores and len(channels) > MOST_CHANNELS:
        channels.sort(key=fit_words.shares(fit, "hybrid").__getitem__, reverse=True)
    return channels[:MOST_CHANNELS]


def draw(ax: Axes, t: np.ndarray, values: np.ndarray, role: str, **changes: object) -> None:
    """Draw a series in a role's style. A long one keeps each stretch's extremes, so it looks the same."""
    style = plots.style(role) | {"label": NAMES.get(role, role)} | changes
    if np.isfinite(values).sum() < SPARSE:
        style |= {"marker": "o", "markersize": 7 if role == "measured" else 3}
    if len(t) > MOST_POINTS:
        cuts = np.linspace(0, len(t), MOST_POINTS // 2, endpoint=False).astype(int)
        extremes = [np.fmin.reduceat(values, cuts), np.fmax.reduceat(values, cuts)]
        t, values = np.repeat(np.fmin.reduceat(t, cuts), 2), np.column_stack(extremes).ravel()
    ax.plot(t, values, **style)


def log_figure(fit: Fit) -> Figure:
    """The whole log, with its runs end to end, the held-out stretches shaded and what was left out marked."""
    record, system = fit.evidence.trial.record, fit.model.system
    raw = make_record(system, fit.runs, "zero", record.channels)
    clock = _clock(record)
    acting = [i for i in range(len(system.inputs)) if np.ptp(record.inputs[:, 0, i])][:1]
    series = {name: raw.y[:, record.channels.index(name)] for name in shown_channels(fit)}
    series |= {system.inputs[i]: record.inputs[:, 0, i] for i in acting}
    figure, grid = plots.figure(len(series), size=(9, 1.1 + 1.35 * len(series)), sharex=True, squeeze=False)
    exam = None if fit.evidence.validated else fit.evidence.exam
    spans = [] if exam is None else _spans(clock, exam)
    for ax, (name, values) in zip(grid[:, 0], series.items(), strict=True):
        known = np.isfinite(values)
        breaks = np.flatnonzero(np.diff(record.run_of[known])) + 1
        t, line = np.insert(clock[known], breaks, clock[known][breaks]), np.insert(values[known], breaks, np.nan)
        draw(ax, t, line, "measured", linewidth=0.7, alpha=0.8)
        if spans:
            shade = {"color": plots.COLORS["hybrid"], "alpha": 0.16, "linewidth": 0, "label": "held out"}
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
    """For the first and the last held-out block: each channel as measured and as predicted, and the errors."""
    channels, views, record = shown_channels(fit), _views(fit), fit.evidence.trial.record
    size, heights = (9, 0.9 + 3.2 * len(channels) ** 0.85), [5, 3] * len(channels)
    figure, grid = plots.figure(len(heights), len(views), size, sharex="col", squeeze=False, height_ratios=heights)
    for column, pieces in zip(grid.T, views, strict=True):
        end = pieces[-1].t[-1]
        start = min(end - SHOWN * fit.evidence.ladder.timescale, pieces[-1].t[-SPARSE:][0])
        t = _joined([piece.t for piece in pieces])
        near = ~(t < start)
        for name, above, below in zip(channels, column[::2], column[1::2], strict=True):
            measured = _joined([piece.measured[name] for piece in pieces])
            known = near & (np.isfinite(measured) | np.isnan(t))
            draw(above, t[known], measured[known], "measured")
            reach = record.spread[record.channels.index(name)]
            for model in fit_words.models(fit):
                predicted = _joined([piece.predicted[model][name] for piece in pieces])
                if record.periodic[record.channels.index(name)]:
                    error = wrapped(predicted - measured)
                else:
                    error = predicted - measured
                draw(above, t[near], predicted[near], model)
                draw(below, t[known], error[known], model)
            confine(above, measured[known], 2 * reach)
            confine(below, np.zeros(1), 4 * reach)
            if above is grid[2 * channels.index(name), 0]:
                above.set_ylabel(fit_words.label(name, fit.model.system, fit.runs))
                below.set_ylabel("error")
        which = "validation run" if fit.evidence.validated else "run"
        column[-1].set_xlabel("time [s]" + f" in {which} {pieces[0].run + 1}" * (len(fit.runs) > 1 or which != "run"))
    plots.legend(figure)
    return figure


def wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def confine(ax: Axes, values: np.ndarray, margin: float) -> None:
    """Keep the vertical range within a margin of some values, so that a run which blows up cannot flatten the rest."""
    if np.isfinite(values).any():
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, np.nanmin(values) - margin), min(high, np.nanmax(values) + margin))


def portrait_figure(fit: Fit) -> Figure:
    """The fitted states over the whole log, and free runs over the longest held-out stretch."""
    evidence, system = fit.evidence, fit.model.system
    trial, exam, plane = evidence.trial, evidence.exam, _plane(fit)
    figure, grid = plots.figure(1, 1 + bool(exam), (9 if exam else 5.5, 4), squeeze=False)
    samples = typical_samples(trial, 4 * MOST_POINTS)
    x, y = _in_plane(trial, plane, samples, trial.points[samples])
    turning = plane[0] in system.angles and np.ptp(x) > 4 * np.pi
    size = float(np.clip(150 / len(x) ** 0.5, 2, 25))
    dots = grid[0, 0].scatter(wrapped(x) if turning else x, y, size, _clock(trial.record)[samples], linewidths=0)
    figure.colorbar(dots, ax=grid[0, 0], label="time [s]", pad=0.02, aspect=30).outline.set_visible(False)
    grid[0, 0].set_title("the whole log", fontsize=10)
    if exam:
        i, ax = int(exam.scored.sizes.argmax()), grid[0, 1]
        one = Exam(exam.smoother, exam.windows[[i]], exam.split[[i]], exam.timescale)
        samples, record = one.windows.samples(), exam.smoother.record
        near = np.flatnonzero(record.t[samples] <= record.t[one.split[0]] + 2 * SHOWN * exam.timescale)
        near = near[:: 1 + len(near) // MOST_POINTS]
        if set(plane) <= set(record.channels):
            seen = record.y[samples[near]][:, [record.channels.index(name) for name in plane]]
            ax.plot(*seen.T, ".", color=plots.INK, alpha=0.4, markersize=4, label="measured")
        for model in ("formula", "hybrid")[: 1 + (fit.structure != "none")]:
            own = evidence.scored[model]
            points = own.simulate(one.windows, one.starts(own)).seen[near, -own.states :]
            ax.plot(*_in_plane(own, plane, samples[near], points), **plots.style(model) | {"linewidth": 1.0})
        ax.set_title("a held-out free run", fontsize=10)
        plots.legend(figure)
    for ax in grid[0]:
        ax.set_xlabel(fit_words.label(plane[0], system, fit.runs))
        ax.set_ylabel(fit_words.label(plane[1], system, fit.runs))
    return figure


def _plane(fit: Fit) -> tuple[str, str]:
    """A coordinate and its velocity, or two states; measured ones if possible."""
    system, channels = fit.model.system, fit.evidence.trial.record.channels
    first, *others = sorted(system.coordinates or system.state, key=lambda name: name not in channels)
    return first, others[0] if others and not system.mechanical else f"{first}_dot"


def _in_plane(trial: Trial, plane: tuple[str, str], samples: np.ndarray, points: np.ndarray) -> np.ndarray:
    nodes = [trial.model.equations.signal(name) for name in plane]
    values = trial.evaluate(nodes, samples, trial.states_at(samples, points)).T
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _clock(record: Record) -> np.ndarray:
    """The time of each sample, with each run following on from the one before."""
    return record.t[0] * (len(record.edges) == 2) + np.r_[0, np.cumsum(record.gaps[:-1])]


def _spans(clock: np.ndarray, exam: Exam) -> list[tuple[float, float]]:
    """Each scored stretch's start and length, reaching halfway to the samples on either side."""
    edges = np.r_[clock[0], (clock[:-1] + clock[1:]) / 2, clock[-1]]
    return [(edges[first], edges[last] - edges[first]) for first, last in exam.scored.pairs()]


def _views(fit: Fit) -> list[list[HeldOut]]:
    """The first and the last group of held-out stretches that follow each other directly."""
    assert fit.evidence.exam is not None
    windows, measured = fit.evidence.exam.scored, fit.evidence.exam.smoother.record.measured
    apart = np.searchsorted(measured, windows.first[1:]) > np.searchsorted(measured, windows.last[:-1])
    apart |= np.diff([piece.run for piece in fit.held_out]) > 0
    groups = [list(fit.held_out[a:b]) for a, b in pairwise([0, *(np.flatnonzero(apart) + 1), len(windows)])]
    return groups if len(groups) < 2 else [groups[0], groups[-1]]


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    """End to end, with a NaN after each to lift the pen. Values too large to draw become NaN too."""
    values = np.concatenate([np.r_[piece, np.nan] for piece in pieces])
    return np.where(np.abs(values) < 1e100, values, np.nan)
