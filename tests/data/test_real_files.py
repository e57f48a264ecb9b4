"""Files that people saved, against the same numbers read with a tool that is told their exact layout."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

from krl_dynamics import KRLError, load_system, read_runs, read_table
from krl_dynamics.cli.reading import LogOptions


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("lab/arduino_motor_step.csv", {"delimiter": ",", "skiprows": 1}),
        ("lab/encoder_pendulum.csv", {"delimiter": ",", "skiprows": 1}),
        ("lab/flexible_link_sweep.txt", {}),
        ("lab/microbit_pendulum_accel.txt", {}),
        ("lab/tracker_pendulum_xy.txt", {"skiprows": 1}),
        ("lab/tracker_rounded_time.txt", {"skiprows": 1}),
        ("lab/tracker_wrong_unit_label.txt", {}),
        ("schmidt_lipson/real_linear_h_1.txt", {"skiprows": 1}),
        ("schmidt_lipson/real_pend_h_1.txt", {"skiprows": 1}),
        *[(f"dfki_pendulum/{log}_measured.csv", {"delimiter": ",", "skiprows": 1}) for log in ("ilqr", "sysid")],
        *[(f"nist/{name}.dat", {"skiprows": 60}) for name in ("BoxBOD", "Chwirut2", "DanWood", "Kirby2", "Roszman1")],
    ],
)
def test_numbers_match_loadtxt(data, name, layout):
    assert_array_equal(read_table(data / name), np.loadtxt(data / name, **layout))


@pytest.mark.parametrize(
    "name", ["weather/all_data.csv", "loan/train.csv", "porto/edges.csv", "porto/train_1500.csv", "shanghai/edge.txt"]
)
def test_tables_match_pandas(data, name):
    expected = pd.read_csv(data / name, skipinitialspace=True)
    pd.testing.assert_frame_equal(read_table(data / name).set_axis(expected.columns, axis=1), expected)


def test_ten_runs_side_by_side(data):
    path = data / "lab/pasco_free_10runs.csv"
    table = pd.read_csv(path, sep=";", decimal=",")
    runs = read_runs(path, "Time (s) Run #*", {"q": "Angle, Ch 1+2 (rad) Run #*"})
    assert len(runs) == 10
    for i, run in enumerate(runs, 1):
        expected = table[[f"Time (s) Run #{i}", f"Angle, Ch 1+2 (rad) Run #{i}"]].dropna(how="all")
        assert_array_equal(np.c_[run.t, run["q"]], expected)


def test_milliseconds_and_rpm(data):
    (run,) = read_runs(data / "lab/arduino_motor_step.csv", columns={"w": "rpm", "u": "pwm"})
    assert_allclose([run.t[0], run.t[-1], run["w"][0], run["u"][0]], [0.32, 6.3, 38.095 * np.pi / 30, 255])


@pytest.mark.parametrize(
    ("name", "time", "asked", "answer", "sizes", "end"),
    [
        ("microbit_pendulum_accel.txt", 1, "--unit time=ms", {"units": {"time": "ms"}}, [185, 230], 9.81),
        ("tracker_wrong_unit_label.txt", None, "--unit q=rad", {"units": {"q": "rad"}}, [2375], 79.229),
    ],
)
def test_a_file_in_doubt_names_the_option_that_settles_it(data, name, time, asked, answer, sizes, end):
    with pytest.raises(KRLError, match=asked):
        read_runs(data / "lab" / name, time, {"q": 2})
    runs = read_runs(data / "lab" / name, time, {"q": 2}, **answer)
    assert [len(run) for run in runs] == sizes
    assert runs[-1].t[-1] == pytest.approx(end)


def test_times_rounded_to_three_digits_are_repaired(data):
    (run,) = read_runs(path := data / "lab/tracker_rounded_time.txt", 1, {"q": 2})
    written = np.loadtxt(path, skiprows=1)[:, 0]
    tick = 10 ** (np.floor(np.log10(written.clip(0.01))) - 2)
    assert (np.diff(run.t) > 0).all() and (abs(run.t - written) < tick / 2 + 2 / 30).all()  # Two frames.


@pytest.mark.parametrize("name", ["train.txt", "test.txt"])
def test_spelt_out_names_find_their_symbols(data, name):
    (run,) = LogOptions().runs_for(load_system(data / "tclab/system.toml"), [data / "tclab" / name], measured=True)
    expected = np.loadtxt(data / "tclab" / name, delimiter=",", skiprows=1)[:, :5]
    assert_array_equal(np.c_[run.t, run["Q1"], run["Q2"], run["T1"], run["T2"]], expected)


def test_a_workbook_with_two_headers_nd_cells_and_a_second_table_below(data):
    path = data / "radi/close1F_water.xlsx"
    book = openpyxl.load_workbook(path, read_only=True)
    rows = [row for row in book["T-1"].iter_rows(max_col=9, values_only=True) if hasattr(row[0], "year")]
    book.close()
    frame = read_table(path, "T-1")
    assert frame["Sampling date"].tolist() == [row[0] for row in rows]
    expected = [np.nan if row[8] in (None, "", "ND") else float(row[8]) for row in rows]
    assert_array_equal(frame["137Cs radioactivity concentration (Bq/L)"], expected)


def test_cell_arrays_are_runs(data):
    path = data / "multiarm_pendulum/DoublePendulumDataForParameterEstimation.mat"
    runs = read_runs(path, "Time_vad{*}", {"q2": "Y_vad{*}_2"})
    for run, states in zip(runs, loadmat(path)["Y_vad"][:, 0], strict=True):
        assert_array_equal(run["q2"], states[1])
