"""The states that a fixed-step rollout passed through between output times that are far apart."""

from dataclasses import replace

import numpy as np

from krl_dynamics.analysis.track import Track
from krl_dynamics.simulation.holds import value_at
from krl_dynamics.simulation.job import steps_in
from krl_dynamics.simulation.methods import FIXED
from krl_dynamics.simulation.rollout import rollout

_LEAST_STRIDE = 20  # Steps between the samples that are added.
_MOST_SAMPLES = 20_000


def filled(track: Track) -> Track:
    """The track with further samples from the same steps, taken again; or as it is if that would gain little.

    Many short intervals are retraced side by side, where a few long ones would be retraced step after step.
    """
    model, t = track.model, track.t
    if track.method not in FIXED or not model.compilable or len(t) < 2:
        return track
    counts = steps_in(np.diff(t), track.step)
    stride = max(_LEAST_STRIDE, int(counts.sum()) * len(track.x) // _MOST_SAMPLES)
    if counts.max() < 10 * stride:
        return track
    pieces = np.maximum(counts // stride, 1)
    index, given = np.repeat(np.arange(len(pieces)), pieces), np.r_[0, pieces.cumsum()]
    since = (np.arange(len(index)) - given[index]) * stride * (np.diff(t) / counts)[index]
    times = np.r_[t[index] + since, t[-1]]
    if not (np.diff(times) > 0).all():  # The clock is too coarse for these steps.
        return track
    u = np.concatenate([value_at(track.held[:, index], since[:, None]), track.held[:, -1:, 0]], axis=1)
    hold = {1: "zero", 2: "linear", 4: "cubic"}[track.held.shape[2]]
    parameters = dict(zip(model.values, track.theta.T, strict=True))
    again = Track.of(
        rollout(
            model,
            track.x[:, 0],
            times,
            u,
            track.method,
            track.step,
            "compiled",
            parameters,
            hold=hold,
            on_failure="flag",
        )
    )
    x = np.where((times >= track.stop[:, None])[..., None], track.x[:, -1:], again.x)
    x[:, given] = track.x
    return replace(track, t=times, x=x, held=again.held)
