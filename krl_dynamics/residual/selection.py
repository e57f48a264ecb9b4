"""The one rule by which models are compared on held-out losses: the one-standard-error rule, on paired folds.

Losses are positive, such as mean squared errors, with the shape (folds,) or (folds, outputs). Models are compared by
ratios of errors, so that neither an output's unit nor a loud fold decides.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

WORTHWHILE = 1.03  # A smaller ratio of errors does not justify a more complex model, however certain it is.
QUIET = 0.1  # This share of the mean loss is added to each fold's, so that one in which nothing happens cannot decide.


def log_errors(losses: np.ndarray) -> np.ndarray:
    """The logarithm of each fold's root loss, averaged over the outputs. NaN marks an output that a fold lacks."""
    losses = np.minimum(np.reshape(losses, (len(losses), -1)), 1e150) + 1e-300
    return np.nanmean(np.log(losses + QUIET * np.nanmean(losses, axis=0)), axis=1) / 2 - np.log1p(QUIET) / 2


def typical_error(losses: np.ndarray) -> float:
    """The geometric mean of the folds' errors, by which models are ranked."""
    return float(np.exp(log_errors(losses).mean()))


def advantage(challenger: np.ndarray, holder: np.ndarray) -> tuple[float, float]:
    """The logarithm of the holder's error over the challenger's on the same folds, and its standard error."""
    gains = log_errors(holder) - log_errors(challenger)
    return float(gains.mean()), float(gains.std(ddof=1) / len(gains) ** 0.5) if len(gains) > 1 else 0.0


def clearly_better(challenger: np.ndarray, holder: np.ndarray, worthwhile: float = WORTHWHILE) -> bool:
    """Whether one model's error is below another's by a worthwhile ratio, and a standard error beyond that."""
    gain, error = advantage(challenger, holder)
    return gain - error > np.log(worthwhile)


def steadily_better(challenger: np.ndarray, holder: np.ndarray) -> bool:
    """Whether it is clearly better even without the fold that favours it most.

    A search that tries many models on few folds needs this: one in five that are no better would pass `clearly_better`.
    """
    gains = np.sort(log_errors(holder) - log_errors(challenger))[: max(len(holder) - 1, 2)]
    return gains.mean() - (gains.std(ddof=1) / len(gains) ** 0.5 if len(gains) > 1 else 0) > np.log(WORTHWHILE)


def simplest_adequate(losses: Sequence[np.ndarray], worthwhile: float = WORTHWHILE) -> int:
    """The index of the first model, the simplest first, that the best does not clearly beat."""
    best = min(losses, key=typical_error)
    return next(i for i, loss in enumerate(losses) if not clearly_better(best, loss, worthwhile))


def averaging_weights(losses: Sequence[np.ndarray], worthwhile: float = WORTHWHILE) -> np.ndarray:
    """Weights for averaging models, the simplest first: the adequate one, and those that beat it but not clearly.

    Each of the latter stands to the former as the odds that its gain is worthwhile.
    """
    kept, weights = simplest_adequate(losses, worthwhile), np.zeros(len(losses))
    weights[kept] = 1
    for i, loss in enumerate(losses):
        gain, error = advantage(loss, losses[kept])
        if gain > np.log(worthwhile):
            chance = ndtr(min((gain - np.log(worthwhile)) / max(error, 1e-12), 1))
            weights[i] = chance / (1 - chance)
    return weights / weights.sum()
