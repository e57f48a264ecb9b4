import tomllib

import numpy as np
import pandas as pd
import pytest

import krl_dynamics as krl


def decay(seed=0, rows=200):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame({"t": generator.uniform(0, 10, rows), "air temp": generator.uniform(10, 30, rows)})
    return X, 5 * np.exp(-0.3 * X["t"]) + generator.normal(0, 0.05, rows)


def fitted(X, y, residual="none"):
    return krl.KRLRegressor("a*exp(-k*t)", {"a": 4, "k": 0.2}, residual=residual).fit(X, y)


def test_a_missing_square_is_found_and_the_toml_rebuilds_the_estimator():
    X, y = decay()
    y = y + 0.002 * X["air temp"] ** 2
    explanation = krl.explain(fitted(X, y, "kernel"), X, y)
    (term,) = explanation.terms
    assert (term.name, term.coefficient) == ("square of air temp", pytest.approx(0.002, abs=4 * term.stderr))
    assert explanation.adequate
    # The RMSE of 50 held-out rows has a relative standard deviation of 1/√100.
    assert explanation.scores["written"]["y"] == pytest.approx(0.05, rel=4 / 100**0.5)
    again = krl.KRLRegressor(**tomllib.loads(explanation.to_toml()), residual="none").fit(X, y)
    assert again.predict(X) == pytest.approx(explanation.model.predict(X), abs=1e-6)
    assert r"\text{air temp}^{2}" in explanation.to_latex()
    with pytest.raises(krl.KRLError, match="has no System"):
        _ = explanation.system


@pytest.mark.parametrize("seed", range(4))
def test_a_complete_formula_gets_no_term(seed):
    X, y = decay(seed)
    assert krl.explain(fitted(X, y), X.assign(other=1), y).terms == ()


def test_a_bump_has_no_short_formula_until_the_user_names_it():
    X, y = decay(rows=400)
    y = y + np.exp(-((X["air temp"] - 17) ** 2))
    model = fitted(X, y, "kernel")
    assert krl.explain(model, X, y).verdict.startswith("No short formula fits")
    (term,) = krl.explain(model, X, y, terms=["exp(-(`air temp` - 17)**2)"]).terms
    assert term.coefficient == pytest.approx(1, abs=4 * term.stderr)


def test_groups_arrays_and_several_outputs():
    generator = np.random.default_rng(0)
    X = np.column_stack([generator.uniform(-2, 2, 200), generator.integers(3, size=200)])
    y = np.column_stack([(1 + X[:, 1]) * X[:, 0], 2 * X[:, 0] + 0.3 * X[:, 0] ** 3]) + generator.normal(
        0, 0.05, (200, 2)
    )
    model = krl.KRLRegressor(["a*x0", "b*x0"], {"a": {"value": 1, "per": "x1"}, "b": 1}, residual="none").fit(X, y)
    explanation = krl.explain(model, X, y)
    (term,) = explanation.terms
    assert (term.name, term.coefficient) == ("cube of x0 in 1", pytest.approx(0.3, abs=4 * term.stderr))
    assert np.std(explanation.model.predict(X) - y) == pytest.approx(0.05, rel=4 / (2 * y.size) ** 0.5)


def test_a_logit_gets_its_missing_column():
    X, _ = decay(rows=600)
    logit = X["t"] - 5 + 0.4 * (X["air temp"] - 20)
    y = np.where(np.random.default_rng(1).logistic(size=600) < logit, "on", "off")
    explanation = krl.explain(krl.KRLClassifier("a + b*t", {"a": 0, "b": 1}, residual="none").fit(X, y), X, y)
    assert ["air temp" in term.formula for term in explanation.terms] == [True]
    assert explanation.scores["written"]["class"] < explanation.scores["formula"]["class"]
    # A likelihood-ratio test cannot prefer the true logit: a power of the column does about as well as the column.
    found, true = (
        np.logaddexp(0, np.where(y == "on", -z, z)).sum() for z in (explanation.model.decision_function(X), logit)
    )
    assert 2 * (found - true) < 4**2


def test_bad_requests_are_refused():
    X, y = decay()
    model = fitted(X, y)
    cases = {
        "does not keep its training rows": (model,),
        "is not fitted": (krl.KRLRegressor("t"), X, y),
        "this knowledge is code": (krl.KRLRegressor(lambda X: X["t"], residual="none").fit(X, y), X, y),
        "needs the column 't'": (model, X[["air temp"]], y),
        "y has the shape": (model, X, y[:5]),
        "target is empty or unknown": (model, X, y.where(y > 1)),
        "finding and testing terms needs 12": (model, X[:8], y[:8]),
    }
    for message, arguments in cases.items():
        with pytest.raises(krl.KRLError, match=message):
            krl.explain(*arguments)
