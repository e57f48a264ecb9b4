"""The fixed-step methods, written once for any kind of vector: torch tensors, or NumPy arrays of graph nodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import depends_on
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.simulation.collocation import gauss

# The rate at a fraction of the step and a state.
Rate = Callable[[float, Any], Any]

# An implicit step is iterated until its relative change is at round-off, or is small and has stopped falling.
MAX_ITERATIONS = 100
SETTLED = 2e-16
STALLED = 1e-12
SCALE_FLOOR = 1e-3  # A component's change is measured against at least this share of the largest component.


@dataclass(frozen=True)
class RungeKutta:
    """A Butcher tableau. The rows of `a` are short for an explicit method, and full for an implicit one."""

    order: int
    a: tuple[tuple[float, ...], ...]
    b: tuple[float, ...]
    c: tuple[float, ...]

    @property
    def guesses(self) -> int:
        """How many rates `step` improves by iteration."""
        return len(self.a[0])

    def step(self, rate: Rate, x: Any, h: Any, guess: list[Any], momenta: Any) -> tuple[Any, list[Any]]:
        """The next state and a better guess. Repeat until the guess stops changing."""
        slopes: list[Any] = []
        for row, fraction in zip(self.a, self.c, strict=True):
            slopes.append(rate(fraction, x + _mix(row, guess or slopes) * h))
        return x + _mix(self.b, slopes) * h, slopes[: self.guesses]


@dataclass(frozen=True)
class Verlet:
    """Kick, drift, kick. The first kick is implicit only where a force depends on velocity."""

    order: int = 2
    c: tuple[float, ...] = (0.0, 0.5, 1.0)
    guesses: int = 1

    def step(self, rate: Rate, x: Any, h: Any, guess: list[Any], momenta: Any) -> tuple[Any, list[Any]]:
        """As `RungeKutta.step`; `momenta` is 0 for each coordinate, and 1 for each momentum and added state."""
        kick = rate(0.0, x + guess[0] * momenta * (h / 2)) * momenta
        x = x + kick * (h / 2)
        x = x + rate(0.5, x) * (1 - momenta) * h
        return x + rate(1.0, x) * momenta * (h / 2), [kick]


def _mix(weights: tuple[float, ...], slopes: list[Any]) -> Any:
    return sum(slope * weight for weight, slope in zip(weights, slopes, strict=True) if weight)


_G = math.sqrt(3) / 6
# The explicit tableaus are torchdiffeq's, whose rk4 is the 3/8 rule.
RK4 = RungeKutta(4, ((), (1 / 3,), (-1 / 3, 1), (1, -1, 1)), (1 / 8, 3 / 8, 3 / 8, 1 / 8), (0, 1 / 3, 2 / 3, 1))
FIXED: dict[str, RungeKutta | Verlet] = {
    "euler": RungeKutta(1, ((),), (1,), (0,)),
    "midpoint": RungeKutta(2, ((), (0.5,)), (0, 1), (0, 0.5)),
    "heun2": RungeKutta(2, ((), (1,)), (0.5, 0.5), (0, 1)),
    "heun3": RungeKutta(3, ((), (1 / 3,), (0, 2 / 3)), (0.25, 0, 0.75), (0, 1 / 3, 2 / 3)),
    "rk4": RK4,
    "verlet": Verlet(),
    "gauss2": RungeKutta(2, ((0.5,),), (1,), (0.5,)),
    "gauss4": RungeKutta(4, ((0.25, 0.25 - _G), (0.25 + _G, 0.25)), (0.5, 0.5), (0.5 - _G, 0.5 + _G)),
    "gauss16": RungeKutta(16, *gauss(8)),
}
SYMPLECTIC = ("verlet", "gauss2", "gauss4", "gauss16")
MULTISTEP = ("explicit_adams", "implicit_adams", "fixed_adams")
# Each adaptive method's default relative tolerance; low orders would crawl at a tight one.
ADAPTIVE = {
    "dopri5": 1e-9,
    "dopri8": 1e-10,
    "radau": 1e-9,
    "bosh3": 1e-7,
    "fehlberg2": 1e-7,
    "adaptive_heun": 1e-6,
    "scipy_solver": 1e-9,
}
METHODS = (*ADAPTIVE, *FIXED, *MULTISTEP)
COMPILED = ("dopri5", "dopri8", "radau", *FIXED)


def is_implicit(field: Field, method: str, coordinates: int) -> bool:
    """Whether a step of a method from `FIXED` has to be iterated on this field."""
    if method == "verlet":
        return depends_on(field.rates[coordinates:], field.x[coordinates:])
    return FIXED[method].guesses > 0


def check_separable(field: Field, coordinates: int) -> None:
    """Raise unless Verlet is symplectic on this field: the velocities must not depend on the coordinates."""
    if not coordinates or depends_on(field.rates[:coordinates], field.x[:coordinates]):
        raise KRLError(
            "Verlet needs a Hamiltonian that separates as T(p) + V(q), and this model's does not. "
            "Use method='gauss16' or 'gauss4', which are symplectic for any Hamiltonian."
        )
