"""A rollout checked against torchdiffeq, the reference engine, on its opening stretch."""

from typing import Any, NamedTuple

import numpy as np
import torch

from krl_dynamics.analysis.track import Track
from krl_dynamics.simulation.rollout import Rollout, rollout

STEPS = 60  # Of the reference, each of which takes about a millisecond.
RTOL = 1e-10


class Agreement(NamedTuple):
    """How closely torchdiffeq's dopri5 follows the first row of a rollout."""

    duration: float  # [s]
    difference: float  # The largest, relative to the largest size of its state. NaN if the reference failed.

    def __str__(self) -> str:
        if np.isnan(self.difference):
            return "torchdiffeq, the reference engine, could not follow this run."
        return (
            f"Over the first {self.duration:.3g} s, torchdiffeq agrees to {self.difference:.1g} of each state's size."
        )


@torch.no_grad()
def agreement(path: Rollout) -> Agreement:
    """Run the start of a rollout again on the torch engine, for as long as a few dozen steps last."""
    track = Track.of(path)
    parameters = dict(zip(track.model.values, track.theta[0], strict=True))

    def run(t: np.ndarray, u: np.ndarray, method: str, dt: float | None, **options: Any) -> np.ndarray:
        options |= {"parameters": parameters, "hold": path.hold, "on_failure": "flag"}
        return rollout(track.model, track.x[0, 0], t, u, method, dt, **options).x.numpy(force=True)

    t, u, own = track.t, track.held[0, :, 0], track.x[0]
    # A spline depends on all its samples, so the rollout is repeated with the same few as the reference.
    for _ in range(12):
        reached = np.isfinite(run(t, u, "dopri5", float(t[-1] - t[0]), rtol=RTOL, max_steps=STEPS)).all(-1)
        if (count := np.count_nonzero(reached & (t <= track.stop[0]))) > 1:
            t, u = t[:count], u[:count]
            break
        t, u = t[0] + (t[:2] - t[0]) / 8, u[[0, 0]]
    if path.hold == "cubic" or t[1] != track.t[1]:
        own = run(t, u, path.method, path.dt)
    reference = run(t, u, "dopri5", float(t[-1] - t[0]), rtol=RTOL, engine="torch")
    sizes = np.fmax.reduce(np.abs(track.x[0]), axis=0)
    scale = sizes + 1e-12 * sizes.max() + 1e-300
    return Agreement(float(t[-1] - t[0]), float((np.abs(own[: len(t)] - reference) / scale).max()))
