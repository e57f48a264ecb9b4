"""A system's formulas as graph nodes: its velocities, its energy, and its rates before any force is added."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import names_in
from krl_dynamics.base.graph import Node, constant, evaluate, gradient, jacobian, ordered, variable, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.physics.system import System

MAX_WORK = 1_000_000  # Operations on the mass matrix. A dense one reaches this at about 140 coordinates.
_KINKS = ("abs", "sign", "floor", "less", "min", "max")


class Mechanics:
    """Nodes in the variables `t`, `x` (state), `u` (inputs) and `theta` (parameters).

    Attributes:
        flow: J∇H for a mechanical system, or else the given rates.
        energy: H, or the given energy; None if there is none.
        chart: The state as a function of `x` read as (coordinates, velocities). Those keep their meaning when a mass
            changes, which momenta do not. It is the identity where velocity is not linear in momentum.
    """

    def __init__(self, system: System) -> None:
        self.t = variable("t")
        self.x = variables("x", len(system.state))
        self.u = variables("u", len(system.inputs))
        self.theta = variables("theta", len(system.parameters))
        names = ["t", *system.state, *system.inputs, *system.parameters]
        self.scope = dict(zip(names, [self.t, *self.x, *self.u, *self.theta], strict=True))
        self.chart = self.x
        self.energy: Node | None
        if system.form == "rates":
            self.flow = [self.evaluate(rate) for rate in system.rates.values()]
            self.energy = None if system.energy is None else self.evaluate(system.energy)
        elif system.form == "hamiltonian":
            self._from_hamiltonian(system)
        else:
            self._from_lagrangian(system)
        for output in system.outputs.values():  # A fault shows now, rather than at first use.
            self.evaluate(output, {name: variable(name) for name in names_in(output)})

    def evaluate(self, expression: sympy.Expr, extra: Mapping[str, Node] | None = None) -> Node:
        """The node for a formula in the system's names and any `extra` ones."""
        return evaluate(expression, ChainMap(dict(extra or {}), self.scope), floored=self.x)

    def _from_hamiltonian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p = self.x[:n], self.x[n:]
        self.energy = self.evaluate(system.generator)
        self.flow = symplectic_gradient(self.energy, self.x)
        inverse_mass = _slopes(self.flow[:n], p)
        if not _nonlinear(self.flow[:n], inverse_mass, p):
            drift = substitute(self.flow[:n], dict.fromkeys(p, constant(0)))
            self.chart = [*q, *solve_symmetric(inverse_mass, [v - a for v, a in zip(p, drift, strict=True)])]

    def _from_lagrangian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p, v = self.x[:n], self.x[n:], variables("v", n)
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
        self.flow = [*velocity, *pull]
        self.energy = dot(p, velocity) - value
        self.chart = [*q, *substitute(momenta, dict(zip(v, p, strict=True)))]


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


def symplectic_gradient(energy: Node, x: Sequence[Node]) -> list[Node]:
    """Hamilton's equations: (∂H/∂p, −∂H/∂q)."""
    slopes = gradient(energy, x)
    n = len(x) // 2
    return [*slopes[n:], *(-slope for slope in slopes[:n])]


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
