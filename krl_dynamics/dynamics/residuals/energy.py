"""Learned energies. The gate multiplies the energy and not its force, so the motion stays Hamiltonian."""

from typing import TYPE_CHECKING

from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.dynamics.residuals.part import Motion
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations


class ConfigurationPart(NetworkPart):
    """A network that may see only the coordinates."""

    @staticmethod
    def usual(system: System) -> tuple[str, ...]:
        return system.coordinates

    allowed = usual


class Potential(ConfigurationPart):
    """V(q)."""

    @staticmethod
    def width(system: System) -> int:
        return 1

    def output_scale(self, motion: Motion) -> float:
        return motion.energy

    def energy(self, equations: "Equations") -> Node:
        (value,), gate = self.trace(equations)
        return gate * value


class Hamiltonian(Potential):
    """H(q, p)."""

    @staticmethod
    def usual(system: System) -> tuple[str, ...]:
        return (*system.coordinates, *system.momenta)

    allowed = usual
