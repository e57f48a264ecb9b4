"""`Model` as a torch module: calling it, naming a state, copying it, and its errors."""

import copy
import pickle
import re

import numpy as np
import pytest
import torch
from torchdiffeq import odeint

import krl_dynamics as krl

PENDULUM = krl.Model("pendulum")


def test_a_model_goes_straight_into_odeint():
    model = krl.Model(krl.System(coordinates=["q"], momenta=["p"], hamiltonian="(p^2 + q^2)/2"), "force")
    end = odeint(model, model.state(q=1.0), torch.tensor([0.0, 1.0], dtype=torch.float64))[-1]
    np.testing.assert_allclose(end.detach(), [np.cos(1), -np.sin(1)], atol=1e-6)


def test_times_states_inputs_and_parameters_broadcast():
    rate = PENDULUM(np.zeros((4, 1, 1)), np.ones((3, 1, 2)), np.ones((2, 1)), {"b": np.array([1.0, 3.0])})
    assert rate.shape == (4, 3, 2, 2) and rate.dtype == torch.float64
    torch.testing.assert_close(rate[..., 1, 1] - rate[..., 0, 1], torch.full((4, 3), 2.0, dtype=torch.float64))


@pytest.mark.parametrize("structure", ["none", "hamiltonian"])
def test_a_state_has_the_velocities_that_it_was_given(scrambled, structure):
    model = scrambled("double_pendulum", structure)
    x = model.state(q1=[0.3, 2.0], q2=-1.0, q1_dot=[1.0, 0.0], q2_dot=-2.0)
    np.testing.assert_allclose(model(0, x)[:, :2], [[1, -2], [0, -2]], atol=1e-12)
    mixed = model.state(q1=1.0, p1=0.5, q2_dot=3.0)
    assert mixed[2] == 0.5 and float(model.observe("q2_dot", mixed)) == pytest.approx(3)


def test_a_velocity_that_no_momentum_gives_is_refused():
    model = krl.Model(krl.System(coordinates=["q"], momenta=["p"], hamiltonian="sqrt(1 + p^2)"))
    assert float(model.state(q_dot=0.6)[1]) == pytest.approx(0.75)
    with pytest.raises(krl.KRLError, match="No momentum gives that velocity"):
        model.state(q_dot=1.5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_used_model_is_equal_and_independent(scrambled, duplicate):
    model = scrambled("pendulum", "force")
    model.hold, model.dt = "cubic", 0.01

    def end(model):
        return krl.rollout(model, [1.0, 0.0], [0, 1], method="rk4").x[-1]

    before, twin = end(model), duplicate(model)
    assert torch.equal(end(twin), before) and twin.hold == "cubic"
    twin.residual.force.biases[-1].add_(1)
    assert torch.equal(end(model), before) and not torch.equal(end(twin), before)


def test_models_that_share_their_equations_keep_their_own_values():
    stiff = krl.Model(PENDULUM.system.with_values({"k": 100}))
    assert stiff.equations is PENDULUM.equations
    assert float(stiff(0, [np.pi / 2, 0])[1]) == -100 and float(PENDULUM(0, [np.pi / 2, 0])[1]) == -9.81


def test_the_seed_sets_the_weights_and_global_state_is_left_alone():
    state = torch.get_rng_state()
    first, again, other = (krl.Model("pendulum", "force", seed=seed).weights() for seed in (1, 1, 2))
    assert torch.equal(state, torch.get_rng_state()) and torch.get_default_dtype() == torch.float32
    assert first.keys() == krl.Model("pendulum", "force").residual.state_dict().keys()
    assert (first["force.matrices.0"] == again["force.matrices.0"]).all()
    assert (first["force.matrices.0"] != other["force.matrices.0"]).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: krl.Model("pendulum", "disipative"), "Did you mean 'dissipative'?"),
        (lambda: krl.Model("pendulm"), "Did you mean 'pendulum'?"),
        (lambda: krl.Model("lotka_volterra", "force"), "Use 'free' or 'none'"),
        (lambda: krl.Model("pendulum", "force", hidden=8), "hidden must list"),
        (lambda: krl.Model("pendulum", "force", seed=-1), "seed must be"),
        (lambda: krl.Model("pendulum", "force", sees="q_dot"), "such as ['q_dot']"),
        (lambda: krl.Model("pendulum", "force", sees=[]), "nothing to see"),
        (lambda: krl.Model("pendulum", "force", sees=["q"] * 60_000), "over the limit"),
        (lambda: krl.Model("pendulum", network=torch.nn.Tanh()), "a structure to put it in"),
        (lambda: PENDULUM(0, [1, 2, 3]), "last axis must hold ['q', 'p']"),
        (lambda: PENDULUM(0, [1, 2], [1, 2]), "last axis must hold ['u']"),
        (lambda: PENDULUM(0, np.ones((3, 2)), np.ones((4, 1))), "batch shapes"),
        (lambda: PENDULUM(0, torch.ones(2, dtype=torch.complex128)), "complex numbers"),
        (lambda: PENDULUM(0, [1, 2], parameters={"kk": 1}), "Did you mean 'k'?"),
        (lambda: PENDULUM(0, [1, 2], parameters=[1, 2]), "dictionary of values by name"),
        (lambda: PENDULUM(0, [1, 2], parameters={"k": [1, 2], "c": [1, 2, 3]}), "different shapes"),
        (lambda: PENDULUM.state(qdot=1), "Did you mean 'q_dot'?"),
        (lambda: PENDULUM.state(p=1, q_dot=1), "Both p and q_dot"),
        (lambda: PENDULUM.state(q=[1, 2], p=[1, 2, 3]), "different shapes"),
        (lambda: krl.Model("cascaded_tanks").energy([1, 1]), "has no energy"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        mistake()
