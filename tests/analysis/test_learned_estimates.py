"""What a posterior says of learned functions and of a robot's links, against differences and closed forms."""

import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.analysis.function_curves import function_curves
from krl_dynamics.dynamics.link_estimates import link_estimates
from krl_dynamics.dynamics.posterior import Posterior
from krl_dynamics.report.fit_functions import function_caption, function_figure


def with_factor(model, names, factor):
    model.posterior = Posterior({}, names, np.array(factor, float), 9.0, {}, 0, {})
    return model


@pytest.mark.parametrize("as_energy", [False, True])
def test_a_functions_band_is_its_change_along_the_posterior(scrambled, as_energy):
    fields = {"lagrangian": "q_dot^2 - f(q)"} if as_energy else {"lagrangian": "q_dot^2", "forces": {"q": "f(q)"}}
    functions = {"f(z)": {"formula": "k*z^2", "learn": True}}
    model = scrambled(krl.System(coordinates=["q"], functions=functions, parameters={"k": 2}, **fields), "functions")
    weights = [model.residual.get_parameter(group.name) for group in model.blueprint.parts[0].groups()]
    move = 1e-6 * np.random.default_rng(0).normal(size=1 + sum(weight.numel() for weight in weights))
    rows = np.c_[np.zeros(50), np.linspace(-1, 2, 50), np.zeros(50), np.full(50, 2)]
    (curve,) = function_curves(with_factor(model, ("k",), move[:, None]), rows)
    assert curve.centred == as_energy and curve.at[[0, -1]].tolist() == [-1, 2]
    np.testing.assert_allclose(curve.formula, 2 * curve.at**2)

    before, x = model.observe("f(q)", np.c_[curve.at, curve.at]), np.c_[curve.at, curve.at]
    for weight, own in zip(weights, np.split(move[1:], np.cumsum([w.numel() for w in weights])), strict=False):
        weight += weight.new_tensor(own).reshape(weight.shape)
    change = (model.observe("f(q)", x, parameters={"k": 2 + move[0]}) - before).numpy()
    # The band is centred on the motion, each of whose points is moved to one of the curve's.
    mean, moved = np.interp(rows[:, 1], curve.at, change).mean(), np.abs(np.diff(change)).max()
    second_order = 1e-4 * np.ptp(change)  # The weights move by 1e-6.
    expected = np.abs(change - as_energy * mean)
    np.testing.assert_allclose(curve.deviation, expected, atol=as_energy * moved + second_order)
    assert function_figure(curve).axes[0].get_ylabel() == "f"
    assert ("mean of zero" in function_caption(curve, [curve])) == as_energy


def test_a_pendulums_base_parameters_have_their_errors_unless_the_data_leave_them_open():
    link = {"name": "rod", "joint": "q", "axis": [0, 1, 0], "mass": "m", "centre": [0, 0, "c"]}
    model = krl.Model(krl.System(coordinates=["q"], links=[link], parameters={"m": 2, "c": 0.5}))
    found = link_estimates(with_factor(model, ("m", "c"), [[0.1, 0], [0, 0.01]]))
    assert {name: own.value for name, own in found.items()} == pytest.approx({"rod_Iyy": 0.5, "rod_mz": 1})
    assert found["rod_mz"].stderr == pytest.approx(np.hypot(0.05, 0.02)) and "rod_Irotor" in found["rod_Iyy"].note
    assert not any(own.identifiable for own in link_estimates(with_factor(model, ("m", "c"), [[0.1], [0]])).values())
    assert all(own.identifiable for own in link_estimates(with_factor(model, ("m",), [[0.1]])).values())
