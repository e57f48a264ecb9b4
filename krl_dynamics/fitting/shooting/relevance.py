"""The prior on a residual's weights, whose widths the data set (MacKay's automatic relevance determination)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from krl_dynamics.dynamics.residuals.part import Group

NARROWEST, WIDEST = 0.02, 10.0  # For standardised inputs and outputs.
SHRINK = 0.6  # In one update. An input whose use the fit has yet to find must not be pruned at once.


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """Independent normal distributions, by the names of the groups."""

    groups: Sequence[Group]
    centre: dict[str, np.ndarray]
    width: dict[str, np.ndarray]

    @classmethod
    def of(cls, groups: Sequence[Group], weights: dict[str, np.ndarray]) -> "WeightPrior":
        """The first prior. It is centred on the random start, since a hidden layer at zero could never leave it."""
        return cls(groups, weights, {group.name: np.full(weights[group.name].shape, group.width) for group in groups})

    def holding(self, weights: dict[str, np.ndarray], width: float) -> "WeightPrior":
        """A fixed prior that keeps the networks' weights near where they are."""
        widths = {name: np.where(own < np.inf, width, own) for name, own in self.width.items()}
        return WeightPrior((), weights, widths)

    def updated(self, weights: dict[str, np.ndarray], variances: dict[str, np.ndarray]) -> "WeightPrior":
        """The widths that best explain fitted weights with these posterior variances."""
        centre, width = dict(self.centre), dict(self.width)
        for name, axis in ((group.name, group.pooled) for group in self.groups if group.pooled is not None):
            determined = np.clip(1 - variances[name] / width[name] ** 2, 0, 1).sum(axis=axis, keepdims=True)
            size = np.sqrt((weights[name] ** 2).sum(axis=axis, keepdims=True) / np.maximum(determined, 0.3))
            centre[name] = np.zeros_like(weights[name])
            width[name] = np.clip(size, np.maximum(NARROWEST, SHRINK * width[name]), WIDEST)
        return WeightPrior(self.groups, centre, width)
