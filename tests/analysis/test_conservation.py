"""Drift, the comparison of methods, Poincaré sections, and setting up a simulation."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import krl_dynamics as krl
from krl_dynamics.analysis import scenario
from krl_dynamics.analysis.reference import agreement


def kepler(method, dt, end=200.0):
    return krl.rollout(krl.Model("kepler"), [0.4, 0, 0, 2], np.linspace(0, end, 2001), method=method, dt=dt)


def test_growth_tells_a_bounded_error_from_a_drift():
    """It is 1 for the first and 10 for the second, each here to within a factor of two."""
    bounded, drifting = (float(krl.drift(kepler(method, 0.02)).growth) for method in ("verlet", "rk4"))
    assert 1 / 2 < bounded < 2 and 10 / 2 < drifting < 10 * 2


def test_verlet_keeps_angular_momentum_to_round_off_and_rk4_does_not():
    kept, lost = (krl.drift(kepler(method, 0.02), "x*py - y*px") for method in ("verlet", "rk4"))
    assert kept.value.numpy() == pytest.approx(0.8)
    assert kept.worst < 1e-13 and lost.worst > 1e-7


def test_drift_against_step_has_each_methods_order():
    trials = krl.drift_by_step(kepler("verlet", 0.02, 6.0), [0.01, 0.005], ["euler", "verlet", "gauss4"])
    orders = [np.log2(float(a.drift.worst / b.drift.worst)) for a, b in zip(trials[::2], trials[1::2], strict=True)]
    assert np.round(orders).tolist() == [1, 2, 4]
    assert [trial.evaluations for trial in trials[:4]] == [600, 1200, 1200, 2400]


def test_at_equal_cost_an_implicit_method_pays_for_its_iterations():
    trials = {trial.method: trial for trial in krl.compare_methods(kepler("rk4", 0.02), 100_000)}
    assert [trial.evaluations for trial in trials.values()] == pytest.approx([100_000] * 5, rel=0.1)
    # Two stages cost as much as RK4's four once they are iterated twice.
    assert trials["rk4"].dt == pytest.approx(0.008) and trials["gauss4"].dt > trials["rk4"].dt


def test_a_comparison_keeps_the_inputs_and_leaves_out_verlet_where_it_is_not_symplectic():
    t = np.linspace(0, 2, 11)
    path = krl.rollout(krl.Model("cartpole"), [0, 1, 0, 0], t, np.cos(3 * t), "rk4", 0.01, parameters={"c_x": 1.0})
    trials = krl.drift_by_step(path, [1.0, 0.5, 0.01])
    assert [trial.dt for trial in trials] == pytest.approx([0.2, 0.01] * 4)  # The input's samples cap the step.
    assert "verlet" not in {trial.method for trial in trials}
    assert trials[3].drift.value.numpy() == pytest.approx(krl.drift(path).value.numpy())


def test_a_method_that_fails_is_marked_and_the_others_go_on():
    path = krl.rollout(krl.Model("duffing"), [3, 0], [0, 50], method="rk4", dt=0.01)
    failed, sound = krl.drift_by_step(path, [1, 0.01], ["rk4"])
    assert failed.drift.worst.isnan()
    assert float(sound.drift.error[-1]) == pytest.approx(float(krl.drift(path).error[-1]), rel=1e-3)  # The same steps.


@pytest.mark.parametrize("samples", [2, 7, 401])
def test_a_section_finds_scipys_crossings_at_any_spacing(samples):
    def rate(t, s):
        return [s[2], s[3], -s[0] - 2 * s[0] * s[1], -s[1] - s[0] ** 2 + s[1] ** 2]

    def event(t, s):
        return s[0]

    event.direction = 1
    starts = [[0.1, 0.1, 0.3, 0], [-0.2, 0, 0, 0.3]]
    path = krl.rollout(krl.Model("henon_heiles"), starts, np.linspace(0, 40, samples), method="rk4", dt=2e-3)
    section = krl.poincare(path, "x")
    for row, start in enumerate(starts):
        exact = solve_ivp(rate, (0, 40), start, "DOP853", events=event, rtol=1e-12, atol=1e-13)
        assert section.t[section.row == row].numpy() == pytest.approx(exact.t_events[0], abs=1e-8)
        assert section.x[section.row == row].numpy() == pytest.approx(exact.y_events[0], abs=1e-8)
    assert section["x"].abs().max() < 1e-13


@pytest.mark.parametrize("method", ["rk4", "verlet", "midpoint"])
def test_crossings_that_fall_on_samples_count_once(method):
    path = krl.rollout(krl.Model("spring"), [0, 1], np.pi / 2 * np.arange(22), method=method, dt=0.01)
    for direction, turns in [(1, [2, 4, 6, 8, 10]), (-1, [1, 3, 5, 7, 9]), (0, range(1, 11))]:
        assert krl.poincare(path, "q", direction).t.numpy() / np.pi == pytest.approx(list(turns), abs=1e-3)


def test_a_wrapped_angle_and_a_drives_period_make_sections():
    path = krl.rollout(krl.Model("pendulum"), [1, 8], [0, 5, 10], method="rk4", dt=1e-3)
    section = krl.poincare(path, "wrap(q)", 0)
    turns = int(path.x[-1, 0] / (2 * np.pi))
    assert section["q"].numpy() / (2 * np.pi) == pytest.approx(np.arange(1, turns + 1))
    assert krl.poincare(path, "sin(2*pi*(t - 0.25))").t.numpy() == pytest.approx(np.arange(10) + 0.25)
    assert len(krl.poincare(path, "q + 100")["p"]) == 0


def test_starts_are_raised_to_one_energy():
    x = krl.state_at_energy(krl.Model("henon_heiles"), 0.125, "px", y=np.array([0.0, 0.3]))
    assert x[:, 2].numpy() == pytest.approx(np.sqrt([0.25, 0.25 - 0.09 + 0.018]))
    x = krl.state_at_energy(krl.Model("double_pendulum"), 4.0, "q1_dot", m2=3.0)
    assert x.tolist() == pytest.approx([0, 0, 4 * 2**0.5, 3 * 2**0.5])


@pytest.mark.parametrize(
    ("formula", "impulse"),
    [("sin(200*pi*t)**2", 0.5), ("3*(0.4004 < t < 0.4007)", 9e-4), ("floor(3*t)", 1.0), ("2", 2.0)],
)
def test_an_input_formula_is_followed_between_the_output_times(formula, impulse):
    model = krl.Model(krl.System(inputs=["u"], rates={"x": "u"}))
    t, u, hold = scenario.inputs_over(model, np.linspace(0, 1, 11), {"u": formula})
    assert float(krl.rollout(model, [0], t, u, "rk4", 1.0, hold=hold).x[-1]) == pytest.approx(impulse, rel=2e-5)


def test_the_default_method_copes_with_a_close_pass_that_comes_late():
    """Eccentricity 0.99 from the far point, which the orbit regains after 2π."""
    x0 = [1.99, 0, 0, np.sqrt(0.01 / 1.99)]
    path = krl.rollout(krl.Model("kepler"), x0, np.linspace(0, 2 * np.pi, 2001))
    # Each of about a hundred steps may err by 1e-10 of a potential of 100. The far point moves by four times that.
    assert path.x[-1].tolist() == pytest.approx(x0, abs=4 * 100 * 1e-8)


def test_wrong_requests_are_refused():
    model = krl.Model("spring")
    one, two = (krl.rollout(model, x0, [0, 1], method="rk4") for x0 in ([1, 0], [[1, 0], [2, 0]]))
    for call, message in [
        (lambda: krl.compare_methods(two), "one sound trajectory"),
        (lambda: krl.compare_methods(one, -1), "evaluations must be one finite number above zero"),
        (lambda: krl.drift_by_step(one, methods=["dopri5"]), "Unknown fixed-step method 'dopri5'"),
        (lambda: krl.drift(one, "qq"), "In the invariant.*Did you mean 'q'"),
        (lambda: krl.poincare(one, "q", 2), "direction must be"),
        (lambda: krl.state_at_energy(model, 1, "p", q=3), "No value of p gives the energy 1.*starts with 4.5"),
        (lambda: krl.state_at_energy(model, 1, "k"), "Unknown variable to adjust"),
        (lambda: scenario.inputs_over(model, np.arange(2.0), {"u": "1/t"}), "not finite at t = 0 s"),
        (lambda: scenario.inputs_over(model, np.arange(2.0), {"u": "sin(1e9*t)"}), "vary too fast"),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            call()


@pytest.mark.parametrize("t", [np.linspace(0, 100, 10_001), [0, 100]], ids=["dense", "sparse"])
def test_torchdiffeq_agrees_with_a_good_rollout_and_shows_up_a_poor_one(t):
    good, poor = (krl.rollout(krl.Model("pendulum"), [1, 0], t, None, *how) for how in (["auto"], ["euler", 1e-3]))
    assert agreement(good).difference < 1e-8 < 1e-5 < agreement(poor).difference
    assert 0 < agreement(good).duration < 100
