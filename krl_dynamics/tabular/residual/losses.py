"""The paper's three losses, each scaled so that a sum over rows reads as a negative log-likelihood.

Scores and targets have the shape (..., outputs). With two classes there is one output: the logit of the second class,
whose target is 0 or 1. With more there is a logit for each class, and the targets are one-hot.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True, eq=False)
class Squared:
    """Half the squared error, in units of each output's `scale`."""

    scale: np.ndarray  # (outputs,)

    def value(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The loss of each row, shape (...,)."""
        return 0.5 * np.square((scores - targets) / self.scale).sum(axis=-1)

    def slope(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Its gradient with respect to the scores."""
        return (scores - targets) / self.scale**2

    def curve(self, scores: np.ndarray, targets: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Its Hessian times `directions`, shape (rows, outputs, count)."""
        return directions / self.scale[:, None] ** 2

    def constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best scores that are the same for every row."""
        return np.average(targets, axis=0, weights=weights)

    def as_regression(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change that each row asks of its scores, and the row's relative precision."""
        return targets - scores, np.ones(len(scores))

    def rescaled(self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "Squared":
        """The same loss in units of these scores' errors. The floor keeps round-off from looking like a signal."""
        error = np.sqrt(np.average(np.square(scores - targets), axis=0, weights=weights))
        return Squared(np.maximum(error, np.maximum(1e-14 * np.abs(targets).max(axis=0), 1e-100)))

    def parts(self) -> "list[tuple[slice, Loss]]":
        """The groups of outputs that can be fitted apart, each with its loss."""
        return [(slice(i, i + 1), Squared(self.scale[i : i + 1])) for i in range(len(self.scale))]


class Logistic:
    """Cross-entropy. Its methods mean what those of `Squared` do."""

    scale = np.ones(1)

    def value(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        total = np.logaddexp(0, scores[..., 0]) if scores.shape[-1] == 1 else np.logaddexp.reduce(scores, axis=-1)
        return total - (scores * targets).sum(axis=-1)

    def slope(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return probabilities(scores) - targets

    def curve(self, scores: np.ndarray, targets: np.ndarray, directions: np.ndarray) -> np.ndarray:
        chance = probabilities(scores)[..., None]
        return chance * (directions - (chance * directions).sum(axis=1, keepdims=True))

    def constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        share = np.clip(np.average(targets, axis=0, weights=weights), 1e-12, 1 - 1e-12)
        return special.logit(share) if len(share) == 1 else np.log(share)

    def as_regression(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chance = probabilities(scores)
        precision = (chance * (1 - chance)).mean(axis=-1)
        # Newton's step is unbounded on a row that the scores get confidently wrong.
        precision = np.maximum(precision, 0.2 * precision.mean() + 1e-4)
        return (targets - chance) / precision[:, None], precision / precision.mean()

    def rescaled(self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "Logistic":
        return self

    def parts(self) -> "list[tuple[slice, Loss]]":
        return [(slice(None), self)]


class Exponential(Logistic):
    """AdaBoost's exp(−margin), with the margin scaled so that the best scores are still logits."""

    _STRAIGHT = 30.0  # It goes on as a straight line from here, so that a wrong formula cannot overflow it.

    def value(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        side, size = self._terms(scores, targets)
        return size * (1 + np.maximum(-(side * scores).sum(axis=-1) - self._STRAIGHT, 0))

    def slope(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        side, size = self._terms(scores, targets)
        return -side * size[..., None]

    def curve(self, scores: np.ndarray, targets: np.ndarray, directions: np.ndarray) -> np.ndarray:
        side, size = self._terms(scores, targets)
        return (size[:, None] * side)[..., None] * (side[..., None] * directions).sum(axis=1, keepdims=True)

    def _terms(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        side = targets - 1 / max(scores.shape[-1], 2)
        return side, 2 * np.exp(np.minimum(-(side * scores).sum(axis=-1), self._STRAIGHT))


Loss = Squared | Logistic


def probabilities(logits: np.ndarray) -> np.ndarray:
    """The chance of each class that has a logit."""
    return special.expit(logits) if logits.shape[-1] == 1 else special.softmax(logits, axis=-1)
