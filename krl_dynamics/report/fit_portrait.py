"""A fit's phase portrait."""

import numpy as np
from matplotlib.figure import Figure

from krl_dynamics.fitting.attribution import typical_samples
from krl_dynamics.fitting.result import Fit
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.report import fit_words, plots
from krl_dynamics.report.fit_plots import MOST_POINTS, SHOWN, clock_of, wrapped


def portrait_figure(fit: Fit) -> Figure:
    """The fitted states over the whole log, and free runs over the longest held-out stretch."""
    evidence, system = fit.evidence, fit.model.system
    trial, exam, plane = evidence.trial, evidence.exam, _plane(fit)
    figure, grid = plots.figure(1, 1 + bool(exam), (9 if exam else 5.5, 4), squeeze=False)
    samples = typical_samples(trial, 4 * MOST_POINTS)
    x, y = _in_plane(trial, plane, samples, trial.points[samples])
    turning = plane[0] in system.angles and np.ptp(x) > 4 * np.pi
    size = float(np.clip(150 / len(x) ** 0.5, 2, 25))
    dots = grid[0, 0].scatter(wrapped(x) if turning else x, y, size, clock_of(trial.record)[samples], linewidths=0)
    figure.colorbar(dots, ax=grid[0, 0], label="time [s]", pad=0.02, aspect=30).outline.set_visible(False)
    grid[0, 0].set_title("the whole log", fontsize=10)
    if exam:
        i, ax = int(exam.scored.sizes.argmax()), grid[0, 1]
        one = Exam(exam.smoother, exam.windows[[i]], exam.split[[i]], exam.timescale)
        samples, record = one.windows.samples(), exam.smoother.record
        near = np.flatnonzero(record.t[samples] <= record.t[one.split[0]] + 2 * SHOWN * exam.timescale)
        near = near[samples[near] >= one.split[0] - 1]  # From where the warm-up ends.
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
