"""A system's formulas as graph nodes: its velocities, its energy, and its rates before any force is added."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.graph import Node, constant, depends_on, gradient, jacobian, ordered, variable, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.physics.elimination import check_work, dot, solve_symmetric
from krl_dynamics.physics.expansion import Context, Expansion, Learned
from krl_dynamics.physics.system import System

_KINKS = ("abs", "sign", "floor", "less", "min", "max")


class Mechanics:
    """Nodes in the variables `t`, `x` (state), `u` (inputs, then delayed inputs) and `theta` (parameters).

    Args:
        learned: The residual of each learned function that is to have one.

    Attributes:
        flow: J∇H for a mechanical system, with zero for its added states; or else the given rates.
        uses: The calls of each learned function so far, some of them on stand-ins for the velocities.
        energy: H, or the given energy; None if there is none.
        chart: The state as a function of `x` read as (coordinates, velocities, added states). Those keep their meaning
            when a mass changes, which momenta do not. It is `x` itself where velocity is not linear in momentum.
    """

    def __init__(self, system: System, learned: Learned | None = None) -> None:
        self.t = variable("t")
        self.x = variables("x", len(system.state))
        self.u = variables("u", len(system.inputs))
        self.theta = variables("theta", len(system.parameters))
        names = ["t", *system.state, *system.inputs, *system.parameters]
        self.scope = dict(zip(names, [self.t, *self.x, *self.u, *self.theta], strict=True))
        self._context = Context(system, self.x, self.u, set(self.theta), learned or {})
        self.uses = self._context.uses
        self.chart = self.x
        self.energy: Node | None
        if system.form == "rates":
            expand = self._expansion()
            self.flow = [expand(rate, f"the rate of {name}") for name, rate in system.rates.items()]
            self.energy = None if system.energy is None else expand(system.energy, "the energy")
        elif system.form == "hamiltonian":
            self._from_hamiltonian(system)
        else:
            self._from_lagrangian(system)
        self._try_the_rest(system)
        self.delays = tuple(self._context.delays.values())
        self.u = [*self.u, *(delay.variable for delay in self.delays)]
        self._context.closed = True

    def evaluate(
        self, expression: sympy.Expr, extra: Mapping[str, Node] | None = None, where: str = "the formula"
    ) -> Node:
        """The node for a formula in the system's names and any `extra` ones."""
        return self.evaluate_all([expression], extra, where)[0]

    def evaluate_all(
        self, expressions: Sequence[sympy.Expr], extra: Mapping[str, Node] | None = None, where: str = "the formula"
    ) -> list[Node]:
        """As `evaluate`, with each named part expanded once for all the formulas."""
        self._context.steps = self._context.terms = 0
        expand = self._expansion(extra)
        return [expand(expression, where) for expression in expressions]

    def applied(self, name: str, arguments: Sequence[Node], extra: Mapping[str, Node], learned: bool) -> Node:
        """One of the system's functions at some arguments, with or without its own residual."""
        kept = {key: value for key, value in self._context.learned.items() if learned or key != name}
        context = replace(self._context, learned=kept, uses={}, steps=0, terms=0)
        return Expansion(context, ChainMap(extra, self.scope)).applied(name, arguments)  # type: ignore[arg-type]

    def _expansion(self, extra: Mapping[str, Node] | None = None) -> Expansion:
        return Expansion(self._context, self.scope if extra is None else ChainMap(extra, self.scope))  # type: ignore[arg-type]

    def _try_the_rest(self, system: System) -> None:
        """Expand the formulas that need velocities, on stand-ins. That finds every delay, and shows any fault now."""
        derived = [name for name in system.names if name not in self.scope and name not in system.parts]
        events = {event.name: event.formulas for event in system.events}
        for names, tables in (
            (system.velocities, {"the force on": system.forces}),
            ([*system.velocities, *system.accelerations], {"the rate of": system.rates if system.added else {}}),
            (derived, {"the output": system.outputs, "the sensor": system.sensors, "the rest value of": system.rest}),
        ):
            expand = self._expansion({name: variable(name) for name in names if name not in system.outputs})
            for what, table in tables.items():
                for name, expression in table.items():
                    expand(expression, f"{what} {name}")
        for name, formulas in events.items():
            for expression in formulas:
                expand(expression, name)

    def _generator(self, system: System, motion: Sequence[Node], extra: Mapping[str, Node], unseen: slice) -> Node:
        self._context.unlooped = motion
        node = self._expansion(extra)(system.generator, f"the {system.form}")
        self._context.unlooped = ()
        if depends_on([node], self.x[unseen]):
            name = next(n for n in system.state[unseen] if depends_on([node], [self.scope[n]]))
            raise FormulaError(f"The {system.form} needs {name}, which it cannot use. Write it in other variables.")
        return node

    def _from_hamiltonian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p, added = self.x[:n], self.x[n : 2 * n], self.x[2 * n :]
        self.energy = self._generator(system, p, {}, slice(2 * n, None))
        self.flow = symplectic_gradient(self.energy, self.x, n)
        inverse_mass = _slopes(self.flow[:n], p)
        if not _nonlinear(self.flow[:n], inverse_mass, p):
            drift = substitute(self.flow[:n], dict.fromkeys(p, constant(0)))
            self.chart = [*q, *solve_symmetric(inverse_mass, [v - a for v, a in zip(p, drift, strict=True)]), *added]

    def _from_lagrangian(self, system: System) -> None:
        n = len(system.coordinates)
        q, p, added, v = self.x[:n], self.x[n : 2 * n], self.x[2 * n :], variables("v", n)
        lagrangian = self._generator(system, v, dict(zip(system.velocities, v, strict=True)), slice(n, None))
        momenta = gradient(lagrangian, v)
        mass = _slopes(momenta, v)
        pull = gradient(lagrangian, q)
        if system.links:
            tree = self._expansion().tree
            rigid = tree.mass_matrix()
            own = [dot(row, v) for row in rigid]
            mass = [_added(*rows) for rows in zip(mass, rigid, strict=True)]
            momenta, pull = _added(momenta, own), _added(pull, tree.pull(v))
            lagrangian += dot(own, v) / 2 - tree.potential()
        if faulty := _nonlinear(momenta, mass, v):
            name = system.velocities[faulty[0]]
            raise FormulaError(
                f"The lagrangian is not quadratic in {name}. Give every coordinate a kinetic term such as "
                f"m*{name}**2/2, and put friction under [forces]."
            )
        at_rest = substitute(momenta, dict.fromkeys(v, constant(0)))
        velocity = solve_symmetric(mass, [a - b for a, b in zip(p, at_rest, strict=True)])
        *pull, value = substitute([*pull, lagrangian], dict(zip(v, velocity, strict=True)))
        self.flow = [*velocity, *pull, *[constant(0)] * len(added)]
        self.energy = dot(p, velocity) - value
        self.chart = [*q, *substitute(momenta, dict(zip(v, p, strict=True))), *added]


def _added(left: Sequence[Node], right: Sequence[Node]) -> list[Node]:
    return [a + b for a, b in zip(left, right, strict=True)]


def _slopes(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[list[Node]]:
    check_work(accumulate(len(ordered([output])) for output in outputs))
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


def symplectic_gradient(energy: Node, x: Sequence[Node], n: int) -> list[Node]:
    """Hamilton's equations for `n` coordinates: (∂H/∂p, −∂H/∂q), then zero for each added state."""
    slopes = gradient(energy, x[: 2 * n])
    return [*slopes[n:], *(-slope for slope in slopes[:n]), *[constant(0)] * (len(x) - 2 * n)]
