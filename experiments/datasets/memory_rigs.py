"""Simulated rigs with a memory that their formula lacks, and a pendulum under feedback."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import krl_dynamics as krl
from experiments.datasets import rigs
from experiments.datasets.rigs import Rig

_SPRING = rigs.spring({}, noise=0.005)


def _spring(rate: Callable, states: int, seen: int = 0, delay: float = 0.0) -> Rig:
    return replace(_SPRING, rate=rate, start=lambda generator: np.zeros(states), seen={"q": seen}, delay=delay)


def _force(x: np.ndarray, u: float) -> float:
    return 1.5 * u - 4 * x[0] - 0.5 * x[1]


_HEATER = krl.System(name="heater", inputs=["u"], rates={"T": "b*u - a*T"}, parameters={"a": 0.2, "b": 1.0})
FAMILIES = {
    "dead time": _spring(_SPRING.rate, 2, delay=0.17),
    "sensor lag": _spring(lambda x, u: [x[1], _force(x, u), (x[0] - x[2]) / 0.25], 3, seen=2),
    "input lag": _spring(lambda x, u: [x[1], _force(x, x[2]) - x[0] ** 3, (u - x[2]) / 0.3], 3),
    "hysteresis": _spring(lambda x, u: [x[1], _force(x, u) - 0.6 * x[2], (x[1] - abs(x[1]) * x[2]) / 0.15], 3),
    "hidden mass": Rig(
        _HEATER,
        {"a": 0.1, "b": 0.8},
        lambda x, u: [0.8 * u - 0.1 * x[0] + 0.3 * (x[1] - x[0]), (x[0] - x[1]) / 8],
        lambda generator: np.zeros(2),
        0.5,
        0.02,
        rigs.steps(0, 2, 25),
        seen={"T": 0},
    ),
}


def closed_loop_system(upright: bool) -> tuple[krl.System, dict[str, float]]:
    """The exact formula with rough values, and the true ones."""
    truth = {"k": -10.0 if upright else 10.0, "c": 0.6, "b": 4.0}
    fields = {"coordinates": ["q"], "momenta": ["p"], "inputs": ["u"], "hamiltonian": "p**2/2 + k*(1 - cos(q))"}
    rough = {"k": 0.7 * truth["k"], "c": 0.3, "b": 6.0}
    return krl.System(**fields, forces={"q": "b*u - c*q_dot"}, parameters=rough), truth


def closed_loop_log(seed: int, upright: bool, samples: int = 1500) -> krl.Run:
    """A PD controller follows steps at 50 Hz, against a random force of 0.8 per √s and a sensor's noise of 0.003."""
    generator, truth, dt, parts = np.random.default_rng(seed), closed_loop_system(upright)[1], 0.02, 8
    targets = rigs.steps(-0.3, 0.3, 75)(generator, samples)
    angle, speed, h, y, u = 0.0, 0.0, dt / parts, np.zeros(samples), np.zeros(samples)
    for i, pushes in enumerate(0.8 * h**0.5 * generator.normal(size=(samples, parts))):
        y[i] = angle + 0.003 * generator.normal()
        u[i] = 9 * (targets[i] - y[i]) - (y[i] - y[max(i - 1, 0)]) / dt
        for push in pushes:
            angle += h / 2 * speed
            speed += h * (truth["b"] * u[i] - truth["k"] * np.sin(angle) - truth["c"] * speed) + push
            angle += h / 2 * speed
    return krl.Run(dt * np.arange(samples), {"q": y, "u": u})
