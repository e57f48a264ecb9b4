import numpy as np
import pytest

import krl_dynamics as krl
from tests.fitting.rigs import MECHANICS, NOISE, C, K, driven, fit, motion, noisy, pendulum, rms, swing, viscous

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_true_values(result, k=2e-3, c=2e-2):
    assert result.model.values["k"] == pytest.approx(K, rel=k)
    assert result.model.values["c"] == pytest.approx(C, rel=c)


def test_noisy_angles_give_frequency_damping_and_starting_speed():
    run = swing(start=(0.3, 2.0), noise=0.02)
    result = fit(pendulum(), run)
    assert_true_values(result, 5e-3, 5e-2)
    assert krl.predict(result, run)["q_dot"][0] == pytest.approx(2.0, rel=0.02)
    assert abs(result.parameters["k"].value - K) < 4 * result.parameters["k"].stderr < 0.1


def test_runs_of_different_lengths_and_jittered_times_fit_together():
    generator = np.random.default_rng(0)
    times = [np.cumsum(generator.uniform(0.02, 0.08, count)) for count in (40, 230, 101)]
    assert_true_values(fit(pendulum(), [swing(start=(1.0 + i / 2, 0), t=t, seed=i) for i, t in enumerate(times)]))


def test_channels_sampled_at_different_times_fit_together():
    t = np.unique(np.r_[np.arange(200) / 20, 0.013 + np.arange(70) / 7])
    x = noisy(motion(lambda t, x: [x[1], viscous(t, *x)], [1.5, 0], t))
    first = np.isin(t, np.arange(200) / 20)
    result = fit(
        pendulum(), krl.Run(t, {"q": np.where(first, x[:, 0], np.nan), "q_dot": np.where(first, np.nan, x[:, 1])})
    )
    assert_true_values(result)
    assert max(result.scores["hybrid"].values()) < 4 * NOISE


def test_a_frequency_off_by_two_is_found_over_thirty_periods():
    for seed in range(10):
        run = swing(lambda t, q, v: -K * np.sin(q) - 0.02 * v, (0.6, 0), np.arange(630) / 10, 0.03, seed)
        assert fit(pendulum(k=K * 4.0 ** (-1) ** seed), run, seed=seed).model.values["k"] == pytest.approx(K, rel=0.01)


def test_a_positive_parameter_stays_positive_and_its_bound_is_reported():
    result = fit(pendulum(), swing(lambda t, q, v: -K * np.sin(q) + 0.02 * v))
    assert result.model.values["c"] == 0
    assert result.parameters["c"].at_bound and not result.parameters["k"].at_bound
    assert "at its bound" in repr(result)


def test_fits_at_two_rates_agree_and_the_saved_model_runs_at_a_third(tmp_path):
    slow, fast = (fit(pendulum(), swing(t=np.arange(10 * rate) / rate)) for rate in (20, 100))
    assert slow.model.values == pytest.approx(fast.model.values, rel=5e-3)
    krl.save(slow.model, tmp_path / "rig.krl")
    run = swing(start=(-1.0, 1.0), t=np.arange(70) / 7, noise=0)
    assert rms(krl.predict(krl.load(tmp_path / "rig.krl"), run, 10)["q"] - run["q"]) < NOISE


def test_a_wrapped_log_fits_as_well_as_an_unwrapped_one():
    run = swing(start=(0, 9.0))
    assert np.ptp(run["q"]) > 4 * np.pi
    wrapped = krl.Run(run.t, {"q": (run["q"] + np.pi) % (2 * np.pi) - np.pi})
    one, other = fit(pendulum(), krl.Run(run.t, {"q": run["q"] + 2 * np.pi})), fit(pendulum(), wrapped)
    assert_true_values(other)
    assert one.model.values == pytest.approx(other.model.values, rel=1e-4)


def test_a_fit_backs_off_from_a_formula_that_blows_up():
    t = np.linspace(0, 2, 80)
    system = krl.System(name="blast", rates={"x": "a*x**2"}, outputs={"y": "2*x"}, parameters={"a": 1.0})
    with pytest.raises(krl.KRLError):
        krl.rollout(krl.Model(system), [1.0], t, method="rk4", dt=0.01)
    for channel, gain in (("x", 1), ("y", 2)):
        result = fit(system, krl.Run(t, {channel: noisy(gain / (1 - 0.45 * t))}))
        assert result.model.values["a"] == pytest.approx(0.45, rel=1e-3)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_parameters_off_by_a_thousand(factor):
    assert_true_values(fit(pendulum(k=K * factor, c={"value": C * factor, "min": 0}), swing()))


@pytest.mark.parametrize(("scale", "offset"), [(300.0, 0.0), (1e-6, 0.0), (1.0, 500.0), (200.0, 500.0), (1e-6, 3e-5)])
def test_the_sensors_unit_and_zero_do_not_matter(scale, offset):
    run = swing(lambda t, q, v: -K * q - C * v)
    result = fit("spring", krl.Run(run.t, {"q": offset + scale * run["q"]}))
    assert_true_values(result)
    assert result.model.values["q0"] == pytest.approx(offset, abs=scale * NOISE)
    assert all(result.parameters[name].identifiable for name in ("k", "c", "q0"))


def test_unix_times_fit_as_relative_ones_do():
    run = swing()
    late = krl.Run(run.t + 1.7e9, run.channels)
    result = fit(pendulum(), late)
    assert result.model.values == pytest.approx(fit(pendulum(), run).model.values, rel=1e-4)
    assert rms(krl.predict(result, late)["q"] - run["q"]) < 1.2 * NOISE


def test_a_formula_with_nothing_to_fit_is_still_scored():
    fixed = pendulum(k={"value": K, "fixed": True}, c={"value": C, "fixed": True})
    bare = krl.System(**MECHANICS, hamiltonian=f"p**2/2 - {K}*cos(q)", forces={"q": f"-{C}*q_dot"})
    for system in (fixed, bare):
        result = fit(system, swing())
        assert result.model.values == krl.Model(system).values
        assert all(item.fixed for item in result.parameters.values())
        assert result.scores["formula"]["q"] < 2 * NOISE


def test_a_hidden_mass_is_found_from_the_other():
    system = krl.System(
        name="two masses",
        coordinates=["a", "b"],
        momenta=["pa", "pb"],
        hamiltonian="pa**2/2 + pb**2/2 + k*(a**2 + b**2)/2 + j*(a - b)**2/2",
        parameters={"k": 5.0, "j": 5.0},
    )
    t = np.arange(400) / 20
    x = motion(
        lambda t, x: [x[2], x[3], -K * x[0] - 3 * (x[0] - x[1]), 3 * (x[0] - x[1]) - K * x[1]], [1, -0.5, 0, 1], t
    )
    run = krl.Run(t, {"a": noisy(x[:, 0])})
    result = fit(system, run)
    assert result.model.values == pytest.approx({"k": K, "j": 3}, rel=2e-3)
    assert rms(krl.predict(result, run, 150)["b"] - x[:, 1]) < 0.01


def test_a_tank_that_runs_dry_does_not_end_the_fit():
    t = np.linspace(0, 30, 150)
    run = krl.Run(t, {"h": noisy(np.maximum(2 - 0.1 * t, 0) ** 2, 0.01)})
    assert (run["h"] < 0).any()
    result = fit(krl.System(name="tank", rates={"h": "-a*sqrt(h)"}, parameters={"a": 1.0}), run, "auto")
    assert result.model.values["a"] == pytest.approx(0.2, rel=0.01)
    assert rms(krl.predict(result, run, 20)["h"] - run["h"]) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_twenty_rows_of_predators_and_prey(seed):
    t, true = np.arange(20.0), {"alpha": 0.55, "beta": 0.028, "gamma": 0.84, "delta": 0.026}
    x = motion(lambda t, x: [x[0] * (0.55 - 0.028 * x[1]), x[1] * (0.026 * x[0] - 0.84)], [30, 4], t)
    x = x * noisy(np.ones_like(x), 0.05, seed)
    result = krl.fit("lotka_volterra", krl.Run(t, {"prey": x[:, 0], "predator": x[:, 1]}), baseline=False)
    assert result.structure == "none"
    assert result.model.values == pytest.approx(true, rel=0.15)


@pytest.mark.parametrize("hold", ["zero", "linear", "cubic"])
def test_the_true_hold_is_found(hold):
    result = fit("spring", driven(hold))
    assert result.hold == hold
    assert result.model.values == pytest.approx({"k": K, "c": 1, "b": 4, "q0": 0}, rel=5e-3, abs=1e-3)


def test_an_input_logged_now_and_then_is_held_between():
    t = np.arange(400) / 20
    u = np.repeat(np.random.default_rng(0).normal(size=40), 10)
    level = [0.0]
    for value in u[:-1]:
        level.append(level[-1] * np.exp(-2 / 20) + 1.5 * value * (1 - np.exp(-2 / 20)))
    system = krl.System(name="lag", rates={"x": "b*u - a*x"}, inputs=["u"], parameters={"a": 1.0, "b": 1.0})
    result = fit(system, krl.Run(t, {"x": noisy(level), "u": np.where(np.arange(400) % 10, np.nan, u)}))
    assert result.hold == "zero"
    assert result.model.values == pytest.approx({"a": 2, "b": 3}, rel=5e-3)


def test_a_dropout_of_the_input_alone_is_not_fitted_across():
    run = driven("zero")
    u = np.where((run.t > 8) & (run.t < 12), np.nan, run["u"])
    result = fit("spring", krl.Run(run.t, {"q": run["q"], "u": u}))
    assert result.model.values == pytest.approx({"k": K, "c": 1, "b": 4, "q0": 0}, rel=5e-3, abs=1e-3)
    assert result.scores["hybrid"]["q"] < 1e-3
    assert "Left out 39 samples at which an input was not logged, the first at t = 8.1 s." in result.notes


def test_a_missing_input_is_zero_and_its_gain_undetermined():
    result = fit("pendulum", swing())
    assert "The input u has no column, so it is taken as zero." in result.summary()["notes"]
    assert not result.parameters["b"].identifiable and result.parameters["k"].identifiable
    assert_true_values(result)


def test_a_parameter_may_differ_by_run():
    forces = [lambda t, q, v, c=c: -K * np.sin(q) - c * v for c in (0.1, 0.2, 0.4)]
    runs = [swing(force, seed=i) for i, force in enumerate(forces)]
    result = fit(pendulum(c={"value": 0.05, "per_run": True}), runs)
    assert [own.value for own in result.parameters["c"].groups.values()] == pytest.approx([0.1, 0.2, 0.4], rel=0.01)
    assert result.model.values == pytest.approx({"k": K, "c": 0.7 / 3}, rel=5e-3)
    assert "c, run 3" in repr(result)


def test_noise_levels_weigh_the_channels():
    run = swing()
    other = motion(lambda t, x: [x[1], -1.02 * K * np.sin(x[0]) - C * x[1]], [1.5, 0], run.t)
    both = krl.Run(run.t, {"q": run["q"], "q_dot": noisy(other[:, 1])})
    assert fit(pendulum(), both, noise={"q": 1e-3, "q_dot": 1.0}).model.values["k"] == pytest.approx(K, rel=2e-3)
    assert fit(pendulum(), both, noise={"q": 1.0, "q_dot": 1e-3}).model.values["k"] == pytest.approx(1.02 * K, rel=2e-3)
