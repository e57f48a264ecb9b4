"""A learned correction to the mass matrix, which stays positive definite for any weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from krl_dynamics.base.graph import Node, Weight, apply, gradient, variables
from krl_dynamics.base.graph.node import stored, substitute
from krl_dynamics.dynamics.residuals.energy import ConfigurationPart
from krl_dynamics.dynamics.residuals.part import ZERO, Motion
from krl_dynamics.physics.elimination import dot
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

SIZE = 0.1  # Of the network's outputs, which are relative changes.


class Mass(ConfigurationPart):
    """H(q, A(q)·p), so that the inverse mass matrix becomes Aᵀ·M⁻¹·A.

    A is lower triangular with a positive diagonal, and so never singular. It is the identity while the network is zero.
    """

    @staticmethod
    def width(system: System) -> int:
        n = len(system.coordinates)
        return n * (n + 1) // 2

    def output_scale(self, motion: Motion) -> float:
        return SIZE

    def attach(self, residual: nn.Module, system: System, seed: int, own: nn.Module | None) -> None:
        super().attach(residual, system, seed, own)
        residual.register_buffer("mass_scale", torch.ones(len(system.coordinates), dtype=torch.float64))

    def reshape(self, equations: "Equations") -> None:
        mechanics, n = equations.mechanics, len(equations.system.coordinates)
        q, p, factor = mechanics.x[:n], mechanics.x[n : 2 * n], self._factor(equations)
        changed = [dot(row, p) for row in factor]
        assert mechanics.energy is not None
        mechanics.energy, *flow = substitute([mechanics.energy, *mechanics.flow], dict(zip(p, changed, strict=True)))
        held = variables("held", n)
        bending = substitute(gradient(dot(held, changed), q), dict(zip(held, flow, strict=False)))
        velocities = [dot(column, flow[:n]) for column in zip(*factor, strict=True)]
        mechanics.flow = [*velocities, *(a - b for a, b in zip(flow[n:], bending, strict=False)), *flow[2 * n :]]
        if mechanics.chart is not mechanics.x:
            backwards = [column[::-1] for column in zip(*factor, strict=True)][::-1]
            plain = _forward(backwards, p[::-1])[::-1]  # In the chart, `p` stands for the velocities.
            momenta = substitute(mechanics.chart[n : 2 * n], dict(zip(p, plain, strict=True)))
            mechanics.chart = [*q, *_forward(factor, momenta), *mechanics.x[2 * n :]]

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        super().scale(residual, equations, motion)
        n = len(motion.velocities)
        own = [gradient(v, [p])[0] for v, p in zip(equations.velocities, equations.x[n:], strict=False)]
        mobility = np.abs(motion.values(own)).mean(axis=0)
        residual.get_buffer("mass_scale").copy_(torch.from_numpy(np.where(mobility, mobility, 1) ** -0.5))

    def _factor(self, equations: "Equations") -> list[list[Node]]:
        """A. Each scale is the root of a coordinate's inertia, which gives the entries their units."""
        (outputs, gate), n = self.trace(equations), len(equations.system.coordinates)
        scale, entries = stored(Weight("mass_scale", (n,))).items(), (gate * z for z in outputs)
        factor = []
        for i in range(n):
            left, z = [scale[i] / scale[j] * next(entries) for j in range(i)], next(entries)
            factor.append([*left, z + apply("sqrt", 1 + z * z), *[ZERO] * (n - i - 1)])
        return factor


def _forward(lower: Sequence[Sequence[Node]], right: Sequence[Node]) -> list[Node]:
    """Solve a lower triangular system."""
    solution: list[Node] = []
    for i, row in enumerate(lower):
        solution.append((right[i] - dot(row[:i], solution)) / row[i])
    return solution
