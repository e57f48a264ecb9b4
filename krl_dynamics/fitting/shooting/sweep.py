"""The fitter's inner loop: windows simulated with forward sensitivities, corrected at each sample by given gains.

    x⁻ₖ = Φ(x⁺ₖ₋₁),   eₖ = h(x⁻ₖ) − yₖ,   x⁺ₖ = x⁻ₖ − Kₖ·eₖ

Without gains the errors are those of free runs. With a Kalman filter's gains they are its innovations.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.fitting.shooting.events import Events, eventful, redo
from krl_dynamics.simulation.compiled.kernel import call
from krl_dynamics.simulation.sensitivities import chain
from krl_dynamics.simulation.status import HUGE


@cache
def sweep_with(advance: Callable[..., None]) -> Callable[..., None]:
    """The loop for one of the methods of `simulation.sensitivities`, so that only those in use are compiled."""

    def sweep(
        addresses: tuple[int, int, int],
        weights: tuple[np.ndarray, np.ndarray, np.ndarray],
        events: Events | None,
        offsets: np.ndarray,
        begins: np.ndarray,
        durations: np.ndarray,
        steps: np.ndarray,
        inputs: np.ndarray,
        y: np.ndarray,
        periodic: np.ndarray,
        gains: np.ndarray,
        whitening: np.ndarray,
        emphasis: np.ndarray,
        scale: np.ndarray,
        first: np.ndarray,
        last: np.ndarray,
        starts: np.ndarray,
        theta: np.ndarray,
        seen: np.ndarray,
        errors: np.ndarray,
        jacobian: np.ndarray,
        squares: np.ndarray,
        local: np.ndarray,
    ) -> None:
        """Simulate each window, and fill the last five arrays. A window that fails gets infinite `squares`.

        Args:
            addresses, weights: The kernels from a start to a state, for the rates, and for what is observed.
            offsets, begins, durations, steps, inputs: A `Grid`.
            y: (sample, channel) the measurements, or one row for all samples.
            gains, whitening: (sample, channel, state) and (sample, channel, channel), or empty for free runs.
            emphasis, scale: Factors on each measurement's error, which may be one row, and on each channel's.
            seen: (samples, observed) the channels, then anything else that the third kernel gives.
            errors: (samples, channel) weighted, and zero where nothing was measured.
            jacobian: (samples × channel × columns,) their derivatives, for the start and then the other unknowns.
            squares: (windows, channel) sums of squared errors.
            local: (windows, state, columns + 1) the start's rows of JᵀJ, then of Jᵀr.
        """
        n, m, channels, observed = starts.shape[1], inputs.shape[2], y.shape[1], seen.shape[1]
        columns = local.shape[2] - 1
        given, got = np.zeros(n + 2 + m + theta.shape[1]), np.zeros(max(n, observed) * (max(columns, n) + 1))
        x, slopes, work = np.zeros(n), np.zeros(n * columns), np.zeros((5, n * (columns + 1)))
        row, before = 0, np.zeros(n * (columns + 1))
        for window in range(len(first)):
            end = row + last[window] - first[window]
            for i in range(theta.shape[1]):
                given[n + 2 + m + i] = theta[window, i]
            for sample in range(first[window], last[window]):
                given[n] = begins[offsets[sample]]
                for i in range(m):
                    given[n + 2 + i] = inputs[offsets[sample], 0, i]
                if sample == first[window]:
                    for i in range(n):
                        given[i] = starts[window, i]
                    call(addresses[0], given, weights[0], got)
                    for i in range(n):
                        x[i] = got[i]
                    for k in range(n * columns):
                        slopes[k] = got[n + k]
                total = 0.0
                for i in range(n):
                    given[i] = x[i]
                    total += abs(x[i])
                call(addresses[2], given, weights[2], got)
                for i in range(observed):
                    seen[row, i] = got[i]
                at, measured = row * channels * columns, min(sample, len(y) - 1)
                for c in range(channels):
                    if not math.isnan(y[measured, c]):
                        error = got[c] - y[measured, c]
                        total += abs(error)
                        errors[row, c] = error - math.tau * np.rint(error / math.tau) if periodic[c] else error
                        if columns:
                            chain(got, observed + c * columns, slopes, n, columns, jacobian, at + c * columns)
                for c in range(channels - 1, -1, -1):  # Backwards, since the whitening is lower triangular.
                    if math.isnan(y[measured, c]):
                        continue
                    line = jacobian[at + c * columns : at + (c + 1) * columns]
                    error, factor = errors[row, c], scale[c] * emphasis[min(sample, len(emphasis) - 1), c]
                    if len(gains):
                        factor *= whitening[sample, c, c]
                        for i in range(n):
                            gain, own = gains[sample, c, i], slopes[i * columns : (i + 1) * columns]
                            x[i] -= gain * error
                            for k in range(columns):
                                own[k] -= gain * line[k]
                        for j in range(c):
                            share = whitening[sample, c, j]
                            error += share * errors[row, j]
                            for k in range(columns):
                                line[k] += share * jacobian[at + j * columns + k]
                    errors[row, c] = error = factor * error
                    squares[window, c] += error * error
                    for k in range(columns):
                        line[k] *= factor
                    for i in range(n if columns else 0):
                        target, entry = local[window, i], line[i]
                        for k in range(columns):
                            target[k] += entry * line[k]
                        target[columns] += entry * error
                row += 1
                if not total < HUGE:
                    for c in range(channels):
                        squares[window, c] = np.inf
                    break
                for piece in range(offsets[sample], offsets[sample + 1] if row < end else 0):
                    if durations[piece] > 0:
                        t, duration, count = begins[piece], durations[piece], steps[piece]
                        if events is not None:
                            before[:n], before[n:] = x, slopes
                        advance(
                            addresses[1], weights[1], given, got, x, slopes, work, t, duration, count, inputs[piece]
                        )
                        if events is not None:  # noqa: SIM102 (Numba drops a branch only on a plain test for None.)
                            if eventful(events, given, before[:n], x, t, duration, inputs[piece]):
                                redo(events, given, before, x, slopes, t, duration, count, inputs[piece])
            row = end
            work[:] = 0.0  # A failed window must not leave NaN behind.

    sweep.__qualname__ = f"sweep_{advance.__name__}"  # The name under which it is cached.
    return jit(sweep)
