"""Any table, saved in any of the usual ways, comes back as it was; and no file at all gives a stray exception."""

import contextlib
import csv
import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from krl_dynamics import KRLError, read_runs, read_table
from krl_dynamics.data import lines

NUMBERS = st.floats(-1e6, 1e6, allow_subnormal=False) | st.floats(-1e30, 1e30, allow_subnormal=False)
ROWS = st.lists(st.tuples(NUMBERS, NUMBERS), min_size=3, max_size=12)
STYLES = st.sampled_from(
    [(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), (", ", "."), ("|", ".")]
)
TITLES = st.sampled_from([[], ["Lab 3, group B", ""], ["# saved by Müller", "# 100 Hz"], ["Rig: pendulum; 2 m"]])
FOOTERS = st.sampled_from([[], ["", ""], ["", "End of data"], ["# checksum 123"]])
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])


@given(ROWS, STYLES, TITLES, FOOTERS, ENCODINGS, LINE_ENDS, st.booleans())
def test_a_log_comes_back_however_it_was_saved(rows, style, title, footer, encoding, end, unit_row):
    separator, mark = style
    head = [["t", "q", "x"], ["ms", "°/s", "µm"]] if unit_row else [["t(ms)", "q(°/s)", "x(µm)"]]
    body = [[f"{number:.17e}".replace(".", mark) for number in (2.5 * i, *row)] for i, row in enumerate(rows)]
    raw = end.join([*title, *map(separator.join, head + body), *footer]).encode(encoding)

    (run,) = read_runs(io.BytesIO(raw))

    np.testing.assert_allclose(run.t, 0.0025 * np.arange(len(rows)), rtol=1e-15)
    np.testing.assert_allclose(np.c_[run["q"], run["x"]], np.array(rows) * [np.pi / 180, 1e-6], rtol=1e-15, atol=1e-300)
    assert lines(read_table(io.BytesIO(raw)))[0] == len(title) + len(head) + 1


@given(
    st.lists(st.text('ab é€θ時😀,;"\n#=', max_size=8).map("x{}z".format), min_size=3, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_text_and_long_ids_survive_the_csv_module(labels, separator, quoting, encoding):
    ids = [2**62 + i for i in range(len(labels))]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("id", "label"), *zip(ids, labels, strict=True)])

    frame = read_table(io.BytesIO(text.getvalue().encode(encoding)))

    assert frame.to_dict("list") == {"id": ids, "label": labels}


@given(st.lists(st.integers(3, 20), min_size=1, max_size=5))
def test_each_restart_of_the_clock_starts_a_run_and_no_row_is_lost(sizes):
    t = np.concatenate([np.arange(size) / 10 for size in sizes])
    runs = read_runs({"t": t, "q": np.arange(len(t))})
    assert [len(run) for run in runs] == sizes
    np.testing.assert_array_equal(np.concatenate([run["q"] for run in runs]), np.arange(len(t)))


PIECES = ["t", "x", "time (ms)", "s", "deg", "0", "1", "2.5", "1,234", "-", "1e999", "nan", "ND", "Total", "12:30", "°"]
PIECES += ["2024-01-31", "01/02/2024", "10:00:00", "true", "#", '"', "*", "t:1", "\0", "(", "9" * 20, "1700000000"]
PIECES += [",", ",", ";", "\t", " ", "\n", "\n", "\n"] * 3


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join).map(str.encode) | st.binary(max_size=60))
def test_a_jumble_gives_runs_or_our_own_error(raw):
    with contextlib.suppress(KRLError):
        for run in read_runs(io.BytesIO(raw)):
            assert (np.diff(run.t) >= 0).all()
