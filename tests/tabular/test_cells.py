"""A cell means the same in a DataFrame, in any file and in new rows; and row labels are not learned from."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest

import krl_dynamics as krl
from krl_dynamics.tabular.features import default_features

RANDOM = np.random.default_rng(0)
LENGTHS = np.arange(10.0, 22)
QUICK = ("--residual", "none", "--folds", "0")
NOISE = pd.DataFrame({"x": RANDOM.uniform(size=40), "y": np.sort(RANDOM.normal(size=40))})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def spring(cells):
    return krl.KRLRegressor("k*length", {"k": 1}, residual="none").fit(pd.DataFrame({"length": cells}), 2 * LENGTHS)


@pytest.mark.parametrize(
    ("trained", "new", "expected"),
    [("cm", ["50 mm", "0.2 m"], [10, 40]), ("°C", ["68 °F"], [40]), ("cm", [7.0], [14]), ("kg", ["500 g"], [1])],
)
def test_new_cells_are_converted_to_the_training_unit(trained, new, expected):
    krl.save(spring([f"{value} {trained}" for value in LENGTHS]), "model.krl")
    assert krl.load("model.krl").predict({"length": new}) == pytest.approx(expected)


def test_a_unit_that_the_reader_took_off_is_converted_with_a_warning(folder):
    (folder / "new.csv").write_text("length,note\n50 mm,a\n60 mm,b\n")
    with pytest.warns(UserWarning, match="Converted 'length' from mm to cm"):
        assert spring([f"{value} cm" for value in LENGTHS]).predict(krl.read_table("new.csv")) == pytest.approx(
            [10, 12]
        )


@pytest.mark.parametrize(("suffix", "message"), [(" kg", "was in kg in training"), ("", "had no unit in training")])
def test_a_unit_that_cannot_be_converted_is_refused(suffix, message):
    with pytest.raises(krl.KRLError, match=message):
        spring([f"{value}{suffix}" for value in LENGTHS]).predict({"length": ["50 mm"]})


@pytest.mark.parametrize(
    ("header", "suffix", "new", "expected"),
    [
        ("L", " cm", "L,n\n50 mm,1", 10),
        ("L", " cm", "L (mm),n\n50,1", 10),
        ("L (cm)", "", "L (cm),n\n50 mm,1", 10),
        ("L (cm)", "", "L [m],n\n0.05,1", 10),
        ("L (mW)", "", "L (MW),n\n5e-9,1", 10),
    ],
)
def test_the_command_converts_units_in_cells_and_headers(run_krl, folder, header, suffix, new, expected):
    pd.DataFrame({header: [f"{v}{suffix}" for v in LENGTHS], "y": 2 * LENGTHS}).to_csv("rows.csv", index=False)
    (folder / "new.csv").write_text(new + "\n")
    assert run_krl("table", "rows.csv", "--target", "y", "--formula", "k*L", "-p", "k=1", *QUICK).code == 0
    assert "Converted" in run_krl("table", "table/model.krl", "--predict", "new.csv", "-o", "new").err
    written = (folder / "new/predictions.csv").read_text().splitlines()
    assert all(line.startswith(given) for line, given in zip(written, new.splitlines(), strict=True))
    assert pd.read_csv("new/predictions.csv")["predicted y"][0] == pytest.approx(expected)


@pytest.mark.parametrize("names", [["007", "7"], ["1.10", "1.1"], ["2D3", "2000"], ["1E3", "1000"], ["1A", "01A"]])
def test_labels_that_look_like_numbers_stay_apart_and_as_written(run_krl, folder, names):
    rows = pd.DataFrame({"lot": names * 6, "x": LENGTHS, "y": np.resize([2, 3], 12) * LENGTHS})
    rows.to_csv("rows.csv", index=False)
    (folder / "new.csv").write_text(f"zip,part,lot,x\n02130,3.10,{names[0]},1\n")
    options = ["--target", "y", "--formula", "k*x", "-p", "k=1", "--per", "k=lot", "--predict", "new.csv", "--json"]
    assert set(json.loads(run_krl("table", "rows.csv", *options, *QUICK).out)["parameters"]["k"]["groups"]) == {*names}
    (row,) = pd.read_csv("table/predictions.csv", dtype=str).to_dict("records")
    assert (row["zip"], row["part"], row["lot"], float(row["predicted y"])) == (
        "02130",
        "3.10",
        names[0],
        pytest.approx(2),
    )


def test_codes_in_a_data_frame_are_labels_unless_the_formula_names_them():
    rows = pd.DataFrame({"code": ["007", "7"] * 10})
    y = np.resize([1.0, 5.0], 20) + 0.01 * RANDOM.normal(size=20)
    assert krl.KRLRegressor(residual="kernel").fit(rows, y).predict(rows[:2]) == pytest.approx([1, 5], abs=0.05)
    assert krl.KRLRegressor("code", residual="none").fit(rows, y).predict(rows[:2]).tolist() == [7, 7]


DAYS = pd.Series(pd.date_range("2024-06-01", periods=12))
SPELLINGS = [DAYS, DAYS.dt.date, DAYS.astype(str), DAYS.dt.to_period("D"), DAYS.astype(str) + "T09:00+09:00"]


@pytest.mark.parametrize("days", SPELLINGS)
def test_dates_are_the_same_numbers_however_they_come(days):
    model = krl.KRLRegressor("k*(day - 1717200000)/86400", {"k": 1}, residual="none").fit({"day": days}, LENGTHS - 10)
    for other in SPELLINGS:
        assert model.predict({"day": other[3:5]}) == pytest.approx([3, 4])


def test_dates_in_parquet_and_in_csv_give_one_model(run_krl, folder):
    rows = pd.DataFrame({"day": DAYS.dt.date, "y": np.sqrt(LENGTHS)})
    rows.to_parquet("rows.parquet")
    rows.to_csv("rows.csv", index=False)
    for name in ("parquet", "csv"):
        assert run_krl("table", f"rows.{name}", "--target", "y", "--folds", "0", "--out", name).code == 0
    assert (folder / "parquet/model.krl").read_bytes() == (folder / "csv/model.krl").read_bytes()
    assert krl.load("csv/model.krl").predict({"day": [datetime.date(2024, 6, 7)]}) == pytest.approx(4, abs=0.01)


def test_a_group_of_dates_is_found_in_any_spelling():
    rows = pd.DataFrame({"day": np.resize(DAYS[:2], 12), "x": LENGTHS})
    model = krl.KRLRegressor("k*x", {"k": {"value": 1, "per": "day"}}, residual="none")
    model.fit(rows, np.resize([2, 3], 12) * LENGTHS)
    for days in SPELLINGS[:3]:
        assert model.predict({"day": days[:2], "x": [1, 1]}) == pytest.approx([2, 3])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Unnamed: 0", np.arange(40)),
        ("Unnamed: 0.1", np.arange(40) % 20),
        ("level_0", 3.0 * np.arange(40)),
        ("Sample No.", 7 * np.arange(40) + 100),
        ("specimenId", np.arange(40) ** 2),
        ("phone", 4915100000000 + 977 * RANDOM.permutation(40)),
        ("Patient No", 13 * np.arange(40) + 500),
        ("uid", np.arange(40) ** 2),
        ("stage", np.delete(np.arange(43), [3, 9, 20])),
        ("Lfd", np.arange(40, 0, -1)),
        ("tag", [f"{i:03}" for i in range(40)]),
    ],
)
@pytest.mark.parametrize("count", [12, 40])
def test_row_labels_are_not_learned_from(name, cells, count):
    rows = NOISE.assign(**{name: cells})[:count]
    features, notes = default_features(rows[["x", name]], rows.y, ())
    assert features == ["x"] and "only labels the rows" in notes[0]


def test_a_count_along_which_classes_are_grouped_is_a_row_label():
    assert default_features(NOISE[["x"]].assign(X=range(40)), np.repeat([*"bac", "d"], 10), ())[0] == ["x"]


@pytest.mark.parametrize(
    ("name", "y", "meant"),
    [("day", NOISE.y, ()), ("n", NOISE.y, ["n"]), ("atomic number", NOISE.x.values, ()), ("grid", NOISE.x.values, ())],
)
def test_a_count_that_is_a_measurement_is_learned_from(name, y, meant):
    assert default_features(NOISE[["x"]].assign(**{name: range(40)}), y, meant)[0] == ["x", name]


@pytest.mark.parametrize("options", ["", "--formula x --ignore x"])
@pytest.mark.parametrize("index", [range(40), np.linspace(0, 1, 40), pd.date_range("2024", periods=40)])
def test_an_index_that_pandas_saved_is_left_out(run_krl, index, options):
    NOISE.assign(z=NOISE.x**2).set_axis(index).to_csv("rows.csv")
    out = run_krl("table", "rows.csv", *f"--target y --residual kernel --folds 0 --json {options}".split()).out
    assert set(json.loads(out)["features"]) <= {"x", "z"}


def test_no_term_is_sought_in_a_row_label():
    rows = NOISE[["x"]].reset_index()
    model = krl.KRLRegressor("a*x", {"a": 1}, residual="none").fit(rows, NOISE.y)
    assert not [term for term in krl.explain(model, rows, NOISE.y).terms if "index" in term.name]
