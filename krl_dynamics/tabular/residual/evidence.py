"""The kernel's prior, chosen to make the training rows most probable."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.residual.training import train
from krl_dynamics.tabular.residual.kernel import Inputs, Prior, Shape, covariance

ONE_BLOCK = 450  # More rows than this are scored as independent blocks, which bounds the cost.
BLOCK, NEAR_BLOCKS, RANDOM_BLOCKS = 300, 6, 4
FREE_SIZE = 3.0  # The prior size of a coefficient that is left free, against targets of size 1.
_LEAST_NOISE = 3e-4


def choose_prior(
    inputs: Inputs, axes: np.ndarray, groups: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[Prior, bool]:
    """The most probable prior for targets (rows, outputs) in random order, and whether Ctrl-C cut the search short.

    Args:
        axes: For each axis of the positions, its column. A column has one length scale.
        groups: For each feature, (kind, column), shape (features, 2). Those of kind -1 are left free. The others
            have one prior size for each kind and column, which is drawn towards that of the kind.
    """
    size = max(float(np.sqrt(np.average(np.square(targets).mean(axis=1), weights=weights))), 1e-100)
    blocks = torch.as_tensor(_blocks(inputs.positions))
    positions, features, wanted, precision = (
        torch.tensor(array)[blocks] for array in (inputs.positions, inputs.features, targets / size, weights)
    )
    search = _Search(axes, groups)

    def surprise(_: Tensor) -> Tensor:
        rates, amplitudes, spreads, noise = search()
        total = search.penalty()
        for at, linear, values, trust in zip(positions, features * spreads, wanted, precision, strict=True):
            total = total + _Gaussian.apply(covariance(at, at, rates, amplitudes), linear, noise**2 / trust, values)
        return total

    with torch.no_grad():
        # A search that starts too smooth takes fine structure for noise, and stays there.
        starts = [(0.0, -0.7), (1.3, -1.0), (2.6, -1.0)]
        scores = [float(surprise(search.start(*start))) for start in starts]
        search.start(*starts[int(np.argmin(scores))])
    ended = train(
        search, surprise, np.arange(1), optimizer="lbfgs", epochs=40, patience=4, tolerance=0.2 / blocks.numel()
    )
    rates, amplitudes, spreads, noise = (value.detach().numpy() for value in search())
    return Prior(size, Shape(rates, amplitudes), spreads, float(noise)), ended.interrupted


class _Search(nn.Module):
    """The prior's numbers as logarithms of their ratios to a first guess, with a weak prior of their own."""

    def __init__(self, axes: np.ndarray, groups: np.ndarray) -> None:
        super().__init__()
        columns, axis = np.unique(axes, return_inverse=True)
        _, group = np.unique(groups, axis=0, return_inverse=True)
        _, kind, counts = np.unique(groups[:, 0], return_inverse=True, return_counts=True)
        self.axis, self.group, self.kind = map(torch.as_tensor, (axis, group, kind))
        self.free = torch.as_tensor(groups[:, 0] < 0)
        self.rate, self.spread = 0.5 / max(len(columns), 1) ** 0.5, torch.as_tensor(0.3 / np.sqrt(counts[kind]))
        self.overall, self.by_column, self.by_term, self.by_kind, self.by_group = (
            nn.Parameter(torch.zeros(shape, dtype=torch.float64))
            for shape in (5, len(columns), (2, len(columns)), len(counts), int(group.max()) + 1)
        )

    def start(self, rate: float, noise: float) -> Tensor:
        return self.overall.copy_(self.overall.new_tensor([rate + 0.3, rate / 2, -0.7, -0.5, noise]))

    def forward(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        rates, amplitudes, noise = self.overall.exp().split(2)
        rates = self.rate * rates[:, None] * (self.by_column + self.by_term)[:, self.axis].exp()
        spreads = self.spread * (self.by_kind[self.kind] + self.by_group[self.group]).exp()
        return rates, amplitudes, torch.where(self.free, FREE_SIZE, spreads), noise[0] + _LEAST_NOISE

    def penalty(self) -> Tensor:
        widths = ((self.overall, 2), (self.by_column, 1.5), (self.by_term, 0.7), (self.by_kind, 2), (self.by_group, 1))
        return torch.cat([value.flatten() / width for value, width in widths]).square().sum() / 2


class _Gaussian(torch.autograd.Function):
    """The negative log-density of the columns of `values` under the covariance curved + linear·linearᵀ + diag(noise).

    The derivative is by hand, as autograd through a Cholesky factor takes three times as long.
    """

    @staticmethod
    def forward(context: Any, curved: Tensor, linear: Tensor, noise: Tensor, values: Tensor) -> Tensor:
        total = torch.addmm(curved, linear, linear.T)
        total.diagonal().add_(noise)
        root, failed = torch.linalg.cholesky_ex(total)
        root = torch.eye(len(root), dtype=root.dtype) if failed else root
        solved = torch.cholesky_solve(values, root)
        context.save_for_backward(root, solved, linear)
        density = (values * solved).sum() / 2 + values.shape[1] * root.diagonal().log().sum()
        return density + (torch.inf if failed else 0)

    @staticmethod
    def backward(context: Any, *seeds: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        root, solved, linear = context.saved_tensors
        slope = (
            torch.cholesky_inverse(root).mT.addmm_(solved, solved.T, beta=solved.shape[1], alpha=-1).mul_(seeds[0] / 2)
        )
        return slope, 2 * (slope @ linear), slope.diagonal(), None


def _blocks(positions: np.ndarray) -> np.ndarray:
    """Rows by block. Blocks of neighbours show the fine structure, and random blocks the coarse."""
    count = len(positions)
    if count <= ONE_BLOCK:
        return np.arange(count)[None]
    pieces = -(-count // BLOCK)
    size = count // pieces
    near = _neighbourhoods(positions, np.arange(pieces * size), size)
    chosen = np.unique(np.linspace(0, pieces - 1, NEAR_BLOCKS).round().astype(int))
    scattered = np.arange(min(pieces // 2, RANDOM_BLOCKS) * size).reshape(-1, size)
    return np.vstack([near.reshape(pieces, size)[chosen], scattered])


def _neighbourhoods(positions: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """The rows in an order where each run of `size` is a cell of a k-d tree."""
    if len(rows) == size:
        return rows
    points = positions[rows]
    rows = rows[np.argsort(points[:, points.std(axis=0).round(9).argmax()], kind="stable")]
    halves = np.split(rows, [len(rows) // size // 2 * size])
    return np.concatenate([_neighbourhoods(positions, half, size) for half in halves])
