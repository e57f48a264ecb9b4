"""Parsed formulas as graph nodes: the one place that gives each function its meaning."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial, reduce

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.graph.node import ELEMENTWISE, Node, apply, constant, depends_on


def wrap(angle: Node) -> Node:
    """The same angle in [-π, π)."""
    return angle - math.tau * apply("floor", angle / math.tau + 0.5)


def _cosh(x: Node) -> Node:
    return (apply("exp", x) + apply("exp", -x)) / 2


def _asinh(x: Node) -> Node:
    side = apply("where", apply("less", x, 0), -1, 1)
    return side * apply("log", side * x + apply("sqrt", x * x + 1))


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, name) for name in ELEMENTWISE},
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "asin": lambda x: apply("atan2", x, apply("sqrt", (1 - x) * (1 + x))),
    "acos": lambda x: apply("atan2", apply("sqrt", (1 - x) * (1 + x)), x),
    "atan": lambda x: apply("atan2", x, 1),
    "sinh": lambda x: apply("tanh", x) * _cosh(x),
    "cosh": _cosh,
    "asinh": _asinh,
    "log10": lambda x: apply("log", x) / math.log(10),
    "log2": lambda x: apply("log", x) / math.log(2),
    "ceil": lambda x: -apply("floor", -x),
    "wrap": wrap,
    "hypot": lambda x, y: _root(x * x + y * y, constant(0.5)),
    "mod": lambda x, y: x - y * apply("floor", x / y),
    "clip": lambda x, low, high: apply("min", apply("max", x, low), high),
    "min": lambda *xs: reduce(partial(apply, "min"), xs),
    "max": lambda *xs: reduce(partial(apply, "max"), xs),
}


def evaluate(expression: sympy.Expr, scope: Mapping[str, Node], floored: Collection[Node] = ()) -> Node:
    """The node for an expression from `parse_formula`, with `scope` giving the node of each name.

    Args:
        floored: A root or fractional power of anything that depends on these nodes is zero where its base is
            negative, so that a level which a step carries just past empty stays usable.
    """

    def power(base: Node, exponent: Node) -> Node:
        fractional = exponent.op == "const" and exponent.value > 0 and not exponent.value.is_integer()
        if fractional and depends_on([base], floored):
            return _root(base, exponent)
        return base**exponent

    def walk(item: sympy.Expr) -> Node:
        node = build(item)
        if node.op == "const" and not math.isfinite(node.value):
            raise FormulaError(f"A constant part of a formula comes to {node.value}. Look for 1/0, log(0) or overflow.")
        return node

    def build(item: sympy.Expr) -> Node:
        if item.is_Symbol:
            return scope[item.name]
        if item.is_Atom:
            return constant(float(item))
        if item.is_Mul:
            product = constant(1)
            for factor in item.args:
                inverse = factor.is_Pow and factor.exp is sympy.S.NegativeOne
                product = product / walk(factor.base) if inverse else product * walk(factor)
            return product
        args = [walk(arg) for arg in item.args]
        if item.is_Add:
            return reduce(lambda total, term: total - term.args[0] if term.op == "neg" else total + term, args)
        if item.is_Pow:
            return power(*args)
        name = item.func.__name__
        return power(args[0], constant(0.5)) if name == "sqrt" else _FUNCTIONS[name](*args)

    return walk(expression)


def _root(base: Node, exponent: Node) -> Node:
    empty = apply("less", base, 1e-300)
    # The inner choice keeps the derivative finite on the side that is not taken.
    return apply("where", empty, 0, apply("where", empty, 1, base) ** exponent)
