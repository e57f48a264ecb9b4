"""A system file's optional `[drawing]`: where the parts of the mechanism are, as formulas."""

from collections.abc import Callable, Mapping, Sequence

from krl_dynamics.base.errors import FormulaError

MAX_POINTS = 2_000


def parse_drawing(
    parts: Mapping[str, Sequence[str]], parse: Callable[[str, str], object]
) -> dict[str, list[tuple[str, str]]]:
    """Each part's points, written as "x, y", as pairs of formulas that `parse` accepts.

    One point is a body. Several are rods with a joint at each, or a filled shape if the last repeats the first.
    """
    if sum(map(len, parts.values())) > MAX_POINTS:
        raise FormulaError(f"The drawing has more than the limit of {MAX_POINTS:,} points. Use fewer.")
    drawing = {}
    for part, points in parts.items():
        where = f"the [drawing] of {part}"
        if not points:
            raise FormulaError(f'There are no points in {where}. List them, as in ["0, 0", "sin(q), -cos(q)"].')
        drawing[part] = [split_point(point, where) for point in points]
        for text in (text for pair in drawing[part] for text in pair):
            parse(text, where)
    return drawing


def split_point(point: str, where: str) -> tuple[str, str]:
    """The two formulas in "x, y"."""
    depth = 0
    for at, character in enumerate(point):
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            return point[:at].strip(), point[at + 1 :].strip()
    raise FormulaError(f'In {where}, {point[:70]!r} is not a point. Write it as "x, y", such as "sin(q), -cos(q)".')
