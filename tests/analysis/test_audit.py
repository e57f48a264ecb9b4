"""The energy audit against closed forms and SciPy."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import krl_dynamics as krl

WORKS = ("input_work", "dissipated", "residual_work", "explicit_work")


def oscillator(force="0", hamiltonian="p**2/2 + 2*q**2", **options):
    fields = {"coordinates": ["q"], "momenta": ["p"], "inputs": ["u"], "forces": {"q": force}}
    return krl.Model(krl.System(hamiltonian=hamiltonian, **fields), **options)


def audited(model, x0, t, u=None, method="rk4", dt=1e-3, **options):
    return krl.energy_audit(model, krl.rollout(model, x0, t, u, method, dt, **options))


def ends(audit):
    return [float(getattr(audit, name)[-1]) for name in WORKS]


def by_scipy(force, powers, x0, t):
    """The integrals of `powers(t, q, v)` under q'' = -4q + force(t, q, v), restarting at each time."""
    y = np.r_[x0, 0, 0, 0, 0]

    def rate(s, y):
        return [y[1], -4 * y[0] + force(s, *y[:2]), *powers(s, *y[:2])]

    for span in pairwise(t):
        y = solve_ivp(rate, np.add(span, [1e-13, -1e-13]), y, "DOP853", rtol=1e-12, atol=1e-13).y[:, -1]
    return y[2:]


@pytest.mark.parametrize("t", [[0, 5], np.linspace(0, 5, 501), 1.7e9 + np.array([0, 1, 5])])
def test_a_pushed_mass_with_drag_matches_its_closed_form_at_any_spacing(t):
    audit = audited(oscillator("u - q_dot", "p**2/2"), [0, 0], t, 2.0)
    speed, distance = 2 * (1 - np.exp(-5)), 2 * (4 + np.exp(-5))
    assert ends(audit) == pytest.approx([2 * distance, 2 * distance - speed**2 / 2, 0, 0], abs=1e-9)
    assert audit.integrator_error.abs().max() < 1e-9
    assert float(audit.rate[-1]) == pytest.approx(speed * (2 - speed))


def test_the_remainder_is_the_integrators_own_error():
    t = np.linspace(0, 2, 5)
    audit = audited(oscillator(), [1, 0], t, method="euler", dt=0.01)
    # Each Euler step multiplies this oscillator's energy by 1 + 4·dt².
    assert audit.integrator_error.numpy() == pytest.approx(2 * (1 + 4e-4) ** (t / 0.01) - 2)
    assert ends(audit) == [0, 0, 0, 0]


def test_the_remainder_shrinks_at_the_methods_order_while_forces_work():
    model, t = oscillator("u - 0.3*q_dot"), np.linspace(0, 4, 11)
    coarse, fine = (audited(model, [1, 0], t, np.sin(t), "gauss2", dt).integrator_error for dt in (0.02, 0.01))
    assert float(coarse.abs().max() / fine.abs().max()) == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize("hold", ["zero", "linear", "cubic"])
def test_each_hold_gives_scipys_works(hold):
    t, u = np.array([0, 0.7, 1.1, 2.5, 3, 4.2]), np.array([1, -2, 0.5, 3, -1, 2])
    held = {
        "zero": lambda s: u[np.searchsorted(t, s) - 1],
        "linear": lambda s: np.interp(s, t, u),
        "cubic": CubicSpline(t, u),
    }[hold]
    expected = by_scipy(lambda s, q, v: held(s) - 0.3 * v, lambda s, q, v: [held(s) * v, 0.3 * v * v, 0, 0], [1, 0], t)
    assert ends(audited(oscillator("u - 0.3*q_dot"), [1, 0], t, u, hold=hold)) == pytest.approx(expected, abs=1e-8)

    # With the input inside H, the energy also holds -u·q, which jumps when a held input does.
    model = oscillator("-0.3*q_dot", "p**2/2 + 2*q**2 - u*q")
    path = krl.rollout(model, [1, 0], t, u, "rk4", 1e-3, hold=hold)
    audit = krl.energy_audit(model, path)
    expected[0] -= u[-1] * float(path.x[-1, 0]) - u[0]
    assert ends(audit) == pytest.approx(expected, abs=1e-8)
    assert audit.integrator_error.abs().max() < 1e-8


@pytest.mark.parametrize(
    ("text", "force", "powers"),
    [
        ("0.4*(u - q_dot)", lambda s, q, v: 0.4 * (0.5 - v), lambda s, q, v: [0.2 * v, 0.4 * v * v, 0, 0]),
        ("-u*q_dot", lambda s, q, v: -0.5 * v, lambda s, q, v: [0, 0.5 * v * v, 0, 0]),
        ("(u - 0.1)*p", lambda s, q, v: 0.4 * v, lambda s, q, v: [0.5 * v * v, 0.1 * v * v, 0, 0]),
        ("u*cos(t)", lambda s, q, v: 0.5 * np.cos(s), lambda s, q, v: [0.5 * np.cos(s) * v, 0, 0, 0]),
        ("1/u", lambda s, q, v: 2, lambda s, q, v: [2 * v, 0, 0, 0]),
        (
            "(cos(3*t) - 0.6*q_dot - 1)/2",
            lambda s, q, v: np.cos(3 * s) / 2 - 0.3 * v - 0.5,
            lambda s, q, v: [0, 0.3 * v * v + 0.5 * v, 0, np.cos(3 * s) * v / 2],
        ),
        ("-0.1*t*q_dot", lambda s, q, v: -0.1 * s * v, lambda s, q, v: [0, 0.1 * s * v * v, 0, 0]),
    ],
    ids=["back-emf", "brake", "pump", "modulated", "singular-at-zero", "drive-and-offset", "growing-friction"],
)
def test_a_mixed_force_is_split_by_cause(text, force, powers):
    audit = audited(oscillator(text), [1, 0], [0, 3], 0.5)
    assert ends(audit) == pytest.approx(by_scipy(force, powers, [1, 0], [0, 3]), abs=1e-8)


def test_time_in_the_hamiltonian_is_explicit_work():
    audit = audited(oscillator("0", "p**2/2 + 2*q**2 - q*sin(t)"), [1, 0], [0, 3])
    expected = by_scipy(lambda s, q, v: np.sin(s), lambda s, q, v: [0, 0, 0, -q * np.cos(s)], [1, 0], [0, 3])
    assert ends(audit) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("switch", ["t > 1", "t >= 1"])
@pytest.mark.parametrize("t", [[0, 2.0], [0, 1.0, 2.0]])
def test_a_spring_that_stiffens_at_once_does_explicit_work(switch, t):
    audit = audited(oscillator("0", f"p**2/2 + where({switch}, 5, 2)*q**2"), [1, 0], t, dt=1e-4)
    assert float(audit.explicit_work[-1]) == pytest.approx(3 * np.cos(2) ** 2, abs=1e-8)


def test_a_brief_pulse_between_two_samples_is_not_missed():
    audit = audited(oscillator("exp(-((t - 6.3)/0.005)**2)", "p**2/2"), [0, 0], [0, 10])
    assert float(audit.explicit_work[-1]) == pytest.approx(np.pi * 0.005**2 / 2, rel=1e-7)


def test_dry_friction_takes_force_times_distance_and_then_sticks():
    audit = audited(oscillator("-0.5*sign(q_dot)", "p**2/2"), [0, 1], np.linspace(0, 4, 12))
    assert float(audit.dissipated[5]) == pytest.approx(0.5 * (20 / 11 - 0.25 * (20 / 11) ** 2))
    assert float(audit.dissipated[-1]) == pytest.approx(0.5)


def test_rows_have_their_own_parameters_events_and_failures():
    fields = {"coordinates": ["q"], "momenta": ["p"], "inputs": ["u"], "parameters": {"m": 1}}
    model = krl.Model(krl.System(hamiltonian="p**2/(2*m) + q*u", forces={"q": "-1"}, **fields))
    x0, t = [[[0, 1.0], [0, 2.0], [0, np.nan]]], np.linspace(0, 3, 4)
    options = {"parameters": {"m": np.array([[1.0], [2.0]])}, "event": "p", "on_failure": "flag"}
    audit = audited(model, x0, t, [0.25, 0.25, 7, 7], **options)
    assert audit.energy.shape == (2, 3, 4)
    # Each body rises by p²/(2·m·1.25) and stops before the input changes.
    assert audit.dissipated[:, :2, -1].numpy() == pytest.approx(np.array([[0.4, 1.6], [0.2, 0.8]]))
    assert audit.input_work[:, :2].abs().max() < 1e-12 and audit.integrator_error[:, :2].abs().max() < 1e-9
    assert audit.dissipated[:, 2].isnan().all()


def test_a_motors_supply_and_losses_match_their_closed_forms():
    audit = audited(krl.Model("dc_motor"), [0, 0], [0, 1, 15], 6.0)
    # Charging the rotor to u/K costs J·w², and half of that is lost, as for a capacitor.
    assert ends(audit) == pytest.approx([0.002 * 60**2, 0.001 * 60**2, 0, 0])


@pytest.mark.parametrize("structure", ["conservative", "hamiltonian", "dissipative", "force", "free"])
def test_every_structure_balances_and_keeps_its_guarantee(scrambled, structure):
    model = scrambled(krl.load_system("pendulum").with_values({"c": 0.1}), structure)
    t = np.linspace(0, 3, 7)
    audit = audited(model, [1, 0], t, np.cos(t))
    assert audit.integrator_error.abs().max() < 1e-9
    if structure in ("conservative", "hamiltonian"):
        assert not audit.residual_work.any()
    else:
        assert audit.residual_work.abs().max() > 1e-3
    assert structure != "dissipative" or (audit.residual_work.diff() < 0).all()


def test_a_users_own_module_is_audited_on_torch():
    layer = torch.nn.Linear(3, 1, bias=False).double()
    layer.weight.data = torch.tensor([[0, -0.3, 0]], dtype=torch.float64)
    model = oscillator(residual="force", network=layer)
    audit = krl.energy_audit(model, krl.rollout(model, torch.tensor([1.0, 0]), [0, 2]))
    expected = by_scipy(lambda s, q, v: -0.3 * v, lambda s, q, v: [0, 0, -0.3 * v * v, 0], [1, 0], [0, 2])
    assert ends(audit) == pytest.approx(expected, abs=1e-8)


@settings(max_examples=10)
@given(st.sampled_from(["cartpole", "acrobot"]), st.integers(0, 1000))
def test_the_balance_closes_for_any_parameters_and_inputs(name, seed):
    rng, model = np.random.default_rng(seed), krl.Model(name)
    parameters = {key: rng.uniform(0.5, 1.5, 2) for key in model.values}
    t = np.cumsum(rng.uniform(0.01, 0.5, 6))
    audit = audited(model, rng.normal(size=(2, 4)), t, rng.normal(size=(2, 6, 1)), dt=2e-4, parameters=parameters)
    assert audit.integrator_error.abs().max() < 1e-8 and (audit.dissipated.diff() > 0).all()


def test_the_balance_of_a_chaotic_run_does_not_depend_on_the_output_times():
    model, options = krl.Model("double_pendulum"), {"dt": 2.0**-8, "parameters": {"c2": 0.005}}
    ends_only, dense = (audited(model, [2, 2, 0, 0], np.linspace(0, 64, count), **options) for count in (2, 2**11 + 1))
    assert ends(ends_only) == pytest.approx(ends(dense), rel=1e-5)
    assert float(ends_only.integrator_error[-1]) == pytest.approx(float(dense.integrator_error[-1]), abs=1e-4)


def test_one_time_gives_an_empty_balance():
    assert ends(audited(oscillator("u - q_dot"), [1, 0], [0.0], 1.0)) == [0, 0, 0, 0]


def test_a_measured_run_leaves_unexplained_what_the_model_lacks():
    model, t = krl.Model("pendulum"), np.linspace(0, 20, 1001)
    path = krl.rollout(model, [1.5, 0], t, 0.2 * np.sin(t), "rk4", parameters={"c": 0.1})
    truth = krl.energy_audit(model, path)
    angle = path["q"].numpy() + np.random.default_rng(0).normal(0, 1e-3, len(t))
    angle[400:410] = np.nan
    run, lost = krl.Run(t, {"q": angle, "u": 0.2 * np.sin(t)}), float(truth.dissipated[-1])

    right = krl.energy_audit(model, run, parameters={"c": 0.1})
    noise = 9.81 * 1e-3  # The most that one standard deviation of the angle can change the energy by.
    assert ends(right) == pytest.approx(ends(truth), abs=4 * noise)
    assert right.unexplained.abs().max() < 4 * noise and model.values["c"] == 0
    frictionless = krl.energy_audit(model, run)
    assert float(frictionless.terms()["unexplained"][-1]) == pytest.approx(-lost, rel=0.1)

    angle[:5] = np.nan
    late = krl.energy_audit(model, krl.Run(t, {"q": angle}))
    assert late.t[0] == t[5] and late.unexplained.isfinite().all()


def test_a_fits_run_is_audited_with_its_own_per_run_values():
    fields = {"coordinates": ["q"], "momenta": ["p"], "hamiltonian": "p**2/2 + 2*q**2", "forces": {"q": "-c*q_dot"}}
    system, t = krl.System(parameters={"c": {"value": 0.2, "per_run": True}}, **fields), np.linspace(0, 12, 241)
    paths = krl.rollout(krl.Model(system), [1, 0], t, method="rk4", parameters={"c": np.array([0.1, 0.4])})
    runs = [krl.Run(t, {"q": q}) for q in paths["q"]]
    fit = krl.fit(system, runs, residual="none", baseline=False)
    for run, energy in zip(runs, paths.model.energy(paths.x[:, -1]), strict=True):
        assert float(krl.energy_audit(fit, run).dissipated[-1]) == pytest.approx(2 - float(energy), rel=1e-3)


def test_what_cannot_be_audited_is_refused():
    tanks, spring = krl.Model("cascaded_tanks"), krl.Model("spring")
    path = krl.rollout(spring, [1, 0], [0, 1], method="rk4")
    for arguments, message in [
        ((tanks, path), "has no energy. Give it an `energy` formula"),
        ((spring.system, path), "takes a Model, not a System"),
        ((spring, path.x), "Expected a Rollout, and got a Tensor"),
        ((krl.Model("kepler"), path), "other states or inputs"),
        ((spring, path, {"k": 2}), "its own parameters"),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            krl.energy_audit(*arguments)


@pytest.mark.parametrize("level", [0, 50])
def test_impacts_take_what_a_bouncing_ball_loses(level):
    bounce = {"when": f"q - {level}", "direction": -1, "set": {"q_dot": "-0.5*q_dot"}}
    ball = krl.Model(oscillator("0", "p**2/2 + 10*q").system.replace(events=[bounce]))
    audit = krl.energy_audit(ball, krl.rollout(ball, [level + 1, 0], np.linspace(0, 3, 13)))
    assert audit.impact_work[[1, 2, -1]].tolist() == pytest.approx([0, -7.5, -10], abs=1e-8)
    assert audit.integrator_error.abs().max() < 1e-8 and "impact_work" in audit.terms()


def test_a_kick_on_a_sample_is_booked_once():
    kicks = [{"when": f"t - {time}", "set": {"p": "p + 1"}} for time in (0.3, 0.6, 0.7)]
    model = krl.Model(oscillator("0", "p**2/2").system.replace(events=kicks))
    for t in (np.arange(11) / 10, np.arange(1, 11) * 0.1):
        audit = krl.energy_audit(model, krl.rollout(model, [0, 0], t))
        assert float(audit.impact_work[-1]) == pytest.approx(4.5) and audit.integrator_error.abs().max() < 1e-12


@pytest.mark.parametrize("hold", ["zero", "linear"])
@pytest.mark.parametrize("in_energy", [False, True])
def test_a_delayed_input_and_an_added_state_do_their_work(hold, in_energy):
    t, u = np.arange(9) / 2, np.array([1, -2, 0.5, 3, -1, 2, 0, 1, 1])
    force, energy = ("-z", "p**2/2 - q*delay(u, 0.7)") if in_energy else ("delay(u, 0.7) - z", "p**2/2")
    fields = {"coordinates": ["q"], "momenta": ["p"], "inputs": ["u"], "rates": {"z": "q_dot - z"}}
    model = krl.Model(krl.System(hamiltonian=energy, forces={"q": force}, **fields))
    path = krl.rollout(model, [0, 0], t, u, hold=hold)
    audit = krl.energy_audit(model, path)
    # With the force −z, the loss is z²/2 + ∫z², which is positive whatever the input does.
    assert audit.integrator_error.abs().max() < 1e-8 and (audit.dissipated[1:] > path["z^2/2"][1:]).all()


def test_a_rollout_that_ran_backward_is_audited_forward():
    model, t = oscillator("u - 0.3*q_dot"), np.linspace(2, 0, 6)
    audit = krl.energy_audit(model, krl.rollout(model, [1, 0], t, np.sin(t)))
    assert audit.t[0] == 0 and audit.integrator_error.abs().max() < 1e-8 < audit.dissipated[-1]


def test_an_input_does_its_work_through_a_lag_too():
    lag = {"rates": {"f": "(u - f)/0.2"}, "forces": {"q": "f"}}
    model = krl.Model(krl.System(coordinates=["q"], inputs=["u"], lagrangian="q_dot^2/2", **lag))
    audit = krl.energy_audit(model, krl.rollout(model, [0, 0], [0, 1, 2], 1.0))
    assert audit.input_work[-1].item() == pytest.approx((2 - 0.2 * (1 - np.exp(-10))) ** 2 / 2)
    assert not audit.dissipated.any()
