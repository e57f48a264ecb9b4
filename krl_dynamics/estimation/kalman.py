"""The two steps of the Kalman filter, in place.

They hold only loops and arithmetic, so `step.py_func` also runs on object arrays of graph nodes.
"""

import numpy as np

from krl_dynamics.base.jit import inner


@inner
def predict(P: np.ndarray, A: np.ndarray, q: np.ndarray, dt: float, work: np.ndarray) -> None:
    """P ← A·P·Aᵀ + ∫ Φ(s)·diag(q)·Φ(s)ᵀ ds over a period, with Φ taken as linear in s from I to A.

    That integral is exact for a mass under a random force.

    Args:
        P: The state's covariance, shape (state, state).
        A: The Jacobian of the step, shape (state, state).
        q: The variance that each state gains in a second, shape (state,).
        work: Scratch space, shape (state, state).
    """
    n = len(q)
    for i in range(n):
        P[i, i] = P[i, i] + q[i] * (dt / 3)
    for i in range(n):
        for j in range(n):
            work[i, j] = A[i, 0] * P[0, j]
        for k in range(1, n):
            factor = A[i, k]
            if factor != 0:  # A chain's Jacobian is banded.
                for j in range(n):
                    work[i, j] = work[i, j] + factor * P[k, j]
    for i in range(n):
        for j in range(i):
            work[i, j], work[j, i] = work[j, i], work[i, j]
    for i in range(n):
        for j in range(i + 1):
            P[i, j] = (A[i, j] * q[j] + A[j, i] * q[i]) * (dt / 6)
        for k in range(n):
            factor = A[i, k]
            if factor != 0:
                for j in range(i + 1):
                    P[i, j] = P[i, j] + factor * work[k, j]
        for j in range(i):
            P[j, i] = P[i, j]
        P[i, i] = P[i, i] + q[i] * (dt / 3)


@inner
def update(x: np.ndarray, P: np.ndarray, h: np.ndarray, innovation: float, r: float, gain: np.ndarray) -> float:
    """Take in one reading, and return its innovation's variance S = h·P·hᵀ + r.

    Args:
        x, P: The state, or its correction so far, and its covariance.
        h: The reading's gradient, shape (state,). A row of zeros changes nothing, and so stands for a missing reading.
        innovation: The reading minus its prediction from `x`.
        r: The variance of the sensor's noise.
        gain: Receives the Kalman gain P·hᵀ/S, shape (state,).
    """
    n = len(x)
    spread = 0.0 * r
    for i in range(n):
        gain[i] = P[0, i] * h[0]
    for j in range(1, n):
        if h[j] != 0:
            for i in range(n):
                gain[i] = gain[i] + P[j, i] * h[j]
    for i in range(n):
        spread = spread + h[i] * gain[i]
    variance = spread + r
    for i in range(n):
        share = gain[i] / variance
        x[i] = x[i] + share * innovation
        for j in range(i + 1):
            value = P[i, j] - share * gain[j]
            P[i, j] = value
            P[j, i] = value
    for i in range(n):
        gain[i] = gain[i] / variance
    return variance
