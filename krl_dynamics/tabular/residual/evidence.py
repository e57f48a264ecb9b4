"""The evidence for a kernel's hyperparameters: the probability of the training rows under them, and their own prior."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from krl_dynamics.tabular.residual.kernel import Inputs, Prior, Regression, correlations

ONE_BLOCK = 400  # More rows than this are scored as independent blocks, which bounds the cost.
BLOCK, NEAR_BLOCKS, RANDOM_BLOCKS = 200, 5, 3
# The prior size of a coefficient that is left free, against targets of size 1. Calibration has absorbed much of what
# the formula lacks, so a parameter may have to move by many times what is left.
FREE_SIZE = 15.0
_LEAST_NOISE = 3e-4
_FARTHEST = 6.0  # Standard deviations of the hyperparameters' prior.
# That prior is normal in the logarithms. These are its standard deviations, and then its medians.
_WIDTHS = {"overall": 2.0, "power": 0.5, "column": 1.5, "term": 0.7, "kind": 2.0, "group": 1.0}
# What a formula lacks is more often a broad trend, of which the rows show a small part, than a rough one.
_RATES, _AMPLITUDES, _NOISE = np.array([[0.5], [0.25]]), np.array([0.25, 4.0]), 0.37
_OVERALL = 5  # So many numbers are those.


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the kernel's inputs come from."""

    axes: np.ndarray  # (axes,) the column of each axis. A column has one length scale in each term.
    columns: np.ndarray  # (features,) the column of each feature
    kinds: np.ndarray  # (features,) a number from 0. Each kind and column has a prior size, drawn towards the kind's.
    unseen: tuple[int, ...] = ()  # The columns that this kernel is blind to.
    knowledge: bool = True  # False: it is also blind to the formula's slopes and size, and its constant is free.


class Evidence:
    """The negative log-posterior of the hyperparameters, which are scaled so that their prior is standard normal.

    Each method takes several points at once, shape (draws, count).
    """

    def __init__(self, problem: Regression, layout: Layout, steps: np.ndarray) -> None:
        self.problem, self.layout, self.steps = problem, layout, steps
        self.size = max(float(np.average(np.square(problem.targets).mean(axis=1), weights=problem.weights)), 1e-200)
        self.size **= 0.5
        inputs, blocks = problem.inputs.stepped(steps), _blocks(problem.inputs.positions)
        self.count = blocks.size * problem.targets.shape[1]
        self._blocks = [
            (inputs.take(rows), problem.targets[rows] / self.size, problem.weights[rows]) for rows in blocks
        ]

        # A step counts as a column of its own, and as a kind. The constant is a kind too.
        own = -1 - np.arange(len(steps))
        axes, sources = np.r_[own, layout.axes], np.r_[own, layout.columns, 0]
        kinds = np.r_[np.full(len(steps), -1), layout.kinds, -2]
        columns, axis = np.unique(axes, return_inverse=True)
        groups, group = np.unique(np.c_[kinds, sources], axis=0, return_inverse=True)
        sorts, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
        self.names: list[tuple] = [
            *(("overall", i) for i in range(_OVERALL)),
            *(("power", i) for i in range(2)),
            *(("column", c) for c in columns),
            *(("term", t, c) for t in range(2) for c in columns),
            *(("kind", k) for k in sorts),
            *(("group", *g) for g in groups),
        ]
        # The logarithms of the rates, the spreads, the amplitudes and the noise, and the powers, are linear in a point.
        first = np.cumsum([_OVERALL + 2, len(columns), 2 * len(columns), len(sorts)])
        sums: list[tuple] = [(t, first[0] + a, first[1] + t * len(columns) + a) for t in range(2) for a in axis]
        sums += [(first[2] + k, first[3] + g) for k, g in zip(kind, group, strict=True)]
        sums += [(i,) for i in range(2, _OVERALL + 2)]
        places, widths = np.concatenate(sums), np.array([_WIDTHS[name[0]] for name in self.names])
        self._map = sparse.csr_array(
            (widths[places], places, np.cumsum([0, *map(len, sums)])), (len(sums), len(widths))
        )
        self._back = self._map.T.tocsr()
        self._ends = np.cumsum([2 * len(axes), len(kinds), 2, 1])

        seen = len(np.setdiff1d(layout.axes, layout.unseen))
        self._rates = _RATES / max(seen, 1) ** 0.5 * ~np.isin(axes, layout.unseen)
        self._spreads = np.where(kinds == -1, 0.5, 0.3 / np.sqrt(counts[kind])) * ~np.isin(sources, layout.unseen)
        self._spreads[-1] = 0.3 if layout.knowledge else 0.0
        self._free = np.zeros(inputs.features.shape[1] + inputs.plain.shape[1])
        self._free[slice(len(kinds), None) if layout.knowledge else len(kinds) - 1] = FREE_SIZE

    def point(self, values: Mapping[tuple, float]) -> np.ndarray:
        """The point with these values by name, and the prior's mean for the rest."""
        return np.array([values.get(name, 0.0) for name in self.names])

    def starts(self) -> np.ndarray:
        """Points from smooth to fine. A search that starts too smooth takes fine structure for noise, and stays."""
        return np.array(
            [self.point({("overall", 0): rate + 0.15, ("overall", 1): rate / 2}) for rate in (0, 0.65, 1.3)]
        )

    def prior(self, points: np.ndarray) -> Prior:
        """The kernel's prior at each point."""
        logs = (self._map @ points.clip(-_FARTHEST, _FARTHEST).T).T
        rates, learned, amplitudes, noise, powers = np.split(logs, self._ends, axis=1)
        spreads = np.tile(self._free, (len(points), 1))
        spreads[:, : learned.shape[1]] += self._spreads * np.exp(learned)
        return Prior(
            self.size,
            self.steps,
            self._rates * np.exp(rates).reshape(len(points), 2, -1),
            _AMPLITUDES * np.exp(amplitudes),
            spreads,
            _NOISE * np.exp(noise[:, 0]) + _LEAST_NOISE,
            powers * self.layout.knowledge,
        )

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value in the targets' own units, shape (draws,), and its gradient."""
        prior = self.prior(points)
        found = [_surprise(prior, *block) for block in self._blocks]
        value, rates, spreads, amplitudes, noise, powers = (np.sum(own, axis=0) for own in zip(*found, strict=True))
        slopes = [
            rates.reshape(len(points), -1),
            spreads[:, : len(self._spreads)] * (self._spreads > 0),
            amplitudes,
            (noise * (1 - _LEAST_NOISE / prior.noise))[:, None],
            powers * self.layout.knowledge,
        ]
        gradient = (self._back @ np.hstack(slopes).T).T * (np.abs(points) < _FARTHEST) + points
        return value + np.square(points).sum(axis=1) / 2 + self.count * np.log(self.size), gradient


def _surprise(prior: Prior, inputs: Inputs, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """½ yᵀK⁻¹y + ½ log det K for each draw, and its derivatives ½ tr(W·dK), where W = K⁻¹ − K⁻¹y·yᵀK⁻¹.

    They are by the logarithms of the rates, the spreads, the amplitudes and the noise, and by the powers.
    """
    at, scaled, diagonal = inputs.positions, inputs.features.shape[1], np.arange(len(targets))
    gain, loudness = np.exp(prior.powers.T[..., None] * inputs.level)
    decay, rough, smooth = correlations(at, at, prior.rates)
    first, second = (gain * amplitude[:, None] for amplitude in prior.amplitudes.T)
    for term, scale in ((rough, first), (smooth, second)):
        term *= scale[:, :, None]
        term *= scale[:, None]
    linear = np.hstack([inputs.features, inputs.plain]) * prior.spreads[:, None]
    linear[..., :scaled] *= gain[..., None]
    noise = np.square(prior.noise[:, None] * loudness) / weights
    total = linear @ linear.mT
    total += rough
    total += smooth
    total[:, diagonal, diagonal] += noise

    half_determinant = _invert(total)
    solved = total @ targets
    for matrix, own in zip(total, solved, strict=True):
        blas.dgemm(-1.0, own, own, targets.shape[1], matrix.T, trans_b=True, overwrite_c=True)
    decay *= total
    smooth *= total
    rows = np.stack([np.einsum("sij,sij->si", rough, total), smooth.sum(axis=-1)], axis=1)
    # Σ V_ij (a_i − a_j)² / 2 along each axis, as matrix products.
    apart = []
    for term, scale in ((decay, first[..., None]), (smooth, np.ones(1))):
        moments = scale * (term @ (scale * np.c_[np.ones(len(at)), at]))
        apart.append(moments[..., 0] @ at**2 - (moments[..., 1:] * at).sum(axis=1))
    by_feature, by_noise = (total @ linear) * linear, total[:, diagonal, diagonal] * noise
    by_gain = rows.sum(axis=1) + by_feature[..., :scaled].sum(axis=-1)
    return (
        (solved * targets).sum(axis=(1, 2)) / 2 + targets.shape[1] * half_determinant,
        -(prior.rates**2) * np.stack([3 * apart[0], apart[1]], axis=1),
        by_feature.sum(axis=1),
        rows.sum(axis=-1),
        by_noise.sum(axis=-1),
        np.stack([by_gain, by_noise], axis=1) @ inputs.level,
    )


def _invert(matrices: np.ndarray) -> np.ndarray:
    """Invert each in place, and give half its log-determinant. Where round-off makes one indefinite, that is huge."""
    halves = np.full(len(matrices), 1e10)
    for i, matrix in enumerate(matrices):
        root, failed = lapack.dpotrf(matrix.T, lower=True)
        if failed:
            matrix[:] = 0
            continue
        halves[i] = np.log(root.diagonal()).sum()
        lower = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
        np.add(lower, lower.T, out=matrix)
        np.fill_diagonal(matrix, lower.diagonal())
    return halves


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
