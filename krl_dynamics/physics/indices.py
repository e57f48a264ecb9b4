"""A system file's `[indices]`: sizes, the indices that run over them, and entries such as "q[i]" that stand for many.

Such an entry is written out here, once for each value of its indices, under plain names: q[3] is q3. So nothing else
has to know of arrays. Sums stay as they are written until a formula becomes nodes.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import sympy

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import function_name, is_name, parse_formula, renamed
from krl_dynamics.base.graph import constant, evaluate
from krl_dynamics.physics.drawing import split_point
from krl_dynamics.physics.fields import MAX_NAMES, MAX_TEXT, EventFields, Fields

MAX_INDEX = 100_000
_ARRAY = re.compile(r"(\w+)\[([^\[\]]+)\]")
_SUFFIX = re.compile(r"(.*?)(_dot|_ddot|_reading|)")
Values = dict[str, int]  # Of some indices.


def element(array: str, subscripts: Iterable[int]) -> str:
    """The name of one entry of an array: q[3] is q3, q_dot[3] is q3_dot, and k[1, 2] is k1_2."""
    stem, suffix = _SUFFIX.fullmatch(array).groups()  # type: ignore[union-attr]
    return stem + "_".join(map(str, subscripts)) + suffix


class Indices:
    """Sizes, such as n = 10, and indices, such as i = "1..n", whose range takes in both ends."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.sizes: Values = {}
        self.ranges: dict[str, range] = {}
        for name, entry in given.items():
            where = f"the index {name}"
            if not is_name(name):
                raise FormulaError(f"{name!r} cannot name an index. Use letters and digits, a letter first.")
            if isinstance(entry, int) and not isinstance(entry, bool):
                self.sizes[name] = _whole(entry, where)
            elif isinstance(entry, str) and entry.count("..") == 1:
                first, last = (self.number(end, {}, where) for end in entry.split(".."))
                self.ranges[name] = range(_whole(first, where), _whole(last + 1, where))
            else:
                raise FormulaError(
                    f'Under [indices], {name} must be a size such as n = 10, or a range such as i = "1..n"; '
                    f"got {str(entry)[:60]!r}."
                )

    def number(self, text: str, values: Values, where: str) -> float:
        """The value of a formula in the sizes and some indices."""
        scope = {name: constant(value) for name, value in (self.sizes | values).items()}
        return evaluate(parse_formula(text, scope, where), scope).value

    def over(self, names: Iterable[str], where: str) -> list[Values]:
        """Every combination of some indices' values."""
        ranges = {name: self.ranges[name] for name in names}
        if (count := math.prod(map(len, ranges.values()))) > MAX_NAMES:
            raise FormulaError(f"{where} stands for {count:,} entries; the limit is {MAX_NAMES:,}. Use a smaller size.")
        return [dict(zip(ranges, values, strict=True)) for values in product(*ranges.values())]

    def entries(self, written: str) -> list[tuple[str, Values]]:
        """The names that a name such as "q[i]" stands for, each with its indices' values."""
        if not (array := _ARRAY.fullmatch(written)):
            return [(written, {})]
        subscripts = [text.strip() for text in array[2].split(",")]
        where = repr(written[:60])
        return [
            (element(array[1], (_whole(self.number(text, values, where), where) for text in subscripts)), values)
            for values in self.over(self.free(subscripts, where), where)
        ]

    def free(self, texts: Iterable[str], where: str) -> list[str]:
        """The indices that some formulas use outside any sum."""
        names: set[str] = set()
        waiting: list[sympy.Expr] = [parse_formula(text, None, where, None) for text in texts]
        while waiting:
            item = waiting.pop()
            if item.is_Symbol:
                names.add(item.name)
            elif not (item.is_Function and function_name(item) == "sum"):
                waiting += item.args
        return [name for name in self.ranges if name in names]


def _whole(value: float, where: str) -> int:
    if not 0 <= value <= MAX_INDEX or value % 1:
        raise FormulaError(f"In {where}: expected a whole number from 0 to {MAX_INDEX:,}, and got {str(value)[:30]}.")
    return int(value)


class _Template(Fields):
    start: dict[str, Any] = {}  # noqa: RUF012


def written_out(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A system's fields, with each entry that has indices repeated for every value of them."""
    template = _Template.checked(fields, "The system")
    writer = _Writer(Indices(template.indices))
    lists = ("coordinates", "momenta", "angles", "inputs")
    tables = ("rates", "forces", "outputs", "sensors", "rest")
    return {
        **fields,
        **{field: writer.names(getattr(template, field)) for field in lists},
        **{field: writer.table(getattr(template, field), writer.text) for field in tables},
        "parameters": writer.table(template.parameters, writer.parameter),
        "start": writer.table(template.start, writer.number),
        "drawing": writer.table(template.drawing, writer.points),
        "events": [made for event in template.events for made in writer.events(event)],
    }


class _Writer:
    """Writes entries out, and stops as soon as there is too much."""

    def __init__(self, indices: Indices) -> None:
        self.indices, self.characters = indices, 0

    def count(self, text: str) -> str:
        self.characters += len(text) + 1
        if self.characters > MAX_TEXT:
            raise FormulaError(
                f"With its indices written out, the system is over the limit of {MAX_TEXT:,} characters. "
                "Use a smaller size, or move long formulas to [functions]."
            )
        return text

    def names(self, written: Iterable[str]) -> list[str]:
        return [self.count(name) for text in written for name, _ in self.indices.entries(text)]

    def table(self, entries: Mapping[str, Any], write: Callable[[Any, Values, str], Any]) -> dict[str, Any]:
        """An entry for one element, such as m1 or "m[1]", overrides that of its array."""
        made: dict[str, Any] = {}
        origins: dict[tuple[str, bool], str] = {}
        for key, entry in entries.items():
            for name, values in self.indices.entries(key):
                if (other := origins.setdefault((self.count(name), bool(values)), key)) != key:
                    raise FormulaError(f"Both {other!r} and {key!r} give {name}. Keep one, or change a range.")
                if not values or name not in made:
                    made[name] = write(entry, values, key)
        return made

    def text(self, text: str, values: Values, key: str = "") -> str:
        return self.count(renamed(text, values))

    def number(self, entry: Any, values: Values, key: str) -> Any:
        """A number, a formula in the indices, or a list with one level for each index."""
        if isinstance(entry, str):
            return self.indices.number(self.count(entry), values, f"the value of {key}")
        for index, value in values.items():
            if isinstance(entry, list):
                if len(entry) != len(span := self.indices.ranges[index]):
                    raise FormulaError(
                        f"{key!r} lists {len(entry)} values, and its index {index} takes {len(span)}. "
                        "Give one value for each, or one number for all."
                    )
                entry = entry[span.index(value)]
        return entry

    def parameter(self, entry: Any, values: Values, key: str) -> Any:
        if isinstance(entry, Mapping) and "value" in entry:
            return {**entry, "value": self.number(entry["value"], values, key)}
        return self.number(entry, values, key)

    def points(self, points: Sequence[str], values: Values, key: str) -> list[str]:
        where = f"the [drawing] of {key}"
        return [
            self.text(point, more)
            for point in (self.text(point, values) for point in points)
            for more in self.indices.over(self.indices.free(split_point(point, where), where), where)
        ]

    def events(self, event: EventFields) -> Iterator[dict[str, Any]]:
        where = f"the event when {event.when[:60]}"
        for values in self.indices.over(self.indices.free([event.when], where), where):
            yield event.model_dump() | {
                "when": self.text(event.when, values),
                "set": self.table(
                    {renamed(key, values): self.text(text, values) for key, text in event.set.items()}, self.text
                ),
                "restitution": event.restitution and self.text(event.restitution, values),
            }


def resized(fields: Mapping[str, Any], size: int) -> dict[str, Any] | None:
    """The fields with another value for the first size under `[indices]`, or None if there is none."""
    indices = fields.get("indices")
    sizes = [name for name, entry in indices.items() if isinstance(entry, int)] if isinstance(indices, dict) else []
    return {**fields, "indices": {**fields["indices"], sizes[0]: size}} if sizes else None
