"""The exported controller on a cart-pole: how closely it follows Python, how long a step takes, and how large it is."""

import ctypes
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import krl_envs
import numpy as np

import krl_dynamics as krl
from experiments.markdown import table
from experiments.registry import Row

TITLE = "The controller in C"
TIMED = True
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-Os", "-std=c99"]

# Replays some readings, so that the time is that of C alone.
_DRIVER = """
#include "loop.c"
void replay(int repeats, int count, const REAL *readings, REAL *u) {
    loop_state state;
    while (repeats--) {
        loop_reset(&state);
        for (int k = 0; k < count; k++) loop_step(&state, readings + k * LOOP_READINGS, u + k);
    }
}
int state_bytes(void) { return sizeof(loop_state); }
"""


def jobs(quick: bool) -> list[Row]:
    kinds = [(name, precision) for name in ("LQR", "SwingUp") for precision in ("double", "single")]
    return [{"controller": name, "precision": precision} for name, precision in kinds[: 1 if quick else None]]


def run(job: Row, quick: bool) -> Row:
    model, steps = krl.Model("cartpole"), 50 if quick else 1_000
    task = krl.load_task("cartpole").replace(
        dt=0.02, steps=steps, observations=["x", "q"], noise={"x": 1e-3, "q": 2e-3}
    )
    task = task.replace(start={"q": [-0.15, 0.15]}) if job["controller"] == "LQR" else task
    controller, real = (
        getattr(krl, job["controller"])(model, task),
        "double" if job["precision"] == "double" else "float",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        krl.export(controller, folder / "loop.c", precision=job["precision"])
        (folder / "driver.c").write_text(_DRIVER, encoding="ascii")
        command = ["cc", "-O2", "-shared", "-fPIC", f"-DREAL={real}", "driver.c", "-o", "driver.so", "-lm"]
        subprocess.run(command, cwd=folder, check=True)
        library, sizes = ctypes.CDLL(str(folder / "driver.so")), _on_cortex(folder)

    state, u = ctypes.create_string_buffer(library.state_bytes()), np.zeros(1, "d" if real == "double" else "f")
    env, readings, gaps, spent = krl_envs.ModelEnv(model, task), [], [], 0.0
    reading = env.reset(seed=0)[0]
    library.loop_reset(state)
    for _ in range(steps):  # C closes the loop, and Python sees the same readings.
        readings.append(reading.astype(u.dtype))
        library.loop_step(state, readings[-1].ctypes, u.ctypes)
        started = time.thread_time()
        gaps.append(abs(controller.step(readings[-1]) - u).item())
        spent += time.thread_time() - started
        reading, _, fell, _, _ = env.step(env.action_for(u))
        if fell:
            break
    angles, replayed, repeats = np.array(readings)[-len(readings) // 4 :, 1], np.array(readings), 1 if quick else 200
    started = time.thread_time()
    library.replay(repeats, len(replayed), replayed.ctypes, np.zeros(len(replayed), u.dtype).ctypes)
    return {
        "microseconds": 1e6 * (time.thread_time() - started) / repeats / len(replayed),
        "python_microseconds": 1e6 * spent / len(replayed),
        "difference": max(gaps),
        "angle": float(np.abs(np.angle(np.exp(1j * angles))).max()),
        "state_bytes": len(state),
        **sizes,
    }


def _on_cortex(folder: Path) -> Row:
    """The bytes of code and constants, and of the deepest stack frame, leaving out libm."""
    if shutil.which("arm-none-eabi-gcc") is None:
        return {"flash_bytes": None, "stack_bytes": None}
    subprocess.run(["arm-none-eabi-gcc", *CORTEX_M4, "-fstack-usage", "-c", "loop.c"], cwd=folder, check=True)
    printed = subprocess.run(["arm-none-eabi-size", "loop.o"], cwd=folder, check=True, capture_output=True, text=True)
    frames = [int(line.split("\t")[1]) for line in (folder / "loop.su").read_text(encoding="ascii").splitlines()]
    return {"flash_bytes": int(printed.stdout.splitlines()[1].split()[0]), "stack_bytes": max(frames)}


def render(rows: list[Row]) -> str:
    columns = {
        "controller": "controller",
        "precision": "precision",
        "angle": "largest angle in the last quarter [rad]",
        "difference": "largest difference from Python [N]",
        "microseconds": "step in C [µs]",
        "python_microseconds": "step in Python [µs]",
        "flash_bytes": "code on a Cortex-M4 [bytes]",
        "stack_bytes": "stack there [bytes]",
        "state_bytes": "state [bytes]",
    }
    return (
        "The C file controls a simulated cart-pole for 20 s at 50 Hz, from noisy readings of position and angle alone. "
        "`LQR` starts near the top, and `SwingUp` hanging down. Python's `step` gets the same readings, and the force "
        "is within ±10 N. Processor times are with `cc -O2`. Sizes are from `arm-none-eabi-gcc -Os`, and leave "
        "out the C library; the code has not been run on that processor.\n\n"
        + table(list(columns.values()), [[row[key] for key in columns] for row in rows])
    )
