"""A residual M·G(x) whose features G come from a kernel, so that M and its leave-one-out errors have a closed form.

This is a Gaussian process. Its prior is a Matérn term in the rows' positions, which fades away from the data, plus a
linear term in bounded features, which holds its edge value there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

MAX_CENTRES = 2000
_SOLVE_BUDGET = 2e10  # Rows times centres squared: a second or two.


class Inputs(NamedTuple):
    """What the kernel sees of some rows."""

    positions: np.ndarray  # (rows, axes)
    features: np.ndarray  # (rows, features)

    def take(self, rows: np.ndarray | slice) -> "Inputs":
        """Some of the rows."""
        return Inputs(self.positions[rows], self.features[rows])


def matern(left: Tensor, right: Tensor) -> Tensor:
    """The Matérn 3/2 correlation of each pair of positions, which are in units of the length scales."""
    squared = left.square().sum(-1)[..., None] + right.square().sum(-1)[..., None, :] - 2 * left @ right.mT
    distance = (3 * squared).clamp(1e-30, 1e4).sqrt()
    return (1 + distance) * torch.exp(-distance)


@dataclass(frozen=True, eq=False)
class Prior:
    """How large and how smooth the residual is thought to be, in the targets' units."""

    rates: np.ndarray  # (axes,) one over each length scale
    amplitude: float
    sizes: np.ndarray  # (features,) the standard deviation of each feature's coefficient
    noise: float

    def variances(self, inputs: Inputs, mixes: np.ndarray) -> np.ndarray:
        """The variance of each weighted sum of the residual over rows; `mixes`, shape (rows, count), are the weights."""
        smooth = (mixes * (_correlation(inputs.positions, inputs.positions, self.rates) @ mixes)).sum(axis=0)
        return self.amplitude**2 * smooth + np.square((inputs.features * self.sizes).T @ mixes).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Kernel:
    """The fitted residual. G is the correlation with each centre, followed by the features."""

    rates: np.ndarray  # (axes,)
    centres: np.ndarray  # (centres, axes) positions of training rows
    matrix: np.ndarray  # (centres + features, outputs) M

    def __call__(self, inputs: Inputs) -> np.ndarray:
        """The residual, shape (rows, outputs)."""
        smooth, linear = np.split(self.matrix, [len(self.centres)])
        return _correlation(inputs.positions, self.centres, self.rates) @ smooth + inputs.features @ linear


def solve(prior: Prior, inputs: Inputs, targets: np.ndarray, weights: np.ndarray) -> tuple[Kernel, np.ndarray]:
    """The posterior mean, and what it would predict for each row had that row been left out.

    The first rows are the centres. With every row a centre the result is exact, and otherwise Nyström's approximation.
    """
    count = min(len(targets), MAX_CENTRES, int((_SOLVE_BUDGET / len(targets)) ** 0.5))
    centres = inputs.positions[:count]
    near = _correlation(inputs.positions, centres, prior.rates)
    root = scipy.linalg.cholesky(near[:count] + 1e-9 * np.eye(count), lower=True, check_finite=False)
    precision = np.sqrt(weights)[:, None] / prior.noise
    # Coordinates in which every coefficient has a standard normal prior, and the noise has unit variance.
    design = np.hstack([prior.amplitude * _below(root, near.T).T, inputs.features * prior.sizes]) * precision
    normal = design.T @ design
    normal[np.diag_indices_from(normal)] += 1 + 1e-15 * normal.trace()
    factor = scipy.linalg.cholesky(normal, lower=True, check_finite=False)
    whitened = _below(factor, design.T)
    projected = whitened @ (targets * precision)
    errors = targets - whitened.T @ projected / precision
    leverage = np.einsum("ij,ij->j", whitened, whitened)[:, None]
    smooth, linear = np.split(_below(factor, projected, "T"), [count])
    matrix = np.vstack([prior.amplitude * _below(root, smooth, "T"), prior.sizes[:, None] * linear])
    return Kernel(prior.rates, centres.copy(), matrix), targets - errors / np.maximum(1 - leverage, 1e-12)


def _correlation(left: np.ndarray, right: np.ndarray, rates: np.ndarray) -> np.ndarray:
    scaled = torch.from_numpy(right * rates)
    # Slices that stay in the cache are several times faster than one pass.
    pieces = torch.from_numpy(left * rates).split(max(1, 50_000 // len(right)))
    return torch.cat([matern(piece, scaled) for piece in pieces]).numpy()


def _below(triangle: np.ndarray, right: np.ndarray, trans: str = "N") -> np.ndarray:
    return scipy.linalg.solve_triangular(triangle, right, lower=True, trans=trans, check_finite=False)
