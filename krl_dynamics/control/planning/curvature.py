"""Small matrix algebra on graph nodes, for the backward pass."""

import numpy as np

from krl_dynamics.base.graph import Node, apply, constant, gradient, jacobian

TINY = 1e-100
SWEEPS = 4


def convex_hessian(cost: Node, inputs: list[Node]) -> np.ndarray:
    """The Hessian where that is positive semi-definite, and elsewhere one of like size that is.

    It is rebuilt from an LDLᵀ factorisation whose pivots are raised just enough to bound the factors.
    """
    hessian = np.array(jacobian(gradient(cost, inputs), inputs))
    rest, result = hessian.copy(), np.full(hessian.shape, constant(0))
    for j in range(len(inputs)):
        pivot = apply("abs", rest[j, j])
        below = [i for i in range(j + 1, len(inputs)) if not rest[j, i].equals(0)]
        for i in below:
            entry = apply("abs", rest[j, i])
            pivot = apply("max", pivot, entry * entry / (apply("abs", hessian[i, i]) + entry + TINY))
        result[j, j] += pivot
        for i in below:
            result[j, i] += rest[j, i]
            for k in below[below.index(i) :]:
                share = rest[j, i] * rest[j, k] / (pivot + TINY)
                rest[i, k] -= share
                result[i, k] += share
    return symmetric(result)


def symmetric(matrix: np.ndarray) -> np.ndarray:
    """The upper triangle, mirrored. The lower one is then never computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)


def clip(value: Node, low: Node | float, high: Node | float) -> Node:
    """The value within its bounds; a NaN stays a NaN."""
    return apply("where", apply("less", value, low), low, apply("where", apply("less", high, value), high, value))


def box_minimum(hessian: np.ndarray, slope: np.ndarray, low: list[Node], high: list[Node]) -> np.ndarray:
    """The step within a box that minimises a quadratic, by coordinate descent, which is exact for one input."""
    step = np.full(len(slope), constant(0))
    for _ in range(SWEEPS if len(slope) > 1 else 1):
        for i in range(len(slope)):
            step[i] = constant(0)
            step[i] = clip(-(slope[i] + hessian[i] @ step) / hessian[i, i], low[i], high[i])
    return step
