"""Parsed formulas as graph nodes: the one place that gives each function its meaning.

A derivative multiplies through every part of a graph, even a branch that is not taken, and 0·∞ is NaN. So wherever a
result is replaced by `where`, the argument is replaced too. That keeps slopes of every order finite, in every engine.
"""

import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import function_name
from krl_dynamics.base.graph.node import ELEMENTWISE, Node, apply, constant, less, ordered, where

ALWAYS = constant(1)
_HARMLESS = 0.5  # Every function has a value and a slope here.
_TINY = 1e-300
_ERF_END = 6.0  # erf rounds to 1 from here on.


def wrap(angle: Node) -> Node:
    """The same angle in [-π, π)."""
    return angle - math.tau * apply("floor", angle / math.tau + 0.5)


def _power(base: Node, exponent: Node | float, floored: bool = False) -> Node:
    """A positive fractional power has zero slope at a base of zero; if `floored`, it is zero below that too."""
    exponent = constant(exponent)
    fractional = where(less(0, exponent), exponent - apply("floor", exponent), 0)
    empty = where(fractional, less(base if floored else apply("abs", base), _TINY), 0)
    return where(empty, 0, where(empty, 1, base) ** exponent)


def _exp(x: Node) -> Node:
    overflows = less(math.log(sys.float_info.max), x)  # As it does in a steep logistic curve, which stays finite.
    return where(overflows, math.inf, apply("exp", where(overflows, 0, x)))


def _side(x: Node) -> Node:
    return where(less(x, 0), -1, 1)  # Unlike sign and abs, this leaves a smooth function its slopes at zero.


def _cosh(x: Node) -> Node:
    grown = _exp(_side(x) * x)
    return (grown + 1 / grown) / 2


def _asinh(x: Node) -> Node:
    return _side(x) * apply("log", _side(x) * x + apply("sqrt", x * x + 1))


def _atan2(y: Node, x: Node) -> Node:
    away = where(y, 1, x)  # From the origin, where the angle is zero and has no slope.
    return apply("atan2", where(away, y, 0), where(away, x, 1))


def _erf(x: Node) -> Node:
    """tanh(x·s(w)) with w = x²/(x² + 16), where s is a Chebyshev series. It is good to round-off, and within ±1."""
    x = apply("min", apply("max", x, -_ERF_END), _ERF_END)
    twice = 4 / _squeezed(_ERF_END) * _squeezed(x) - 2
    first, *others = _erf_series()
    last, before = constant(0), constant(0)
    for coefficient in reversed(others):  # Clenshaw's recurrence.
        last, before = twice * last + (coefficient - before), last
    return apply("tanh", x * (twice * last / 2 + (first - before)))


def _squeezed(x: Any) -> Any:
    return x * x / (x * x + 16)


@cache
def _erf_series() -> list[float]:
    def slope(z: float) -> float:
        w = (z + 1) / 2 * _squeezed(_ERF_END)
        x = math.sqrt(16 * w / (1 - w))
        return math.log1p(2 * math.erf(x) / math.erfc(x)) / (2 * x)

    points = np.polynomial.chebyshev.chebpts1(200)  # Many more than terms, so that the values' round-off averages out.
    return np.polynomial.chebyshev.chebfit(points, [slope(z) for z in points], 26).tolist()


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, name) for name in ELEMENTWISE},
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "asin": lambda x: apply("atan2", x, _power((1 - x) * (1 + x), 0.5)),
    "acos": lambda x: apply("atan2", _power((1 - x) * (1 + x), 0.5), x),
    "atan": lambda x: apply("atan2", x, 1),
    "atan2": _atan2,
    "exp": _exp,
    "erf": _erf,
    "sinh": lambda x: apply("tanh", x) * _cosh(x),
    "cosh": _cosh,
    "asinh": _asinh,
    "log10": lambda x: apply("log", x) / math.log(10),
    "log2": lambda x: apply("log", x) / math.log(2),
    "ceil": lambda x: -apply("floor", -x),
    "wrap": wrap,
    "hypot": lambda x, y: _power(x * x + y * y, 0.5, floored=True),
    "mod": lambda x, y: x - y * apply("floor", x / y),
    "clip": lambda x, low, high: apply("min", apply("max", x, low), high),
    "min": lambda *xs: reduce(partial(apply, "min"), xs),
    "max": lambda *xs: reduce(partial(apply, "max"), xs),
}
# Those that can turn finite arguments into NaN or infinity.
_PARTIAL = {"asin", "acos", "asinh", "exp", "sinh", "cosh", "log", "log10", "log2", "mod"}


def evaluate(expression: sympy.Expr, scope: Mapping[str, Node], floored: Collection[Node] = ()) -> Node:
    """The node for an expression from `parse_formula`, with `scope` giving the node of each name.

    Args:
        floored: A root or fractional power of anything that depends on these nodes is zero where its base is
            negative, so that a level which a step carries just past empty stays usable.
    """
    return Evaluator(scope, floored).walk(expression, ALWAYS)


class Evaluator:
    """Turns expressions into nodes. A subclass may give `symbol` and `call` more to know.

    In each method, `used` is zero where the branch that holds the item is not taken.
    """

    def __init__(self, scope: Mapping[str, Node], floored: Collection[Node] = ()) -> None:
        self.scope = scope
        self.floored = Dependents(floored)

    def walk(self, item: sympy.Expr, used: Node) -> Node:
        """The item's node."""
        node = self._build(item, used)
        if node.op == "const" and not math.isfinite(node.value):
            raise FormulaError(f"A constant part of a formula comes to {node.value}. Look for 1/0, log(0) or overflow.")
        return node

    def symbol(self, name: str, used: Node) -> Node:
        """The node of a name."""
        return self.scope[name]

    def call(self, name: str, arguments: Sequence[sympy.Expr], used: Node) -> Node:
        """The node of a function's value."""
        if name == "sqrt":
            return self._power(arguments[0], sympy.S.Half, used)
        if name == "where":
            choice = self.walk(arguments[0], used)
            if choice.op == "const":
                return self.walk(arguments[2 if choice.equals(0) else 1], used)
            first, second = where(used, choice, 0), where(choice, 0, used)
            return where(choice, self.walk(arguments[1], first), self.walk(arguments[2], second))
        nodes = [self.walk(argument, used) for argument in arguments]
        return _FUNCTIONS[name](*([_harmless(node, used) for node in nodes] if name in _PARTIAL else nodes))

    def _power(self, base: sympy.Expr, exponent: sympy.Expr, used: Node) -> Node:
        node = self.walk(base, used)
        if exponent.is_Integer and exponent >= 0:
            return node ** int(exponent)
        return _power(_harmless(node, used), _harmless(self.walk(exponent, used), used), node in self.floored)

    def _product(self, factors: Sequence[sympy.Expr], used: Node) -> Node:
        parts = []
        for factor in factors:
            divides = factor.is_Pow and factor.exp is sympy.S.NegativeOne
            parts.append((self.walk(factor.base if divides else factor, used), divides))
        for i, (size, divides) in enumerate(parts):  # v/abs(v) is sign(v), which has a value at zero, and can stick.
            for j, (node, under) in enumerate(parts if size.op == "abs" else ()):
                if under != divides and size.args[0] in (node, -node):
                    parts[i], parts[j] = (ALWAYS, False), (apply("sign", node), False)
                    break
        product = constant(1)
        for node, divides in parts:
            if divides and node.equals(0):
                raise FormulaError("A formula divides by a constant that is zero. Correct the divisor.")
            if divides:
                product = product / (_bare_root(node) if used is ALWAYS else _harmless(node, used))
            else:
                product = product * node
        return product

    def _build(self, item: sympy.Expr, used: Node) -> Node:
        if item.is_Symbol:
            return self.symbol(item.name, used)
        if item.is_Atom:
            return constant(float(item))
        if item.is_Add:
            terms = [self.walk(term, used) for term in item.args]
            return reduce(lambda total, term: total - term.args[0] if term.op == "neg" else total + term, terms)
        if item.is_Mul:
            return self._product(item.args, used)
        if item.is_Pow:
            return self._power(item.base, item.exp, used)
        return self.call(function_name(item), item.args, used)


def _bare_root(divisor: Node) -> Node:
    """A square root without `_power`'s care for its slope at zero, where a quotient has no value anyway."""
    if divisor.op == "where" and (root := divisor.args[2]).op == "sqrt" and root.args[0].op == "where":
        base = root.args[0].args[2]
        if divisor in (_power(base, 0.5), _power(base, 0.5, floored=True)):
            return apply("sqrt", base)
    return divisor


def _harmless(node: Node, used: Node) -> Node:
    return node if node.op == "const" else where(used, node, _HARMLESS)


class Dependents:
    """The nodes that depend on any of some others. Each node is looked at once, however often it is asked about."""

    def __init__(self, sources: Collection[Node]) -> None:
        self._known = dict.fromkeys(sources, True)

    def add(self, source: Node) -> None:
        """Take in one more source, which nothing that was asked about uses."""
        self._known[source] = True

    def __contains__(self, node: Node) -> bool:
        for new in ordered([node], self._known):
            self._known[new] = any(self._known[arg] for arg in new.args)
        return self._known[node]
