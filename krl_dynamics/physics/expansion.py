"""A system's formulas as nodes, with its functions, subscripts, sums and delays expanded."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import SUBSCRIPT, names_in
from krl_dynamics.base.graph import Node, Program, constant, evaluate, ordered, variable
from krl_dynamics.base.graph.formulas import ALWAYS, Dependents, Evaluator
from krl_dynamics.base.graph.loops import loop
from krl_dynamics.base.graph.node import where
from krl_dynamics.physics.indices import element
from krl_dynamics.physics.lookup import interpolated
from krl_dynamics.physics.rigid_body import Tree
from krl_dynamics.physics.system import System

MAX_STEPS = 300_000  # Operations that expanding functions and sums may write out.
MAX_TERMS = 500_000  # Of all sums together, before their conditions leave some out.
# A sum over pairs stays a loop if it has this many terms, and the sums around it repeat them this often in all.
LOOP_TERMS, LOOP_WORK = 32, 256

Learned = Mapping[str, Callable[[Sequence[Node]], Node]]  # Each learned function's residual, from its arguments.


class Delay(NamedTuple):
    """`delay(u, theta)`: a further input `variable`, which holds the input numbered `source` as it was a while ago."""

    source: int
    duration: Node  # In the parameters alone [s].
    variable: Node


@dataclass
class Context:
    """What all the formulas of one system share.

    Attributes:
        unlooped: No sum that reads these becomes a loop, which would hide the mass matrix's pattern.
        uses: For each function with `learn`, its calls so far: whether the branch is taken, then the arguments.
        closed: Whether the system's own formulas are done, so that no further delay can become an input.
    """

    system: System
    x: Sequence[Node]
    inputs: Sequence[Node]
    theta: Collection[Node]
    learned: Learned
    unlooped: Collection[Node] = ()
    delays: dict[tuple[Node, Node], Delay] = field(default_factory=dict)
    uses: dict[str, dict[tuple[Node, ...], None]] = field(default_factory=dict)
    closed: bool = False
    steps: int = 0
    terms: int = 0

    def delayed(self, source: Node, duration: Node) -> Node:
        """The variable that stands for a delayed input."""
        if source not in self.inputs or any(n.op == "var" and n not in self.theta for n in ordered([duration])):
            raise FormulaError(
                "delay takes an input's name, then a time that depends on parameters alone, as in delay(u, theta). "
                "To slow a state down, add a first-order lag under [rates]."
            )
        if duration.op == "const" and duration.value < 0:
            raise FormulaError(f"A delay of {duration.value:g} s would read the future. Make it zero or more.")
        if self.closed and (source, duration) not in self.delays:
            raise FormulaError("This delay is not among the system's. Add it to the system, as an output.")
        made = Delay(self.inputs.index(source), duration, variable(f"u[{len(self.inputs) + len(self.delays)}]"))
        return self.delays.setdefault((source, duration), made).variable


class _Irregular(Exception):
    """The terms of a sum are not all alike, so it cannot stay a loop."""


class Expansion(Evaluator):
    """Evaluates a system's formulas in one scope. A function sees its own arguments and the system's names."""

    def __init__(self, context: Context, scope: Mapping[str, Node]) -> None:
        super().__init__(scope, context.x)
        self.context, self.system = context, context.system
        self._bound: dict[str, Node] = {}  # The arguments and indices in force.
        self._values: dict[Hashable, Node] = {}
        self._inside = 0  # How many functions and sums hold the item in hand.
        self._repeats = 1  # How often those sums repeat it.
        self._terms: _Terms | None = None  # Those of the sum that is being tried as a loop.

    def __call__(self, expression: sympy.Expr, place: str) -> Node:
        """The formula's node; `place` opens the message of any error."""
        try:
            return self.walk(expression, ALWAYS)
        except FormulaError as error:
            raise FormulaError(f"In {place}: {error}") from None
        except RecursionError:
            raise FormulaError(f"In {place}: Its functions are nested too deeply. Merge some of them.") from None

    @cached_property
    def tree(self) -> Tree:
        """The system's links."""
        system, q = self.system, {name: self.scope[name] for name in self.system.coordinates}
        return Tree(system.links, system.gravity, q, lambda item: evaluate(item, self.scope))

    @cached_property
    def _places(self) -> dict[str, Node]:
        return dict(zip(self.system.places, self.tree.places(), strict=True))

    def walk(self, item: sympy.Expr, used: Node) -> Node:
        if self._inside:
            self._spend(1)
        return super().walk(item, used)

    def symbol(self, name: str, used: Node) -> Node:
        return self._bound[name] if name in self._bound else self._global(name, used)

    def call(self, name: str, arguments: Sequence[sympy.Expr], used: Node) -> Node:
        if name == "sum":
            return self._sum(arguments[:-1], arguments[-1], used)
        if name == "delay":
            return self.context.delayed(*(self._uniform(self.walk(item, ALWAYS)) for item in arguments))
        if name.endswith(SUBSCRIPT):
            return self._element(name.removesuffix(SUBSCRIPT), [self.walk(item, ALWAYS) for item in arguments], used)
        if name == "==":
            left, right = (self.walk(item, ALWAYS) for item in arguments)
            self._of_indices([left, right], "== and != compare indices alone. Compare others with <, <=, > or >=.")
            return where(left - right, 0, 1)
        if name in self.system.functions and self.system.functions[name].arguments:
            return self.applied(name, [self.walk(item, used) for item in arguments], used)
        return super().call(name, arguments, used)

    def _global(self, name: str, used: Node) -> Node:
        system = self.system
        if name in self.scope:
            return self.scope[name]
        if name in system.indices.sizes:
            return constant(system.indices.sizes[name])
        if name in system.places:
            return self._places[name]
        if name in system.parts or name in system.outputs:
            return self.applied(name, [], used)
        if name in system.indices.ranges:
            raise FormulaError(
                f"The index {name} has no value there. Sum over it, as in sum({name}, …), put it in the key, as in "
                f'"q[{name}]", or pass it to the function as an argument.'
            )
        raise FormulaError(f"It needs {name}, which cannot be used there. Write it in other variables.")

    def applied(self, name: str, arguments: Sequence[Node], used: Node = ALWAYS) -> Node:
        """The value of a function, a named part or an output."""
        key = (name, used, *arguments)
        if key not in self._values:
            function = self.system.functions.get(name)
            formulas = function.formulas if function else [self.system.outputs[name]]
            bound = dict(zip(function.arguments, arguments, strict=True)) if function and not function.grid else {}
            values = [self._within(bound, formula, used) for formula in formulas]
            if function and function.grid:
                self._spend(4 * len(values))
                values = [interpolated(function.grid, values, arguments)]
            if name in self.context.learned:
                self._spend(100)
                values = [values[0] + self.context.learned[name](list(map(self._uniform, arguments)))]
            if name in self.system.learned:
                self.context.uses.setdefault(name, {})[used, *arguments] = None
            self._values[key] = values[0]
        return self._values[key]

    def _within(self, bound: dict[str, Node], item: sympy.Expr, used: Node, repeats: int = 1) -> Node:
        outer = self._bound, self._inside, self._repeats
        self._bound, self._inside, self._repeats = bound, self._inside + 1, self._repeats * repeats
        try:
            return self.walk(item, used)
        finally:
            self._bound, self._inside, self._repeats = outer

    def _spend(self, steps: int) -> None:
        self.context.steps += steps
        if self.context.steps > MAX_STEPS:
            raise FormulaError(
                f"With its functions and sums written out, the system is over the limit of {MAX_STEPS:,} operations. "
                "Use a smaller size, or fewer calls within calls."
            )

    def _uniform(self, node: Node) -> Node:
        if self._terms and node in self._terms.varying:
            raise _Irregular
        return node

    def _of_indices(self, nodes: Sequence[Node], otherwise: str) -> None:
        if any(node.op == "var" and not (self._terms and node in self._terms.indices) for node in ordered(nodes)):
            raise FormulaError(otherwise)

    def _element(self, array: str, subscripts: list[Node], used: Node) -> Node:
        if all(node.op == "const" for node in subscripts):
            return self._global(self._name(array, [node.value for node in subscripts]), used)
        self._of_indices(subscripts, f"The subscript of {array} must be made of indices and whole numbers.")
        assert self._terms is not None
        rows, positions = np.unique(self._terms.values(subscripts), axis=0, return_inverse=True)
        try:
            nodes = [self._global(self._name(array, row), ALWAYS) for row in rows.tolist()]
        except FormulaError:
            raise _Irregular from None  # A condition may keep the subscript in range; term by term, that shows.
        column = self._terms.column(nodes, positions.ravel())
        if any(node in self.floored for node in nodes):
            self.floored.add(column)
        return column

    def _name(self, array: str, subscripts: list[float]) -> str:
        whole = all(value >= 0 and value % 1 == 0 for value in subscripts)
        if whole and (name := element(array, map(int, subscripts))) in self.system.names:
            return name
        shown = ", ".join(f"{value:g}" for value in subscripts)
        raise FormulaError(
            f"{array}[{shown}] is out of range: the system has no such entry. Check the name, and keep the subscript "
            "in range with a condition, as in sum(i < n, …) or where(i < n, …, 0)."
        )

    def _sum(self, conditions: Sequence[sympy.Expr], term: sympy.Expr, used: Node) -> Node:
        for node in [used, *self._bound.values()]:
            self._uniform(node)
        grid = self._range(conditions)
        count = len(next(iter(grid.values())))
        if count >= LOOP_TERMS and count * self._repeats >= LOOP_WORK and self._is_over_pairs(grid):
            looped = self._looped(grid, term, used)
            if looped is not None:
                return looped
        total = constant(0)
        for values in zip(*grid.values(), strict=True):
            total += self._within(self._bound | dict(zip(grid, map(constant, values), strict=True)), term, used, count)
        return total

    def _is_over_pairs(self, grid: Mapping[str, np.ndarray]) -> bool:
        """A sum over one index grows only as the state does, unless something repeats it."""
        return len(grid) > 1 or self._repeats > 1

    def _range(self, conditions: Sequence[sympy.Expr]) -> dict[str, np.ndarray]:
        """For each term of a sum, the values of the indices that the sum runs over."""
        named = {name for condition in conditions for name in names_in(condition)} - self._bound.keys()
        ranges = {name: span for name, span in self.system.indices.ranges.items() if name in named}
        if not ranges:
            raise FormulaError(
                "A sum names no index to run over that is not already in use. Put one first, as in sum(j, x[j]) or "
                "sum(j < i, x[j])."
            )
        self.context.terms += math.prod(map(len, ranges.values()))
        if self.context.terms > MAX_TERMS:
            raise FormulaError(f"The system's sums run over the limit of {MAX_TERMS:,} terms. Use a smaller size.")
        self._spend(20)
        grid = dict(zip(ranges, (axis.ravel() for axis in np.meshgrid(*ranges.values(), indexing="ij")), strict=True))
        outer, self._terms = self._terms, _Terms(grid)
        try:
            bound = self._bound | self._terms.bound
            tests = [self._within(bound, item, ALWAYS) for item in conditions if not _is_among(item, ranges)]
            self._of_indices(tests, "A sum's condition may use indices alone. Put others in a where(…) in its term.")
            kept = self._terms.values(tests).all(axis=1)
        finally:
            self._terms = outer
        return {name: values[kept] for name, values in grid.items()}

    def _looped(self, grid: dict[str, np.ndarray], term: sympy.Expr, used: Node) -> Node | None:
        outer, self._terms = self._terms, _Terms(grid)
        try:
            body = self._within(self._bound | self._terms.bound, term, used)
            return self._terms.summed(body, self.context.unlooped)
        except _Irregular:
            return None
        finally:
            self._terms = outer


def _is_among(item: sympy.Expr, names: Collection[str]) -> bool:
    return item.is_Symbol and item.name in names


class _Terms:
    """All the terms of a sum at once. A variable stands for each thing that differs between them."""

    def __init__(self, grid: Mapping[str, np.ndarray]) -> None:
        self._grid, self._count = grid, len(next(iter(grid.values())))
        self._columns: dict[tuple[tuple[Node, ...], bytes], Node] = {}
        self.varying = Dependents(())
        self.bound = {}
        for name, values in grid.items():
            distinct, positions = np.unique(values, return_inverse=True)
            self.bound[name] = self.column([constant(value) for value in distinct], positions)
        self.indices = list(self.bound.values())

    def column(self, nodes: Sequence[Node], positions: np.ndarray) -> Node:
        """The variable that is `nodes[positions[t]]` in term t."""
        key = tuple(nodes), positions.astype(np.int32).tobytes()
        if key not in self._columns:
            self._columns[key] = variable(f"column {next(_SERIAL)}")
            self.varying.add(self._columns[key])
        return self._columns[key]

    def values(self, nodes: Sequence[Node]) -> np.ndarray:
        """Formulas in the indices for every term, shape (terms, nodes)."""
        return Program(self.indices, nodes)(*self._grid.values())

    def summed(self, body: Node, unlooped: Collection[Node]) -> Node:
        """The sum as a loop. What is the same in every term is computed outside it."""
        sources: dict[Node, int] = {}
        reads = {}
        inner = [node for node in ordered([body]) if node in self.varying]
        for (nodes, positions), column in self._columns.items():
            if column in inner:
                places = np.array([sources.setdefault(node, len(sources)) for node in nodes])
                reads[column] = places[np.frombuffer(positions, np.int32)]
        for node in [body, *(arg for user in inner for arg in user.args)]:
            if node not in self.varying and node.op != "const":
                reads[node] = np.full(self._count, sources.setdefault(node, len(sources)))
        if not set(unlooped).isdisjoint(ordered(sources)):
            raise _Irregular
        return loop([body], reads, list(sources), [np.zeros(self._count, int)], 1).items()[0]


_SERIAL = count()
