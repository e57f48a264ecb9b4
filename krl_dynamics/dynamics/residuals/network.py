"""What the parts that hold a network share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from krl_dynamics.base.graph import Node, constant
from krl_dynamics.base.graph.node import make, pack
from krl_dynamics.dynamics.residuals.fading import ELLIPSOIDS, Gate, trace_gate
from krl_dynamics.dynamics.residuals.part import Group, Motion, Part
from krl_dynamics.physics.system import System
from krl_dynamics.residual.network import Network, trace_network

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

HIDDEN_WIDTH, OUTPUT_WIDTH = 1.0, 3.0  # The first priors, for standardised inputs and outputs.


@dataclass(frozen=True)
class NetworkPart(Part):
    """A network of some formulas. A subclass says what it may see, and what its outputs mean."""

    features: tuple[str, ...]
    outputs: int
    hidden: tuple[int, ...] | None  # None for the user's own module.
    fading: bool

    @staticmethod
    def usual(system: System) -> tuple[str, ...]:
        """What it sees by default."""
        return (*motion_names(system), *system.inputs)

    @staticmethod
    def allowed(system: System) -> tuple[str, ...]:
        """What it may see without breaking its guarantee."""
        return anything(system)

    @staticmethod
    def width(system: System) -> int:
        """How many outputs it has."""
        raise NotImplementedError

    def output_scale(self, motion: Motion) -> np.ndarray | float:
        """The typical size of those outputs."""
        raise NotImplementedError

    def attach(self, residual: nn.Module, system: System, seed: int, own: nn.Module | None) -> None:
        network = own if self.hidden is None else Network(len(self.features), self.outputs, self.hidden, seed)
        residual.add_module(self.name, network)
        if self.fading:
            residual.add_module(f"{self.name}_gate", Gate(len(self.features)))

    def trace(self, equations: "Equations") -> tuple[list[Node], Node]:
        """The outputs and the gate. The features and the gate are noted in the equations."""
        features = equations.mechanics.evaluate_all(list(map(equations.system.parse, self.features)), equations.moving)
        outputs, gate = self.applied(features)
        equations.features[self.name], equations.gates[self.name] = features, gate
        return outputs, gate

    def applied(self, features: Sequence[Node]) -> tuple[list[Node], Node]:
        """The outputs and the gate for any features."""
        gate = trace_gate(features, f"{self.name}_gate.") if self.fading else constant(1)
        if self.hidden is None:
            return make("module", (pack(features),), (self.name, self.outputs), self.outputs).items(), gate
        return trace_network(features, self.hidden, self.outputs, f"{self.name}."), gate

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        self.scale_to(residual, motion.values(equations.features[self.name]), self.output_scale(motion))

    def scale_to(
        self, residual: nn.Module, features: np.ndarray, size: np.ndarray | float, clusters: int = ELLIPSOIDS
    ) -> None:
        """Suit the network and its gate to rows of features, and to outputs of some size."""
        network, gate = residual.get_submodule(self.name), getattr(residual, f"{self.name}_gate", None)
        if isinstance(network, Network) and self.hidden is not None:
            network.scale_to(features, size)
        if gate is not None:
            gate.cover(features, clusters)

    def groups(self) -> list[Group]:
        """Each input has a width of its own, so that one which explains nothing is pruned; so has each output."""
        last, groups = len(self.hidden or ()), []
        for layer in range(0 if self.hidden is None else last + 1):
            width, pooled = (OUTPUT_WIDTH, 1) if layer == last else (HIDDEN_WIDTH, None if layer else 0)
            groups.append(Group(f"{self.name}.matrices.{layer}", width, pooled, layer == last))
            groups.append(Group(f"{self.name}.biases.{layer}", width, None, layer == last))
        return groups


def motion_names(system: System) -> tuple[str, ...]:
    """The coordinates, velocities and added states, or the states of a rates system."""
    return (*system.coordinates, *system.velocities, *system.rates)


def anything(system: System) -> tuple[str, ...]:
    """All that a force may depend on."""
    return ("t", *system.state, *system.velocities, *system.inputs, *system.parameters)
