"""The equations of a system with a residual, as graph nodes. Every engine and exporter starts from these."""

from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, TypeVar

from krl_dynamics.base.errors import check_choice
from krl_dynamics.base.formula import symbol
from krl_dynamics.base.graph import Node, Program, constant, gradient, ordered
from krl_dynamics.base.graph.formulas import Dependents
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.resets import events_of
from krl_dynamics.dynamics.residuals.part import Part
from krl_dynamics.physics.elimination import dot
from krl_dynamics.physics.events import Event
from krl_dynamics.physics.expansion import Delay, Learned
from krl_dynamics.physics.mechanics import Mechanics, symplectic_gradient
from krl_dynamics.physics.system import System

Built = TypeVar("Built")
ZERO = constant(0)


class Field:
    """x' = `rates`, in the variables `t`, `x`, `u` and `theta`: all that an integrator needs."""

    delays: tuple[Delay, ...] = ()  # Their variables are the last of `u`.
    events: tuple[Event, ...] = ()

    def __init__(self, t: Node, x: list[Node], u: list[Node], theta: list[Node], rates: list[Node]) -> None:
        self.t, self.x, self.u, self.theta, self.rates = t, x, u, theta, rates
        self._built: dict[Hashable, Any] = {}

    def at(self, nodes: Sequence[Node], t: Node, x: Sequence[Node], u: Sequence[Node]) -> list[Node]:
        """The same expressions at another time, state and input."""
        return substitute(nodes, dict(zip([self.t, *self.x, *self.u], [t, *x, *u], strict=True)))

    def program(self, outputs: Sequence[Node]) -> Program:
        """The outputs as a program of t, x, u and theta, in that order."""
        inputs = [self.t, *self.x, *self.u, *self.theta]
        return self.once(("program", *outputs), lambda: Program(inputs, outputs))

    def once(self, key: Hashable, build: Callable[[], Built]) -> Built:
        """What `build` returns, kept for as long as these equations are. Kernels are kept this way."""
        if key not in self._built:
            self._built.setdefault(key, build())  # Another thread may be running the one that it has built.
        return self._built[key]


class Equations(Field):
    """A model's field, which is `mechanics.flow` + `forces` + `learned_flow` + `learned`, each by state.

    Learned functions and a learned mass matrix are inside the first two of those.

    Attributes:
        forces: The formula's generalised forces on the momenta, then the formula's rates of the added states.
        learned_flow: J∇ of the learned energy.
        learned: The rest of the residual, which may do work.
        energy: H with its learned part, or None.
        velocities: ∂H/∂p.
        moving: The velocities by their names.
        features, gates: Each network's inputs and its gate, by its name.
        rest: The value of each state that a start may leave out, by its index. An entry may use earlier entries.
        sources: For each entry of `u`, the system's input that it equals while the inputs are steady.
    """

    def __init__(self, system: System, parts: Sequence[Part]) -> None:
        self.system, self.mechanics = system, Mechanics(system, _learned(system, parts))
        mechanics, n = self.mechanics, len(system.coordinates)
        self.features: dict[str, list[Node]] = {}
        self.gates: dict[str, Node] = {}
        nothing = [ZERO] * len(system.state)

        self.moving: dict[str, Node] = {}
        unshaped = mechanics.flow
        for part in parts:
            part.reshape(self)
        self._inside = mechanics.flow is not unshaped or any(part.functions(system) for part in parts)
        self.moving = dict(zip(system.velocities, mechanics.flow[:n], strict=True))
        self.energy, self.learned_flow = mechanics.energy, nothing
        if (extra := sum((part.energy(self) for part in parts), ZERO)) is not ZERO:
            self.energy, self.learned_flow = self.energy + extra, symplectic_gradient(extra, mechanics.x, n)
        flow = _add(mechanics.flow, self.learned_flow)
        self.velocities = flow[:n]
        self.moving = dict(zip(system.velocities, self.velocities, strict=True))

        forces = dict(zip(system.forces, mechanics.evaluate_all([*system.forces.values()], self.moving), strict=True))
        self.forces = [*nothing[:n], *(forces.get(q, ZERO) for q in system.coordinates), *nothing[2 * n :]]
        self.learned = reduce(_add, (part.flow(self) for part in parts), nothing)
        rates = _add(_add(flow, self.forces), self.learned)
        super().__init__(mechanics.t, mechanics.x, mechanics.u, mechanics.theta, rates)
        self._add_memory()
        self.events = events_of(self)
        for name in [*system.outputs, *system.readings.values()] if system.learned else ():
            self.signal(name)
        self._uses = {name: list(uses) for name, uses in mechanics.uses.items()}

    @cached_property
    def residual(self) -> list[Node]:
        """All that the residual adds to each state's rate."""
        if not self._inside:
            return _add(self.learned_flow, self.learned)
        plain = equations_of(Blueprint(self.system.signature, (), self.system)).rates
        return [ZERO if a is b else a - b for a, b in zip(self.rates, plain, strict=True)]

    def uses(self, function: str) -> list[tuple[Node, ...]]:
        """A learned function's calls in the system's formulas: whether the branch is taken, then the arguments."""
        own = {self.t, *self.x, *self.u, *self.theta}
        calls = self._uses.get(function, [])
        stand_ins = Dependents(
            [n for n in ordered(n for call in calls for n in call) if n.op == "var" and n not in own]
        )
        return [call for call in calls if not any(node in stand_ins for node in call)]

    def _add_memory(self) -> None:
        """Add the delays and the added states. Their rates come last, since they may read accelerations."""
        system, first = self.system, 2 * len(self.system.coordinates)
        self.delays = self.mechanics.delays
        self.sources = [*range(len(system.inputs)), *(delay.source for delay in self.delays)]
        if system.added:
            added = self.mechanics.evaluate_all([*system.rates.values()], _Signals(self))
            self.forces = [*self.forces[:first], *added]
            self.rates = [*self.rates[:first], *_add(added, self.rates[first:])]
        self.rest = {i: ZERO for i, name in enumerate(system.added, first) if name not in system.rest}
        steady = {delay.variable: self.u[delay.source] for delay in self.delays}
        places = [system.state.index(name) for name in system.rest]
        for k, expression in enumerate(system.rest.values()):
            unset = {self.x[i]: ZERO for i in places[k:]}  # An acceleration may depend on them.
            (self.rest[places[k]],) = substitute([self.evaluate(expression)], steady | unset)

    def completed(self, given: Container[int]) -> list[Node]:
        """The whole state, with each one whose index is not `given` at rest if it has a rest value."""
        resting: dict[Node, Node] = {}
        for i, node in self.rest.items():
            if i not in given:
                (resting[self.x[i]],) = substitute([node], resting)
        return [resting.get(node, node) for node in self.x]

    @property
    def names(self) -> tuple[str, ...]:
        """What `signal` and `formula` know."""
        return tuple(self.system.names)

    def signal(self, name: str) -> Node:
        """The node of a state, `_dot`, `_ddot`, output, `_reading`, input, parameter or named part."""
        check_choice("variable", name, self.system.names)
        return self.once(("signal", name), lambda: self._signal(name))

    def reading(self, name: str) -> Node:
        """What a measurement of that name reads: its entry under `sensors`, or else the signal itself."""
        return self.signal(self.system.readings.get(name, name))

    def formula(self, text: str, where: str, extra: Mapping[str, Node] | None = None) -> Node:
        """The node of a formula in `names` and any `extra` ones; `where` is its place, for messages."""
        return self.evaluate(self.system.parse(text, [*self.names, *(extra or {})], where), extra, where)

    def applied(self, function: str, arguments: Sequence[Node], learned: bool = True) -> Node:
        """The node of one of the system's functions at some arguments, with or without its own residual."""
        return self.mechanics.applied(function, arguments, _Signals(self), learned)

    def rate_of(self, node: Node) -> Node:
        """The time derivative along the field, with the inputs held."""
        return dot(gradient(node, [self.t, *self.x]), [constant(1), *self.rates])

    def evaluate(self, expression: Any, extra: Mapping[str, Node] | None = None, where: str = "the formula") -> Node:
        """As `formula`, for one that is parsed already."""
        return self.mechanics.evaluate(expression, ChainMap(dict(extra or {}), _Signals(self)), where)  # type: ignore[arg-type]

    def _signal(self, name: str) -> Node:
        system = self.system
        if name in self.mechanics.scope:
            return self.mechanics.scope[name]
        if name in system.outputs:
            return self.evaluate(system.outputs[name])
        if name in system.parts:
            return self.evaluate(symbol(name), where=f"the function {name}")
        base, order = name.rsplit("_", 1)
        if order == "reading":
            return self.evaluate(system.sensors[base])
        index = system.state.index(base)
        first = self.velocities[index] if index < len(self.velocities) else self.rates[index]
        return first if order == "dot" else self.rate_of(first)


class _Signals(Mapping[str, Node]):
    """The signals, each built when it is first read. Named parts are left to be expanded where they are used."""

    def __init__(self, equations: Equations) -> None:
        self._equations, self._system = equations, equations.system
        self._parts = set(self._system.parts)

    def __contains__(self, name: object) -> bool:
        return name in self._system.names and name not in self._parts

    def __getitem__(self, name: str) -> Node:
        if name not in self:
            raise KeyError(name)
        return self._equations.signal(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._system.names if name in self)

    def __len__(self) -> int:
        return len(self._system.names) - len(self._system.parts)


def _learned(system: System, parts: Sequence[Part]) -> Learned:
    """What the parts together add to each function."""
    added = [part.functions(system) for part in parts]

    def total(name: str, arguments: Sequence[Node]) -> Node:
        return sum((own[name](arguments) for own in added if name in own), ZERO)

    return {name: partial(total, name) for own in added for name in own}


def _add(left: Sequence[Node], right: Sequence[Node]) -> list[Node]:
    return [a + b for a, b in zip(left, right, strict=True)]


@dataclass(frozen=True)
class Blueprint:
    """All that a model's equations depend on. Models with equal blueprints share equations and compiled code."""

    signature: str
    parts: tuple[Part, ...]
    system: System = field(compare=False)


@lru_cache(maxsize=128)
def equations_of(blueprint: Blueprint) -> Equations:
    """The equations for a blueprint."""
    return Equations(blueprint.system, blueprint.parts)
