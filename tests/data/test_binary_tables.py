import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from krl_dynamics import KRLError, read_runs, read_table
from krl_dynamics.data import limits, lines
from krl_dynamics.data.workbook import sheet_grid

T, X = np.array([0.0, 0.5, 1.0]), np.array([1.234, 0.1 + 0.2, -3e-9])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_is_found_beside_empty_ones_and_remarks(tmp_path):
    day = datetime.datetime(2024, 1, 2, 3, 4, 5)
    rows = [
        ["Rig 2"],
        [],
        [None, "when", "x"],
        [None, day, 1.234],
        [None, day, "2,5"],
        [None, day, "ND"],
        [],
        ["By me"],
    ]
    frame = read_table(workbook(tmp_path / "a.xlsx", about=[["Read me"]], log=rows))
    assert_array_equal(frame["x"], [1.234, 2.5, np.nan])
    assert frame["when"].tolist() == [day] * 3
    assert lines(frame).tolist() == [4, 5, 6]


@pytest.mark.parametrize("ending", ["xls", "xlsb", "ods"])
def test_the_other_kinds_of_workbook_are_read_alike(ending):
    path = Path(__file__).with_name("fixtures") / f"log.{ending}"
    (run,) = read_runs(path, sheet="log")
    assert_array_equal([run.t, run["x"]], [T, 0.01 * np.array([1.234, -2.5, np.nan])])
    assert read_table(path)["note"].tolist() == ["café", "ok", "ok"]


def test_empty_rows_above_a_stray_cell_are_not_filled_out(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx", log=[["t", "q"], [0, 5], [1, 6], *[[]] * 2000, ["Checked"], [None] * 49 + ["x"]]
    )
    assert len(sheet_grid(path.read_bytes(), None, ()).cells) < 2500
    assert read_table(path)["q"].dropna().tolist() == [5, 6]


def test_a_stray_cell_past_the_limit_is_named_as_the_cause(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(KRLError, match="stray cells"):
        read_table(tmp_path / "a.xlsx")


def test_two_tables_need_a_sheet(tmp_path):
    path = workbook(tmp_path / "a.xlsx", one=[["x"], [1], [2]], two=[["x"], [3], [4]])
    assert read_table(path, "TWO")["x"].tolist() == read_table(path, 3)["x"].tolist() == [3, 4]
    for sheet, message in [(None, "several sheets.*--sheet one"), ("tow", "Did you mean 'two'")]:
        with pytest.raises(KRLError, match=message):
            read_table(path, sheet)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", lambda path: pd.DataFrame({"x": X}, pd.Index(T, name="t")).to_parquet(path)),
        ("a.npz", lambda path: np.savez(path, t=T, x=X[:, None], gain=2.0, other=np.ones(2))),
        ("a.mat", lambda path: savemat(path, {"t": T, "x": X, "gain": 2.0, "who": "me"})),
        ("old.mat", lambda path: savemat(path, {"t": T, "x": X}, format="4")),
    ],
)
def test_binary_files_are_exact_and_say_when_they_are_cut_short(tmp_path, name, write):
    write(path := tmp_path / name)
    (run,) = read_runs(path)
    assert list(run.channels) == ["x"]
    assert_array_equal([run.t, run["x"]], [T, X])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(KRLError, match=f"Cannot read {name}.* again"):
        read_runs(path)


def test_structs_matrices_cells_and_single_numbers_are_columns(tmp_path):
    times, states = np.empty(2, object), np.empty(2, object)
    times[:], states[0], states[1] = [T, T[:2]], np.array([X, 2 * X]), np.array([[1, 2], [3, 4]])
    savemat(path := tmp_path / "a.mat", {"log": {"t": T, "y": np.c_[X, -X]}, "k": 3, "ts": times, "xs": states})
    (run,) = read_runs(path, "log.t", {"q": "k*`log.y_2`"})
    assert_array_equal(run["q"], -3 * X)
    first, second = read_runs(path, "ts{*}", {"q": "xs{*}_2"})
    assert_array_equal(first["q"], 2 * X)
    assert len(second) == 2
    with pytest.raises(KRLError, match="differ in length"):
        read_runs(path, "ts{2}", {"q": "log.y_1"})


def test_pickles_and_archives_that_unpack_too_far_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "pickle.npz", x=np.array([{}, {}]))
    with pytest.raises(KRLError, match="plain arrays"):
        read_table(tmp_path / "pickle.npz")
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros(10_000))
    monkeypatch.setattr(limits, "MAX_BYTES", 5000)
    with pytest.raises(KRLError, match="limit is 5,000"):
        read_table(tmp_path / "zeros.npz")


def test_a_dataframe_gives_its_index_as_the_time_and_is_left_alone():
    frame = pd.DataFrame({" x (cm)": X, "u": ["1", "2", None]}, pd.date_range("2024", periods=3, freq="500ms"))
    before = frame.copy()
    (run,) = read_runs(frame, columns=["x", "u"])
    assert_array_equal([run.t, run["x"], run["u"]], [T, X * 0.01, [1, 2, np.nan]])
    assert frame.equals(before) and not frame.attrs


def test_a_table_that_was_read_can_be_changed_joined_and_saved(saved, tmp_path):
    frame = read_table(saved("t,x\n0,1.5\n1,2.5\n2,4\n"))
    frame.loc[0, "x"] = 7
    pd.concat([frame, frame]).to_parquet(tmp_path / "a.parquet")
    assert read_runs(frame[frame.t != 1])[0]["x"].tolist() == [7, 4]


def test_reading_does_not_load_torch():
    code = "import sys, krl_dynamics.data; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
