"""A fit's phase portrait."""

import numpy as np
from matplotlib.figure import Figure

from krl_dynamics.fitting.data.windows import Windows
from krl_dynamics.fitting.result import Fit
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.report import fit_words, plots
from krl_dynamics.report.fit_plots import MOST_POINTS, SHOWN, clock_of, wrapped


def portrait_figure(fit: Fit) -> Figure:
    """The fitted states over the whole log, and free runs over a held-out stretch."""
    evidence, system = fit.evidence, fit.model.system
    iterate, folds, plane = evidence.iterate, evidence.folds, _plane(fit)
    figure, grid = plots.figure(1, 1 + bool(folds), (9 if folds else 5.5, 4), squeeze=False)
    samples = iterate.typical_samples(4 * MOST_POINTS)
    x, y = _in_plane(iterate, plane, samples, iterate.points[samples])
    turning = plane[0] in system.angles and np.ptp(x) > 4 * np.pi
    size = float(np.clip(150 / len(x) ** 0.5, 2, 25))
    dots = grid[0, 0].scatter(wrapped(x) if turning else x, y, size, clock_of(iterate.record)[samples], linewidths=0)
    figure.colorbar(dots, ax=grid[0, 0], label="time [s]", pad=0.02, aspect=30).outline.set_visible(False)
    grid[0, 0].set_title("the whole log", fontsize=10)
    if folds:
        middle, ax = len(folds) // 2, grid[0, 1]
        i, record = int(folds[middle].runs.sizes.argmax()), evidence.scored["hybrid"][middle].record
        window = Windows.of([(folds[middle].runs.first[i] - 1, folds[middle].runs.last[i])])
        samples = window.samples()
        near = np.flatnonzero(
            record.t[samples] <= record.t[samples[0]] + 2 * SHOWN * evidence.problem.estimator.timescale
        )
        near = near[:: 1 + len(near) // MOST_POINTS]
        if set(plane) <= set(record.channels):
            seen = record.y[samples[near]][:, [record.channels.index(name) for name in plane]]
            ax.plot(*seen.T, ".", color=plots.INK, alpha=0.4, markersize=4, label="measured")
        for model in ("formula", "hybrid")[: 1 + fit.extended]:
            own = evidence.scored[model][middle]
            points = own.simulate(window, folds[middle].starts(own)[[i]]).seen[near, -own.states :]
            ax.plot(*_in_plane(own, plane, samples[near], points), **plots.style(model) | {"linewidth": 1.0})
        ax.set_title("a held-out free run", fontsize=10)
        plots.legend(figure)
    for ax in grid[0]:
        ax.set_xlabel(fit_words.label(plane[0], system, fit.runs))
        ax.set_ylabel(fit_words.label(plane[1], system, fit.runs))
    return figure


def _plane(fit: Fit) -> tuple[str, str]:
    """A coordinate and its velocity, or two states; measured ones if possible."""
    system, channels = fit.model.system, fit.evidence.iterate.record.channels
    first, *others = sorted(system.coordinates or system.state, key=lambda name: name not in channels)
    return first, others[0] if others and not system.mechanical else f"{first}_dot"


def _in_plane(iterate: Iterate, plane: tuple[str, str], samples: np.ndarray, points: np.ndarray) -> np.ndarray:
    nodes = [iterate.model.equations.reading(name) for name in plane]  # As the measurements beside them are.
    values = iterate.evaluate(nodes, samples, iterate.states_at(samples, points)).T
    return np.where(np.abs(values) < 1e100, values, np.nan)
