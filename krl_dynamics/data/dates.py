"""Columns of text as dates, or as times of day."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.base.errors import DataError, option, quoted
from krl_dynamics.data.cells import MONTH, matches

ORDERS = ("day-first", "month-first")
_CLOCK = r"(?:[ T,]+\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?i:[AP]M)? ?(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)?)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_CLOCK}"
_YEAR_LAST = rf"\d\d?(?:/\d\d?/(?:\d\d)?\d\d|[-.]\d\d?[-.]\d{{4}}){_CLOCK}"
_NAMED_MONTH = rf"(?:\d\d?[ -]{MONTH}|{MONTH} \d\d?),?[ -](?:\d\d)?\d\d{_CLOCK}"
_IN_ONE_WORD = (
    r"(\d{4})[-/.:]?(\d\d)[-/.:]?(\d\d)[-/_:T](\d\d)[-:.]?(\d\d)[-:.]?(\d\d)"  # As ROS and file names have it.
)
_ZONE = r":[\d.]+ ?(?i:[AP]M)? ?(?P<zone>Z|UTC|[-+][\d:]+)$"
_TIME = r"\d+:[0-5]\d(?::[0-5]\d(?::\d{3})?)?(?:[.,]\d+)?(?: ?(?i:[AP]M))?"
_SPAN = r"\d+ days? \d\d:\d\d:\d\d(?:\.\d+)?"  # As pandas writes a duration.
ANY_DATE = "|".join([_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH, _TIME, _SPAN, _IN_ONE_WORD + r"(?:[.,]\d+)?Z?"])


def parse_dates(cells: pa.Array, order: str | None = None) -> pd.Series | None:
    """The cells as datetimes or durations, or None if they are neither. Several offsets from UTC become UTC.

    Args:
        cells: Text, none of it missing.
        order: How to read 01/02/2024. Without it, such dates raise unless another in the column settles it.
    """
    if not matches(cells[:20], ANY_DATE).all() or not matches(cells, ANY_DATE).all():
        return None
    if not matches(cells[:1], _YEAR_FIRST)[0]:
        cells = pc.replace_substring_regex(cells, "^" + _IN_ONE_WORD, r"\1-\2-\3 \4:\5:\6")
    text = pc.replace_substring_regex(cells, r"(:\d\d),(\d)|(:\d\d:\d\d):(\d)", r"\1\3.\2\4").to_pandas()
    if matches(cells, _SPAN).all():
        spans = pd.to_timedelta(text, errors="coerce")
        return None if spans.hasnans else spans
    if matches(cells, _TIME).all():
        return _durations(text)
    if matches(cells, _TIME).any():
        return None
    if (year_last := matches(cells, _YEAR_LAST)).any():
        text[year_last] = _year_first(text[year_last], order)
    zones = set(pc.extract_regex(pa.array(text), _ZONE).flatten()[0].unique().to_pylist())
    if None in zones and len(zones) > 1:
        raise DataError("some dates have an offset from UTC and some have none. Give it for all, or for none.")
    text, half = _without_half_day(text)
    for spelling in ("ISO8601", "mixed"):  # The first is far quicker; the second takes month names.
        try:
            dates = pd.to_datetime(text, format=spelling, utc=True)
            dates = dates.dt.tz_convert(pd.Timestamp(text[0]).tzinfo) if len(zones) == 1 else dates
        except (ValueError, OverflowError):
            continue
        return dates + (half - dates.dt.hour // 12 * 12).fillna(0).to_numpy(int).astype("timedelta64[h]")
    return None


def _without_half_day(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The text without a closing AM or PM, and the hour at which that half of the day starts; NaN if none is named."""
    return text.str.rstrip("APMapm "), text.str[-2:].str.upper().map({"AM": 0, "PM": 12})


def _durations(text: pd.Series) -> pd.Series | None:
    text, half = _without_half_day(text)
    short = text.str.count(":") == 1
    no_hours = short.all() and half.isna().all()
    if no_hours and not text.str.contains(".", regex=False).any():
        return None  # 08:10 may be hours and minutes, or minutes and seconds.
    parts = text.mask(short, "0:" + text if no_hours else text + ":00").str.split(":", expand=True).astype(float)
    seconds = (parts[0] % 12 + half).fillna(parts[0]) * 3600 + parts[1] * 60 + parts[2]
    return pd.to_timedelta((seconds * 1e9).round(), unit="ns") if seconds.max() < 9e9 else None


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
