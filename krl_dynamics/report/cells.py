"""Values as the cells of a table, alike on a page and in the terminal."""

import math
import re
from collections.abc import Sequence
from numbers import Integral, Real

_MISSING = "–"
_NUMERIC = re.compile(rf"[-+−±<>≤≥~]?\s?[\d.∞].*|{_MISSING}|")


def cell(value: object, digits: int = 4) -> str:
    """A number to `digits` significant digits, a dash for None or NaN, and anything else as text."""
    if value is None:
        return _MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if not isinstance(value, Real):
        return str(value)
    number = float(value)
    if not math.isfinite(number):
        return _MISSING if math.isnan(number) else "∞" if number > 0 else "-∞"
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e7 else f"{number:.{digits}g}"


def numeric_columns(rows: Sequence[Sequence[str]], count: int) -> list[bool]:
    """For each of `count` columns, whether it holds numbers, which read best aligned to the right."""
    return [column > 0 and all(_NUMERIC.fullmatch(row[column]) for row in rows) for column in range(count)]
