"""Steps in the residual. Each becomes an input of the kernel, so a jump can also switch the other columns' effects."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from krl_dynamics.tabular.residual.evidence import Evidence
from krl_dynamics.tabular.residual.hyperparameters import Mode
from krl_dynamics.tabular.residual.kernel import Posterior

NO_STEPS = np.zeros((0, 3))
MAX_STEPS = 8
HEIGHTS = np.array([0.1, 0.3, 1.0, 3.0])  # Equally probable standard deviations of a jump, against targets of size 1.
SCANNED = 20  # Of more axes, only the most promising.
SCANNING_CENTRES = 300


class Proposal(NamedTuple):
    """The most probable step along one axis."""

    support: float  # The log Bayes factor for a step anywhere on the axis, with the hyperparameters held.
    price: float  # What choosing its place after the fact has added to the log-evidence.
    step: tuple[int, float, float]


def add_steps(mode: Mode, axes: np.ndarray) -> Mode:
    """Add steps along these axes, one at a time, while the evidence repays the search for each."""
    problem, layout = mode.evidence.problem, mode.evidence.layout
    while len(axes) and len(mode.evidence.steps) < MAX_STEPS:
        posterior = Posterior(mode.prior(), 0, problem, problem.inputs.positions[:SCANNING_CENTRES])
        best = propose(posterior, problem.inputs.positions, axes)
        if best is None or best.support < 0:
            break
        stepped = Mode.of(Evidence(problem, layout, np.vstack([mode.evidence.steps, best.step])), mode)
        if mode.cost - stepped.cost < best.price + np.log(len(axes)):
            break
        mode = stepped
    return mode


def propose(posterior: Posterior, positions: np.ndarray, axes: np.ndarray) -> Proposal | None:
    """The best step of all. Running sums give the evidence for a jump in every gap between rows."""
    scale = posterior.precision * posterior.gain
    pulls, whitened = posterior.errors * scale[:, None], (posterior.whitened * scale).T
    orders = {axis: np.argsort(positions[:, axis], kind="stable") for axis in axes}
    proposals = []
    for axis in sorted(orders, key=lambda axis: -np.square(_jumps(pulls[orders[axis]])).sum(axis=1).max())[:SCANNED]:
        order = orders[axis]
        places = positions[order, axis]
        gaps = np.diff(places)
        gaps[[0, -1]] = 0  # One row at an end is an outlier rather than a step.
        if len(splits := np.flatnonzero(gaps > 1e-9)) < 2:
            continue
        # For a jump s of height 1: sᵀK⁻¹s, and the square of sᵀK⁻¹y.
        curvature = np.maximum(scale @ scale / 4 - np.square(_jumps(whitened[order])[splits]).sum(axis=1), 0)
        pull, variance = np.square(_jumps(pulls[order])[splits]).sum(axis=1), HEIGHTS[:, None] ** 2
        factors = variance * pull / (1 + variance * curvature) - pulls.shape[1] * np.log1p(variance * curvature)
        factors, gaps = logsumexp(factors / 2, axis=0) - np.log(len(HEIGHTS)), gaps[splits]
        joint = factors + np.log(gaps / gaps.sum())
        support, peak = float(logsumexp(joint)), joint.argmax()
        # The ramp has the mean and the variance of the place's posterior, near its peak.
        chances = np.exp(joint - support) * (np.abs(splits - splits[peak]) <= max(2, len(order) // 10))
        middles = places[splits] + gaps / 2
        middle = np.average(middles, weights=chances)
        half = np.sqrt(np.average(3 * (middles - middle) ** 2 + gaps**2 / 4, weights=chances))
        proposals.append(Proposal(support, factors[peak] - support, (axis, middle, half)))
    return max(proposals, default=None)


def _jumps(values: np.ndarray) -> np.ndarray:
    """For each gap between rows, the sum of the values times ½ before it and −½ after it."""
    sums = np.cumsum(values, axis=0)
    return sums[:-1] - sums[-1] / 2
