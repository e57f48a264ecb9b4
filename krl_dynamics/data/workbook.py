"""One sheet of an xlsx, xls, xlsb or ods workbook as a grid of cells."""

import io
import re
import zipfile
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from krl_dynamics.base.errors import DataError, listing, option, suggestion
from krl_dynamics.base.units import folded
from krl_dynamics.data.delimited import text_grid
from krl_dynamics.data.grid import Grid
from krl_dynamics.data.limits import check_shape
from krl_dynamics.data.options import Options
from krl_dynamics.data.typed import as_text

_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>')
_LARGE = 2_000_000  # Cells. A smaller rectangle costs too little to matter.
_FEW = 100  # More cells than this are no strays.
# An ods file counts its empty rows and cells, so a gap can be shortened with no cell lost.
_EMPTY = rb"(?:(?!value)[^>])*/>"
_GAPS = {
    rb'(rows-repeated=")\d{4,}(?="[^>]*>(?:\s*<table:table-cell' + _EMPTY + rb")*\s*</table:table-row>)": rb"\g<1>1000",
    rb'(columns-repeated=")\d{3,}(?="' + _EMPTY + b")": rb"\g<1>100",
}


def sheet_grid(file: io.BytesIO, notes: list[str], options: Options) -> Grid:
    """The cells of the sheet that the options name, or of the only sheet that has a table."""
    book, missing = CalamineWorkbook.from_filelike(file), options.missing
    grid = _only_table(book, missing) if options.sheet is None else _grid(book, _named(book, options.sheet), missing)
    grid.notes = notes
    return grid if (text := _unsplit_text(grid)) is None else text_grid(text, options)


def _unsplit_text(grid: Grid) -> str | None:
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
    rows = []
    if page.start and page.start != page.end:  # A lone cell is no table, wherever it lies.
        check_shape(page.total_height + 1, page.total_width + 1)
        rows = [[""] if row.count("") == len(row) else [""] * page.start[1] + row for row in page.iter_rows()]
    cells = np.fromiter(chain.from_iterable(rows), object)
    text = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, rows)]), as_text(cells, spell=False))
    return Grid(text, np.arange(1, len(rows) + 1), missing=missing, objects=cells)


def _only_table(book: CalamineWorkbook, missing: tuple[str, ...]) -> Grid:
    """Empty sheets, hidden ones and pages of remarks do not count against a sheet with rows of numbers."""
    plain = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    shown = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == plain]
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


def _named(book: CalamineWorkbook, sheet: str | int) -> str:
    names = {str(i): name for i, name in enumerate(book.sheet_names, 1)} | {folded(n): n for n in book.sheet_names}
    if folded(str(sheet)) not in names:
        raise DataError(f"There is no sheet {sheet!r}; positions start at 1. {suggestion(sheet, book.sheet_names)}")
    return names[folded(str(sheet))]


def without_strays(archive: zipfile.ZipFile) -> tuple[io.BytesIO, list[str]]:
    """The workbook, and a note on any cells taken out: calamine fills a sheet's whole rectangle, at 32 bytes a cell."""
    if not {"[Content_Types].xml", "mimetype"} & {*(names := dict.fromkeys(archive.namelist()))}:
        raise DataError(f"It is a zip archive of {listing(names, 4)}. Unpack it, and give the file that has the table.")
    packed, strays = io.BytesIO(), []
    with zipfile.ZipFile(packed, "w") as copy:
        for name in names:
            xml = archive.read(name)
            for pattern, shorter in _GAPS.items() if name == "content.xml" else ():
                xml = re.sub(pattern, shorter, xml)
            if far := name.startswith("xl/worksheets/") and _far_cells(xml):
                xml = re.sub(rb'(?s)<((?:\w+:)?c) [^>]*?\br="(?:%b)".*?</\1>' % b"|".join(far), b"", xml)
                strays += [cell.decode() for cell in far]
            copy.writestr(name, xml)
    packed.seek(0)
    return packed, [f"Skipped the workbook's stray cells at {listing(strays, 3)}."] * bool(strays)


def _far_cells(xml: bytes) -> list[bytes]:
    """The cells that lie far beyond the others, in a sheet that they make large."""
    last = re.match(rb'row [^>]*?\br="(\d+)', xml[max(xml.rfind(b"row "), 0) :][:200])
    widest = 26 ** (1 + sum(bool(re.search(rb' r="[A-Z]{%d}' % letters, xml)) for letters in (2, 3)))
    if (last and int(last[1]) * widest < max(_LARGE, len(xml))) or not (cells := _CELL.findall(xml)):
        return []
    # Base 36 spares a conversion of the letters, and keeps their order and rough distance.
    places = np.array([(int(row), int(column, 36)) for column, row in cells])
    far = (places > 3 * np.quantile(places, 0.5, axis=0, method="lower") + [1000, 500]).any(axis=1)
    far &= far.sum() <= _FEW
    if (np.ptp(places[~far], axis=0) + 1).prod() > max(10 * _LARGE, 100 * len(cells)):
        raise DataError("A sheet has a few cells spread over a vast area. Delete any stray cells far from the table.")
    return [b"".join(cells[i]) for i in np.flatnonzero(far)]
