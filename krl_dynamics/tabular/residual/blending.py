"""How much to keep of each learned term: as much as rows that it has not seen support."""

from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.residual.least_squares import Normal, levenberg_marquardt
from krl_dynamics.tabular.residual.losses import Loss, Squared

# Gains in log-likelihood that chance rarely gives: for a line that is judged on its own rows, and for held-out terms.
LINE_EVIDENCE, HELD_OUT_EVIDENCE = 6.0, 3.5
# Networks are stopped on the rows that then judge them, which flatters them by about this much.
FLATTERY = 3.0


@dataclass(frozen=True, eq=False)
class Mixture:
    """The loss of scores + terms·shares, as a problem for `levenberg_marquardt`."""

    loss: Loss
    scores: np.ndarray  # (rows, outputs)
    terms: np.ndarray  # (rows, outputs, count)
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,)

    def cost(self, unknowns: np.ndarray) -> float:
        return float(self.weights @ self.loss.value(self.scores + self.terms @ unknowns, self.targets))

    def linearize(self, unknowns: np.ndarray) -> Normal:
        scores, weighted = self.scores + self.terms @ unknowns, self.terms * self.weights[:, None, None]
        gradient = np.tensordot(self.loss.slope(scores, self.targets), weighted)
        curvature = np.tensordot(weighted, self.loss.curve(scores, self.targets, self.terms), axes=((0, 1), (0, 1)))
        return Normal(self.cost(unknowns), gradient, curvature)

    def supports(self, shares: np.ndarray, evidence: float) -> bool:
        """Whether these shares beat none at all by that much log-likelihood, and not through a few rows alone."""
        before = self.loss.value(self.scores, self.targets)
        gains = self.weights * (before - self.loss.value(self.scores + self.terms @ shares, self.targets))
        return bool(gains.sum() > evidence and gains.sum() > len(gains) ** 0.5 * gains.std())


def fit_line(loss: Loss, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`Correction.line`: it rescales and shifts knowledge that is clearly off, and drops what is useless."""
    mean, reach = scores.mean(axis=0), np.ptp(scores, axis=0) / 2
    shift = loss.constant(targets, weights) - mean
    varies = reach > 1e-12 * np.abs(mean)
    terms = np.stack([(scores - mean) * varies, np.broadcast_to(shift, scores.shape)], axis=-1)
    mixture = Mixture(loss, scores, terms, targets, weights)

    def best(low: float, high: float) -> np.ndarray:
        start, lower, upper = np.array([[-1.0, 1.0], [low, -np.inf], [high, np.inf]])
        return levenberg_marquardt(mixture, start, lower, upper, damping=1e-9, tolerance=1e-12).unknowns

    limit = np.inf if isinstance(loss, Squared) else 10.0  # Separable classes would send the weight to infinity.
    free = best(-limit, limit)
    sharper = replace(mixture, loss=loss.rescaled(scores + terms @ free, targets, weights))
    # The knowledge is kept whole if the rows allow that, or else dropped whole if they allow that.
    options = (best(0.0, 0.0), np.array([-1.0, 1.0]), free)
    shares = next(option for option in options if not sharper.cost(option) > sharper.cost(free) + HELD_OUT_EVIDENCE)
    gain, move = shares * mixture.supports(shares, LINE_EVIDENCE)
    gain = gain * varies
    return np.stack([gain, move * shift - gain * mean, scores.min(axis=0) - reach, scores.max(axis=0) + reach])


def fit_shares(mixture: Mixture) -> np.ndarray:
    """The shares of the kernel's and the network's held-out outputs; zeros unless they clearly help."""
    # For classes the kernel takes one Newton step, which falls short where they separate well.
    upper = np.array([1.0 if isinstance(mixture.loss, Squared) else 5.0, 1.0]) * mixture.terms.any(axis=(0, 1))
    shares = levenberg_marquardt(mixture, np.full(2, 0.5), 0.0, upper).unknowns
    if upper.all():
        alone = levenberg_marquardt(mixture, np.full(2, 0.5), 0.0, upper * (1, 0)).unknowns
        scores = mixture.scores + mixture.terms @ shares
        sharper = replace(mixture, loss=mixture.loss.rescaled(scores, mixture.targets, mixture.weights))
        shares += (alone - shares) * FLATTERY / max(sharper.cost(alone) - sharper.cost(shares), FLATTERY)
    return shares * mixture.supports(shares, HELD_OUT_EVIDENCE)
