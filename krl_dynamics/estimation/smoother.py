"""The Kalman filter and smoother along linearised runs (Durbin and Koopman's form, one reading at a time).

    δₖ₊₁ = Aₖ·δₖ + dₖ + ηₖ,   residualₖ = Hₖ·δₖ + εₖ

δ is the distance from the trajectory about which the model was linearised, and d that trajectory's defect.
"""

from typing import NamedTuple

import numpy as np

from krl_dynamics.base.jit import inner
from krl_dynamics.estimation.kalman import predict, update


class Linearised(NamedTuple):
    """Runs laid end to end."""

    edges: np.ndarray  # (runs + 1,)
    gaps: np.ndarray  # (sample,) the time to the next sample [s]
    A: np.ndarray  # (sample, state, state)
    defects: np.ndarray  # (sample, state)
    H: np.ndarray  # (sample, channel, state)
    residuals: np.ndarray  # (sample, channel); NaN where not measured
    mean: np.ndarray  # (runs, state) of δ at each start
    covariance: np.ndarray  # (runs, state, state)


class Filtered(NamedTuple):
    """The forward pass. Each reading's innovation is taken after the sample's earlier readings."""

    mean: np.ndarray  # (sample, state) before the sample's readings
    covariance: np.ndarray  # (sample, state, state) likewise
    gains: np.ndarray  # (sample, channel, state)
    innovations: np.ndarray  # (sample, channel); NaN where not measured
    variances: np.ndarray  # (sample, channel) of those

    @property
    def deviances(self) -> np.ndarray:
        """Each reading's log S + e²/S, whose sum is −2 log likelihood but for a constant."""
        with np.errstate(all="ignore"):
            return np.log(self.variances) + self.innovations**2 / self.variances


class Smoothed(NamedTuple):
    """The backward pass."""

    mean: np.ndarray  # (sample, state) given all readings
    errors: np.ndarray  # (sample, channel) u, such that the sensor's error is expected to be r·u
    precisions: np.ndarray  # (sample, channel) D, the variance of u; zero where not measured
    score: np.ndarray  # (2, state) the score of each process variance is half the first row minus the second


def filtered(runs: Linearised, sensor: np.ndarray, process: np.ndarray) -> Filtered:
    """Filter with each reading's variance, shape (sample, channel), and each state's in a second."""
    shapes = runs.defects.shape, runs.A.shape, runs.H.shape, runs.residuals.shape, runs.residuals.shape
    result = Filtered(*map(np.empty, shapes))
    _forward(*runs, sensor, process, *result, np.zeros((4, len(process), len(process))))
    return result


def smoothed(runs: Linearised, forward: Filtered) -> Smoothed:
    """Smooth what has been filtered."""
    shapes = runs.defects.shape, runs.residuals.shape, runs.residuals.shape, (2, runs.defects.shape[1])
    result = Smoothed(*map(np.zeros, shapes))
    _backward(runs.edges, runs.gaps, runs.A, runs.H, *forward, *result, np.zeros((4, *runs.A.shape[1:])))
    return result


def simultaneous(runs: Linearised, forward: Filtered) -> tuple[np.ndarray, np.ndarray]:
    """The filter for all of a sample's readings at once: the gains K on the errors e, and the whitening W.

    W's diagonal holds 1/√S. Below it are the shares of the earlier errors that each innovation has, before that factor.
    """
    channels = runs.H.shape[1]
    gains, whitening = np.zeros(runs.H.shape), np.zeros((len(runs.H), channels, channels))
    for c in range(channels):
        row = -np.einsum("sji,si->sj", gains, runs.H[:, c])
        row[:, c] = 1
        gains += row[..., None] * forward.gains[:, c, None]
        row[:, c] = 1 / np.sqrt(forward.variances[:, c])
        whitening[:, c] = row
    return gains, whitening


@inner
def _forward(
    edges: np.ndarray,
    gaps: np.ndarray,
    A: np.ndarray,
    defects: np.ndarray,
    H: np.ndarray,
    residuals: np.ndarray,
    first_mean: np.ndarray,
    first_covariance: np.ndarray,
    sensor: np.ndarray,
    process: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    gains: np.ndarray,
    innovations: np.ndarray,
    variances: np.ndarray,
    scratch: np.ndarray,
) -> None:
    n, x, gain, P, work = len(process), scratch[0, 0], scratch[1, 0], scratch[2], scratch[3]
    for run in range(len(edges) - 1):
        for i in range(n):
            x[i] = first_mean[run, i]
            for j in range(n):
                P[i, j] = first_covariance[run, i, j]
        for k in range(edges[run], edges[run + 1]):
            for i in range(n):
                means[k, i] = x[i]
                for j in range(n):
                    covariances[k, i, j] = P[i, j]
            for c in range(H.shape[1]):
                innovation, variance = residuals[k, c], np.nan
                for i in range(n):
                    innovation -= H[k, c, i] * x[i]
                    gain[i] = 0.0
                if not np.isnan(residuals[k, c]):
                    variance = update(x, P, H[k, c], innovation, sensor[k, c], gain)
                innovations[k, c], variances[k, c] = innovation, variance
                for i in range(n):
                    gains[k, c, i] = gain[i]
            for i in range(n):
                gain[i] = defects[k, i]
                for j in range(n):
                    gain[i] += A[k, i, j] * x[j]
            for i in range(n):
                x[i] = gain[i]
            predict(P, A[k], process, gaps[k], work)


@inner
def _transposed_product(sparse: np.ndarray, dense: np.ndarray, result: np.ndarray) -> None:
    """result ← sparseᵀ·dense, with no work for the zeros of which a chain's Jacobian is mostly made."""
    n = len(sparse)
    for i in range(n):
        for j in range(n):
            result[i, j] = 0.0
    for m in range(n):
        for i in range(n):
            factor = sparse[m, i]
            if factor != 0:
                for j in range(n):
                    result[i, j] += factor * dense[m, j]


@inner
def _backward(
    edges: np.ndarray,
    gaps: np.ndarray,
    A: np.ndarray,
    H: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    gains: np.ndarray,
    innovations: np.ndarray,
    variances: np.ndarray,
    result: np.ndarray,
    errors: np.ndarray,
    precisions: np.ndarray,
    score: np.ndarray,
    scratch: np.ndarray,
) -> None:
    n, r, pulled, N, NA = A.shape[1], scratch[0, 0], scratch[1, 0], scratch[2], scratch[3]
    for run in range(len(edges) - 1):
        for i in range(n):
            r[i] = 0.0
            for j in range(n):
                N[i, j] = 0.0
        for k in range(edges[run + 1] - 1, edges[run] - 1, -1):
            for i in range(n):
                pulled[i] = 0.0
                for j in range(n):
                    pulled[i] += A[k, j, i] * r[j]
            _transposed_product(A[k], N, NA)
            for i in range(n):  # N is symmetric, so that was the transpose of N·A.
                for j in range(i):
                    NA[i, j], NA[j, i] = NA[j, i], NA[i, j]
            for i in range(n):  # The process noise of a step enters as in `kalman.predict`.
                score[0, i] += gaps[k] / 3 * (r[i] * r[i] + r[i] * pulled[i] + pulled[i] * pulled[i])
                score[1, i] += gaps[k] / 3 * (N[i, i] + NA[i, i])
                r[i] = pulled[i]
            _transposed_product(A[k], NA, N)
            for i in range(n):
                score[1, i] += gaps[k] / 3 * N[i, i]
            for c in range(H.shape[1] - 1, -1, -1):
                if np.isnan(variances[k, c]):
                    continue
                u, D = innovations[k, c] / variances[k, c], 1 / variances[k, c]
                for i in range(n):
                    pulled[i] = 0.0
                for j in range(n):
                    factor = gains[k, c, j]
                    for i in range(n):
                        pulled[i] += N[j, i] * factor
                for i in range(n):
                    u -= gains[k, c, i] * r[i]
                    D += gains[k, c, i] * pulled[i]
                errors[k, c], precisions[k, c] = u, D
                for i in range(n):
                    if H[k, c, i] != 0:
                        r[i] += H[k, c, i] * u
                        for j in range(n):
                            N[i, j] += H[k, c, i] * (D * H[k, c, j] - pulled[j])
                            N[j, i] -= pulled[j] * H[k, c, i]
            for i in range(n):
                result[k, i] = means[k, i]
                for j in range(n):
                    result[k, i] += covariances[k, i, j] * r[j]
