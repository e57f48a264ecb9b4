"""One set of a table's columns as runs: the clock, the channels, and the rows that belong together."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import RATE, DataError, at_lines, count, listing, option
from krl_dynamics.data.clock import read_clock
from krl_dynamics.data.columns import lines
from krl_dynamics.data.ordering import settle_repeats, stretches
from krl_dynamics.data.run import Run
from krl_dynamics.data.selection import Quantity, Selector, Spec


def assemble(
    selector: Selector, time: Spec | None, columns: Mapping[str, Spec], rate: float | None, trial: str | None, name: str
) -> list[Run]:
    """The runs under a time or a rate, one for each label in the column `trial`; none if the channels are empty."""
    frame = selector.frame
    channels = {key: selector.quantity(spec, key) for key, spec in columns.items()}
    clock = None if time is None else read_clock(selector, time, trusted=rate is None)
    parts = [*([clock] if clock else []), *channels.values()]
    _check_lengths(frame, parts)
    notes = list(dict.fromkeys(_table_notes(frame, parts) + [note for part in parts for note in part.notes]))
    units = {key: channel.unit.si for key, channel in channels.items() if channel.unit}
    values = np.column_stack([channel.values for channel in channels.values()])
    # A formula with no column in it has a value even on the empty rows under a short run.
    logged = [bool(channel.sources) for channel in channels.values()]
    measured = ~np.isnan(values[:, logged] if any(logged) else values).all(axis=1)
    numbers = lines(frame)
    pieces: list[Run] = []
    for label, rows in _trials(frame, trial):
        if not measured[rows].any():
            continue
        found, remarks = _timed_rows(rows, clock, measured, numbers, rate)
        for i, kept in enumerate(found, 1):
            title = name + label + (f", part {i}" if len(found) > 1 else "")
            if rate:
                t, remark = _steady_times(len(kept), rate, clock, kept)
                data = values[kept]
            else:
                assert clock is not None
                t, data, remark = settle_repeats(clock.values[kept], values[kept], numbers[kept])
            pieces.append(Run(t, dict(zip(channels, data.T, strict=True)), title, units, notes + remarks + remark))
    return pieces


def join(groups: list[list[Run]]) -> list[Run]:
    """Runs whose channels have clocks of their own, on the union of those clocks. Each group has one clock's runs."""
    if len({len(group) for group in groups}) > 1:
        raise DataError("The time columns do not restart together, or one has no values. Read them one at a time.")
    joined = []
    for runs in zip(*groups, strict=True):
        t = np.unique(np.concatenate([run.t for run in runs]))
        t = t[np.diff(t, prepend=-np.inf) > 8 * np.spacing(abs(t))]  # 0.3 and 3*0.1 are one instant.
        slots = [np.searchsorted(t, run.t, side="right") - 1 for run in runs]
        t = np.repeat(t, sizes := np.max([np.bincount(slot, minlength=len(t)) for slot in slots], axis=0))
        channels = {}
        for run, slot in zip(runs, slots, strict=True):
            rows = (np.cumsum(sizes) - sizes)[slot] + np.arange(len(slot)) - np.searchsorted(slot, slot)  # Replicates.
            for key, values in run.channels.items():
                channels[key] = np.full(len(t), np.nan)
                channels[key][rows] = values
        units = {key: unit for run in runs for key, unit in run.units.items()}
        joined.append(Run(t, channels, runs[0].name, units, dict.fromkeys(note for run in runs for note in run.notes)))
    return joined


def _table_notes(frame: pd.DataFrame, parts: list[Quantity]) -> list[str]:
    """The reader's notes, without those on columns that are not used."""
    used = {name for part in parts for name in part.sources}
    unused = {note for name, note in frame.attrs.get("remarks", {}).items() if name not in used}
    return [note for note in frame.attrs["notes"] if note not in unused]


def _check_lengths(frame: pd.DataFrame, parts: list[Quantity]) -> None:
    lengths = frame.attrs.get("lengths", {})
    used = {name: lengths[name] for part in parts for name in part.sources if lengths.get(name, 1) > 1}
    if len(set(used.values())) > 1:
        raise DataError(
            f"These arrays differ in length: {listing(f'{name} has {size:,}' for name, size in used.items())}. "
            f"Choose ones that were sampled together, as in {option('columns', {'q': next(reversed(used))})}."
        )


def _trials(frame: pd.DataFrame, column: str | None) -> Iterator[tuple[str, np.ndarray]]:
    """Each trial's rows. A label that is written once holds until the next."""
    if column is None:
        yield "", np.arange(len(frame))
        return
    codes, labels = pd.factorize(frame[column].ffill(), use_na_sentinel=False)
    order = np.argsort(codes, kind="stable")
    for label, rows in zip(labels, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True):
        yield f", {column} {str(label).removesuffix('.0')}", rows


def _timed_rows(
    rows: np.ndarray, clock: Quantity | None, measured: np.ndarray, numbers: np.ndarray, rate: float | None
) -> tuple[list[np.ndarray], list[str]]:
    """The rows of each run, in the order of time."""
    timed = ~np.isnan(clock.values[rows]) if clock else np.zeros(len(rows), bool)
    if rate:
        last = np.flatnonzero(timed | measured[rows])[-1]
        rows, timed = rows[: last + 1], timed[: last + 1]
        if clock is None or not timed.any():
            gaps = numbers[rows[:-1]][np.diff(numbers[rows]) > np.diff(rows)]
            return [rows], [f"What was skipped after {at_lines(gaps)} takes no time."] if len(gaps) else []
        t = pd.Series(clock.values[rows]).ffill().bfill().to_numpy()
        found, notes = stretches(t, numbers[rows], keep_strays=True)
        return [rows[part] for part in found], notes
    assert clock is not None
    if not timed.any():
        raise DataError(f"The time column is empty. Choose another, or give samples per second: {RATE}.")
    lost = rows[~timed & measured[rows]]
    rows = rows[timed]
    found, notes = stretches(clock.values[rows], numbers[rows])
    if len(lost):
        notes.insert(0, f"Skipped {count(len(lost), 'row')} with no time ({at_lines(numbers[lost])}).")
    return [rows[part] for part in found], notes


def _steady_times(size: int, rate: float, clock: Quantity | None, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Even times. They start where the clock does if it roughly agrees with the rate, and otherwise at zero."""
    t = np.arange(size) / rate
    note = f"Times come from the rate of {rate:g} samples per second"
    if clock is None or size < 2 or np.isnan(ends := clock.values[rows[[0, -1]]]).any():
        return t, [f"{note}."]
    span = ends[1] - ends[0]
    agrees = abs(span - t[-1]) < t[-1] / 2
    return t + (ends[0] if agrees else 0), [f"{note}: they span {t[-1]:.5g} s, where the clock spans {span:.5g}."]
