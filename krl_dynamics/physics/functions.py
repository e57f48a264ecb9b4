"""A system file's `[functions]`: named parts of formulas, functions with arguments, and lookup tables."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import ALIASES, Arities, function_name, is_name, names_in, parse_formula
from krl_dynamics.base.schema import Schema
from krl_dynamics.physics.lookup import Grid, checked_table, is_number

_HEAD = re.compile(r"\s*(\w+)\s*(?:\(([^()]*)\))?\s*")


class FunctionFields(Schema):
    """One entry of `[functions]`, in its long form."""

    formula: str | None = None
    at: Any = None
    values: Any = None
    learn: bool = False


@dataclass(frozen=True)
class Function:
    """A formula or a table. One without arguments is a named part, and is used without brackets."""

    arguments: tuple[str, ...]
    formulas: tuple[sympy.Expr, ...]  # The formula, or the table's values.
    grid: Grid = ()
    learn: bool = False  # A residual of the arguments is added to it.


def head_of(key: str) -> tuple[str, tuple[str, ...]]:
    """The name and the arguments in a key such as "spring(d)"."""
    head = _HEAD.fullmatch(key)
    arguments = tuple(name.strip() for name in head[2].split(",")) if head and head[2] is not None else ()
    if not head or not all(map(is_name, [head[1], *arguments])) or len(set(arguments)) < len(arguments):
        raise FormulaError(
            f"Under [functions], {key[:60]!r} is neither a name, such as r, nor a name with distinct arguments, "
            'such as "spring(d)" or "r(i, j)".'
        )
    return head[1], arguments


def parse_functions(
    given: Mapping[str, Any], names: Collection[str], built_in: Arities
) -> tuple[dict[str, Function], Arities]:
    """The functions by name, and all that a formula can then call. Their formulas may use `names`."""
    heads = [head_of(key) for key in given]
    for name, arguments in heads:
        if arguments and (name in built_in or name in ALIASES):
            raise FormulaError(f"Under [functions], {name} is the name of a built-in function. Choose another.")
    arities = {**built_in, **{name: (len(arguments),) * 2 for name, arguments in heads if arguments}}
    known = dict.fromkeys([*names, *(name for name, arguments in heads if not arguments)])
    functions = {
        name: _parsed(entry, arguments, known, arities, f"the function {name}")
        for (name, arguments), entry in zip(heads, given.values(), strict=True)
    }
    try:
        TopologicalSorter({name: _uses(function) & functions.keys() for name, function in functions.items()}).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        route = " → ".join(circle if len(circle) < 12 else [*circle[:10], "…"])
        raise FormulaError(f"The function {circle[0]} calls itself: {route}. Write it without recursion.") from None
    return functions, arities


def _parsed(entry: Any, arguments: tuple[str, ...], known: dict[str, None], arities: Arities, where: str) -> Function:
    fields = FunctionFields.checked(entry if isinstance(entry, Mapping) else {"formula": entry}, f"In {where}")
    tabulated = fields.at is not None or fields.values is not None
    if (tabulated or fields.learn) and not arguments:
        raise FormulaError(f'A table or a learned function needs arguments. Write {where} as in "f(x)".')
    if tabulated and fields.formula is not None:
        raise FormulaError(f"There is both a formula and a table in {where}. Keep one.")
    if tabulated:
        grid, values = checked_table(fields.at, fields.values, len(arguments), where)
        parsed = (sympy.Float(v) if is_number(v) else parse_formula(v, known, where, arities) for v in values)
        return Function(arguments, tuple(parsed), grid, fields.learn)
    text = "0" if fields.formula is None and fields.learn else fields.formula
    formula = parse_formula(text or "", known | dict.fromkeys(arguments), where, arities)
    return Function(arguments, (formula,), learn=fields.learn)


def _uses(function: Function) -> set[str]:
    """The names and the functions in its formulas."""
    names = {name for formula in function.formulas for name in names_in(formula)} - set(function.arguments)
    return names | {function_name(call) for formula in function.formulas for call in formula.atoms(sympy.Function)}
