"""Which rows of a grid are data, and which are names, titles, messages or totals."""

import numpy as np
import pyarrow.compute as pc

from krl_dynamics.base.errors import DataError
from krl_dynamics.data.cells import matches
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.header import Header, names_a_quantity

_SUMMARY = r"(?i)(grand )?(total|sum|mean|average|avg|median|std\.?( ?dev)?|count|min|max)s?:?"


def commonest(numbers: np.ndarray) -> int:
    """The most frequent, and of those the largest."""
    counts = np.bincount(numbers, minlength=1)
    return len(counts) - 1 - int(counts[::-1].argmax())


class Rows:
    """Each row of a grid, judged by what it has in the columns where the main block of data has numbers."""

    def __init__(self, grid: Grid, named: int | None) -> None:
        self.grid, self.named = grid, named
        self.live = (grid.extents > 0) & ~grid.comments
        self.live[: 0 if named is None else named + 1] = False
        if not self.live.any():
            raise DataError("It has no rows of data, only a header or comments. Check that the export finished.")
        self.after_blank = np.append(False, grid.extents[:-1] == 0)
        self.main = self._main_block()
        self.numeric = self._numeric_columns()
        in_numeric = self.numeric[grid.positions]
        self.numbers, self.wordy = grid.per_row(grid.values & in_numeric), grid.per_row(grid.words & in_numeric)
        self.heading = self.live & (self.wordy > 0) & (self.numbers == 0)
        self.data = self.live & ((self.numbers > 0) | ~self.numeric.any())

    def _main_block(self) -> np.ndarray:
        """Of the stretches of rows with values in them, the one with the most rows of one length."""
        valued = self.live & (self.grid.per_row(self.grid.values) > 0)
        if not valued.any():
            return self.live
        blocks = np.cumsum(self.live & ~valued)
        keys, sizes = np.unique((blocks << 16 | self.grid.extents)[valued], return_counts=True)
        best = keys[0] if self.named is not None else keys[len(sizes) - 1 - sizes[::-1].argmax()]
        return valued & (blocks == best >> 16)

    def _numeric_columns(self) -> np.ndarray:
        grid = self.grid

        def tally(rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return np.bincount(grid.positions[rows[grid.owners] & cells], minlength=grid.widths.max())

        values = tally(self.main, grid.values)
        numeric = (values > 0) & (values >= tally(self.main, grid.words))
        if self.main.sum() < 3:  # So few may be chance numbers in a column of text. Names and units take two rows.
            alike = self.live & (grid.extents == grid.extents[self.main].max())
            numeric &= tally(alike, grid.words) < tally(alike, grid.values) + 2
        return numeric

    def bounds(self) -> tuple[int, int, int]:
        """Where the main block's table starts with its titles, its first clear row of data, and where it stops."""
        grid, anchor = self.grid, int(np.flatnonzero(self.main)[-1])
        if not self.numeric.any():  # Only the length of a row can tell a title from a header of text over text.
            full = np.flatnonzero(self.live & (grid.extents >= commonest(grid.extents[self.live])))
            return 0, int(full[min(int(self.named is None), len(full) - 1)]), len(grid)
        clear = self.data & (self.wordy == 0) & (self.numbers >= np.median(self.numbers[self.main]))
        clear &= self.main | (grid.widths == commonest(grid.widths[self.main]))
        clear = clear if clear.any() else self.data
        breaks = self._other_headers(clear)
        top = max((row for row in breaks if row < anchor), default=0)
        stop = min((row for row in breaks if row > anchor), default=len(grid))
        return top, top + int(clear[top:].argmax()), stop

    def _other_headers(self, clear: np.ndarray) -> list[int]:
        """Rows that begin a different table: new names, after a gap or with a name that an earlier header had."""
        seen: set[tuple[str, ...]] = set()
        leads: set[str] = set()
        breaks: list[int] = []
        gaps, data = np.cumsum(self.after_blank), np.cumsum(clear)
        last_data = np.maximum.accumulate(np.where(clear, np.arange(len(clear)), 0))
        named = [] if self.named is None else [self.named]
        for row in named + np.flatnonzero(self.heading & (self.grid.per_row(self.grid.filled) > 1)).tolist():
            cells = tuple(self.grid.row(row))
            apart = gaps[row] > gaps[last_data[row]] or (cells[0] in leads and self.wordy[row] > 1)
            if self.grid.separator == " " and clear[row + 1 : row + 4].sum() == 3 and not names_a_quantity(cells):
                apart = cells[0] in leads  # Spaces split any message into cells, and the same table goes on after it.
            apart |= not seen and data[row] <= 5  # Settings, or the end of the last session, above the first header.
            follows = breaks and data[breaks[-1]] == data[row]
            wordy = self.wordy[row] * 2 >= min(self.numeric.sum(), 4)
            if data[row] and cells not in seen and apart and wordy and not follows:
                breaks.append(row)
            if not data[row] or row in breaks[-1:]:
                leads.add(cells[0])
            seen.add(cells)
        return breaks

    def above(self, top: int, start: int) -> list[int]:
        """The rows that may be the header of data that starts at `start`, nearest first."""
        grid = self.grid
        rows = np.flatnonzero(grid.extents[top:start] > 0)[::-1][:1000] + top
        if not self.numeric.any():
            return rows.tolist()
        named = self.heading | grid.comments | (~self.data & (grid.per_row(grid.filled) > 1))
        # Names may be numbers too, as in "t,1,2"; those need a word with no digit in a column of numbers.
        for row in rows[self.data[rows] & (self.wordy[rows] > 0)][:1]:
            cells = [cell for cell, numeric in zip(grid.row(row), self.numeric, strict=False) if numeric]
            full = grid.extents[row] >= grid.extents[start] and not (self.heading[row - 1] and row > top)
            named[row] = full and any(cell and not any(map(str.isdigit, cell)) for cell in cells)
        return sorted(rows[named[rows]].tolist(), key=lambda row: not (self.wordy[row] or grid.comments[row]))

    def first_unnamed(self, top: int, start: int) -> int:
        """The first row of a table with no header."""
        grid = self.grid
        if not self.numeric.any():
            return top
        unfit = (grid.extents > 0) & (~self.data | (self.wordy > 0) | (grid.widths != grid.widths[start]))
        return top + int(np.flatnonzero(unfit[top:start]).max(initial=-1)) + 1

    def body(self, first: int, stop: int, head: Header) -> np.ndarray:
        """The rows of data from `first` to `stop`."""
        grid = self.grid
        keep = self.live.copy()
        keep[:first] = keep[stop:] = False
        if head.rows and keep.any() and set(grid.row(int(keep.argmax()))) - {""} == {"-"}:
            keep[keep.argmax()] = False  # A row of units for columns that have none.
        width = commonest(grid.widths[keep])
        lead, alone = grid.leading(grid.words), grid.per_row(grid.filled) == 1
        last = int(np.flatnonzero(keep & self.data).max(initial=-1))
        after = np.arange(len(grid)) > last
        if width > 1:
            apart = (grid.widths < width) | (after & (np.cumsum(self.after_blank & after) > 0))
            message = np.where(self.numeric[0], alone | apart | (self.wordy > 1), alone & apart)
            keep &= ~(lead & (self.numbers == 0) & message)
        elif self.numeric[0]:
            keep &= ~(lead & after)
            # In a single column an empty line is an empty cell, unless the whole file is double-spaced.
            empty = (grid.extents == 0) & (np.cumsum(keep) > 0) & ~after
            keep |= empty & (2 * empty.sum() < keep.sum())
        if head.rows and width > 1 and self.numeric[0]:
            keep &= ~self._around_header(keep, head.rows[0])
        headers = {tuple(grid.row(row)) for row in head.rows}
        for row in np.flatnonzero(keep & self.heading).tolist():
            keep[row] = tuple(grid.row(row)) not in headers
        rows = np.flatnonzero(keep)
        # Totals and the like close a table: a label where a number belongs, or a label that says so.
        tail = grid.column(0, rows[-20:])
        closing = lead[rows[-20:]] & matches(tail, r"\D*" if self.numeric[0] else _SUMMARY)
        ending = int(np.cumprod(closing[::-1]).sum())
        return rows[: len(rows) - ending] if ending < len(tail) else rows

    def _around_header(self, keep: np.ndarray, header: int) -> np.ndarray:
        """Remarks on the columns between a header and its data, and the settings above it when they come again."""
        grid = self.grid
        found = self.heading & ~grid.leading(grid.filled) & (np.cumsum(keep & self.data) == 0)
        labelled = np.flatnonzero(grid.leading(grid.words))
        labels = grid.column(0, labelled)
        found[labelled] |= pc.is_in(labels, labels.filter(labelled < header)).to_numpy(zero_copy_only=False)
        return found
