"""A table's model file holds summaries, and nothing of a column that the model does not use."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import krl_dynamics as krl
from krl_dynamics.residual.encoding import Encoder
from krl_dynamics.storage import table
from krl_dynamics.storage.models import model_bytes
from krl_dynamics.tabular.residual.clusters import LEAST_MEMBERS, clusters, inducing_points


def people(count):
    random = np.random.default_rng(count)
    rows = pd.DataFrame({"dose": random.uniform(1, 9, count), "mass": random.uniform(50, 90, count)})
    rows = rows.assign(name=[f"Person {i}" for i in range(count)], phone=random.integers(10**9, 10**10, count))
    rows = rows.assign(doctor=np.resize(["Dr Ash", "Dr Oak", "Dr Elm"], count), nurse="Sam Birch")
    rows = rows.assign(ward=[*np.resize(["north", "south"], count - 1), "Kim's room"])
    ripple = np.sin(rows.dose) * rows.mass / 70 + (rows.ward == "north")
    return rows, 2 * rows.dose + ripple + 0.05 * random.normal(size=count)


@pytest.mark.parametrize("count", [16, 90])
def test_a_model_with_a_residual_holds_no_row_and_no_needless_label(count):
    rows, y = people(count)
    model = krl.KRLRegressor("k*dose", {"k": 1}, epochs=20).fit(rows, y)
    data, contents = model_bytes(model), table.pack(model)
    assert model.residual_kept_ and b"north" in data
    assert not [word for word in (b"Person", b"Dr ", b"Birch", b"Kim") if word in data]
    assert np.array_equal(model.predict(rows[["dose", "mass", "ward"]]), model.predict(rows))
    numbers = rows[["dose", "mass"]].to_numpy()
    standardised = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    places = [array[:, :2] for name, array in contents.arrays.items() if name.endswith(("points", "centres"))]
    assert len(places) > 1 and cdist(np.vstack(places), standardised).min() > 1e-4


@pytest.mark.parametrize("kind", [krl.KRLRegressor, krl.KRLClassifier])
def test_the_file_of_a_formula_does_not_grow_with_the_rows(kind):
    sizes = []
    for count in (300, 3000):
        rows, y = people(count)
        model = kind("k*(dose - 5)", {"k": 1}, residual="none").fit(rows, y if kind is krl.KRLRegressor else y > 10)
        sizes.append(len(model_bytes(model)))
        assert model.fitted_.region.columns == ["dose"]
    assert sizes[1] < 1.1 * sizes[0]


def test_a_residual_that_is_not_kept_leaves_nothing_of_its_columns():
    rows, _ = people(40)
    model = krl.KRLRegressor("2*dose").fit(rows, 2 * rows.dose)
    encoders = table.pack(model).description["encoders"]
    assert not model.residual_kept_ and [c["name"] for encoder in encoders for c in encoder["columns"]] == ["dose"]


@pytest.mark.parametrize("shape", [(11, 1), (200, 3), (60, 40)])
def test_clusters_have_several_members_and_inducing_points_lie_as_the_rows_do(shape):
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(0, 0.5, shape)).add_prefix("x")
    encoder = Encoder.fit(frame)
    cells = encoder.compact(frame)
    points = inducing_points(encoder, cells, 4000)
    assert np.bincount(clusters(cells)).min() >= LEAST_MEMBERS and not np.isin(points, cells).any()
    # The clusters' variances are unbiased, so the points' may exceed the rows' by a quarter.
    assert points.mean(axis=0) == pytest.approx(0, abs=0.06) and points.var(axis=0) == pytest.approx(1.125, abs=0.2)
