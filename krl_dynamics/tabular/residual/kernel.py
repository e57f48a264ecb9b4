"""A residual M·G(x) whose features G come from a kernel, so that M and its leave-one-out errors have a closed form.

This is a Gaussian process. Its prior has a rough and a smooth term in the rows' positions, and a linear term in bounded
features.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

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


def covariance(left: Tensor, right: Tensor, rates: Tensor, amplitudes: Tensor) -> Tensor:
    """The rough (Matérn 3/2) plus the smooth (Gaussian) term for each pair of positions, shape (left, right)."""
    left, right = left * rates[:, None], right * rates[:, None]
    # |a − b|² for both terms as one matrix product.
    left = torch.cat([-2 * left, left.square().sum(-1, keepdim=True), torch.ones_like(left[..., :1])], dim=-1)
    right = torch.cat([right, torch.ones_like(right[..., :1]), right.square().sum(-1, keepdim=True)], dim=-1)
    return _Terms.apply(left @ right.mT, amplitudes.square())


class _Terms(torch.autograd.Function):
    """The terms from squared distances. The derivative is by hand, as that of the root is infinite at zero."""

    @staticmethod
    def forward(context: Any, squared: Tensor, variances: Tensor) -> Tensor:
        distance = squared[0].clamp(0, 3000).mul_(3).sqrt_()
        decay = distance.neg().exp_()
        rough, smooth = distance.add_(1).mul_(decay), squared[1].clamp(0, 200).mul_(-0.5).exp_()
        context.save_for_backward(decay, rough, smooth, variances)
        return (rough * variances[0]).add_(smooth, alpha=float(variances[1]))

    @staticmethod
    def backward(context: Any, *seeds: Tensor) -> tuple[Tensor, Tensor]:
        (decay, rough, smooth, variances), seed = context.saved_tensors, seeds[0]
        slopes = (
            torch.stack([decay, smooth])
            .mul_(seed)
            .mul_((variances * variances.new_tensor([-1.5, -0.5]))[:, None, None])
        )
        return slopes, torch.stack([term.flatten() @ seed.flatten() for term in (rough, smooth)])


@dataclass(frozen=True, eq=False)
class Shape:
    """The rough and the smooth term."""

    rates: np.ndarray  # (2, axes) one over each length scale
    amplitudes: np.ndarray  # (2,) in units of the prior's size

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`covariance` on arrays."""
        fixed = [torch.tensor(array) for array in (right, self.rates, self.amplitudes)]
        # Slices that stay in the cache are several times faster than one pass.
        return torch.cat([covariance(piece, *fixed) for piece in torch.tensor(left).split(64)]).numpy()


@dataclass(frozen=True, eq=False)
class Prior:
    """How large and how smooth the residual is thought to be."""

    size: float  # The unit of the other fields, in the targets' units.
    shape: Shape
    spreads: np.ndarray  # (features,) the standard deviation of each feature's coefficient
    noise: float

    def variances(self, inputs: Inputs, mixes: np.ndarray) -> np.ndarray:
        """The variance of each sum of the residual over rows whose weights `mixes`, shape (rows, count), gives."""
        curved = (mixes * (self.shape(inputs.positions, inputs.positions) @ mixes)).sum(axis=0)
        return self.size**2 * (curved + np.square((inputs.features * self.spreads).T @ mixes).sum(axis=0))


@dataclass(frozen=True, eq=False)
class Kernel:
    """The fitted residual. G is the covariance with each centre, followed by the features."""

    shape: Shape
    centres: np.ndarray  # (centres, axes) positions of training rows
    matrix: np.ndarray  # (centres + features, outputs) M

    def __call__(self, inputs: Inputs) -> np.ndarray:
        """The residual, shape (rows, outputs)."""
        curved, linear = np.split(self.matrix, [len(self.centres)])
        return self.shape(inputs.positions, self.centres) @ curved + inputs.features @ linear


def solve(prior: Prior, inputs: Inputs, targets: np.ndarray, weights: np.ndarray) -> tuple[Kernel, np.ndarray]:
    """The posterior mean, and what it would predict for each row had that row been left out.

    The first rows are the centres. With every row a centre the result is exact, and otherwise Nyström's approximation.
    """
    count = min(len(targets), MAX_CENTRES, int((_SOLVE_BUDGET / len(targets)) ** 0.5))
    centres = inputs.positions[:count]
    near = prior.shape(inputs.positions, centres)
    root = scipy.linalg.cholesky(near[:count] + 1e-9 * near[0, 0] * np.eye(count), lower=True, check_finite=False)
    precision = np.sqrt(weights)[:, None] / prior.noise
    # Coordinates in which every coefficient has a standard normal prior, and the noise has unit variance.
    design = np.hstack([_below(root, near.T).T, inputs.features * prior.spreads]) * precision
    normal = design.T @ design
    normal[np.diag_indices_from(normal)] += 1 + 1e-15 * normal.trace()
    factor = scipy.linalg.cholesky(normal, lower=True, check_finite=False)
    whitened = _below(factor, design.T)
    projected = whitened @ (targets * precision)
    errors = targets - whitened.T @ projected / precision
    leverage = np.einsum("ij,ij->j", whitened, whitened)[:, None]
    curved, linear = np.split(_below(factor, projected, "T"), [count])
    matrix = np.vstack([_below(root, curved, "T"), prior.spreads[:, None] * linear])
    return Kernel(prior.shape, centres.copy(), matrix), targets - errors / np.maximum(1 - leverage, 1e-12)


def _below(triangle: np.ndarray, right: np.ndarray, trans: str = "N") -> np.ndarray:
    return scipy.linalg.solve_triangular(triangle, right, lower=True, trans=trans, check_finite=False)
