"""Where each window starts: a first guess from the measurements, and its refinement by simulation."""

import numpy as np

from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Pass, Trial, chart_names
from krl_dynamics.fitting.windows import Windows

CANDIDATES = 8  # Guesses for a state that the measurements do not give directly.


def smoothed_points(trial: Trial, smoother: Smoother, samples: np.ndarray, bounds: Windows) -> np.ndarray:
    """The chart's point and its rate, shape (2, samples, state), from measurements in `bounds`; NaN if unmeasured."""
    system, channels = trial.model.system, trial.record.channels
    curves = {name: smoother.at(i, samples, bounds.first, bounds.last) for i, name in enumerate(channels)}
    result = np.full((2, len(samples), trial.states), np.nan)
    n = len(system.coordinates)
    for i, name in enumerate(chart_names(trial.model)):
        if system.mechanical and i >= n and system.coordinates[i - n] in curves:
            result[:, :, i] = curves[system.coordinates[i - n]][1:]
        if name in curves:
            result[:, :, i] = np.where(np.isnan(curves[name][:2]), result[:, :, i], curves[name][:2])
    return result


def first_guess(trial: Trial, smoother: Smoother, windows: Windows, timescale: float) -> np.ndarray:
    """Starts, shape (windows, state), that use no measurement outside their own window."""
    guess = smoothed_points(trial, smoother, windows.first, windows)[0]
    hidden = np.isnan(guess)
    if hidden.any():
        guess = _search(trial, opening(trial, windows, 4 * timescale), guess, timescale)
    length = 4 * timescale
    while length < windows.durations(trial.record).max():  # A long window alone has many false minima.
        guess = refine(trial, opening(trial, windows, length), guess, 4)[0]
        length *= 4
    return guess


def refine(
    trial: Trial, windows: Windows, starts: np.ndarray, iterations: int = 12, emphasis: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The starts that fit best with the model held still, and their costs. Each window has its own damping."""
    n = trial.states

    def measure(chosen: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def reduce(part: Pass) -> tuple[np.ndarray, np.ndarray]:
            sound = np.isfinite(part.local).all(axis=(1, 2))
            return np.where(sound, part.squares.sum(axis=1), np.inf), part.local

        costs, blocks = zip(
            *trial.map(reduce, windows[chosen], points, ((), ()), 1 / trial.sigma, emphasis), strict=True
        )
        return np.concatenate(costs), np.concatenate(blocks)

    starts = starts.copy()
    cost, local = measure(np.arange(len(windows)), starts)
    damping, active = np.full(len(windows), 1e-5), np.flatnonzero(np.isfinite(cost))
    for _ in range(iterations):
        curvature, slope = local[active, :, :n], local[active, :, n:]
        diagonal = np.einsum("wii->wi", curvature)
        extra = np.where(diagonal > 1e-200, damping[active, None] * diagonal, 1.0)
        step = -np.linalg.solve(curvature + extra[..., None] * np.eye(n), slope)[..., 0]
        promising = -(step * slope[..., 0]).sum(axis=1) > 1e-4 * cost[active]
        active, step = active[promising], step[promising]
        if not len(active):
            break
        new_cost, new_local = measure(active, starts[active] + step)
        better = new_cost < cost[active]
        moved = active[better]
        starts[moved] += step[better]
        cost[moved], local[moved] = new_cost[better], new_local[better]
        damping[active] = np.where(
            better, np.maximum(damping[active] / 30, 1e-12), np.maximum(30 * damping[active], 1e-2)
        )
    return starts, cost


def opening(trial: Trial, windows: Windows, length: float) -> Windows:
    """The first `length` seconds of each window, but enough samples to settle a state."""
    record = trial.record
    share = length / np.maximum(windows.durations(record), length)
    least = record.measured[
        np.minimum(np.searchsorted(record.measured, windows.first) + 3 * trial.states, len(record.measured) - 1)
    ]
    return Windows(
        windows.first,
        np.minimum(windows.last, np.maximum(windows.first + (share * windows.sizes).astype(int), least + 1)),
    )


def _search(trial: Trial, windows: Windows, guess: np.ndarray, timescale: float) -> np.ndarray:
    """Fill what the measurements do not give by trying several values in each window."""
    model, hidden = trial.model, np.isnan(guess)
    known = trial.points[np.isfinite(trial.points).all(axis=1)]
    generator = np.random.default_rng(0)
    size = np.sqrt(np.nanmean(trial.record.y**2)) or 1.0
    if len(known):
        choices = [known.mean(axis=0), *known[generator.integers(len(known), size=CANDIDATES - 1)]]
    elif model.region:
        low, high = np.array([model.region[name] for name in chart_names(model)]).T
        choices = [(low + high) / 2, *generator.uniform(low, high, (CANDIDATES - 1, len(low)))]
    elif model.system.mechanical:
        reach = np.array([1.5 if name in model.system.angles else size for name in model.system.coordinates])
        choices = [0.1 * np.r_[reach, reach / timescale]]
        choices += list(generator.normal(size=(CANDIDATES - 1, trial.states)) * np.r_[reach, reach / timescale])
    else:
        choices = [np.full(trial.states, value) for value in (size, 1.0, 0.0, size / 10, 10 * size, -size)]
    best, least = np.where(hidden, choices[0], guess), np.full(len(windows), np.inf)
    for choice in choices:
        starts, cost = refine(trial, windows, np.where(hidden, choice, guess), 10)
        better = cost < 0.8 * least  # Where the data cannot tell, the earlier and plainer guess stays.
        best[better], least[better] = starts[better], cost[better]
    return best


def is_hidden(trial: Trial) -> bool:
    """Whether some coordinate, or some state of a rates system, has no measurements of its own."""
    system = trial.model.system
    return not set(system.coordinates or system.state) <= set(trial.record.channels)
