"""Formula text as a SymPy expression. The text is walked as a syntax tree, and never evaluated."""

import ast
import math
import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import sympy

from krl_dynamics.base.errors import FormulaError, suggestion

MAX_LENGTH = 100_000
MAX_NESTING = 50
MAX_EXPONENT = 1_000

# Each function's name, and the least and most arguments that it takes.
FUNCTIONS = {
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh"], (1, 1)),
    **dict.fromkeys(["exp", "log", "log10", "log2", "sqrt", "abs", "sign", "floor", "ceil", "wrap", "erf"], (1, 1)),
    **dict.fromkeys(["atan2", "hypot", "mod"], (2, 2)),
    **dict.fromkeys(["clip", "where"], (3, 3)),
    **dict.fromkeys(["min", "max"], (2, 100)),
}
Arities = Mapping[str, tuple[int, int]]
SUBSCRIPT = "[]"  # Among a formula's functions, this allows `q[i]`, which is a call of "q[]", and `==` and `!=`.
ALIASES = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "ln": "log"}
_NAME = r"[^\W\d]\w*"
_WORDS = ("and", "or", "not")
_TOKEN = re.compile(rf"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|`(?P<quoted>[^`]+)`|(?P<name>{_NAME})|\s+")
_SIGNS = str.maketrans({"−": "-", "–": "-", "⋅": "*", "·": "*", "×": "*", "^": "**", "≤": "<=", "≥": ">="})
_STRAY = re.compile(r"[^a-z0-9 +\-*/(),<>=!]")
_STRAY_BESIDE_SUBSCRIPTS = re.compile(r"[^a-z0-9 +\-*/(),<>=!\[\]]")
_ALLOWED = (
    "only numbers, names, + - * / ^, comparisons and plain calls such as sin(x) are allowed. "
    "Put a name with spaces or dots in `backticks`."
)
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_NESTING} levels. Flatten it."


def is_name(text: str) -> bool:
    """Whether a formula can use this as a name without backticks."""
    return text.isidentifier() and text not in _WORDS and re.fullmatch(_NAME, text) is not None


def symbol(name: str) -> sympy.Symbol:
    """The symbol that `parse_formula` uses for a name."""
    return sympy.Symbol(name, real=True)


def names_in(expression: sympy.Expr) -> set[str]:
    """The names of the symbols in an expression."""
    return {item.name for item in expression.free_symbols}


def renamed(text: str, names: Mapping[str, str | int]) -> str:
    """A formula's text with some of its names replaced by others, of any spelling, or by counting numbers."""

    def replacement(token: re.Match[str]) -> str:
        new = names.get(token["name"] or token["quoted"])
        if new is None or text[token.end() :].lstrip().startswith("("):
            return token[0]
        return str(new) if isinstance(new, int) or is_name(new) else f"`{new}`"

    return _TOKEN.sub(replacement, text)


def parse_formula(
    text: str,
    names: Collection[str] | None = None,
    where: str = "the formula",
    functions: Arities | None = FUNCTIONS,
) -> sympy.Expr:
    """The expression that `text` spells, exactly as written: nothing is simplified.

    Functions are opaque SymPy functions named as in `FUNCTIONS`; `base.graph.evaluate` gives them their meaning.
    A comparison is 1 where it holds and 0 elsewhere. Backticks quote a name that is not an identifier.

    Args:
        names: The names that it may use, beside `pi`. None allows any.
        where: Its place, for messages, such as "the hamiltonian".
        functions: The functions that it may call, each with the least and most arguments. None allows any.
    """
    if not isinstance(text, str) or not text.strip():
        raise FormulaError(f"Expected text for {where}, such as 'a*x + b', and got {text!r}.")
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"There are {len(text):,} characters in {where}; the limit is {MAX_LENGTH:,}. Shorten it.")
    return _Walker(text, names, where, functions).parse()


def function_name(item: sympy.Expr) -> str:
    """The name of the function that an expression calls."""
    return item.func.__name__


_function = cache(sympy.Function)  # Each call would make a class.


def _call(name: str, *arguments: sympy.Expr) -> sympy.Expr:
    return _function(name)(*arguments, evaluate=False)


def _truth(value: sympy.Expr) -> sympy.Expr:
    return _call("where", value, sympy.S.One, sympy.S.Zero)


def _negative(value: sympy.Expr) -> sympy.Expr:
    return -value if value.is_Number else sympy.Mul(-1, value, evaluate=False)


def _opposite(truth: sympy.Expr) -> sympy.Expr:
    return _call("where", truth, sympy.S.Zero, sympy.S.One)


class _Walker:
    def __init__(self, text: str, names: Collection[str] | None, where: str, functions: Arities | None) -> None:
        self.text, self.names, self.where, self.functions = text, names, where, functions
        self.indexed = functions is None or SUBSCRIPT in functions
        self.tokens: list[re.Match[str]] = []

    def fail(self, problem: str) -> FormulaError:
        shown = self.text if len(self.text) <= 70 else self.text[:67] + "..."
        return FormulaError(f"In {self.where}, {shown!r}: {problem}")

    def parse(self) -> sympy.Expr:
        # Python never sees a user's name or number, so `lambda` is a name like any other.
        source = _TOKEN.sub(self.placeholder, self.text).translate(_SIGNS).strip()
        if stray := (_STRAY_BESIDE_SUBSCRIPTS if self.indexed else _STRAY).search(source):
            raise self.fail(f"{stray[0]!r} has no meaning there; {_ALLOWED}")
        try:
            tree = ast.parse(source, mode="eval")
        except SyntaxError as error:
            if "too many nested" in error.msg:
                raise self.fail(_TOO_DEEP) from None
            raise self.fail("the syntax is wrong. Match the brackets, and write products with *, as in 2*x.") from None
        except (RecursionError, MemoryError):
            raise self.fail("it has too many terms in a row, or too many levels. Group them in brackets.") from None
        return self.walk(tree.body, 0)

    def placeholder(self, match: re.Match[str]) -> str:
        if match.lastgroup is None or match[0] in _WORDS:
            return f" {match[0].strip()} "
        self.tokens.append(match)
        return f" v{len(self.tokens) - 1} "

    def walk(self, node: ast.expr, depth: int) -> sympy.Expr:
        if depth > MAX_NESTING:
            raise self.fail(_TOO_DEEP)
        depth += 1
        match node:
            case ast.Name():
                return self.atom(self.tokens[int(node.id[1:])])
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                terms = [_negative(v) if flip else v for flip, v in self.chain(node, ast.Add, ast.Sub, depth)]
                return sympy.Add(*terms, evaluate=False)
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                chain = self.chain(node, ast.Mult, ast.Div, depth)
                return sympy.Mul(
                    *(sympy.Pow(v, -1, evaluate=False) if flip else v for flip, v in chain), evaluate=False
                )
            case ast.BinOp(op=ast.Pow()):
                exponent = self.walk(node.right, depth)
                if exponent.is_Number and abs(exponent) > MAX_EXPONENT:
                    raise self.fail(f"an exponent is over the limit of {MAX_EXPONENT}. Rescale the quantity.")
                return sympy.Pow(self.walk(node.left, depth), exponent, evaluate=False)
            case ast.UnaryOp(op=ast.USub()):
                return _negative(self.walk(node.operand, depth))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.walk(node.operand, depth)
            case ast.UnaryOp(op=ast.Not()):
                return _opposite(self.walk(node.operand, depth))
            case ast.BoolOp():
                truths = map(_truth, self.each(node.values, depth))
                return _call("min" if isinstance(node.op, ast.And) else "max", *truths)
            case ast.Compare():
                sides = self.each([node.left, *node.comparators], depth)
                # A middle term appears twice, so chains within chains would double the work at each level.
                if any(
                    isinstance(inner, ast.Compare) for middle in node.comparators[:-1] for inner in ast.walk(middle)
                ):
                    raise self.fail("the middle of a chain of comparisons holds another. Join them with 'and'.")
                links = [self.compare(op, *sides[i : i + 2]) for i, op in enumerate(node.ops)]
                return links[0] if len(links) == 1 else _call("min", *links)
            case ast.Call(func=ast.Name(id=placeholder), keywords=[]):
                return self.call(self.tokens[int(placeholder[1:])][0], self.each(node.args, depth))
            case ast.Subscript(value=ast.Name(id=placeholder), slice=inside):
                array = self.tokens[int(placeholder[1:])]["name"]
                subscripts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                if array and subscripts:
                    return _call(array + SUBSCRIPT, *self.each(subscripts, depth))
        raise self.fail(_ALLOWED)

    def each(self, nodes: list[ast.expr], depth: int) -> list[sympy.Expr]:
        return [self.walk(node, depth) for node in nodes]

    def chain(self, node: ast.expr, plain: Any, inverse: Any, depth: int) -> list[tuple[bool, sympy.Expr]]:
        """The operands of a - b + c or a / b * c, each with whether it is inverted. A long chain is not nesting."""
        operands = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, plain | inverse):
            operands.append((isinstance(node.op, inverse), self.walk(node.right, depth)))
            node = node.left
        return [(False, self.walk(node, depth)), *reversed(operands)]

    def atom(self, token: re.Match[str]) -> sympy.Expr:
        if token["number"]:
            value = float(token[0])
            if not math.isfinite(value):
                raise self.fail(f"{token[0][:30]} is too large for a number. Rescale the quantity.")
            return sympy.Integer(int(value)) if value.is_integer() and value < 2**53 else sympy.Float(value)
        name = token["name"] or token["quoted"]
        if name == "pi" and (self.names is None or "pi" not in self.names):
            return sympy.pi
        if self.names is not None and name not in self.names:
            raise self.fail(f"unknown symbol {name[:60]!r}. {suggestion(name, self.names)}")
        return symbol(name)

    def compare(self, op: ast.cmpop, left: sympy.Expr, right: sympy.Expr) -> sympy.Expr:
        match op:
            case ast.Lt():
                return _call("less", left, right)
            case ast.Gt():
                return _call("less", right, left)
            case ast.LtE():
                return _opposite(_call("less", right, left))
            case ast.GtE():
                return _opposite(_call("less", left, right))
            case ast.Eq() if self.indexed:
                return _call("==", left, right)
            case ast.NotEq() if self.indexed:
                return _opposite(_call("==", left, right))
        raise self.fail("compare with <, <=, > or >=; rounding makes a test of equality unreliable.")

    def call(self, name: str, arguments: list[sympy.Expr]) -> sympy.Expr:
        name = ALIASES.get(name, name)
        if self.functions is None:
            return _call(name, *arguments)
        if name not in self.functions:
            offer = suggestion(name, (known for known in self.functions if known != SUBSCRIPT))
            raise self.fail(f"unknown function {name[:60]!r}; a product needs a *. {offer}")
        least, most = self.functions[name]
        if not least <= len(arguments) <= most:
            wanted = least if least == most else f"{least} to {most}"
            raise self.fail(f"{name} takes {wanted} argument(s), not {len(arguments)}.")
        return _call(name, *arguments)
