"""A table's times in seconds, whether it has numbers, Unix stamps, dates or times of day."""

import re

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import RATE, DataError, listing, option
from krl_dynamics.base.units import Unit, folded, remark, split_header
from krl_dynamics.data.columns import pattern_for, typed_column
from krl_dynamics.data.dates import ANY_DATE
from krl_dynamics.data.selection import TIME_KEYS, Quantity, Selector, Spec, conversion

_DAY = 86_400
_NAMES = re.compile(
    r"t|(elapsed[ _]?)?time([ _]?stamps?)?|stamp|elapsed|date([ _/]?time)?|zeit|temps|tiempo|tempo|tijd"
)
# tout is Simulink's, and x_value LabVIEW's.
_HINTS = re.compile(r"time|elapsed|stamp|(^|[ _.])(t([ _.\d]|$)|sec(ond)?s?$|ticks?$)|^(tout|x_value)$")
_STAMPS = {"s": 1, "ms": 10**3, "µs": 10**6, "ns": 10**9}  # Ticks in a second.
_SIZES = {"min": 60, "h": 3600} | {text: 1 / ticks for text, ticks in _STAMPS.items()}
_FRACTION = re.compile(r"(?:^|[ _.])(?:(?P<ms>m|milli)|(?P<us>u|micro)|(?P<ns>n|nano))_?s(?:ec(?:ond)?s?)?$")


def find_clock(frame: pd.DataFrame) -> str | None:
    """The one column that is plainly the time, None if none is, or an error if several are."""
    parts = {name: split_header(name) for name in frame.columns}
    fractions = {pair[0] for name in frame.columns if (pair := _fraction(frame, name))}
    timed = {name: bare for name, (bare, unit) in parts.items() if not unit or unit.si == "s"}
    timed = {name: bare for name, bare in timed.items() if name not in fractions}
    named = [name for name, bare in timed.items() if _NAMES.fullmatch(folded(bare)) and frame[name].notna().any()]
    hinted = [name for name in timed if (parts[name][1] or _HINTS.search(folded(timed[name]))) and _rises(frame[name])]
    found = (
        [name for name in named if timed[name] != "T"]  # Beside another time, T is a temperature.
        or [name for name in named if _rises(frame[name])]
        or [name for name in frame.columns if frame[name].dtype.kind in "mM"]
        or hinted
    )
    if len(found) == 2 and _time_of_day(frame, found[0]) == found[1]:
        found = found[:1]
    walls = [wall for name in found if (wall := _wall_clock(frame, name))]
    if walls and not pattern_for(found):
        wall = max(walls, key=lambda wall: len(np.unique(wall.values)))
        exact = [name for name in hinted if _is_finer(frame, name, wall)]
        found = [name for name in exact if name in named] or exact or found
    found = [name for name in found if frame[name].nunique() > 1] or found if len(found) > 1 else found
    if len(elapsed := [name for name in found if frame[name].dtype.kind in "iuf"]) == 1:
        return elapsed[0]
    if len(found) > 1:
        pattern, finest = pattern_for(found), max(found, key=lambda name: frame[name].nunique())
        side_by_side = f", or take runs side by side with {option('time', pattern)}" if pattern else ""
        raise DataError(
            f"Several columns may be the time: {listing(map(repr, found), 4)}. "
            f"Choose one, as in {option('time', finest)}{side_by_side}."
        )
    return found[0] if found else None


def no_clock(frame: pd.DataFrame) -> DataError:
    """The error for a table with no plain time. It offers no column: one that rises may count samples, or metres."""
    steps = [name for name in frame.columns if folded(name) in ("ts", "dt", "fs") and frame[name].nunique() == 1]
    rate = option("rate", steps[0] if folded(steps[0]) == "fs" else f"1/{steps[0]}") if steps else RATE
    return DataError(
        f"No column is plainly the time. If one is, name it with time=COLUMN (--time COLUMN). If not, give samples "
        f"per second with {rate}. The columns are {listing(frame.columns)}."
    )


def read_clock(selector: Selector, spec: Spec, trusted: bool = True) -> Quantity:
    """The time of each row [s]. Dates and stamps count from the earliest, so that no precision is lost.

    Args:
        trusted: False if a rate will replace these times, so that their unit does not matter.
    """
    frame, name = selector.frame, selector.column(spec)
    key = next((key for key in TIME_KEYS if key in selector.units), "time")
    if name is None:
        return selector.quantity(spec, key)
    column = _within_one_day(frame, name)
    unit, own = selector.stated_unit(name, TIME_KEYS)
    if (pairs := _sixtieths(column)) is not None:
        if unit is None:
            raise DataError(
                f"Times such as {column.dropna().iloc[0]!r} in {name!r} may end in seconds or in minutes. "
                f"Say which: {option('units', {'time': 's'})} or 'min'."
            )
        return _from_durations(pairs * unit.size, name)
    found = _absolute(frame, name, column, unit)
    written = unit.text if unit else "" if own or not trusted else frame.attrs.get("units", {}).get(name, remark(name))
    if not found and written and (not unit or unit.si != "s"):
        raise DataError(
            f"The time column {name!r} is in {written}, which is not a time of known length. Choose another, give "
            f"its unit with {option('units', {'time': 'UNIT'})}, or if it counts samples, give {RATE}."
        )
    if not found:
        found = selector.quantity(name, key)
        found = _unlabelled(frame, found, name) if unit is None and not own and trusted else found
    if fraction := _fraction(frame, name):
        found.values = found.values + frame[fraction[0]].to_numpy(float, na_value=np.nan) * fraction[1]
        found.sources.append(fraction[0])
        found.notes.append(f"Added {fraction[0]!r} to the whole seconds of {name!r}.")
    return found


def _absolute(frame: pd.DataFrame, name: str, column: pd.Series, unit: Unit | None) -> Quantity | None:
    """Dates, times of day or Unix stamps in seconds; None for anything else."""
    if column.dtype.kind == "M":
        return _from_dates(frame, name, column)
    if column.dtype.kind == "m":
        return _from_durations(column.dt.total_seconds().to_numpy(), name)
    return _from_stamps(column, name, unit) if column.dtype.kind in "iuf" else None


def _wall_clock(frame: pd.DataFrame, name: str) -> Quantity | None:
    """A column as a wall clock. One that needs an option to be read, such as 08:10, has no values."""
    if frame[name].dtype.kind == "O" and re.fullmatch(ANY_DATE, str(frame[name].iloc[0])):
        return Quantity(np.full(len(frame), np.nan), None, [name])
    return _absolute(frame, name, frame[name], split_header(name)[1])


def _is_finer(frame: pd.DataFrame, name: str, wall: Quantity) -> bool:
    """Whether a column keeps a wall clock's time, at least as finely. Another wall clock must be strictly finer."""
    enough = frame[name].nunique() >= len(np.unique(wall.values)) + bool(_wall_clock(frame, name))
    return enough and bool(_keeps_time(frame, name, wall))


def _keeps_time(frame: pd.DataFrame, name: str, wall: Quantity) -> list[str]:
    """The units in which a column runs as fast as a wall clock, within 5% and a tick for each time that it restarts."""
    steps, seconds = np.diff(frame[name].to_numpy(float, na_value=np.nan)), np.diff(wall.values)
    going = (steps >= 0) & (seconds >= 0)
    slack = seconds[seconds > 0].min(initial=np.inf) * (1 + (steps < 0).sum()) + 0.05 * seconds[going].sum()
    unit = split_header(name)[1]
    sizes = {} if name in wall.sources else {unit.text: unit.size} if unit else _SIZES
    return [text for text, size in sizes.items() if abs(size * steps[going].sum() - seconds[going].sum()) <= slack]


def _fraction(frame: pd.DataFrame, name: str) -> tuple[str, float] | None:
    """The column after one of whole seconds that has their fractions, as ROS's nsecs does, and its size [s]."""
    after = frame.columns[min(frame.columns.get_loc(name) + 1, frame.shape[1] - 1)]
    found = _FRACTION.search(folded(after))
    if not found or frame[after].dtype.kind not in "iu" or frame[name].dtype.kind not in "iumM":
        return None
    ticks, same = _STAMPS[str(found.lastgroup).replace("u", "µ")], frame[name] == frame[name].shift()
    fits = frame[after].between(0, ticks - 1).all() and (frame[after].diff() < 0).any()
    return (after, 1 / ticks) if fits and (frame[after].diff()[same] >= 0).all() else None


def _within_one_day(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column in its own type. If its dates are in doubt but all the same, only its times of day matter."""
    if name in frame.attrs.get("problems", {}):
        parts = frame[name].str.extract(r"^(\d+\D\d+\D\d+)[ ,T]+(.*:.*:.*)")
        if parts[0].nunique() == 1 and parts[0].count() == frame[name].count():
            return typed_column(pd.DataFrame({name: parts[1].to_numpy()}), name)
    return typed_column(frame, name)


def _rises(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf":
        return False
    values = column.to_numpy(float, na_value=np.nan)
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps > 0).sum() > 5 * (steps < 0).sum())


def _sixtieths(column: pd.Series) -> np.ndarray | None:
    """Times such as 08:10, in units of their last field; None for anything else."""
    if column.dtype.kind != "O" or not column.dropna().astype(str).str.fullmatch(r"\d+:[0-5]\d").all():
        return None
    fields = column.str.split(":", expand=True).astype(float)
    return (60 * fields[0] + fields[1]).to_numpy()


def _time_of_day(frame: pd.DataFrame, name: str) -> str | None:
    """The column after a column of whole dates, if it has the time of day."""
    dates, after = frame[name], list(frame.columns).index(name) + 1
    if dates.dtype.kind != "M" or after == frame.shape[1] or (dates.dropna() != dates.dropna().dt.normalize()).any():
        return None
    times = frame.iloc[:, after]
    fits = (times.dropna() < pd.Timedelta(days=1)).all() if times.dtype.kind == "m" else _sixtieths(times) is not None
    return frame.columns[after] if fits and times.notna().any() else None


def _from_dates(frame: pd.DataFrame, name: str, dates: pd.Series) -> Quantity:
    sources, notes = [name], []
    if partner := _time_of_day(frame, name):
        times = frame[partner]
        times = times if times.dtype.kind == "m" else pd.to_timedelta(pd.Series(_sixtieths(times), times.index), "min")
        sources.append(partner)
        if lacking := int((times.isna() & dates.notna()).sum()):
            notes.append(f"Where {partner!r} is empty ({lacking:,} of the rows), the time is the start of the day.")
        dates = dates + times.fillna(pd.Timedelta(0))
    notes.insert(0, f"Converted {' and '.join(map(repr, sources))} to seconds since {dates.min()}.")
    return Quantity((dates - dates.min()).dt.total_seconds().to_numpy(), Unit("date", "s"), sources, notes)


def _from_durations(seconds: np.ndarray, name: str) -> Quantity:
    seconds, seen = seconds.copy(), ~np.isnan(seconds)
    if np.nanmax(seconds, initial=0) < _DAY:  # A time of day falls back at midnight.
        seconds[seen] += _DAY * np.cumsum(np.diff(seconds[seen], prepend=0) < -_DAY / 2)
    start = np.min(seconds[seen], initial=np.inf)
    return Quantity(seconds - start, Unit("date", "s"), [name], [f"Converted {name!r} to seconds since its start."])


def _from_stamps(column: pd.Series, name: str, unit: Unit | None) -> Quantity | None:
    """Unix stamps, known by falling between 1995 and 2100 in the stated unit, or in any if none is stated."""
    finite = column.mask(column.abs() == np.inf) if column.dtype.kind == "f" else column
    start, end = finite.min(), finite.max()
    for text, ticks in _STAMPS.items():
        if pd.notna(start) and 8e8 * ticks < start and end < 4.1e9 * ticks and (not unit or unit.size == 1 / ticks):
            since = pd.Timestamp(int(start) // ticks, unit="s")
            note = f"Converted {name!r} from Unix time in {text} to seconds since {since} UTC."
            seconds = (finite - start).to_numpy(float, na_value=np.nan) / ticks
            if column.dtype.kind == "f":  # A float stamp is good to a quarter of a microsecond.
                seconds = seconds.round(6)
            return Quantity(seconds, Unit("date", "s"), [name], [note])
    return None


def _counts_days(step: float, name: str) -> bool:
    """Whether a step is a round time if it is in days, and an odd one if in seconds. A video's may be both: 1/24."""
    in_days, in_seconds = (abs(float(f"{size:.2g}") - size) < 2e-4 * size for size in (step * _DAY, step))
    if step >= 1 / 250 and not in_seconds and "stamp" in folded(name) and abs(step * 1440 - round(step * 1440)) < 1e-3:
        raise DataError(f"{name!r} may count days or seconds. Say which: {option('units', {'time': 'd'})} or 's'.")
    return step < 1 / 250 and in_days and not in_seconds


def _unlabelled(frame: pd.DataFrame, found: Quantity, name: str) -> Quantity:
    """Numbers with no unit are seconds, unless a wall clock or their look shows them to be something else."""
    for other in frame.columns if frame[name].dtype.kind in "iuf" else ():
        timed = frame[other].dtype.kind in "mM" or _NAMES.fullmatch(folded(other))
        if timed and (wall := _wall_clock(frame, other)) and len(fitting := _keeps_time(frame, name, wall)) == 1:
            note = f"{name!r} has no unit. By {other!r}, it is in {fitting[0]}."
            return Quantity(found.values * _SIZES[fitting[0]], Unit(fitting[0], "s"), [name], [note])
    seen = found.values[~np.isnan(found.values)]
    steps = np.diff(seen)
    step = np.median(steps) if len(steps) else 0
    dated = len(seen) and seen.min() > 20_000 and seen.max() < 80_000
    if dated and ("date" in folded(name) or _counts_days(step, name)):
        days = Unit("a spreadsheet's days", "s", _DAY)
        return Quantity((found.values - seen.min()) * _DAY, days, [name], [conversion(repr(name), days)])
    if step >= (5 if _NAMES.fullmatch(folded(name)) else 1) and (seen == seen.round()).all():
        jitter = (steps != step) & (abs(steps - step) <= step / 4)
        if len(steps) >= 30 and jitter.mean() > 0.1:
            raise DataError(
                f"The time column {name!r} has no unit, and rises by whole numbers near {step:g}, as a count of "
                f"milliseconds would. Say which it is: {option('units', {'time': 'ms'})} or 's'."
            )
        found.notes.append(f"{name!r} has no unit, so its steps of {step:g} count as seconds.")
    return found
