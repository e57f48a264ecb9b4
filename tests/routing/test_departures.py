import datetime

import numpy as np
import pandas as pd
import pytest

from krl_dynamics import KRLError
from krl_dynamics.routing.departures import Clock

WEEK = pd.date_range("2024-03-04", periods=168, freq="h")
TUESDAY = pd.Timestamp("2024-03-05 08:30")


@pytest.mark.parametrize(
    "spelling",
    [
        [8.5],
        [30_600],
        ["08:30"],
        ["2024-03-05T08:30:00"],
        [datetime.time(8, 30)],
        [TUESDAY.tz_localize("Asia/Tokyo")],
        [TUESDAY.timestamp()],
        [TUESDAY.timestamp() * 1000],
        pd.Series([TUESDAY]),
        np.array([TUESDAY], dtype="datetime64[ns]"),
        np.array([510], dtype="timedelta64[m]"),
    ],
    ids=str,
)
def test_every_spelling_of_one_time_gives_the_same_terms(spelling):
    clock = Clock.fit(WEEK, 168)
    np.testing.assert_array_equal(clock.when(spelling, 1)[0], clock.terms[8])


def test_the_weekend_is_saturday_and_sunday_and_terms_average_zero():
    terms = Clock.fit(WEEK, 168).when(WEEK, 168)
    np.testing.assert_array_equal(terms[:, -1] > 0, WEEK.day_of_week >= 5)
    np.testing.assert_allclose(terms[:, 1:].mean(axis=0), 0, atol=1e-12)


def test_hours_far_from_all_training_routes_get_the_average_costs():
    clock = Clock.fit([7, 8, 9, 10], 4)
    np.testing.assert_array_equal(clock.when([20], 1), clock.when(None, 1))
    assert Clock.fit([8.1, 8.9], 2).terms.shape[1] == 1


def test_the_unit_of_training_holds_for_predictions():
    clock = Clock.fit(np.arange(0, 86_400, 1800), 48)
    np.testing.assert_array_equal(clock.when([10], 1), clock.when(["00:00"], 1))


@pytest.mark.parametrize(
    ("departures", "message"),
    [
        ([8, None, np.nan], "rows 1, 2 are empty or not times"),
        ([TUESDAY, pd.NaT, "01/02/2024 08:00"], "rows 1, 2 are empty or not times"),
        ([-1, np.inf, "25:00"], "rows 0, 1, 2 are"),
        ([480, 510, 1020], "hours, minutes or seconds"),
        ([45366.354, 45367.715, 45368.375], "a spreadsheet's day numbers"),
        ([8], "1 departures for 3 trips"),
    ],
)
def test_bad_departures_are_named(departures, message):
    with pytest.raises(KRLError, match=message):
        Clock.fit(departures, 3)
