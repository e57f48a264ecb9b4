"""The names of a table's columns, from the rows above its data."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, zip_longest

import pandas as pd

from krl_dynamics.base.units import parse_unit, split_header
from krl_dynamics.data.grid import Grid

_MARK = re.compile(r"^(?:#+|%+|//)\s*")
_LABEL = re.compile(r"(?i)^(col\w*|fields|header|names|format|data|variables):\s+")  # As in "Columns: t x y".
_BRACKETED = re.compile(r"[(\[](.*)[)\]]")
_SETTING = re.compile(
    r"(?i)\b(?:(?P<timed>sampl\w+|frame|time)[ _]?(?:interval|period|step|(?P<rate>rate|freq\w*))|increment|delta_x|dt)"
    r"\s*(?:[(\[](?P<before>[^)\]]*)[)\]])?[\s:=]*"
    r"(?P<value>(?![1-9]\d*,\d{3})\d[\d.,]*(?:e[-+]?\d+)?)\s*(?P<after>[^\s,;]*)"
)


@dataclass
class Header:
    """Column names, the rows of the grid that gave them, and anything to tell the user."""

    names: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_unit_row(cells: list[str]) -> bool:
    """Whether most of the cells are units, and none is the usual name of a time or a coordinate."""
    cells = [cell for cell in cells if cell]
    if not cells or {"t", "time", "x", "y"} & {cell.lower() for cell in cells}:
        return False
    return 2 * sum(bool(_BRACKETED.fullmatch(cell) or parse_unit(cell)) for cell in cells) >= len(cells)


def names_a_quantity(cells: Iterable[str]) -> bool:
    """Whether some cell is plainly a column's name: the time, or a name with a unit."""
    return any(cell.lower() in ("t", "time") or split_header(cell)[1] for cell in cells)


def are_numbered(cells: list[str], below: list[str]) -> bool:
    """Whether cells are names that count up over decimals: 0, 1, 2 as pandas writes them, or years after a label."""
    led = not cells[0].isdecimal()
    counted = cells[led:]
    if len(cells) < 3 or not all(re.fullmatch("[0-9]{1,4}", cell) for cell in counted):
        return False
    first, step = int(counted[0]), int(counted[1]) - int(counted[0])
    even = step > 0 and counted == [str(first + i * step) for i in range(len(counted))]
    fractions = all(re.search(r"[.,]", cell) for cell in below[led:])
    return even and fractions and ((first, step) == (0, 1) or (led and 1800 <= first <= 2100))


def read_header(grid: Grid, candidates: list[int], width: int, forced: bool = False) -> Header:
    """The header in the first of the candidate rows that can name `width` columns; `forced` takes it as it is."""
    for row in candidates:
        names = _names(grid, row, width) or (grid.row(row)[: grid.extents[row]] if forced else None)
        if names is None or (not forced and _lies_under_header(grid, row, names, candidates)):
            continue
        upper = _names(grid, row - 1, width) if row - 1 in candidates else None
        if upper and is_unit_row(names) and sum(map(bool, upper)) >= sum(map(bool, names)):
            head = _with_units(upper, names, row - 1)
        # An oscilloscope writes its settings beside the units, which makes that row look like data.
        elif is_unit_row(below := _words(grid, row + 1, width)) and (forced or grid.extents[row + 1] > width):
            head = _with_units(names, below, row)
        else:
            head = Header(names, [row])
        top = head.rows[0] - 1
        if forced or top < 0 or (names := _under_groups(head.names, grid.row(top), bool(_words(grid, top)))) is None:
            return head
        return Header(names, [top, *head.rows])
    note = "No line names every column, so they are called column1, column2 and so on."
    if candidates:
        note = f"Line {grid.lines[candidates[0]]} does not name each of the {width} columns, "
        note += "so they are called column1, column2 and so on."
    return Header(notes=[note])


def stated_rate(grid: Grid, first: int) -> float | None:
    """The samples per second that a setting above the row `first` gives, with its value after its name or under it."""
    rows = [grid.row(row)[:50] for row in range(min(first, 200))]
    for cells, below in zip_longest(rows, rows[1:], fillvalue=list[str]()):
        for phrase in [" ".join(cells), *map(" ".join, zip(cells, below, strict=False))]:
            if not (found := _SETTING.search(phrase[:300])):
                continue
            value = pd.to_numeric(found["value"].rstrip(",").replace(",", "."), errors="coerce")
            written = re.sub(r"(?i)(sa(mples)?|s)/s(ec)?|sps|fps", "Hz", found["before"] or found["after"])
            # With no unit, only an instrument's notation or a fraction shows that a step is in seconds.
            plain = found["rate"] or "e" in found["value"].lower() or (found["timed"] and value < 1)
            unit = parse_unit(written or ("Hz" if found["rate"] else "s") * bool(plain))
            if unit and value > 0 and unit.si == ("Hz" if found["rate"] else "s"):
                return float(value * unit.size) ** (1 if found["rate"] else -1)
    return None


def _words(grid: Grid, row: int, width: int | None = None) -> list[str]:
    """A row's cells, up to a width; none if any of them is a value, or if there is no such row."""
    if row >= len(grid) or grid.values[grid.starts[row] : grid.starts[row + 1]][:width].any():
        return []
    return grid.row(row)[:width]


def _lies_under_header(grid: Grid, row: int, names: list[str], candidates: list[int]) -> bool:
    """Whether a line that could name the columns is rather a remark, or a poor row of data, under the true header."""
    if is_unit_row(names) or names_a_quantity(names):
        return False
    upper = row - 1
    while upper in candidates and not _is_plain(grid, upper, len(names)):
        upper -= 1
    if upper not in candidates:
        return False
    if not _is_plain(grid, row, len(names)) or len(set(names)) == 1:
        return True
    below = grid.row(row + 1) if row + 1 < len(grid) else []
    labels = sum(bool(cell) and not re.search(r"\d", cell) for cell in below)
    # Over a single column of numbers, a row with a bad cell looks like names. Two cells may be a setting and its value.
    return 0 < labels == len(names) - 1 and (labels > 1 or names[0] == below[0] or bool(re.search(r"\d", names[1])))


def _is_plain(grid: Grid, row: int, width: int) -> bool:
    """Whether a row is no comment, and has a cell for each column."""
    return not grid.comments[row] and sum(map(bool, grid.row(row))) == width


def _names(grid: Grid, row: int, width: int) -> list[str] | None:
    """The names in a row, if there are enough of them. A header need not use the separator that its data does."""
    cells = grid.row(row)
    comment = bool(grid.comments[row])
    if comment and (_MARK.sub("", cells[0]) or grid.separator == " "):
        cells[0] = _MARK.sub("", cells[0])
    filled = [cell for cell in cells if cell]
    if any(cell.startswith("```") for cell in filled) or (comment and not re.search(r"[^\W\d_eE]", "".join(filled))):
        return None
    if grid.separator != " " and (len(filled) > 1 or width == 1):
        enough = len(cells) >= width and (2 * len(filled) >= width or not grid.separator)
        return cells[: max(grid.extents[row], width)] if enough and filled else None
    text = " ".join(filled)
    for line in (text, _LABEL.sub("", text), text.split(" | ")[0]):
        # A unit in brackets belongs to the name before it, and ends a name that has spaces.
        for pattern in (r"\s*[,;]\s*", r"\s+(?![(\[])", r"\s+", r"(?<=[)\]])\s+"):
            names = filled if line == text and len(filled) == width and pattern == r"\s+" else re.split(pattern, line)
            if len(names) == width and all(names) and not names[0].endswith(":") and "=" not in names:
                return names
    return None


def _with_units(names: list[str], units: list[str], row: int) -> Header:
    joined = []
    for name, cell in zip_longest(names, units[: len(names)], fillvalue=""):
        unit = match[1] if (match := _BRACKETED.fullmatch(cell)) else cell
        joined.append(f"{name} ({unit})" if name and unit not in ("", "-") and not split_header(name)[1] else name)
    return Header(joined, [row, row + 1])


def _under_groups(names: list[str], upper: list[str], wordy: bool) -> list[str] | None:
    """The names with what the row above adds to them, or None if it adds nothing, as a title does.

    It names the columns that have no name, tells apart those that repeat, and may give a group of them its unit.

    Args:
        wordy: Whether that row is free of numbers, and so is no setting with its value.
    """
    upper = (upper + [""] * len(names))[: len(names)]
    leads = list(accumulate((i if above else 0 for i, above in enumerate(upper)), max))
    tiered = wordy and any(upper[1:])
    # Where a lone column's name stands in the upper row, every name in the lower one belongs to a group.
    merged_down = tiered and any(above and not name for name, above in zip(names, upper, strict=True))
    joined = []
    for i, (name, lead) in enumerate(zip(names, leads, strict=True)):
        unit = split_header(upper[lead])[1]
        if not name:
            joined.append(upper[i] if tiered else "")
        elif names.count(name) > 1:
            joined.append(f"{upper[lead]} {name}".strip())
        elif tiered and unit and not split_header(name)[1] and (merged_down or _alike(name, names[lead])):
            joined.append(f"{name} ({unit.text})")
        else:
            joined.append(name)
    repeats, left = (len(list(filter(None, some))) - len(set(filter(None, some))) for some in (names, joined))
    return joined if joined != names and (left < repeats or not repeats) else None


def _alike(name: str, first: str) -> bool:
    """Whether two names are members of one series: Trial 1 and Trial 2, or x and y."""
    return re.sub(r"\d+|\b[xyzXYZ]\b", "#", name) == re.sub(r"\d+|\b[xyzXYZ]\b", "#", first)
