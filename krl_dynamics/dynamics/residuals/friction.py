"""Learned friction in one joint. Its weights grow with the number of joints, and it never adds energy."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import nn

from krl_dynamics.base.graph import Node, Weight, apply
from krl_dynamics.base.graph.node import less, stored, where
from krl_dynamics.dynamics.residuals.damping import FIRST_GAIN
from krl_dynamics.dynamics.residuals.network import OUTPUT_WIDTH, NetworkPart
from krl_dynamics.dynamics.residuals.part import ZERO, Group, Motion
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

CREEP = 0.05  # The share of the joint's typical speed over which the dry part turns round.


@dataclass(frozen=True)
class Friction(NetworkPart):
    """−F·(g₁·s + g₂·tanh(s/CREEP))·(1 + z)², with s = q_dot/V. The network gives z, and F and V carry the units."""

    joint: int

    def output_scale(self, motion: Motion) -> float:
        return 1.0

    def attach(self, residual: nn.Module, system: System, seed: int, own: nn.Module | None) -> None:
        super().attach(residual, system, seed, own)
        residual.register_parameter(f"{self.name}_gain", nn.Parameter(torch.zeros(2, dtype=torch.float64)))
        residual.register_buffer(f"{self.name}_scale", torch.ones(2, dtype=torch.float64))

    def flow(self, equations: "Equations") -> list[Node]:
        (z,), gate = self.trace(equations)
        # Unlike abs, this has a slope at its start of zero.
        viscous, dry = (where(less(g, 0), -g, g) for g in stored(Weight(f"{self.name}_gain", (2,))).items())
        force, speed = stored(Weight(f"{self.name}_scale", (2,))).items()
        s, rates = equations.velocities[self.joint] / speed, [ZERO] * len(equations.system.state)
        law = viscous * s + dry * apply("tanh", s / CREEP)
        rates[len(equations.velocities) + self.joint] = -force * gate * law * (1 + z) ** 2
        return rates

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        super().scale(residual, equations, motion)
        sizes = [motion.rates[len(motion.velocities) + self.joint], motion.velocities[self.joint]]
        residual.get_buffer(f"{self.name}_scale").copy_(torch.tensor(sizes, dtype=torch.float64))
        residual.get_parameter(f"{self.name}_gain").data.fill_(FIRST_GAIN)

    def groups(self) -> list[Group]:
        shape = [replace(group, amplitude=False) for group in super().groups()]
        return [*shape, Group(f"{self.name}_gain", OUTPUT_WIDTH, amplitude=True, first_floor=FIRST_GAIN, floor=0)]
