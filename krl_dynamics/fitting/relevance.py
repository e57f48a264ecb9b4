"""The prior on a residual's weights, whose widths the data set (MacKay's automatic relevance determination).

Each input of a network has its own width, so one that explains nothing is pruned, and the residual generalises to
states that the log never visited. Each output has its own too, so a small residual stays small.
"""

from dataclasses import dataclass

import numpy as np

HIDDEN, OUTPUT = 1.0, 3.0  # The first widths.
NARROWEST, WIDEST = 0.02, 10.0
SHRINK = 0.6  # In one update. An input whose use the fit has yet to find must not be pruned at once.


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """Independent normal distributions, by weight's name."""

    centre: dict[str, np.ndarray]
    width: dict[str, np.ndarray]

    @classmethod
    def around(cls, weights: dict[str, np.ndarray]) -> "WeightPrior":
        """The first prior. It is centred on the random start, since a hidden layer at zero could never leave it."""
        hidden = {name for name in weights if _layer(name) is not None and not _is_last(name, weights)}
        widths = dict.fromkeys(hidden, HIDDEN) | {"coefficients": np.inf}  # A term's coefficient has its own unit.
        return cls(weights, {name: np.full(w.shape, widths.get(name, OUTPUT)) for name, w in weights.items()})

    @classmethod
    def holding(cls, weights: dict[str, np.ndarray], width: float) -> "WeightPrior":
        """A prior that keeps the weights near where they are."""
        return cls(weights, {name: np.full(array.shape, width) for name, array in weights.items()})

    def updated(self, weights: dict[str, np.ndarray], variances: dict[str, np.ndarray]) -> "WeightPrior":
        """The widths that best explain fitted weights with these posterior variances."""
        centre, width = dict(self.centre), dict(self.width)
        for name, variance in variances.items():
            last = _is_last(name, weights)
            if ".matrices." not in name or not (last or _layer(name) == 0):
                continue
            determined = np.clip(1 - variance / self.width[name] ** 2, 0, 1).sum(axis=int(last), keepdims=True)
            size = np.sqrt((weights[name] ** 2).sum(axis=int(last), keepdims=True) / np.maximum(determined, 0.3))
            centre[name] = np.zeros_like(variance)
            width[name] = np.broadcast_to(
                np.clip(size, np.maximum(NARROWEST, SHRINK * self.width[name]), WIDEST), variance.shape
            )
        return WeightPrior(centre, width)


def _layer(name: str) -> int | None:
    index = name.rpartition(".")[2]
    return int(index) if index.isdigit() else None


def _is_last(name: str, weights: dict[str, np.ndarray]) -> bool:
    layer = _layer(name)
    return layer is not None and f"{name.rpartition('.')[0]}.{layer + 1}" not in weights
