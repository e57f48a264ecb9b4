"""Logs as runs, with their times in seconds and their channels in SI."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, KRLError, check_choice, listing
from krl_dynamics.base.units import split_header
from krl_dynamics.data.run import Run
from krl_dynamics.data.selection import Spec
from krl_dynamics.data.table import read_table
from krl_dynamics.data.table_runs import table_runs


def read_runs(
    source: Any,
    time: Spec | Mapping[str, Spec] | None = None,
    columns: Mapping[str, Spec] | Sequence[str] | None = None,
    *,
    units: Mapping[str, str] | None = None,
    rate: float | str | None = None,
    between: tuple[float | None, float | None] | None = None,
    run: str | int | None = None,
    **reading: Any,
) -> list[Run]:
    """The runs in a log, or in a list of logs. Each run's `notes` say what was converted, skipped or split.

    A column is given by its name, its position from 1, or a formula in other columns such as "atan2(x, -y)".
    A * in a name matches runs that stand side by side. A clock that goes back starts a new run.

    Args:
        source: Anything that `read_table` takes, or a list of such.
        time: The time column; without it, the one that plainly is. For channels that were sampled at different times,
            a time column for each channel.
        columns: The column for each channel, as in {"q": "angle"}. Without it, each numeric column under its own name.
        units: Units that override the header's, by channel, by column, or under "time"; "" for none.
        rate: Samples per second, in place of a missing or rounded clock. It may be a formula such as "1/Ts".
        between: The first and last time to keep [s], either of which may be None.
        run: A column whose labels tell runs apart; a column called "trial" or the like is taken without asking.
        reading: `sheet` and the other options of `read_table`.
    """
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise DataError("There are no files to read. Give at least one path.")
    if not isinstance(units := units or {}, Mapping):
        raise DataError(f"Expected units by name, such as {{'q': 'deg'}}, and got {units!r}.")
    known = {*signature(read_runs).parameters, *signature(read_table).parameters} - {"source", "reading", "text"}
    for name in reading:
        check_choice("option", name, sorted(known), DataError)
    wanted, window = _channels(columns), _window(between)
    runs = []
    for item in sources:
        frame = read_table(_with_index(item), **reading)
        try:
            runs += table_runs(frame, time, wanted, units, rate, run)
        except KRLError as error:
            raise type(error)(f"In {frame.attrs['source']}: {error}") from None
    _name_apart(runs)
    return runs if window is None else _trimmed(runs, *window)


def _channels(columns: Any) -> dict[str, Spec] | None:
    if columns is None:
        return None
    if isinstance(columns, str | list | tuple):
        names = [columns] if isinstance(columns, str) else columns
        columns = {split_header(str(name))[0]: name for name in names}
    if not isinstance(columns, Mapping) or not columns:
        raise DataError(f"Expected a column for each channel, such as {{'q': 'angle'}}, and got {columns!r}.")
    return dict(columns)


def _window(between: Any) -> tuple[float, float] | None:
    if between is None:
        return None
    try:
        start, end = [between] if isinstance(between, str) else between
        start, end = -math.inf if start is None else float(start), math.inf if end is None else float(end)
        if start < end:
            return start, end
    except (TypeError, ValueError):
        pass
    raise DataError(f"between takes a start and a later end in seconds, such as (2, 30), not {between!r}.")


def _with_index(source: Any) -> Any:
    """A DataFrame's index as a column, if it has a name or holds times."""
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if isinstance(source, pd.DataFrame) and (any(source.index.names) or source.index.dtype.kind in "mMf"):
        names = [name or "time" for name in source.index.names]
        if not set(names) & set(source.columns):
            return source.reset_index(names=names)
    return source


def _name_apart(runs: list[Run]) -> None:
    """Number the runs that share a name, as those of a/log.csv and b/log.csv do."""
    totals = Counter(run.name for run in runs)
    for i, run in enumerate(runs, 1):
        run.name += f" ({i})" if totals[run.name] > 1 else ""


def _trimmed(runs: Iterable[Run], start: float, end: float) -> list[Run]:
    kept, outside = [], []
    for run in runs:
        slack = 1e-12 * abs(run.t).max()  # 300 ms must count as 0.3 s.
        first, stop = np.searchsorted(run.t, start - slack), np.searchsorted(run.t, end + slack, side="right")
        if first == stop:
            outside.append(run)
            continue
        kept.append(run[first:stop])
        kept[-1].notes += (f"Kept only the times from {kept[-1].t[0]:g} to {kept[-1].t[-1]:g} s.",)
    if not kept:
        span = f"{min(run.t[0] for run in outside):g} to {max(run.t[-1] for run in outside):g}"
        raise DataError(
            f"No sample lies between {start:g} and {end:g} s. The times go from {span} s; choose within that."
        )
    if outside:
        kept[0].notes += (f"Skipped what has no sample in that time: {listing(repr(run.name) for run in outside)}.",)
    return kept
