"""FMUs, checked by FMPy's validator and run by its simulator, against `rollout`."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import krl_dynamics as krl

fmpy = pytest.importorskip("fmpy")
validation = pytest.importorskip("fmpy.validation")
pytestmark = pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler")


def exported(model, folder, dt=0.01, name="rig.fmu", **options):
    path = str(krl.export(model, folder / name, dt, **options).path)
    assert validation.validate_fmu(path) == []
    return path


def held(t, u):
    """FMPy's table for an input that is held from each time to the next."""
    return np.array(list(zip(t.repeat(2)[1:], u.repeat(2)[:-1], strict=True)), [("time", float), ("u", float)])


def simulated(path, t, u=None, **options):
    table = None if u is None else held(t, u)
    return fmpy.simulate_fmu(
        path, start_time=t[0], stop_time=t[-1], output_interval=t[1] - t[0], input=table, **options
    )


def running(path):
    """A co-simulation that has started."""
    description = fmpy.read_model_description(path)
    unit = fmpy.instantiate_fmu(fmpy.extract(path, Path(path).with_suffix("")), description)
    unit.setupExperiment(startTime=0)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    return unit, {variable.name: [variable.valueReference] for variable in description.modelVariables}


def test_a_hybrid_follows_rollout_in_both_kinds_of_fmu(scrambled, tmp_path):
    model, t = scrambled("cartpole", "dissipative"), 1 + 0.05 * np.arange(41)
    path, u = exported(model, tmp_path, 0.01, substeps=4), np.random.default_rng(0).normal(size=41)
    start, mass = {"q": 2.5, "x_dot": 0.3}, next(iter(model.values))
    x0 = model.state(**start, **{mass: 1.7})
    expected = krl.rollout(model, x0, t, u, parameters={mass: 1.7}, rtol=1e-12)
    result = simulated(path, t, u, start_values={**start, mass: 1.7})
    for name in [*model.system.state, *model.system.velocities]:
        np.testing.assert_allclose(result[name], expected[name], atol=1e-8)
    options = {"fmi_type": "ModelExchange", "relative_tolerance": 1e-12, "record_events": False}
    result = simulated(path, t, u, start_values={**start, mass: 1.7}, **options)
    np.testing.assert_allclose(result["q"], expected["q"], atol=1e-7)  # CVODE's own error, over forty restarts.


def test_a_start_may_give_momenta_or_velocities_and_the_rest_is_at_rest(sticky, tmp_path, capsys):
    path, t, u = exported(sticky, tmp_path), np.array([0, 0.1]), np.array([2.0, 2.0])
    for start in [{}, {"q": 1, "q_dot": 0.5}, {"q": 1, "p_q": 0.5}, {"q_dot": 1, "push": 0}]:
        first = simulated(path, t, u, start_values=start)[0]
        np.testing.assert_allclose([first[name] for name in sticky.system.state], sticky.state(**start, u=2))
        assert first["tip"] == pytest.approx(2 * np.sin(first["q"]))
    with pytest.raises(Exception, match="fmi2ExitInitializationMode failed"):
        simulated(path, t, start_values={"p_q": 1, "q_dot": 1})
    assert "Set one kind" in capsys.readouterr().out


def test_velocities_that_are_not_linear_in_momenta_are_inverted_or_refused(tmp_path):
    model = krl.Model(krl.System(coordinates=["q"], momenta=["p"], hamiltonian="sqrt(1 + p^2) + q^2"))
    path, t = exported(model, tmp_path), np.array([0, 0.1])
    assert simulated(path, t, start_values={"q_dot": 0.6})["p"][0] == pytest.approx(0.75)
    with pytest.raises(Exception, match="fmi2ExitInitializationMode failed"):
        simulated(path, t, start_values={"q_dot": 2})


@pytest.mark.parametrize(("period", "dead_time"), [(0.1, 0.37), (0.25, 0.5), (0.01, 0.83), (0.1, 0.0)])
def test_dead_time_is_exact_for_any_communication_step(heater, tmp_path, period, dead_time):
    path, t = exported(heater, tmp_path, 0.005), period * np.arange(round(3 / period) + 1)
    u = np.random.default_rng(0).normal(size=len(t))
    result = simulated(path, t, u, start_values={"T": 20 + 2 * u[0], "theta": dead_time})
    late = np.maximum(t[:, None] - t[1:] - dead_time, 0)  # The sum of the responses to each change of the input.
    read = 20.25 + 2 * u[0] + 2 * (1 - (4 * np.exp(-late / 4) - 0.5 * np.exp(-late / 0.5)) / 3.5) @ np.diff(u)
    np.testing.assert_allclose(result["T_reading"], read, atol=1e-8)
    assert fmpy.read_model_description(path).modelExchange is None


def test_parameters_are_tunable_and_a_saved_state_restores_the_past_inputs(heater, tmp_path):
    unit, names = running(exported(heater, tmp_path))

    def run(first, count, u):
        for k in range(first, first + count):
            unit.setReal(names["u"], [u * k])
            unit.doStep(0.02 * k, 0.02)
        return unit.getReal(names["T"])

    run(0, 10, 1)
    saved = unit.getFMUstate()
    once = run(10, 60, 2)
    unit.setFMUstate(saved)
    assert run(10, 60, 2) == once
    unit.setFMUstate(saved)
    unit.setReal(names["gain"], [0])
    assert run(10, 60, 2)[0] == pytest.approx(20 * (1 - np.exp(-1.4 / 4)))
    for name, value in [("theta", 1), ("T", 3), ("T_reading", 3), ("u", np.nan)]:
        with pytest.raises(Exception, match="fmi2SetReal failed"):
            unit.setReal(names[name], [value])
    unit.freeFMUstate(saved)
    unit.freeInstance()


def test_a_blow_up_is_an_error(tmp_path):
    path = exported(krl.Model(krl.System(rates={"x": "x^2"}, start={"x": 1})), tmp_path)
    with pytest.raises(Exception, match="fmi2DoStep failed"):
        simulated(path, np.array([0, 2.0]))


def test_the_description_has_units_bounds_and_no_false_feedthrough(tmp_path):
    system = krl.load_system("pendulum").replace(outputs={"pull": "q_ddot"})
    extra = {"stiff": {"value": 2, "unit": "N/mm", "min": 0}, "odd": {"value": 1, "unit": "widgets"}}
    path = exported(krl.Model(system.replace(parameters={**system.parameters, **extra})), tmp_path)
    description = fmpy.read_model_description(path)
    named = {variable.name: variable for variable in description.modelVariables}
    assert (named["q_dot"].unit, named["stiff"].min, named["stiff"].variability) == ("rad/s", "0.0", "tunable")
    units = {unit.name: unit.baseUnit for unit in description.unitDefinitions}
    assert (units["N/mm"].kg, units["N/mm"].s, units["N/mm"].factor, units["widgets"]) == (1, -2, 1000, None)
    direct = [output.variable.name for output in description.outputs if named["u"] in output.dependencies]
    assert direct == ["pull"]


def test_the_source_compiles_cleanly_against_the_standards_headers(heater, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="holds only its source"):
        path = exported(heater, tmp_path)
    folder = fmpy.extract(path, tmp_path / "unpacked")
    assert not Path(folder, "binaries").exists()
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wmissing-prototypes", "-c"]
    headers = Path(fmpy.__file__).parent / "c-code"
    subprocess.run(["cc", *flags, f"-I{headers}", "sources/rig.c"], cwd=folder, check=True)
    monkeypatch.setenv("CC", "false")
    with pytest.raises(krl.KRLError, match="false could not compile the FMU"):
        krl.export(heater, tmp_path / "other.fmu", 0.01)


def test_names_stay_harmless(tmp_path):
    hostile = '"/><!-- ]]> &amp; */ #error %s {{ 1/0 }} {guid} \x00\n\u202e'
    system = krl.System(
        name=hostile,
        description=hostile,
        inputs=["x"],
        rates={"double": "θ*x - STATES", "STATES": "double"},
        parameters={"θ": {"value": 2, "unit": hostile}},
        start={"double": 1},
    )
    path = exported(krl.Model(system), tmp_path, name="2 rigs; é$(x).fmu")
    assert simulated(path, np.array([0, 1.0]))["STATES"][-1] == pytest.approx(np.sin(1))
    assert "sources/model_2_rigs_x.c" in zipfile.ZipFile(path).namelist()
