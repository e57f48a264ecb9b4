"""What each residual structure guarantees for any weights."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from torch import nn

import krl_dynamics as krl
from krl_dynamics.dynamics.residuals import STRUCTURES

SEEDS = pytest.mark.parametrize("seed", range(3))


def states(model, rows=200):
    return torch.tensor(np.random.default_rng(1).normal(0, 2, (rows, len(model.system.state))))


def energy_by_hand(model, x):
    """The double pendulum's energy from its masses' positions and speeds, plus the learned part by its own forward."""
    q1, q2, p1, p2 = x.unbind(-1)
    coupling = torch.cos(q1 - q2)
    energy = (p1**2 + 2 * p2**2 - 2 * p1 * p2 * coupling) / (4 - 2 * coupling**2)
    energy = energy + 9.81 * (2 * (1 - q1.cos()) + 1 - q2.cos())
    seen = [q1.cos(), q1.sin(), q2.cos(), q2.sin()]
    for name, features in (("potential", seen), ("hamiltonian", [*seen, p1, p2])):
        if hasattr(model.residual, name):
            energy = energy + getattr(model.residual, name)(torch.stack(features, -1))[..., 0]
    return energy


def power(model, x):
    """dE/dt, with the energy's slope from autograd."""
    slope = torch.func.grad(lambda rows: energy_by_hand(model, rows).sum())(x)
    return (slope * model(0, x)).sum(-1)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_an_untrained_residual_leaves_the_physics_exactly(structure):
    model = krl.Model("double_pendulum", structure)
    assert torch.equal(model(0, states(model)), krl.Model("double_pendulum")(0, states(model)))


@pytest.mark.parametrize("structure", [name for name in STRUCTURES if name != "none"])
def test_an_untrained_residual_has_a_gradient_to_start_from(structure):
    model = krl.Model("pendulum", structure, terms=[{"q": "q_dot"}] * (structure == "terms"))
    x = states(model)
    (model(0, x) * x).sum().backward()
    assert any(weight.grad.abs().max() > 1e-3 for weight in model.parameters() if weight.grad is not None)
    assert structure != "dissipative" or model.residual.gain.grad < 0


@SEEDS
@pytest.mark.parametrize("structure", ["none", "conservative", "hamiltonian"])
def test_the_energy_with_its_learned_part_is_conserved(scrambled, structure, seed):
    model = scrambled("double_pendulum", structure, (6, 4), seed, size=1)
    x = states(model)
    torch.testing.assert_close(model.energy(x), energy_by_hand(model, x), rtol=1e-13, atol=1e-13)
    assert power(model, x).abs().max() < 1e-11  # Its terms reach a few hundred.
    assert structure == "none" or (model(0, x) - krl.Model(model.system)(0, x)).abs().max() > 0.1


def test_scipy_finds_the_same_energy_conserved(scrambled):
    model = scrambled("double_pendulum", "hamiltonian", size=1)
    path = solve_ivp(lambda t, x: model(t, x).numpy(), (0, 0.5), [1, 2, 0, 1], "DOP853", rtol=1e-11, atol=1e-11)
    assert np.ptp(energy_by_hand(model, torch.tensor(path.y.T)).numpy()) < 1e-8


@SEEDS
@pytest.mark.parametrize("gain", [0.5, -0.5])
def test_a_dissipative_residual_never_raises_the_energy(scrambled, seed, gain):
    model = scrambled("double_pendulum", "dissipative", (6,), seed, size=2)
    model.residual.gain.fill_(gain)
    taken = -power(model, states(model))
    assert taken.min() > -1e-11 and taken.median() > 0.1
    assert power(model, states(model) * torch.tensor([1, 1, 0, 0])).abs().max() < 1e-12


@SEEDS
def test_a_force_leaves_the_kinematics_exact_and_a_free_residual_does_not(scrambled, seed):
    x, u = states(krl.Model("pendulum")), torch.linspace(-1, 1, 200, dtype=torch.float64)[:, None]
    features = torch.cat([x[:, :1].cos(), x[:, :1].sin(), x[:, 1:], u], -1)
    physics = krl.Model("pendulum")(0, x, u)
    force, free = (scrambled("pendulum", name, seed=seed) for name in ("force", "free"))
    assert torch.equal(force(0, x, u)[:, 0], physics[:, 0])
    torch.testing.assert_close(
        force(0, x, u)[:, 1:], force.residual.force(features, physics[:, 1:]), rtol=0, atol=1e-14
    )
    torch.testing.assert_close(free(0, x, u), free.residual.rates(features, physics), rtol=0, atol=1e-14)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_whole_turns_of_an_angle_change_nothing(scrambled, structure):
    model = scrambled("double_pendulum", structure, size=1)
    x = states(model)
    turned = x + 2 * math.pi * torch.tensor([1, -3, 0, 0], dtype=torch.float64)
    torch.testing.assert_close(model(0, turned), model(0, x), rtol=1e-11, atol=1e-11)
    torch.testing.assert_close(model.energy(turned), model.energy(x), rtol=1e-11, atol=1e-11)


def test_the_residual_sees_only_what_it_is_told_to(scrambled):
    model = scrambled("pendulum", "force", sees=["tanh(9*q_dot)"])
    x = [[0.0, 1.0], [2.0, 1.0], [0.0, -1.0]]
    learned = (model(0, x, [[0], [1], [0]]) - krl.Model("pendulum")(0, x, [[0], [1], [0]]))[:, 1]
    assert abs(learned[0] - learned[1]) < 1e-14 and abs(learned[0] - learned[2]) > 1e-3
    with pytest.raises(krl.KRLError, match="unknown symbol 'q_dot'"):  # It would break the guarantee.
        krl.Model("pendulum", "conservative", sees=["q_dot"])


class Quartic(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(0.5, dtype=torch.float64))

    def forward(self, features):
        return self.weight * features[:, 0] ** 4


def test_an_own_module_adds_to_every_rate_even_in_float32():
    linear = nn.Linear(3, 2)
    model, x, u = krl.Model("pendulum", linear), torch.tensor([[0.5, 1.0]]), torch.tensor([[2.0]])
    expected = krl.Model("pendulum")(0, x, u) + linear(torch.cat([x, u], -1))
    torch.testing.assert_close(model(0, x, u), expected)
    assert list(model.parameters()) == list(linear.parameters())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_learned_energy_gives_the_same_field_in_every_gradient_mode(scrambled, mode):
    own, built_in = krl.Model("spring", "conservative", network=Quartic()), scrambled("spring", "hamiltonian")
    physics, expected = krl.Model("spring")(0, [2.0, 1.0]), built_in(0, [2.0, 1.0])
    with mode():
        x = torch.tensor([2.0, 1.0], dtype=torch.float64)
        assert (own(0, x) - physics).tolist() == [0, -16]
        assert torch.equal(built_in(0, x), expected)


def test_an_own_potential_is_trained_through_its_force():
    model = krl.Model("spring", "conservative", network=Quartic())
    model(0, [2.0, 1.0])[1].backward()
    assert model.residual.potential.weight.grad == -32


@pytest.mark.parametrize(
    ("module", "message"),
    [(nn.Linear(5, 2), "module failed"), (nn.Linear(3, 4), r"returned shape \(1, 4\)"), (nn.GRU(3, 2), "a tuple")],
)
def test_an_own_module_of_the_wrong_shape_is_told_the_right_one(module, message):
    with pytest.raises(krl.KRLError, match=message + r".*\(rows, 3\), to \(rows, 2\)"):
        krl.Model("pendulum", module)(0, [0.0, 0.0])
