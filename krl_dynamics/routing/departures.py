"""Departure times as terms on which an edge's cost can depend: the hour of the day, and the weekend."""

import datetime
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.routing.graph import items_and_rows

DAY = 86_400  # [s]
SLOTS = 48  # Each hour of a working day, then of a day at the weekend.
SPACING = 2  # [h] between the peaks of neighbouring terms
FIRST_STAMP = 1e8  # [s] Unix stamps are later than this, which is in 1973. Smaller numbers carry no date.
UNITS = {"hours": 3600.0, "seconds": 1.0}
_COMPACT = r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{4}|\d{6})?"


@dataclass(frozen=True, eq=False)
class Clock:
    """What the training departures showed of time."""

    terms: np.ndarray  # (SLOTS, terms); the first is 1, and the others average zero over the training routes
    unit: str | None = None  # of the training departures, if they were numbers without a date

    @classmethod
    def fit(cls, departures: Any, count: int) -> "Clock":
        """Choose terms that vary among the departures of `count` routes. Without departures there are none."""
        if departures is None:
            return cls(np.ones((SLOTS, 1)))
        slots, unit = _slots(departures, count, None)
        hour = np.arange(SLOTS) % 24 + 0.5
        apart = np.abs((hour[:, None] - np.arange(0, 24, SPACING) + 12) % 24 - 12)
        peaks = np.maximum(1 - apart / SPACING, 0)
        peaks = peaks[:, peaks[slots].any(axis=0)]
        # At hours that no training route is near, every term is zero, which leaves the average costs.
        peaks = peaks - peaks.sum(axis=1, keepdims=True) * peaks[slots].mean(axis=0)
        terms = np.c_[peaks, (np.arange(SLOTS) >= 24) - np.mean(slots >= 24)]
        return cls(np.c_[np.ones(SLOTS), terms[:, np.ptp(terms[slots], axis=0) > 1e-9]], unit)

    def when(self, departures: Any, count: int) -> np.ndarray:
        """The terms of `count` trips, shape (count, terms). Without departures, their training average."""
        if departures is None:
            return np.repeat(np.eye(1, self.terms.shape[1]), count, axis=0)
        return self.terms[_slots(departures, count, self.unit)[0]]


def _slots(departures: Any, count: int, unit: str | None) -> tuple[np.ndarray, str | None]:
    """Each departure's slot, and the unit that was assumed for numbers without a date."""
    given, rows = items_and_rows(
        list(departures) if isinstance(departures, np.ndarray) and departures.ndim == 1 else departures, "departures"
    )
    if len(given) != count:
        raise DataError(f"There are {len(given):,} departures for {count:,} trips. Give one for each.")
    # A file gives the date 20240604, or 202406040830, as a number.
    if all(_is_number(value) and re.fullmatch(_COMPACT, f"{value:.0f}") for value in given):
        given = [f"{value:.0f}" for value in given]
    seconds = np.array([_seconds(value) for value in given], dtype=float)
    if len(bad := np.flatnonzero(~(seconds >= 0) | np.isinf(seconds))):
        raise DataError(
            f"The departures in rows {listing(rows[i] for i in bad)} are empty or not times: the first is "
            f"{str(given[bad[0]])[:40]!r}. Give dates with times, Unix stamps, '08:30', or hours of the day."
        )
    plain = np.array([_is_number(value) for value in given], dtype=bool) & (seconds < FIRST_STAMP)
    if plain.any():
        latest = seconds[plain].max()
        if unit is None and 24 < latest <= 1440:
            raise DataError(
                f"The departures reach {latest:g}, so they may be hours, minutes or seconds. Give hours of the day "
                "from 0 to 24, or durations such as pandas.to_timedelta(departures, unit='min')."
            )
        # Spreadsheets count days from 1900. As seconds, these would all lie within one hour.
        if unit is None and 30_000 < latest < 60_000 and np.ptp(seconds[plain]) < 3600 and (seconds[plain] % 1).any():
            raise DataError(
                f"Departures such as {latest:.3f} may be a spreadsheet's day numbers, or seconds since midnight. "
                "Format them as dates with times, or round the seconds."
            )
        unit = unit or ("hours" if latest <= 24 else "seconds")
        seconds[plain] *= UNITS[unit]
    while (fine := seconds > 1000 * FIRST_STAMP).any():  # Stamps in milli-, micro- or nanoseconds.
        seconds[fine] /= 1000
    weekend = (seconds >= FIRST_STAMP) & ((seconds // DAY + 3) % 7 >= 5)  # 1970 began on a Thursday.
    return (seconds % DAY // 3600 + 24 * weekend).astype(np.int64), unit


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def _seconds(value: Any) -> float:
    """A number as it is; seconds since 1970 on its own wall clock for a date, or since midnight; else NaN."""
    try:
        if _is_number(value):
            return float(value)
        if isinstance(value, str):
            if (compact := re.fullmatch(_COMPACT, value)) and compact[2]:
                value = f"{compact[1]}T{compact[2]}"
            # Only ISO dates, since 01/02/2024 has two readings.
            clock = re.fullmatch(r"\s*(\d\d?):(\d\d)(:[\d.]+)?\s*", value)
            value = (
                datetime.time(int(clock[1]), int(clock[2])) if clock else datetime.datetime.fromisoformat(value.strip())
            )
        if isinstance(value, datetime.time):
            return 3600.0 * value.hour + 60 * value.minute
        if isinstance(value, datetime.date | np.datetime64):
            value = pd.Timestamp(value).tz_localize(None) - pd.Timestamp(0)
        return pd.Timedelta(value).total_seconds() if isinstance(value, datetime.timedelta | np.timedelta64) else np.nan
    except (ValueError, OverflowError):
        return np.nan
