"""Fixed steps that carry forward sensitivities along, for fits. Each is the exact derivative of the step it takes.

The functions advance `x` and `slopes` in place from `t` over `duration`, and share these arguments:

    address, weights: A kernel of (x, t, h, u, theta) that gives the rates, then a row of derivatives for each.
    given, got: Its inputs and outputs. The parameters are already in `given`.
    slopes: ∂x/∂(start, unknowns), shape (state × columns,). It is empty for a run without derivatives.
    work: Scratch space, shape (5, state × (columns + 1)).
    inputs: Their polynomials in the time since `t`, shape (powers, input).
"""

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.simulation import collocation
from krl_dynamics.simulation.compiled.kernel import call
from krl_dynamics.simulation.methods import RK4

_A = np.array([[*row, *[0.0] * (4 - len(row))] for row in (*RK4.a, RK4.b)])  # The last row ends the step.
_C = np.array([*RK4.c, 1.0])
_RADAU, _, _NODES = map(np.array, collocation.radau(3))  # Its last stage is the next state.
NEWTON_STEPS, NEWTON_TOLERANCE = 12, 1e-9


@jit
def chain(got: np.ndarray, at: int, slopes: np.ndarray, n: int, columns: int, result: np.ndarray, to: int) -> None:
    """One output's total derivative into result[to:], from its partial derivatives got[at:] and the state's."""
    partial, total = got[at : at + columns], result[to : to + columns]
    for k in range(columns):
        total[k] = partial[k]
    for k in range(n):
        total[k] = 0.0
    for j in range(n):
        factor = partial[j]
        if factor != 0:
            source = slopes[j * columns : (j + 1) * columns]
            for k in range(columns):
                total[k] += factor * source[k]


@jit
def hold(given: np.ndarray, n: int, t: float, since: float, inputs: np.ndarray) -> None:
    """Put the time and the inputs, `since` seconds after `t`, among a kernel's inputs."""
    given[n] = t + since
    for i in range(inputs.shape[1]):
        value = 0.0
        for power in range(len(inputs) - 1, -1, -1):
            value = value * since + inputs[power, i]
        given[n + 2 + i] = value


@jit
def rk4(
    address: int,
    weights: np.ndarray,
    given: np.ndarray,
    got: np.ndarray,
    x: np.ndarray,
    slopes: np.ndarray,
    work: np.ndarray,
    t: float,
    duration: float,
    steps: int,
    inputs: np.ndarray,
) -> None:
    """Explicit Runge–Kutta steps. Row s of `work` holds stage s's rates of the slopes, and then of the state."""
    n, size = len(x), len(slopes)
    columns, staged = size // n, work[4]
    given[n + 1] = h = duration / steps
    for step in range(steps):
        for stage in range(5):
            for i in range(n):
                change = 0.0
                for j in range(stage):
                    change += _A[stage, j] * work[j, size + i]
                given[i] = x[i] + h * change
            a, b, c, d = h * _A[stage, 0], h * _A[stage, 1], h * _A[stage, 2], h * _A[stage, 3]
            for k in range(size):
                staged[k] = slopes[k] + a * work[0, k] + b * work[1, k] + c * work[2, k] + d * work[3, k]
            if stage == 4:
                break
            hold(given, n, t, (step + _C[stage]) * h, inputs)
            call(address, given, weights, got)
            rates = work[stage]
            for i in range(n):
                rates[size + i] = got[i]
                if columns:
                    chain(got, n + i * columns, staged, n, columns, rates, i * columns)
                    # Friction steeper than a step can follow would make the derivatives explode.
                    stiffness = -h * got[n + i * columns + i] / 2
                    if stiffness > 1:
                        for k in range(i * columns, (i + 1) * columns):
                            rates[k] /= stiffness
        for i in range(n):
            x[i] = given[i]
        for k in range(size):
            slopes[k] = staged[k]


@jit
def mapped(
    address: int,
    weights: np.ndarray,
    given: np.ndarray,
    got: np.ndarray,
    x: np.ndarray,
    slopes: np.ndarray,
    work: np.ndarray,
    t: float,
    duration: float,
    steps: int,
    inputs: np.ndarray,
) -> None:
    """Steps of a kernel that gives the next state itself, events included, under the inputs of the step's middle."""
    n = len(x)
    columns, staged = len(slopes) // n, work[4]
    given[n + 1] = h = duration / steps
    for step in range(steps):
        hold(given, n, t, (step + 0.5) * h, inputs)
        given[n] = t + step * h
        for i in range(n):
            given[i] = x[i]
        call(address, given, weights, got)
        for i in range(n):
            x[i] = got[i]
            if columns:
                chain(got, n + i * columns, slopes, n, columns, staged, i * columns)
        for k in range(len(slopes)):
            slopes[k] = staged[k]


@jit
def radau(
    address: int,
    weights: np.ndarray,
    given: np.ndarray,
    got: np.ndarray,
    x: np.ndarray,
    slopes: np.ndarray,
    work: np.ndarray,
    t: float,
    duration: float,
    steps: int,
    inputs: np.ndarray,
) -> None:
    """Implicit steps for stiff systems. The kernel always has derivatives; a step that Newton cannot solve is cut."""
    n = len(x)
    columns = len(slopes) // n
    width = max(columns, n)
    stages, rows = np.zeros((3, n)), np.zeros((3, n * (width + 1)))
    matrix, right = np.zeros((3 * n, 3 * n)), np.zeros((3 * n, 1 + columns))
    since, h = 0.0, duration / steps
    while duration - since > 1e-12 * duration:
        given[n + 1] = h = min(h, duration - since)
        stages[:] = 0.0
        solved = False
        for _ in range(NEWTON_STEPS):
            for s in range(3):
                for i in range(n):
                    given[i] = x[i] + stages[s, i]
                hold(given, n, t, since + _NODES[s] * h, inputs)
                call(address, given, weights, got)
                for k in range(n * (width + 1)):
                    rows[s, k] = got[k]
            for a in range(3 * n):
                s, i = a // n, a % n
                right[a, 0] = -stages[s, i]
                for k in range(columns):
                    right[a, 1 + k] = slopes[i * columns + k]
                for r in range(3):
                    factor = h * _RADAU[s, r]
                    right[a, 0] += factor * rows[r, i]
                    for j in range(n):
                        matrix[a, r * n + j] = (a == r * n + j) - factor * rows[r, n + i * width + j]
                    for k in range(n, columns):
                        right[a, 1 + k] += factor * rows[r, n + i * width + k]
            _eliminate(matrix, right)
            solved = True
            for a in range(3 * n):
                stages[a // n, a % n] += right[a, 0]
                solved &= abs(right[a, 0]) <= NEWTON_TOLERANCE * (abs(x[a % n]) + abs(stages[2, a % n])) + 1e-200
            if solved:
                break
        if solved:
            for i in range(n):
                x[i] += stages[2, i]
                for k in range(columns):
                    slopes[i * columns + k] = right[2 * n + i, 1 + k]
            since, h = since + h, min(4 * h, duration / steps)
        elif h > 1e-9 * duration:
            h /= 8
        else:
            x[0] = np.nan
            return


@jit
def _eliminate(matrix: np.ndarray, right: np.ndarray) -> None:
    """Gauss–Jordan with partial pivoting. LAPACK would raise on a singular matrix, where NaN should cut the step."""
    size = len(matrix)
    for i in range(size):
        pivot = i
        for j in range(i + 1, size):
            pivot = j if abs(matrix[j, i]) > abs(matrix[pivot, i]) else pivot
        scale = 1 / matrix[pivot, i]
        for table in (right, matrix):
            for k in range(table.shape[1]):
                table[pivot, k], table[i, k] = table[i, k], table[pivot, k] * scale
        for j in range(size):
            factor = matrix[j, i]
            if j != i and factor != 0:
                for table in (right, matrix):
                    for k in range(table.shape[1]):
                        table[j, k] -= factor * table[i, k]
