import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linprog, minimize

from krl_dynamics.control.planning.quadratic import Quadratic, solve

ROWS, N, M, SOFT = 6, 3, 2, 2


def random_program(seed, room):
    generator = np.random.default_rng(seed)
    root, box = generator.normal(size=(ROWS, N + M, N + M)), np.kron([[1], [-1]], np.eye(M, N + M, N))
    C = np.concatenate([generator.normal(size=(ROWS, SOFT, N + M)), np.tile(box, (ROWS, 1, 1))], 1)
    c = np.concatenate([generator.normal(-room, 0.3, (ROWS, SOFT)), np.full((ROWS, 2 * M), -0.3)], 1)
    c[2, 0] = -np.inf
    F, g = generator.normal(0, 0.5, (ROWS, N, N + M)), generator.normal(0, 3, (ROWS, N + M))
    return Quadratic(F, root @ root.mT + 0.1 * np.eye(N + M), g, C, c)


def condensed(program):
    """The Hessian, the gradient, and the soft inequalities A·u + b ≤ 0, in the inputs alone."""
    maps, z = [], np.zeros((N, ROWS * M))
    for k, F in enumerate(program.F):
        maps.append(np.vstack([z, np.eye(M, ROWS * M, k * M)]))
        z = F @ maps[-1]
    maps, kept = np.array(maps), np.isfinite(program.c[:, :SOFT])
    hessian, slope = (maps.mT @ program.H @ maps).sum(0), np.einsum("kw,kwu->u", program.g, maps)
    return hessian, slope, (program.C @ maps)[:, :SOFT][kept], program.c[:, :SOFT][kept]


def solved(program):
    w = np.zeros((ROWS, N + M))
    solve(program, w, np.zeros((ROWS, M, N)), np.zeros((ROWS, SOFT)))
    return w[:, N:].ravel()


@pytest.mark.parametrize("seed", range(30))
def test_the_optimum_is_scipy_s_or_else_the_violation_is_least(seed):
    program = random_program(seed, room=seed % 3 * 0.4)
    hessian, slope, A, b = condensed(program)
    u, box = solved(program), [(-0.3, 0.3)] * (ROWS * M)
    assert np.abs(u).max() < 0.3 + 1e-6
    if linprog(0 * slope, A, -b, bounds=box).success:
        best = minimize(
            lambda u: (u @ hessian @ u / 2 + slope @ u, hessian @ u + slope),
            0 * u,
            jac=True,
            method="SLSQP",
            bounds=box,
            constraints=LinearConstraint(A, ub=-b),
            tol=1e-13,
        )
        assert u == pytest.approx(best.x, abs=1e-5)
    else:  # The measure of violation is Σ s + 5·s², beside which the cost is ten thousand times smaller.
        count = len(b)
        least = minimize(
            lambda v: np.sum(v[-count:] + 5 * v[-count:] ** 2),
            np.r_[0 * u, np.maximum(b, 0)],
            method="SLSQP",
            bounds=box + [(0, None)] * count,
            constraints=LinearConstraint(np.c_[A, -np.eye(count)], ub=-b),
            tol=1e-12,
        )
        s = np.maximum(A @ u + b, 0)
        assert np.sum(s + 5 * s**2) == pytest.approx(least.fun, abs=1e-3)
