"""Controllers in C, in closed loop and against `step`."""

import ctypes
import shutil
import subprocess

import krl_envs
import numpy as np
import pytest

import krl_dynamics as krl
from tests.control.rigs import balanced

pytestmark = pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler")

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wdouble-promotion", "-Werror"]
BALANCE = krl.load_task("cartpole").replace(
    dt=0.02, steps=400, observations=["x", "q"], noise={"x": 1e-3, "q": 2e-3}, start={"x": 0.3, "q": 0.15}
)


class InC:
    """An exported controller, compiled and reset."""

    def __init__(self, controller, folder, precision="double"):
        source = krl.export(controller, folder / "loop.c", precision=precision).path
        subprocess.run(["cc", *STRICT, "-shared", "-fPIC", source, "-o", folder / "loop.so", "-lm"], check=True)
        self.library, self.type = ctypes.CDLL(str(folder / "loop.so")), "d" if precision == "double" else "f"
        self.state = ctypes.create_string_buffer(b"\xff" * 100_000)
        self.library.loop_reset(self.state)

    def step(self, *arrays):
        given, u = [None if a is None else np.array(a, self.type).ctypes for a in arrays], np.zeros(1, self.type)
        self.library.loop_step(self.state, *given, u.ctypes)
        return u


def closed_loop(exported, plant, task):
    """The readings and the inputs of an episode."""
    env, readings, inputs = krl_envs.ModelEnv(plant, task), [], []
    reading = env.reset(seed=0)[0]
    for _ in range(task.steps):
        readings.append(reading)
        inputs.append(exported.step(reading))
        reading = env.step(env.action_for(inputs[-1]))[0]
    return np.array(readings), np.array(inputs)


@pytest.fixture(scope="module")
def hybrid(scrambled):
    return krl.LQR(scrambled("cartpole", "dissipative", (3,), size=0.05), BALANCE)


def test_a_residual_and_its_slopes_are_exported(hybrid, tmp_path):
    readings, inputs = closed_loop(InC(hybrid, tmp_path), hybrid.model, BALANCE)
    hybrid.reset()
    np.testing.assert_allclose(inputs, [hybrid.step(reading) for reading in readings], rtol=0, atol=1e-9)


def test_it_balances_a_cart_pole_from_angle_and_position_and_matches_step(tmp_path):
    balancer = krl.LQR(krl.Model("cartpole"), BALANCE)
    exported = InC(balancer, tmp_path)
    readings, inputs = closed_loop(exported, balancer.model, BALANCE)
    assert balanced(readings[:, 1], BALANCE.dt)
    balancer.reset()
    np.testing.assert_allclose(inputs, [balancer.step(reading) for reading in readings], rtol=0, atol=1e-9)
    exported.library.loop_estimate(exported.state, (x := np.zeros(4)).ctypes)
    np.testing.assert_allclose(x, balancer.observer.x, atol=1e-9)
    exported.library.loop_reset(exported.state)
    assert exported.step(readings[0]) == inputs[0]
    assert all(abs(exported.step(bad)) <= 10 for bad in ([np.nan, np.nan], [np.inf, 0], [1e300, -1e300]))


@pytest.mark.parametrize("noise", [1e-3, 1e-6])
def test_single_precision_balances_a_plant_that_differs_from_its_model(tmp_path, noise):
    task, model = BALANCE.replace(steps=1500, noise={"x": noise, "q": noise}), krl.Model("cartpole")
    plant = krl.Model(model.system.with_values({"M": 1.2}).replace(forces={"x": "u + 0.5"}))
    lqr = krl.LQR(model, task)
    single, double = (closed_loop(each, plant, task)[0] for each in (InC(lqr, tmp_path, "single"), lqr))
    # Rounding disturbs the loop less than a sensor that is good to a millimetre would.
    assert balanced(single[:, 1], task.dt) and np.abs(single - double).max() < 1e-3


@pytest.mark.skipif(shutil.which("arm-none-eabi-gcc") is None, reason="there is no compiler for Arm")
def test_it_compiles_for_a_cortex_m4_with_no_doubles_and_no_allocation(hybrid, tmp_path):
    krl.export(hybrid, tmp_path / "loop.c", precision="single")
    processor = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
    subprocess.run(["arm-none-eabi-gcc", *processor, *STRICT, "-c", "loop.c"], cwd=tmp_path, check=True)
    needed = subprocess.run(["arm-none-eabi-nm", "-uj", "loop.o"], cwd=tmp_path, capture_output=True, text=True).stdout
    libm = {f"{name}f" for name in ("sin", "cos", "tanh", "exp", "log", "sqrt", "floor", "pow")}
    assert {"sinf"} <= set(needed.split()) <= libm


def test_references_dead_time_and_a_sensor_match_step(heater, tmp_path):
    task = krl.Task(0.25, "(T - r)^2 + 0.01*u_dot^2", {"u": (0, 40)}, reference={"r": "30 + t"}, observations=["T"])
    controller, rng = krl.LQR(heater, task, noise=0.05), np.random.default_rng(0)
    exported = InC(controller, tmp_path)
    for k in range(60):
        reading, wanted = [25 + k / 4 + rng.normal(0, 0.05)], [None, [np.nan], [45.0]][k // 20]
        expected = controller.step(reading, reference={"r": 45.0} if k >= 40 else None)
        np.testing.assert_allclose(exported.step(reading, wanted), expected, atol=1e-9)


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    model = krl.Model("spring")
    for message, controller, name, options in [
        (r"Cannot export MPC.*krl\.to_casadi", krl.MPC(model, "spring"), "a.c", {}),
        ("only as C", krl.LQR(model, "spring"), "a.fmu", {}),
        ("keeps its task's period", krl.LQR(model, "spring"), "a.c", {"dt": 7}),
        ("tracks parameters", krl.LQR(model, "spring", track=["k"]), "a.c", {}),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            krl.export(controller, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_command_writes_a_controller_that_refuses_fast_math(tmp_path, run_krl):
    code, out, _ = run_krl("export", "spring", "--task", "spring", "--out", tmp_path / "loop.c")
    assert code == 0 and "loop_step(state, reading, reference, u)" in out
    compiled = subprocess.run(["cc", "-ffast-math", "-fsyntax-only", tmp_path / "loop.c"], capture_output=True)
    assert b"without -ffast-math" in compiled.stderr
    code, _, err = run_krl("export", "spring", "--controller", "lqr", "--out", tmp_path / "other.c")
    assert code == 1 and "Add --task" in err
