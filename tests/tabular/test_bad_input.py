import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import krl_dynamics as krl

FRAME = pd.DataFrame({"time": np.arange(8.0), "z": 1.0}, index=range(10, 18))
Y = np.arange(8.0)
HOLE = np.where(np.arange(8) == 3, np.nan, 1.0)


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({"knowledge": "2*tme"}, {}, "unknown symbol 'tme'. Did you mean 'time'.*or a parameter"),
        ({"knowledge": "log(time - 1)"}, {}, r"not finite in 2 of 8 rows \(row 10, 11\)"),
        ({"knowledge": "z/(time - a)", "parameters": {"a": 2}}, {}, r"\(row 12\).*at the starting values"),
        ({"knowledge": "z"}, {"X": FRAME.assign(z=HOLE)}, r"column 'z', which is empty in 1 of 8 rows \(row 13\)"),
        ({"knowledge": "time", "parameters": {"k": 1}}, {}, "does not use the parameter k"),
        ({"knowledge": "z", "parameters": {"z": 1}}, {}, "Both a column and a parameter are named z"),
        ({"knowledge": "a", "parameters": {"a": {"value": 1, "per": "zz"}}}, {}, "column 'zz'.*Did you mean 'z'"),
        ({"knowledge": "a", "parameters": {"a": {"value": 1, "per_run": True}}}, {}, "a table has no runs"),
        (
            {"knowledge": "a", "parameters": {"a": {"value": 1, "per": "z"}}},
            {"X": FRAME.assign(z=HOLE)},
            "group 'z' is empty",
        ),
        (
            {"knowledge": "a", "parameters": {"a": {"value": 1, "per": "z"}}},
            {"X": {"z": range(2001)}, "y": range(2001)},
            "limit is 2,000",
        ),
        ({"knowledge": "a", "parameters": ["a"]}, {}, "must map names to starting values"),
        ({"parameters": {"a": 1}}, {}, "parameters and no formula"),
        ({"knowledge": ["time", "z"]}, {}, r"2 formula\(s\) for 1 outputs"),
        ({"knowledge": {"speed": "z"}}, {}, "a formula for speed"),
        ({"knowledge": 3}, {}, "must be a formula.*type int"),
        ({"knowledge": lambda rows: np.ones(3)}, {}, r"shape \(3, 1\) for 8 rows"),
        ({"knowledge": lambda rows: rows["z"], "parameters": {"a": 1}}, {}, r"called as f\(X, a=\.\.\.\)"),
        ({"knowledge": LinearRegression()}, {}, "is not fitted"),
        ({"knowledge": LinearRegression(), "parameters": {"a": 1}}, {}, "takes no parameters"),
        ({"residual": "netwrok"}, {}, "Did you mean 'network'"),
        ({"features": ["tim"]}, {}, "Did you mean 'time'"),
        ({"features": "time"}, {}, "must be a list"),
        ({"members": 0}, {}, "members must be a whole number from 1"),
        ({"random_state": -1}, {}, "random_state must be"),
        ({}, {"y": HOLE}, r"target y is empty.*\(row 13\)"),
        ({}, {"y": Y[:5]}, "X has 8 rows"),
        ({}, {"sample_weight": Y - 1}, r"weight is negative.*\(row 10\)"),
        ({}, {"X": FRAME.assign(z=np.inf)}, "Column 'z' is infinite"),
        ({}, {"X": FRAME.assign(z=[*"1234567", "n.d."])}, r"text such as 'n\.d\.' in rows 17.*make it a category"),
        ({}, {"X": FRAME.set_axis(["a", "a"], axis=1)}, "Several columns are named a"),
        ({}, {"X": Y}, "table of rows and columns"),
    ],
)
def test_a_fault_in_a_fit_is_named(options, fit, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.KRLRegressor(**options).fit(**{"X": FRAME, "y": Y} | fit)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, ["ok"] * 8, r"only one class, 'ok', in all 8 rows that count \(10, 11, 12"),
        ({}, [*"aaabbba", None], r"empty.*\(row 17\)"),
        ({}, Y / 3, "use KRLRegressor"),
        ({"knowledge": "time"}, [*"abcabcab"], r"1 formula\(s\) for 3 classes.*a, b, c"),
        ({"knowledge": LinearRegression().fit(FRAME, Y)}, Y > 3, "classifier of the same classes"),
        ({"loss": "hinge"}, Y > 3, "Unknown loss 'hinge'"),
    ],
)
def test_a_fault_in_the_classes_is_named(options, y, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.KRLClassifier(**options).fit(FRAME, y)


def test_faults_in_new_rows_are_named():
    model = krl.KRLRegressor("sqrt(time)").fit(FRAME, Y)
    with pytest.raises(krl.KRLError, match=r"needs the column 'time', which is missing\. Did you mean 'Time'"):
        model.predict(FRAME.rename(columns={"time": "Time"}))
    with pytest.raises(krl.KRLError, match=r"not finite in 1 of 8 rows \(row 10\)"):
        model.predict(FRAME - 1)


def test_too_many_inputs_are_refused():
    with pytest.raises(krl.KRLError, match="make 4,096 inputs; the limit is 4,000"):
        krl.KRLRegressor().fit({f"c{j}": [f"v{i % 256}" for i in range(600)] for j in range(16)}, np.arange(600))
    with pytest.raises(krl.KRLError, match="4,001 columns; the limit is 4,000"):
        krl.KRLRegressor().fit(np.random.default_rng(0).normal(size=(12, 4001)), np.arange(12))
