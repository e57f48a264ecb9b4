"""Velocities that lag their coordinates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import nn

from krl_dynamics.base.graph import Node, Weight, constant, gradient, variables
from krl_dynamics.base.graph.node import stored
from krl_dynamics.dynamics.residuals.part import ZERO, Group, Motion, Part
from krl_dynamics.physics.mechanics import dot
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations


class Timing(Part):
    """What changes, to second order, when each velocity is the mean over the last two lags.

    A velocity that is a backward difference is such a mean, and so is that of semi-implicit Euler. The motion then
    looks like a kick followed by a drift, and the Baker–Campbell–Hausdorff series gives the field that does the same.
    """

    def attach(self, residual: nn.Module, system: System, seed: int, own: nn.Module | None) -> None:
        residual.lag = nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def flow(self, equations: "Equations") -> list[Node]:
        mechanics, n = equations.mechanics, len(equations.velocities)
        rates = [a + b for a, b in zip(mechanics.flow, equations.forces, strict=True)]
        (lag,), z = stored(Weight("lag", (1,))).items(), [mechanics.t, *mechanics.x[: 2 * n]]
        drift, kick = [constant(1), *rates[:n], *[ZERO] * n], [*[ZERO] * (n + 1), *rates[n : 2 * n]]

        def along(flow: Sequence[Node], direction: Sequence[Node]) -> list[Node]:
            picks = variables("pick", len(flow))  # Two reverse passes give a directional derivative of any length.
            return gradient(dot(gradient(dot(picks, flow), z), direction), picks)

        def bracket(a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
            return [one - other for one, other in zip(along(a, b), along(b, a), strict=True)]

        first = bracket(drift, kick)
        second = bracket([a - b for a, b in zip(drift, kick, strict=True)], first)
        changes = [lag * (a + lag / 3 * b) for a, b in zip(first[1:], second[1:], strict=True)]
        return changes + [ZERO] * len(equations.system.added)

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        # From zero, a fit would rather match one channel exactly and give up the other.
        residual.get_parameter("lag").data.fill_(motion.interval / 2)

    def groups(self) -> list[Group]:
        return [Group("lag", amplitude=True)]
