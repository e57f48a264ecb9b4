"""Gradients through a rollout, and the choice of engine that they decide."""

import math

import numpy as np
import pytest
import torch

import krl_dynamics as krl


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize(
    ("method", "hold"), [("dopri5", "linear"), ("rk4", "cubic"), ("verlet", "zero"), ("gauss4", "zero")]
)
def test_gradients_for_start_input_parameters_and_weights_match_finite_differences(scrambled, method, hold, adjoint):
    model, rng = scrambled("pendulum", "force", (3,)).requires_grad_(), np.random.default_rng(0)
    x0, u, k = leaf([[0.5, 0.2], [1.0, -1.0]]), leaf([0.3, 0.3, -1, 0.5]), leaf([4.0, 6.0])
    weight, mix = model.residual.force.matrices[0], torch.tensor(rng.normal(size=(2, 4, 2)))

    def loss(method, **options):
        dt = {"dopri5": None, "gauss4": 0.05}.get(method, 0.025)
        path = krl.rollout(model, x0, [0, 0.05, 0.1, 0.15], u, method, dt, parameters={"k": k}, hold=hold, **options)
        return (path.x * mix).sum()

    leaves = x0, u, k, weight
    for tensor, found in zip(leaves, torch.autograd.grad(loss(method, adjoint=adjoint), leaves), strict=True):
        direction, sides = torch.tensor(rng.normal(size=tensor.shape)), []
        with torch.no_grad():
            for move in (1e-5, -2e-5):
                tensor += move * direction
                sides.append(loss("rk4" if method == "dopri5" else method))
            tensor += 1e-5 * direction
        # The adjoint solves for the gradient, and so differs by the method's own error.
        assert float((found * direction).sum()) == pytest.approx(float(sides[0] - sides[1]) / 2e-5, rel=1e-4)


@pytest.mark.parametrize("method", ["dopri5", "rk4", "gauss4"])
def test_the_gradient_at_an_equilibrium_is_the_linearised_motion(method):
    x0 = leaf([0.0, 0.0])
    krl.rollout(krl.Model("pendulum"), x0, [0, 0.3], method=method, dt=0.03).x[-1, 0].backward()
    w = math.sqrt(9.81)
    np.testing.assert_allclose(x0.grad, [math.cos(0.3 * w), math.sin(0.3 * w) / w], atol=1e-5)


def test_an_event_time_has_a_gradient():
    ball = krl.Model(krl.System(rates={"h": "v", "v": "-g"}, parameters={"g": 10}))
    x0, g = leaf([0.0, 5.0]), leaf(10.0)
    krl.rollout(ball, x0, [0, 2], method="rk4", dt=0.3, parameters={"g": g}, event="h").event_t.backward()
    np.testing.assert_allclose([*x0.grad, g.grad], [1 / 5, 2 / 10, -2 * 5 / 100], rtol=1e-8)


def test_a_failed_row_does_not_spoil_the_others_gradient():
    model, a = krl.Model(krl.System(rates={"x": "a*x^2"}, parameters={"a": 1})), leaf(1.0)
    path = krl.rollout(model, [[0.5], [9]], [0, 1], method="rk4", dt=0.05, parameters={"a": a}, on_failure="flag")
    path.x[path.ok, -1].sum().backward()
    assert float(a.grad) == pytest.approx(1, rel=1e-4)  # x = 1/(2 − a).


def test_auto_compiles_only_when_no_gradient_is_wanted():
    model = krl.Model("pendulum", "force", (5, 3))

    def used(x0, model=model):
        path = krl.rollout(model, x0, [0, 0.1], method="rk4", dt=0.1)
        return path.engine, path.x.requires_grad

    assert used(model.state(q=1.0)) == ("torch", True)
    assert used([1.0, 0.0]) == ("compiled", False)
    with torch.no_grad():
        assert used(leaf([1.0, 0.0])) == ("compiled", False)
    with torch.inference_mode():
        assert used(model.state(q=1.0)) == ("compiled", False)
    assert used([1.0, 0.0], krl.Model("pendulum", torch.nn.Linear(3, 2))) == ("torch", False)


def test_an_own_module_is_trained_through_a_rollout_with_the_default_step():
    linear = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
    torch.nn.init.constant_(linear.weight, -1.0)
    model = krl.Model(krl.System(rates={"x": "0"}), linear)
    krl.rollout(model, model.state(x=1.0), [0, 1], method="rk4").x[-1, 0].backward()
    assert float(linear.weight.grad) == pytest.approx(math.exp(-1), rel=1e-4)
