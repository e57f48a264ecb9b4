from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import krl_dynamics as krl
from krl_dynamics.storage import container, table

FIXTURES = Path(__file__).parent / "fixtures"
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RANDOM.uniform(size=40), "rig": np.resize([1, 2], 40), "kind": np.resize([*"abc"], 40)})
Y = FRAME.rig * FRAME.x + np.sin(6 * FRAME.x) + (FRAME.kind == "b")
NEW = pd.DataFrame({"x": [0.25, 3.0], "rig": [2, 1], "kind": ["b", "z"]})
SMALL = {"hidden": (3,), "bins": 3, "epochs": 10, "shrink": False}  # Without shrinking, every part is kept.


def regressor():
    return krl.KRLRegressor("k*x", {"k": krl.Parameter(1, min=-9, per="rig", unit="N/m")}, **SMALL).fit(FRAME, Y)


def classifier():
    return krl.KRLClassifier({"low": "k*x"}, {"k": 1}, **SMALL).fit(
        FRAME, np.array(["low", "mid", "high"])[np.digitize(Y, [0.8, 1.5])]
    )


def again(model, folder):
    krl.save(model, folder / "model.krl")
    return krl.load(folder / "model.krl")


def test_a_regressor_comes_back_whole(tmp_path):
    model = regressor()
    loaded = again(model, tmp_path)
    for method in ("predict", "predict_physics", "predict_interval", "outside"):
        assert np.array_equal(getattr(loaded, method)(NEW), getattr(model, method)(NEW))
    assert (loaded.parameters_, loaded.notes_) == (model.parameters_, model.notes_)
    assert np.array_equal(clone(loaded).fit(FRAME, Y).predict(NEW), model.predict(NEW))


def test_a_classifier_comes_back_whole(tmp_path):
    model = classifier()
    loaded = again(model, tmp_path)
    assert np.array_equal(loaded.predict_proba(NEW), model.predict_proba(NEW))
    assert loaded.predict(FRAME).tolist() == model.predict(FRAME).tolist()


@pytest.mark.parametrize("knowledge", [None, ["x0", "2"]])
def test_a_model_of_an_array_with_two_outputs_comes_back(tmp_path, knowledge):
    x = FRAME[["x"]].to_numpy()
    model = krl.KRLRegressor(knowledge, epochs=3).fit(x, np.c_[Y, x**2])
    assert np.array_equal(again(model, tmp_path).predict(x), model.predict(x))


def test_the_first_version_of_each_kind_still_opens():
    model = krl.load(FIXTURES / "table-regressor-v1.krl")
    assert model.predict(NEW) == pytest.approx([1.60690601, 2.71549825])
    assert model.predict_interval(NEW)[1] == pytest.approx([2.35700617, 15.7371485])
    assert krl.load(FIXTURES / "table-classifier-v1.krl").predict_proba(NEW)[0] == pytest.approx(
        [0.793638306, 0.0940838203, 0.112277873]
    )


@pytest.mark.parametrize("knowledge", [lambda x: x, torch.nn.Linear(1, 1), LinearRegression().fit([[0], [1]], [0, 1])])
def test_knowledge_that_is_code_is_refused(tmp_path, knowledge):
    model = krl.KRLRegressor(knowledge, residual="none").fit([[0.0], [1.0]], [0, 1])
    with pytest.raises(krl.KRLError, match=f"is a {type(knowledge).__name__}: loading it would have to run code"):
        krl.save(model, tmp_path / "model.krl")
    assert not list(tmp_path.iterdir())


def test_an_unfitted_model_is_refused(tmp_path):
    with pytest.raises(krl.KRLError, match="not fitted"):
        krl.save(krl.KRLRegressor("x"), tmp_path / "model.krl")


@pytest.mark.parametrize(
    "change",
    [
        {"hidden": [4096] * 16},
        {"kernels": 10**9},
        {"formulas": ["__import__('os')"]},
        {"features": ["other"]},
        {"groups": {}},
    ],
)
def test_a_description_that_does_not_match_the_arrays_is_refused(tmp_path, change):
    contents = table.pack(krl.load(FIXTURES / "table-regressor-v1.krl"))
    (tmp_path / "bad.krl").write_bytes(
        container.encode("table", container.Contents(contents.description | change, contents.arrays))
    )
    with pytest.raises(krl.KRLError, match="not a valid model"):
        krl.load(tmp_path / "bad.krl")
