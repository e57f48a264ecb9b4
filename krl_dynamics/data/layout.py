"""Where the table lies in a grid, and notes on all that lies around it."""

import numpy as np

from krl_dynamics.base.errors import DataError, at_lines, count, option
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.header import Header, are_numbered, read_header
from krl_dynamics.data.limits import check_shape
from krl_dynamics.data.rows import Rows, commonest


def find_layout(grid: Grid, header: int | str | None) -> tuple[list[str], np.ndarray, list[str]]:
    """The names and rows of the largest table in the grid, or of the one under the header on a given line, and notes.

    The notes give what was left out by its lines alone. Reports get shared, and a title may name a person.
    """
    rows = Rows(grid, _header_row(grid, header))
    top, start, stop = rows.bounds()
    width = commonest(grid.extents[start:stop][rows.data[start:stop]])
    if rows.named is not None:
        head = read_header(grid, [rows.named], width, forced=True)
    elif header is None:
        head = Header()
    else:
        head = read_header(grid, rows.above(top, start), width)
        if not head.rows and start + 1 < stop and are_numbered(grid.row(start), grid.row(start + 1)):
            head = Header(grid.row(start), [start])
    first = max(head.rows) + 1 if head.rows else rows.first_unnamed(top, start)
    body = rows.body(first, stop, head)
    body, notes = _even_rows(grid, body, head, width)
    if not len(body) or (len(body) == 1 and header == "auto" and not head.rows and not rows.numeric.any()):
        raise DataError("It has a header and no rows of data. Check that the export finished.")
    names, body, beside = _own_columns(grid, body, head.names, width)
    check_shape(len(body), len(names))
    return names, body, [*grid.notes, *head.notes, *notes, *beside, *_skipped(grid, body, head), *_spanning(grid)]


def _own_columns(grid: Grid, body: np.ndarray, names: list[str], width: int) -> tuple[list[str], np.ndarray, list[str]]:
    """The table's names and rows. Past its usual width, it ends at the first column with no name and no cell."""
    inside = grid.filled & np.isin(grid.owners, body)
    used = {*np.flatnonzero(np.bincount(grid.positions[inside])).tolist(), *(i for i, name in enumerate(names) if name)}
    while width in used or (grid.separator and width < max(len(names), max(used) + 1)):
        width += 1
    outside = grid.per_row(inside & (grid.positions >= width))[body]
    notes = [f"Skipped the cells beside the table on {at_lines(grid.lines[body[outside > 0]])}."] * bool(outside.any())
    kept = (outside == 0) | (outside < grid.per_row(inside)[body])
    return (names + [""] * width)[:width], body[kept] if kept.any() else body, notes


def _header_row(grid: Grid, header: int | str | None) -> int | None:
    if not grid.filled.any():
        raise DataError("It is empty. Check that the export finished.")
    if header is None or header == "auto":
        return None
    found = np.flatnonzero((grid.lines == header) & (grid.extents > 0))
    if not len(found):
        raise DataError(f"There is nothing on line {header} to use as the header; lines count from 1.")
    return int(found[0])


def _even_rows(grid: Grid, body: np.ndarray, head: Header, width: int) -> tuple[np.ndarray, list[str]]:
    """The rows whose cells can be told to their columns, and notes on those that are short."""
    if not grid.separator or not len(body):
        return body, []
    usual = commonest(grid.widths[body])
    remedy = "Put quotes around a cell that holds the separator"
    if grid.separator == " ":
        remedy = "Write nan in empty cells and quote text that has spaces"
    if len(long := body[grid.extents[body] > max(len(head.names), usual)]):
        raise DataError(
            f"Line {grid.lines[long[0]]} has {grid.extents[long[0]]} cells, where the table has "
            f"{max(len(head.names), usual)}. {remedy}, or name the separator, "
            f"as in {option('separator', ';')}."
        )
    short = grid.widths[body] < min(usual, width)
    if grid.separator == " ":
        if short.sum() > max(2, len(body) / 100):
            raise DataError(
                f"Line {grid.lines[body[short][0]]} has {grid.widths[body[short][0]]} cells and most have {usual}; "
                "with spaces between them there is no telling which is missing. Write nan for it, or save as CSV."
            )
        return body[~short], []
    if short[-1] and short.sum() == 1 and not grid.ended:  # The logger stopped in mid-line, perhaps in mid-number.
        return body[:-1], []
    note = f"The cells missing from the end of {at_lines(grid.lines[body[short]])} count as empty."
    return body, [note] if short.any() else []


def _spanning(grid: Grid) -> list[str]:
    spanning = grid.lines[:-1][np.diff(grid.lines) > 1]
    return [f"A cell in quotes runs over several lines, from {at_lines(spanning)}."] if len(spanning) else []


def _skipped(grid: Grid, body: np.ndarray, head: Header) -> list[str]:
    left = grid.extents > 0
    left[body] = left[head.rows] = False
    sides = np.searchsorted(body[[0, -1]], rows := np.flatnonzero(left))
    return [
        f"Skipped {count(len(found), 'line')} {place} the table ({at_lines(grid.lines[found])})."
        for side, place in enumerate(("above", "within", "below"))
        if len(found := rows[sides == side])
    ]
