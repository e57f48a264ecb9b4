"""The torch engine follows its tensors to a GPU, and gives there what it gives on the CPU."""

import numpy as np
import pytest
import torch

import krl_dynamics as krl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
T = np.linspace(0, 0.5, 6)


def start(device, rows=3):
    return torch.tensor(np.random.default_rng(0).uniform(0.2, 1, (rows, 2)), device=device, requires_grad=True)


@pytest.mark.parametrize("residual", ["none", "conservative", "hamiltonian", "dissipative", "force", "free"])
@pytest.mark.parametrize(("method", "adjoint"), [("dopri5", False), ("rk4", False), ("rk4", True), ("gauss4", False)])
def test_states_and_gradients_match_the_cpu(scrambled, residual, method, adjoint):
    results = []
    for device in ("cpu", "cuda"):
        model, x0 = scrambled("pendulum", residual).to(device), start(device)
        options = {"method": method, "dt": 0.05, "hold": "cubic", "adjoint": adjoint, "parameters": {"k": [8, 9, 10]}}
        path = krl.rollout(model, x0, T, np.sin(5 * T), **options)
        assert path.x.device.type == path["q_dot"].device.type == device
        results.append(torch.cat([path.x[:, -1], *torch.autograd.grad(path.x[:, -1].sum(), x0)]).detach().cpu())
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("method", ["dopri5", "rk4", "verlet"])
def test_events_match_the_cpu(method):
    model = krl.Model("pendulum")
    times = [krl.rollout(model, start(d), [0, 2], method=method, dt=0.02, event="q").event_t for d in ("cpu", "cuda")]
    torch.testing.assert_close(times[0], times[1].cpu(), rtol=1e-8, atol=0)


@pytest.mark.parametrize("method", ["dopri5", "rk4"])
def test_a_diverging_row_is_flagged(method):
    model, x0 = krl.Model(krl.System(rates={"x": "x**2"})), torch.tensor([[0.1], [1.0]], device="cuda")
    path = krl.rollout(model, x0, [0, 2], method=method, dt=0.05, on_failure="flag")
    assert path.ok.tolist() == [True, False]
    assert path.x[0, -1, 0].item() == pytest.approx(0.125)


def test_the_energy_audit_takes_a_rollout_on_the_gpu(scrambled):
    model = scrambled("pendulum", "force")
    audits = [krl.energy_audit(model, krl.rollout(model, start(device).detach(), T)) for device in ("cpu", "cuda")]
    np.testing.assert_allclose(audits[0].residual_work, audits[1].residual_work, atol=1e-8)
