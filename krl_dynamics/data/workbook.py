"""One sheet of an xlsx, xls, xlsb or ods workbook as a grid of cells."""

import io
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from krl_dynamics.base.errors import DataError, listing, suggestion
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.limits import check_shape
from krl_dynamics.data.messages import option
from krl_dynamics.data.objects import as_text


def sheet_grid(raw: bytes, sheet: str | int | None, missing: tuple[str, ...]) -> Grid:
    """The cells of the sheet with this name or position, or of the only sheet that has a table."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        if sheet is None:
            return _only_table(book, missing)
        return _grid(book, _find_sheet(book.sheet_names, sheet), missing)
    except CalamineError as error:
        remedy = (
            "Delete any stray cells far from the table" if "limit" in str(error) else "Save it again as xlsx or CSV"
        )
        raise DataError(f"It cannot be opened as a workbook ({error}). {remedy}.") from None


def unsplit_text(grid: Grid) -> str | None:
    """The lines of a CSV file that a spreadsheet opened into one column, or None if the sheet is not that."""
    if grid.extents.max(initial=0) != 1 or len(grid) < 2:
        return None
    cells = grid.column(0, np.arange(len(grid)))
    filled = cells.filter(grid.extents > 0)
    for separator in ";,\t":
        cuts = pc.count_substring(filled, separator).to_numpy()
        if cuts[0] and (cuts == cuts[0]).all() and not grid.values[grid.filled][0]:
            return "\n".join(cells.to_pylist()) + "\n"
    return None


def _grid(book: CalamineWorkbook, name: str, missing: tuple[str, ...]) -> Grid:
    page = book.get_sheet_by_name(name, load_merged_cells=False)
    check_shape(page.total_height + 1, page.total_width + 1)
    margin = [""] * page.start[1] if page.start else None
    rows = [] if margin is None else [[""] if row.count("") == len(row) else margin + row for row in page.iter_rows()]
    cells = np.fromiter(chain.from_iterable(rows), object)
    text = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, rows)]), as_text(cells, spell=False))
    return Grid(text, np.arange(1, len(rows) + 1), missing=missing, objects=cells)


def _only_table(book: CalamineWorkbook, missing: tuple[str, ...]) -> Grid:
    """Empty sheets, hidden ones and pages of remarks do not count against a sheet with rows of numbers."""
    shown = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    tables: dict[str, Grid] = {}
    others: dict[str, Grid] = {}
    for name in shown:
        if len(tables) < 2 and (grid := _grid(book, name, missing)).filled.any():
            (tables if np.count_nonzero(grid.per_row(grid.values)) > 1 else others)[name] = grid
    found = tables or others
    if len(found) > 1:
        example = option("sheet", next(iter(found)))
        raise DataError(f"It has several sheets: {listing(shown)}. Choose one, as in {example}.")
    if not found:
        raise DataError("It is empty. Check that the export finished.")
    return found.popitem()[1]


def _find_sheet(names: list[str], sheet: str | int) -> str:
    wanted = str(sheet)
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise DataError(f"There is no sheet {sheet!r}; positions start at 1. {suggestion(sheet, names)}")
