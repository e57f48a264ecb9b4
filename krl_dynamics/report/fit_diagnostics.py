"""A fit's diagnostics: the noise, the errors against each input by lag, and the poles and step response."""

import numpy as np
from matplotlib.figure import Figure

from krl_dynamics.analysis.linearization import linearization, steady_state
from krl_dynamics.base.errors import KRLError
from krl_dynamics.fitting.result import Fit
from krl_dynamics.fitting.shooting.objective import correlation_lengths
from krl_dynamics.report import fit_plots, fit_words, plots
from krl_dynamics.report.linearization import pole_table, step_figure
from krl_dynamics.report.page import Page

MOST_LAGS = 200
MOST_INPUTS = 4
TELLING = 0.4  # A correlation, or a share of the error, that points to a cause.


def add_diagnostics(page: Page, fit: Fit) -> None:
    """Add those that apply to the fit."""
    system, record = fit.model.system, fit.evidence.iterate.record
    rows = [
        [f"sensor of {fit_words.label(name, system, fit.runs)}", f"{size:.3g}"]
        for name, size in fit.sensor_noise.items()
    ]
    rows += [[f"random force on {name}, per √s", f"{size:.3g}"] for name, size in fit.process_noise.items() if size]
    page.section("Diagnostics")
    page.table(
        ["noise", "standard deviation"],
        rows,
        "By maximum likelihood. A random force also stands for what the model lacks.",
    )
    if not record.varied.any():
        return
    if fit.scores:
        page.figure(
            correlation_figure(fit),
            "The held-out errors against each input as it was earlier. Outside the grey band, the model has missed "
            "some of that input's effect at that lag. A correlation at negative lags is a sign of feedback.",
        )
    u = record.inputs[:, 0].mean(axis=0)
    try:
        x = fit.evidence.iterate.states_at(fit.evidence.iterate.typical_samples()).mean(axis=0)
        linear = linearization(
            fit.model, steady_state(fit.model, x, u), u, outputs=record.channels[: fit_plots.MOST_CHANNELS]
        )
    except KRLError:  # It has no state of rest there.
        return
    page.table(*pole_table(linear), "The poles at the state of rest under the log's mean inputs.")
    page.figure(step_figure(linear), "The response there to a small step of each input, for a step of one.")


def correlation_figure(fit: Fit) -> Figure:
    """A row for each channel, and a column for each input."""
    found = _correlations(fit)
    channels, inputs = (list(dict.fromkeys(pair[i] for pair in found)) for i in (0, 1))
    size = (3 + 2 * min(len(inputs), 3), 0.9 + 1.8 * len(channels))
    figure, grid = plots.figure(len(channels), len(inputs), size, squeeze=False, sharex=True, sharey=True)
    for (name, source), (lags, correlations, chance) in found.items():
        ax = grid[channels.index(name), inputs.index(source)]
        ax.axhspan(-chance, chance, color=plots.MUTED, alpha=0.2, linewidth=0)
        ax.plot(lags, correlations, color=plots.INK, linewidth=1.1)
        ax.set(title=f"error of {name} against {source}", ylim=(-1.05, 1.05))
    for ax in grid[-1]:
        ax.set_xlabel("lag of the input [s]")
    for ax in grid[:, 0]:
        ax.set_ylabel("correlation")
    return figure


def likely_cause(fit: Fit) -> str:
    """What the held-out errors point to, if they point to anything."""
    for name in fit_plots.shown_channels(fit):
        errors = np.concatenate([piece.predicted["hybrid"][name] - piece.measured[name] for piece in fit.held_out])
        errors = errors[np.abs(errors) < 1e100]
        if not len(errors):
            return "Every free run diverges: check the signs of the formula, and whether the rig is unstable by itself."
        if errors.mean() ** 2 > TELLING * np.mean(errors**2):
            return f"The errors of {name} are mostly a constant: check its sensor's zero and its unit."
        if correlation_lengths(errors[:, None], np.ones((len(errors), 1), bool))[0] < 1.2:
            return (
                f"The errors of {name} look like white noise: the log may hold little else, or be sampled too slowly."
            )
    for (name, source), (lags, correlations, chance) in _correlations(fit).items():
        if abs(correlations[peak := np.abs(correlations).argmax()]) > max(TELLING, chance):
            if lags[peak] < 0:
                return (
                    f"The errors of {name} come before changes of {source}, as when a controller answers disturbances."
                )
            return f"The errors of {name} follow {source} by {lags[peak]:.3g} s: check its term and its unit."
    if any(fit.process_noise.values()):
        return "The errors drift, and follow no input: look for an unlogged input, or a missing state."
    return ""


def _correlations(fit: Fit) -> dict[tuple[str, str], tuple[np.ndarray, np.ndarray, float]]:
    """By channel and input: the lags [s], the correlations, and the size that chance stays within at 95%."""
    evidence, result = fit.evidence, {}
    record, runs = evidence.scored["hybrid"][0].record, [run for fold in evidence.folds for run in fold.runs.pairs()]
    samples = np.concatenate([np.arange(*run) for run in runs])
    reach = int(
        np.clip(min(5 * evidence.problem.estimator.timescale / record.interval, len(samples) / 10), 3, MOST_LAGS)
    )
    for name in fit_plots.shown_channels(fit):
        errors = np.full(len(record.t), np.nan)
        errors[samples] = np.concatenate(
            [piece.measured[name] - piece.predicted["hybrid"][name] for piece in fit.held_out]
        )
        known = np.abs(errors) < 1e100
        errors = np.where(known, errors - np.sum(errors, where=known) / max(known.sum(), 1), 0)
        for i in np.flatnonzero(record.varied)[:MOST_INPUTS] if errors.any() else ():
            u = record.inputs[:, 0, i] - record.inputs[:, 0, i].mean()
            one, other, both = (_lagged(a, b, reach) for a, b in ((errors, errors), (u, u), (errors, u)))
            # Bartlett's variance of a correlation between independent series.
            chance = 1.96 * np.sqrt(max(one @ other, 1) / known.sum())
            result[name, fit.model.system.inputs[i]] = (
                np.arange(-reach, reach + 1) * record.interval,
                both,
                float(chance),
            )
    return result


def _lagged(a: np.ndarray, b: np.ndarray, reach: int) -> np.ndarray:
    """The correlation of `a` with `b` as it was from −reach to reach samples earlier."""
    return np.correlate(np.pad(a, reach), b) / np.sqrt((a @ a) * (b @ b))
