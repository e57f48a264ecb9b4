"""Lookup tables: values on a grid, joined by straight lines and held beyond its ends."""

import math
from collections.abc import Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.graph import Node, apply

MAX_VALUES = 10_000
Grid = tuple[tuple[float, ...], ...]  # The points along each argument.


def checked_table(at: Any, values: Any, arguments: int, where: str) -> tuple[Grid, list[Any]]:
    """The grid, and the values with the last argument varying fastest."""
    axes = [at] if arguments == 1 else at
    if not _is_list(axes) or len(axes) != arguments or not all(_is_list(axis) and len(axis) > 1 for axis in axes):
        wanted = "two or more numbers" if arguments == 1 else "a list of two or more numbers for each argument"
        raise FormulaError(f"In {where}, `at` must list {wanted}.")
    if math.prod(map(len, axes)) > MAX_VALUES:
        raise FormulaError(f"There are over the limit of {MAX_VALUES:,} values in {where}. Thin the table.")
    flat = [values]
    for axis in axes:
        if not all(is_number(point) for point in axis):
            raise FormulaError(f"In {where}, `at` must hold finite numbers only.")
        for before, after in pairwise(axis):
            if not before < after:
                raise FormulaError(
                    f"In {where}, `at` must increase, but {after:g} follows {before:g}. "
                    "Sort the table, and give each point once."
                )
        if not all(_is_list(row) and len(row) == len(axis) for row in flat):
            raise FormulaError(f"In {where}, `values` must list one value for each of the {len(axis)} points of `at`.")
        flat = [value for row in flat for value in row]
    return tuple(tuple(map(float, axis)) for axis in axes), flat


def is_number(value: Any) -> bool:
    """Whether this is a number that a double can hold."""
    return isinstance(value, Real) and not isinstance(value, bool) and abs(value) < 1e308  # type: ignore[operator]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def interpolated(grid: Grid, values: Sequence[Node], arguments: Sequence[Node]) -> Node:
    """The table's value. At a point of the grid its slope is that of the piece above, or of the last piece."""
    for axis, x in zip(reversed(grid), reversed(arguments), strict=True):
        # On a tie, min and max give the slope to their first operand.
        reached = [apply("min", end, apply("max", x, start)) - start for start, end in pairwise(axis[:-1])]
        reached.append(apply("min", apply("max", x, axis[-2]), axis[-1]) - axis[-2])
        rows = [values[first : first + len(axis)] for first in range(0, len(values), len(axis))]
        values = [
            sum(((row[k + 1] - row[k]) / (axis[k + 1] - axis[k]) * part for k, part in enumerate(reached)), row[0])
            for row in rows
        ]
    return values[0]
