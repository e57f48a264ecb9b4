"""Steps in the residual. Each becomes an input of the kernel, so a jump can also switch the other columns' effects."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from krl_dynamics.tabular.residual.evidence import Evidence
from krl_dynamics.tabular.residual.hyperparameters import Mode
from krl_dynamics.tabular.residual.kernel import Posterior, ramps

NO_STEPS = np.zeros((0, 2, 3))
EVERYWHERE = np.array([0, -1e9, 1.0])  # The gate of a step that has none.
MAX_STEPS = 8
HEIGHTS = np.array([0.1, 0.3, 1.0, 3.0])  # Equally probable standard deviations of a jump, against targets of size 1.
SCANNED = 20  # Of more pairs of an axis and a gate, only the most promising.
SCANNING_CENTRES = 300


class Proposal(NamedTuple):
    """The most probable step along one axis."""

    support: float  # The log Bayes factor for a step anywhere on the axis, with the hyperparameters held.
    price: float  # What choosing its place after the fact has added to the log-evidence.
    step: np.ndarray  # (2, 3) its own edge, and that of its gate


def add_steps(mode: Mode, axes: np.ndarray) -> Mode:
    """Add steps along these axes, one at a time, while the evidence repays the search for each."""
    problem, layout = mode.evidence.problem, mode.evidence.layout
    while len(axes) and len(mode.evidence.steps) < MAX_STEPS:
        posterior = Posterior(mode.prior(), 0, problem, problem.inputs.positions[:SCANNING_CENTRES])
        best = propose(posterior, problem.inputs.positions, axes, mode.evidence.steps)
        if best is None or best.support < 0:
            break
        stepped = Mode.of(Evidence(problem, layout, np.vstack([mode.evidence.steps, [best.step]])), mode)
        if mode.cost - stepped.cost < best.price + np.log(len(axes)):
            break
        mode = stepped
    return mode


def propose(posterior: Posterior, positions: np.ndarray, axes: np.ndarray, steps: np.ndarray) -> Proposal | None:
    """The best step of all: across every row, or on one side of an earlier step, as a tree would split them."""
    gates = np.vstack([EVERYWHERE, steps[:, 0], steps[:, 0] * [1, 1, -1]])
    scales = (posterior.precision * posterior.gain)[:, None] * (1 + ramps(positions, gates)) / 2
    orders = {axis: np.argsort(positions[:, axis], kind="stable") for axis in axes}

    def promise(pair: tuple[int, int]) -> float:
        order, scale = orders[pair[0]], scales[:, pair[1]]
        return np.square(_jumps((posterior.errors * scale[:, None])[order])).sum(axis=1).max() / (scale @ scale)

    pairs = [(axis, i) for axis in axes for i, gate in enumerate(gates) if not i or gate[0] != axis]
    proposals = []
    for axis, i in sorted(pairs, key=promise, reverse=True)[:SCANNED]:
        order = orders[axis][scales[orders[axis], i] > 0]
        if found := _scan(posterior, scales[order, i], positions[order, axis], order):
            support, price, middle, half = found
            choice = np.log(len(gates) - 1) if i else 0.0
            proposals.append(Proposal(support - choice, price + choice, np.array([(axis, middle, half), gates[i]])))
    return max(proposals, key=lambda proposal: proposal.support, default=None)


def _scan(posterior: Posterior, scale: np.ndarray, places: np.ndarray, rows: np.ndarray) -> tuple[float, ...] | None:
    """The support, price, place and half-width of a step along sorted rows. Running sums score every gap."""
    gaps = np.diff(places)
    gaps[:1] = gaps[-1:] = 0  # One row at an end is an outlier rather than a step.
    if len(splits := np.flatnonzero(gaps > 1e-9)) < 2:
        return None
    pulls, whitened = (_jumps(own[rows] * scale[:, None])[splits] for own in (posterior.errors, posterior.whitened.T))
    # For a jump s of height 1: sᵀK⁻¹s, and the square of sᵀK⁻¹y.
    curvature = np.maximum(scale @ scale / 4 - np.square(whitened).sum(axis=1), 0)
    pull, variance = np.square(pulls).sum(axis=1), HEIGHTS[:, None] ** 2
    factors = variance * pull / (1 + variance * curvature) - pulls.shape[1] * np.log1p(variance * curvature)
    factors, gaps = logsumexp(factors / 2, axis=0) - np.log(len(HEIGHTS)), gaps[splits]
    joint = factors + np.log(gaps / gaps.sum())
    support, peak = float(logsumexp(joint)), joint.argmax()
    # The ramp has the mean and the variance of the place's posterior, near its peak.
    chances = np.exp(joint - support) * (np.abs(splits - splits[peak]) <= max(2, len(rows) // 10))
    middles = places[splits] + gaps / 2
    middle = np.average(middles, weights=chances)
    half = np.sqrt(np.average(3 * (middles - middle) ** 2 + gaps**2 / 4, weights=chances))
    return support, factors[peak] - support, middle, half


def _jumps(values: np.ndarray) -> np.ndarray:
    """For each gap between rows, the sum of the values times ½ before it and −½ after it."""
    sums = np.cumsum(values, axis=0)
    return sums[:-1] - sums[-1] / 2
