"""Rigs drawn at random: a textbook plant in any units, up to three effects that its formula lacks, and a way to log it.

The true plant is integrated in units of its own time constant, by the midpoint rule.
"""

from dataclasses import dataclass

import numpy as np
import scipy.signal

import krl_dynamics as krl

WARMUP = 40
MECHANICAL, THERMAL = ("spring", "servo", "swing"), ("one lag", "two lags")
EFFECTS = ("dead time", "sensor lag", "input lag", "offset", "saturation", "dead zone", "square", "stiffening")


@dataclass(frozen=True)
class RandomRig:
    """Times are in the plant's time constants, unless they are marked [s]."""

    plant: str
    lacks: tuple[str, ...]
    drive: str
    feedback: bool
    gusts: float  # The strength of a random force.
    noise: float
    samples: int
    dt: float
    times: tuple[float, float, float]  # The dead time, and the lags of the sensor and of the input.
    damping: float
    second: float  # One time constant [s].
    unit: float  # Of the output.
    guesses: tuple[float, ...]  # The factors by which the formula's parameters start wrong.

    @classmethod
    def draw(cls, seed: int) -> "RandomRig":
        g = np.random.default_rng(seed)
        plant = str(g.choice(MECHANICAL + THERMAL))
        pool = EFFECTS + (("dry friction", "drag") if plant in MECHANICAL else ("hidden mass",))
        return cls(
            plant,
            tuple(sorted(map(str, g.choice(pool, g.choice([0, 1, 1, 2, 2, 3]), replace=False)))),
            drive=str(g.choice(["steps", "two levels", "band"])),
            feedback=plant == "servo" or bool(g.random() < 0.2),
            gusts=float(g.choice([0, 0, 0.03, 0.15])),
            noise=float(g.choice([0.0015, 0.01, 0.03])),
            samples=int(g.choice([250, 600, 1500])),
            dt=1 / g.choice([3, 8, 20]),
            times=tuple(g.uniform(0.15, [0.8, 0.6, 0.6])),
            damping=g.uniform(0.15, 0.9),
            second=10 ** g.uniform(-2, 2),
            unit=1.0 if plant == "swing" else 10 ** g.uniform(-2, 2),
            guesses=tuple(2 ** g.uniform(-1, 1, 3)),
        )

    @property
    def system(self) -> krl.System:
        (a, b, c), s = self.guesses, self.second
        if self.plant in THERMAL:
            rates, parameters = {"q": "(K*u - q)/tau"}, {"K": a * self.unit, "tau": b * s}
            if self.plant == "two lags":
                rates, parameters["tau2"] = {"q": "(v - q)/tau", "v": "(K*u - v)/tau2"}, c * 0.45 * s
            return krl.System(inputs=["u"], rates=rates, parameters=parameters)
        potential = {"spring": " + k*q**2/2", "swing": " + k*(1 - cos(q))", "servo": ""}[self.plant]
        return krl.System(
            coordinates=["q"],
            momenta=["p"],
            inputs=["u"],
            angles=["q"] * (self.plant == "swing"),
            hamiltonian="p**2/2" + potential,
            forces={"q": "b*u - c*q_dot"},
            parameters={"b": a * self.unit / s**2, "c": b * self.damping / s} | ({"k": c / s**2} if potential else {}),
        )

    def rate(self, x: np.ndarray, u: float, gust: np.ndarray) -> np.ndarray:
        """The rates of the output, a second state, the lagged input, the lagged output and a hidden mass."""
        (q, v, lagged, read, hidden), has = x, {name: name in self.lacks for name in (*self.lacks, *EFFECTS)}
        u = np.clip(u, -0.6, 0.6) if has["saturation"] else u
        u -= has["dead zone"] * np.clip(u, -0.2, 0.2)
        u += has["square"] * 0.3 * u * u
        push = (lagged if has["input lag"] else u) + gust
        if self.plant in MECHANICAL:
            spring = {"spring": q, "swing": np.sin(q), "servo": 0}[self.plant] + has["stiffening"] * 0.3 * q**3
            friction = has.get("dry friction", 0) * 0.15 * np.tanh(v / 0.03) + has.get("drag", 0) * 0.4 * v * abs(v)
            own = v, push - self.damping * v - spring - friction
        else:
            loss = q + has["stiffening"] * 0.6 * q * abs(q) + has.get("hidden mass", 0) * 1.2 * (q - hidden)
            own = (push - loss, 0 * v) if self.plant == "one lag" else (v - loss, (push - v) / 0.45)
        return np.array([*own, (u - lagged) / self.times[2], (q - read) / self.times[1], (q - hidden) / 3])

    def record(self, seed: int, samples: int, amplitude: float = 1.0) -> tuple[krl.Run, float]:
        """A log, and the RMSE on it of the true model, which knows the state after the warm-up but not the gusts."""
        g, parts = np.random.default_rng(seed), int(np.ceil(self.dt / 0.03))
        u, h = amplitude * self._reference(g, samples), self.dt / parts
        late = round(self.times[0] / h) * ("dead time" in self.lacks)
        errors, gusts = g.normal(size=(2, samples)) * [[self.noise], [self.gusts / self.dt**0.5]]
        x, y = np.zeros((5, 2)), np.zeros((samples, 2))  # The rig, and beside it the true model.
        for i in range(samples):
            x[:, 1] = x[:, int(i > WARMUP)]
            y[i] = x[3 if "sensor lag" in self.lacks else 0] + [errors[i], 0]
            if self.feedback:
                u[i] = (0.5 * self.damping if self.plant in MECHANICAL else 1.2) * (u[i] - y[i, 0]) + (
                    0.5 * u[i] * (self.plant != "servo")
                )
            for part in range(parts):
                acting = u[max((i * parts + part - late) // parts, 0)], np.array([gusts[i], 0])
                x = x + h * self.rate(x + h / 2 * self.rate(x, *acting), *acting)
        read = self.unit * (y[:, 0] + 0.5 * ("offset" in self.lacks))
        floor = self.unit * np.sqrt(np.mean(np.diff(y[WARMUP:]) ** 2))
        return krl.Run(self.second * self.dt * np.arange(samples), {"u": u, "q": read}), float(floor)

    def _reference(self, g: np.random.Generator, samples: int) -> np.ndarray:
        if self.drive == "band":
            u = scipy.signal.lfilter(*scipy.signal.butter(2, self.dt / 2), g.normal(size=samples + 300))[300:]
            u *= 0.6 / u.std()
        else:
            levels = g.uniform(-1, 1, samples) if self.drive == "steps" else g.choice([-0.8, 0.8], samples)
            u = levels.repeat(np.ceil(g.uniform(0.6, 6, samples) / self.dt).astype(int))[:samples]
        return u * (0.5 if self.plant == "swing" else 1)
