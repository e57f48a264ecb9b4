"""A new run's own values of the parameters that differ by run, from its warm-up."""

import numpy as np
import scipy.optimize

from krl_dynamics.fitting import starts as start_states
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import Windows

LEEWAY = 2.0  # A few runs understate how much the next may differ.


def with_own_values(trial: Trial, smoother: Smoother, warmups: Windows, timescale: float) -> Trial:
    """The trial with each run's values set by its first warm-up. Where that says little, they stay near the mean."""
    if not trial.model.variation:
        return trial
    theta, (runs, firsts) = trial.theta.copy(), np.unique(trial.record.run_of[warmups.first], return_index=True)
    for run, first in zip(runs, firsts, strict=True):
        whole = warmups[[first]]
        head = start_states.opening(trial, whole, 4 * timescale)
        start = start_states.first_guess(trial, smoother, head, timescale)[0]
        for length in 4 * timescale * 3.0 ** np.arange(3):  # Growing windows, since the frequency may be wrong.
            window = start_states.opening(trial, whole, length)
            theta[run], start = _settled(trial, window, theta[run], start)
            if window.last[0] == whole.last[0]:
                break
    return trial.but(theta=theta)


def _settled(trial: Trial, window: Windows, values: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    model, count = trial.model, len(trial.model.variation)
    places = [list(model.values).index(name) for name in model.variation]
    mean, low, high = np.array(
        [(p.value, p.min, p.max) for p in map(model.system.parameters.__getitem__, model.variation)]
    ).T
    width = LEEWAY * np.array(list(model.variation.values()))
    size = np.abs(start) + trial.sigma.min()

    def unpacked(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = values.copy()
        own[places] = mean + width * unknowns[:count]
        return own, start + size * unknowns[count:]

    def errors(unknowns: np.ndarray) -> np.ndarray:
        own, point = unpacked(unknowns)
        result = trial.but(theta=np.broadcast_to(own, trial.theta.shape)).simulate(window, point[None])
        failed = 0 if np.isfinite(result.squares).all() else np.inf
        return np.r_[(result.errors / trial.sigma).ravel() + failed, unknowns[:count]]

    free = np.full(len(start), np.inf)
    bounds = np.r_[(low - mean) / width, -free], np.r_[(high - mean) / width, free]
    guess = np.clip(np.r_[(values[places] - mean) / width, np.zeros(len(start))], *bounds)
    if not np.isfinite(errors(guess)).all():
        return values, start
    return unpacked(scipy.optimize.least_squares(errors, guess, bounds=bounds, x_scale="jac", ftol=1e-4, max_nfev=20).x)
