"""All that is added to the knowledge's scores for rows of a table: a line in the scores, kernels and a network."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from krl_dynamics.residual.encoding import Encoder
from krl_dynamics.residual.network import Network
from krl_dynamics.tabular.residual.kernel import Inputs, Kernel

CHUNK = 4096  # Rows expanded at a time.
MAX_SLOPES = 64
# The kernels carry their trend this many standard deviations past the data, and then hold. Further out they would
# drift back to their mean.
REACH = 0.5


@dataclass(frozen=True, eq=False)
class Known:
    """What is known of some rows before any learning."""

    frame: pd.DataFrame  # The columns that the residual may see.
    scores: np.ndarray  # (rows, outputs) ρ(x)
    slopes: np.ndarray  # (rows, outputs, parameters) its derivatives with respect to the fitted parameters

    def columns(self) -> pd.DataFrame:
        """The frame, with the scores as further columns."""
        return self.frame.assign(**{f"<score {i}>": score for i, score in enumerate(self.scores.T)})

    def directions(self) -> pd.DataFrame:
        """The slopes as columns."""
        return pd.DataFrame(self.slopes.reshape(len(self.slopes), -1)[:, :MAX_SLOPES])


@dataclass(eq=False)
class Correction:
    """The learned part of a model. Each term is bounded for any input."""

    encoder: Encoder
    directions: Encoder  # The kernels may move along the formula's slopes, as if its parameters were fitted with them.
    # (4, outputs): gain, offset, low and high of gain·clip(ρ, low, high) + offset. 1 + gain is the paper's w.
    line: np.ndarray
    shares: np.ndarray  # (2, outputs) how much is kept of the kernels and of the network
    kernels: list[Kernel] = field(default_factory=list)  # Their outputs, side by side, are the model's.
    network: Network | None = None

    @property
    def kept(self) -> bool:
        """Whether it adds anything."""
        return bool(self.line[:2].any() or self.shares.any())

    def __call__(self, known: Known) -> np.ndarray:
        """What to add to the scores, shape (rows, outputs)."""
        total = self.linear(known.scores)
        if self.shares.any():
            cells, moves = self.cells(known)
            for start in range(0, len(total), CHUNK):
                rows = slice(start, start + CHUNK)
                total[rows] += (self.shares[:, None] * self.terms(cells[rows], moves[rows])).sum(axis=0)
        return total

    def linear(self, scores: np.ndarray) -> np.ndarray:
        """The line's term."""
        gain, offset, low, high = self.line
        return gain * np.clip(scores, low, high) + offset

    def cells(self, known: Known) -> tuple[np.ndarray, np.ndarray]:
        """The rows in the compact form of each encoder."""
        return self.encoder.compact(known.columns()), self.directions.compact(known.directions())

    def terms(self, cells: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The kernels' and the network's outputs before their shares, shape (2, rows, outputs)."""
        terms = np.zeros((2, len(cells), self.shares.shape[1]))
        if self.kernels:
            inputs = self.inputs(cells, moves)
            terms[0] = np.hstack([kernel(inputs) for kernel in self.kernels])
        if self.network is not None:
            with torch.no_grad():
                terms[1] = self.network(torch.from_numpy(self.encoder.expand(cells))).mean(dim=0).numpy()
        return terms

    def inputs(self, cells: np.ndarray, moves: np.ndarray) -> Inputs:
        """What the kernels see. The features are the encoder's, a constant, and the formula's slopes."""
        features = np.hstack(
            [self.encoder.expand(cells, REACH), np.ones((len(cells), 1)), self.directions.expand(moves, REACH)]
        )
        return Inputs(self.encoder.positions(cells, REACH), features)

    def groups(self) -> np.ndarray:
        """The kind and the column of each of those features, as `choose_prior` takes them."""
        kinds = np.unique(self.encoder.kinds, return_inverse=True)[1] + 1
        return np.array([*zip(kinds, self.encoder.source, strict=True), (0, 0), *[(-1, 0)] * self.directions.width])
