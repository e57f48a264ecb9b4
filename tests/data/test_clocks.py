"""Which column is the clock, and what becomes of rows that share a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from krl_dynamics import KRLError, read_runs

T = np.arange(60) / 8
Q = np.sin(T)
WALL = pd.Timestamp("2024-03-01 10:00:00.4") + pd.to_timedelta(T, "s")
COARSE = {
    "dates": {"Timestamp": WALL.strftime("%Y-%m-%d %H:%M:%S")},
    "date and time": {"Date": WALL.strftime("%d/%m/%Y"), "Time": WALL.strftime("%H:%M:%S")},
    "minutes": {"Time": WALL.strftime("%H:%M")},
    "unix": {"timestamp": (1_700_000_000.4 + T).astype(int)},
}


@pytest.mark.parametrize("wall", COARSE)
@pytest.mark.parametrize(("name", "scale"), [("Run time (s)", 1), ("secs", 1), ("t", 1), ("uptime_ms", 1000)])
def test_an_exact_column_wins_over_a_coarse_wall_clock(saved, wall, name, scale):
    (run,) = read_runs(
        saved(pd.DataFrame({**COARSE[wall], name: scale * T, "q": Q}).to_csv(index=False)), columns=["q"]
    )
    assert_allclose([run.t, run["q"]], [T, Q], atol=1e-12)


def test_a_wall_clock_shows_the_unit_of_an_unlabelled_one():
    (run,) = read_runs({"when": WALL.floor("s"), "time": 1000 * T, "q": Q})
    assert_allclose(run.t, T)


def test_a_rising_duration_is_not_taken_for_the_clock():
    (run,) = read_runs({"date": pd.date_range("2024", periods=60, freq="h"), "lap time (s)": 50 + T})
    assert_array_equal(run.t, 3600 * np.arange(60))


def test_runs_side_by_side_do_not_share_the_first_ones_clock():
    table = {f"{name} #{i}": values for i in (1, 2) for name, values in [("Date", WALL), ("Time (s)", i * T), ("q", Q)]}
    with pytest.raises(KRLError, match="side by side"):
        read_runs(table)


def test_whole_seconds_and_their_nanoseconds_make_one_clock():
    seconds, fraction = np.divmod((T * 1e9).astype(int), 10**9)
    (run,) = read_runs({"header.stamp.sec": 1_700_000_000 + seconds, "header.stamp.nanosec": fraction, "q": Q})
    assert_allclose(run.t, T)


@pytest.mark.parametrize(
    ("top", "step"),
    [
        ("X,CH1,Start,Increment,\nSequence,Volt,-4e-04,2.000000e-05\n", 2e-5),
        ("Sample Interval,0.004\n\nn,CH1\n", 0.004),
        ("# Sampling rate: 2.5 kHz\nn,CH1\n", 4e-4),
        ("Sample rate (Sa/s),500\nModel,X1\n\nn,CH1\n", 0.002),
        ("# dt = 10 ms\nn,CH1\n", 0.01),
        ("Sample interval,10\n\nn,CH1\n", None),
        ("# increment = 0.5 deg\nn,CH1\n", None),
        ("# sample rate: 1,000 Hz\nn,CH1\n", None),
    ],
)
def test_a_step_that_is_stated_above_the_table_is_the_clock_unless_it_is_in_doubt(saved, top, step):
    path = saved(top + "".join(f"{i},{q}\n" for i, q in enumerate(Q)))
    if step is None:
        with pytest.raises(KRLError, match="--rate HZ"):
            read_runs(path)
    else:
        for time in (None, 1) if "Sequence" in top else (None,):
            assert_allclose(read_runs(path, time)[0].t, step * np.arange(60), rtol=1e-12)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("times", [[0, 8, 20, 40, 70, 110, 160], range(12), range(0, 1000, 5)], ids=len)
@pytest.mark.parametrize(("repeats", "noise", "bias"), [(2, 0.01, 0), (3, 0.3, 0), (3, 0.002, -0.004), (8, 0.05, 0)])
def test_replicates_are_read_as_they_are(seed, times, repeats, noise, bias):
    t = np.repeat(np.array(times, float), repeats)
    y = np.exp(-2 * t / t[-1]) + np.random.default_rng(seed).normal(0, noise, len(t))
    y += bias * 12 / len(times) * np.resize(np.arange(repeats), len(t))  # Each flask differs a little throughout.
    (run,) = read_runs({"t": t, "y": y, "row": np.arange(len(t))})
    assert_array_equal([run.t, run["y"]], [t, y])


@pytest.mark.parametrize("rounding", [np.round, np.floor])
@pytest.mark.parametrize(("rate", "tick", "hertz"), [(29.97, 0.1, 0.7), (50, 1, 1), (10, 1, 0.05), (200, 0.01, 2)])
@pytest.mark.parametrize("lost", [0, 200])
def test_a_rounded_clock_is_repaired_and_keeps_its_gaps(rounding, rate, tick, hertz, lost):
    t = np.delete(np.arange(1000) + 3.3, slice(400, 400 + lost)) / rate
    q = np.sin(2 * np.pi * hertz * t) + np.random.default_rng(0).normal(0, 0.005, len(t))
    (run,) = read_runs({"t": rounding(t / tick) * tick, "q": q})
    assert abs(run.t - t - np.mean(run.t - t)).max() < 1 / rate  # The clock shows only between which rows it ticked.
    assert_allclose(np.median(np.diff(run.t)), 1 / rate, rtol=1 / 300)  # One row in a stretch of 400.


def test_a_rate_that_wanders_under_a_coarse_clock_is_followed():
    t = np.cumsum(0.1 + 0.02 * np.sin(np.arange(1000) / 100))
    (run,) = read_runs({"t": np.floor(t), "q": np.sin(t / 2)})
    assert np.std(run.t - t) < 0.1 / 2  # Half a step. One steady rate would be off by 14 steps.


def test_replicates_survive_beside_a_channel_with_its_own_clock():
    table = {"ta": [0, 0, 2, 2], "a": [5, 6, 2, 3], "tu": [0, 1, 2, 3], "u": [1, 2, 3, 4]}
    (run,) = read_runs(table, {"a": "ta", "u": "tu"}, ["a", "u"])
    nan = np.nan
    assert_array_equal(
        [run.t, run["a"], run["u"]], [[0, 0, 1, 2, 2, 3], [5, 6, nan, 2, 3, nan], [1, nan, 2, 3, nan, 4]]
    )
