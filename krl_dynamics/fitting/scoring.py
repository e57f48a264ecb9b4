"""Free-run predictions of held-out samples, each from a start that only earlier samples have set."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from krl_dynamics.fitting import starts as start_states
from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import Windows

PIECES = 8


@dataclass(frozen=True, eq=False)
class Exam:
    """Windows whose first part, up to `split`, sets the start, and whose rest is scored."""

    smoother: Smoother
    windows: Windows
    split: np.ndarray
    timescale: float

    @classmethod
    def of(
        cls, smoother: Smoother, whole: Windows, blocks: Windows, horizon: float, timescale: float, states: int
    ) -> "Exam":
        """Score `blocks` in pieces of at most `horizon` seconds. A warm-up reaches back within `whole`."""
        record, rows = smoother.record, []
        for first, last in blocks.pairs():
            origin = whole.first[np.searchsorted(whole.first, first, side="right") - 1]
            seen = record.measured[slice(*np.searchsorted(record.measured, [origin, last]))]
            if len(seen) < 2:
                continue
            spacing = (record.t[seen[-1]] - record.t[seen[0]]) / (len(seen) - 1)
            least = -(-2 * states * len(seen) // int(np.isfinite(record.y[seen]).sum()))
            low = int(np.searchsorted(seen, first))
            warmup = max(least, round(min(6 * timescale, horizon) / spacing))
            low = max(low, least, min(warmup, low + (len(seen) - low) // 3))
            if low >= len(seen):
                continue
            pieces = min(len(seen) - low, max(1, int(np.ceil((len(seen) - low) * spacing / horizon - 0.05))))
            edges = np.linspace(low, len(seen), pieces + 1).round().astype(int)
            rows += [(seen[max(a - warmup, 0)], seen[a], seen[b - 1] + 1) for a, b in pairwise(edges)]
        table = np.array(rows, dtype=np.int64).reshape(-1, 3)
        return cls(smoother, Windows.of(table[:, [0, 2]]), table[:, 1], timescale)

    @property
    def scored(self) -> Windows:
        return Windows(self.split, self.windows.last)

    def starts(self, trial: Trial) -> np.ndarray:
        """Where each window starts, as its warm-up sets it."""
        warmups = Windows(self.windows.first, self.split.copy())
        guess = start_states.first_guess(trial, self.smoother, warmups, self.timescale)
        return start_states.refine(trial, warmups, guess)[0]

    def predict(self, trial: Trial) -> np.ndarray:
        """The channels at the scored samples, shape (samples, channel); NaN after a run has failed."""
        seen = trial.simulate(self.windows, self.starts(trial)).seen
        return seen[self.windows.samples() >= np.repeat(self.split, self.windows.sizes), : len(trial.record.channels)]

    def losses(self, trial: Trial) -> np.ndarray:
        """Mean squared errors as shares of each channel's variance, shape (pieces, channel), for choosing a model."""
        record, samples = trial.record, self.scored.samples()
        with np.errstate(all="ignore"):
            squares = (record.errors(self.predict(trial), samples) / record.spread) ** 2
        measured = np.isfinite(record.y[samples])
        squares = np.where(measured, np.fmin(squares, 100.0), 0)  # A run that fails is very wrong, not infinitely so.
        cuts = np.linspace(0, len(samples), min(PIECES, len(samples)), endpoint=False).astype(int)
        return np.add.reduceat(squares, cuts) * len(cuts) / np.maximum(measured.sum(axis=0), 1) + 1e-14


def rmse(record: Record, predicted: np.ndarray, samples: np.ndarray) -> dict[str, float]:
    """Each channel's root-mean-square error; infinite if a run failed."""
    with np.errstate(all="ignore"):
        squares = np.nan_to_num(record.errors(predicted, samples) ** 2, nan=np.inf, posinf=np.inf)
    measured = np.isfinite(record.y[samples])
    columns = zip(record.channels, squares.T, measured.T, strict=True)
    return {name: float(np.sqrt(column[known].mean())) for name, column, known in columns if known.any()}
