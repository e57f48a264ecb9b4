"""Small files in the forms that instruments, serial monitors and spreadsheets write. All hold the same motion."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from krl_dynamics import KRLError, read_runs, read_table
from krl_dynamics.base.labels import one_spelling

T, Q = 0.02 * np.arange(6), np.array([0.012, 0.124, 0.233, -0.338, 0.437, 0.528])
SAMPLES = [
    {"i": i, "t": t, "ms": 20 * i, "q": q, "cm": round(100 * q, 1), "deg": np.degrees(q), "day": 45365.5 + t / 86400}
    for i, (t, q) in enumerate(zip(T, Q, strict=True))
]
STAMP = "10:15:03.{ms:03} -> "
SEGMENT = "Channels\t2\nSamples\t6\t6\nDate\t2024/03/01\t2024/03/01\n***End_of_Header***\nX_Value\tA\tB\tComment\n"


def rows(form):
    return "".join(form.format(**sample) + "\n" for sample in SAMPLES)


def sheet(*header, row):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for cells in [*header, *([sample.get(key) for key in row] for sample in SAMPLES)]:
        book.active.append(cells)
    book.save(file)
    return file.getvalue()


def assert_motion(runs, count=1):
    assert len(runs) == count
    for run in runs:
        assert_allclose([run.t, run["q"]], [T, Q], atol=1e-6)  # A spreadsheet's days hold no more.


FILES = {
    "monitor stamps": ("10:15:02.900 -> t_ms,angle\n" + rows(STAMP + "{ms},{q}"), "angle", {}),
    "stamps and tabs": ("10:15:02.900 -> t_ms\tangle\n" + rows(STAMP + "{ms}\t{q}"), "angle", {}),
    "stamps as the only clock": (rows(STAMP + "{q},7"), 1, {}),
    "stamps and bare numbers": (rows(STAMP + "{q}"), 3, {}),
    "stamps and labels": (rows(STAMP + "Angle: {q}"), "angle", {}),
    "terminal stamps": (rows("[2024-03-01 10:15:03.{ms:03}] {q},7"), 1, {}),
    "labels with units": ("Ready\n" + rows("Time: {ms} ms, Distance: {cm} cm"), "distance", {}),
    "equations": (rows("t = {ms}ms | x = {cm}cm"), "x", {}),
    "a label a line": (rows("Time: {t}\nAngle: {q}\n"), "angle", {}),
    "teleplot": (rows(">t:{t}\n>angle:{q}"), "angle", {}),
    "tuples": (rows("({t}, {q})"), 2, {"time": 1}),
    "closing semicolons": ("t,x\n" + rows("{t:.2f},{q};"), "x", {}),
    "settings beside the units": (
        "X,CH1,Start,Increment,\nSequence,Volt,-4e-01,2e-02\n" + rows("{i},{q},"),
        "CH1",
        {"rate": 50},
    ),
    "remarks under the units": ("Time\tLevel\nms\tcm\n\tSmp\n" + rows("{ms}\t{cm}"), "level", {}),
    "names with spaces over spaces": ("Time (ms)  Cart position (cm)\n" + rows("{ms}   {cm}"), "cart position", {}),
    "milliseconds after a colon": ("time,x\n" + rows("10:15:03:{ms:03},{q}"), "x", {}),
    "durations from pandas": ("time,x\n" + rows("0 days 00:00:00.{ms:03},{q}"), "x", {}),
    "day numbers": ("Timestamp,x\n" + rows("{day},{q}"), "x", {}),
    "braces": ("Time {ms},x <cm>\n" + rows("{ms},{cm}"), "x", {}),
    "camel case": ("timeMillis,distanceCm\n" + rows("{ms},{cm}"), "distance", {}),
    "German": ("Zeit in Millisekunden;Winkel (Grad)\n" + rows("{ms};{deg}").replace(".", ","), "winkel", {}),
    "powers of ten": ("t (10^-3 s),x (x10^-2 m)\n" + rows("{ms},{cm}"), "x", {}),
    "tolerances": ("t (ms),x (±0.05 cm)\n" + rows("{ms},{cm}"), "x", {}),
    "LaTeX": ("$t$ (ms),$\\theta$ ($^\\circ$)\n" + rows("{ms},{deg}"), "theta", {}),
    "merged both ways": (
        sheet(["Lab 2"], ["Time (ms)", "Position (cm)"], [None, "across", "up"], row=["ms", "i", "cm"]),
        "up",
        {},
    ),
    "a unit over a group": (sheet([None, "Position (cm)"], ["t", "x", "y"], row=["t", "i", "cm"]), "y", {}),
    "a group's unit ends": (sheet([None, "Position (cm)"], ["t", "x", "force"], row=["t", "i", "q"]), "force", {}),
    "CSV in one column": (sheet(["t,x"], *([line] for line in rows("{t},{q}").split()), row=[]), "x", {}),
}


@pytest.mark.parametrize("form", FILES)
def test_the_motion_is_read_in_si(saved, form):
    contents, column, options = FILES[form]
    assert_motion(read_runs(saved(contents), columns={"q": column}, **options))


def test_each_segment_of_a_labview_file_is_a_run(saved):
    text = "LabVIEW Measurement\nSeparator\tTab\n***End_of_Header***\n\n" + 2 * (SEGMENT + rows("{t}\t{q}\t1") + "\n")
    assert_motion(read_runs(saved(text), columns={"q": "A"}), 2)


def test_groups_names_and_units_may_take_three_rows(saved):
    book = sheet(["Run 1", None, "Run 2"], ["t", "x"] * 2, ["ms", "cm"] * 2, row=["ms", "cm"] * 2)
    assert_motion(read_runs(saved(book), "Run * t", {"q": "Run * x"}), 2)


def test_the_pattern_that_is_offered_covers_every_run(saved):
    path = saved("Run 1: Time,Run 1: x,Latest: Time,Latest: x\n" + rows("{t},{q},{t},{q}"))
    with pytest.raises(KRLError, match=r"--time '\*: Time'"):
        read_runs(path)
    assert_motion(read_runs(path, "*: Time", {"q": "*: x"}), 2)


def test_a_lost_line_leaves_a_gap_in_its_own_sample(saved):
    (run,) = read_runs(saved(rows("t: {t}\nx: {q}").replace("x: 0.233\n", "x: 0.2#?\n")))
    assert_allclose([run.t, run["x"]], [T, np.where(Q == 0.233, np.nan, Q)])


def test_seconds_that_happen_to_look_like_day_numbers_stay_seconds():
    for step in (0.001, 1 / 30, 1 / 240, 1 / 1024):
        assert_allclose(np.diff(read_runs({"time": 45365 + step * np.arange(6), "q": Q})[0].t), step)


def test_an_array_of_structs_is_a_table(tmp_path):
    records = np.array(list(zip(T, Q, strict=True)), [("t", object), ("angle", object)])
    savemat(tmp_path / "log.mat", {"log": records})
    assert_motion(read_runs(tmp_path / "log.mat", columns={"q": "log.angle"}))


def test_a_zip_archive_is_named_with_its_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("Raw Data.csv", "t,x\n0,1\n")
    with pytest.raises(KRLError, match=r"zip archive of Raw Data\.csv\. Unpack"):
        read_table(tmp_path / "export.zip")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["Yes", "Yes", "yes", "No", "NO"], ["Yes", "Yes", "Yes", "No", "No"]),
        (["East Side", "East Side", "east side.", "Ｅａｓｔ Side"], ["East Side"] * 4),
        *[(codes, codes) for codes in (["AA", "Aa", "aa"], ["AABB", "AaBb", "aabb"], ["mPa", "MPa"], ["a12", "A12"])],
    ],
)
def test_words_get_one_spelling_and_codes_keep_their_case(typed, meant):
    column, notes = one_spelling(pd.Series(typed, name="label"))
    assert column.tolist() == meant and len(notes) == (typed != meant)
