"""The residual of a function that has `learn = true`: one network of its arguments, shared by all its uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from krl_dynamics.base.graph import Node, apply, constant, variable
from krl_dynamics.base.graph.derivatives import directional
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.dynamics.residuals.part import ZERO, Motion, Part
from krl_dynamics.physics.expansion import Learned

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

_AMOUNT = variable("<amount>")


@dataclass(frozen=True)
class LearnedFunction(NetworkPart):
    """f(z) = formula(z) + gate(z)·network(z). Its `features` are the names of the arguments."""

    inside = True

    @property
    def function(self) -> str:
        """Its name under `[functions]`."""
        return self.name.removeprefix("function_")

    def functions(self) -> Learned:
        return {self.function: self.value}

    def value(self, arguments: Sequence[Node]) -> Node:
        """The residual at some arguments."""
        (value,), gate = self.applied(arguments)
        return gate * value

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        uses = equations.uses(self.function)
        if not uses:
            return
        rows = motion.values([node for use in uses for node in use]).reshape(-1, 1 + len(self.features))
        seen = rows[rows[:, 0] != 0, 1:] if rows[:, 0].any() else rows[:, 1:]
        self.scale_to(residual, seen, self._size(equations, motion, seen))

    def _size(self, equations: "Equations", motion: Motion, seen: np.ndarray) -> float:
        """The size of residual that changes some rate by as much as is expected.

        The function may be an energy, a force or a coefficient, so its effect is measured, with a wave in its place.
        """
        probe = _Probe(self.function, tuple(seen.mean(axis=0)), tuple(np.where(np.ptp(seen, 0), seen.std(axis=0), 1)))
        rates = type(equations)(equations.system, [probe]).rates
        effects = motion.values(substitute(directional(rates, [_AMOUNT], [1]), {_AMOUNT: ZERO}))
        felt = np.sqrt(np.mean(effects**2, axis=0))
        if felt.any():
            return float(np.median(motion.rates[felt > 0] / felt[felt > 0]))
        # It acts only on readings or at events.
        formula = motion.values(
            [equations.mechanics.applied(self.function, use[1:]) for use in equations.uses(self.function)]
        )
        return float(np.sqrt(np.mean(formula**2))) / 3 or 1.0


@dataclass(frozen=True)
class _Probe(Part):
    centre: tuple[float, ...]
    spread: tuple[float, ...]

    def functions(self) -> Learned:
        def wave(arguments: Sequence[Node]) -> Node:
            phases = [(z - a) / b + 1 for z, a, b in zip(arguments, self.centre, self.spread, strict=True)]
            return _AMOUNT * sum((apply("sin", phase) for phase in phases), constant(0))

        return {self.name: wave}
