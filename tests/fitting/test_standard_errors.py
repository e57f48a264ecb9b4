import re
from functools import partial

import numpy as np
import pytest
from scipy.optimize import curve_fit

import krl_dynamics as krl
from experiments.datasets import rigs

quick = partial(krl.fit, residual="none", hold="zero", baseline=False, starts=1)
T = np.arange(300) * 0.05


def ringing(t, k, c, a, b):
    w = np.sqrt(k - c**2 / 4)
    return np.exp(-c * t / 2) * (a * np.cos(w * t) + b * np.sin(w * t))


def decay():
    return krl.Run(T, {"q": ringing(T, 4, 0.3, 1, 0) + np.random.default_rng(0).normal(0, 0.01, len(T))})


def spring(force="-c*q_dot", **parameters):
    return krl.System(**rigs.SPRING, forces={"q": force}, parameters={"k": 3.0, "c": 0.2, **parameters})


def test_a_complete_formula_has_errors_of_about_the_textbook_size():
    fit = quick(spring(), decay())
    textbook = np.sqrt(np.diag(curve_fit(ringing, T, decay()["q"], [4, 0.3, 1, 0])[1]))
    for name, error in zip("kc", textbook, strict=False):
        assert 0.95 * error < fit.parameters[name].stderr < 3 * error


def test_correlated_noise_is_covered():
    rig = rigs.pendulum({}, 0.15, memory=0.9)
    fits = [quick(rig.system, rig.record(seed, 300)).parameters for seed in range(10)]
    scores = np.array([(fit[name].value - rig.truth[name]) / fit[name].stderr for fit in fits for name in fit])
    assert np.mean(np.abs(scores) < 1.96) >= 0.85  # Treated as white, the errors would be four times too small.
    assert np.median([fit["c"].stderr for fit in fits]) < 0.1 * rig.truth["c"]


def test_a_filtered_sensor_is_not_taken_for_a_random_force():
    rig = rigs.pendulum({}, 0.15, memory=0.8)
    result = quick(rig.system, rig.record(0, 500))
    assert not any(result.process_noise.values()) and result.sensor_noise["q"] == pytest.approx(rig.noise, rel=0.25)


def test_a_parameter_that_stands_in_for_a_missing_force_still_covers_the_truth():
    rig = rigs.pendulum({"quadratic": 0.03}, 0.08)
    k, c = quick(rig.system, rig.record(0, 500)).parameters.values()
    assert c.value > 0.13
    assert abs(c.value - 0.08) < 1.96 * c.stderr < 3 * abs(c.value - 0.08)
    assert abs(k.value - 9.81) < 1.96 * k.stderr < 0.3  # With no residual, k takes up some of the fault too.


def test_beside_a_network_a_parameter_keeps_its_calibrated_value_and_covers_the_truth():
    rig = rigs.spring({"cubic spring": 0.8})
    fit = quick(rig.system, rig.record(0, 400), residual="conservative")
    k = fit.parameters["k"]
    assert k.value == fit.model.values["k"] == pytest.approx(fit.physics.values["k"], rel=0.05)
    assert abs(k.value - 4) < 1.96 * k.stderr and "partly stand in for a missing term" in k.note
    assert fit.model(0, [0.9, 0], [0]).numpy() == pytest.approx(rig.rate([0.9, 0], 0), rel=0.03)


def test_an_offset_is_not_blurred_by_terms_that_would_cancel_against_it():
    q = 0.1 * ringing(T, 9, 0.1, 1, 0)
    distorted = q + 0.2 * q**2 + np.random.default_rng(0).normal(0, 2e-4, len(T))
    fit = quick("pendulum", krl.Run(T, {"q": distorted}))
    assert fit.parameters["q0"].stderr < 0.003
    assert abs(krl.explain(fit).parameters["q0"].value) < 0.003


def test_gravity_and_length_are_named_with_the_hybrids_value_of_their_ratio():
    system = krl.System(**rigs.PENDULUM | {"hamiltonian": "p**2/2 + g/l*(1 - cos(q))"}, parameters={"g": 9, "l": 1})
    fit = quick(system, rigs.pendulum({"viscous": 0.15}).record(0, 300), residual="force", sees=["q_dot"])
    assert [estimate.stderr for estimate in fit.parameters.values()] == [np.inf, np.inf]
    assert "cannot separate g, l: they determine only g/l = 9.8" in fit.parameters["g"].note


def test_a_free_decay_gives_only_ratios_of_mass_stiffness_and_damping():
    fields = {"lagrangian": "m*q_dot**2/2 - k*q**2/2", "forces": {"q": "-c*q_dot"}}
    fit = quick(krl.System(coordinates=["q"], **fields, parameters={"m": 2, "k": 7, "c": 0.5}), decay())
    assert "cannot separate m, k, c: they determine only m/" in fit.parameters["k"].note


def test_the_scale_of_an_unmeasured_state_is_named():
    t, u = np.arange(300) * 4.0, np.random.default_rng(0).uniform(2, 4, 15).repeat(20)
    level = krl.rollout(krl.Model("cascaded_tanks"), [8, 6], t, u, method="rk4")["x2"].numpy()
    fit = quick("cascaded_tanks", krl.Run(t, {"u": u, "x2": level + np.random.default_rng(1).normal(0, 0.01, 300)}))
    assert "determine only k1/k4^0.5 = 0.22" in fit.parameters["k1"].note
    assert fit.parameters["k3"].identifiable


@pytest.mark.parametrize(
    ("u", "said"),
    [(0.0, "u never varies from 0, which leaves b undetermined"), (0.5, "leaves b, f undetermined.* only b \\+ 2\\*f")],
)
def test_an_input_that_never_varies_names_what_it_leaves_undetermined(u, said):
    fit = quick(spring("b*u + f - c*q_dot", b=1.0, f=0.0), krl.Run(T, {"q": decay()["q"] + 0.3, "u": u}))
    assert re.search(said, fit.parameters["b"].note)
    assert fit.parameters["k"].stderr < 0.02
