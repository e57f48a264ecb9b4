"""Whether a log was taken under feedback: Granger's test that past innovations predict an input.

If they do, the input carries the disturbances, and output error would reward a model that has learned the controller.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from krl_dynamics.base.graph import depends_on
from krl_dynamics.fitting.shooting.estimator import Estimator
from krl_dynamics.fitting.shooting.filtering import Track
from krl_dynamics.fitting.shooting.iterate import Iterate

LAGS = 10
STRONG = 0.25  # Of an input's unpredictable part. Where the innovations explain more, even a formula is biased.
CALM = 0.02  # Disturbances that move a free run by less than this share of its spread are too weak to bias it.
JUMPS = 0.1  # This share of the largest changes is set aside, since steps of a set point say nothing.


def feedback_share(estimator: Estimator, iterate: Iterate) -> float:
    """The most that the innovations of a fit by the likelihood explain of any input, beyond chance; or zero."""
    assert iterate.noise is not None
    record, track = iterate.record, Track(iterate, estimator.windows(iterate))
    forward, inputs = track.filtered(iterate.noise), record.inputs[track.samples, 0][:, record.varied]
    innovations = np.clip(np.nan_to_num(forward.innovations / np.sqrt(forward.variances)), -3, 3)
    inside = (np.arange(len(inputs)) - np.repeat(track.windows.offsets[:-1], track.windows.sizes))[LAGS:] >= LAGS
    columns = (LAGS + 1) * innovations.shape[1]
    if not iterate.noise.process.any() or inside.sum() < 3 * (columns + LAGS * inputs.shape[1]):
        return 0.0
    scaled = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-300)
    own, errors = (
        sliding_window_view(a, LAGS, axis=0)[:-1][inside].reshape(inside.sum(), -1) for a in (scaled, innovations)
    )
    # A controller acts on a reading at once, but an input that a sensor feels at once shows in its error anyway.
    at_once = [not depends_on([node], iterate.model.equations.u) for node in iterate.readings]
    errors = np.c_[errors, innovations[LAGS:][inside][:, at_once]]
    share = 0.0
    for present in scaled[LAGS:][inside].T:
        left = np.abs(_unexplained(own, present))
        usual = left <= np.quantile(left, 1 - JUMPS)
        without, with_errors = (np.mean(_unexplained(a[usual], present[usual]) ** 2) for a in (own, np.c_[own, errors]))
        chance = columns / usual.sum()  # The share that so many regressors explain of pure noise.
        share = max(share, 1 - (with_errors + 1e-12) / (without + 1e-12) - 3 * chance)
    return share


def _unexplained(regressors: np.ndarray, target: np.ndarray) -> np.ndarray:
    design = np.c_[regressors, np.ones(len(target))]
    return target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0]
