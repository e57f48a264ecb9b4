"""Impacts in every target, against the closed form of a bouncing ball."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import krl_dynamics as krl

BALL = krl.System(
    coordinates=["h"],
    lagrangian="h_dot^2/2 - g*h",
    events=[{"when": "h", "direction": -1, "set": {"h_dot": "-e*h_dot"}}],
    parameters={"g": 10, "e": 0.5},
    start={"h": 1},
)
DT, STEPS = 0.01, 200  # It comes to rest after 3·√0.2 = 1.34 s.


def check(heights):
    """Heights after each step: exact through the first three bounces, and at rest in the end."""
    t, fall = DT * np.arange(1, STEPS + 1), 0.2**0.5
    impacts = fall * np.array([-1, 1, 2, 2.5, 2.75])
    early = t < impacts[-1]
    after = np.searchsorted(impacts, t[early])
    exact = 5 * (t[early] - impacts[after - 1]) * (impacts[after] - t[early])
    np.testing.assert_allclose(heights[early], exact, atol=1e-8)
    assert heights.min() > -1e-8 and np.abs(heights[-40:]).max() < 1e-8


def repeated(step):
    x, heights = np.array([1.0, 0.0]), []
    for _ in range(STEPS):
        x = step(x)
        heights.append(x[0])
    return np.array(heights)


@pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler")
def test_c(tmp_path):
    krl.export(krl.Model(BALL), tmp_path / "ball.c", DT)
    subprocess.run(["cc", "-shared", "-fPIC", "ball.c", "-o", "ball.so", "-lm"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "ball.so"))

    def step(x):
        library.ball_step(x.ctypes, None, x.ctypes)
        return x

    check(repeated(step))


def test_onnx(tmp_path):
    path = krl.export(krl.Model(BALL), tmp_path / "ball.onnx", DT).path
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    check(repeated(lambda x: session.run(None, {"x": x[None], "u": np.zeros((1, 0))})[0][0]))


@pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler")
def test_an_fmu_for_co_simulation_alone(tmp_path):
    fmpy, path = pytest.importorskip("fmpy"), str(krl.export(krl.Model(BALL), tmp_path / "ball.fmu", DT).path)
    check(fmpy.simulate_fmu(path, stop_time=DT * STEPS, output_interval=DT)["h"][1:])
    assert fmpy.read_model_description(path).modelExchange is None


def test_casadi_holds_them_in_a_step_and_leaves_them_out_only_when_told():
    pytest.importorskip("casadi")
    model = krl.Model(BALL)
    step = krl.to_casadi(model, DT)
    check(repeated(lambda x: step(x, []).full()[:, 0]))
    with pytest.raises(krl.KRLError, match=r"cannot hold event 1 \(when h\)"):
        krl.to_casadi(model)
    assert krl.to_casadi(model, events=False)([0, -1], []).elements() == [-1, -10]
    assert krl.to_casadi(model, 1.0, events=False)([0, -1], []).elements() == pytest.approx([-6, -11])


def test_a_linear_model_warns_that_it_leaves_them_out():
    pytest.importorskip("control")
    with pytest.warns(UserWarning, match=r"leaves out event 1 \(when h\)"):
        krl.state_space(krl.Model(BALL), [1, 0])
