"""Fits through events, of learned functions, and of a robot's links."""

import numpy as np
import pytest

import krl_dynamics as krl


def test_a_bouncing_ball_gives_its_gravity_and_its_restitution():
    t, height, begin, speed = np.arange(0, 3, 0.02), np.zeros(150), -0.5, 4.905  # It falls from the top at t = 0.
    while begin < t[-1]:
        height = np.where(t >= begin, speed * (t - begin) - 4.905 * (t - begin) ** 2, height)
        begin, speed = begin + speed / 4.905, 0.8 * speed
    event = {"when": "h", "direction": -1, "set": {"h_dot": "-e*h_dot"}}
    ball = krl.System(coordinates=["h"], lagrangian="h_dot^2/2 - g*h", parameters={"g": 9, "e": 0.7}, events=[event])
    run = krl.Run(t, {"h": height + np.random.default_rng(0).normal(0, 0.002, len(t))})
    assert krl.fit(ball, run, "none", baseline=False).model.values == pytest.approx({"g": 9.81, "e": 0.8}, rel=0.005)


def test_a_learned_rate_is_found_and_written_as_a_term(tmp_path):
    rates = {"x": "x*(1 - x/4) - eaten(x)*y", "y": "0.7*eaten(x)*y - 0.4*y"}
    functions = {"eaten(x)": {"formula": "a*x", "learn": True}}
    system = krl.System(rates=rates, functions=functions, parameters={"a": {"value": 0.5, "min": 0}})
    t, truth = np.arange(0, 40, 0.2), krl.Model(system.replace(functions={"eaten(x)": "x/(1 + 0.6*x)"}))
    x = krl.rollout(truth, [2, 1], t).x.numpy()
    fit = krl.fit(
        system,
        krl.Run(t, dict(zip("xy", x.T + np.random.default_rng(0).normal(0, 0.01, x.T.shape), strict=True))),
        baseline=False,
    )
    explanation = krl.explain(fit)
    assert "eaten" in explanation.to_latex() and "/(" in explanation.formulas["function eaten(x)"]
    krl.write_report(fit, tmp_path / "report.html")
    assert "The function eaten against x" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for model in (fit.model, explanation.model):
        np.testing.assert_allclose(
            model.observe("eaten(x)", x), truth.observe("eaten(x)", x), atol=0.02
        )  # Twice the noise.
    assert not model.system.learned


def test_a_links_inertia_is_reported_as_base_parameters():
    link = {"name": "rod", "joint": "q", "axis": [0, 1, 0], "mass": "m", "centre": [0, 0, "-c"], "rotor": "J"}
    system = krl.System(
        coordinates=["q"], inputs=["u"], forces={"q": "u"}, links=[link], parameters={"m": 2, "c": 0.5, "J": 0.1}
    )
    t, rng = np.arange(0, 6, 0.02), np.random.default_rng(0)
    u = 3 * np.sin(t[:, None] ** 2)
    q = krl.rollout(krl.Model(system.with_values({"m": 3})), [0, 0], t, u)["q"].numpy() + rng.normal(0, 0.002, len(t))
    found = krl.fit(system, krl.Run(t, {"q": q, "u": u[:, 0]}), "none", "zero", baseline=False).base_parameters
    for name, value in {"rod_Iyy": 0.85, "rod_mz": -1.5}.items():
        assert abs(found[name].value - value) < 4 * found[name].stderr < 0.01 * abs(value)
