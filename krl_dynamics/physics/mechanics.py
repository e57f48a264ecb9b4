"""A system's formulas as graph nodes: its velocities, its energy, and its rates before any force is added."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import names_in
from krl_dynamics.base.graph import Node, constant, evaluate, gradient, jacobian, ordered, variable, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.physics.system import System

MAX_WORK = 1_000_000  # Operations on the mass matrix. A dense one reaches this at about 140 coordinates.
_KINKS = ("abs", "sign", "floor", "less", "min", "max")


class Delay(NamedTuple):
    """`delay(u, theta)`: a further input `variable`, which holds the input numbered `source` as it was a while ago."""

    source: int
    duration: Node  # In the parameters alone [s].
    variable: Node


class Mechanics:
    """Nodes in the variables `t`, `x` (state), `u` (inputs, then delayed inputs) and `theta` (parameters).

    Attributes:
        flow: J∇H for a mechanical system, with zero for its added states; or else the given rates.
        energy: H, or the given energy; None if there is none.
        chart: The state as a function of `x` read as (coordinates, velocities, added states). Those keep their meaning
            when a mass changes, which momenta do not. It is `x` itself where velocity is not linear in momentum.
    """

    def __init__(self, system: System) -> None:
        self.t = variable("t")
        self.x = variables("x", len(system.state))
        self.u = variables("u", len(system.inputs))
        self.theta = variables("theta", len(system.parameters))
        names = ["t", *system.state, *system.inputs, *system.parameters]
        self.scope = dict(zip(names, [self.t, *self.x, *self.u, *self.theta], strict=True))
        self._inputs, self._delays = list(self.u), dict[tuple[Node, Node], Delay]()
        self.chart = self.x
        self.energy: Node | None
        if system.form == "rates":
            used = {name for rate in system.rates.values() for name in names_in(rate)}
            outputs = {name: self.evaluate(output) for name, output in system.outputs.items() if name in used}
            self.flow = [self.evaluate(rate, outputs) for rate in system.rates.values()]
            self.energy = None if system.energy is None else self.evaluate(system.energy)
        elif system.form == "hamiltonian":
            self._from_hamiltonian(system)
        else:
            self._from_lagrangian(system)
        # This finds every delay, and a fault shows now rather than at first use.
        later = {name: variable(name) for name in system.measurable if name not in self.scope}
        for table in (system.forces, system.rates if system.added else {}, system.outputs, system.sensors, system.rest):
            for expression in table.values():
                self.evaluate(expression, later)
        self.delays = tuple(self._delays.values())
        self.u = [*self.u, *(delay.variable for delay in self.delays)]

    def evaluate(self, expression: sympy.Expr, extra: Mapping[str, Node] | None = None) -> Node:
        """The node for a formula in the system's names and any `extra` ones."""
        return evaluate(expression, ChainMap(dict(extra or {}), self.scope), self.x, {"delay": self._delayed})

    def _delayed(self, source: Node, duration: Node) -> Node:
        if source not in self._inputs or any(n.op == "var" and n not in self.theta for n in ordered([duration])):
            raise FormulaError(
                "delay takes an input's name, then a time that depends on parameters alone, as in delay(u, theta). "
                "To slow a state down, add a first-order lag under [rates]."
            )
        if duration.op == "const" and duration.value < 0:
            raise FormulaError(f"A delay of {duration.value:g} s would read the future. Make it zero or more.")
        made = Delay(self._inputs.index(source), duration, variable(f"u[{len(self._inputs) + len(self._delays)}]"))
        return self._delays.setdefault((source, duration), made).variable

    def _from_hamiltonian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p, added = self.x[:n], self.x[n : 2 * n], self.x[2 * n :]
        self.energy = self.evaluate(system.generator)
        self.flow = symplectic_gradient(self.energy, self.x, n)
        inverse_mass = _slopes(self.flow[:n], p)
        if not _nonlinear(self.flow[:n], inverse_mass, p):
            drift = substitute(self.flow[:n], dict.fromkeys(p, constant(0)))
            self.chart = [*q, *solve_symmetric(inverse_mass, [v - a for v, a in zip(p, drift, strict=True)]), *added]

    def _from_lagrangian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p, added, v = self.x[:n], self.x[n : 2 * n], self.x[2 * n :], variables("v", n)
        lagrangian = self.evaluate(system.generator, dict(zip(system.velocities, v, strict=True)))
        momenta = gradient(lagrangian, v)
        mass = _slopes(momenta, v)
        if faulty := _nonlinear(momenta, mass, v):
            name = system.velocities[faulty[0]]
            raise FormulaError(
                f"The lagrangian is not quadratic in {name}. Give every coordinate a kinetic term such as "
                f"m*{name}**2/2, and put friction under [forces]."
            )
        at_rest = substitute(momenta, dict.fromkeys(v, constant(0)))
        velocity = solve_symmetric(mass, [a - b for a, b in zip(p, at_rest, strict=True)])
        *pull, value = substitute([*gradient(lagrangian, q), lagrangian], dict(zip(v, velocity, strict=True)))
        self.flow = [*velocity, *pull, *[constant(0)] * len(added)]
        self.energy = dot(p, velocity) - value
        self.chart = [*q, *substitute(momenta, dict(zip(v, p, strict=True))), *added]


def _slopes(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[list[Node]]:
    _check_work(accumulate(len(ordered([output])) for output in outputs))
    return jacobian(outputs, inputs)


def _nonlinear(outputs: Sequence[Node], slopes: Sequence[Sequence[Node]], inputs: Sequence[Node]) -> list[int]:
    """The rows that are not linear in the inputs, or lack their own. A kink counts, though its slope is constant."""
    moving, kinked = set(inputs), set[Node]()
    for node in ordered([*outputs, *(slope for row in slopes for slope in row)]):
        if not moving.isdisjoint(node.args):
            moving.add(node)
            if node.op in _KINKS or not kinked.isdisjoint(node.args):
                kinked.add(node)
    return [i for i, row in enumerate(slopes) if outputs[i] in kinked or row[i].equals(0) or moving.intersection(row)]


def _check_work(totals: Iterable[int]) -> None:
    if any(total > MAX_WORK for total in totals):
        raise FormulaError(
            f"The mass matrix takes over the limit of {MAX_WORK:,} operations. Use fewer coupled coordinates."
        )


def dot(left: Sequence[Node], right: Sequence[Node]) -> Node:
    """The inner product."""
    return sum((a * b for a, b in zip(left, right, strict=True)), constant(0))


def symplectic_gradient(energy: Node, x: Sequence[Node], n: int) -> list[Node]:
    """Hamilton's equations for `n` coordinates: (∂H/∂p, −∂H/∂q), then zero for each added state."""
    slopes = gradient(energy, x[: 2 * n])
    return [*slopes[n:], *(-slope for slope in slopes[:n]), *[constant(0)] * (len(x) - 2 * n)]


def solve_symmetric(matrix: Sequence[Sequence[Node]], right: Sequence[Node]) -> list[Node]:
    """Solve a positive definite system by elimination. The graph holds the steps, so no inverse is ever expanded."""
    n = len(right)
    upper = [{j: row[j] for j in range(i + 1, n) if not row[j].equals(0)} for i, row in enumerate(matrix)]
    pivots, solution = [row[i] for i, row in enumerate(matrix)], list(right)
    filled = [set(row) for row in upper]  # The pattern alone tells the cost, before any of it is spent.
    for columns in filter(None, filled):
        filled[min(columns)] |= columns - {min(columns)}
    _check_work(accumulate(len(columns) ** 2 for columns in filled))
    for i, row in enumerate(upper):
        for j, entry in row.items():
            factor = entry / pivots[i]
            pivots[j], solution[j] = pivots[j] - factor * entry, solution[j] - factor * solution[i]
            upper[j] |= {k: upper[j].get(k, 0) - factor * other for k, other in row.items() if k > j}
    for i in reversed(range(n)):
        solution[i] = (solution[i] - dot(list(upper[i].values()), [solution[j] for j in upper[i]])) / pivots[i]
    return solution
