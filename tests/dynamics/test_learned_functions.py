"""Residuals inside the formula: learned functions and the mass matrix; and friction joint by joint."""

import tomllib

import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.base.graph import gradient, jacobian
from krl_dynamics.dynamics.residuals.part import Motion
from krl_dynamics.physics.catalogue import system_text

PREDATION = krl.System(
    rates={"x": "x*(1 - x/4) - eaten(x)*y", "y": "0.7*eaten(x)*y - 0.4*y"},
    functions={"eaten(x)": {"formula": "a*x", "learn": True}},
    parameters={"a": 0.5},
)


def learning(name, head):
    fields = tomllib.loads(system_text(name))
    fields["functions"][head] = {"formula": fields["functions"][head], "learn": True}
    return krl.System(**fields)


def states(model, count=40, size=1.0):
    return size * np.random.default_rng(0).normal(size=(count, len(model.system.state)))


def motion_of(model, x, rate):
    def values(nodes):
        return model.compute(nodes, 0, x, None, None).numpy(force=True)

    return Motion(values, np.full(x.shape[1], rate), 1.0, np.ones(len(model.system.coordinates)), 0.1)


def test_a_learned_function_starts_as_its_formula_and_a_model_has_it_by_default():
    model, bare = krl.Model(PREDATION), krl.Model(PREDATION, "none")
    assert model.structure == "functions" and not list(bare.parameters())
    assert {group.name for group in model.blueprint.parts[0].groups()} == dict(model.residual.named_parameters()).keys()
    np.testing.assert_array_equal(model(0, states(model)).detach(), bare(0, states(model)))


def test_an_unknown_rate_appears_in_both_equations_with_their_signs(scrambled):
    model = scrambled(PREDATION, "functions")
    x = torch.tensor(states(model))
    extra = model.residual.function_eaten(x[:, :1]) * x[:, 1:]
    assert extra.abs().min() > 0
    np.testing.assert_allclose(model.compute(model.equations.residual, 0, x, None, None), extra * x.new([-1, 0.7]))
    np.testing.assert_allclose(model.observe("(eaten(x) - a*x)*y", x), extra[:, 0])


def test_a_learned_pair_potential_conserves_both_momenta_and_the_energy(scrambled):
    model = scrambled(learning("lennard_jones:4", "pair(d)").with_values({"epsilon": 0}), "functions", fading=True)
    equations, x = model.equations, states(model)
    kept = ["sum(i, px[i])", "sum(i, x[i]*py[i] - y[i]*px[i])", "sum(i, z[i]*py[i] - y[i]*pz[i])"]
    nodes = [equations.rate_of(node) for node in (equations.energy, *(equations.formula(text, "") for text in kept))]
    assert model(0, x)[:, 12:].abs().max() > 1e-3 and model.compute(nodes, 0, x, None, None).abs().max() < 1e-14


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_scaling_covers_every_use_and_follows_the_units(unit):
    def scaled(size, rate):
        model = krl.Model(learning("fput:3", "bond(d)"))
        x = states(model, size=size)
        model.blueprint.parts[0].scale(model.residual, model.equations, motion_of(model, x, rate))
        return model.residual.function_bond, np.diff(x[:, :3], prepend=0, append=0)

    (plain, _), (network, stretches) = scaled(1, 1), scaled(unit, 5)
    assert float(network.input_scale) == pytest.approx(1 / stretches.std())
    assert float(network.output_scale / plain.output_scale) == pytest.approx(5 * unit)  # A force times a length.


def test_scaling_sees_only_the_branch_that_is_taken():
    forces, functions = {"q": "where(q < 0, wall(q_dot*q^2), 0)"}, {"wall(d)": {"learn": True}}
    model = krl.Model(krl.System(coordinates=["q"], lagrangian="q_dot^2", forces=forces, functions=functions))
    x = states(model)
    model.blueprint.parts[0].scale(model.residual, model.equations, motion_of(model, x, 1))
    q, p = x[x[:, 0] < 0].T
    assert float(model.residual.function_wall.input_shift) == pytest.approx(np.mean(p / 2 * q**2))


@pytest.mark.parametrize("name", ["linked_pendulum:3", "henon_heiles"])
def test_a_learned_mass_matrix_is_positive_definite_and_keeps_hamiltons_equations(scrambled, name):
    model = scrambled(name, "mass", size=1.0)
    equations, x, n = model.equations, states(model), len(model.system.coordinates)

    def values(nodes, at=x):
        return model.compute(nodes, 0, at, None, None).numpy()

    inverse = values([node for row in jacobian(equations.velocities, equations.x[n:]) for node in row])
    assert np.linalg.eigvalsh(inverse.reshape(-1, n, n)).min() > 0 and np.ptp(inverse, axis=0).min() > 0
    slopes = values(gradient(equations.energy, equations.x))
    np.testing.assert_allclose(values(equations.rates), np.c_[slopes[:, n:], -slopes[:, :n]], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(values(equations.velocities, values(equations.mechanics.chart)), x[:, n:], atol=1e-7)


def test_friction_takes_energy_from_each_joint_and_its_weights_grow_linearly(scrambled):
    few, many = (scrambled(f"fput:{n}", "friction", size=2.0) for n in (2, 12))
    assert sum(map(torch.numel, many.parameters())) == 6 * sum(map(torch.numel, few.parameters()))
    x = states(many)
    assert (many.compute(many.equations.learned[12:], 0, x, None, None).numpy() * x[:, 12:] < 0).all()


def test_a_function_cannot_show_a_potential_the_velocities():
    system = krl.load_system("pendulum").replace(functions={"speed": "abs(q_dot)", "height": "-cos(q)"})
    parts = krl.Model(system, "dissipative", sees=["speed", "height"]).blueprint.parts
    assert [part.features for part in parts] == [("height",), ("speed", "height")]
    with pytest.raises(krl.KRLError, match="'speed' needs q_dot"):
        krl.Model(system, "conservative", sees=["speed"])


def test_a_structure_that_does_not_apply_is_refused():
    with pytest.raises(krl.KRLError, match="has no learned function"):
        krl.Model("pendulum", "functions")
    with pytest.raises(krl.KRLError, match="a network for each joint"):
        krl.Model("pendulum", "friction", network=torch.nn.Linear(1, 1))


def test_terms_and_a_network_add_up_inside_a_function(scrambled):
    model = scrambled(PREDATION, "functions", terms=[{"function eaten": "a*x^2"}, {"y": "1"}])
    x, (first, second) = torch.tensor(states(model)), model.residual.coefficients
    extra = (model.residual.function_eaten(x[:, :1]) + first * 0.5 * x[:, :1] ** 2) * x[:, 1:]
    expected = extra * x.new([-1, 0.7]) + second * x.new([0, 1])
    np.testing.assert_allclose(model.compute(model.equations.residual, 0, x, None, None), expected)
