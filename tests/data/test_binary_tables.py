import datetime
import struct
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import h5py
import nptdms
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from krl_dynamics import KRLError, read_runs, read_table
from krl_dynamics.data import limits, lines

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


def with_strays(path, *places):
    book = openpyxl.Workbook()
    for row in [["t", "q"], *([i, i / 4] for i in range(20))]:
        book.active.append(row)
    for place in places:
        book.active[place] = 7
    book.save(path)
    return path


@pytest.mark.parametrize("place", ["Z1048576", "XFD1048576", "A900000", "XFD1", "XFD9", "H9", "H40"])
def test_a_stray_cell_is_skipped_with_a_note(tmp_path, place):
    frame = read_table(with_strays(tmp_path / "a.xlsx", place))
    if place == "A900000":  # It costs little, and lies in the table's own column.
        frame = frame.dropna()
    assert frame.to_dict("list") == {"t": list(range(20)), "q": [i / 4 for i in range(20)]}
    assert place in ("A900000", "XFD1") or "Skipped" in frame.attrs["notes"][0]


@pytest.mark.parametrize("remark", ["Read me", None])
def test_a_stray_cell_on_another_sheet_does_not_hide_the_table(tmp_path, remark):
    book = openpyxl.load_workbook(with_strays(tmp_path / "a.xlsx"))
    other = book.create_sheet("about")
    other["A1"], other["XFD1048576"] = remark, 7
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx")["t"].tolist() == list(range(20))


def test_a_sheet_of_many_far_cells_is_refused_before_it_is_loaded(tmp_path):
    with pytest.raises(KRLError, match="stray cells"):
        read_table(with_strays(tmp_path / "a.xlsx", *(f"AZ{4000 * i}" for i in range(1, 200))))


def test_the_gap_before_a_stray_cell_of_an_ods_file_is_not_filled(tmp_path):
    stray = (
        b'<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row><table:table-row>'
        b'<table:table-cell table:number-columns-repeated="16000"/>'
        b'<table:table-cell office:value-type="float" office:value="7"/></table:table-row></table:table>'
    )
    source = Path(__file__).with_name("fixtures") / "log.ods"
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "a.ods", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</table:table>", stray))
    assert read_table(tmp_path / "a.ods", "log").equals(read_table(source, "log"))


def test_a_sheets_cells_keep_their_types(tmp_path):
    clock = [datetime.time(23, 59, 59, 500_000), datetime.timedelta(hours=25)]
    rows = [
        ["id", "n", "x", "at", "ok", "mixed"],
        ["007", 1, 1.234, clock[0], True, 12],
        [7, 2, -999, clock[1], False, "A7"],
    ]
    frame = read_table(workbook(tmp_path / "a.xlsx", log=rows), missing="-999")
    assert frame[["id", "n", "ok", "mixed"]].to_numpy().tolist() == [["007", 1, True, "12"], ["7", 2, False, "A7"]]
    assert frame["n"].dtype == np.int64 and frame["at"].dt.total_seconds().tolist() == [86_399.5, 90_000]
    assert_array_equal(frame["x"], [1.234, np.nan])


def test_parquet_and_csv_give_one_table(tmp_path):
    given = pd.DataFrame(
        {
            "day": [datetime.date(2024, 6, 4), None],
            "at": [datetime.time(8, 30, 15), datetime.time(9, 0, 1)],
            "zoned": pd.to_datetime(["2024-06-04T08:30:00+09:00"] * 2),
            "price": [Decimal("1.25"), Decimal("2.50")],
        },
        ["a", "b"],
    )
    given.to_parquet(tmp_path / "a.parquet")
    given.to_csv(tmp_path / "a.csv")
    typed, text = read_table(tmp_path / "a.parquet"), read_table(tmp_path / "a.csv")
    assert typed.astype(str).to_numpy().tolist() == text.astype(str).to_numpy().tolist()
    for frame in (typed, text):
        assert "".join(kind.kind for kind in frame.dtypes) == "OMmMf" and frame["zoned"].dt.hour.tolist() == [8, 8]
        assert frame.attrs["unnamed"] == (frame.columns[0],)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["t"], file["x"] = T, X


def write_mat73(path):
    """As MATLAB does it: arrays transposed, text as 16-bit numbers, cells as references, objects as indices."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value, kind in [
            ("t", T[None], "double"),
            ("x", X[None], "double"),
            ("who", np.uint16([[66], [111], [98]]), "char"),
            ("series", np.uint32([[1, 2, 3]]), "timeseries"),
            ("#refs#/a", np.array([[1.0, 2], [3, 4]]), "double"),
            ("#refs#/b", np.array([[5.0, 6]]), "double"),
        ]:
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_(kind)
        file["series"].attrs["MATLAB_object_decode"] = 3
        cells = [[file["#refs#/a"].ref], [file["#refs#/b"].ref]]
        file.create_dataset("c", data=cells, dtype=h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_tdms(path, steps=(0.5,), unit=""):
    with nptdms.TdmsWriter(path) as file:
        for name, step in zip("xy", steps, strict=False):
            properties = {"wf_increment": step, "wf_start_offset": 0.0, "unit_string": unit}
            file.write_segment([nptdms.ChannelObject("Log", name, X, properties)])


def test_a_mat_file_of_version_7_3_has_the_columns_that_an_older_one_would(tmp_path):
    write_mat73(tmp_path / "a.mat")
    frame = read_table(tmp_path / "a.mat")
    assert sorted(frame) == ["c{1}_1", "c{1}_2", "c{2}", "t", "x"] and "series, who" in frame.attrs["notes"][0]
    assert frame["c{1}_1"].dropna().tolist() == [1, 2]


def test_the_numbers_beside_matlab_objects_are_read(tmp_path):
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    savemat(path := tmp_path / "a.mat", {"t": T, "x": X})
    index = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 1, 1)) + element(1, b"")
    names = b"".join(element(1, name) for name in (b"series", b"MCOS", b"timeseries"))
    opaque = element(14, element(6, struct.pack("<II", 17, 0)) + names + element(14, index + element(6, bytes(4))))
    path.write_bytes(path.read_bytes() + 2 * opaque)
    (run,) = read_runs(path)
    assert_array_equal([run.t, run["x"]], [T, X])
    assert run.notes[0].startswith("Left out")


def test_hdf5_gives_groups_and_units_and_reads_no_other_file(tmp_path):
    write_hdf5(tmp_path / "other.h5")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["log/t"], file["log/x"], file["link"] = 1000 * T, X, h5py.ExternalLink(tmp_path / "other.h5", "x")
        file["log/t"].attrs["units"], file["log/x"].attrs["unit"] = "ms", np.bytes_("cm")
        file.create_dataset("raw", (3,), "u1", external=[(tmp_path / "other.h5", 0, 3)])
    (run,) = read_runs(tmp_path / "a.h5")
    assert list(run.channels) == ["log.x"]
    assert_array_equal([run.t, run["log.x"]], [T, 0.01 * X])


def test_a_small_hdf5_file_that_declares_a_vast_array_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**11,), float, chunks=(1000,))
    with pytest.raises(KRLError, match="limit is"):
        read_table(tmp_path / "a.h5")


def test_tdms_waveforms_keep_their_units_and_their_own_rates(tmp_path):
    write_tdms(tmp_path / "a.tdms", (0.5, 1.0), "mV")
    with pytest.raises(KRLError, match="Several columns may be the time"):
        read_runs(tmp_path / "a.tdms")
    (run,) = read_runs(tmp_path / "a.tdms", "y time", ["y"])
    assert_array_equal([run.t, run["y"]], [2 * T, 0.001 * X])


@pytest.mark.parametrize(("module", "write", "extra"), [("h5py", write_hdf5, "hdf5"), ("nptdms", write_tdms, "tdms")])
def test_a_missing_reader_gives_its_install_command(tmp_path, monkeypatch, module, write, extra):
    write(tmp_path / "log")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(KRLError, match=rf"pip install.*\[{extra}\]"):
        read_table(tmp_path / "log")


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
        ("new.mat", write_mat73),
        ("a.h5", write_hdf5),
        ("a.tdms", write_tdms),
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
