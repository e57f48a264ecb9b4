"""Columns of text as dates, or as times of day."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.base.errors import DataError, option, quoted
from krl_dynamics.data.cells import MONTH, matches, matches_all

ORDERS = ("day-first", "month-first")
_CLOCK = r"(?:[ T,]+\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?i:[AP]M)? ?(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)?)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_CLOCK}"
_YEAR_LAST = rf"\d\d?(?:/\d\d?/(?:\d\d)?\d\d|[-.]\d\d?[-.]\d{{4}}){_CLOCK}"
_NAMED_MONTH = rf"(?:\d\d?[ -]{MONTH}|{MONTH} \d\d?),?[ -](?:\d\d)?\d\d{_CLOCK}"
_IN_ONE_WORD = r"(\d{4})[-/.:]?(\d\d)[-/.:]?(\d\d)[-/_:T](\d\d)[-:.]?(\d\d)[-:.]?(\d\d)"  # As ROS has it.
_ZONE = r":[\d.]+ ?(?i:[AP]M)? ?(?P<zone>Z|UTC|[-+][\d:]+)$"
_TIME = r"(?:\d+ days? )?\d+:[0-5]\d(?::[0-5]\d(?::\d{3})?)?(?:[.,]\d+)?(?: ?(?i:[AP]M))?"  # pandas writes the days.
ANY_DATE = "|".join([_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH, _TIME, _IN_ONE_WORD + r"(?:[.,]\d+)?Z?"])


def parse_dates(cells: pa.Array, order: str | None = None) -> pd.Series | None:
    """The cells as datetimes or durations, or None if they are neither. Several offsets from UTC become UTC.

    Args:
        cells: Text, none of it missing.
        order: How to read 01/02/2024. Without it, such dates raise unless another in the column settles it.
    """
    if not matches_all(cells, ANY_DATE):
        return None
    if not matches(cells[:1], _YEAR_FIRST)[0]:
        cells = pc.replace_substring_regex(cells, "^" + _IN_ONE_WORD, r"\1-\2-\3 \4:\5:\6")
    text = pc.replace_substring_regex(cells, r"(:\d\d),(\d)|(:\d\d:\d\d):(\d)", r"\1\3.\2\4").to_pandas()
    half = text.str[-2:].str.upper().map({"AM": 0, "PM": 12})  # The hour at which that half of the day starts.
    text, lasting = text.str.rstrip("APMapm "), matches(cells, _TIME)
    found = _durations(text, half.notna().any()) if lasting.all() else None if lasting.any() else _dates(text, order)
    if found is None or found.hasnans:
        return None
    hours = found.dt.hour if found.dtype.kind == "M" else found.dt.seconds // 3600
    return found + (half - hours // 12 * 12).fillna(0).to_numpy(int).astype("timedelta64[h]")


def _durations(text: pd.Series, of_day: bool) -> pd.Series | None:
    short = text.str.count(":") == 1
    no_hours = short.all() and not of_day
    if no_hours and not text.str.contains(".", regex=False).any():
        return None  # 08:10 may be hours and minutes, or minutes and seconds.
    return pd.to_timedelta(text.mask(short, "0:" + text if no_hours else text + ":00"), errors="coerce")


def _dates(text: pd.Series, order: str | None) -> pd.Series | None:
    if (year_last := text.str.fullmatch(_YEAR_LAST)).any():
        text[year_last] = _year_first(text[year_last], order)
    zones = pc.extract_regex(pa.array(text), _ZONE).flatten()[0].unique()
    if zones.null_count and len(zones) > 1:
        raise DataError("some dates have an offset from UTC and some have none. Give it for all, or for none.")
    for spelling in ("ISO8601", "mixed"):  # The first is far quicker; the second takes month names.
        with suppress(ValueError, OverflowError):
            return pd.to_datetime(text, format=spelling, utc=len(zones) > 1)
    return None


def _year_first(text: pd.Series, order: str | None) -> pd.Series:
    text = text.str.replace(r"^(\d+/\d+/)([0-6]\d)\b", r"\g<1>20\2", regex=True)
    text = text.str.replace(r"^(\d+/\d+/)(\d\d)\b", r"\g<1>19\2", regex=True)
    fields = r"^(\d+)\D(\d+)\D(\d+)"
    first, second = (text.str.replace(fields + ".*", group, regex=True).astype(int) for group in (r"\1", r"\2"))
    if order is None:
        if second.max() > 12:
            order = "month-first"
        # Nobody puts the month first with points.
        elif first.max() > 12 or text.str.match(r"\d+\.").all() or (first == second).all():
            order = "day-first"
        else:
            raise DataError(
                f"{quoted(text[first != second].iloc[0])} may have the day or the month first. "
                f"Pass {option('dates', ORDERS[0])} or {ORDERS[1]!r}."
            )
    return text.str.replace(fields, r"\3-\2-\1" if order == "day-first" else r"\3-\1-\2", regex=True)
