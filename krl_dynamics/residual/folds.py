"""Rows for an ensemble: each member trains on most of them, and is stopped and judged on its own share of the rest."""

from dataclasses import dataclass

import numpy as np

LEAST_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """Row indices as `train` takes them. A member that is one row short of the others has a row twice."""

    rows: np.ndarray  # (members, about 4/5 of the count)
    held_out: np.ndarray  # (members, about 1/5 of the count)
    judge: np.ndarray  # (count,) the member that never trains on each row; -1 where fewer than five leave none


def split(count: int, members: int, seed: int = 0) -> Folds:
    """Deal `count` rows, two or more, at random into at least five folds, and let member i hold out fold i."""
    folds = min(max(members, LEAST_FOLDS), count)
    fold = np.random.default_rng(seed).permutation(count) % folds
    own = [fold == member % folds for member in range(members)]
    return Folds(
        rows=np.stack([np.resize(np.flatnonzero(~mask), count - count // folds) for mask in own]),
        held_out=np.stack([np.resize(np.flatnonzero(mask), -(-count // folds)) for mask in own]),
        judge=np.where(fold < members, fold, -1),
    )
