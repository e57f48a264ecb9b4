"""A linearised model as a table of poles, as Bode and step plots, and as a page."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import matrix_balance

from krl_dynamics.analysis.linear_system import LinearSystem
from krl_dynamics.base.errors import listing
from krl_dynamics.report import plots
from krl_dynamics.report.page import Page

MOST_OUTPUTS, MOST_INPUTS, MOST_POLES = 6, 4, 20  # In a picture or a table; the files have all.
_ROUND_OFF = 1e-7  # Of the largest pole. A double pole at zero moves by the root of the arithmetic's error.


def pole_table(linear: LinearSystem) -> tuple[list[str], list[list[Any]]]:
    """The header and rows for the slowest poles, with a complex pair on one row."""
    rows: list[list[Any]] = []
    for pole in [pole for pole in _poles(linear) if pole.imag >= 0][:MOST_POLES]:
        text = f"{pole.real:.4g}" + f" ± {pole.imag:.4g}j" * bool(pole.imag)
        damping, lasting = -pole.real / abs(pole) + 0.0 if pole else "", -1 / pole.real if pole.real < 0 else ""
        rows.append([text, abs(pole), damping, lasting])
    return ["pole [1/s]", "frequency [rad/s]", "damping ratio", "time constant [s]"], rows


def verdict(linear: LinearSystem) -> str:
    """Whether small motions die away, and any dead time."""
    real = _poles(linear).real
    if (real > 0).any():
        text = f"It is unstable here: a small motion doubles in {np.log(2) / real.max():.3g} s."
    elif (real == 0).any():
        text = "It has poles on the imaginary axis, so some small motions do not die away."
    else:
        text = f"It is stable here, and its slowest time constant is {-1 / real.max():.3g} s."
    delays = [f"{length:.4g} s on {linear.inputs[source]}" for source, length in linear.delays if length]
    return text + f" Dead time: {listing(delays)}." * bool(delays)


def place(linear: LinearSystem) -> str:
    """The operating point in words."""
    return listing(f"{name} = {value:.6g}" for name, value in linear.point.items())


def bode_figure(linear: LinearSystem) -> Figure:
    """Gain and phase against frequency, with a column for each input and a line for each output."""
    omega, inputs = _frequencies(linear), linear.inputs[:MOST_INPUTS]
    gains = linear.frequency_response(omega)
    figure, grid = plots.figure(2, len(inputs), (6 + 1.5 * len(inputs), 5.4), sharex=True, sharey="row", squeeze=False)
    for j, (name, above, below) in enumerate(zip(inputs, *grid, strict=True)):
        for i, output in enumerate(linear.outputs[:MOST_OUTPUTS]):
            gain = gains[:, i, j]
            known = np.abs(gain) > 0
            line = {"color": plots.CYCLE[i], "linewidth": 1.4, "label": f" {output[:30]}"}
            above.plot(omega[known], 20 * np.log10(np.abs(gain[known])), **line)
            phase = np.degrees(np.unwrap(np.angle(gain[known])))
            below.plot(omega[known], phase - 360 * (phase[:1] > 135), **line)  # Two integrators lag by 180°.
        above.set_title(f"from {name}", fontsize=10)
        below.set(xscale="log", xlim=omega[[0, -1]], xlabel="frequency [rad/s]")
    grid[0, 0].set_ylabel("gain [dB]")
    grid[1, 0].set_ylabel("phase [degrees]")
    grid[1, 0].set_ylim(bottom=max(grid[1, 0].get_ylim()[0], -720))  # Dead time takes it down without end.
    plots.legend(figure)
    return figure


def step_figure(linear: LinearSystem) -> Figure:
    """Each output's response to a unit step of each input."""
    t, inputs, outputs = _times(linear), linear.inputs[:MOST_INPUTS], linear.outputs[:MOST_OUTPUTS]
    response, size = linear.step_response(t), (6 + 1.5 * len(inputs), 1.1 + 1.5 * len(outputs))
    figure, grid = plots.figure(len(outputs), len(inputs), size, sharex=True, squeeze=False)
    for (i, j), axes in np.ndenumerate(grid):
        axes.plot(t, response[:, i, j], linewidth=1.4)
        axes.set_title(f"after a unit step of {inputs[j]}" * (i == 0), fontsize=10)
        axes.set(ylabel=outputs[i][:20] * (j == 0), xlabel="time [s]" * (i == len(outputs) - 1))
    return figure


def figures_of(linear: LinearSystem) -> dict[str, Figure]:
    """The "step" and the "bode" figure, unless the system has no inputs."""
    return {"step": step_figure(linear), "bode": bode_figure(linear)} if linear.inputs else {}


def linearization_page(linear: LinearSystem, figures: dict[str, Figure]) -> Page:
    """The whole report, with the `figures_of` the system."""
    page = Page(f"Linear model of {linear.name}", f"at {place(linear)}", verdict(linear))
    page.notes(linear.notes)
    page.section("Poles")
    page.table(*pole_table(linear))
    for name, figure in figures.items():
        page.section("Step response" if name == "step" else "Frequency response")
        page.figure(figure, "Signals are changes from the operating point.")
    return page


def _poles(linear: LinearSystem) -> np.ndarray:
    """The poles, with round-off in either part set to zero."""
    poles = linear.poles
    parts = np.array([poles.real, poles.imag])
    # A slow pole beside a fast one is real, so only a singular A has poles at zero.
    nullity = len(poles) - np.linalg.matrix_rank(matrix_balance(linear.A)[0])
    parts[:, (np.abs(poles) <= _ROUND_OFF * np.abs(poles).max()) & (nullity > 0)] = 0
    parts[np.abs(parts) <= _ROUND_OFF * np.abs(poles)] = 0
    return parts[0] + 1j * parts[1]


def _frequencies(linear: LinearSystem) -> np.ndarray:
    """From a thirtieth of the slowest corner to thirty times the fastest, and densely around each resonance."""
    poles = _poles(linear)
    corners = [*np.abs(poles[poles != 0]), *(1 / length for _, length in linear.delays if length)] or [1.0]
    peaks = [pole.imag + max(-pole.real, 1e-3 * pole.imag) * np.linspace(-4, 4, 24) for pole in poles[poles.imag > 0]]
    omega = np.concatenate([np.geomspace(min(corners) / 30, max(corners) * 30, 500), *peaks[:MOST_POLES]])
    return np.unique(omega[omega >= min(corners) / 30])


def _times(linear: LinearSystem) -> np.ndarray:
    """Until the slowest motion has settled or swung twenty times, or the fastest growth is a hundredfold."""
    poles = _poles(linear)
    poles = poles[poles != 0]
    with np.errstate(divide="ignore"):
        spans = np.minimum(5 / np.abs(poles.real), 20 * 2 * np.pi / np.abs(poles.imag))
    span = spans[poles.real > 0].min() if (poles.real > 0).any() else spans.max() if len(poles) else 1.0
    return np.linspace(0, span + max((length for _, length in linear.delays), default=0), 600)
