import numpy as np
import pytest
import torch

import krl_dynamics as krl

PHASE = np.linspace(0, 2 * np.pi, 200)
RING = np.column_stack([np.cos(PHASE), 3 * np.sin(PHASE)])


def faded(scrambled, structure):
    model = scrambled(krl.load_system("spring").replace(forces={}, inputs=[]), structure, fading=True)
    for name, features in model.equations.features.items():
        gate = type(model.residual.get_submodule(f"{name}_gate"))(len(features))
        gate.cover(model.compute(features, 0.0, RING, None, None).numpy())
        model.residual.add_module(f"{name}_gate", gate)
    return model


@pytest.mark.parametrize("structure", ["conservative", "hamiltonian", "dissipative", "force", "free"])
def test_a_network_acts_on_its_data_and_leaves_the_formula_far_from_them(scrambled, structure):
    model = faded(scrambled, structure)
    assert model.compute(list(model.equations.gates.values()), 0.0, RING, None, None).min() > 0.99
    far = [[20.0, 60.0], [-30.0, 1.0]]
    near, away = (abs(model(0, x) - krl.Model(model.system)(0, x)).max() for x in (RING, far))
    assert away < 1e-5 * near  # The gate falls as the eighth power of the distance, which is over ten times the data's.


def test_a_fading_potential_conserves_energy_on_a_run_that_leaves_the_data(scrambled):
    model = faded(scrambled, "conservative")
    energy = model.energy(krl.rollout(model, [3.0, 0.0], np.linspace(0, 10, 101), method="rk4", dt=1e-3).x)
    assert float(energy.std() / energy.mean()) < 1e-8


def test_fading_friction_never_adds_energy(scrambled):
    model, x = faded(scrambled, "dissipative"), torch.tensor(np.random.default_rng(0).normal(0, 3, (2000, 2)))
    (slope,) = torch.autograd.grad(model.energy(x.requires_grad_()).sum(), x)
    assert (slope * model(0, x)).sum(-1).max() < 1e-10
