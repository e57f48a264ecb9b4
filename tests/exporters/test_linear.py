"""Linear models against closed forms, against `rollout`, and in python-control."""

import json
import math
import sys

import numpy as np
import pytest
import torch
from scipy.io import loadmat

import krl_dynamics as krl
from krl_dynamics.analysis.linear_system import pade
from krl_dynamics.analysis.linearization import linearization, steady_state
from krl_dynamics.report.linearization import pole_table, verdict

control = pytest.importorskip("control")

SPRING = krl.System(
    coordinates=["q"],
    momenta=["p"],
    inputs=["u"],
    hamiltonian="p^2/(2*m) + k*q^2/2",
    forces={"q": "u - c*q_dot"},
    outputs={"load": "m*q_ddot"},
    parameters={"m": 2, "k": 18, "c": 1.2},
)


def test_the_matrices_are_the_textbook_ones_in_position_and_velocity():
    plant = krl.state_space(krl.Model(SPRING), [0.3, 1.0], 0.5)
    assert (plant.state_labels, plant.input_labels) == (["q", "q_dot"], ["u"])
    assert plant.output_labels == ["q", "q_dot", "load"] and plant.isctime(strict=True)
    np.testing.assert_allclose(plant.A, [[0, 1], [-9, -0.6]], atol=1e-14)
    np.testing.assert_allclose(plant.B, [[0], [0.5]])
    np.testing.assert_allclose(plant.C, [[1, 0], [0, 1], [-18, -1.2]], atol=1e-14)
    np.testing.assert_allclose(plant.D, [[0], [0], [1]])
    assert control.dcgain(plant["q", "u"]) == pytest.approx(1 / 18)


def test_away_from_rest_it_is_the_derivative_of_the_acceleration(scrambled):
    model, names = scrambled("cartpole", "dissipative"), ["x", "q", "x_dot", "q_dot"]
    point, nudges = np.array([0.2, 0.9, -0.5, 1.4]), 1e-5 * np.eye(4)

    def rates(z):
        x = model.state(**dict(zip(names, z.T, strict=True)))
        return np.stack([model.observe(name, x, u=[0.7]) for name in ("x_dot", "q_dot", "x_ddot", "q_ddot")])

    plant = krl.state_space(model, dict(zip(names, point, strict=True)), {model.system.inputs[0]: 0.7})
    np.testing.assert_allclose(plant.A, (rates(point + nudges) - rates(point - nudges)) / 2e-5, atol=1e-7)


def test_a_velocity_that_follows_the_input_at_once_is_in_d():
    system = krl.System(coordinates=["q"], momenta=["p"], inputs=["a"], hamiltonian="(p - a)^2/4 + q^2")
    s = 0.7j  # q' = (p − a)/2 and p' = −2q give q'/a = −s²/(2s² + 2).
    assert krl.state_space(krl.Model(system), [0, 0], outputs="q_dot")(s) == pytest.approx(-(s**2) / (2 * s**2 + 2))


def test_your_own_module_is_linearised_too():
    module = torch.nn.Linear(3, 2).double()
    with torch.inference_mode():
        own, plain = (krl.linearize(krl.Model(SPRING, residual), [0, 0]).A for residual in (module, "none"))
    assert not np.allclose(own, plain)
    with torch.inference_mode():
        poles = linearization(krl.Model(SPRING, module), [0, 0]).poles
    np.testing.assert_allclose(np.sort_complex(poles), np.sort_complex(np.linalg.eigvals(own)))


def test_dead_time_and_the_sensor_are_in_the_responses(heater):
    linear, omega, t = linearization(heater, [20], outputs=["T"]), np.array([0.1, 1, 4]), np.linspace(0, 6, 13)
    exact = 2 * np.exp(-0.37j * omega) / (4j * omega + 1) / (0.5j * omega + 1)
    np.testing.assert_allclose(linear.frequency_response(omega)[:, 0, 0], exact)
    late = np.maximum(t - 0.37, 0)
    rise = 2 * (1 - (4 * np.exp(-late / 4) - 0.5 * np.exp(-late / 0.5)) / 3.5)
    np.testing.assert_allclose(linear.step_response(t)[:, 0, 0], rise, atol=1e-13)
    np.testing.assert_allclose(linear.poles, [-0.25, -2])
    plant = krl.state_space(heater, [20], outputs=["T"])
    assert plant.nstates == 6  # The approximant's error is (4!)²/(8!·9!)·(ωθ)⁹, or 1.3e-6 at the last frequency.
    np.testing.assert_allclose(plant(1j * omega), exact, rtol=2e-6)


@pytest.mark.parametrize("order", [1, 2, 5, 10])
def test_the_approximant_is_python_controls(order):
    s = 1j * np.geomspace(1, 1e4, 9)
    np.testing.assert_allclose(control.ss(*pade(0.003, order))(s), control.tf(*control.pade(0.003, order))(s))


@pytest.mark.parametrize("dead_time", [0.0, 0.04, 0.3, 0.37])
def test_the_discrete_system_is_exact_for_any_fraction_of_a_period(dead_time):
    system = krl.System(
        inputs=["a", "b"],
        rates={"x": "b + delay(a, theta) - x", "y": "x - 2*y + delay(a, 0.15) + delay(b, 0.2)"},
        outputs={"direct": "y + 3*delay(a, theta)"},
        parameters={"theta": dead_time},
    )
    model, t, u = krl.Model(system), 0.1 * np.arange(20), np.random.default_rng(0).normal(size=(20, 2))
    steps, changes = linearization(model, [0, 0]), np.diff(u, axis=0, prepend=0)
    expected = sum(steps.step_response(t - t[k] + 1e-13) @ changes[k] for k in range(20))
    plant = krl.state_space(model, [0, 0], dt=0.1)
    assert plant.dt == 0.1 and plant.state_labels[2] == "a[k-1]"
    np.testing.assert_allclose(control.forced_response(plant, t, u.T).outputs.T, expected, atol=1e-11)


def test_a_short_start_is_completed_at_rest(sticky):
    linear = linearization(sticky, sticky.state(q=0.5, q_dot=2)[:2], 1.0)
    assert linear.point == pytest.approx({"q": 0.5, "q_dot": 2, "push": 5, "u": 1})


def test_a_state_of_rest_is_found_or_refused(heater):
    np.testing.assert_allclose(steady_state(heater, [0], 30), [80, 80])
    assert steady_state(krl.Model("cartpole"), {"x": 1, "q": 3})[1] == pytest.approx(math.pi)
    with pytest.raises(krl.KRLError, match="No state of rest was found near q=0, p=0, u=100"):
        steady_state(krl.Model("pendulum"), {}, 100)


def test_dry_friction_at_rest_gets_a_warning_and_drag_does_not():
    with pytest.warns(UserWarning, match="leave the jump out"):
        krl.state_space(krl.Model(SPRING.replace(forces={"q": "u - sign(q_dot)"})), [0, 0])
    assert not linearization(krl.Model(SPRING.replace(forces={"q": "u - q_dot*abs(q_dot)"})), [0, 0]).notes


def test_round_off_does_not_decide_stability():
    assert "imaginary axis" in verdict(linearization(krl.Model("double_pendulum"), {}))
    stiff = linearization(krl.Model(krl.System(rates={"a": "-1e-4*a + b", "b": "-1e5*b"})), {})
    assert "stable here, and its slowest time constant is 1e+04 s" in verdict(stiff)
    assert pole_table(linearization(krl.Model(SPRING), {}))[1] == [
        ["-0.3 ± 2.985j", pytest.approx(3), pytest.approx(0.1), pytest.approx(1 / 0.3)]
    ]


def test_bad_requests_are_refused(heater):
    for message, arguments, options in [
        ("Expected a Model", (heater.system, [20]), {}),
        (r"x has shape \(3,\)", (heater, [1, 2, 3]), {}),
        ("must be finite", (heater, [math.nan]), {}),
        ("Unknown input 'v'", (heater, [20], {"v": 1}), {}),
        ("Unknown state or velocity 'tau'", (heater, {"tau": 1}), {}),
        ("outputs is empty", (heater, [20]), {"outputs": []}),
        ("pade must be a whole number", (heater, [20]), {"pade": 0}),
        ("past inputs, and the limit", (heater, [20], 0, 1e-6), {}),
        ("no finite derivative", (krl.Model(krl.System(rates={"x": "1/x"})), {}), {}),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            krl.state_space(*arguments, **options)


def test_a_missing_extra_gives_its_install_command(heater, monkeypatch):
    monkeypatch.setitem(sys.modules, "control", None)
    with pytest.raises(krl.KRLError, match=r"pip install 'krl-dynamics\[control\]'"):
        krl.state_space(heater, [20])


def test_the_command_needs_no_extra_and_writes_what_matlab_reads(heater, tmp_path, run_krl, monkeypatch):
    expected = krl.state_space(heater, [80], 30, dt=0.1)
    monkeypatch.setitem(sys.modules, "control", None)
    (source := tmp_path / "heater.toml").write_text(heater.system.to_toml())
    code, out, _ = run_krl("linearize", source, "--input", "u=30", "--dt", 0.1, "--out", tmp_path / "a")
    assert code == 0 and "T = 80" in out and "-0.25" in out and "0.37 s on u" in out
    saved = loadmat(tmp_path / "a" / "linear.mat", simplify_cells=True)
    np.testing.assert_allclose(saved["A"], expected.A)
    assert (saved["Ts"], list(saved["StateName"]), saved["u0"]) == (0.1, expected.state_labels, 30)
    assert (tmp_path / "a" / "bode.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_says_when_the_point_moves_and_takes_a_system_without_inputs(tmp_path, run_krl):
    code, out, err = run_krl("linearize", "double_pendulum", "--at", "q1=pi/2", "--json", "--out", tmp_path)
    assert code == 0 and "not at rest here: q1_dot changes" in err
    assert json.loads(out)["point"]["q1"] == math.pi / 2 and not (tmp_path / "bode.png").exists()
