"""gauss16 on a smooth field: Gauss collocation with eight stages, one in each vector lane.

With L_j = h·b_j·f(Y_j), the stages solve Y_i = x + Σ μ_ij L_j by fixed-point iteration, from a guess that carries the
last step's polynomial on. μ_ij + μ_ji = 1 holds exactly in floating point, so the rounded method is still symplectic.
The sum x + Σ L_j is compensated. Each iteration updates the momenta and then, from those, the coordinates. That about
halves the iterations, and costs little, since the velocities reuse all that depends on the coordinates alone.

Where the forces do not read the momenta p and the velocities v(p) are linear in them, the momenta's stages drop out,
which halves the work again. That is Nyström's form, Q_i = q + h·v(c_i p + Σ η_ij L_j), with η_ij + c_j = η_ji + c_i.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from krl_dynamics.base.graph import Node, Program, constant, depends_on, jacobian, ordered, variable
from krl_dynamics.base.graph.node import ELEMENTWISE, apply, make, substitute
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.simulation import collocation, methods
from krl_dynamics.simulation.compiled.assembly import Assembly, literal
from krl_dynamics.simulation.compiled.kernel import Kernel
from krl_dynamics.simulation.compiled.scan import PARAMETERS, Loop
from krl_dynamics.simulation.compiled.vector_math import VectorMath
from krl_dynamics.simulation.status import HUGE, NOT_CONVERGED

STAGES = 8
# The default for the error that the iteration may leave in a step, relative to each state's size. That error has one
# sign, so it must lie well below round-off, whose errors add up as a random walk.
ROUND_OFF = 1e-19
_UNROLLED = 6  # States. More are looped over.
_INLINED = 5000  # Nodes. Velocities that take more, or a network, are updated with the momenta.
_FASTEST = 1e-3  # The iteration is never trusted to shrink its error by more than this in one go.


class Gauss(Loop):
    """The whole rollout as one function. A row holds x, its status and its step, and then `constants`."""

    def __init__(self, field: Field, powers: int, coordinates: int) -> None:
        n = len(field.x)
        rates, hoisted = _hoist(field.rates, field.theta, "constant")
        self._hoisted = Kernel(Program(field.theta, [*hoisted.values()])) if hoisted else None
        self.carried, self.recorded, self.together = n + 2, n, 1
        self._powers, self._inputs, self._names = powers, len(field.u), [field.t, *field.x, *field.u, *hoisted]
        self._timed = depends_on(rates, [field.t])
        split, shared = _hoist(rates, [name for name in self._names if name not in field.x[coordinates:]], "shared")
        split = substitute(split, {name: node for name, node in shared.items() if node.op == "var"})
        rates, needed = substitute(split, shared), ordered(split[:coordinates])
        if len(needed) > _INLINED or any(node.size for node in needed):
            coordinates, needed = 0, []
        self._velocities = Program([name for name in shared if name in needed], split[:coordinates])
        self._watching = depends_on(rates[:coordinates], field.x[:coordinates])
        self._nystrom = coordinates > 0 and _is_second_order(field, coordinates) and not self._velocities.inputs
        outputs = [*rates[coordinates:], *(shared[name] for name in self._velocities.inputs)]
        super().__init__(Program(self._names, outputs), lanes=STAGES)
        self.cost = 4 * STAGES * (self.cost + 4 * n)

    def constants(self, theta: np.ndarray, tolerance: float) -> np.ndarray:
        """For each row: the tolerance, then all in the field that depends on them alone."""
        result = np.full((len(theta), len(self._names) - self.recorded - self._inputs), tolerance)
        if self._hoisted:
            result[:, 1:] = self._hoisted(theta, result[0])
        return result

    def caller(self) -> str:
        """The assembly of `scan`."""
        writer = _Nystrom if self._nystrom else _Writer
        return writer(self.recorded, self._names, self._inputs, self._velocities, self._watching).write(
            self._powers, self._timed
        )


def _is_second_order(field: Field, coordinates: int) -> bool:
    momenta, velocities = field.x[coordinates:], field.rates[:coordinates]
    others = [field.t, *field.x[:coordinates], *field.u]
    return (
        not depends_on(field.rates[coordinates:], momenta)
        and not depends_on(velocities, others)
        and not depends_on([slope for row in jacobian(velocities, momenta) for slope in row], momenta)
        and not any(node.op in ("sign", "floor", "less") for node in ordered(velocities))
        and all(node.equals(0) for node in substitute(velocities, dict.fromkeys(momenta, constant(0))))
    )


def _hoist(rates: Sequence[Node], given: Sequence[Node], prefix: str) -> tuple[list[Node], dict[Node, Node]]:
    """The rates with a variable for each part that depends only on those `given`, and the parts by variable."""
    steady, new, names = set(given), dict[Node, Node](), dict[Node, Node]()

    def named(node: Node) -> Node:
        if node not in steady or node.op == "const":
            return new.get(node, node)
        return names.setdefault(node, variable(f"{prefix}[{len(names)}]"))

    for node in ordered(rates):
        if node.op == "const" or (node.op in ELEMENTWISE and steady.issuperset(node.args)):
            steady.add(node)
        elif node.op == "div" and node.args[1] in steady:
            steady.add(inverse := 1 / node.args[1])
            new[node] = named(node.args[0]) * named(inverse)
        elif node.args:
            args = [named(arg) for arg in node.args]
            new[node] = apply(node.op, *args) if node.op in ELEMENTWISE else make(node.op, args, node.value, node.size)
    return [named(rate) for rate in rates], {name: node for node, name in names.items()}


def _vector(values: np.ndarray) -> str:
    return "<" + ", ".join(literal(value).removeprefix("splat (").removesuffix(")") for value in values) + ">"


class _Writer:
    """Emits the loops over rows, intervals, steps and iterations. A scalar is a vector of one entry.

    Args:
        velocities: Of `names`, and of its own inputs, which the kernel gives after the forces.
        watching: Whether the coordinates can move in an iteration that leaves the momenta as they are.
    """

    def __init__(self, n: int, names: list[Node], inputs: int, velocities: Program, watching: bool) -> None:
        self.code = code = Assembly()
        self.n, self.names, self.inputs, self.velocities, self.watching = n, names, inputs, velocities, watching
        self.split, self.wide, self.one = len(velocities.outputs), VectorMath(code, STAGES), VectorMath(code, 1)
        self.given, self.got, self.increments = (
            code.buffer(size * STAGES) for size in (len(names), n + len(velocities.inputs), n)
        )
        self.x, self.carry, self.peak, self.weight = (code.buffer(n) for _ in range(4))
        self.change, self.absolute = code.buffer(STAGES), code.buffer(STAGES)
        a, self.b, self.c = map(np.array, collocation.gauss(STAGES))
        lower = np.tril(a / self.b, -1)
        self.mu = lower + np.triu(1 - lower.T, 1) + np.eye(STAGES) / 2
        self.nu = np.array(collocation.gauss_continued(STAGES)) / self.b

    def each(self, first: int, last: int) -> Iterator[str]:
        """The indices of some states."""
        if last - first <= _UNROLLED:
            yield from map(str, range(first, last))
            return
        with self.code.loop(last - first) as i:
            yield self.code.plus(i, first)

    def get(self, buffer: str, i: int | str = 0, width: int = 1) -> str:
        return self.code.load(self.code.offset(buffer, i, width), width)

    def put(self, value: str, buffer: str, i: int | str = 0, width: int = 1) -> None:
        self.code.store(value, self.code.offset(buffer, i, width), width)

    def larger(self, a: str, b: str, width: int = 1) -> str:
        return self.code.choose(self.code.compare("ogt", a, b, width), a, b, width)

    def largest(self, value: str) -> str:
        width = STAGES
        while width > 1:
            halves = [self.code.part(value, width, first, width // 2, width // 2) for first in (0, width // 2)]
            value, width = self.larger(halves[0], halves[1], width // 2), width // 2
        return value

    def branch(self, test: str, a: str, b: str, target: str) -> None:
        """Go to `target` if the comparison holds."""
        code, otherwise = self.code, self.code.name()
        truth = code.emit(f"extractelement <1 x i1> {code.compare(test, a, b, 1)}, i32 0")
        code.lines += [f"br i1 {truth}, label {target}, label {otherwise}", f"{otherwise[1:]}:"]

    def arrive(self, label: str) -> None:
        self.code.lines += [f"br label {label}", f"{label[1:]}:"]

    def mixed(self, i: str, table: np.ndarray, small: str, large: str) -> str:
        """The table times a state's increments, plus two vectors."""
        code, own = self.code, self.code.offset(self.increments, i, STAGES)
        # Four short sums, since each iteration waits for them. The state joins the last of them.
        sums = [small, literal(-0.0), literal(-0.0), large]
        for j in range(STAGES):
            k = j // 2
            sums[k] = self.wide.fma(_vector(table[:, j]), code.repeat(code.offset(own, j), STAGES), sums[k])
        return self.wide.apply("add", [self.wide.apply("add", sums[:2]), self.wide.apply("add", sums[2:])])

    def start(self, i: str) -> list[str]:
        """A state's carry and its value, in every lane."""
        return [self.code.repeat(self.code.offset(buffer, i), STAGES) for buffer in (self.carry, self.x)]

    def stages(self, i: str, table: np.ndarray) -> str:
        """One state at every stage, from its increments."""
        return self.mixed(i, table, *self.start(i))

    def evaluate_velocities(self, weights: str) -> None:
        values = {name: self.get(self.got, i, STAGES) for i, name in enumerate(self.velocities.inputs, self.n)}
        for node in self.velocities.nodes:
            if node in self.names:
                values[node] = self.get(self.given, self.names.index(node), STAGES)
            elif node not in values:
                args = [values[arg] for arg in node.args]
                values[node] = self.wide.apply(node.op, args) if args else literal(node.value)
        for i, node in enumerate(self.velocities.outputs):
            self.put(self.wide.apply("mul", [weights, values[node]]), self.increments, i, STAGES)

    def note(self, i: str, new: str, old: str) -> None:
        """Take in how much a state's stages moved."""
        moved = self.wide.apply("abs", [self.wide.apply("sub", [new, old])])
        relative = self.wide.apply("mul", [moved, self.code.repeat(self.code.offset(self.weight, i), STAGES)])
        for value, buffer in ((moved, self.absolute), (relative, self.change)):
            self.put(self.larger(value, self.get(buffer, 0, STAGES), STAGES), buffer, 0, STAGES)

    def improve(self, i: str, measured: bool) -> None:
        """Set a state's stages afresh."""
        new, place = self.stages(i, self.mu), self.code.plus(i, 1)
        if measured:
            self.note(i, new, self.get(self.given, place, STAGES))
        self.put(new, self.given, place, STAGES)

    def evaluate_forces(self) -> None:
        got = self.code.offset(self.got, self.split, STAGES)
        self.code.lines.append(f"call void @kernel(ptr {self.given}, ptr %weights, ptr {got})")

    def guess(self) -> None:
        """Begin a step."""
        for i in self.each(0, self.n):
            self.put(self.stages(i, self.nu), self.given, self.code.plus(i, 1), STAGES)

    def sweep(self, lengths: str, weights: str) -> None:
        """One iteration."""
        self.evaluate_forces()
        for i in self.each(self.split, self.n):
            self.put(self.wide.apply("mul", [weights, self.get(self.got, i, STAGES)]), self.increments, i, STAGES)
            self.improve(i, True)
        self.evaluate_velocities(weights)
        for i in self.each(0, self.split):
            self.improve(i, self.watching)

    def finish(self, lengths: str) -> None:
        """Complete the increments once the iteration has settled."""

    def iterate(self, lengths: str, weights: str, tolerance: str, size: str, failed: str) -> None:
        """Until the next change would be within the tolerance, or the change is round-off and no longer falls."""
        code, one = self.code, self.one.apply
        history, settled = code.buffer(3), code.name()
        for place, start in enumerate((0, np.inf, 0)):  # The last change, the one before, and the count.
            self.put(literal(start), history, place)
        again = code.label()
        for buffer in (self.change, self.absolute):
            self.put(literal(0), buffer, 0, STAGES)
        self.sweep(lengths, weights)
        change, (last, older, count) = (
            self.largest(self.get(self.change, 0, STAGES)),
            (self.get(history, place) for place in range(3)),
        )
        trusted = self.larger(change, self.one.limit(self.one.limit(last, "ogt", 1), "olt", 0))
        expected = one("mul", [change, self.larger(change, one("mul", [trusted, literal(_FASTEST)]))])
        self.branch("ole", expected, one("mul", [tolerance, trusted]), settled)
        for place, value in enumerate(
            (
                change,
                code.choose(code.compare("ogt", count, literal(0), 1), last, older, 1),
                one("add", [count, literal(1)]),
            )
        ):
            self.put(value, history, place)
        self.branch("oge", count, literal(methods.MAX_ITERATIONS), failed)
        self.branch("olt", change, older, again)
        self.branch(
            "ole",
            self.largest(self.get(self.absolute, 0, STAGES)),
            one("mul", [self.get(size), literal(methods.STALLED)]),
            settled,
        )
        code.lines += [f"br label {again}", f"{settled[1:]}:"]

    def advance(self, size: str, step: Callable[[str], str]) -> None:
        """Add to each state by Kahan's summation, and keep its scale up to date. `size` becomes the sum of scales."""
        one, emit = self.one.apply, self.code.emit
        self.put(literal(0), size)
        for i in self.each(0, self.n):
            old, change = self.get(self.x, i), one("add", [step(i), self.get(self.carry, i)])
            new = one("add", [old, change])
            self.put(one("sub", [change, one("sub", [new, old])]), self.carry, i)
            self.put(new, self.x, i)
            peak = self.larger(self.get(self.peak, i), one("abs", [new]))
            self.put(peak, self.peak, i)
            self.put(emit(f"fdiv <1 x double> {literal(1)}, {peak}"), self.weight, i)
            self.put(one("add", [self.get(size), peak]), size)

    def write(self, powers: int, timed: bool) -> str:
        """The text of the function."""
        code, n, m, wide, one = self.code, self.n, self.inputs, self.wide.apply, self.one.apply
        constants, size = len(self.names) - 1 - n - m, code.buffer(1)
        failed, done, path = code.name(), code.name(), code.emit(f"mul i64 {code.emit('add i64 %intervals, 1')}, {n}")
        with code.loop(code.emit("sub i64 %last, %first")) as index:
            row = code.emit(f"add i64 %first, {index}")
            code.lines.append(f"store double {code.emit(f'sitofp i64 {row} to double')}, ptr %gauge")
            own, series = (
                code.offset("%rows", row, n + 3 + constants),
                code.offset("%series", code.emit(f"mul i64 {row}, %stride")),
            )
            result, tolerance = code.offset("%result", code.emit(f"mul i64 {row}, {path}")), self.get(own, n + 2)
            for i in self.each(0, constants):
                self.put(
                    code.repeat(code.offset(own, code.plus(i, n + 3)), STAGES),
                    self.given,
                    code.plus(i, 1 + n + m),
                    STAGES,
                )
            for i in self.each(0, n):
                for buffer, number in ((self.x, 0), (self.carry, 0), (self.peak, 1e-200)):
                    self.put(literal(number), buffer, i)
                self.put(literal(0), self.increments, i, STAGES)
            self.advance(size, lambda i: self.get(own, i))
            with code.loop("%intervals") as interval:
                start, h, first, last = (self.get(code.offset("%clock", "%intervals", k), interval) for k in range(4))
                lengths, polynomial = code.tile(h, 1, STAGES), code.offset(series, interval, powers * m)
                weights = wide("mul", [lengths, _vector(self.b)])
                step_again = code.label()
                stop, going = code.emit(f"icmp ne i8 0, {code.emit('load volatile i8, ptr %cancelled')}"), code.name()
                code.lines += [f"br i1 {stop}, label %end, label {going}", f"{going[1:]}:"]
                step = self.get(own, n + 1)
                since = wide(
                    "mul", [lengths, wide("add", [code.tile(one("sub", [step, first]), 1, STAGES), _vector(self.c)])]
                )
                if timed:
                    self.put(wide("add", [code.tile(start, 1, STAGES), since]), self.given, 0, STAGES)
                for i in self.each(0, m):
                    terms = [code.repeat(code.offset(polynomial, code.plus(i, p * m)), STAGES) for p in range(powers)]
                    value = reduce(lambda high, low: self.wide.fma(high, since, low), reversed(terms))
                    self.put(value, self.given, code.plus(i, 1 + n), STAGES)
                self.guess()
                self.iterate(lengths, weights, tolerance, size, failed)
                self.finish(lengths)
                self.advance(size, lambda i: code.sum(self.get(self.increments, i, STAGES), STAGES))
                self.branch("uge", self.get(size), literal(HUGE), failed)
                self.put(step := one("add", [step, literal(1)]), own, n + 1)
                self.put(step, "%gauge", 1)
                self.branch("olt", step, last, step_again)
                for i in self.each(0, n):
                    self.put(self.get(self.x, i), code.offset(result, code.plus(interval, 1), n), i)
            code.lines += [f"br label {done}", f"{failed[1:]}:"]
            self.put(literal(NOT_CONVERGED), own, n)
            self.arrive(done)
        self.arrive("%end")
        return code.function("scan", PARAMETERS)


class _Nystrom(_Writer):
    """Only the momenta's increments are iterated. Their places among the kernel's inputs hold the argument of v."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # On a grid of 2⁻⁵³ the sums of coefficients are exact, and so the rounded method is still symplectic.
        self.c, eta = (np.round(table * 2.0**53) / 2.0**53 for table in (self.c, self.mu * self.b @ self.mu))
        self.eta = np.tril(eta) + np.triu(eta.T + (self.c[:, None] - self.c), 1)
        self.continued = self.b[:, None] * np.array(collocation.lagrange(self.c, list(1 + self.c))) / self.b

    def guess(self) -> None:
        for i in self.each(self.split, self.n):
            self.put(self.mixed(i, self.continued, literal(-0.0), literal(-0.0)), self.increments, i, STAGES)

    def sweep(self, lengths: str, weights: str) -> None:
        wide, code = self.wide.apply, self.code
        for i in self.each(self.split, self.n):
            drift = (wide("mul", [part, _vector(self.c)]) for part in self.start(i))
            self.put(self.mixed(i, self.eta, *drift), self.given, code.plus(i, 1), STAGES)
        self.evaluate_velocities(lengths)
        for i in self.each(0, self.split):
            carry, x = self.start(i)
            moved = wide("add", [self.get(self.increments, i, STAGES), carry])
            self.put(wide("add", [moved, x]), self.given, code.plus(i, 1), STAGES)
        self.evaluate_forces()
        for i in self.each(self.split, self.n):
            new = wide("mul", [weights, self.get(self.got, i, STAGES)])
            self.note(i, new, self.get(self.increments, i, STAGES))
            self.put(new, self.increments, i, STAGES)

    def finish(self, lengths: str) -> None:
        """The coordinates gain h·v(p + Σ (1 − c_j) L_j), as a sum over the lanes."""
        for i in self.each(self.split, self.n):
            carry, x = self.start(i)
            carry = self.wide.apply("mul", [carry, literal(1 / STAGES)])
            gained = self.wide.fma(_vector(1 - self.c), self.get(self.increments, i, STAGES), carry)
            self.put(self.wide.fma(x, literal(1 / STAGES), gained), self.given, self.code.plus(i, 1), STAGES)
        self.evaluate_velocities(lengths)
