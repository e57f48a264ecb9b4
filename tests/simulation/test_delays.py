"""Delayed inputs in rollouts."""

import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline, PPoly, make_interp_spline

import krl_dynamics as krl

LAGGED = krl.Model(
    krl.System(inputs=["u"], rates={"x": "delay(u, lag)", "y": "t*delay(u, lag)"}, parameters={"lag": 0.23})
)
T, U = np.arange(11) / 10, np.random.default_rng(0).normal(size=11)
HOLDS = {"zero": PPoly(U[None, :-1], T), "linear": make_interp_spline(T, U, k=1), "cubic": CubicSpline(T, U)}


@pytest.mark.parametrize(("method", "engine"), [("auto", "compiled"), ("rk4", "compiled"), ("dopri5", "torch")])
@pytest.mark.parametrize("hold", HOLDS)
def test_each_row_integrates_its_own_past_input(method, engine, hold):
    lags, curve = np.array([0.23, 0.0, 0.3, 5.0]), HOLDS[hold]
    path = krl.rollout(LAGGED, [0, 0], T, U, method, 0.1, engine, {"lag": lags}, hold=hold)
    exact = [[U[0] * min(t, lag) + curve.integrate(0, max(t - lag, 0)) for t in T] for lag in lags]
    np.testing.assert_allclose(path["x"], exact, atol=1e-9)
    np.testing.assert_allclose(path["x_dot"][:, :-1], curve(np.maximum(T[:-1] - lags[:, None], 0) + 1e-12), atol=1e-9)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
@pytest.mark.parametrize("hold", ["zero", "cubic"])
@pytest.mark.parametrize("lag", [0.23, 0.3])
def test_a_dead_time_has_a_derivative_even_when_it_is_whole_samples(engine, hold, lag):
    def loss(lag, u=U):
        return krl.rollout(LAGGED, [0, 0], T, u, "rk4", 0.05, engine, {"lag": lag}, hold=hold).x.sum()

    given, u = torch.tensor(lag, dtype=torch.float64, requires_grad=True), torch.tensor(U, requires_grad=True)
    by_lag, by_input = torch.autograd.grad(loss(given, u), [given, u])
    assert float(by_lag) == pytest.approx(float(loss(lag + 2e-7) - loss(lag + 1e-7)) / 1e-7, rel=1e-4)
    assert float(by_input @ u.detach()) == pytest.approx(float(loss(lag)), rel=1e-6)  # The loss is linear in u.


def test_a_delayed_system_does_not_run_backward():
    with pytest.raises(krl.KRLError, match="cannot run backward"):
        krl.rollout(LAGGED, [0, 0], [1, 0])
