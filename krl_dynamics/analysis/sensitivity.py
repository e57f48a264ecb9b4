"""How a rollout answers a small change in its start: the state-transition matrix, and Lyapunov exponents."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.analysis.filling import subdivided
from krl_dynamics.analysis.retrace import Retrace
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.errors import KRLError
from krl_dynamics.simulation.request import check_memory
from krl_dynamics.simulation.rollout import Rollout
from krl_dynamics.simulation.switches import hybrid_of

RESOLVED = 1e-4  # Within one interval, a direction may shrink to this share and still be measured well.
COLLAPSED = 1e-13  # Below this share of the fastest direction, one is lost in round-off.
MAX_INTERVALS = 50_000  # They are not cut finer than this.


@dataclass(frozen=True, eq=False)
class Lyapunov:
    """The mean rates [1/s] at which nearby motions part, largest first. A positive one that lasts means chaos."""

    t: Tensor  # (time,) [s]
    running: Tensor  # (..., time, state): the estimates from the motion up to each time; NaN at the first

    @property
    def exponents(self) -> Tensor:
        """The last estimates, shape (..., state); −inf for a direction that collapses too fast to be measured."""
        return self.running[..., -1, :]


def transition_matrix(path: Rollout) -> Tensor:
    """The derivative of the state at each time by the state at the first, shape (..., time, state, state).

    It follows the exact equations along the rollout's samples, through any jumps and impacts. After a row's event it
    keeps the value that it had at that time. The result is on the CPU, and carries no gradient.
    """
    given = _forward(path)
    track, matrices = _intervals(given)
    for k in range(1, len(track.t)):
        matrices[:, k] = matrices[:, k] @ matrices[:, k - 1]
    return given.shaped(matrices[:, np.searchsorted(track.t, given.t)])


def lyapunov(path: Rollout) -> Lyapunov:
    """The whole spectrum along a rollout, by Benettin's method: a frame is carried along and orthogonalised afresh.

    The estimates converge about as 1/time, so see that `running` has settled.
    """
    given = track = _forward(path)
    if len(given.t) < 2:
        raise KRLError("Lyapunov exponents need a rollout of two or more times. Give it a span of many swings.")
    n, parts = given.x.shape[-1], 1
    start = np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0]  # An axis may lie in an invariant subspace.
    can_collapse = hybrid_of(given.model.equations, None).jumps  # No interval is short enough to measure that.
    while True:
        track, matrices = _intervals(track)
        sizes = np.nan_to_num(np.fmax.reduce(np.abs(track.x), axis=1))
        sizes = np.where(sizes > 0, sizes, 1)  # In these units no state swamps the others.
        growth = _growth(matrices * (sizes[:, None, None, :] / sizes[:, None, :, None]), start)
        share = growth / np.maximum(growth.max(-1, keepdims=True), 1)
        blurred = (share < RESOLVED) & ~(
            can_collapse & (share < COLLAPSED) & (growth.max(-1, keepdims=True) > RESOLVED)
        )
        if blurred.any(-1).mean() < 0.01 or 8 * len(track.t) > MAX_INTERVALS:
            break
        parts *= 8
        track = subdivided(given, parts)
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = np.log(np.where(share < COLLAPSED, 0, growth)).cumsum(1)[:, np.searchsorted(track.t, given.t)]
        running = totals / (np.minimum(given.t, given.stop[:, None]) - given.t[0])[..., None]
    running[:, 0] = np.nan
    order = np.argsort(-running[:, -1:], axis=-1)
    return Lyapunov(torch.tensor(given.t), given.shaped(np.take_along_axis(running, order, -1)))


def _forward(path: Rollout) -> Track:
    track = Track.of(path)
    if path.t[-1] < path.t[0]:
        raise KRLError("This rollout runs backward in time. Run it forward from its last state, and analyse that.")
    return track


def _intervals(track: Track) -> tuple[Track, np.ndarray]:
    """The track that was retraced, and the matrix of the interval before each of its times; NaN after a failure."""
    retrace, n = Retrace(track), track.x.shape[-1]
    check_memory(2 * n * retrace.track.x.size, "Ask for fewer output times")
    matrices = np.where(np.isfinite(retrace.track.x).all(-1)[..., None, None], np.eye(n), np.nan)
    for parts in retrace.intervals(n * n):
        matrices[parts.row, parts.sample + 1] = retrace.transitions(parts)
    return retrace.track, matrices


def _growth(matrices: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The factor by which each axis of the frame grows in each interval, shape (rows, time, state)."""
    growth, frames = np.empty(matrices.shape[:-1]), np.broadcast_to(start, matrices[:, 0].shape)
    for k in range(matrices.shape[1]):
        frames, stretched = np.linalg.qr(matrices[:, k] @ frames)
        growth[:, k] = np.abs(stretched.diagonal(axis1=-2, axis2=-1))
    return growth
