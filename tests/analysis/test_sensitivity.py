"""The state-transition matrix and Lyapunov exponents, against closed forms and invariants."""

import numpy as np
import pytest
import torch
from scipy.linalg import expm

import krl_dynamics as krl
from krl_dynamics.analysis.sensitivity import lyapunov, transition_matrix

LINEAR = krl.Model(krl.System(inputs=["u"], rates={"x": "y", "y": "delay(u, 0.1) - k*x - 3*y"}, parameters={"k": 2}))


def test_a_linear_systems_matrix_is_the_exponential_even_at_rest():
    t, stiffness = np.array([0, 0.3, 2.0]), [2.0, 50.0]
    found = transition_matrix(krl.rollout(LINEAR, [0, 0], t, parameters={"k": stiffness}))
    exact = [[expm(time * np.array([[0, 1], [-k, -3]])) for time in t] for k in stiffness]
    np.testing.assert_allclose(found, exact, atol=1e-7)


def test_a_hamiltonians_matrix_is_symplectic_and_that_of_torchdiffeq():
    model, x0 = krl.Model("henon_heiles"), torch.tensor([0.1, 0.2, 0.3, 0.1], dtype=torch.float64)
    matrix, form = transition_matrix(krl.rollout(model, x0, [0, 1, 2]))[-1], np.kron([[0, 1], [-1, 0]], np.eye(2))
    np.testing.assert_allclose(matrix.numpy().T @ form @ matrix.numpy(), form, atol=1e-9)
    reference = torch.autograd.functional.jacobian(lambda x: krl.rollout(model, x, [0, 2], engine="torch").x[-1], x0)
    torch.testing.assert_close(matrix, reference, rtol=0, atol=1e-7)


def test_an_impact_shrinks_areas_by_the_square_of_its_restitution():
    bounce = {"when": "h", "direction": -1, "set": {"v": "-0.8*v"}}
    ball = krl.Model(krl.System(rates={"h": "v", "v": "-10"}, events=[bounce]))
    areas = transition_matrix(krl.rollout(ball, [1, 0], [0, 0.4, 0.5, 1.3])).det()
    assert areas.tolist() == pytest.approx([1, 1, 0.64, 0.64**2])


@pytest.mark.parametrize("samples", [2, 201])
def test_a_linear_systems_exponents_are_its_poles_at_any_spacing(samples):
    found = lyapunov(krl.rollout(LINEAR, [1, 0], np.linspace(0, 100, samples)))
    assert found.exponents.tolist() == pytest.approx([-1, -2], abs=0.05)  # The frame's first turn counts as 1/time.


def test_lorenzs_exponents_show_chaos_and_sum_to_the_divergence():
    lorenz = krl.Model(krl.System(rates={"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"}))
    found = lyapunov(krl.rollout(lorenz, [-5, -7, 20], np.linspace(0, 500, 1001))).exponents
    # The published values. An average over a chaotic run converges as one over the root of its length.
    assert found[:2].tolist() == pytest.approx([0.906, 0], abs=500**-0.5) and float(found.sum()) == pytest.approx(
        -41 / 3
    )


def test_friction_that_sticks_forgets_the_velocity():
    block = krl.Model(krl.System(rates={"x": "v", "v": "-sign(v)"}))
    assert lyapunov(krl.rollout(block, [0, 1], np.linspace(0, 50, 101))).exponents.tolist() == pytest.approx(
        [0, -np.inf], abs=0.1
    )
