"""A system's formulas as graph nodes: its velocities, its energy, and its rates before any force is added."""

from collections.abc import Mapping, Sequence

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.graph import Node, constant, depends_on, evaluate, gradient, jacobian, variable, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.physics.system import System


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

    def evaluate(self, expression: sympy.Expr, extra: Mapping[str, Node] | None = None) -> Node:
        """The node for a formula in the system's names and any `extra` ones."""
        return evaluate(expression, {**self.scope, **(extra or {})}, floored=self.x)

    def _from_hamiltonian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p = self.x[:n], self.x[n:]
        self.energy = self.evaluate(system.generator)
        self.flow = symplectic_gradient(self.energy, self.x)
        inverse_mass = jacobian(self.flow[:n], p)
        if not any(depends_on(row, p) or row[i].equals(0) for i, row in enumerate(inverse_mass)):
            drift = substitute(self.flow[:n], dict.fromkeys(p, constant(0)))
            self.chart = [*q, *solve_symmetric(inverse_mass, [v - a for v, a in zip(p, drift, strict=True)])]

    def _from_lagrangian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p, v = self.x[:n], self.x[n:], variables("v", n)
        lagrangian = self.evaluate(system.generator, dict(zip(system.velocities, v, strict=True)))
        momenta = gradient(lagrangian, v)
        mass = jacobian(momenta, v)
        for i, name in enumerate(system.velocities):
            if depends_on(mass[i], v) or mass[i][i].equals(0):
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
    upper, solution = [list(row) for row in matrix], list(right)
    for i in range(n):
        for j in range(i + 1, n):
            if not upper[i][j].equals(0):
                factor = upper[i][j] / upper[i][i]
                upper[j][j:] = [a - factor * b for a, b in zip(upper[j][j:], upper[i][j:], strict=True)]
                solution[j] = solution[j] - factor * solution[i]
    for i in reversed(range(n)):
        solution[i] = (solution[i] - dot(upper[i][i + 1 :], solution[i + 1 :])) / upper[i][i]
    return solution
