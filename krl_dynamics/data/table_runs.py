"""The runs in one table: which columns are the clock, the channels and the trials."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import RATE, DataError, listing, suggestion
from krl_dynamics.base.units import remark, split_header
from krl_dynamics.data.assembly import assemble, join
from krl_dynamics.data.clock import find_clock
from krl_dynamics.data.columns import beside, find_column, look_up, typed_column
from krl_dynamics.data.dates import ANY_DATE
from krl_dynamics.data.run import Run
from krl_dynamics.data.selection import TIME_KEYS, Selector, Spec, wildcard_values

_TRIALS = re.compile(r"(?i)[ _#]*(trial|episode|experiment|trajectory|run)[ _#]*(?:id|number)?")


def table_runs(
    frame: pd.DataFrame, time: Any, columns: dict[str, Spec] | None, units: Mapping[str, str], rate: Any, run: Any
) -> list[Run]:
    """The runs of one table: one set for each thing that a * stands for."""
    labels = None if run is None else find_column(frame, run)
    codes = [name for name in frame.attrs.get("codes", ()) if name != labels and not _TRIALS.fullmatch(name)]
    frame = frame.assign(**{name: typed_column(frame, name) for name in codes})  # A logger pads its numbers with zeros.
    time, stated = find_clock(frame) if time is None else time, frame.attrs.get("rate")
    named = isinstance(time, str | int) and stated and look_up(frame, time)
    counts = named and remark(named) and not split_header(named)[1] and frame[named].dtype.kind in "iu"
    if rate is None and stated and (time is None or counts):
        rate, frame.attrs["notes"] = stated, (*frame.attrs["notes"], "The lines above the table state its rate.")
    if time is None and rate is None:
        raise DataError(  # It offers no column: one that rises may count samples, or metres.
            f"No column is plainly the time. If one is, name it with time=COLUMN (--time COLUMN). If not, give samples "
            f"per second with {RATE}. The columns are {listing(frame.columns)}."
        )
    clocks = dict(time) if isinstance(time, Mapping) else {}
    if clocks and (columns is None or clocks.keys() != columns.keys()):
        raise DataError(f"With a time column for each channel, columns must name the same ones: {listing(clocks)}.")
    specs = [*(clocks.values() or [time]), *(columns or {}).values()]
    stars = list(dict.fromkeys(star for spec in specs for star in wildcard_values(frame, spec)))
    whole = Selector(frame, units)
    if stars and columns and not any(wildcard_values(frame, spec) for spec in columns.values()):
        whole.quantity(next(iter(columns.values())), next(iter(columns)))  # A typo comes first.
        raise DataError("The time has a * and no channel has, so every run would be the same. Put a * in theirs too.")
    trial = labels or _trial_column(frame, specs)
    runs: list[Run] = []
    empty = []
    starred = set() if columns or time is None else {name for star in stars if (name := whole.at(star).column(time))}
    for star in stars or (None,):
        selector = whole.at(star)
        chosen = columns or _every_channel(selector, time, trial, starred)
        for key in units.keys() - {*chosen, *TIME_KEYS}:
            if selector.column(key) is None:
                offer = suggestion(key, ["time", *chosen])
                raise DataError(f"There is a unit for {key!r}, but no such channel. {offer}")
        hertz, name = _rate(selector, rate), frame.attrs["source"] + ("" if star is None else f", run {star}")
        if clocks:
            groups = {spec: {key: chosen[key] for key in clocks if clocks[key] == spec} for spec in clocks.values()}
            found = join([assemble(selector, t, own, hertz, trial, name) for t, own in groups.items()])
        else:
            found = assemble(selector, time, chosen, hertz, trial, name)
        empty += [] if found else [name]
        runs += found
    for key in columns or ([] if runs else ["any channel"]):
        if all(np.isnan(each[key]).all() for each in runs):
            raise DataError(f"There are no values for {key}. Choose a column that has numbers in it.")
    if empty:
        runs[0].notes += (f"Skipped what has no values: {listing(map(repr, empty))}.",)
    return runs


def _trial_column(frame: pd.DataFrame, specs: list[Any]) -> str | None:
    """A column that numbers the trials. "run" may also be a switch, so it counts only if no label comes back."""
    for name in frame.columns:
        if (found := _TRIALS.fullmatch(name)) and name not in specs:
            codes = pd.factorize(frame[name].ffill())[0]
            if codes.max() < len(frame) / 2 and (found[1].lower() != "run" or (np.diff(codes) >= 0).all()):
                return name
    return None


def _every_channel(selector: Selector, time: Any, trial: str | None, clocks: set[str]) -> dict[str, Spec]:
    """The numeric columns by their bare names. `clocks` are those of the runs that stand side by side, if any do."""
    frame = selector.frame
    clock = None if time is None else selector.column(time)
    if clock and clocks:
        names = beside(frame, clock, clocks)
    else:
        bare = {name: split_header(name)[0] for name in frame.columns}
        totals = Counter(bare.values())
        names = {short if totals[short] == 1 else name: name for name, short in bare.items()}
    lengths, problems = frame.attrs.get("lengths", {}), frame.attrs.get("problems", {})
    # A column of numbers with a bad cell is an error, since leaving it out could turn an input into zero.
    spoilt = {name for name in problems if not frame[name].str.fullmatch(ANY_DATE).any()}
    size = lengths.get(clock, len(frame))
    chosen: dict[str, Spec] = {
        key: name
        for key, name in names.items()
        if name not in (clock, trial)
        and (frame[name].dtype.kind in "biuf" or name in spoilt)
        and frame[name].notna().any()
        and lengths.get(name, size) == size
    }
    if not chosen:
        raise DataError(f"No column but the time has numbers. The columns are {listing(frame.columns)}.")
    return chosen


def _rate(selector: Selector, rate: Any) -> float | None:
    if rate is None:
        return None
    value = rate
    if isinstance(rate, str):
        try:
            value = float(rate)
        except ValueError:
            values = selector.quantity(rate, "rate").values
            distinct = np.unique(values[~np.isnan(values)])
            value = distinct[0] if len(distinct) == 1 else None
    if not isinstance(value, int | float | np.number) or not 0 < value < math.inf:
        raise DataError(f"The rate must be one positive number of samples per second, and {rate!r} is not.")
    return float(value)
