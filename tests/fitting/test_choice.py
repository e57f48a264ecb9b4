import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import krl_dynamics as krl
from experiments.datasets import rigs
from krl_dynamics.fitting.data.record import make_record
from krl_dynamics.fitting.data.smoothing import LocalPolynomials
from tests.fitting.rigs import NOISE, C, K, drag, fit, frictionless, noisy, pendulum, rms, swing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def stiffening(t, q, v):
    return -K * q - 2 * q**3 - C * v


def test_a_complete_formula_gets_no_residual():
    result = fit(pendulum(), swing(), "auto")
    assert result.structure == "none"
    assert result.scores["hybrid"] == result.scores["formula"]


def test_a_usual_missing_term_is_written_out_and_holds_beyond_the_data():
    result = fit("spring", swing(stiffening), "auto")
    assert result.model.terms == ({"potential energy": "(q - q0)**4/4"},) and result.model.system.name == "spring"
    assert result.model.residual.coefficients.item() == pytest.approx(2, rel=0.02)
    wider = swing(stiffening, (2.2, 0.0), seed=1)
    assert rms(krl.predict(result, wider)["q"] - wider["q"]) < 5 * NOISE


def test_asking_for_terms_that_a_complete_formula_does_not_lack_gives_the_formula():
    assert fit(pendulum(), swing(), "terms").structure == "none"


def test_a_force_that_no_usual_terms_describe_gets_a_network():
    result = fit(pendulum(), swing(lambda t, q, v: -K * np.sin(q) - C * v - 0.5 * np.sin(6 * q)), "auto")
    assert result.model.features and result.scores["hybrid"]["q"] < result.scores["formula"]["q"] / 3


def test_among_networks_a_missing_spring_term_gets_a_conservative_one():
    result = fit("spring", swing(stiffening), "auto", hidden=(8,))
    assert result.structure == "conservative"
    assert result.scores["hybrid"]["q"] < 2 * NOISE < result.scores["formula"]["q"] / 3


def test_drag_gets_a_friction_structure_that_holds_on_a_new_run():
    result = krl.fit(frictionless(), swing(drag), starts=1, hidden=(8,))
    assert result.structure in ("friction", "dissipative") or (result.structure, result.model.features) == (
        "force",
        ("q_dot",),
    )
    assert list(result.scores) == ["formula", "network", "hybrid"]
    new = swing(drag, (-1.2, 0.5), seed=1)
    assert rms(krl.predict(result, new)["q"] - new["q"]) < 3 * NOISE


@pytest.mark.parametrize("structure", ["conservative", "hamiltonian", "dissipative", "force", "free"])
def test_each_named_structure_learns_a_missing_term(structure):
    result = fit("spring", swing(stiffening), structure)
    assert result.structure == structure
    assert result.scores["hybrid"]["q"] < result.scores["formula"]["q"] / 3
    new = swing(stiffening, (1.0, 0.5), seed=1)
    assert rms(krl.predict(result, new)["q"] - new["q"]) < 10 * NOISE


def test_physical_parameters_do_not_move_with_the_seed():
    found = [fit(frictionless(), swing(drag), "force", seed=seed).parameters["k"] for seed in range(3)]
    assert all(abs(k.value - K) < 2 * k.stderr < 0.05 * K for k in found)
    assert np.ptp([k.value for k in found]) < 2e-3 * K


def test_validation_runs_are_scored_and_never_fitted():
    right, wrong = swing(start=(1, 1), seed=1), swing(lambda t, q, v: -1.1 * K * np.sin(q) - C * v)
    one, other = (fit(pendulum(), swing(), validation=run) for run in (right, wrong))
    assert one.model.values == other.model.values
    assert one.scores["hybrid"]["q"] < 1.5 * NOISE < other.scores["hybrid"]["q"] / 30
    for piece in one.held_out:
        np.testing.assert_array_equal(piece.measured["q"], right["q"][np.isin(right.t, piece.t)])


def test_the_horizon_sets_the_length_of_the_scored_runs():
    short, long = (fit(frictionless(), swing(), validation=swing(seed=1), horizon=horizon) for horizon in (0.5, 6.0))
    assert 0.35 < short.horizon <= 0.55 and 4 < long.horizon <= 6.3
    assert short.scores["hybrid"]["q"] < long.scores["hybrid"]["q"] / 2


@pytest.mark.parametrize("seed", range(2))
def test_a_hold_that_only_mimics_a_missing_force_is_not_taken(seed):
    rig = rigs.motor()
    result, new = krl.fit(rig.system, rig.record(seed, 150), baseline=False), rig.record(100, 150)
    assert result.model.hold == "zero"
    assert result.model.terms == ({"w": "-w*abs(w)"},)
    assert rms(krl.predict(result, new, warmup=25)["w"] - new["w"]) < 1.3 * rig.noise


def test_terms_that_cancel_against_a_parameter_give_way_to_a_network():
    rig = rigs.pendulum({"cogging": 0.4}, 0.15)
    result = krl.fit(rig.system, rig.record(0, 300), baseline=False)
    assert result.model.features and result.model.values["k"] == pytest.approx(9.81, rel=0.03)
    assert result.scores["hybrid"]["q"] < result.scores["formula"]["q"]


def test_the_model_steps_by_the_logs_own_interval():
    assert fit(pendulum(), swing(t=1e4 + np.arange(300) / 50)).model.dt == 0.02


def test_a_free_mass_does_not_let_the_inputs_gain_stand_in_for_the_terms():
    rig = rigs.spring({"cubic spring": 2.0, "quadratic": 0.3}, noise=0.002)
    fields = rigs.SPRING | {"hamiltonian": "p**2/(2*m) + k*q**2/2", "forces": {"q": "u - c*q_dot"}}
    result = fit(krl.System(**fields, parameters={"m": 1.0, "k": 3.0, "c": 0.3}), rig.record(0, 600), "terms")
    assert len(result.model.terms) == 2
    for name, true in {"m": 1 / 1.5, "k": 4 / 1.5}.items():
        assert abs(result.parameters[name].value - true) < 4 * result.parameters[name].stderr < 0.1 * true


def test_an_actuators_limit_is_found():
    rig = replace(rigs.spring({}, noise=0.005), rate=lambda x, u: [x[1], 1.5 * np.clip(u, -1.2, 1.2) - 4 * x[0] - x[1]])
    result, new = fit(rig.system, rig.record(0, 600), "terms"), rig.record(1, 400)
    assert result.model.values == pytest.approx({"k": 4, "b": 1.5, "c": 1}, rel=0.03)
    assert rms(krl.predict(result, new)["q"] - new["q"]) < 1.5 * rig.noise


def test_a_coordinate_that_never_moves_does_not_spoil_the_others():
    system = krl.System(
        coordinates=["q", "x"],
        momenta=["p", "px"],
        hamiltonian="p**2/2 + k*(1 - cos(q)) + px**2/(2*m)",
        forces={"q": "-c*q_dot", "x": "-d*x_dot"},
        parameters={"k": 8.0, "c": 0.1, "m": 1.0, "d": 0.5},
    )
    run = swing()
    result = fit(system, krl.Run(run.t, {"q": run["q"], "x": np.full(len(run), 0.3)}))
    assert [own.identifiable for own in result.parameters.values()] == [True, True, False, False]
    assert result.model.values == pytest.approx({"k": K, "c": C, "m": 1, "d": 0.5}, rel=0.05)


@pytest.mark.parametrize(
    ("actuator", "size"), [(lambda u: np.clip(u, -0.8, 0.8), 0.8), (lambda u: u - np.clip(u, -0.3, 0.3), 0.3)]
)
def test_an_actuators_limit_or_dead_zone_holds_for_larger_inputs(actuator, size):
    def logged(seed, amplitude):
        u = amplitude * np.random.default_rng(seed).uniform(-1, 1, 60).repeat(8)
        y = lfilter([0, 2 * (1 - np.exp(-0.2))], [1, -np.exp(-0.2)], actuator(u))
        return krl.Run(np.arange(len(u)), {"u": u, "y": noisy(y, seed=seed + 10)})

    system = krl.System(inputs=["u"], rates={"y": "(K*u - y)/tau"}, parameters={"K": 1.0, "tau": 3.0})
    result, larger = fit(system, logged(0, 1), "auto"), logged(1, 1.4)
    (term,) = result.model.terms
    assert float(re.search(r"min\(u, ([\d.]+)\)", term["y"])[1]) == pytest.approx(size, rel=0.02)
    assert rms(krl.predict(result, larger)["y"] - larger["y"]) < 2 * NOISE


def test_a_pendulum_that_goes_round_has_the_same_timescale_wrapped_or_not():
    run = swing(lambda t, q, v: -K * np.sin(q), (0.0, 7.0), np.arange(600) / 20)
    wrapped = krl.Run(run.t, {"q": np.angle(np.exp(1j * run["q"]))})
    counted, folded = (LocalPolynomials.of(make_record(pendulum(), [own], "zero")) for own in (run, wrapped))
    assert counted.timescale() == pytest.approx(folded.timescale()) and counted.timescale() < 2 * np.pi / K**0.5


def test_terms_do_not_turn_a_real_pendulums_friction_into_a_push(data):
    """On one short trajectory under feedback, a drag and the actuator's terms could cancel a negative friction."""
    t, q, _, u = np.loadtxt(data / "dfki_pendulum/sysid_measured.csv", delimiter=",", skiprows=1)[:750].T
    system = pendulum().replace(inputs=["u"], forces={"q": "b*u - c*q_dot"}, parameters={"k": 15, "b": 15, "c": 0.5})
    result = fit(system, krl.Run(t, {"q": q, "u": u}), "auto")
    assert result.model.values["c"] > -result.physics.values["c"]


@pytest.mark.parametrize("seed", range(3))
def test_viscous_friction_is_named_and_not_taken_for_a_quick_hidden_state(seed):
    rig = rigs.spring({"viscous": 0.25, "quadratic": 0.2}, viscous=0, noise=0.01)
    result = fit(rig.system, rig.record(seed, 500), "auto")
    assert not result.added and {"q": "-q_dot"} in result.model.terms
