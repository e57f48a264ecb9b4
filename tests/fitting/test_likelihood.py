"""What the one statistical model is for: random forces, feedback, known starts, replicates, stiffness and events."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import krl_dynamics as krl
from experiments.datasets import memory_rigs, rigs
from experiments.datasets.random_rigs import RandomRig
from tests.fitting.rigs import fit, noisy, pendulum, rms, swing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CHAIN = krl.System(
    rates={"A": "-k1*A", "B": "k1*A - k2*B"},
    parameters={"k1": {"value": 0.7, "min": 0}, "k2": {"value": 0.1, "min": 0}},
)
TIMES = np.array([0, 0.4, 0.8, 1.3, 2, 3, 4, 5, 7, 9, 11, 14, 17, 20, 24, 28.0])
ASSAY = noisy(4 * 0.15 / 0.45 * (np.exp(-0.15 * TIMES) - np.exp(-0.6 * TIMES)), 0.005)


@pytest.mark.parametrize("upright", [False, True])
def test_under_feedback_the_gain_and_both_noises_are_unbiased(upright):
    system, truth = memory_rigs.closed_loop_system(upright)
    results = [fit(system, memory_rigs.closed_loop_log(seed, upright)) for seed in range(4)]
    assert all(result.feedback for result in results)
    assert np.mean([result.model.values["b"] for result in results]) == pytest.approx(truth["b"], rel=0.1)
    for result in results:
        assert all(abs(own.value - truth[name]) < 3 * own.stderr < np.inf for name, own in result.parameters.items())
        assert result.process_noise["p"] == pytest.approx(0.8, rel=0.2)
        assert result.sensor_noise["q"] == pytest.approx(0.003, rel=0.2)


def test_under_feedback_an_exact_formula_gets_nothing_added():
    result = krl.fit(memory_rigs.closed_loop_system(False)[0], memory_rigs.closed_loop_log(5, False), baseline=False)
    assert not result.extended


def test_an_open_loop_log_has_no_feedback_and_process_noise_only_if_it_is_disturbed():
    calm, gusty = (fit((rig := rigs.spring({}, gusts=size)).system, rig.record(0, 600)) for size in (0, 1.0))
    assert not calm.feedback and not gusty.feedback and not any(calm.process_noise.values())
    assert gusty.process_noise["p"] == pytest.approx(1.5 * 0.05**0.5, rel=0.25)  # A force of 1.5, drawn every 0.05 s.


def test_a_known_start_decides_between_two_rates_that_could_be_exchanged():
    blind = krl.fit(CHAIN, krl.Run(TIMES, {"B": ASSAY}), baseline=False)
    assert any("A second set of parameters fits as well" in note for note in blind.notes)
    known = krl.fit(CHAIN, run := krl.Run(TIMES, {"B": ASSAY}, start={"A": 4, "B": 0}), baseline=False)
    assert known.model.values == pytest.approx({"k1": 0.15, "k2": 0.6}, rel=0.03)
    assert not any("second set" in note for note in known.notes)
    assert rms(krl.predict(known, run, 1)["B"] - ASSAY) < 0.01
    with pytest.raises(krl.KRLError, match="variable in start 'C'"):
        krl.fit(CHAIN, krl.Run(TIMES, {"B": ASSAY}, start={"C": 1}))


def test_replicates_give_the_least_squares_fit_to_all_rows():
    t = np.repeat([0, 1, 2, 4, 6, 9, 13.0], 3)
    y = noisy(2 * np.exp(-0.3 * t), 0.03)
    (rate, _), covariance = curve_fit(lambda t, k, a: a * np.exp(-k * t), t, y, [0.2, 1])
    found = fit(krl.System(rates={"a": "-k*a"}, parameters={"k": 1.0}), krl.Run(t, {"a": y})).parameters["k"]
    assert abs(found.value - rate) < 0.2 * covariance[0, 0] ** 0.5 < found.stderr / 4.5


def test_robertsons_stiff_constants_are_found():
    def rates(t, y):
        slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [back - slow, slow - back - fast, fast]

    t = np.r_[0, np.geomspace(1e-4, 1e3, 60)]
    y = solve_ivp(rates, (0, t[-1]), [1, 0, 0], "Radau", t, rtol=1e-9, atol=1e-14).y
    y += 0.002 * y.max(axis=1)[:, None] * np.random.default_rng(0).normal(size=y.shape)
    system = krl.System(
        rates={"a": "k3*b*c - k1*a", "b": "k1*a - k3*b*c - k2*b^2", "c": "k2*b^2"},
        parameters={name: {"value": value, "min": 0} for name, value in (("k1", 0.1), ("k2", 1e7), ("k3", 3e4))},
    )
    result = fit(system, krl.Run(t, dict(zip("abc", y, strict=True)), start={"a": 1, "b": 0, "c": 0}))
    assert result.model.values == pytest.approx({"k1": 0.04, "k2": 3e7, "k3": 1e4}, rel=0.05)


def test_a_bouncing_ball_gives_gravity_and_restitution():
    t, landings, speed = np.arange(300) / 100, [-((2 / 9.81) ** 0.5)], (2 * 9.81) ** 0.5
    height = np.zeros(300)
    for launch in speed * 0.75 ** np.arange(20):
        since = t - landings[-1]
        height += np.maximum(launch * since - 9.81 * since**2 / 2, 0)
        landings.append(landings[-1] + 2 * launch / 9.81)
    ball = krl.System(
        coordinates=["h"], lagrangian="h_dot^2/2 - g*h", parameters={"g": 8.0, "e": {"value": 0.6, "min": 0, "max": 1}},
        events=[{"when": "h", "direction": -1, "set": {"h_dot": "-e*h_dot"}}],
    )  # fmt: skip
    result = krl.fit(ball, run := krl.Run(t, {"h": noisy(height)}), baseline=False)
    assert result.model.values == pytest.approx({"g": 9.81, "e": 0.75}, rel=5e-3)
    assert rms(krl.predict(result, run)["h"] - height) < 0.003


def test_a_fit_resumes_from_an_earlier_model():
    rig = rigs.spring({"one-sided stop": 3.0}, noise=0.005)
    first = fit(rig.system, rig.record(0, 500), "conservative")
    second, new = krl.fit(first.model, rig.record(1, 80), "conservative", baseline=False), rig.record(2, 400)
    formula, resumed = (rms(krl.predict(model, new)["q"] - new["q"]) for model in (second.physics, second.model))
    assert second.structure == "conservative" and resumed < formula / 3


def test_a_fitted_network_leaves_the_formula_far_from_its_data():
    rig = rigs.spring({"cubic spring": 0.8})
    result = fit(rig.system, rig.record(0, 400), "force")
    far = np.array([[12.0, -20.0], [-9.0, 0.0]])
    np.testing.assert_allclose(result.model(0, far), krl.Model(result.model.system)(0, far), atol=1e-4)
    assert result.model.values == pytest.approx(result.physics.values, rel=0.1)


def test_a_named_network_that_predicts_worse_than_the_formula_is_not_returned_as_it_was_fitted():
    rig = rigs.pendulum({}, 0.1, gusts=0.4)
    for seed in range(3):
        result = fit(rig.system, rig.record(seed, 200), "force")
        assert result.structure == "force" and result.candidates[result.choice] <= 1.001 * result.candidates["none"]


@pytest.mark.parametrize("samples_a_period", [2.4, 3, 3.7])
def test_coarse_samples_give_the_frequency_and_not_an_alias(samples_a_period):
    t = np.arange(200) * np.pi / samples_a_period
    result = krl.fit("spring", krl.Run(t, {"q": noisy(np.exp(-0.01 * t) * np.sin(2 * t + 0.4), 0.01)}), "none")
    assert result.model.values["k"] == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("rate", [1e-4, 1e4])
def test_the_unit_of_time_does_not_matter(rate):
    t = np.arange(300) * 0.05
    result = fit("spring", krl.Run(t / rate, {"q": noisy(2 + np.exp(-0.1 * t) * np.cos(2 * t), 0.01)}))
    assert result.model.values["k"] == pytest.approx(4.01 * rate**2, rel=0.01)


def test_an_angle_that_counts_its_turns_is_not_rewritten():
    rotor = krl.System(
        coordinates=["q"], angles=["q"], lagrangian="q_dot^2/2", forces={"q": "-c*q_dot"}, parameters={"c": 0.1}
    )
    t = np.arange(200) * 0.1
    run = krl.Run(t, {"q": noisy(300 * (1 - np.exp(-0.3 * t)), 0.01)}, units={"q": "rad"})
    assert krl.predict(fit(rotor, run), run)["q_dot"][0] == pytest.approx(90, rel=0.01)


def test_a_filter_that_diverges_has_no_likelihood():
    evidence = fit(pendulum(), swing()).evidence
    noise = replace(evidence.iterate.noise, process=np.array([0, np.inf]))
    with np.errstate(all="ignore"):
        objective = evidence.problem.estimator.likelihood(evidence.iterate.but(noise=noise), refresh=False)
    assert objective.iterate.misfit > 1


def test_under_feedback_no_sensors_gain_takes_the_place_of_a_linear_formulas_own():
    rig = RandomRig("servo", ("dead zone",), "band", True, 0.03, 0.03, 600, 1 / 3, (1, 1, 1), 0.6, 1, 1, (1.5, 1.5, 1))
    result = fit(rig.system, rig.record(0, 600)[0], "auto")
    assert result.feedback and result.model.terms and "q_gain" not in result.parameters
