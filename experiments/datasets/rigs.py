"""Simulated rigs whose true equations are known, integrated by SciPy and measured with noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import scipy.signal
from scipy.integrate import odeint

import krl_dynamics as krl

# Forces on a pendulum or a spring, for a coefficient of one. Dry friction is rounded over a thousandth of the speed.
FORCES: dict[str, Callable] = {
    "viscous": lambda q, v: -v,
    "dry": lambda q, v: -np.tanh(v / 0.003),
    "quadratic": lambda q, v: -v * np.abs(v),
    "cubic spring": lambda q, v: -(q**3),
    "Stribeck": lambda q, v: -np.tanh(v / 0.02) * (1 + np.exp(-((v / 0.7) ** 2))),
    "one-sided stop": lambda q, v: -np.maximum(q - 0.3, 0),
    "cogging": lambda q, v: -np.sin(7 * q),
}
PENDULUM = {"coordinates": ["q"], "momenta": ["p"], "angles": ["q"], "hamiltonian": "p**2/2 + k*(1 - cos(q))"}
SPRING = {"coordinates": ["q"], "momenta": ["p"], "inputs": ["u"], "hamiltonian": "p**2/2 + k*q**2/2"}


@dataclass(frozen=True)
class Rig:
    """A system for the user to fit, the truth, and a way to record it."""

    system: krl.System
    truth: Mapping[str, float]  # The true values of the system's parameters.
    rate: Callable  # The true (x, u) -> x'.
    start: Callable  # From a generator to a state.
    dt: float
    noise: float
    drive: Callable | None = None  # From a generator and a count to the input's samples, which are held.
    memory: float = 0.0  # The correlation of successive errors of the sensor.
    gusts: float = 0.0  # The size of a random force that nobody records, drawn anew at each sample.
    seen: Mapping[str, int] = field(default_factory=lambda: {"q": 0})
    delay: float = 0.0  # The input's dead time [s].

    def record(self, seed: int, samples: int) -> krl.Run:
        generator, t = np.random.default_rng(seed), self.dt * np.arange(samples)
        x = [np.array(self.start(generator), dtype=float)]
        u = np.zeros(samples) if self.drive is None else self.drive(generator, samples)
        pushes = u + self.gusts * generator.normal(size=samples)
        changes = np.flatnonzero(np.diff(pushes[:-1])) + 1
        edges = np.r_[0, np.minimum(t[changes] + self.delay, t[-1]), t[-1]]
        state = x[0]
        for (begin, end), push in zip(pairwise(edges), pushes[np.r_[0, changes]], strict=True):
            arguments = {"args": (push,), "rtol": 1e-8, "atol": 1e-9, "mxstep": 5000}
            times = np.r_[begin, t[(t > begin) & (t <= end)], end]
            *between, state = odeint(lambda x, _, u: self.rate(x, u), state, times, **arguments)[1:]
            x += between
        channels = {} if self.drive is None else {"u": u}
        for name, index in self.seen.items():
            errors = scipy.signal.lfilter(
                [(1 - self.memory**2) ** 0.5], [1, -self.memory], generator.normal(size=samples)
            )
            channels[name] = np.array(x)[:, index] + self.noise * errors
        return krl.Run(t, channels)


def pendulum(forces: Mapping[str, float], viscous: float | None = None, **options: float) -> Rig:
    """A free swing from 1.7 to 2.1 rad at 25 Hz. Its formula is frictionless, or has the `viscous` friction."""
    fields = (
        {"forces": {"q": "-c*q_dot"}, "parameters": {"k": 8.0, "c": 0.1}} if viscous else {"parameters": {"k": 8.0}}
    )

    def rate(x: np.ndarray, u: float) -> list[float]:
        return [x[1], u - 9.81 * np.sin(x[0]) - (viscous or 0) * x[1] + _sum(forces, x)]

    system, truth = krl.System(name="pendulum", **PENDULUM, **fields), {"k": 9.81} | ({"c": viscous} if viscous else {})
    return Rig(system, truth, rate, lambda g: [g.uniform(1.7, 2.1), 0], **{"dt": 0.04, "noise": 0.01, **options})


def spring(forces: Mapping[str, float], viscous: float = 0.5, **options: float) -> Rig:
    """A spring under random steps of force, at 20 Hz. Its formula has viscous friction unless that is zero."""
    force, parameters = ("b*u - c*q_dot", {"c": 0.3}) if viscous else ("b*u", {})
    system = krl.System(name="spring", **SPRING, forces={"q": force}, parameters={"k": 3.0, "b": 1.0, **parameters})

    def rate(x: np.ndarray, u: float) -> list[float]:
        return [x[1], 1.5 * u - 4 * x[0] - viscous * x[1] + _sum(forces, x)]

    truth, options = {"k": 4.0, "c": viscous, "b": 1.5}, {"dt": 0.05, "noise": 0.02, **options}
    return Rig(system, truth, rate, lambda g: g.normal(0, 0.3, 2), drive=steps(-2, 2, 12), **options)


def motor() -> Rig:
    """A DC motor whose formula lacks the fan on its shaft. Speed and current are measured."""
    rates = {"w": "kt*i - c*w", "i": "5*(u - r*i - w)"}
    system = krl.System(name="motor", inputs=["u"], rates=rates, parameters={"kt": 2.0, "c": 0.2, "r": 1.0})

    def rate(x: np.ndarray, u: float) -> list[float]:
        return [3 * x[1] - 0.3 * x[0] - 0.25 * x[0] * abs(x[0]), 5 * (u - 1.2 * x[1] - x[0])]

    truth = {"kt": 3.0, "c": 0.3, "r": 1.2}
    return Rig(system, truth, rate, lambda g: [0, 0], 0.05, 0.02, steps(-4, 4, 25), seen={"w": 0, "i": 1})


def _sum(forces: Mapping[str, float], x: np.ndarray) -> float:
    return sum(size * FORCES[name](*x) for name, size in forces.items())


def steps(low: float, high: float, every: int) -> Callable:
    """A drive that takes a new random level every so many samples."""
    return lambda generator, count: generator.uniform(low, high, count // every + 1).repeat(every)[:count]
