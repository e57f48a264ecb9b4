"""The residual of a function that has `learn = true`: one network of its arguments, shared by all its uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from krl_dynamics.base.graph import Node, apply, constant, depends_on, variable
from krl_dynamics.base.graph.derivatives import directional
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.residuals.fading import ELLIPSOIDS
from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.dynamics.residuals.part import ZERO, Motion, Part
from krl_dynamics.physics.expansion import Learned
from krl_dynamics.physics.system import System

if TYPE_CHECKING:
    from krl_dynamics.dynamics.equations import Equations

_AMOUNT = variable("<amount>")


def arguments_seen(equations: "Equations", name: str, values: Callable[[list[Node]], np.ndarray]) -> np.ndarray:
    """A learned function's arguments in all its uses along a motion, shape (rows, arguments).

    A use in a branch counts only where the branch is taken, unless none ever is.
    """
    nodes, width = (
        [node for use in equations.uses(name) for node in use],
        len(equations.system.functions[name].arguments),
    )
    rows = (values(nodes) if nodes else np.zeros(0)).reshape(-1, 1 + width)
    rows = rows[np.isfinite(rows).all(axis=1)]
    return rows[rows[:, 0] != 0, 1:] if rows[:, 0].any() else rows[:, 1:]


@dataclass(frozen=True)
class LearnedFunction(NetworkPart):
    """f(z) = formula(z) + gate(z)·network(z). Its `features` are the names of the arguments."""

    @property
    def function(self) -> str:
        """Its name under `[functions]`."""
        return self.name.removeprefix("function_")

    def functions(self, system: System) -> Learned:
        return {self.function: self.value}

    def value(self, arguments: Sequence[Node]) -> Node:
        """The residual at some arguments."""
        (value,), gate = self.applied(arguments)
        return gate * value

    def scale(self, residual: nn.Module, equations: "Equations", motion: Motion) -> None:
        if len(seen := arguments_seen(equations, self.function, motion.values)):
            # One argument covers an interval, which has no hole for further ellipsoids to leave out.
            self.scale_to(residual, seen, self._size(equations, motion, seen), 1 if seen.shape[1] == 1 else ELLIPSOIDS)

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
            [equations.applied(self.function, use[1:], learned=False) for use in equations.uses(self.function)]
        )
        return float(np.sqrt(np.mean(formula**2))) / 3 or 1.0


def offset_matters(equations: "Equations", name: str) -> bool:
    """Whether a constant that is added to a function changes anything but the energy."""
    shifted = type(equations)(equations.system, [_Offset(name)])
    readings = [shifted.reading(channel) for channel in (*shifted.system.outputs, *shifted.system.sensors)]
    jumps = [node for event in shifted.events for node in (event.condition, *event.reset)]
    return depends_on([*shifted.rates, *readings, *jumps], [_AMOUNT])


class _Offset(Part):
    def functions(self, system: System) -> Learned:
        return {self.name: lambda arguments: _AMOUNT}


@dataclass(frozen=True)
class _Probe(Part):
    centre: tuple[float, ...]
    spread: tuple[float, ...]

    def functions(self, system: System) -> Learned:
        def wave(arguments: Sequence[Node]) -> Node:
            phases = [(z - a) / b + 1 for z, a, b in zip(arguments, self.centre, self.spread, strict=True)]
            return _AMOUNT * sum((apply("sin", phase) for phase in phases), constant(0))

        return {self.name: wave}
