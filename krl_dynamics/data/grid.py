"""A file's cells, row by row, before anything is known about where its table lies."""

from dataclasses import InitVar, dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.data.cells import LOOKS_LIKE_VALUE, is_missing, matches
from krl_dynamics.data.limits import check_shape
from krl_dynamics.data.typed import as_text

ROWS = pa.large_list(pa.large_string())


@dataclass(eq=False)
class Grid:
    """Rows of any lengths. Properties named for a kind of cell are masks over `cells`."""

    rows: InitVar[pa.Array]  # A list of text for each row.
    lines: np.ndarray  # The line of the file, or the row of the sheet, on which each starts.
    separator: str = ""  # What lay between the cells of a text file; " " for any white space.
    missing: tuple[str, ...] = ()  # Further spellings of a missing value.
    ended: bool = True  # Whether the last line has its line end.
    stamps: pa.Array | None = None  # For each line of the file, the time at which a serial monitor received it.
    objects: np.ndarray | None = None  # A sheet's cells, end to end. Numbers and dates have no text in `rows`.
    notes: list[str] = field(default_factory=list)  # On what was left out before the cells were read.

    def __post_init__(self, rows: pa.Array) -> None:
        self.starts = rows.offsets.to_numpy().astype(np.int64)
        self.widths = np.diff(self.starts)
        check_shape(1, int(self.widths.max(initial=0)))
        self.owners = np.repeat(np.arange(len(self), dtype=np.int32), self.widths)  # The row of each cell.
        self.positions = (np.arange(len(self.owners)) - self.starts[self.owners]).astype(np.int16)  # Its column.
        self.cells = pc.utf8_trim(rows.flatten(), " \t\r\n\0\x1a\xa0\u3000\ufeff\u200b")
        self._typed = self.objects is not None and np.array([not isinstance(cell, str) for cell in self.objects], bool)

    def __len__(self) -> int:
        return len(self.widths)

    def row(self, index: int) -> list[str]:
        """The cells of one row, as text."""
        part = slice(self.starts[index], self.starts[index + 1])
        return (self.cells[part] if self.objects is None else as_text(self.objects[part])).to_pylist()

    def column(self, index: int, rows: np.ndarray) -> pa.Array:
        """The text of one column in the given rows; empty where a row is too short."""
        return self.cells.take(pa.array(self.starts[rows] + index, mask=self.widths[rows] <= index)).fill_null("")

    def contents(self, index: int, rows: np.ndarray) -> pa.Array | np.ndarray:
        """As `column`, but with a sheet's numbers and dates as they are."""
        if self.objects is None:
            return self.column(index, rows)
        return np.where(self.widths[rows] > index, self.objects.take(self.starts[rows] + index, mode="clip"), "")

    def per_row(self, mask: np.ndarray) -> np.ndarray:
        """How many cells of each row the mask holds for."""
        return np.bincount(self.owners[mask], minlength=len(self))

    def leading(self, mask: np.ndarray) -> np.ndarray:
        """Whether the mask holds for the first cell of each row."""
        return self.per_row(mask & (self.positions == 0)) > 0

    @cached_property
    def filled(self) -> np.ndarray:
        """Cells that are not empty."""
        return (pc.binary_length(self.cells).to_numpy() > 0) | self._typed

    @cached_property
    def values(self) -> np.ndarray:
        """Cells that look like a number, a date or a time."""
        return matches(self.cells, LOOKS_LIKE_VALUE) | self._typed

    @cached_property
    def words(self) -> np.ndarray:
        """Cells that hold anything else, other than a mark for a missing value."""
        words = self.filled & ~self.values
        words[words] = ~is_missing(self.cells.filter(words), self.missing)
        return words

    @cached_property
    def extents(self) -> np.ndarray:
        """The length of each row without the empty cells at its end."""
        ends = np.zeros(len(self), np.int16)
        np.maximum.at(ends, self.owners, (self.positions + 1) * self.filled)
        return ends

    @cached_property
    def comments(self) -> np.ndarray:
        """Rules, and rows that start with a comment mark. Where all rows of data do, as with "#12", it is none."""
        marked = self.leading(self.words)
        rows = np.flatnonzero(marked)
        marked[rows] = matches(self.column(0, rows), r"(#|%|//|```).*")
        data = self.per_row(self.values) > 0
        other = self.filled & ~self.values
        other[other] = ~matches(self.cells.filter(other), r"[-=_*+:| ]{3,}")
        rules = ~data & (self.per_row(other) == 0) & (self.extents > 0)
        if not data.any():  # Among rows of text alone, "#12" is more likely an id than a comment.
            marked[rows] &= ~matches(self.column(0, rows), r"#\d+")
        return rules | (marked & ~data if data.any() and marked[data].all() else marked)
