"""Choosing among models on held-out losses: the simplest that the data cannot tell from the best."""

from collections.abc import Sequence

import numpy as np

WORTHWHILE = 1.04  # A smaller ratio of errors is not worth a freer model, however sure it is.
PLAIN = 2.0  # A larger one needs no test.
BLOCK = 4  # Pieces.
CONFIDENCE = 1.5  # In standard errors.


def typical_error(losses: np.ndarray) -> float:
    """The geometric mean, over outputs and blocks of pieces, of the root-mean loss; the shape is (pieces, outputs).

    A held-out block may be the only visit to some region. Every model fails there, and that must not hide what the
    other blocks show, since the final model is fitted to it too.
    """
    blocks = np.array_split(losses, max(len(losses) // BLOCK, 1))
    return float(np.exp(np.log([block.mean(axis=0) for block in blocks]).mean() / 2))


def clearly_better(challenger: np.ndarray, holder: np.ndarray) -> bool:
    """Whether one model's losses are below another's on the same pieces by more than chance."""
    ratio = typical_error(holder) / typical_error(challenger)
    if not WORTHWHILE < ratio < PLAIN or len(holder) < 2:
        return ratio >= PLAIN
    # Bounded gains, so that one loud piece cannot decide alone, nor a quiet one count as much as the rest.
    gains = ((holder - challenger) / (holder + challenger + np.median(challenger, axis=0))).mean(axis=1)
    return bool(gains.mean() > CONFIDENCE * gains.std(ddof=1) / len(gains) ** 0.5)


def simplest_adequate(losses: Sequence[np.ndarray]) -> int:
    """The index of the first model, in order of freedom, that the best does not clearly beat."""
    best = min(losses, key=typical_error)
    return next(i for i, loss in enumerate(losses) if not clearly_better(best, loss))


def still_open(losses: Sequence[np.ndarray], thorough: bool) -> list[int]:
    """The models, in order of freedom, among which more held-out data could change the choice.

    Unless `thorough`, a test that has been passed is not repeated.
    """
    errors = np.array([typical_error(loss) for loss in losses])
    best, chosen = int(errors.argmin()), simplest_adequate(losses)
    if not thorough:
        return [chosen] if errors[chosen] <= WORTHWHILE * errors[best] else [chosen, best]
    # A freer model stays while bad luck in fitting could explain its loss, and a simpler one while chance could.
    reach = np.where(np.arange(len(errors)) > best, 1.25, 1.5 * PLAIN) ** (1 / max(len(losses[0]) // 8, 1) ** 0.5)
    return [int(i) for i in np.flatnonzero(errors <= reach * errors[best])]
