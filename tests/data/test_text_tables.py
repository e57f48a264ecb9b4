import numpy as np
import pandas as pd
import pytest

from krl_dynamics import KRLError, read_table
from krl_dynamics.data import limits
from krl_dynamics.data.columns import find_column, lines, numbers

PLAIN = {"t": [0, 1, 2], "x": [1.5, -2.5, 1234.5]}


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("t,x\r\n0,1.5\n1,-2.5\r2,1234.5", 0),
        ("t;x\n0;1,5\n1;-2,5\n2;1.234,5\n", 0),
        ("sep=;\nt;x\n0;1,5\n1;−2,5\n2;1\xa0234,5\n", 0),
        ('"t","x"\n"0","1,5"\n"1","-2,5"\n"2","1 234,5"\n', 0),
        ('t , x ,\n0 , 1.5 ,\n\n1, (2.5),\n,,\n2,"1,234.5",\n', 0),
        ("t x\n0 1,5\n1 2,5-\n2 1234,5\n", 0),
        ("t x\t\n0\t１.５\n1\t-0.25D+01\n2\t1234.5\n", 0),
        ("t\tx\n0\t\t1.5\n1\t\t-2.5\n2\t\t1234.5\n", 0),
        ("# t x | from a tracker\n0 1.5\n1 -2.5\n2 1234.5\n", 0),
        ("t:0, x:1.5\nt:1, x:-2.5\nt:2, x:1234.5\n", 0),
        ("t = 0 x = 1.5\nt = 1 x = -2.5\nt = 2 x = 1234.5\n", 0),
        ("a: 1\ngain: 2\nb: 3\ngain: 4\nc: 5\nt,x\n0,1.5\n1,-2.5\n2,1234.5\n", 5),
        ("t,x\n0,1.5 # start\n1,-2.5\n2,1234.5\n", 0),
        ("My rig\nRate,100\nOperator,Bob\n\nt,x\n0,1.5\n1,-2.5\n2,1234.5\n", 3),
        ("mass,length\n0.5,1.2\n\nt,x\n0,1.5\n1,-2.5\n2,1234.5\n", 2),
        ("7,0.25\nt,x\n0,1.5\n1,-2.5\n2,1234.5\n", 1),
        ("t x\n--- ---\n0 1.5\n1 -2.5\n2 1234.5\n", 1),
        ("t x\n# first trial\n0 1.5\n1 -2.5\n2 1234.5\n", 1),
        ("t,x\nMotor started\n0,1.5\n1,-2.5\n2,1234.5\n", 1),
        ("m l\n1 2\n\nt x\n0 1.5\n1 -2.5\n2 1234.5\n", 2),
        ("t,x\n-,-\n0,1.5\n1,-2.5\n2,1234.5\n", 1),
        ("t,x\nERR,ERR\n0,1.5\n1,-2.5\n2,1234.5\n", 1),
        ("t,x\n0,1.5\nMotor started\n#5,5\n1,-2.5\nt,x\n2,1234.5\n", 3),
        ("t,x\n0,1.5\n1,-2.5\n2,1234.5\nMean,411\nN = 3\n", 2),
        ("t,x\n0,1.5\n1,-2.5\n2,1234.5\n\nt,y\n0,7\n1,8\n", 3),
        ("t,x\n0,1.5\n1,-2.5\n2,1234.5\n3", 1),
    ],
)
def test_the_table_is_found_and_every_line_left_out_is_reported(saved, text, skipped):
    frame = read_table(saved(text))
    assert frame.to_dict("list") == PLAIN
    assert sum(int(note.split()[1]) for note in frame.attrs["notes"] if note.startswith("Skipped")) == skipped


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0 5\n1 6\n", {}, {"column1": [0, 1], "column2": [5, 6]}),
        ("% v\n0 5\n1 6\n", {}, {"column1": [0, 1], "column2": [5, 6]}),
        ("t,1,2\n0,5,6\n1,7,8\n", {}, {"t": [0, 1], "1": [5, 7], "2": [6, 8]}),
        ("0,1,2\n0.5,1.5,2.5\n", {}, {"0": [0.5], "1": [1.5], "2": [2.5]}),
        ("land,1990,2000\nA,1.5,2.5\n", {}, {"land": ["A"], "1990": [1.5], "2000": [2.5]}),
        ("t,x\ns,cm\n0,1\n", {}, {"t (s)": [0], "x (cm)": [1]}),
        ("t (s)  x (m)\n0 1\n", {}, {"t (s)": [0], "x (m)": [1]}),
        (",A,B\nt,x,x\n0,1,2\n", {}, {"t": [0], "A x": [1], "B x": [2]}),
        ("x,x\n1,2\n", {}, {"x #1": [1], "x #2": [2]}),
        ("id,path\n1,1 2 3 4\n2,204 482\n", {}, {"id": [1, 2], "path": ["1 2 3 4", "204 482"]}),
        ('id,path\n1,"204,482,613"\n2,"8,73"\n', {}, {"id": [1, 2], "path": ["204,482,613", "8,73"]}),
        ("Towns\n\nname,state\nFargo,ND\nTroy,NY\n", {}, {"name": ["Fargo", "Troy"], "state": ["ND", "NY"]}),
        ("id,ok\n#1,true\n#2,FALSE\n", {}, {"id": ["#1", "#2"], "ok": [True, False]}),
        ("name,x\ncafe\u0301,1\ncafé,2\nTotal,3\n", {}, {"name": ["café", "café"], "x": [1, 2]}),
        (
            "a,b,x\nAl,u,lost\nBo,v,2\nCy,u,3\n",
            {},
            {"a": ["Al", "Bo", "Cy"], "b": list("uvu"), "x": ["lost", "2", "3"]},
        ),
        ("id,x\n9007199254740993,1\n,2\n", {}, {"id": [9007199254740993, None], "x": [1, 2]}),
        (f"id,x\n{10**25 + 1},1\n", {}, {"id": [str(10**25 + 1)], "x": [1]}),
        ("zip,x\n02130,1\n10001,2\n", {}, {"zip": ["02130", "10001"], "x": [1, 2]}),
        (
            "a,b,c,x\n007,2D3,12E4,1\n7,4D1,15,2\n",
            {},
            {"a": ["007", "7"], "b": ["2D3", "4D1"], "c": ["12E4", "15"], "x": [1, 2]},
        ),
        ("a,b\n2D3,2D3\n2000,1E3\n", {"text": True}, {"a": ["2D3", "2000"], "b": ["2D3", "1E3"]}),
        ("tel,x\n+4915112345678,+1\n", {}, {"tel": ["+4915112345678"], "x": [1]}),
        ("a,b,c\n00.5,1e3,1.5D0\n", {}, {"a": [0.5], "b": [1000], "c": [1.5]}),
        ("Part,x\n1.10,1\n1.1,2\n", {"text": ["part"]}, {"Part": ["1.10", "1.1"], "x": [1, 2]}),
        ("a,b\n12 cm,1.50\n", {"text": True}, {"a": ["12 cm"], "b": ["1.50"]}),
        ("n,x\n1,12 cm\n2,50 mm\n", {}, {"n": [1, 2], "x": [12, 5]}),
        ("<DATE>,<x>\n1,2\n", {}, {"<DATE>": [1], "<x>": [2]}),
        ("a;b\n980;38.095\n1000;95.238\n", {}, {"a": [980, 1000], "b": [38.095, 95.238]}),
        ("a;b\n1,234;0,5\n", {}, {"a": [1.234], "b": [0.5]}),
        ('a,b\n"1,234",0.5\n', {}, {"a": [1234], "b": [0.5]}),
        ("a;b\n1,234;2\n", {"decimal": ","}, {"a": [1.234], "b": [2]}),
        ("a;b\n1,234;2\n", {"decimal": "."}, {"a": [1234], "b": [2]}),
        ("x\n1,5\n2,5\n", {"decimal": ","}, {"x": [1.5, 2.5]}),
        ("a:b\n1:2\n", {"separator": ":"}, {"a": [1], "b": [2]}),
        ("m,l\n1,2\n\nt,x\n0,5\n1,6\n", {"header": 1}, {"m": [1], "l": [2]}),
        ("a,b\nc,d\n", {"header": None}, {"column1": ["a", "c"], "column2": ["b", "d"]}),
    ],
)
def test_names_and_types(saved, text, options, expected):
    assert read_table(saved(text), **options).to_dict("list") == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["°", "t (µs)", "a (m/s²)", "Länge – “x” €"])
def test_short_files_decode_in_the_encodings_of_windows(saved, name, encoding):
    assert list(read_table(saved(f"{name},n\n1,2\n".encode(encoding)))) == [name, "n"]


@pytest.mark.parametrize("names", ["t,x\n", ""])
def test_notes_do_not_quote_what_was_skipped(saved, names):
    frame = read_table(saved(f"Patient: Ada Byron\n{names}0,1\n# Ada coughed\n1,2\n2,3\nSigned by Ada\n"))
    notes = " ".join(frame.attrs["notes"])
    assert "Ada" not in notes and "above the table (line 1)" in notes and "within" in notes and "below" in notes


def test_a_message_after_an_empty_line_does_not_end_a_log(saved):
    assert read_table(saved("t x\n0 1\n\nMotor started\n1 2\n2 3\n3 4\n"))["x"].tolist() == [1, 2, 3, 4]


def test_another_encoding_can_be_named(saved):
    assert list(read_table(saved("время,угол\n0,1\n".encode("cp1251")), encoding="cp1251")) == ["время", "угол"]


def test_marks_for_missing_become_nan_and_keep_their_rows(saved):
    frame = read_table(saved("t,x\n0,ND\n1,\n2,#DIV/0!\n3,-999\n4,<0.5\n5\n6,7\n"), missing=[-999, "<*"])
    np.testing.assert_array_equal(frame["x"], [np.nan] * 6 + [7])
    assert "Took 4 cells of 'x' as missing, such as 'ND'." in frame.attrs["notes"]


@pytest.mark.parametrize("cell", ["2024-01-31", "2024/01/31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024"])
def test_dates_in_the_usual_spellings(saved, cell):
    assert read_table(saved(f"day,x\n{cell},1\n"))["day"][0] == pd.Timestamp(2024, 1, 31)


def test_a_date_in_doubt_is_not_guessed(saved):
    path = saved("day,x\n01/02/2024,1\n")
    assert "day or the month first" in read_table(path).attrs["problems"]["day"]
    assert [read_table(path, dates=order)["day"][0].month for order in ("day-first", "month-first")] == [2, 1]


def test_rows_keep_their_lines_through_blanks_quotes_and_selection(saved):
    frame = read_table(saved('title\nname,x\na,1\n\n"b\nc",2\nd,about 3\n'))
    assert lines(frame).tolist() == [3, 5, 7]
    assert lines(frame.iloc[1:]).tolist() == [5, 7]
    with pytest.raises(KRLError, match=r"'about 3' \(line 7\).*--missing"):
        numbers(frame, "x")
    with pytest.raises(KRLError, match="line 3 has 'a'"):
        numbers(frame, "name")


def test_a_column_is_found_by_name_in_any_case_without_its_unit_or_by_position(saved):
    frame = read_table(saved("T,t,Angle  (deg) ,x (m),x (cm)\n1,2,3,4,5\n"))
    assert [find_column(frame, spec) for spec in ("t", "angle", "ANGLE (DEG)", 3)] == ["t", *["Angle (deg)"] * 3]
    for spec, message in [("angel", "Did you mean 'Angle"), ("x", "fits several"), (0, "from 1 to 5")]:
        with pytest.raises(KRLError, match=message):
            find_column(frame, spec)


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("", {}, "log.csv. It is empty"),
        ("t,x\n", {}, "no rows of data"),
        ("# nothing yet\n", {}, "no rows of data"),
        ("a;b\n1,234;2\n", {}, "'1,234' on line 2 may have a decimal mark .*--decimal"),
        ("year;pay\n2020;38.095\n", {}, "'38.095' on line 2"),
        ("a;b\n1.234;2\n", {}, "'1.234' on line 2"),
        ("x\n1,5\n2,5\n", {}, "one number or two"),
        ("t,x\n0,1\n1,2,3\n2,3\n", {}, "Line 3 has 3 cells"),
        ("t x y\n" + "0 1 2\n" * 5 + "0 1\n" * 3, {}, "Line 7 has 2 cells .* no telling"),
        ('t,x\n0,"1\n1,2\n', {}, "line 2 is never closed"),
        ('{"t": [0]}', {}, "JSON"),
        (b"\x1f\x8b\x08", {}, "compressed"),
        (bytes(range(256)), {}, "not text.*--encoding"),
        ("<Document>\n<Cells>\n0.5\n0.7\n</Cells>\n</Document>\n", {}, "XML"),
        ("<?xml version='1.0'?>\n<a>\n1\n2\n</a>".encode("utf-16"), {}, "XML"),
        ('[\n  {\n    "t": 0\n  }\n]', {}, "JSON"),
        ("t,x\n0,1\n", {"header": 9}, "nothing on line 9"),
        ("t,x\n0,1\n", {"header": "top"}, "line number"),
        ("t,x\n0,1\n", {"separator": ",,"}, "one character"),
        ("t,x\n0,1\n", {"decimal": ";"}, "decimal mark must be"),
        ("t,x\n0,1\n", {"dates": "dayfirst"}, "Did you mean 'day-first'"),
        ("t,x\n0,1\n", {"encoding": "klingon"}, "Unknown encoding"),
        ("1," * 30_000, {}, "limit is 20,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_cause(saved, contents, options, message):
    with pytest.raises(KRLError, match=message):
        read_table(saved(contents), **options)


def test_a_wrong_path_is_named(saved, tmp_path):
    saved("t\n1\n")
    for source, message in [(tmp_path / "lgo.csv", "Did you mean 'log.csv'"), (tmp_path, "can read"), (3, "got int")]:
        with pytest.raises(KRLError, match=message):
            read_table(source)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(KRLError, match="limit is 1,000,000,000"):
        read_table(tmp_path / "huge.csv")
