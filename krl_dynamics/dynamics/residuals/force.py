"""Learned forces and rates, with no guarantee."""

from typing import TYPE_CHECKING

import numpy as np

from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.dynamics.residuals.part import ZERO, Motion, on_momenta
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations


class Force(NetworkPart):
    """A generalised force on each coordinate."""

    @staticmethod
    def width(system: System) -> int:
        return len(system.coordinates)

    def output_scale(self, motion: Motion) -> np.ndarray:
        return motion.rates[self.outputs : 2 * self.outputs]

    def flow(self, equations: "Equations") -> list[Node]:
        forces, gate = self.trace(equations)
        return on_momenta(equations.system, [gate * force for force in forces])


class Rates(NetworkPart):
    """An addition to the rate of each state but the lags and memories, which it can read."""

    @staticmethod
    def width(system: System) -> int:
        return system.essential or len(system.state)

    def output_scale(self, motion: Motion) -> np.ndarray:
        return motion.rates[: self.outputs]

    def flow(self, equations: "Equations") -> list[Node]:
        rates, gate = self.trace(equations)
        return [gate * rate for rate in rates] + [ZERO] * (len(equations.system.state) - self.outputs)
