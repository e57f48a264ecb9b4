"""Learned friction that never adds energy."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from krl_dynamics.base.graph import Node, Weight, apply
from krl_dynamics.base.graph.node import stored
from krl_dynamics.dynamics.residuals.network import OUTPUT_WIDTH, NetworkPart, motion_names
from krl_dynamics.dynamics.residuals.part import Group, Motion, on_momenta
from krl_dynamics.physics.mechanics import dot
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

# At a gain of zero the damping's shape has no effect, and a viscous term in the formula leaves the gain no reason to
# grow. So a fit holds it above zero at first.
FIRST_GAIN = 0.03


class Damping(NetworkPart):
    """−g·L·Lᵀ·q_dot with L = S·(I + Z), where the network gives Z and the diagonal S carries the units."""

    usual = staticmethod(motion_names)

    @staticmethod
    def width(system: System) -> int:
        return len(system.coordinates) ** 2

    def output_scale(self, motion: Motion) -> float:
        return 1.0

    def attach(self, residual: nn.Module, system: System, seed: int, own: nn.Module | None) -> None:
        super().attach(residual, system, seed, own)
        residual.gain = nn.Parameter(torch.zeros(1, dtype=torch.float64))
        residual.register_buffer("damping_scale", torch.ones(len(system.coordinates), dtype=torch.float64))

    def flow(self, equations: "Equations") -> list[Node]:
        (z, gate), n = self.trace(equations), len(equations.velocities)
        (gain,) = stored(Weight("gain", (1,))).items()
        gain = apply("where", apply("less", gain, 0), -gain, gain)  # Unlike abs, this has a slope at its start of zero.
        scale = stored(Weight("damping_scale", (n,))).items()
        factor = [[scale[i] * (z[i * n + j] + float(i == j)) for j in range(n)] for i in range(n)]
        projected = [dot(column, equations.velocities) for column in zip(*factor, strict=True)]
        return on_momenta(equations.system, [-gain * gate * dot(row, projected) for row in factor])

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        super().scale(residual, equations, motion)
        n = len(motion.velocities)
        scale = np.sqrt(motion.rates[n : 2 * n] / motion.velocities)
        residual.get_buffer("damping_scale").copy_(torch.as_tensor(scale))
        residual.get_parameter("gain").data.fill_(FIRST_GAIN)

    def groups(self) -> list[Group]:
        shape = [replace(group, amplitude=False) for group in super().groups()]
        return [*shape, Group("gain", OUTPUT_WIDTH, amplitude=True, first_floor=FIRST_GAIN, floor=0)]
