"""How much to keep of each learned term: as much as rows that it has not seen support."""

from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.residual.least_squares import Normal, levenberg_marquardt
from krl_dynamics.residual.selection import WORTHWHILE, averaging_weights, clearly_better
from krl_dynamics.tabular.residual.losses import Loss, Squared

# Gains in log-likelihood that chance rarely gives: for a line that is judged on its own rows, and on held-out rows.
LINE_EVIDENCE, HELD_OUT_EVIDENCE = 6.0, 3.0
# Networks are stopped on the rows that then judge them, which flatters them by about this much.
FLATTERY = 3.0
FOLDS = 10


def fold_losses(
    loss: Loss, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, units: np.ndarray | None = None
) -> np.ndarray:
    """The losses of rows in random order as `residual.selection` takes them, shape (folds,).

    For classes they are the squared perplexity. So for any loss, the logarithm of a ratio of errors is the gain in
    log-likelihood for each row. Rows with the same number among `units` share a fold.
    """
    folds = (np.arange(len(targets)) if units is None else units) % FOLDS
    means = np.bincount(folds, weights * loss.value(scores, targets)) / np.bincount(folds) / weights.mean()
    if isinstance(loss, Squared):  # Round-off is no signal.
        return means + loss.value(1e-13 * np.abs(targets).max(axis=0), np.zeros(targets.shape[1]))
    return np.exp(2 * np.minimum(means, 100))


def worthwhile(rows: int) -> float:
    """The ratio of errors that justifies more of a model. Many rows can show a smaller gain than the usual one."""
    return min(WORTHWHILE, float(np.exp(HELD_OUT_EVIDENCE / rows)))


def weight_against(
    loss: Loss, simpler: np.ndarray, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, flattery: float = 0.0
) -> float:
    """The weight of some held-out scores, flattered by so much log-likelihood, in an average with a simpler model's."""
    losses = [fold_losses(loss, own, targets, weights) for own in (simpler, scores)]
    return float(averaging_weights(losses, worthwhile(len(targets)) * np.exp(flattery / len(targets)))[1])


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


def fit_line(loss: Loss, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A gain and an offset, shape (2, outputs): they correct knowledge that is clearly off, and drop the useless."""
    mean, varies = scores.mean(axis=0), varying(scores)
    shift = loss.constant(targets, weights) - mean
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
    losses = [fold_losses(loss, own, targets, weights) for own in (scores + terms @ shares, scores)]
    gain, move = shares * clearly_better(losses[0], losses[1], np.exp(LINE_EVIDENCE / len(targets)))
    gain = gain * varies
    return np.stack([gain, move * shift - gain * mean])


def varying(scores: np.ndarray) -> np.ndarray:
    """Whether each output's scores differ by more than round-off."""
    return np.ptp(scores, axis=0) > 1e-12 * np.abs(scores.mean(axis=0))


def line_range(gain: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The scores between which a line acts, shape (2, outputs). Past them the formula alone carries the trend.

    That is half their range past the training scores, and the further the less weight the formula has.
    """
    reach = np.ptp(scores, axis=0) / 2 / np.clip(1 + gain, 1e-3, 1)
    return np.stack([scores.min(axis=0) - reach, scores.max(axis=0) + reach])


def fit_shares(mixture: Mixture) -> np.ndarray:
    """The shares of the kernel's and the network's held-out outputs."""
    present, squared = np.abs(mixture.terms).max(axis=(0, 1)) > 0, isinstance(mixture.loss, Squared)
    # For classes the kernel takes one Newton step, which falls short where they separate well.
    upper = np.array([1.0 if squared else 5.0, 1.0]) * present
    # For a quantity it is a posterior mean, and so is shrunk already.
    alone = upper * (1, 0) if squared else levenberg_marquardt(mixture, np.full(2, 0.5), 0.0, upper * (1, 0)).unknowns
    if not present[1]:
        return alone
    shares = levenberg_marquardt(mixture, np.full(2, 0.5), 0.0, upper).unknowns
    if not present[0]:
        return shares
    scores = mixture.scores + mixture.terms @ shares
    sharper = replace(mixture, loss=mixture.loss.rescaled(scores, mixture.targets, mixture.weights))
    gain = sharper.cost(alone) - sharper.cost(shares)
    return alone + (shares - alone) * (1 - FLATTERY / max(gain, FLATTERY))
