"""The protocol of a residual's parts: their weights, their nodes, their scaling and their priors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from krl_dynamics.base.graph import Node, constant
from krl_dynamics.physics.expansion import Learned
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

ZERO = constant(0)


@dataclass(frozen=True)
class Group:
    """An array of weights that a fit adjusts, and its normal prior."""

    name: str  # Its key in the residual's `state_dict`.
    width: float = math.inf  # The prior's first standard deviation.
    pooled: int | None = None  # The axis along which weights share a width that the data set, if they do.
    amplitude: bool = False  # Whether the part's effect is proportional to these weights.
    first_floor: float = -math.inf  # A lower bound during the first iterations.
    floor: float = -math.inf


@dataclass(frozen=True, eq=False)
class Motion:
    """The motion that a residual is about to be fitted to."""

    values: Callable[[Sequence[Node]], np.ndarray]  # Nodes along it, shape (samples, nodes).
    rates: np.ndarray  # (state,) the size that the residual is expected to have in each rate
    energy: float  # Likewise in the energy.
    velocities: np.ndarray  # (coordinate,) their typical size
    interval: float  # Between samples [s].


@dataclass(frozen=True)
class Part:
    """One piece of a residual. Equal parts give equal equations, so a part holds no weights itself."""

    name: str

    def attach(self, residual: nn.Module, system: System, seed: int, own: nn.Module | None) -> None:
        """Register the weights, such that the part starts with no effect."""
        raise NotImplementedError

    def functions(self, system: System) -> Learned:
        """What it adds to some of the system's functions, wherever they are used."""
        return {}

    def reshape(self, equations: "Equations") -> None:
        """Change `equations.mechanics`, before any energy is added to it."""

    def energy(self, equations: "Equations") -> Node:
        """What it adds to the Hamiltonian. Only `equations.mechanics` is ready yet."""
        return ZERO

    def flow(self, equations: "Equations") -> list[Node]:
        """What else it adds to each state's rate. The velocities and the formula's forces are ready."""
        return [ZERO] * len(equations.system.state)

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        """Set the scales and limits that suit a motion, before a fit."""

    def groups(self) -> list[Group]:
        """The weights that a fit adjusts."""
        raise NotImplementedError


def on_momenta(system: System, forces: Sequence[Node]) -> list[Node]:
    """Generalised forces as rates of the whole state."""
    return [*[ZERO] * len(forces), *forces, *[ZERO] * len(system.added)]
