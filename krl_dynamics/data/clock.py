"""A table's times in seconds, whether it has numbers, Unix stamps, dates or times of day."""

import re

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import RATE, DataError, listing, option
from krl_dynamics.base.units import Unit, folded, remark, split_header
from krl_dynamics.data.columns import pattern_for, typed_column
from krl_dynamics.data.dates import ANY_DATE
from krl_dynamics.data.selection import TIME_KEYS, Quantity, Selector, Spec

_DAY = 86_400
_NAMES = re.compile(
    r"t|(elapsed[ _]?)?time([ _]?stamps?)?|stamp|elapsed|date([ _/]?time)?|zeit|temps|tiempo|tempo|tijd"
)
# tout is Simulink's, and x_value LabVIEW's.
_HINTS = re.compile(r"time|elapsed|stamp|(^|[ _.])(t([ _.\d]|$)|sec(ond)?s?$|ticks?$)|^(tout|x_value)$")
_STAMPS = {"s": 1, "ms": 10**3, "μs": 10**6, "ns": 10**9}  # Ticks in a second.
_SIZES = {"min": 60, "h": 3600} | {text: 1 / ticks for text, ticks in _STAMPS.items()}
_FRACTION = re.compile(r"(?:^|[ _.])(?:(?P<ms>m|milli)|(?P<μs>u|micro)|(?P<ns>n|nano))_?s(?:ec(?:ond)?s?)?$")


def find_clock(frame: pd.DataFrame) -> str | None:
    """The one column that is plainly the time, None if none is, or an error if several are."""
    partners = {partner.name for name in frame.columns if (partner := _partner(frame, name)) is not None}
    parts = {name: split_header(name) for name in frame.columns if name not in partners}
    timed = {name: bare for name, (bare, unit) in parts.items() if not unit or unit.si == "s"}
    named = [name for name, bare in timed.items() if _NAMES.fullmatch(folded(bare)) and frame[name].notna().any()]
    hinted = [name for name in timed if (parts[name][1] or _HINTS.search(folded(timed[name]))) and _rises(frame[name])]
    found = (
        [name for name in named if timed[name] != "T"]  # Beside another time, T is a temperature.
        or [name for name in named if _rises(frame[name])]
        or [name for name in parts if frame[name].dtype.kind in "mM"]
        or hinted
    )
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
        column = pd.to_timedelta(pairs * unit.size, "s")
    if found := _absolute(frame, column, unit):
        return found
    written = unit.text if unit else "" if own or not trusted else frame.attrs.get("units", {}).get(name, remark(name))
    if written and (not unit or unit.si != "s"):
        raise DataError(
            f"The time column {name!r} is in {written}, which is not a time of known length. Choose another, give "
            f"its unit with {option('units', {'time': 'UNIT'})}, or if it counts samples, give {RATE}."
        )
    found = selector.quantity(name, key)
    return _completed(frame, _unlabelled(frame, found, name) if unit is None and not own and trusted else found)


def _absolute(frame: pd.DataFrame, column: pd.Series, unit: Unit | None) -> Quantity | None:
    """Dates, times of day or Unix stamps in seconds; None for anything else."""
    name = str(column.name)
    if column.dtype.kind == "M":
        partner = _partner(frame, name)
        dates = column if partner is None else column + pd.to_timedelta(partner.fillna(0), "s")
        sources = [name] if partner is None else [name, str(partner.name)]
        notes = [f"Converted {' and '.join(map(repr, sources))} to seconds since {dates.min()}."]
        if partner is not None and (lacking := (partner.isna() & column.notna()).sum()):
            notes.append(
                f"Where {partner.name!r} is empty ({lacking:,} of the rows), the time is the start of the day."
            )
        return Quantity((dates - dates.min()).dt.total_seconds().to_numpy(), sources, notes)
    if column.dtype.kind == "m":
        t = column.dt.total_seconds()
        if t.max() < _DAY:  # A time of day falls back at midnight.
            t += _DAY * (t.ffill().diff() < -_DAY / 2).cumsum()
        note = f"Converted {name!r} to seconds since its start."
        return _completed(frame, Quantity((t - t.min()).to_numpy(), [name], [note]))
    stamps = _from_stamps(column, name, unit) if column.dtype.kind in "iuf" else None
    return stamps and _completed(frame, stamps)


def _completed(frame: pd.DataFrame, whole: Quantity) -> Quantity:
    if (partner := _partner(frame, name := whole.sources[0])) is None:
        return whole
    note = f"Added {partner.name!r} to the whole seconds of {name!r}."
    return Quantity(whole.values + partner.to_numpy(), [name, str(partner.name)], [*whole.notes, note])


def _partner(frame: pd.DataFrame, name: str) -> pd.Series | None:
    """The next column [s], if it completes this one: a time of day after dates, or ROS's nsecs after whole seconds."""
    own, after = frame[name], frame.iloc[:, min(frame.columns.get_loc(name) + 1, frame.shape[1] - 1)]
    if own.dtype.kind == "M" and after.dtype.kind in "mO" and own.equals(own.dt.normalize()):
        minutes = after.dt.total_seconds() / 60 if after.dtype.kind == "m" else _sixtieths(after)
        return 60 * minutes if minutes is not None and minutes.max() < 1440 else None
    found = _FRACTION.search(folded(str(after.name)))
    if not found or after.dtype.kind not in "iu" or own.dtype.kind not in "iumM":
        return None
    fraction = after.astype(float) / _STAMPS[str(found.lastgroup)]
    falls = fraction.diff() < 0
    return (
        fraction if fraction.between(0, 1, "left").all() and falls.any() and (own != own.shift())[falls].all() else None
    )


def _wall_clock(frame: pd.DataFrame, name: str) -> Quantity | None:
    """A column as a wall clock. One that needs an option to be read, such as 08:10, has no values."""
    if frame[name].dtype.kind == "O" and re.fullmatch(ANY_DATE, str(frame[name].iloc[0])):
        return Quantity(np.full(len(frame), np.nan), [name])
    return _absolute(frame, frame[name], split_header(name)[1])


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


def _within_one_day(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column in its own type. If its dates are in doubt but all the same, only its times of day matter."""
    if name in frame.attrs.get("problems", {}):
        parts = frame[name].str.extract(r"^(\d+\D\d+\D\d+)[ ,T]+(.*:.*:.*)")
        if parts[0].nunique() == 1 and parts[0].count() == frame[name].count():
            return typed_column(pd.DataFrame({name: parts[1].to_numpy()}), name)
    return typed_column(frame, name)


def _rises(column: pd.Series) -> bool:
    steps = np.diff(column.dropna().to_numpy(float) if column.dtype.kind in "iuf" else [])
    return bool((steps > 0).sum() > 5 * (steps < 0).sum())


def _sixtieths(column: pd.Series) -> pd.Series | None:
    """Times such as 08:10, in units of their last field; None for anything else."""
    if column.dtype.kind != "O" or not column.dropna().astype(str).str.fullmatch(r"\d+:[0-5]\d").all():
        return None
    fields = column.astype(str).str.extract(r"(\d+):(\d+)").astype(float)
    return (60 * fields[0] + fields[1]).rename(column.name)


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
            return Quantity(seconds, [name], [note])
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
            return Quantity(found.values * _SIZES[fitting[0]], [name], [note])
    seen = found.values[~np.isnan(found.values)]
    steps = np.diff(seen)
    step = np.median(steps) if len(steps) else 0
    dated = len(seen) and seen.min() > 20_000 and seen.max() < 80_000
    if dated and ("date" in folded(name) or _counts_days(step, name)):
        note = f"Converted {name!r} from a spreadsheet's days to s."
        return Quantity((found.values - seen.min()) * _DAY, [name], [note])
    if step >= (5 if _NAMES.fullmatch(folded(name)) else 1) and (seen == seen.round()).all():
        jitter = (steps != step) & (abs(steps - step) <= step / 4)
        if len(steps) >= 30 and jitter.mean() > 0.1:
            raise DataError(
                f"The time column {name!r} has no unit, and rises by whole numbers near {step:g}, as a count of "
                f"milliseconds would. Say which it is: {option('units', {'time': 'ms'})} or 's'."
            )
        found.notes.append(f"{name!r} has no unit, so its steps of {step:g} count as seconds.")
    return found
