"""A table's columns by the names or patterns that users give, as numbers, with the file's own lines for messages."""

# ruff: noqa: RUF071  # commonprefix is meant to go by characters: these are names, not paths.
import re
from collections.abc import Collection
from itertools import takewhile
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, listing, quoted, suggestion
from krl_dynamics.base.units import folded, plain_name, split_header
from krl_dynamics.data.options import Options
from krl_dynamics.data.typed import typed_frame


def pack_lines(numbers: np.ndarray) -> str:
    """Line numbers as the rows at which they jump. As text, they cost pandas nothing to copy, compare or save."""
    offsets = numbers - np.arange(len(numbers))
    rows = np.flatnonzero(np.diff(offsets, prepend=-1))
    return " ".join(map(str, np.column_stack([rows, offsets[rows]]).ravel().tolist()))


def lines(frame: pd.DataFrame) -> np.ndarray:
    """The line of the file on which each row stands. A table that came from no text or sheet counts its rows from 1."""
    if "lines" not in frame.attrs or frame.index.dtype.kind != "i":
        return np.arange(1, len(frame) + 1)
    starts, offsets = np.array(frame.attrs["lines"].split(), dtype=int).reshape(-1, 2).T
    rows = frame.index.to_numpy()
    return rows + offsets[np.searchsorted(starts, rows, side="right") - 1]


def look_up(frame: pd.DataFrame, wanted: str | int) -> str | None:
    """The column with this name; failing that in any case, without its unit, or at this position from 1."""
    text = str(wanted)
    if text in frame.columns:
        return text
    for spelling in (folded, lambda name: folded(split_header(name)[0]), lambda name: folded(plain_name(name))):
        found = [name for name in frame.columns if spelling(name) == folded(text)]
        exact = [name for name in found if split_header(name)[0] == text]
        if len(found) > 1 and len(exact) != 1:
            raise DataError(f"{quoted(text)} fits several columns: {listing(map(repr, found))}. Give the whole name.")
        if found:
            return (exact or found)[0]
    if not text.strip().isdecimal():
        return None
    if not 1 <= int(text[:20]) <= frame.shape[1]:
        raise DataError(f"There is no column {text[:20]}: positions run from 1 to {frame.shape[1]}.")
    return frame.columns[int(text) - 1]


def find_column(frame: pd.DataFrame, wanted: str | int) -> str:
    """As `look_up`, with an error that offers the nearest name."""
    name = look_up(frame, wanted)
    if name is None:
        raise no_such_column(frame, wanted)
    return name


def no_such_column(frame: pd.DataFrame, wanted: str | int) -> DataError:
    """The error for a name that the table lacks."""
    unnamed = [note for note in frame.attrs.get("notes", ()) if "called column1" in note]
    # A name that is given without its unit is nearest to the others without theirs.
    bare = dict.fromkeys(split_header(name)[0] for name in frame.columns)
    names = frame.columns if split_header(str(wanted))[1] else bare
    return DataError(" ".join([f"There is no column {quoted(wanted)}.", *unnamed, suggestion(wanted, names)]))


def typed_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column, with numbers or dates that a DataFrame holds as text or objects read as such."""
    if name in frame.attrs.get("problems", {}):
        raise DataError(frame.attrs["problems"][name])
    column = frame[name]
    if column.dtype.kind in "biufmMc":
        return column
    typed = typed_frame({name: column.to_numpy(object)}, lines(frame), Options(codes=False))
    if typed.attrs["problems"]:
        raise DataError(typed.attrs["problems"][name])
    return typed[name]


def numbers(frame: pd.DataFrame, wanted: str | int) -> np.ndarray:
    """A column as float64, with NaN where it is empty, or an error that names a cell which is not a number."""
    name = find_column(frame, wanted)
    column: Any = typed_column(frame, name)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind not in "biuf":
        row = int(column.notna().argmax())
        raise DataError(
            f"Column {name!r} does not hold real numbers: line {lines(frame)[row]} has {quoted(column.iloc[row])}. "
            "Choose another column."
        )
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def pattern_matches(frame: pd.DataFrame, pattern: str) -> dict[str, str]:
    """The columns that a name with one * matches, with or without their units, by what the * stands for."""
    if pattern.count("*") != 1:
        return {}
    head, tail = folded(pattern).split("*")
    for spelling in (lambda name: folded(split_header(name)[0]), folded):
        found = {
            text[len(head) : len(text) - len(tail)]: name
            for name in frame.columns
            if (text := spelling(name)).startswith(head) and text.endswith(tail) and len(text) >= len(head + tail)
        }
        if found:
            return found
    return {}


def pattern_for(names: list[str]) -> str | None:
    """The pattern that matches all these names, if they differ only in the label of a run."""
    words = [re.findall(r"\d+|[^\W\d]+|.", name) for name in names]
    head = "".join(commonprefix(words))
    tail = "".join(commonprefix([parts[::-1] for parts in words])[::-1])
    labelled = any(re.search(r"\d", name[len(head) : len(name) - len(tail)]) for name in names)
    return f"{head}*{tail}" if labelled and (head or tail) else None


def beside(frame: pd.DataFrame, clock: str, clocks: Collection[str]) -> dict[str, str]:
    """The columns of the run that `clock` belongs to, by their names without their units and the run's label."""
    names = list(takewhile(lambda name: name not in clocks, frame.columns[frame.columns.get_loc(clock) + 1 :]))
    bare = [split_header(name)[0] for name in [clock, *names]]
    ending = commonprefix([name[::-1] for name in bare])[::-1]
    ending = re.sub(r"^[^\W\d_]+", "", ending)  # Not the last letters that two words happen to share.
    opening = commonprefix(bare)
    opening = opening[: max(opening.rfind(mark) for mark in " :._") + 1]
    short = [name.removesuffix(ending).removeprefix(opening).strip(" _") or name for name in bare]
    return dict(zip(short[1:], names, strict=True))
