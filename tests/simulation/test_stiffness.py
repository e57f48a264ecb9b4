"""Stiff systems: the default call notices, and Radau's method agrees with SciPy's."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import krl_dynamics as krl

ROBERTSON = krl.Model(krl.System(rates={"a": "-0.04*a + 1e4*b*c", "b": "0.04*a - 1e4*b*c - 3e7*b^2", "c": "3e7*b^2"}))


def test_robertsons_reactions_over_fourteen_decades():
    def rates(_, y):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return -slow, slow - fast, fast

    t = np.r_[0, np.logspace(-4, 10, 15)]
    exact = solve_ivp(rates, (0, t[-1]), [1, 0, 0], "LSODA", t, rtol=1e-11, atol=1e-22).y.T
    path = krl.rollout(ROBERTSON, [1, 0, 0], t)
    assert path.method == "radau"
    np.testing.assert_allclose(path.x, exact, rtol=1e-5, atol=1e-13)


@pytest.mark.parametrize("method", ["auto", "radau", "scipy_solver"])
def test_a_stiff_state_follows_its_forcing_between_steps_too(method):
    model, t = krl.Model(krl.System(rates={"x": "-1e6*(x - cos(t))"})), np.linspace(0, 3, 401)
    path = krl.rollout(model, [0], t, method=method, dt=3)
    np.testing.assert_allclose(path.x[1:, 0], np.cos(t[1:]) + 1e-6 * np.sin(t[1:]), atol=2e-8)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_stiff_linear_system_under_held_inputs(seed):
    rng, names = np.random.default_rng(seed), range(5)
    basis = rng.normal(size=(5, 5))
    matrix = basis @ np.diag(-np.logspace(-1, 6, 5)) @ np.linalg.inv(basis)
    rates = {f"x{i}": " + ".join(f"a{i}{j}*x{j}" for j in names) + " + u" for i in names}
    values = {f"a{i}{j}": matrix[i, j] for i in names for j in names}
    t, u = np.linspace(0, 10, 11), rng.normal(size=11)
    path = krl.rollout(krl.Model(krl.System(inputs=["u"], rates=rates, parameters=values)), np.ones(5), t, u)
    step, x = expm(np.block([[matrix, np.ones((5, 1))], [np.zeros(6)]])), np.ones(5)
    for value in u[:-1]:
        x = (step @ np.r_[x, value])[:5]
    assert path.method == "radau"
    np.testing.assert_allclose(path.x[-1], x, atol=1e-6 * np.abs(x).max())


def test_a_smooth_system_stays_with_the_explicit_method():
    assert krl.rollout(krl.Model("kepler"), [0.4, 0, 0, 2], [0, 1000]).method == "dopri8"


@pytest.mark.parametrize(
    ("engine", "message"), [("compiled", "is stiff.*about.*'radau'"), ("torch", "about.*If the model is stiff")]
)
def test_an_explicit_method_refuses_a_stiff_system_with_an_estimate(engine, message):
    with pytest.raises(krl.RolloutError, match=message):
        krl.rollout(ROBERTSON, [1, 0, 0], [0, 1e10], method="dopri5", engine=engine)


@pytest.mark.parametrize("reach", [0, 1, 3, 20])
def test_a_shuffled_banded_system_and_its_gradient_follow_the_matrix_exponential(reach):
    rng, n = np.random.default_rng(reach), 24
    skew = np.tril(np.triu(rng.normal(0, 30, (n, n)), 1), reach)  # Larger than much of the diagonal, so rows exchange.
    order = rng.permutation(n)
    matrix = (skew - skew.T - np.diag(10 ** rng.uniform(0, 6, n)))[np.ix_(order, order)]
    rates = {f"x{i}": " + ".join(f"{a}*x{j}" for j, a in enumerate(row) if a) for i, row in enumerate(matrix)}
    x0, mix = torch.tensor(rng.normal(size=n), requires_grad=True), rng.normal(size=n)
    end = krl.rollout(krl.Model(krl.System(rates=rates)), x0, [0, 0.5], method="radau").x[-1]
    end.backward(torch.tensor(mix))
    np.testing.assert_allclose(end.detach(), expm(0.5 * matrix) @ x0.detach().numpy(), atol=1e-8)
    np.testing.assert_allclose(x0.grad, mix @ expm(0.5 * matrix), atol=1e-6)
