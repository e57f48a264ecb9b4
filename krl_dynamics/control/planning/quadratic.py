"""The quadratic program of one planning iteration, solved row by row with the Riccati recursion.

With w_k = (δz_k, δu_k) and δz_0 = 0:

    minimise  Σ ½ w_kᵀ H_k w_k + g_kᵀ w_k + Σ (PRICE·s + ½ STIFFNESS·s²)
    such that δz_k+1 = F_k w_k,   c_kj + C_kj w_k ≤ s_kj,   s_kj ≥ 0

The slack s exists only for the soft inequalities, which come first. Its price makes the penalty exact: the slack is
zero wherever it can be. Costs and inequalities are scaled to be of order one.
"""

from typing import NamedTuple

import numpy as np

from krl_dynamics.base.jit import jit

PRICE, STIFFNESS = 1e4, 1e5
RIGID = 1e9  # The weight that holds an inequality which is guessed to be active.
TOUCHING = 1e-6
GUESSES = 4
MAX_ITERATIONS = 40
GAP = 1e-10  # The mean complementarity at which the interior-point method stops.


class Quadratic(NamedTuple):
    """The program's data, by row. An inequality whose `c` is −∞ is left out."""

    F: np.ndarray  # (row, z, w)
    H: np.ndarray  # (row, w, w)
    g: np.ndarray  # (row, w)
    C: np.ndarray  # (row, inequality, w)
    c: np.ndarray  # (row, inequality)


@jit
def solve(program: Quadratic, w: np.ndarray, gains: np.ndarray, multipliers: np.ndarray) -> float:
    """Fill `w` (row, w), the feedback `gains` (row, u, z) and the soft `multipliers` (row, soft); return the largest.

    A plan that was optimal one period ago mostly touches the right inequalities, so those are tried as equalities
    first (the primal-dual active-set method). Where that does not settle, the interior-point method starts afresh.
    """
    c, soft = program.c, multipliers.shape[1]
    weights, pulls, values = np.zeros_like(c), np.zeros_like(c), c.copy()
    pivots = np.zeros((len(c), gains.shape[1], gains.shape[1]))
    for guess in range(GUESSES + 1):
        changed, largest = guess == 0, 0.0
        for k in range(len(c)):
            for j in range(c.shape[1]):
                active = values[k, j] > (0.0 if guess else -TOUCHING)
                changed |= active != (weights[k, j] > 0)
                weights[k, j], pulls[k, j] = (RIGID, RIGID * c[k, j]) if active else (0.0, 0.0)
                if j < soft:
                    multipliers[k, j] = max(RIGID * values[k, j], 0.0)
                    largest = max(largest, multipliers[k, j])
        if not changed and largest < PRICE:
            return largest
        if not changed or guess == GUESSES:
            break
        factor(program, weights, pivots, gains)
        _substitute(program, pulls, pivots, gains, w, values)
    return _interior_point(program, w, pivots, gains, multipliers)


def regulator(program: Quadratic) -> np.ndarray:
    """The first row's feedback gain, shape (u, z), where no inequality binds."""
    rows, n, size = program.F.shape
    gains = np.zeros((rows, size - n, n))
    factor(program, np.zeros_like(program.c), np.zeros((rows, size - n, size - n)), gains)
    return gains[0]


@jit
def _interior_point(
    program: Quadratic, w: np.ndarray, pivots: np.ndarray, gains: np.ndarray, multipliers: np.ndarray
) -> float:
    """Mehrotra's predictor-corrector. An inequality has a gap t with multiplier λ, and a slack s with ν."""
    c, soft = program.c, multipliers.shape[1]
    rows, count = c.shape
    point, step = np.zeros((rows, count, 4)), np.zeros((rows, count, 4))  # t, λ, s, ν
    terms, target = np.zeros((rows, count, 3)), np.zeros_like(w)
    weights, pulls, values = np.zeros_like(c), np.zeros_like(c), np.zeros_like(c)
    pairs, gap, infeasible, largest = 0, 0.1, 1.0, 0.0
    for k in range(rows):
        for i in range(w.shape[1]):
            w[k, i] = 0.0
        for j in range(count):
            if c[k, j] > -np.inf:
                point[k, j, 0] = max(-c[k, j], 0.1)
                point[k, j, 1] = gap / point[k, j, 0]
                pairs += 1
                if j < soft:
                    point[k, j, 2], point[k, j, 3] = gap / PRICE, PRICE
                    pairs += 1
    for _ in range(MAX_ITERATIONS):
        aim, length = 0.0, 0.0
        for correcting in range(2):
            _eliminate(c, soft, point, step, aim, correcting, weights, pulls, terms)
            if not correcting:
                factor(program, weights, pivots, gains)
            _substitute(program, pulls, pivots, gains, target, values)
            length = _recover(c, soft, point, step, weights, terms, values)
            length = min(1.0, length * (max(0.99, 1 - gap) if correcting else 1.0) * (1 - 1e-8))
            reached = 0.0
            for k in range(rows):
                for j in range(count):
                    for i in (0, 2):
                        primal = point[k, j, i] + length * step[k, j, i]
                        reached += primal * (point[k, j, i + 1] + length * step[k, j, i + 1]) / pairs
            aim, gap = gap * min(reached / gap, 1.0) ** 3, reached if correcting else gap
        if not gap < np.inf:
            break
        for k in range(rows):
            for i in range(w.shape[1]):
                w[k, i] += length * (target[k, i] - w[k, i])
            for j in range(count):
                for i in range(4):
                    point[k, j, i] += length * step[k, j, i]
        infeasible *= 1 - length
        largest = 0.0
        for k in range(rows):
            for j in range(soft):
                multipliers[k, j] = point[k, j, 1] * (point[k, j, 1] > point[k, j, 0])
                largest = max(largest, multipliers[k, j])
        if gap < GAP * max(largest, 1.0) and infeasible < TOUCHING:
            break
    return largest


@jit
def _eliminate(
    c: np.ndarray,
    soft: int,
    point: np.ndarray,
    step: np.ndarray,
    aim: float,
    correcting: int,
    weights: np.ndarray,
    pulls: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Write Newton's step in each inequality's variables as a function of w, which leaves a weight and a pull on C·w.

    δt = a_t − (t/λ)·δλ and δs = a_s + b_s·δλ; `terms` gets a_t, a_s and b_s.
    """
    for k in range(len(c)):
        for j in range(c.shape[1]):
            if c[k, j] > -np.inf:
                t, lam, s, nu = point[k, j, 0], point[k, j, 1], point[k, j, 2], point[k, j, 3]
                a_t, a_s, b_s = (aim - correcting * step[k, j, 0] * step[k, j, 1]) / lam - t, 0.0, 0.0
                if j < soft:
                    inverse = 1 / (nu + s * STIFFNESS)
                    a_s = (
                        aim - correcting * step[k, j, 2] * step[k, j, 3] - s * (PRICE + STIFFNESS * s - lam)
                    ) * inverse
                    b_s = s * inverse
                weights[k, j] = lam / (t + b_s * lam)
                pulls[k, j] = lam + weights[k, j] * (c[k, j] + t + a_t - s - a_s)
                terms[k, j, 0], terms[k, j, 1], terms[k, j, 2] = a_t, a_s, b_s


@jit
def _recover(
    c: np.ndarray,
    soft: int,
    point: np.ndarray,
    step: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
) -> float:
    """Fill `step` from the inequalities' new `values`, and return how much of it keeps every variable positive."""
    length = 2.0
    for k in range(len(c)):
        for j in range(c.shape[1]):
            if c[k, j] > -np.inf:
                t, lam, s, nu = point[k, j, 0], point[k, j, 1], point[k, j, 2], point[k, j, 3]
                change = weights[k, j] * (values[k, j] + t + terms[k, j, 0] - s - terms[k, j, 1])
                step[k, j, 0], step[k, j, 1] = terms[k, j, 0] - t / lam * change, change
                if j < soft:
                    step[k, j, 2] = terms[k, j, 1] + terms[k, j, 2] * change
                    step[k, j, 3] = PRICE + STIFFNESS * (s + step[k, j, 2]) - lam - change - nu
                for i in range(4):
                    if point[k, j, i] + length * step[k, j, i] < 0:
                        length = -point[k, j, i] / step[k, j, i]
    return length


@jit
def factor(program: Quadratic, weights: np.ndarray, pivots: np.ndarray, gains: np.ndarray) -> None:
    """The Riccati recursion with Cᵀ·diag(weights)·C added to H. `pivots` gets the inverse of each input block."""
    F, H, _, C, _ = program
    n, size = F.shape[1:]
    m = size - n
    P, PF, M = np.zeros((n, n)), np.zeros((n, size)), np.zeros((size, size))
    for k in range(len(F) - 1, -1, -1):
        for a in range(size):
            for b in range(size):
                M[a, b] = H[k, a, b]
        for j in range(C.shape[1]):
            for a in range(size if weights[k, j] else 0):
                multiple = weights[k, j] * C[k, j, a]
                if multiple:
                    for b in range(size):
                        M[a, b] += multiple * C[k, j, b]
        for a in range(n):
            for b in range(size):
                PF[a, b] = 0.0
            for i in range(n):
                multiple = P[a, i]
                for b in range(size):
                    PF[a, b] += multiple * F[k, i, b]
        for i in range(n):
            for a in range(size):
                multiple = F[k, i, a]
                if multiple:
                    for b in range(size):
                        M[a, b] += multiple * PF[i, b]
        # The sweep operator on the inputs leaves their inverse, the gains and the Schur complement in place.
        for p in range(n, size):
            inverse = 1 / max(M[p, p], H[k, p, p] * 1e-6)
            for a in range(size):
                if a != p:
                    multiple = M[a, p] * inverse
                    for b in range(size):
                        M[a, b] -= multiple * M[p, b]
                    M[a, p] = multiple
            for b in range(size):
                M[p, b] *= inverse
            M[p, p] = -inverse
        for a in range(m):
            for b in range(m):
                pivots[k, a, b] = -M[n + a, n + b]
            for b in range(n):
                gains[k, a, b] = -M[n + a, b]
        for a in range(n):
            for b in range(n):
                P[a, b] = (M[a, b] + M[b, a]) / 2


@jit
def _substitute(
    program: Quadratic, pulls: np.ndarray, pivots: np.ndarray, gains: np.ndarray, w: np.ndarray, values: np.ndarray
) -> None:
    """The minimum `w` of the factored program with Cᵀ·pulls added to g, and the inequalities' `values` there."""
    F, _, g, C, c = program
    n, size = F.shape[1:]
    slope, q = np.zeros(n), np.zeros(size)
    for k in range(len(F) - 1, -1, -1):
        for a in range(size):
            total = g[k, a]
            for j in range(C.shape[1]):
                total += pulls[k, j] * C[k, j, a]
            for i in range(n):
                total += slope[i] * F[k, i, a]
            q[a] = total
        for i in range(n):
            total = q[i]
            for a in range(size - n):
                total += gains[k, a, i] * q[n + a]
            slope[i], w[0, i] = total, 0.0
        for a in range(size - n):
            total = 0.0
            for b in range(size - n):
                total -= pivots[k, a, b] * q[n + b]
            w[k, n + a] = total
    for k in range(len(F)):
        for a in range(size - n):
            total = w[k, n + a]
            for i in range(n):
                total += gains[k, a, i] * w[k, i]
            w[k, n + a] = total
        for i in range(n if k + 1 < len(F) else 0):
            total = 0.0
            for a in range(size):
                total += F[k, i, a] * w[k, a]
            w[k + 1, i] = total
        for j in range(C.shape[1]):
            total = c[k, j]
            for a in range(size):
                total += C[k, j, a] * w[k, a]
            values[k, j] = total
