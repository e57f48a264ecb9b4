"""Rigs with a dead time, a lag, a hidden state or hysteresis that their formula lacks. SciPy makes the logs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import krl_dynamics as krl
from experiments.datasets import memory_rigs, plants, rigs
from tests.fitting.rigs import fit, noisy, rms

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def lagging():
    rig = memory_rigs.FAMILIES["sensor lag"]
    return rig, krl.fit(rig.system, rig.record(0, 500), baseline=False)


@pytest.mark.parametrize(
    ("family", "symbol", "value", "times_the_noise"),
    [
        ("dead time", "u_delay", 0.17, 1.5),
        ("hysteresis", "q_hysteresis_force", 0.6, 3),
        ("hidden mass", "T_hidden_time", 8, 1.5),
    ],
)
def test_a_missing_memory_is_found_and_predicts_a_new_log(family, symbol, value, times_the_noise):
    rig = memory_rigs.FAMILIES[family]
    result, new = krl.fit(rig.system, rig.record(0, 600), baseline=False), rig.record(1, 400)
    (name,) = rig.seen
    assert rms(krl.predict(result, new)[name] - new[name]) < times_the_noise * rig.noise
    assert result.parameters[symbol].value == pytest.approx(value, rel=0.15)
    assert result.added and all(words in " ".join(result.notes) for words in result.added.values())


def test_a_lag_is_sized_and_the_formula_keeps_its_true_parameters(lagging):
    rig, result = lagging
    assert result.model.values == pytest.approx({**rig.truth, "q_lag": 0.25}, rel=0.05)
    assert result.model.system.state == ("q", "p", "q_lagged") and result.physics.system.state == ("q", "p")
    assert result.scores["hybrid"]["q"] < 1.5 * rig.noise < result.scores["formula"]["q"]
    assert min(result.candidates, key=result.candidates.get) == result.choice


def test_a_model_with_a_lag_is_saved_and_rolled_out_from_its_own_states(lagging, tmp_path):
    rig, result = lagging
    krl.save(result.model, tmp_path / "rig.krl")
    new = rig.record(1, 200)
    path = krl.rollout(krl.load(tmp_path / "rig.krl"), [0, 0], new.t, {"u": new["u"]})
    assert rms(path["q_reading"].numpy() - new["q"]) < 1.5 * rig.noise


def test_explain_names_a_lag_whether_or_not_the_fit_looked_for_one(lagging):
    rig, result = lagging
    for fitted in (result, krl.fit(rig.system, result.runs, "none")):
        explanation = krl.explain(fitted)
        assert explanation.verdict.startswith("The formula lacks: lag of the sensor of q.")
        assert explanation.system.to_dict()["sensors"] == {"q": "q_lagged"} and "y_{q}" in explanation.to_latex()


def test_a_dead_time_in_the_formula_is_fitted_between_samples():
    rig = memory_rigs.FAMILIES["dead time"]
    system = rig.system.replace(
        forces={"q": "b*delay(u, d) - c*q_dot"}, parameters={**rig.system.parameters, "d": {"value": 0.03, "min": 0}}
    )
    delay = krl.fit(system, rig.record(0, 400), "none").parameters["d"]
    assert abs(delay.value - 0.17) < 3 * delay.stderr < 0.025  # Half the time between samples.


def test_a_sensors_offset_is_added_to_its_reading():
    t = np.arange(300) * 0.05
    q = 5 + np.exp(-0.1 * t) * np.cos(3 * t) + np.random.default_rng(0).normal(0, 0.01, 300)
    system = krl.System(
        coordinates=["q"],
        momenta=["p"],
        hamiltonian="p^2/2 + k*q^2/2",
        forces={"q": "-c*q_dot"},
        parameters={"k": 7, "c": 0.1},
    )
    result = krl.fit(system, run := krl.Run(t, {"q": q}), baseline=False)
    assert result.model.values["k"] == pytest.approx(9.01, rel=0.01)
    assert rms(krl.predict(result, run)["q"] - q) < 0.012


def test_a_lag_moves_to_the_input_once_the_terms_can_tell():
    rig = memory_rigs.FAMILIES["input lag"]
    result = krl.fit(rig.system, rig.record(1, 600), baseline=False)
    assert list(result.added) == ["u_lag"] and result.model.values["u_lag"] == pytest.approx(0.3, rel=0.05)


def test_the_input_before_the_log_does_not_bias_a_dead_time():
    rig = memory_rigs.FAMILIES["dead time"]
    log = rig.record(0, 500)[12:]  # It begins with a step, while the level before is still on its way.
    result = krl.fit(rig.system, log, hold="zero", baseline=False)
    assert list(result.added) == ["u_delay"] and not any(result.process_noise.values())
    assert result.model.values == pytest.approx({**rig.truth, "u_delay": 0.17}, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_what_is_added_to_a_frictionless_formula_adds_no_energy_at_larger_swings(seed):
    rig = rigs.pendulum({"viscous": 0.05}, dt=0.1, noise=0.003)
    small = replace(rig, start=lambda generator: [0.3, 0.0])
    model = krl.fit(rig.system, small.record(seed, 100), seed=seed, baseline=False).model
    angle = krl.rollout(model, [1.5, 0.0], np.arange(600) / 10)["q"].numpy()
    assert np.abs(angle[-50:]).max() < 1.5


def test_a_second_mode_is_found_with_its_frequency_and_damping():
    beam = plants.PLANTS["flexible beam"]
    values = krl.fit(beam.system, beam.record(0), baseline=False).model.values
    mode = {"y_mode_gain": 0.8 / 45, "y_mode_frequency": 45**0.5, "y_mode_damping": 0.25 / 45**0.5}
    assert values == pytest.approx({"m": 1, "k": 4, "c": 0.3, **mode}, rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_dead_time_of_several_samples_is_found_under_a_random_load(seed):
    """Each step shows the dead time in a few innovations of several standard deviations, so half a sample is ample."""
    generator, decay = np.random.default_rng(seed), np.exp(-1 / 50)
    u, load = generator.uniform(0, 2, 20).repeat(30), generator.normal(0, 0.006, 600)
    y = lfilter([0, 1], [1, -decay], 2 * (1 - decay) * np.r_[[u[0]] * 3, u[:-3]] + load)
    system = krl.System(inputs=["u"], rates={"y": "(K*u - y)/tau"}, parameters={"K": 1.0, "tau": 30.0})
    result = fit(system, krl.Run(np.arange(600.0), {"u": u, "y": noisy(y, seed=seed + 10)}), "auto")
    assert result.parameters["u_delay"].value == pytest.approx(3, abs=0.5)
