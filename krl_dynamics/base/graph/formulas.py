"""Parsed formulas as graph nodes: the one place that gives each function its meaning.

A derivative multiplies through every part of a graph, even a branch that is not taken, and 0·∞ is NaN. So wherever a
result is replaced by `where`, the argument is replaced too. That keeps slopes of every order finite, in every engine.
"""

import math
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial, reduce

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import names_in
from krl_dynamics.base.graph.node import ELEMENTWISE, Node, apply, constant, depends_on, less, where

ALWAYS = constant(1)
_HARMLESS = 0.5  # Every function has a value and a slope here.
_TINY = 1e-300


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


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, name) for name in ELEMENTWISE},
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "asin": lambda x: apply("atan2", x, _power((1 - x) * (1 + x), 0.5)),
    "acos": lambda x: apply("atan2", _power((1 - x) * (1 + x), 0.5), x),
    "atan": lambda x: apply("atan2", x, 1),
    "atan2": _atan2,
    "exp": _exp,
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


def evaluate(
    expression: sympy.Expr,
    scope: Mapping[str, Node],
    floored: Collection[Node] = (),
    calls: Mapping[str, Callable[..., Node]] | None = None,
) -> Node:
    """The node for an expression from `parse_formula`, with `scope` giving the node of each name.

    Args:
        floored: A root or fractional power of anything that depends on these nodes is zero where its base is
            negative, so that a level which a step carries just past empty stays usable.
        calls: The meanings of further functions.
    """

    @cache
    def is_floored(name: str) -> bool:
        return depends_on([scope[name]], floored)

    def walk(item: sympy.Expr, used: Node) -> Node:
        """`used` is zero where the branch that holds the item is not taken."""
        node = build(item, used)
        if node.op == "const" and not math.isfinite(node.value):
            raise FormulaError(f"A constant part of a formula comes to {node.value}. Look for 1/0, log(0) or overflow.")
        return node

    def argument(item: sympy.Expr, used: Node) -> Node:
        node = walk(item, used)
        return node if node.op == "const" else where(used, node, _HARMLESS)

    def power(base: sympy.Expr, exponent: sympy.Expr, used: Node) -> Node:
        if exponent.is_Integer and exponent >= 0:
            return walk(base, used) ** int(exponent)
        return _power(argument(base, used), argument(exponent, used), any(map(is_floored, names_in(base))))

    def build(item: sympy.Expr, used: Node) -> Node:
        if item.is_Symbol:
            return scope[item.name]
        if item.is_Atom:
            return constant(float(item))
        if item.is_Add:
            terms = [walk(term, used) for term in item.args]
            return reduce(lambda total, term: total - term.args[0] if term.op == "neg" else total + term, terms)
        if item.is_Mul:
            product = constant(1)
            for factor in item.args:
                if not (factor.is_Pow and factor.exp is sympy.S.NegativeOne):
                    product = product * walk(factor, used)
                elif (divisor := argument(factor.base, used)).equals(0):
                    raise FormulaError("A formula divides by a constant that is zero. Correct the divisor.")
                else:
                    product = product / divisor
            return product
        if item.is_Pow:
            return power(item.base, item.exp, used)
        name = item.func.__name__
        if calls and name in calls:
            return calls[name](*(walk(arg, ALWAYS) for arg in item.args))
        if name == "sqrt":
            return power(item.args[0], sympy.S.Half, used)
        if name == "where":
            choice = walk(item.args[0], used)
            first, second = where(used, choice, 0), where(choice, 0, used)
            return where(choice, walk(item.args[1], first), walk(item.args[2], second))
        return _FUNCTIONS[name](*((argument if name in _PARTIAL else walk)(arg, used) for arg in item.args))

    return walk(expression, ALWAYS)
