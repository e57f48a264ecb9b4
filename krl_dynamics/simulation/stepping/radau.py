"""The stiff stepper: Radau IIA collocation, solved by Newton's method on the graph's exact Jacobian J.

The stages' increments Z solve A⁻¹Z/h = f(x + Z). In the eigenvectors of A⁻¹, the Newton matrix falls apart into one
system (λ/h − J) for each eigenvalue λ, of which only one of each conjugate pair is solved.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from krl_dynamics.base.jit import Complexes, Doubles, inner
from krl_dynamics.simulation.collocation import lagrange, radau
from krl_dynamics.simulation.stepping.primitives import at, copy, invoke, mix
from krl_dynamics.simulation.stepping.workspace import Workspace, evaluate, largest, place

STAGES = 7  # Order 13. A high order pays at the default's tight tolerance.
SYSTEMS = (STAGES + 1) // 2
# Where the parts of `collocation` start: the nodes, A⁻¹, the interpolant's rows, the slope at the start, A⁻ᵀ, and
# the largest value of the polynomial that is zero at the start and at the nodes.
NODES, INVERSE, DENSE, SLOPE = 0, STAGES, STAGES + STAGES**2, STAGES + 2 * STAGES**2
TRANSPOSED, RIPPLE = SLOPE + STAGES, SLOPE + STAGES + STAGES**2
# And those of `spectrum`: the eigenvalues, the left eigenvectors and the right ones.
LEFT, RIGHT = SYSTEMS, SYSTEMS + SYSTEMS * STAGES
NEWTON_STEPS, NEWTON_TOLERANCE = 10, 0.03
SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.85, 0.2, 5.0
GAIN = 2.0  # A step costs about this many explicit ones.
PATIENCE = 15  # Steps that must speak for a change of method.


@cache
def tableau() -> dict[str, Any]:
    """The workspace's entries."""
    a, _, c = map(np.array, radau(STAGES))
    inverse = np.linalg.inv(a)
    values, vectors = np.linalg.eig(inverse)
    kept = sorted(np.flatnonzero(values.imag >= 0), key=lambda k: values[k].imag)
    left, right = np.linalg.inv(vectors)[kept], vectors.T[kept] * np.where(values[kept].imag > 0, 2, 1)[:, None]
    basis = np.cumprod(np.where(np.arange(STAGES) % 2, 1 - c[:, None], c[:, None]), axis=1)
    slope = np.array(lagrange(c, [0.0]))[0] / c
    ripple = np.abs(np.prod(np.linspace(0, 1, 201)[:, None] - np.r_[0, c], axis=1)).max()
    return {
        "nodes": STAGES,
        "collocation": np.concatenate([c, inverse, np.linalg.inv(basis), slope, inverse.T, ripple], axis=None),
        "spectrum": np.concatenate([values[kept], left, right], axis=None),
    }


@inner
def factor(s: Workspace, down: int, across: int) -> None:
    """Factor each λ/h − J, with rows exchanged for pivots. `down` and `across` are the strides that J is read with."""
    n, reach, stride = s.n, s.reach, s.row_stride
    for system in range(SYSTEMS):
        lu, pivots = at(s.factors, system * n * (stride + 1)), at(s.pivots, system * n)
        for i in range(n):
            for j in range(max(i - reach, 0), min(i + 2 * reach + 1, n)):
                lu[i * stride + j] = -s.slopes[i * down + j * across] if j <= i + reach else 0.0
            lu[i * stride + i] += s.spectrum[system] * (1 / s.h)
        for j in range(n):
            best, size, below = j, 0.0, min(j + reach + 1, n)
            for i in range(j, below):
                own = abs(lu[i * stride + j].real) + abs(lu[i * stride + j].imag)
                if own > size:
                    best, size = i, own
            pivots[j], top, used = best, at(lu, j * stride), j + 1
            for k in range(j, min(j + 2 * reach + 1, n)):
                top[k], lu[best * stride + k] = lu[best * stride + k], top[k]
                used = k + 1 if top[k] != 0 else used
            scaled = top[j] * (1 / size)
            top[j] = scaled.conjugate() * (1 / (size * (scaled.real**2 + scaled.imag**2)))
            for i in range(j + 1, below):
                row = at(lu, i * stride)
                if row[j] != 0:
                    row[j] *= top[j]
                    for k in range(j + 1, used):
                        row[k] -= row[j] * top[k]
    s.factored = s.h


@inner
def _solve(s: Workspace, system: int) -> None:
    """Solve one of the systems in its part of `solved`, whose states are in the band's order."""
    n, reach, stride = s.n, s.reach, s.row_stride
    lu, pivots, b = at(s.factors, system * n * (stride + 1)), at(s.pivots, system * n), at(s.solved, system * n)
    for j in range(n):
        value, b[pivots[j]] = b[pivots[j]], b[j]
        b[j] = value
        for i in range(j + 1, min(j + reach + 1, n)):
            b[i] -= lu[i * stride + j] * value
    for back in range(n):
        j = n - 1 - back
        value = b[j]
        for k in range(j + 1, min(j + 2 * reach + 1, n)):
            value -= lu[j * stride + k] * b[k]
        b[j] = value * lu[j * stride + j]


@inner
def correct(s: Workspace, left: Complexes, right: Complexes, unknowns: Doubles) -> None:
    """Turn `residuals` into Newton's corrections, and add those to the unknowns."""
    n, width = s.n, s.width
    for system in range(SYSTEMS):
        b = at(s.solved, system * n)
        for i in range(n):
            real = imag = 0.0
            for j in range(STAGES):
                real += left[system * STAGES + j].real * s.residuals[j * width + s.order[i]]
                imag += left[system * STAGES + j].imag * s.residuals[j * width + s.order[i]]
            b[i] = complex(real, imag)
        _solve(s, system)
    for i in range(n):
        for j in range(STAGES):
            total = 0.0
            for system in range(SYSTEMS):
                total += (right[system * STAGES + j] * s.solved[system * n + i]).real
            s.residuals[j * width + s.order[i]] = total
            unknowns[j * width + s.order[i]] += total


@inner
def _guess(s: Workspace) -> None:
    """Carry the last step's polynomial on to the new stages. `dense` stays as it was until a step is accepted."""
    for j in range(STAGES):
        share, product = 1 + s.collocation[j] * s.h / s.previous, 1.0
        for k in range(STAGES):
            product *= 1 - share if k & 1 else share
            s.spare[k] = product
        s.spare[0] -= 1
        mix(at(s.stages, j * s.width), s.zero, 1.0, s.spare, 0 if s.fresh else STAGES, s.dense, s.width)


@inner
def _defects(s: Workspace) -> None:
    """Set `residuals` to f(x + Z) − A⁻¹Z/h."""
    for j in range(STAGES):
        residual = at(s.residuals, j * s.width)
        for i in range(s.n):
            s.state[i] = s.x[i] + s.stages[j * s.width + i]
        evaluate(s, s.t + s.collocation[j] * s.h, residual, 1)
        mix(residual, residual, -1 / s.h, at(s.collocation, INVERSE + j * STAGES), STAGES, s.stages, s.width)


@inner
def _change(s: Workspace) -> float:
    """Set `after`, and return the size of Newton's last correction beside the tolerance."""
    for i in range(s.n):
        s.after[i], total = s.x[i] + s.stages[(STAGES - 1) * s.width + i], 0.0
        for j in range(STAGES):
            total += abs(s.residuals[j * s.width + i])
        s.spare[i] = total / STAGES
    return largest(s, s.spare)


def attempt(s: Workspace) -> None:
    """One step. Its error is the defect at the start, damped as the motion damps it; or that of the interpolant."""
    n, width = s.n, s.width
    last = at(s.stages, (STAGES - 1) * width)
    if s.aged == 2 or s.fresh or (s.aged and s.rejected):
        copy(s.state, s.x, n)
        place(s, s.t)
        invoke(s.jacobian, s.z, s.slopes)
        s.aged, s.factored = 0, 0.0
    if not abs(s.h - s.factored) < 1e-6 * s.h:
        factor(s, s.row_stride, 1)
    _guess(s)
    copy(s.next_rate, last, n)
    iterations, change = 0, 0.0
    while True:
        _defects(s)
        correct(s, at(s.spectrum, LEFT), at(s.spectrum, RIGHT), s.stages)
        before, change, iterations = change, _change(s), iterations + 1
        contraction = change / before if before else 0.5  # Until it is measured, trust only a small correction.
        if change < 1e-15 / s.rtol or change * contraction < NEWTON_TOLERANCE * (1 - contraction):
            break
        if iterations == NEWTON_STEPS or not (contraction < 1 and change < 1e300):
            s.error, s.wish = 1e3, s.h * (1.0 if s.aged else 0.3)
            return
    mix(s.spare, s.rate, -1 / s.h, at(s.collocation, SLOPE), STAGES, s.stages, width)
    for i in range(n):
        s.solved[i] = s.spare[s.order[i]]
    _solve(s, 0)
    for i in range(n):
        s.spare[s.order[i]] = s.solved[i].real
    s.error = largest(s, s.spare)
    if not s.fresh and (s.switches or s.times[s.output] < s.t + s.h):
        # A stiff state is right at a step's end however long the step is, but not on the way there. The miss of
        # the guess measures the first derivative that the polynomial lacks.
        reach = 1 + s.previous / s.h
        for j in range(STAGES):
            reach *= 1 + (1 - s.collocation[j]) * s.previous / s.h
        for i in range(n):
            s.spare[i] = (last[i] - s.next_rate[i]) * s.collocation[RIPPLE] / reach
        s.error = max(s.error, largest(s, s.spare))
    growth = SAFETY * math.exp(-math.log(s.error + 1e-30) / (STAGES + 1))
    growth = max(LEAST_FACTOR, min(growth, 1.0 if s.rejected or 2 * iterations > NEWTON_STEPS else MOST_FACTOR))
    s.wish = s.h * growth
    if s.error > 1:
        return
    s.aged = 1 if iterations <= 2 and contraction < 1e-3 else 2
    if s.aged == 1 and 1 < growth < 1.2:
        s.wish = s.h
    for j in range(STAGES):
        mix(at(s.dense, j * width), s.zero, 1.0, at(s.collocation, DENSE + j * STAGES), STAGES, s.stages, width)
    s.previous, s.degree = s.h, STAGES
    copy(s.state, s.after, n)
    evaluate(s, s.t + s.h, s.next_rate, s.stage_count)
    if s.may_switch:
        _watch_gain(s)


@inner
def _watch_gain(s: Workspace) -> None:
    """Go back to the explicit method if its steps were as good. Each such return makes the next try wait longer."""
    if s.h > GAIN * s.explicit_step:
        s.evidence, s.patience = 0, PATIENCE
    else:
        s.evidence += 1
    if s.evidence == PATIENCE:
        s.changing, s.patience = 1, 2 * s.patience


def interpolant(s: Workspace) -> None:
    """The collocation polynomial, which `attempt` has set already."""
