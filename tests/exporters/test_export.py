"""Exported steps, run by a C compiler and by onnxruntime, against `rollout`."""

import ctypes
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.base.formula import FUNCTIONS
from krl_dynamics.dynamics.residuals import STRUCTURES
from krl_dynamics.exporters.c_code import c_prefix

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

FORMATS = pytest.mark.parametrize("ending", [".c", ".onnx"])
DRIVEN = krl.System(
    coordinates=["q"], momenta=["p"], hamiltonian="p^2/(2 + sin(t)) + q^2/2", forces={"q": "cos(3*t) - 0.1*q_dot"}
)


def compiled(path, *more):
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, *more, path, "-o", path.with_suffix(".so"), "-lm"], check=True)
    return ctypes.CDLL(str(path.with_suffix(".so")))


def in_place(function, x, u, *t):
    """Call a C function on each row, with the result written over its first argument."""
    x, u = np.array(x), np.array(u)
    for row, held in zip(x, u, strict=True):
        function(row.ctypes, held.ctypes if len(held) else None, *map(ctypes.c_double, t), row.ctypes)
    return x


def stepper(path):
    if path.suffix == ".c":
        function = getattr(compiled(path), c_prefix(path.stem) + "_step")
        return lambda *arguments: in_place(function, *arguments)
    onnx.checker.check_model(path, full_check=True)
    assert "Cos" not in {node.op_type for node in onnx.load(path).graph.node}  # Older runtimes lack it in float64.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [item.name for item in session.get_inputs()]
    return lambda x, u, *t: session.run(None, dict(zip(names, [x, u, *(np.full(len(x), s) for s in t)], strict=True)))[
        0
    ]


def check_against_rollout(model, path, dt=0.01, timed=False, substeps=1):
    rng, system = np.random.default_rng(0), model.system
    x, u = rng.uniform(0.2, 1, (3, len(system.state))), rng.normal(size=(3, 100, len(system.inputs)))
    t = 2 + dt * np.arange(101)
    expected = krl.rollout(model, x, t, u, method="rk4", dt=dt / substeps).x.numpy()
    krl.export(model, path, dt, substeps=substeps)
    step = stepper(path)
    for i in range(100):
        x = step(x, u[:, i], *[t[i]] * timed)
        # The promise is 1e-9. This much less catches a constant that was rounded to float32 on the way.
        np.testing.assert_allclose(x, expected[:, i + 1], rtol=0, atol=1e-11)


@FORMATS
@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_structure_matches_rollout(scrambled, tmp_path, structure, ending):
    check_against_rollout(scrambled("pendulum", structure, (5, 3)), tmp_path / f"rig{ending}")


@FORMATS
@pytest.mark.parametrize(
    ("system", "structure", "hidden"),
    [("double_pendulum", "dissipative", (4,)), ("cascaded_tanks", "free", (4,)), ("spring", "conservative", (1,))],
)
def test_lagrangian_and_rates_systems_match_rollout(scrambled, tmp_path, system, structure, hidden, ending):
    check_against_rollout(scrambled(system, structure, hidden), tmp_path / f"rig{ending}")


@FORMATS
def test_a_sum_over_many_pairs_stays_a_loop(tmp_path, ending):
    model, path = krl.Model("n_body:24"), tmp_path / f"rig{ending}"
    x = model.state(**model.system.start)[None].numpy()
    krl.export(model, path, 0.01)
    expected = krl.rollout(model, x, [0, 0.01], method="rk4", dt=0.01).x[:, -1]
    np.testing.assert_allclose(stepper(path)(x, np.zeros((1, 0))), expected, rtol=1e-12, atol=1e-15)
    assert path.read_bytes().lower().count(b"sqrt") < 24


@FORMATS
def test_functions_and_tables_match_rollout(tmp_path, ending):
    functions = {"gain(v)": {"at": [0, 0.5, 1], "values": [1, 3, 2]}, "gap": "a - b", "pull(d)": "erf(d)/2"}
    system = krl.System(inputs=["u"], rates={"a": "gain(b)*u - pull(gap)", "b": "pull(gap)"}, functions=functions)
    check_against_rollout(krl.Model(system), tmp_path / f"rig{ending}")


@FORMATS
def test_a_system_that_depends_on_time_takes_it_third_and_substeps_keep_it(tmp_path, ending):
    check_against_rollout(krl.Model(DRIVEN), tmp_path / f"rig{ending}", dt=0.05, timed=True, substeps=3)


@FORMATS
def test_every_function_keeps_its_value_on_axes_and_at_zero(tmp_path, ending):
    arguments = {1: "a", 2: "a, b", 3: "a, b, 0.5"}
    texts = [f"{name}({arguments[least]})" for name, (least, _) in FUNCTIONS.items()] + ["a^b", "a < b", "2", "k"]
    system = krl.System(inputs=["a", "b"], rates={f"y{i}": text for i, text in enumerate(texts)}, parameters={"k": 3})
    u = np.array([(a, b) for a in (-30, -0.7, 0, 1e-9, 0.3, 1, 4) for b in (-2, -0.7, 0, 0.3, 50)])
    x, model = np.zeros((len(u), len(texts))), krl.Model(system)
    krl.export(model, tmp_path / f"all{ending}", 1.0)
    np.testing.assert_allclose(stepper(tmp_path / f"all{ending}")(x, u), model(0, x, u), rtol=2e-14, atol=1e-15)


@FORMATS
def test_numbers_that_float32_would_round_to_one_or_zero_are_kept(tmp_path, ending):
    rates = {"x": "k*x - (m/k)*y*1.00000002", "y": "(y*1e-50 + 1e-50)*1e50 - x/k"}
    system = krl.System(rates=rates, parameters={"k": 1 + 3e-8, "m": 1})
    check_against_rollout(krl.Model(system), tmp_path / f"rig{ending}")


def test_c_converts_between_momenta_and_velocities(scrambled, tmp_path):
    model = scrambled("double_pendulum", "force")
    krl.export(model, tmp_path / "arm.c", 0.01)
    library, motion, u = compiled(tmp_path / "arm.c"), [[0.3, -1.0, 2.0, 0.5]], np.zeros((1, 0))
    x = in_place(library.arm_to_state, motion, u)
    np.testing.assert_allclose(x[0], model.state(q1=0.3, q2=-1.0, q1_dot=2.0, q2_dot=0.5), rtol=1e-13)
    np.testing.assert_allclose(in_place(library.arm_to_motion, x, u), motion, rtol=1e-13)
    krl.export(scrambled("pendulum", "hamiltonian"), tmp_path / "bent.c", 0.01)
    assert "to_state" not in (tmp_path / "bent.c").read_text()


def heater_readings(t, u):
    """The fixture's sensor from rest at u[0], as the sum of its responses to each change of the input."""
    late = np.maximum(t[:, None] - t[1:] - 0.37, 0)
    return 20.25 + 2 * u[0] + 2 * (1 - (4 * np.exp(-late / 4) - 0.5 * np.exp(-late / 0.5)) / 3.5) @ np.diff(u)


def test_c_completes_a_short_start_keeps_past_inputs_and_reads_the_sensor(heater, tmp_path):
    t, u = 0.1 * np.arange(30), np.random.default_rng(0).normal(size=(30, 1))
    assert krl.export(heater, tmp_path / "rig.c", 0.1, substeps=16).state[1:4] == ("lagged", "u[k-1]", "u[k-2]")
    library, start, x, y = compiled(tmp_path / "rig.c"), 20 + 2 * u[0], np.full(6, np.nan), np.empty((30, 1))
    library.rig_start(start.ctypes, u[0].ctypes, x.ctypes)
    for held, reading in zip(u, y, strict=True):
        library.rig_output(x.ctypes, held.ctypes, reading.ctypes)
        library.rig_step(x.ctypes, held.ctypes, x.ctypes)
    np.testing.assert_allclose(y[:, 0], heater_readings(t, u[:, 0]), atol=1e-8)


def test_onnx_takes_a_short_start_keeps_past_inputs_and_reads_the_sensor(heater, tmp_path):
    t, u = 0.1 * np.arange(30), np.random.default_rng(0).normal(size=(30, 3, 1))
    onnx.checker.check_model(krl.export(heater, tmp_path / "rig.onnx", 0.1, substeps=16).path, full_check=True)
    session, x, y = onnxruntime.InferenceSession(tmp_path / "rig.onnx"), 20 + 2 * u[0], np.empty((30, 3, 1))
    for k in range(30):
        x, y[k] = session.run(["next", "y"], {"x": x, "u": u[k]})
    np.testing.assert_allclose(y[:, 2, 0], heater_readings(t, u[:, 2, 0]), atol=1e-8)
    for width in (0, 7):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            session.run(None, {"x": np.ones((3, width)), "u": u[0]})


def test_c_puts_added_states_at_rest_behind_the_motion(sticky, tmp_path):
    krl.export(sticky, tmp_path / "rig.c", 0.01)
    x = in_place(compiled(tmp_path / "rig.c").rig_to_state, [[0.5, 2.0, np.nan]], [[1.0]])
    np.testing.assert_allclose(x[0], sticky.state(q=0.5, q_dot=2, u=1))


def test_single_precision_uses_no_doubles_and_keeps_six_digits(scrambled, tmp_path):
    model = scrambled("cascaded_tanks", "free")
    krl.export(model, tmp_path / "rig.c", 0.5, precision="single")
    x, u = np.array([2, 0], np.float32), np.ones(1, np.float32)
    expected = krl.rollout(model, x, [0, 0.5], 1.0, method="rk4", dt=0.5).x[-1]
    compiled(tmp_path / "rig.c", "-Wdouble-promotion", "-Wfloat-conversion").rig_step(x.ctypes, u.ctypes, x.ctypes)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


def test_c_needs_only_libm(scrambled, tmp_path):
    krl.export(scrambled("pendulum", "dissipative"), tmp_path / "rig.c", 0.01)
    compiled(tmp_path / "rig.c")
    subprocess.run(["cc", "-fno-stack-protector", "-c", "rig.c"], cwd=tmp_path, check=True)
    needed = subprocess.run(["nm", "-u", "rig.o"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert {line.split()[-1].lstrip("_") for line in needed.splitlines()} == {"sin", "cos", "tanh"}


@FORMATS
def test_names_stay_harmless(tmp_path, ending):
    hostile = "*/ int broken( /* /*/ *\\\n/ ??/\n#error \x00\u202e ???/"
    system = krl.System(
        name=hostile,
        inputs=["x"],
        rates={"double": "θ*x - next", "next": "double - v0*next"},
        parameters={"θ": {"value": 2, "unit": hostile + "*"}, "v0": 0.5},
    )
    path = tmp_path / f"2 rigs; é#{ending}"
    check_against_rollout(krl.Model(system), path)
    assert ending == ".onnx" or "void model_2_rigs_step(" in path.read_text(encoding="ascii")


def test_the_fitted_step_is_the_default_and_a_longer_one_warns(tmp_path):
    model = krl.Model("pendulum")
    model.dt = 0.005
    assert krl.export(model, tmp_path / "rig.c").dt == 0.005
    with pytest.warns(UserWarning, match="4 substeps would match the fit"):
        krl.export(model, tmp_path / "rig.c", 0.02)


def test_only_an_earlier_export_is_replaced_unasked(tmp_path):
    model, own = krl.Model("pendulum"), tmp_path / "main.c"
    own.write_text("int main(void) { return 0; }")
    with pytest.raises(krl.KRLError, match="not an earlier export"):
        krl.export(model, own, 0.01)
    assert own.read_text().startswith("int main")
    krl.export(model, own, 0.01, force=True)
    krl.export(model, own, 0.02)
    assert "MAIN_DT 0.02" in own.read_text()
    for dt in (0.01, 0.02):
        krl.export(model, tmp_path / "rig.onnx", dt)
    assert {item.key: item.value for item in onnx.load(tmp_path / "rig.onnx").metadata_props}["dt"] == "0.02"


@pytest.mark.parametrize("ending", [".c", ".onnx", ".fmu"])
def test_an_edited_export_is_kept_unless_forced(tmp_path, ending):
    model, path = krl.Model("spring"), tmp_path / f"rig{ending}"
    krl.export(model, path, 0.01)
    krl.export(model, path, 0.02)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(krl.KRLError, match="has been edited since"):
        krl.export(model, path, 0.01)
    assert path.read_bytes() == content
    krl.export(model, path, 0.01, force=True)
    assert path.read_bytes() != content


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(krl.KRLError, match=r"pip install 'krl-dynamics\[onnx\]'"):
        krl.export(krl.Model("spring"), tmp_path / "rig.onnx", 0.01)


def test_what_cannot_be_exported_is_refused_by_name_and_writes_nothing(scrambled, tmp_path):
    model, broken = krl.Model("pendulum"), scrambled("pendulum", "force")
    huge = krl.Model(krl.System(rates={"x": "k"}, parameters={"k": 1e40}))
    broken.residual.force.biases[0][0] = torch.nan
    for message, arguments, options in [
        ("residual Linear: it is your own", (krl.Model("pendulum", torch.nn.Linear(3, 2)), "a.c", 0.01), {}),
        ("Cannot export a System", (model.system, "a.c", 0.01), {}),
        ("ends in .c, .onnx or .fmu", (model, "a.txt", 0.01), {}),
        ("no step of its own", (model, "a.c", None), {}),
        ("dt must be one finite number above zero", (model, "a.onnx", -1), {}),
        ("substeps must be a whole number", (model, "a.c", 0.01), {"substeps": 0}),
        ("An FMU is written in double precision", (model, "a.fmu", 0.01), {"precision": "single"}),
        ("Unknown precision 'half'", (model, "a.c", 0.01), {"precision": "half"}),
        ("Single precision cannot hold parameter 'k', 1e", (huge, "a.c", 0.01), {"precision": "single"}),
        ("'force.biases.0' are not finite", (broken, "a.c", 0.01), {}),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            krl.export(arguments[0], tmp_path / arguments[1], arguments[2], **options)
    assert not list(tmp_path.iterdir())


def test_the_command_exports_a_saved_model_and_keeps_an_earlier_file(scrambled, tmp_path, run_krl):
    model = scrambled("pendulum", "force")
    model.dt = 0.004
    krl.save(model, tmp_path / "model.krl")
    code, out, _ = run_krl("export", tmp_path / "model.krl", "--out", tmp_path / "rig.c", "--json")
    assert code == 0
    assert json.loads(out) | {"path": ""} == {
        "path": "",
        "signature": "rig_step(x, u, next)",
        "dt": 0.004,
        "state": ["q", "p"],
        "inputs": ["u"],
    }
    expected = krl.rollout(model, [1.0, 0.0], [0, 0.004], u=0.5, method="rk4").x[-1:]
    np.testing.assert_allclose(stepper(tmp_path / "rig.c")([[1.0, 0.0]], [[0.5]]), expected, rtol=1e-13)
    code, _, err = run_krl("export", "spring", "--dt", 0.1, "--out", tmp_path / "rig.c")
    assert code == 1 and "--force" in err
