import json

import numpy as np
import pandas as pd
import pytest

import krl_dynamics as krl
from krl_dynamics.cli import table_fit
from krl_dynamics.tabular.comparison import compare

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"t": RANDOM.uniform(0, 2, 50).round(4)})
ROWS["y"] = (5 * np.exp(-ROWS.t) + 0.5 * np.sin(6 * ROWS.t) + 0.02 * RANDOM.normal(size=50)).round(4)
FORMULA = ("--target", "y", "--formula", "a*exp(-k*t)", "-p", "a=4", "-p", "k=1")
QUICK = ("--residual", "kernel", "--folds", "2")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False, sep=";", decimal=",")
    (tmp_path / "new.csv").write_text("t,note\n1.0,=1+1\n5.0,far\n")
    return tmp_path


def test_it_compares_writes_and_predicts_again_from_the_saved_model(run_krl, folder):
    code, out, err = run_krl("table", "rows.csv", *FORMULA, *QUICK, "--predict", "new.csv")
    assert code == 0 and "The residual helps" in out and "outside the training data (line 3)" in err
    scores = json.loads((folder / "table/summary.json").read_text())["scores"]["y"]
    assert list(scores) == ["formula", "network", "hybrid"] and scores["hybrid"]["RMSE"] < scores["formula"]["RMSE"] / 3
    assert (folder / "table/report.html").read_text().count("data:image/png") == 3
    predicted = pd.read_csv("table/predictions.csv")
    assert predicted["low y"][0] < 5 * np.exp(-1) + 0.5 * np.sin(6) < predicted["high y"][0]
    assert predicted["outside"].tolist() == [False, True] and predicted["note"][0] == "'=1+1"

    assert run_krl("table", "table/model.krl", "--predict", "new.csv", "--out", "later")[0] == 0
    assert pd.read_csv("later/predictions.csv").equals(predicted)
    assert "would be overwritten" in run_krl("table", "rows.csv", *FORMULA)[2]


def test_headers_labels_and_dates_may_be_spelt_otherwise_in_the_formula_and_in_new_rows(run_krl, folder):
    days = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(np.arange(50), "D")
    sites = ["north", "SOUTH.", *["North", "South"] * 24]
    rows = pd.DataFrame({"T (h)": ROWS.t, "site": sites, "date": days, "y": np.resize([2, 3], 50) * ROWS.t})
    rows.to_csv("sites.csv", index=False)
    (folder / "new.csv").write_text("t (H),Site,date\n1,NORTH,45300\n1,south,45301\n")
    options = "--target y --formula k*t+0*date -p k=1 --per k=site --residual none --folds 0 --predict new.csv --json"
    _, out, err = run_krl("table", "sites.csv", *options.split())
    assert list(json.loads(out)["parameters"]["k"]["groups"]) == ["North", "South"]
    assert "t is the column 'T (h)'" in err and "(`date` - 1704067200)/86400" in err
    predicted = pd.read_csv("table/predictions.csv")
    assert predicted["predicted y"].tolist() == pytest.approx([2, 3])
    assert predicted["date"].str[:10].tolist() == ["2024-01-09", "2024-01-10"]


def test_new_rows_may_have_dates_where_training_had_their_day_numbers(run_krl, folder):
    pd.DataFrame({"date": 45_292 + np.arange(30), "y": 2.0 * np.arange(30)}).to_csv("days.csv", index=False)
    (folder / "new.csv").write_text("date,note\n2024-01-11,a\n2024-01-21,b\n")
    options = "--target y --formula k*(date-45292) -p k=1 --residual none --folds 0 --predict new.csv"
    assert "from dates to a spreadsheet's day numbers" in run_krl("table", "days.csv", *options.split()).err
    assert pd.read_csv("table/predictions.csv")["predicted y"].tolist() == pytest.approx([20, 40])


def test_new_rows_need_no_column_that_was_empty_or_constant_unless_the_formula_does(run_krl, folder):
    ROWS.assign(remarks="checked", rig=3, site=None, scale=1).to_csv("wide.csv", index=False)
    (folder / "new.csv").write_text("t,scale,site\n1.0,1,North\n")
    options = "--target y --formula scale*a*exp(-t) -p a=4 --residual kernel --folds 0 --predict new.csv"
    err = run_krl("table", "wide.csv", *options.split()).err
    assert "'site': it is empty" in err and b"checked" not in (folder / "table/model.krl").read_bytes()
    (row,) = pd.read_csv("table/predictions.csv").to_dict("records")
    assert row["predicted y"] == pytest.approx(5 * np.exp(-1) + 0.5 * np.sin(6), abs=0.05) and not row["outside"]
    assert "needs the column 'scale'" in run_krl("table", "table/model.krl", "--predict", "rows.csv", "-o", "new").err


def test_only_the_columns_in_use_are_remarked_on(run_krl):
    ROWS.assign(spare=["ND", *range(49)], limit=["4 to 8", *range(49)]).to_csv("wide.csv", index=False)
    assert "use --ignore" in run_krl("table", "wide.csv", *FORMULA).err
    code, _, err = run_krl("table", "wide.csv", *FORMULA, "--feature", "t", "--residual", "none", "--folds", "0")
    assert code == 0 and "spare" not in err and "limit" not in err


def test_text_classes_are_classified_and_names_stay_text(run_krl, folder):
    name, classes = "<script>[bold]$x^$", np.where(ROWS.t > 1, "<b>late", "=early")
    pd.DataFrame({name: ROWS.t, "<i>": classes}).to_csv("classes.csv", index=False)
    code, out, _ = run_krl("table", "classes.csv", "--target", "<i>", *QUICK, "--predict", "classes.csv")
    page = (folder / "table/report.html").read_text()
    assert code == 0 and name in out and "accuracy" in out and "<script>" not in page and "<i>" not in page
    predicted = pd.read_csv("table/predictions.csv")["predicted"]
    assert set(predicted) == {"<b>late", "'=early"} and np.mean(predicted.str.lstrip("'") == classes) > 0.95


def test_options_reach_the_parameters(run_krl):
    rows = pd.DataFrame({"t": ROWS.t, "rig": np.resize([1, 2], 50), "w": np.arange(50) % 7})
    rows.assign(y=(rows.rig * rows.t + 3).where(rows.w > 0, 99)).to_csv("rigs.csv", index=False)
    options = "--target y --formula k*t+c -p k=1 --fix c=3 --per k=rig --max k=1.5 --weight w --residual none --json"
    summary = json.loads(run_krl("table", "rigs.csv", *options.split())[1])
    groups = summary["parameters"]["k"]["groups"]
    assert [groups[rig]["value"] for rig in "12"] == pytest.approx([1, 1.5]) and groups["2"]["at_bound"]
    assert list(summary["scores"]["y"]) == ["formula"]


def test_rows_are_dropped_only_on_request_and_are_named_by_line(run_krl):
    ROWS.assign(y=ROWS.y.where(ROWS.index != 4), copy=2 * ROWS.y).to_csv("gap.csv", index=False)
    code, _, err = run_krl("table", "gap.csv", *FORMULA)
    assert code == 1 and "1 of 50 rows have no 'y' (line 6)" in err and "--drop-empty" in err
    code, out, err = run_krl("table", "gap.csv", *FORMULA, "--drop-empty", "--residual", "kernel", "--folds", "0")
    assert code == 0 and "49 rows" in out and "left out" in err and "'copy' is almost a copy of 'y'" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--target"),
        ("--target yy", "Did you mean 'y'"),
        ("--target y --formula 2*y", "cannot also be an input"),
        ("--target y --formula log(t-0.05)", "not finite in 2 of 50 rows (line 5, 13)"),
        ("--target y --formula k*t -p k=1 --min kk=0", "Did you mean 'k'"),
        ("--target y --ignore t", "no column to predict 'y' from"),
        ("--target y --level 95", "between 0 and 1"),
        ("--predict new.csv", "not a model file"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(run_krl, folder, options, message):
    code, _, err = run_krl("table", "rows.csv", *options.split())
    assert code == 1 and message in err and not (folder / "table").exists()


@pytest.mark.parametrize(("step", "said"), [("compare", "stopped the comparison"), ("table_page", "has no plots")])
def test_ctrl_c_after_the_fit_keeps_the_model(run_krl, monkeypatch, step, said):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(table_fit, step, interrupt)
    code, _, err = run_krl("table", "rows.csv", *FORMULA, "--residual", "none", "--folds", "2")
    assert code == 130 and said in err
    assert krl.load("table/model.krl").parameters_["k"].value == pytest.approx(1, abs=0.2)


def test_the_comparison_predicts_each_group_from_the_others():
    y, groups = pd.DataFrame({"y": np.resize([0.0, 1, 5], 50)}), pd.Series(np.resize([*"abc"], 50))
    model = krl.KRLRegressor("c + 0*t", {"c": 0}, residual="none").fit(ROWS[["t"]], y)
    found = compare(model, ROWS[["t"]], y, np.ones(50), 3, groups)
    expected = [y["y"][groups != groups[row]].mean() for row in found.rows]
    assert len(expected) == 50 and found.predictions["formula"][:, 0] == pytest.approx(expected)
