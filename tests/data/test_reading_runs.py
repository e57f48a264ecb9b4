import math

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose, assert_array_equal
from scipy import constants

from krl_dynamics import KRLError, System, read_runs
from krl_dynamics.cli.reading import LogOptions, Logs, with_reading
from krl_dynamics.data import columns as patterns

SIDE_BY_SIDE = "Time (s) #1;Angle (°) #1;Time (s) #2;Angle (°) #2\n0;90;0;180\n0,5;45;0,25;90\n1;0;;\n"
SWING = np.sin(np.arange(40) / 3) / 2


@pytest.mark.parametrize(
    ("header", "size", "unit"),
    [
        ("q (deg)", constants.degree, "rad"),
        ("q [°/s]", constants.degree, "rad/s"),
        ("Q（RPM）", 2 * math.pi / 60, "rad/s"),
        ("q_deg_s", constants.degree, "rad/s"),
        ("q/cm", 0.01, "m"),
        ("q in inches", constants.inch, "m"),
        ("q (km/h)", constants.kmh, "m/s"),
        ("q (mph)", constants.mph, "m/s"),
        ("q (ms-1)", 1, "m/s"),
        ("q (cm s⁻²)", 0.01, "m/s^2"),
        ("q_ms2", 1, "m/s^2"),
        ("q (L/min)", constants.liter / 60, "m^3/s"),
        ("q (N·mm)", 1e-3, "N*m"),
        ("q (psi)", constants.psi, "Pa"),
        ("torque_nm", 1, "N*m"),
        ("period (ms)", 1e-3, "s"),
        ("Thrust (MN)", 1e6, "N"),
        ("P_MW", 1e6, "W"),
        ("k (W/(cm K))", 100, "W/m/K"),
        ("x (in)", constants.inch, "m"),
        ("Tank (L)", constants.liter, "m^3"),
        ("batt_mv", 1e-3, "V"),
        ("pressure_psi", constants.psi, "Pa"),
        ("x_bar", 1, None),
        ("T (deg K)", 1, "K"),
        ("T (deg C)", 1, "deg C"),
        ("T1 (deg)", 1, "deg"),
        *[(name, 1, None) for name in ("y_grad", "wheel_fl", "steps_per_mm", "c mg/mL", "sales_us")],
        ("q (g)", 1, "g"),
        ("temp (deg)", 1, "deg"),
        *[(name, 1, None) for name in ("v_ms", "flow_in", "theta_d", "q (min)", "F(d)", "h/L", "q_deg2", "m1")],
    ],
)
def test_a_header_gives_the_unit(header, size, unit):
    (run,) = read_runs({"t": [0, 1], header: [10, 20]}, columns={"q": header})
    assert_allclose(run["q"], [10 * size, 20 * size], rtol=1e-12)
    assert run.units.get("q") == unit
    assert any(note.startswith("Converted") for note in run.notes) == (size != 1)


@pytest.mark.parametrize(
    "header",
    [
        *(
            "x (cm x 10)",
            "Temp (in)",
            "Flow (in)",
            "Motor (L)",
            "Heater (MV)",
            "CURRENT (MA)",
            "Moisture 10 cm",
            "price_ma",
        ),
        *("light_UV", "Load (nm)", "T (deg)"),
        *("log P (kPa)", "P (mw)", "x (furlongs)", "n (100 rpm)", "c (mM)", "R (kΩ)", "Q (mAh)", "m (mg)"),
    ],
)
def test_a_column_whose_unit_is_unknown_doubtful_or_kept_stays_as_written_and_says_so(header):
    (run,) = read_runs({"t": [0, 1], header: [10, 20]}, columns={"q": header})
    assert run["q"].tolist() == [10, 20] and "is used as it is written" in run.notes[0]


def test_cells_with_different_units_are_converted_each_by_its_own(saved):
    cells = {"t": ["0 s", "500 ms", "1 min"], "x": ["12 cm", "50 mm", "1 ft"]}
    for source in (pd.DataFrame(cells), saved(pd.DataFrame(cells).to_csv(index=False))):
        (run,) = read_runs(source, "t", ["x"])
        assert_allclose([run.t, run["x"]], [[0, 0.5, 60], [0.12, 0.05, constants.foot]])


def test_a_loggers_padded_numbers_are_numbers_and_its_labels_are_not(saved):
    first, second = read_runs(saved("trial,t_ms,x\n" + "007,0000,08\n007,0500,09\n7,0000,10\n7,0500,11\n"))
    assert (first.name, first.t.tolist(), second["x"].tolist()) == ("log.csv, trial 007", [0, 0.5], [10, 11])


def test_units_come_from_the_cells_too_and_the_user_overrides_all(saved):
    path = saved("t_ms,x,y (mm)\n0,1 cm,3\n20,2 cm,4\n")
    assert_allclose(read_runs(path)[0]["x"], [0.01, 0.02])
    (run,) = read_runs(path, 1, {"a": "x", "b": "y", "c": "x + 0"}, units={"time": "s", "x": "km", "b": "", "c": "mm"})
    assert_allclose([run.t, run["a"], run["b"], run["c"]], [[0, 20], [1000, 2000], [3, 4], [0.001, 0.002]])


def test_a_formula_sees_columns_in_si_and_keeps_their_gaps(saved):
    path = saved("t,X (cm),y (mm),left motor\n0,1,-10,2\n1,-1,0,\n")
    (run,) = read_runs(path, "2*t", {"q": "atan2(x, -y)", "u": "`left motor` > 1", "g": 9.81})
    assert_allclose([run.t, run["q"], run["u"], run["g"]], [[0, 2], [np.pi / 4, -np.pi / 2], [1, np.nan], [9.81] * 2])


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("Time", ["2024-03-10T01:59:59-05:00", "2024-03-10T03:00:00.5-04:00"], {}),
        ("Date,Time", ["13/01/2024,23:59:59", "14/01/2024,00:00:00.5"], {}),
        ("Date,Time", ["01/02/2024,10:00:00", "01/02/2024,10:00:01.5"], {}),
        ("time", ["01/02/2024 10:00:00", "01/02/2024 10:00:01.5"], {}),
        ("time", ["23:59:59", "00:00:00.5"], {}),
        ("time", ["11:59:59 AM", "12:00:00.5 PM"], {}),
        ("time", ["1/13/24 11:59:59 PM", "1/14/24 12:00:00.5 AM"], {}),
        ("time", ["13 Jan 2024 12:59:59 PM", "13 Jan 2024 1:00:00.5 PM"], {}),
        ("time", ["00:59.0", "01:00.5"], {}),
        ("time", ["2023/06/15/14:20:59.050000", "2023/06/15/14:21:00.550000"], {}),
        ("time", ["2023-06-15-14-20-05", "2023-06-15_14-20-06.5"], {}),
        ("time", ["20230615T142005Z", "20230615T142006.5Z"], {}),
        ("timestamp", ["1700000000.01", "1700000001.51"], {}),
        ("stamp", ["1700000000000", "1700000001500"], {}),
        ("t", ["1700000000000000001", "1700000001500000001"], {}),
        ("millis", ["0", "1500"], {}),
        ("t/min", ["0", "0.025"], {}),
        ("date", ["45000", repr(45000 + 1.5 / 86400)], {}),
        ("t", ["0", "1500"], {"units": {"t": "ms"}}),
        ("n", ["7", "7"], {"rate": 2 / 3}),
        ("Ts", ["1.5", ""], {"rate": "1/Ts"}),
    ],
)
def test_any_clock_becomes_seconds(saved, header, cells, options):
    (run,) = read_runs(saved(f"{header},q\n{cells[0]},1\n{cells[1]},2\n"), columns=["q"], **options)
    assert_allclose(run.t, [0, 1.5], atol=1e-6, rtol=0)  # A spreadsheet's days hold no more.


@pytest.mark.parametrize(
    ("t", "options", "rows", "note"),
    [
        ([0, 1, 2, 0, 1, 2], {}, [[0, 1, 2], [3, 4, 5]], "goes back on line 4"),
        ([0, 1, 2, 3, 0.5, 1.5, 2.5, 3.5], {}, [[0, 1, 2, 3], [4, 5, 6, 7]], "new run"),
        ([0, 1, 2, 3, 4, 2.2, 3.2, 4.2, 5.2], {}, [[0, 1, 2, 3, 4], [5, 6, 7, 8]], "new run"),
        ([3, 2, 1, 0], {}, [[3, 2, 1, 0]], "newest row came first"),
        ([0, 2, 1, 3, 4], {}, [[0, 2, 1, 3, 4]], "sorted"),
        ([0, 1, 92, 3, 4], {}, [[0, 1, 3, 4]], "Skipped line 3"),
        ([10, 11, 2, 13, 14], {}, [[0, 1, 3, 4]], "Skipped line 3"),
        ([0, 1, 92, 3, 4], {"rate": 1}, [[0, 1, 2, 3, 4]], "rate of 1"),
        ([0, np.nan, 2], {}, [[0, 2]], r"1 row with no time (line 2)"),
        ([0, 1, 1, 2], {}, [[0, 1, 2, 3]], "replicates (from line 2)"),
        ([0, 0, 1, 1, 2, 2, 0, 0, 1], {"rate": 2}, [[0, 1, 2, 3, 4, 5], [6, 7, 8]], "new run"),
        ([0, 0.1, 0.2, 3 * 0.1, 0.4], {"between": (0.1, 0.3)}, [[1, 2, 3]], "from 0.1 to 0.3 s"),
        ([0, 1, 2, 3, 0, 1], {"between": (2, None)}, [[2, 3]], "no sample in that time"),
    ],
)
def test_rows_are_put_in_order_and_it_is_said_how(t, options, rows, note):
    runs = read_runs({"t": t, "row": np.arange(len(t))}, **options)
    assert [run["row"].tolist() for run in runs] == rows
    assert note in " ".join(runs[0].notes)


def test_channels_sampled_at_different_times_share_one_clock(saved):
    stacked = read_runs(saved("t,x,u\n0,1,\n0,,5\n0.5,,6\n1,2,\n"))
    apart = read_runs(saved("ta,x,tb_ms,u\n0,1,0,5\n1,2,500,6\n"), {"x": "ta", "u": "tb"}, ["x", "u"])
    for (run,) in (stacked, apart):
        assert_array_equal([run.t, run["x"], run["u"]], [[0, 0.5, 1], [1, np.nan, 2], [5, 6, np.nan]])


@pytest.mark.parametrize(("name", "options"), [("Trial", {}), ("who", {"run": "who"})])
def test_a_column_tells_mixed_runs_apart(saved, name, options):
    runs = read_runs(saved(f"{name},t,x\n1,0,1\n2,0,5\n1,1,2\n2,1,6\n"), **options)
    assert {run.name: run["x"].tolist() for run in runs} == {f"log.csv, {name} 1": [1, 2], f"log.csv, {name} 2": [5, 6]}


@pytest.mark.parametrize("columns", [None, {"Angle": "angle #*"}, {"Angle": "2*`Angle (°) #*`/2"}])
def test_a_star_takes_runs_side_by_side(saved, columns):
    first, second = read_runs(saved(SIDE_BY_SIDE), "Time (s) #*", columns)
    assert_allclose([first.t, first["Angle"]], [[0, 0.5, 1], [np.pi / 2, np.pi / 4, 0]])
    assert_allclose([second.t, second["Angle"]], [[0, 0.25], [np.pi, np.pi / 2]])


def test_an_empty_line_in_a_single_column_keeps_its_place_in_time(saved):
    (run,) = read_runs(saved("x\n1\n2\n\n4\n\n"), rate=1)
    assert_array_equal([run.t, run["x"]], [[0, 1, 2, 3], [1, 2, np.nan, 4]])


def test_a_star_between_columns_is_a_product():
    table = {"t": [0, 1], "x": [2, 3], "y": [4, 5], "x_y": [0, 0]}
    assert read_runs(table, columns={"q": "x*y"})[0]["q"].tolist() == [8, 15]


def test_several_files_are_several_runs_with_names_of_their_own(saved):
    path = saved("t,x\n0,1\n1,2\n")
    assert [run.name for run in read_runs([path, path])] == ["log.csv (1)", "log.csv (2)"]


LOG = {"t": np.arange(40) / 10, "angle (deg)": 60 * SWING}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([], {}, "no files"),
        ({"x": SWING, "n": range(40)}, {}, "No column is plainly the time.*--time COLUMN.*--rate HZ"),
        (SIDE_BY_SIDE, {}, r"Several columns.*--time 'Time \(s\) #\*'"),
        (SIDE_BY_SIDE, {"time": "Time #*", "columns": {"q": "Angle #1"}}, "no channel has"),
        (SIDE_BY_SIDE, {"time": "Time #*", "columns": {"q": "Angel #*"}}, "Did you mean 'Angle"),
        (LOG, {"columns": {"q": "angel"}}, "no column 'angel'. Did you mean 'angle"),
        (LOG, {"columns": {"q": "sin(angel)"}}, "no column 'angel'"),
        (LOG, {"columns": {"q": "sin(angle"}}, "Nor is it a formula"),
        (LOG, {"columns": {"q": "angle*pi/180"}}, "convert it again.*--unit q=rad"),
        (LOG, {"columns": {"q": "log(-1 - t)"}}, "no values for q"),
        (LOG, {"columns": {}}, "a column for each channel"),
        (LOG, {"time": "angle"}, "not a time"),
        (LOG, {"time": {"q": "t"}}, "columns must name the same"),
        (LOG, {"units": {"angel": "deg"}}, "no such channel. Did you mean 'angle'"),
        (LOG, {"units": {"angle": "furlong"}}, "Unknown unit 'furlong'"),
        (LOG, {"units": "deg"}, "units by name"),
        (LOG, {"rate": 0}, "positive number"),
        (LOG, {"between": (3, 1)}, "a start and a later end"),
        (LOG, {"between": (10, 20)}, "times go from 0 to 3.9 s"),
        (LOG, {"shet": 1}, "Did you mean 'sheet'"),
        ({"t": LOG["t"], "q_deg": SWING}, {}, "as radians would.*--unit q=rad"),
        ({"t": SWING, "q": SWING}, {}, "goes back"),
        ({"t": np.cumsum([23, 24, 25, 24] * 10), "q": SWING}, {}, "--unit time=ms"),
        ("Time (samples),x\n0,1\n1,2\n", {}, "samples, which is not a time.*--unit time=UNIT.*--rate HZ"),
        ("Zeit (Std),x\n0,1\n1,2\n", {"time": 1}, "Std, which is not a time"),
        ("X,y\nSequence,Volt\n0,1\n1,2\n", {"time": "X (Sequence)"}, "not a time"),
        ({"x": SWING, "dt": 10}, {}, "--rate HZ"),
        ("t,x\n0,1 cm\n1,2 kg\n2,3 cm\n", {}, r"'2 kg' \(line 3\)"),
        ("t,x\n0,1 cm\n1,2\n2,3 cm\n", {}, r"'2' \(line 3\)"),
        ("t,x\n2024-01-01T00:00Z,1\n2024-01-01T10:00,2\n", {}, "some dates have an offset"),
        ({"Timestamp": 45365 + np.arange(40) / 24, "q": SWING}, {}, "days or seconds.*--unit time=d"),
        ("t,x\n08:10,1\n08:11,2\n", {}, "seconds or in minutes"),
        ("date,x\n01/02/2024,1\n02/02/2024,2\n", {}, "--dates"),
        ("t,x\n0,1\n1,oops\n2,3\n", {}, r"'oops' \(line 3\)"),
        ("t,x\n,1\n,2\n", {"time": "t"}, "time column is empty"),
        ("t,x\n0,a\n1,b\n", {}, "No column but the time"),
        ("% x v\n0 5 1 2\n0 6 1 2\n", {"time": 2, "columns": ["x"]}, "does not name each of the 4 columns"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_named_with_its_option(saved, source, options, message):
    with pytest.raises(KRLError, match=message):
        read_runs(saved(source) if isinstance(source, str) else source, **options)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Temperature 1 (degC),Heater 1 (%),Set Point 1", {"T1": 1, "Q1": 2}),
        ("temp_1,Q1,Heater 1", {"T1": 1, "Q1": 2}),
        ("Temperature 1,Heater 1,Flow 1", {"T1": 1}),
        ("T1,Heater 1,other", {"T1": 1}),
    ],
)
def test_symbols_are_matched_only_where_no_name_is_and_no_column_rivals(saved, header, expected):
    system = System(rates={"T1": "Q1 - T1"}, inputs=["Q1"])
    (run,) = LogOptions().runs_for(system, [saved(f"t,{header}\n0,1,2,3\n1,1,2,3\n")], measured=True)
    assert {name: values[0] for name, values in run.channels.items()} == expected


def test_the_command_line_reaches_every_option(saved):
    app, runs = typer.Typer(), []

    @app.command()
    @with_reading
    def command(logs: Logs, reading: LogOptions):
        runs.extend(reading.runs(logs))

    path = saved("a:b:c\n1:0:1,234\n1:9:lost\n1:9:3,000\n1:9:4,000\n".encode("cp500"))
    words = "--time b --column q=3 --unit q=km --rate 2 --between 0 1 --run a --header 1 --separator : --decimal ,"
    app([str(path), *words.split(), "--missing", "lost", "--encoding", "cp500"], standalone_mode=False)
    assert_allclose([runs[0].t, runs[0]["q"]], [[0, 0.5, 1], [1234, np.nan, 3000]])
    with pytest.raises(KRLError, match="more than once"):
        app([str(path), "--time", "a", "--time", "b"], standalone_mode=False)


@pytest.mark.parametrize("columns", [None, {"q": "q #*"}, {"q": "2*`q #*`/2"}])
def test_the_headers_are_not_searched_again_for_each_run_side_by_side(columns, monkeypatch):
    searched, split = [], patterns.split_header
    monkeypatch.setattr(patterns, "split_header", lambda name: searched.append(name) or split(name))
    wide = {f"{name} #{i}": [0.0, 1.0 + i] for i in range(100) for name in "tq"}
    assert [run["q"][1] for run in read_runs(wide, "t #*", columns)] == list(range(1, 101))
    assert len(searched) < 10 * len(wide)
