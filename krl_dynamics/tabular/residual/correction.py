"""All that is added to the knowledge's scores for rows of a table: a line in the scores, kernels and a network."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from krl_dynamics.residual.encoding import Encoder
from krl_dynamics.residual.network import Network
from krl_dynamics.tabular.residual.kernel import Inputs, Kernel

CHUNK = 4096  # Rows expanded at a time.
# The kernels carry their trend this many standard deviations past the data, and then hold. Further out they would
# drift back to their mean.
REACH = 2.0


@dataclass(frozen=True, eq=False)
class Known:
    """What is known of some rows before any learning."""

    frame: pd.DataFrame  # The columns that the residual may see.
    scores: np.ndarray  # (rows, outputs) ρ(x)
    slopes: np.ndarray  # (rows, outputs, parameters) its derivatives with respect to the fitted parameters

    def columns(self) -> pd.DataFrame:
        """The frame, with the scores as further columns."""
        return self.frame.assign(**{f"<score {i}>": score for i, score in enumerate(self.scores.T)})

    def directions(self, basis: np.ndarray) -> pd.DataFrame:
        """Combinations of the first slopes, as columns."""
        return pd.DataFrame(self.slopes.reshape(len(self.slopes), -1)[:, : len(basis)] @ basis)


class Encoded(NamedTuple):
    """The same in the compact form of each encoder."""

    cells: np.ndarray  # (rows, columns)
    moves: np.ndarray  # (rows, directions)
    scores: np.ndarray  # (rows, outputs)

    def take(self, rows: slice) -> "Encoded":
        """Some of the rows."""
        return Encoded(*(part[rows] for part in self))


@dataclass(eq=False)
class Correction:
    """The learned part of a model. Each term is bounded for any input."""

    encoder: Encoder
    directions: Encoder  # The kernels may move along the formula's slopes, as if its parameters were fitted with them.
    # (4, outputs): gain, offset, low and high of gain·clip(ρ, low, high) + offset. 1 + gain is the paper's w.
    line: np.ndarray
    shares: np.ndarray  # (2, outputs) how much is kept of the kernels and of the network
    sizes: np.ndarray  # (2, outputs) the formula's root mean square, and the most that the kernels take it to be
    basis: np.ndarray  # (slopes, directions) makes the slopes orthonormal on the training rows
    kernels: list[tuple[int, Kernel]] = field(default_factory=list)  # Each with the first output that it adds to.
    network: Network | None = None
    ranked: list[int] = field(default_factory=list)  # Skewed columns, whose quantile is a further axis.
    reach: float = REACH

    @classmethod
    def nothing(cls, outputs: int) -> "Correction":
        """One that adds nothing, and holds nothing of any column."""
        line, shares, sizes = np.zeros((4, outputs)), np.zeros((2, outputs)), np.ones((2, outputs))
        return cls(Encoder([]), Encoder([]), line, shares, sizes, np.zeros((0, 0)))

    @property
    def kept(self) -> bool:
        """Whether it adds anything."""
        return bool(self.line[:2].any() or self.shares.any())

    def __call__(self, known: Known) -> np.ndarray:
        """What to add to the scores, shape (rows, outputs)."""
        total = self.linear(known.scores)
        if self.shares.any():
            encoded = self.encode(known)
            for start in range(0, len(total), CHUNK):
                rows = slice(start, start + CHUNK)
                total[rows] += (self.shares[:, None] * self.terms(encoded.take(rows))).sum(axis=0)
        return total

    def linear(self, scores: np.ndarray) -> np.ndarray:
        """The line's term."""
        gain, offset, low, high = self.line
        return gain * np.clip(scores, low, high) + offset

    def encode(self, known: Known) -> Encoded:
        """The rows as the encoders see them."""
        moves = self.directions.compact(known.directions(self.basis))
        return Encoded(self.encoder.compact(known.columns()), moves, known.scores)

    def terms(self, rows: Encoded) -> np.ndarray:
        """The kernels' and the network's outputs before their shares, shape (2, rows, outputs)."""
        terms = np.zeros((2, *rows.scores.shape))
        inputs = self.inputs(rows) if self.kernels else []
        for first, kernel in self.kernels:
            terms[0, :, first : first + kernel.matrix.shape[-1]] += kernel(inputs[first])
        if self.network is not None:
            with torch.no_grad():
                terms[1] = self.network(torch.from_numpy(self.encoder.expand(rows.cells))).mean(dim=0).numpy()
        return terms

    def inputs(self, rows: Encoded) -> list[Inputs]:
        """What the kernel of each output sees."""
        plain = np.hstack([np.ones((len(rows.cells), 1)), self.directions.expand(rows.moves, self.reach)])
        shared = self.positions(rows.cells), self.encoder.expand(rows.cells, self.reach), plain
        # The floor keeps the residual from vanishing where the formula crosses zero.
        levels = np.log(np.square(np.minimum(np.abs(rows.scores), self.sizes[1]) / self.sizes[0]) + 0.1) / 2
        return [Inputs(*shared, level) for level in levels.T]

    def positions(self, cells: np.ndarray) -> np.ndarray:
        """The kernels' coordinates."""
        quantiles = [self.encoder.columns[i].quantiles(cells[:, i]) for i in self.ranked]
        return np.column_stack([self.encoder.positions(cells, self.reach), *quantiles])
