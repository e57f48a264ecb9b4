import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import krl_dynamics as krl

FRAME = pd.DataFrame(np.random.default_rng(0).uniform(size=(60, 2)), columns=["t", "z"])
Y = 2 * FRAME.t + np.sin(5 * FRAME.z)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [krl.KRLRegressor, krl.KRLClassifier])
def test_the_estimator_checks_pass(kind):
    estimator_checks.check_estimator(kind(residual="network", hidden=(16,), epochs=12))  # Small, for speed.
    estimator_checks.check_sample_weight_equivalence_on_dense_data(kind.__name__, kind())


def test_a_grid_search_over_a_pipeline_prefers_the_residual():
    pipeline = make_pipeline(SimpleImputer().set_output(transform="pandas"), krl.KRLRegressor("a*t", {"a": 1}))
    search = GridSearchCV(pipeline, {"krlregressor__residual": ["none", "kernel"]}, cv=2).fit(FRAME, Y)
    assert search.best_params_ == {"krlregressor__residual": "kernel"} and search.best_score_ > 0.99


def test_fitted_knowledge_stays_fitted_under_cross_validation():
    line = LinearRegression().fit(FRAME, Y)
    scores = cross_val_score(krl.KRLRegressor(line, residual="none"), FRAME, Y, cv=2)
    assert scores == pytest.approx([line.score(FRAME[:30], Y[:30]), line.score(FRAME[30:], Y[30:])])


def test_columns_are_found_by_name_and_a_pickle_predicts_alike():
    state = torch.get_rng_state(), np.random.get_state()[2]  # noqa: NPY002
    model = krl.KRLRegressor("a*t", {"a": 1}, epochs=5).fit(FRAME, Y)
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == np.random.get_state()[2]  # noqa: NPY002
    for rows in (FRAME[["z", "t"]].assign(other="text"), FRAME.to_numpy(), torch.tensor(FRAME.to_numpy()), dict(FRAME)):
        assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(FRAME))
