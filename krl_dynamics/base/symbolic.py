"""Users' SymPy expressions as formula text, which is then parsed and saved like any other."""

from collections.abc import Mapping
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import FUNCTIONS, is_name

_RENAMED = {"Abs": "abs", "Min": "min", "Max": "max", "Mod": "mod", "ceiling": "ceil"}
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_LOGARITHMIC = (sympy.acosh, sympy.atanh)


def as_text(value: Any) -> Any:
    """The value with every SymPy object in it, keys included, replaced by text, or by a number if it is one."""
    if isinstance(value, Mapping):
        return {as_text(key): as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple | sympy.MatrixBase):
        return [as_text(item) for item in value]
    if isinstance(value, sympy.Expr) and value.is_number and value.is_real:
        return int(value) if value.is_Integer else float(value)
    return _written(value) if isinstance(value, sympy.Basic) else value


def _written(item: sympy.Basic) -> str:
    if item.is_Symbol:
        if not is_name(item.name):
            raise FormulaError(f"The symbol {item.name!r} cannot be a name. Use letters, digits and underscores.")
        return item.name
    if item is sympy.pi:
        return "pi"
    if item is sympy.true or item is sympy.false:
        return str(int(bool(item)))
    if item.is_Atom and item.is_real:  # Infinity is not.
        return str(item) if item.is_Rational else repr(float(item))
    if item.is_Add:
        first, *rest = map(_written, item.as_ordered_terms())
        return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)
    if item.is_Mul or item.is_Pow:
        return _product(item)
    if isinstance(item, sympy.Derivative):
        return _derivative(item)
    if isinstance(item, sympy.Piecewise):
        (value, condition), *others = item.args
        if condition is sympy.true:
            return _operand(value)
        if not others:
            raise FormulaError(f"{item} has no value where its conditions fail. End it with a pair (value, True).")
        return f"where({_written(condition)}, {_written(value)}, {_written(sympy.Piecewise(*others))})"
    if item.is_Relational:
        return f"{_written(item.lhs)} {item.rel_op} {_written(item.rhs)}"
    if isinstance(item, sympy.And | sympy.Or):
        return f" {type(item).__name__.lower()} ".join(f"({_written(argument)})" for argument in item.args)
    if isinstance(item, sympy.Not):
        return f"not ({_written(item.args[0])})"
    return _call(item)


def _call(item: sympy.Basic) -> str:
    name = type(item).__name__
    if _is_signal(item):
        return name
    if isinstance(item, sympy.Heaviside):
        argument, at_zero = map(_operand, item.args)
        return f"where({argument} > 0, 1, where({argument} < 0, 0, {at_zero}))"
    if isinstance(item, _LOGARITHMIC):
        return _operand(item.rewrite(sympy.log))
    if name in _RECIPROCALS:
        return f"(1/{_RECIPROCALS[name]}({_written(item.args[0])}))"
    name = _RENAMED.get(name, name)
    if name not in FUNCTIONS and not isinstance(item, AppliedUndef):
        raise FormulaError(f"A formula cannot hold SymPy's {name}, in {str(item)[:70]}. Write it with plain functions.")
    return f"{name}({', '.join(map(_written, item.args))})"


def _is_signal(item: sympy.Basic) -> bool:
    """Whether it is q(t), as `dynamicsymbols` makes them."""
    return isinstance(item, AppliedUndef) and [str(argument) for argument in item.args] == ["t"]


def _derivative(item: sympy.Derivative) -> str:
    if _is_signal(item.expr) and item.derivative_count <= 2:
        return f"{_written(item.expr)}_{'d' * item.derivative_count}ot"
    if (done := item.doit()) == item:
        raise FormulaError(f"A formula cannot hold {str(item)[:70]}. Only q(t) has derivatives, up to the second.")
    return _operand(done)


def _product(item: sympy.Expr) -> str:
    if item.is_Mul and item.as_coeff_Mul()[0].is_negative:
        return f"-{_operand(-item, product=True)}"
    above, below = [], []
    for factor in item.as_ordered_factors():
        base, exponent = factor.as_base_exp() if factor.is_Pow else (factor, sympy.S.One)
        if factor.is_Rational:
            above += [str(factor.p)] * (factor.p != 1)
            below += [str(factor.q)] * (factor.q != 1)
        elif exponent.is_Number and exponent < 0:
            below.append(_power(base, -exponent))
        else:
            above.append(_power(base, exponent))
    return "/".join(["*".join(above) or "1", *below])


def _power(base: sympy.Expr, exponent: sympy.Expr) -> str:
    if exponent is sympy.S.Half:
        return f"sqrt({_written(base)})"
    return _operand(base) if exponent is sympy.S.One else f"{_operand(base)}^{_operand(exponent)}"


def _operand(item: sympy.Basic, product: bool = False) -> str:
    """In brackets, unless it binds tightly. With `product`, a product counts as doing so."""
    text = _written(item)
    compound = item.is_Mul or item.is_Pow or (item.is_Rational and not item.is_Integer)
    return f"({text})" if item.is_Add or text[0] == "-" or (compound and not product) else text
