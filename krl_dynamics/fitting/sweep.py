"""The fitter's inner loop: RK4 through windows, carrying each state's derivatives along."""

import math

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.simulation.compiled.kernel import call
from krl_dynamics.simulation.status import HUGE
from krl_dynamics.simulation.methods import RK4

A = np.array([[*row, *[0.0] * (4 - len(row))] for row in (*RK4.a, RK4.b)])  # The last row ends the step.
C = np.array(RK4.c, dtype=float)


@jit
def _chain(got: np.ndarray, values: int, row: int, slopes: np.ndarray, n: int, result: np.ndarray) -> None:
    """One output's total derivative, from its partial derivatives in `got` and the state's `slopes`."""
    columns = len(result)
    partial = got[values + row * columns : values + (row + 1) * columns]
    for k in range(columns):
        result[k] = partial[k]
    for k in range(n):
        result[k] = 0.0
    for j in range(n):
        factor = partial[j]
        if factor != 0:
            source = slopes[j * columns : (j + 1) * columns]
            for k in range(columns):
                result[k] += factor * source[k]


@jit
def sweep(
    addresses: tuple[int, int, int],
    weights: tuple[np.ndarray, np.ndarray, np.ndarray],
    tableau: np.ndarray,
    stages: np.ndarray,
    t: np.ndarray,
    counts: np.ndarray,
    inputs: np.ndarray,
    y: np.ndarray,
    periodic: np.ndarray,
    scale: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    starts: np.ndarray,
    theta: np.ndarray,
    emphasis: np.ndarray,
    seen: np.ndarray,
    errors: np.ndarray,
    jacobian: np.ndarray,
    squares: np.ndarray,
    local: np.ndarray,
) -> None:
    """Simulate each window, and fill the last five arrays. A window that fails gets infinite `squares`.

    Args:
        addresses, weights: The kernels from a start to a state, for the rates, and for what is observed.
        scale, emphasis: The factors on each channel's errors, and on each measurement's; the latter may be one row.
        seen: (samples, observed) the channels, then anything else that the third kernel gives.
        errors: (samples, channel) scaled, and zero where nothing was measured.
        jacobian: (samples × channel, columns) their derivatives, for the start and then the other unknowns.
        squares: (windows, channel) sums of squared errors.
        local: (windows, state, columns + 1) the start's rows of JᵀJ, then of Jᵀr.
    """
    n, m, channels, observed, columns = starts.shape[1], inputs.shape[2], y.shape[1], seen.shape[1], jacobian.shape[1]
    size = n * columns
    given, got = np.zeros(n + 2 + m + theta.shape[1]), np.zeros(max(n, observed) * (columns + 1))
    x, rates = np.zeros(n), np.zeros((4, n))
    slopes, staged, slope_rates = np.zeros(size), np.zeros(size), np.zeros((4, size))
    row = 0
    for window in range(len(first)):
        end = row + last[window] - first[window]
        for i in range(theta.shape[1]):
            given[n + 2 + m + i] = theta[window, i]
        for sample in range(first[window], last[window]):
            given[n] = t[sample]
            for i in range(m):
                given[n + 2 + i] = inputs[sample, 0, i]
            if sample == first[window]:
                for i in range(n):
                    given[i] = starts[window, i]
                call(addresses[0], given, weights[0], got)
                for i in range(n):
                    x[i] = got[i]
                for k in range(size):
                    slopes[k] = got[n + k]
            for i in range(n):
                given[i] = x[i]
            call(addresses[2], given, weights[2], got)
            total = 0.0
            for i in range(n):
                total += abs(x[i])
            for i in range(observed):
                seen[row, i] = got[i]
            for channel in range(channels):
                if math.isnan(y[sample, channel]):
                    continue
                error, factor = (
                    got[channel] - y[sample, channel],
                    scale[channel] * emphasis[min(sample, len(emphasis) - 1), channel],
                )
                total += abs(error)
                if periodic[channel]:
                    error -= math.tau * np.rint(error / math.tau)
                errors[row, channel] = error = factor * error
                squares[window, channel] += error * error
                if columns:
                    line = jacobian[row * channels + channel]
                    _chain(got, observed, channel, slopes, n, line)
                    for k in range(columns):
                        line[k] *= factor
                    for i in range(n):
                        target, entry = local[window, i], line[i]
                        for k in range(columns):
                            target[k] += entry * line[k]
                        target[columns] += entry * error
            row += 1
            if not total < HUGE:
                for channel in range(channels):
                    squares[window, channel] = np.inf
                break
            if row == end:
                break
            given[n + 1] = h = (t[sample + 1] - t[sample]) / counts[sample]
            for step in range(counts[sample]):
                for stage in range(5):
                    for i in range(n):
                        change = 0.0
                        for j in range(stage):
                            change += tableau[stage, j] * rates[j, i]
                        given[i] = x[i] + h * change
                    if columns:
                        a, b, c, d = (
                            h * tableau[stage, 0],
                            h * tableau[stage, 1],
                            h * tableau[stage, 2],
                            h * tableau[stage, 3],
                        )
                        k0, k1, k2, k3 = slope_rates[0], slope_rates[1], slope_rates[2], slope_rates[3]
                        for k in range(size):
                            staged[k] = slopes[k] + a * k0[k] + b * k1[k] + c * k2[k] + d * k3[k]
                    if stage == 4:
                        break
                    since = (step + stages[stage]) * h
                    given[n] = t[sample] + since
                    for i in range(m):
                        value = 0.0
                        for power in range(inputs.shape[1] - 1, -1, -1):
                            value = value * since + inputs[sample, power, i]
                        given[n + 2 + i] = value
                    call(addresses[1], given, weights[1], got)
                    for i in range(n):
                        rates[stage, i] = got[i]
                        if columns:
                            line = slope_rates[stage, i * columns : (i + 1) * columns]
                            _chain(got, n, i, staged, n, line)
                            # Friction steeper than a step can follow would make the derivatives explode.
                            stiffness = -h * got[n + i * columns + i] / 2
                            if stiffness > 1:
                                for k in range(columns):
                                    line[k] /= stiffness
                for i in range(n):
                    x[i] = given[i]
                slopes, staged = staged, slopes
        row = end
        for stage in range(4):  # A failed window must not leave NaN behind.
            for k in range(size):
                slope_rates[stage, k] = 0.0
