"""Text files as a grid of cells."""

import csv
import re
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.base.errors import DataError, option
from krl_dynamics.data.boards import labelled_rows, unwrapped, without_stamps
from krl_dynamics.data.cells import NUMBER, UNIT_IN_CELL, matches
from krl_dynamics.data.dates import ANY_DATE
from krl_dynamics.data.grid import ROWS, Grid
from krl_dynamics.data.limits import MAX_CELLS, check_shape
from krl_dynamics.data.options import Options

_NONE = "\n"  # The separator of a file with one column.
_SEPARATORS = ["\t", ";", ",", "|", _NONE, " "]  # The earlier wins a tie.
_END = "\x1e"


def text_grid(text: str, options: Options) -> Grid:
    """The cells of delimited text."""
    separator, missing = options.separator, options.missing
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    ended, text = text.endswith("\n"), text.removesuffix("\n")
    check_shape(text.count("\n"), 1)
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    if declared := re.match(r'"?sep=(.)"?\n', text):
        separator = separator or declared[1]
        lines = pa.concat_arrays([pa.array([""], lines.type), lines[1:]])
    lines, stamps = without_stamps(lines)
    if separator is None and (labelled := labelled_rows(lines)):
        return Grid(*labelled, "\t", missing, stamps=stamps)
    lines = unwrapped(lines)
    separator = separator or _find_separator(lines, options.decimal)
    if len(text) > MAX_CELLS:
        cuts = pc.count_substring_regex(lines, r"\S\s+" if separator == " " else f"\\x{{{ord(separator):x}}}")
        check_shape(len(lines) + pc.sum(cuts).as_py(), 1)
    return Grid(*_split(lines, separator), separator, missing, ended, stamps)


def _split(lines: pa.Array, separator: str) -> tuple[pa.Array, np.ndarray]:
    """The cells of each row, and the line on which it starts. Only the stretch that has quotes needs a CSV parser."""
    if separator == " ":
        lines = pc.utf8_trim_whitespace(pc.replace_substring(lines, "\t", " "))
    quoted = np.flatnonzero(pc.match_substring(lines, '"').to_numpy(zero_copy_only=False))
    if not len(quoted):
        return _split_plain(lines, separator), np.arange(1, len(lines) + 1)
    first, stop = quoted[0], quoted[-1] + 1
    rows, starts = _split_quoted(lines[first:stop], separator, first)
    parts = [_split_plain(lines[:first], separator), rows, _split_plain(lines[stop:], separator)]
    return pa.concat_arrays(parts), np.concatenate([np.arange(first), starts, np.arange(stop, len(lines))]) + 1


def _split_plain(lines: pa.Array, separator: str) -> pa.Array:
    return (pc.ascii_split_whitespace(lines) if separator == " " else pc.split_pattern(lines, separator)).cast(ROWS)


def _split_quoted(lines: pa.Array, separator: str, first: int) -> tuple[pa.Array, np.ndarray]:
    """Rows, which may span lines, and where each starts in a file that has `first` lines before these."""
    texts = (f"{line}\n" for i in range(0, len(lines), 10_000) for line in lines[i : i + 10_000].to_pylist())
    # An open quote swallows the end mark, which gives it away.
    reader = csv.reader(chain(texts, [_END]), delimiter=separator.replace(_NONE, "\x1f"), skipinitialspace=True)
    chunks, starts = [], [first]
    limit = csv.field_size_limit(2**31 - 1)
    try:
        while chunk := [(row, reader.line_num) for row in islice(reader, 300)]:
            chunks.append(pa.array([row for row, _ in chunk], ROWS))
            starts += [first + end for _, end in chunk]
    finally:
        csv.field_size_limit(limit)
    rows = pa.concat_arrays(chunks)
    if rows[-1].as_py() != [_END]:
        raise DataError(f"A quotation mark on line {starts[-2] + 1} is never closed. Close it or remove it.")
    return rows[:-1], np.array(starts[:-2], int)


def _find_separator(lines: pa.Array, decimal: str | None) -> str:
    """The separator that gives a header and rows of one length, and failing that, finds the most digits in numbers."""
    picks = np.union1d(np.arange(min(len(lines), 60)), np.linspace(0, len(lines) - 1, 100).astype(int))
    sample = pc.utf8_slice_codeunits(lines.take(picks), 0, 200_000)
    sample = pc.replace_substring_regex(sample, r'"([^"\d]*\d[^"]{0,30})"|"[^"]*"', "text")
    sample = pc.replace_substring(sample, '"', "")
    scores = {separator: _score(sample, separator) for separator in _SEPARATORS}
    # White space would close up the empty cells between tabs, and "1, 2" is not the cells "1," and "2".
    spaced = matches(sample, r".*\d[,;]\s.*").mean() > 0.5
    if scores["\t"][0] or scores[";"][0] or scores["\t"][1] > scores[" "][1] or spaced:
        del scores[" "]
    if not scores[","][0] and scores[_NONE][1] >= scores[","][1] > 0:
        named = matches(sample[:1], r"[^,#%]*\pL[^,]*")[0] and matches(sample[1:], r"(-?\d+(,\d+)?)?").all()
        if decimal == ",":
            del scores[","]
        elif decimal is None and named:
            raise DataError(
                "It has one name over cells such as 1,5, which may be one number or two. "
                f"Pass {option('decimal', ',')} for one, or '.' for two."
            )
    return max(scores, key=lambda separator: scores[separator])


def _score(sample: pa.Array, separator: str) -> tuple[bool, int, float]:
    """For the best length of row: whether most rows and a header have it, the digits in their numbers, their share."""
    rows, _ = _split(sample, separator)
    widths, cells = pc.list_value_length(rows).to_numpy(), pc.utf8_trim_whitespace(rows.flatten())
    owners = np.repeat(np.arange(len(rows)), widths)
    valued = matches(cells, f"(?:{NUMBER})(?:{UNIT_IN_CELL})?|{ANY_DATE}")
    digits = np.bincount(owners, pc.count_substring_regex(cells, r"\d").to_numpy() * valued, len(rows))
    live = ~matches(sample, r"\s*((#|%|//).*)?")
    usable = live & ((widths > 1) | (separator == _NONE))
    if not usable.any():
        return False, 0, 0.0
    width = np.argmax(np.bincount(widths[usable], digits[usable] + 1e-3))
    fitting = usable & (widths == width)
    share = fitting.sum() / live.sum()
    header = usable & ~matches(sample, r"[^\pL]*(\d[eE][^\pL]*)*") & (digits == 0)
    header &= widths == width if separator == " " else widths >= width
    return bool(width > 1 and share >= 0.5 and header.any()), int(digits[fitting].sum()), share * (width > 1)
