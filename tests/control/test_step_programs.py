import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.control.step_programs import step_programs
from krl_dynamics.simulation.compiled.kernel import Kernel
from tests.control.rigs import HOLD, ROOM, heater, loop

SWING = krl.load_task("pendulum").replace(observations=["cos(q)", "sin(q)"], noise={"q": 0.005}, delay=1, steps=150)
WARM = krl.Task(
    0.2,
    "(x - r)^2 + 0.01*u_dot^2",
    {"u": (-2, 2)},
    rate_limits={"u": 3},
    measured=["w"],
    reference={"r": "where(t > 3, 1, 0)", "w": "sin(t)"},
    observations=["x"],
    noise={"x": 0.01},
    steps=50,
)


def tamper(k, reading):
    return {0: np.nan * reading, 20: np.nan * reading, 30: reading + 500}.get(k, reading)


@pytest.mark.parametrize(
    ("make", "model", "plant", "task", "reference"),
    [
        (krl.LQR, heater(), heater(K=90, load=-8), HOLD, {}),
        (krl.SwingUp, krl.Model("pendulum"), krl.Model("pendulum"), SWING, {}),
        (krl.LQR, krl.Model(ROOM.with_values({"lag": 0.3})), krl.Model(ROOM), WARM, {}),
        (krl.LQR, krl.Model(ROOM), krl.Model(ROOM), WARM.replace(delay=2), {"r": 0.4, "w": 0.1}),
        (
            krl.LQR,
            krl.Model("spring"),
            krl.Model("spring"),
            krl.Task(0.2, "q^2", actions={"u": [-1, 0, 1]}, steps=40),
            {},
        ),
    ],
)
def test_the_programs_give_what_step_does(make, model, plant, task, reference):
    controller, readings = make(model, task), []
    _, inputs, _ = loop(
        controller, plant, 1, lambda k, y: readings.append(tamper(k, y)) or readings[-1], reference=reference
    )
    programs = step_programs(controller)
    kernels, memory = [Kernel(programs.start), Kernel(programs.step)], programs.memory
    told = [reference.get(name, np.nan) for name in programs.references]
    for reading, expected in zip(readings, inputs, strict=True):
        kernel = kernels[bool(memory[0])]
        result = kernel(np.r_[memory, reading, told][None], kernel.pack({}))[0]
        memory, u = np.split(result, [len(memory)])
        assert u == pytest.approx(expected, abs=1e-9)
    assert memory[list(programs.estimates.values())] == pytest.approx(controller.observer.x)


def test_the_programs_hold_a_wild_measured_input_as_step_does():
    controller = krl.LQR(krl.Model(ROOM), krl.Task(0.2, "x^2", {"u": (-2, 2)}, measured=["w"]))
    programs = step_programs(controller)
    kernels, memory = [Kernel(programs.start), Kernel(programs.step)], programs.memory
    for w in (0.5, -999, np.nan, 0.3, 20, 20, 20, -1):
        kernel = kernels[bool(memory[0])]
        *memory, u = kernel(np.r_[memory, 0.1, w][None], kernel.pack({}))[0]
        assert [u] == pytest.approx(controller.step([0.1, w]), abs=1e-9)


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(krl.KRLError, match="tracks parameters"):
        step_programs(krl.LQR(heater(), HOLD, track=["K"]))
    with pytest.raises(krl.KRLError, match="limit for an export"):
        step_programs(krl.LQR(heater(theta=600), HOLD))
