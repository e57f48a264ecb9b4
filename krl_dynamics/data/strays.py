"""Workbooks without stray cells, since calamine fills the rectangle up to a sheet's last cell at 32 bytes each."""

import io
import re
import zipfile
import zlib

import numpy as np

from krl_dynamics.base.errors import DataError, listing

_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>')
_LARGE = 2_000_000  # Cells. A smaller rectangle costs too little to matter.
_FEW = 100  # More cells than this are no strays.
# An ods file counts its empty rows and cells, so a gap can be shortened with no cell lost.
_EMPTY = rb"(?:(?!value)[^>])*/>"
_GAPS = {
    rb'(rows-repeated=")\d{4,}(?="[^>]*>(?:\s*<table:table-cell' + _EMPTY + rb")*\s*</table:table-row>)": rb"\g<1>1000",
    rb'(columns-repeated=")\d{3,}(?="' + _EMPTY + b")": rb"\g<1>100",
}


def without_strays(archive: zipfile.ZipFile) -> tuple[bytes, list[str]]:
    """The workbook, and a note on the cells that were taken out of it."""
    if not {"[Content_Types].xml", "mimetype"} & {*(names := dict.fromkeys(archive.namelist()))}:
        raise DataError(f"It is a zip archive of {listing(names, 4)}. Unpack it, and give the file that has the table.")
    packed, strays = io.BytesIO(), []
    with zipfile.ZipFile(packed, "w") as copy:
        for name in names:
            try:
                xml = archive.read(name)
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
                raise DataError("It is damaged or has a password. Save it again.") from None
            for pattern, shorter in _GAPS.items() if name == "content.xml" else ():
                xml = re.sub(pattern, shorter, xml)
            if far := name.startswith("xl/worksheets/") and _far_cells(xml):
                xml = re.sub(rb'(?s)<((?:\w+:)?c) [^>]*?\br="(?:%b)".*?</\1>' % b"|".join(far), b"", xml)
                strays += [cell.decode() for cell in far]
            copy.writestr(name, xml)
    return packed.getvalue(), [f"Skipped the workbook's stray cells at {listing(strays, 3)}."] * bool(strays)


def _far_cells(xml: bytes) -> list[bytes]:
    """The cells that lie far beyond the others, in a sheet that they make large."""
    last = re.match(rb'row [^>]*?\br="(\d+)', xml[max(xml.rfind(b"row "), 0) :][:200])
    widest = 26 ** (1 + sum(bool(re.search(rb' r="[A-Z]{%d}' % letters, xml)) for letters in (2, 3)))
    if (last and int(last[1]) * widest < max(_LARGE, len(xml))) or not (cells := _CELL.findall(xml)):
        return []
    # Base 36 spares a conversion of the letters, and keeps their order and rough distance.
    places = np.array([(int(row), int(column, 36)) for column, row in cells])
    far = np.flatnonzero((places > 3 * np.median(places, axis=0) + [1000, 500]).any(axis=1))
    return [b"".join(cells[i]) for i in far] if len(far) <= _FEW else []
