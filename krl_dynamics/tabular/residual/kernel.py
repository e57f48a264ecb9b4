"""A residual M·G(x) whose features G come from a kernel, so that M and its leave-one-out errors have a closed form.

This is a Gaussian process on inducing points (FITC). Its prior has a rough and a smooth term in the rows' positions,
and linear terms in bounded features. The residual and the noise may each grow as a power of the formula's size.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import softmax

_PAIRS = 30_000  # Slices that stay in the cache are several times faster than one pass.


class Inputs(NamedTuple):
    """What the kernel sees of some rows."""

    positions: np.ndarray  # (rows, axes)
    features: np.ndarray  # (rows, features) whose effects may grow with the formula's size
    plain: np.ndarray  # (rows, 1 + slopes) a constant, and the formula's slopes in its parameters
    level: np.ndarray  # (rows,) the logarithm of the formula's size

    def take(self, rows: np.ndarray | slice) -> "Inputs":
        """Some of the rows."""
        return Inputs(*(part[rows] for part in self))

    def stepped(self, steps: np.ndarray) -> "Inputs":
        """With each step as a further axis and feature, ahead of the others."""
        sides = _sides(self.positions, steps)
        return self._replace(positions=np.hstack([sides, self.positions]), features=np.hstack([sides, self.features]))


class Regression(NamedTuple):
    """Rows to learn from, in random order."""

    inputs: Inputs
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,)

    def take(self, rows: np.ndarray) -> "Regression":
        """Some of them."""
        return Regression(self.inputs.take(rows), self.targets[rows], self.weights[rows])


def _sides(positions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The input that each step makes: its own ramp, on one side of its gate, and 0 on the other."""
    return ramps(positions, steps[:, 0]) * (1 + ramps(positions, steps[:, 1])) / 2


def ramps(positions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A ramp from -1 to 1 for each edge, which is an axis, a place on it and a half-width. A negative one falls."""
    axes, middles, halves = edges.T
    return np.clip((positions[:, axes.astype(int)] - middles) / halves, -1, 1)


def correlations(left: np.ndarray, right: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair of positions exp(−√3·r), the rough (Matérn 3/2) and the smooth (Gaussian) correlation.

    `rates`, shape (..., 2, axes), is one over each length scale. Each result has the shape (..., left, right).
    """
    left, right = left * rates[..., None, :], right * rates[..., None, :]
    # 3·|a − b|² and −|a − b|²/2 as one matrix product. The rest is in place, as these arrays are most of a fit's time.
    left = np.concatenate([-2 * left, np.square(left).sum(axis=-1, keepdims=True), np.ones_like(left[..., :1])], -1)
    right = np.concatenate([right, np.ones_like(right[..., :1]), np.square(right).sum(axis=-1, keepdims=True)], -1)
    rough, smooth = (factor * left[..., i, :, :] @ right[..., i, :, :].mT for i, factor in enumerate((3, -0.5)))
    # Smaller correlations would be denormal once multiplied, and so slow.
    np.sqrt(rough.clip(0, 1800, out=rough), out=rough)
    np.exp(smooth.clip(-100, 0, out=smooth), out=smooth)
    decay = np.negative(rough)
    np.exp(decay, out=decay)
    rough += 1
    rough *= decay
    return decay, rough, smooth


def covariance(left: np.ndarray, right: np.ndarray, rates: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """The rough plus the smooth term of one draw, shape (left, right)."""
    total, size = np.empty((len(left), len(right))), max(_PAIRS // len(right), 32)
    for start in range(0, len(left), size):
        _, rough, smooth = correlations(left[start : start + size], right, rates)
        total[start : start + size] = amplitudes[0] ** 2 * rough + amplitudes[1] ** 2 * smooth
    return total


@dataclass(frozen=True, eq=False)
class Prior:
    """How large and how smooth the residual is thought to be, for one or more draws of the hyperparameters."""

    size: float  # The unit of the other fields, in the targets' units.
    steps: np.ndarray  # (steps, 2, 3) each step's own edge, and that of its gate
    rates: np.ndarray  # (draws, 2, steps + axes) one over each length scale
    amplitudes: np.ndarray  # (draws, 2) of the rough and the smooth term
    spreads: np.ndarray  # (draws, steps + features + plain) the standard deviation of each coefficient
    noise: np.ndarray  # (draws,)
    powers: np.ndarray  # (draws, 2) of the formula's size, in the residual and in the noise

    def variances(self, inputs: Inputs, mixes: np.ndarray) -> np.ndarray:
        """The first draw's variance of each sum over rows whose weights `mixes`, shape (rows, count), gives."""
        at = inputs.stepped(self.steps)
        scaled = mixes * np.exp(self.powers[0, 0] * at.level)[:, None]
        curved = scaled * (covariance(at.positions, at.positions, self.rates[0], self.amplitudes[0]) @ scaled)
        linear = np.vstack([at.features.T @ scaled, at.plain.T @ mixes]) * self.spreads[0, :, None]
        return self.size**2 * (curved.sum(axis=0) + np.square(linear).sum(axis=0))


@dataclass(frozen=True, eq=False)
class Kernel:
    """The fitted residual, a sum over draws. G is the covariance with each inducing point, and the features."""

    steps: np.ndarray  # (steps, 2, 3) each step's own edge, and that of its gate
    rates: np.ndarray  # (draws, 2, steps + axes)
    amplitudes: np.ndarray  # (draws, 2)
    powers: np.ndarray  # (draws,)
    centres: np.ndarray  # (centres, axes) the inducing points
    matrix: np.ndarray  # (draws, centres + steps + features + plain, outputs) M

    def __call__(self, inputs: Inputs) -> np.ndarray:
        """The residual, shape (rows, outputs)."""
        at, centres = inputs.stepped(self.steps), np.hstack([_sides(self.centres, self.steps), self.centres])
        total = np.zeros((len(at.level), self.matrix.shape[-1]))
        for rates, amplitudes, power, matrix in zip(self.rates, self.amplitudes, self.powers, self.matrix, strict=True):
            curved, linear, plain = np.split(matrix, [len(centres), len(matrix) - at.plain.shape[1]])
            scaled = covariance(at.positions, centres, rates, amplitudes) @ curved + at.features @ linear
            total += np.exp(power * at.level)[:, None] * scaled + at.plain @ plain
        return total


class Posterior:
    """The solution for one draw. The inverse of the targets' covariance is P·(I − WᵀW)·P, P being `precision`."""

    def __init__(self, prior: Prior, draw: int, problem: Regression, centres: np.ndarray) -> None:
        at, shape = problem.inputs.stepped(prior.steps), (prior.rates[draw], prior.amplitudes[draw])
        centres, whole = np.hstack([_sides(centres, prior.steps), centres]), np.square(shape[1]).sum()
        self._root = _jittered_root(covariance(centres, centres, *shape))
        curved, self._spreads = _below(self._root, covariance(at.positions, centres, *shape).T).T, prior.spreads[draw]
        self.gain, loudness = np.exp(prior.powers[draw, :, None] * at.level)
        # What the inducing points cannot express of the prior counts as noise.
        lost = np.maximum(whole - np.einsum("ij,ij->i", curved, curved), 0) * self.gain**2
        self.precision = ((prior.noise[draw] * loudness) ** 2 / problem.weights + lost) ** -0.5
        # Coordinates in which every coefficient has a standard normal prior, and the noise has unit variance.
        design = np.hstack([curved, at.features, at.plain])
        design[:, len(centres) :] *= self._spreads
        design[:, : design.shape[1] - at.plain.shape[1]] *= self.gain[:, None]
        design *= self.precision[:, None]
        normal = design.T @ design
        normal[np.diag_indices_from(normal)] += 1 + 1e-15 * normal.trace()
        self._factor = scipy.linalg.cholesky(normal, lower=True, check_finite=False)
        self.whitened = _below(self._factor, design.T)  # W
        wanted = problem.targets * self.precision[:, None] / prior.size
        self._projected = self.whitened @ wanted
        self.errors = wanted - self.whitened.T @ self._projected  # In units of each row's noise.

    def matrix(self) -> np.ndarray:
        """M, in units of the prior's size."""
        curved, linear = np.split(_below(self._factor, self._projected, "T"), [len(self._root)])
        return np.vstack([_below(self._root, curved, "T"), self._spreads[:, None] * linear])

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's error had it been left out, in units of the prior's size, and its negative log-density then."""
        free = np.maximum(1 - np.einsum("ij,ij->j", self.whitened, self.whitened), 1e-12)[:, None]
        surprise = (self.errors**2 / free - np.log(free * self.precision[:, None] ** 2)).sum(axis=1) / 2
        return self.errors / (free * self.precision[:, None]), surprise


def solve(
    prior: Prior, problem: Regression, centres: np.ndarray, judges: np.ndarray | None = None
) -> tuple[Kernel, np.ndarray]:
    """The posterior mean, and what it would predict for each row had that row been left out.

    Args:
        judges: For each row, the draw that was made without it, if there is one.
    """
    posteriors = (Posterior(prior, draw, problem, centres) for draw in range(len(prior.noise)))
    matrices, errors, surprises = map(np.array, zip(*((p.matrix(), *p.left_out()) for p in posteriors), strict=True))
    # Of draws that were made with every row in view, importance weights take each row's own vote back out.
    votes = softmax(surprises, axis=0) if judges is None else judges == np.arange(len(errors))[:, None]
    unseen = problem.targets - prior.size * (votes[..., None] * errors).sum(axis=0)
    matrix = matrices * prior.size / len(matrices)
    return Kernel(prior.steps, prior.rates, prior.amplitudes, prior.powers[:, 0], centres, matrix), unseen


def _jittered_root(matrix: np.ndarray) -> np.ndarray:
    """The Cholesky factor, after the least jitter that outweighs round-off. Short length scales need more of it."""
    diagonal = matrix.diagonal().copy()
    for jitter in (1e-9, 1e-6, 1e-3, 1.0):
        np.fill_diagonal(matrix, diagonal + jitter * diagonal.max())
        root, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True)
        if not failed:
            break
    return root


def _below(triangle: np.ndarray, right: np.ndarray, trans: str = "N") -> np.ndarray:
    return scipy.linalg.solve_triangular(triangle, right, lower=True, trans=trans, check_finite=False)
