import csv
import io
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from krl_dynamics import Estimate, KRLError
from krl_dynamics.base.files import check_outputs, csv_text, json_text, write_file, write_files


def replace_two_files(folder, preparation):
    for name in ("first", "second"):
        (folder / name).write_text("old")
    script = (
        f"import os, resource, signal\nfrom krl_dynamics.base.files import write_files\n{preparation}\n"
        "write_files({'first': 'new', 'second': 'new' * 10_000})"
    )
    return subprocess.run([sys.executable, "-B", "-c", script], cwd=folder, capture_output=True, text=True)


def test_running_out_of_room_on_the_second_file_leaves_both_old_files(tmp_path):
    result = replace_two_files(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))")
    assert "StorageError: Cannot write second: File too large. Free some space" in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "old", "second": "old"}


def test_a_kill_during_a_write_leaves_the_old_files(tmp_path):
    result = replace_two_files(tmp_path, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert result.returncode == -signal.SIGKILL
    assert (tmp_path / "first").read_text() == (tmp_path / "second").read_text() == "old"


def test_writing_makes_folders_and_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "a" / "b" / "real", tmp_path / "link"
    write_file(real, b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    write_files({link: "θ"})
    assert link.is_symlink() and real.read_bytes() == "θ".encode() and real.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(KRLError, match="a folder or a device"):
        write_file(tmp_path / "pipe", "text")
    assert (tmp_path / "pipe").is_fifo()


def test_earlier_results_are_replaced_only_when_asked_and_inputs_never(tmp_path):
    old, new = tmp_path / "old.csv", tmp_path / "new" / "new.csv"
    old.write_text("1")
    with pytest.raises(KRLError, match=r"overwritten: .*old\.csv\. .*--force"):
        check_outputs([new, old])
    check_outputs([new, old], force=True, inputs=["pendulum"])
    assert not new.parent.exists()
    with pytest.raises(KRLError, match="would replace an input"):
        check_outputs([old], force=True, inputs=[tmp_path / "." / "old.csv"])
    with pytest.raises(KRLError, match=r"old\.csv is a file, not a folder"):
        check_outputs([old / "model.krl"], force=True)


def test_text_that_a_spreadsheet_would_run_is_quoted_and_numbers_are_not():
    text = csv_text({"=A1": ["=1+1", " @x", "\t-y", "-2.5", "a,\r=b", None], "n": [-1.5, 2, 3, 4, np.nan, 6]})
    assert list(csv.reader(io.StringIO(text, newline=""))) == [
        ["'=A1", "n"],
        ["'=1+1", "-1.5"],
        ["' @x", "2.0"],
        ["\t'-y", "3.0"],
        ["-2.5", "4.0"],
        ["a,\r'=b", ""],
        ["", "6.0"],
    ]


@given(st.lists(st.text('=+-@;|,"\t\r\n 1a', max_size=8), min_size=2, max_size=2), st.sampled_from(",;|\t"))
@example(["a", "x;=1+1;"], ";")
@example(["a", 'x;"=1+1;'], ";")
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_splits_at(cells, separator):
    text = csv_text({"a": cells[:1], "b": cells[1:]})
    for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
        assert not any(re.match(r" *([=@]|[-+](?![\d,]))", cell) for cell in row)
    assert [cell.replace("'", "") for cell in list(csv.reader(io.StringIO(text, newline="")))[1]] == cells


def test_a_list_of_numbers_is_quoted_and_otherwise_unchanged():
    assert csv_text({"a": ["1;-2;+3.5", None]}) == 'a\r\n"1;-2;+3.5"\r\n""\r\n'


@pytest.mark.parametrize("force", [False, True])
def test_of_two_commands_in_one_folder_the_later_fails_and_neither_loses_its_results(tmp_path, force):
    ours = {tmp_path / "a.krl": "ours", tmp_path / "summary.json": "ours"}
    if force:
        (tmp_path / "summary.json").write_text("old")
    check_outputs(ours, force)
    (tmp_path / "summary.json").write_text("theirs")
    with pytest.raises(KRLError, match=r"Something else wrote .*summary.json .* are in .*krl-"):
        write_files(ours)
    (kept,) = tmp_path.glob("krl-*")
    found = {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert found == {tmp_path / "summary.json": "theirs", kept / "a.krl": "ours", kept / "summary.json": "ours"}


def test_only_a_table_that_needs_it_gets_a_byte_order_mark():
    assert csv_text({"q": [1]}) == "q\r\n1\r\n"
    assert csv_text(pd.DataFrame({"θ": [1]})) == "\ufeffθ\r\n1\r\n"


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_csv_keeps_every_digit(values):
    assert [float(line) for line in csv_text({"x": np.array(values)}).split()[1:]] == values


def test_json_has_no_nan_or_infinity():
    text = json_text({"k": Estimate(np.float64(2), np.inf), 3: np.array([[1, np.nan]]), "ok": np.True_})
    found = json.loads(text, parse_constant=pytest.fail)
    assert (found["k"]["value"], found["k"]["stderr"], found["3"], found["ok"]) == (2, None, [[1, None]], True)
