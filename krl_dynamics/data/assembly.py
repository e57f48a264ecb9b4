"""One set of a table's columns as runs: the clock, the channels, and the rows that belong together."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import RATE, DataError, at_lines, count, listing, option
from krl_dynamics.data.clock import read_clock
from krl_dynamics.data.columns import lines
from krl_dynamics.data.ordering import Stretches, settle_repeats, stretches
from krl_dynamics.data.run import Run
from krl_dynamics.data.selection import Quantity, Selector, Spec


def assemble(
    selector: Selector, time: Spec | None, columns: Mapping[str, Spec], rate: float | None, trial: str | None, name: str
) -> list[Run]:
    """The runs under a time or a rate, one for each label in the column `trial`; none if the channels are empty."""
    frame = selector.frame
    channels = {key: selector.quantity(spec, key) for key, spec in columns.items()}
    clock = (
        Quantity(np.full(len(frame), np.nan), []) if time is None else read_clock(selector, time, trusted=rate is None)
    )
    notes = _notes(frame, [clock, *channels.values()])
    units = {key: channel.unit.si for key, channel in channels.items() if channel.unit}
    values = np.column_stack([channel.values for channel in channels.values()])
    # A formula with no column in it has a value even on the empty rows under a short run.
    logged = [bool(channel.sources) for channel in channels.values()]
    measured = ~np.isnan(values[:, logged] if any(logged) else values).all(axis=1)
    numbers = lines(frame)
    pieces: list[Run] = []
    # A label that is written once holds until the next.
    trials = frame.groupby(frame[trial].ffill(), sort=False, dropna=False).indices if trial else {"": range(len(frame))}
    for label, own in trials.items():
        if not measured[rows := np.asarray(own)].any():
            continue
        found, remarks = (_counted_rows if rate else _timed_rows)(rows, clock.values, measured, numbers)
        title = f"{name}, {trial} {str(label).removesuffix('.0')}" if trial else name
        for i, kept in enumerate(found, 1):
            t, data = clock.values[kept], values[kept]
            t, data, remark = _at_rate(t, data, rate) if rate else settle_repeats(t, data, numbers[kept])
            part = title + f", part {i}" * (len(found) > 1)
            pieces.append(Run(t, dict(zip(channels, data.T, strict=True)), part, units, notes + remarks + remark))
    return pieces


def join(groups: list[list[Run]]) -> list[Run]:
    """Runs whose channels have clocks of their own, on the union of those clocks. Each group has one clock's runs."""
    if len({len(group) for group in groups}) > 1:
        raise DataError("The time columns do not restart together, or one has no values. Read them one at a time.")
    joined = []
    for runs in zip(*groups, strict=True):
        t = np.unique(np.concatenate([run.t for run in runs]))
        t = t[np.diff(t, prepend=-np.inf) > 8 * np.spacing(abs(t))]  # 0.3 and 3*0.1 are one instant.
        frames = [pd.DataFrame(run.channels, t[np.searchsorted(t, run.t, side="right") - 1]) for run in runs]
        replicates = [frame.set_index(frame.groupby(level=0).cumcount(), append=True) for frame in frames]
        whole = pd.concat(replicates, axis=1).sort_index().droplevel(1)
        units = {key: unit for run in runs for key, unit in run.units.items()}
        notes = dict.fromkeys(note for run in runs for note in run.notes)
        joined.append(Run(whole.index, dict(whole), runs[0].name, units, notes))
    return joined


def _notes(frame: pd.DataFrame, parts: list[Quantity]) -> list[str]:
    """The notes on the table and on these parts of it, which must be equally long."""
    used = [name for part in parts for name in part.sources]
    lengths = {name: size for name in used if (size := frame.attrs.get("lengths", {}).get(name, 1)) > 1}
    if len(set(lengths.values())) > 1:
        raise DataError(
            f"These arrays differ in length: {listing(f'{name} has {size:,}' for name, size in lengths.items())}. "
            f"Choose ones that were sampled together, as in {option('columns', {'q': next(reversed(lengths))})}."
        )
    unused = {note for name, note in frame.attrs.get("remarks", {}).items() if name not in used}
    notes = dict.fromkeys([*frame.attrs["notes"], *(note for part in parts for note in part.notes)])
    return [note for note in notes if note not in unused]


def _timed_rows(rows: np.ndarray, t: np.ndarray, measured: np.ndarray, numbers: np.ndarray) -> Stretches:
    """The rows of each run, in the order of time."""
    timed, lost = rows[~np.isnan(t[rows])], rows[np.isnan(t[rows]) & measured[rows]]
    if not len(timed):
        raise DataError(f"The time column is empty. Choose another, or give samples per second: {RATE}.")
    found, notes = stretches(timed, t[timed], numbers)
    return found, [f"Skipped {count(len(lost), 'row')} with no time ({at_lines(numbers[lost])})."] * bool(
        len(lost)
    ) + notes


def _counted_rows(rows: np.ndarray, t: np.ndarray, measured: np.ndarray, numbers: np.ndarray) -> Stretches:
    """The same where a rate gives the times, so that every row counts. A clock only shows where runs begin."""
    rows = rows[: np.flatnonzero(~np.isnan(t[rows]) | measured[rows])[-1] + 1]
    if not np.isnan(t[rows]).all():
        return stretches(rows, pd.Series(t[rows]).ffill().bfill().to_numpy(), numbers, keep_strays=True)
    gaps = numbers[rows[:-1]][np.diff(numbers[rows]) > np.diff(rows)]
    return [rows], [f"What was skipped after {at_lines(gaps)} takes no time."] if len(gaps) else []


def _at_rate(clock: np.ndarray, values: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Even times. They start where the clock does if it roughly agrees with the rate, and otherwise at zero."""
    t, span = np.arange(len(clock)) / rate, clock[-1] - clock[0]
    spans = f": they span {t[-1]:.5g} s, where the clock spans {span:.5g}" if len(t) > 1 and not np.isnan(span) else ""
    start = clock[0] if abs(span - t[-1]) < t[-1] / 2 else 0
    return t + start, values, [f"Times come from the rate of {rate:g} samples per second{spans}."]
