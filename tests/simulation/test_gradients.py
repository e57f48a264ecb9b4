"""Gradients through a rollout, and the choice of engine that they decide."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import krl_dynamics as krl
from krl_dynamics.base.graph import gradient, jacobian
from krl_dynamics.simulation.stepping import runner


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(("engine", "adjoint"), [("torch", False), ("torch", True), ("compiled", False)])
@pytest.mark.parametrize(
    ("method", "hold"), [("dopri5", "linear"), ("rk4", "cubic"), ("verlet", "zero"), ("gauss4", "zero")]
)
def test_gradients_for_start_input_parameters_and_weights_match_finite_differences(
    scrambled, method, hold, engine, adjoint
):
    model, rng = scrambled("pendulum", "force", (3,)).requires_grad_(), np.random.default_rng(0)
    x0, u, k = leaf([[0.5, 0.2], [1.0, -1.0]]), leaf([0.3, 0.3, -1, 0.5]), leaf([4.0, 6.0])
    weight, mix = model.residual.force.matrices[0], torch.tensor(rng.normal(size=(2, 4, 2)))

    def loss(method, **options):
        dt = {"dopri5": None, "gauss4": 0.05}.get(method, 0.025)
        path = krl.rollout(model, x0, [0, 0.05, 0.1, 0.15], u, method, dt, parameters={"k": k}, hold=hold, **options)
        return (path.x * mix).sum()

    leaves = x0, u, k, weight
    for tensor, found in zip(
        leaves, torch.autograd.grad(loss(method, engine=engine, adjoint=adjoint), leaves), strict=True
    ):
        direction, sides = torch.tensor(rng.normal(size=tensor.shape)), []
        with torch.no_grad():
            for move in (1e-5, -2e-5):
                tensor += move * direction
                sides.append(loss("rk4" if method == "dopri5" else method))
            tensor += 1e-5 * direction
        # dopri5 is held to rk4's differences, and so to that method's error.
        assert float((found * direction).sum()) == pytest.approx(float(sides[0] - sides[1]) / 2e-5, rel=1e-4)


@pytest.mark.parametrize(
    ("method", "residual", "rows", "shared"),
    [
        ("rk4", "force", 19, True),
        ("verlet", "conservative", 8, False),
        ("gauss4", "dissipative", 9, False),
        ("heun3", "dissipative", 1, True),
        ("auto", "hamiltonian", 2, False),
    ],
)
def test_rows_in_lanes_and_layers_on_the_tape_give_the_torch_engines_gradient(
    scrambled, monkeypatch, method, residual, rows, shared
):
    monkeypatch.setattr(runner, "TAPE", 300)  # Most of it is then written again from checkpoints.
    model, rng = scrambled("pendulum", residual, (11, 6)).requires_grad_(), np.random.default_rng(0)
    own, t = () if shared else (rows,), np.linspace(0, 0.3, 4)
    x0, u, k = leaf(rng.normal(size=(rows, 2))), leaf(rng.normal(size=(*own, 4, 1))), leaf(rng.uniform(4, 6, own))
    leaves, mix = [x0, u, k, *model.parameters()], torch.tensor(rng.normal(size=(rows, 4, 2)))

    def slopes(engine):
        dt = None if method == "auto" else 0.05
        path = krl.rollout(model, x0, t, u, method, dt, engine, {"k": k}, hold="linear")
        return torch.autograd.grad((path.x * mix).sum(), leaves, materialize_grads=True)

    for found, expected in zip(slopes("compiled"), slopes("torch"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6 if method == "auto" else 1e-10)


def test_a_failed_row_does_not_spoil_the_other_lanes():
    model, a = krl.Model(krl.System(rates={"x": "a*x^2"}, parameters={"a": 1})), leaf(1.0)
    path = krl.rollout(model, [[9], *[[0.5]] * 10], [0, 1], None, "rk4", 0.05, parameters={"a": a}, on_failure="flag")
    path.x[path.ok, -1].sum().backward()
    assert path.ok.tolist() == [False] + [True] * 10
    assert float(a.grad) == pytest.approx(10, rel=1e-4)


@pytest.mark.parametrize("method", ["dopri5", "rk4", "gauss4", "gauss16", "radau"])
def test_the_gradient_at_an_equilibrium_is_the_linearised_motion(method):
    x0 = leaf([0.0, 0.0])
    krl.rollout(krl.Model("pendulum"), x0, [0, 0.3], method=method, dt=0.03).x[-1, 0].backward()
    w = math.sqrt(9.81)
    np.testing.assert_allclose(x0.grad, [math.cos(0.3 * w), math.sin(0.3 * w) / w], atol=1e-5)


@pytest.mark.parametrize("engine", ["torch", "compiled"])
def test_an_event_time_has_a_gradient(engine):
    ball = krl.Model(krl.System(rates={"h": "v", "v": "-g"}, parameters={"g": 10}))
    x0, g = leaf([0.0, 5.0]), leaf(10.0)
    krl.rollout(ball, x0, [0, 2], None, "rk4", 0.3, engine, {"g": g}, event="h").event_t.backward()
    np.testing.assert_allclose([*x0.grad, g.grad], [1 / 5, 2 / 10, -2 * 5 / 100], rtol=1e-8)


@pytest.mark.parametrize("engine", ["torch", "compiled"])
def test_a_failed_row_does_not_spoil_the_others_gradient(engine):
    model, a = krl.Model(krl.System(rates={"x": "a*x^2"}, parameters={"a": 1})), leaf(1.0)
    path = krl.rollout(model, [[0.5], [9]], [0, 1], None, "rk4", 0.05, engine, {"a": a}, on_failure="flag")
    path.x[path.ok, -1].sum().backward()
    assert float(a.grad) == pytest.approx(1, rel=1e-4)  # x = 1/(2 − a).


def test_a_gradient_is_kept_only_when_one_is_wanted():
    model = krl.Model("pendulum", "force", (5, 3))

    def used(x0, model=model):
        path = krl.rollout(model, x0, [0, 0.1], method="rk4", dt=0.1)
        return path.engine, path.x.requires_grad

    assert used(model.state(q=1.0)) == ("compiled", True)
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


DECAY = krl.Model(krl.System(rates={"x": "-k*x"}, parameters={"k": 1}))


def test_an_adaptive_gradient_is_right_where_the_motion_itself_is_at_rest():
    x0, w = leaf([0.0, 0.0]), math.sqrt(9.81)
    krl.rollout(krl.Model("pendulum"), x0, [0, 30]).x[-1, 0].backward()
    np.testing.assert_allclose(x0.grad, [math.cos(30 * w), math.sin(30 * w) / w], atol=1e-4)


@pytest.mark.parametrize(("engine", "rate"), [("torch", 10.0), ("compiled", 10.0), ("compiled", 1e7)])
def test_the_adjoint_is_right_under_damping_and_stiffness(engine, rate):
    model, k = krl.Model(krl.System(rates={"a": "k*(1 - a)", "b": "0.2*(a - b)"}, parameters={"k": 1})), leaf(rate)
    path = krl.rollout(model, [0.0, 0.0], [0, 5], engine=engine, parameters={"k": k}, adjoint=True)
    exact = 1 - (k * math.exp(-1) - 0.2 * torch.exp(-5 * k)) / (k - 0.2)
    found, expected = (float(*torch.autograd.grad(end, k)) for end in (path.x[-1, 1], exact))
    assert found == pytest.approx(expected, rel=1e-4) and (path.method == "radau") == (rate > 10)


@pytest.mark.parametrize("method", ["auto", "rk4", "radau"])
def test_checkpoints_change_no_bit_of_the_gradient(scrambled, monkeypatch, method):
    model = scrambled("pendulum", "force", (3,)).requires_grad_()

    def gradients():
        x0 = leaf([[0.5, 0.2], [1.0, -1.0]])
        loss = krl.rollout(model, x0, np.linspace(0, 2, 9), method=method, dt=0.05).x.square().sum()
        wanted = [x0, model.residual.force.matrices[0]]
        return [torch.autograd.grad(loss, wanted, retain_graph=True) for _ in range(2)]

    (start, weight), _ = gradients()
    monkeypatch.setattr(runner, "TAPE", 300)
    for other_start, other_weight in gradients():
        assert torch.equal(start, other_start)
        torch.testing.assert_close(weight, other_weight, rtol=1e-12, atol=1e-14)  # Summed in another order.


@pytest.mark.parametrize("options", [{}, {"method": "rk4", "dt": 0.02}, {"engine": "torch"}], ids=str)
def test_second_derivatives_work(options):
    def end(k):
        return krl.rollout(DECAY, [1.0], [0, 2], parameters={"k": k}, **options).x[-1, 0]

    k = torch.tensor(0.7, dtype=torch.float64)
    assert float(torch.autograd.functional.hessian(end, k)) == pytest.approx(4 * math.exp(-1.4), rel=1e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_works_with_fixed_steps_and_is_refused_with_adaptive_ones():
    with forward_ad.dual_level():
        given = {"k": forward_ad.make_dual(*torch.tensor([0.7, 1.0], dtype=torch.float64))}
        end = krl.rollout(DECAY, [1.0], [0, 2], method="rk4", parameters=given).x[-1, 0]
        assert float(forward_ad.unpack_dual(end).tangent) == pytest.approx(-2 * math.exp(-1.4), rel=1e-5)
        with pytest.raises(krl.KRLError, match="no forward-mode derivatives"):
            krl.rollout(DECAY, [1.0], [0, 2], parameters=given)


def test_a_second_derivative_counts_each_weight_once_along_chained_rollouts(scrambled):
    model = scrambled("pendulum", "force", (3,)).requires_grad_()
    weight, found = model.residual.force.matrices[0], []
    for engine in ("torch", "compiled"):
        x = model.state(q=1.0)
        for _ in range(2):
            x = krl.rollout(model, x, [0, 0.2], None, "rk4", 0.1, engine).x[-1]
        (slope,) = torch.autograd.grad(x.sum(), weight, create_graph=True)
        found.append((slope, *torch.autograd.grad(slope.square().sum(), weight)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (torch.func.grad, {}, "does not work inside torch.func"),
        (torch.func.vmap, {}, "does not work inside torch.func"),
        (None, {"engine": "torch", "adjoint": True}, "no second derivative on the torch engine"),
        (None, {"event": "x - 0.5"}, "no second derivative across a jump or an event"),
    ],
)
def test_a_derivative_that_cannot_be_had_is_refused(transform, options, message):
    def end(k):
        path = krl.rollout(DECAY, [1.0], [0, 2], parameters={"k": k}, **options)
        return path.x.sum() + path.event_t.nan_to_num().sum()

    k = torch.tensor([0.7], dtype=torch.float64)
    with pytest.raises(krl.KRLError, match=message):
        transform(end)(k) if transform else torch.autograd.functional.hessian(end, k)


@pytest.mark.parametrize(
    ("structure", "sees", "outputs"), [("conservative", ["hypot(x, y)"], 1), ("force", ["x*py"], 2)]
)
def test_the_graph_differentiates_through_an_own_module_to_any_order(structure, sees, outputs):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Tanh(), torch.nn.Linear(4, outputs)).double()
    model, x = krl.Model("kepler", structure, network=net, sees=sees), leaf([0.7, 0.4, -0.2, 1.1])
    names, rate = model.equations.x, model.equations.rates[-1]
    curvature = [node for row in jacobian(gradient(rate, names), names) for node in row]
    expected = torch.autograd.functional.hessian(lambda state: model(0.0, state)[-1], x)
    torch.testing.assert_close(model.compute(curvature, 0.0, x, None, None), expected.ravel())


def test_derivatives_by_the_times_and_in_several_directions_at_once_are_refused():
    with pytest.raises(krl.KRLError, match="no derivative by its output times"):
        krl.rollout(DECAY, [1.0], leaf([0.0, 1.0]))
    with pytest.raises(krl.KRLError, match="one direction at a time"):
        torch.autograd.functional.jacobian(lambda x: krl.rollout(DECAY, x, [0, 1]).x, leaf([1.0]), vectorize=True)
