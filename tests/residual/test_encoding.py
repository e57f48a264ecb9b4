import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from krl_dynamics import KRLError
from krl_dynamics.residual.encoding import Encoder, labels

FRAME = pd.DataFrame(
    {
        "x": [0.0, 1.0, 2.0, np.nan, 3.0, 8.0],
        "kind": ["a", "b", None, "a", "a", "b"],
        "day": pd.date_range("2020-01-01", periods=6),
        "same": 0.1,
    }
)


def test_bins_ramp_between_the_quantiles():
    encoder = Encoder.fit(pd.DataFrame({"x": [0.0, 1, 2, 6, 10]}), bins=2)
    ramps = encoder(pd.DataFrame({"x": [0.0, 1, 2, 4, 10]}))[:, encoder.kinds == "bin"]
    assert ramps == pytest.approx(np.array([[-1, -1], [0, -1], [1, -1], [1, -0.5], [1, 1]]))


def test_without_bins_numbers_are_standardised_and_empty_cells_flagged():
    x = FRAME["x"]
    expected = np.c_[((x - x.mean()) / x.std(ddof=0)).fillna(0), x.isna()]
    assert Encoder.fit(FRAME[["x", "same"]], bins=0)(FRAME) == pytest.approx(expected)


def test_an_unseen_category_sets_no_flag_and_an_empty_one_has_its_own():
    encoded = Encoder.fit(FRAME[["kind"]])(pd.DataFrame({"kind": ["a", "z", None]}))
    assert encoded.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]


def test_a_category_is_the_same_as_integer_float_or_text():
    assert {*labels(pd.Series([3])), *labels(pd.Series([3.0])), *labels(pd.Series(["3"]))} == {"3"}


@given(st.floats(min_value=8, max_value=1e300))
def test_inputs_keep_their_edge_value_beyond_the_training_range(far):
    encoder = Encoder.fit(FRAME)
    assert np.array_equal(encoder(FRAME.assign(x=far)), encoder(FRAME.assign(x=8.0)))


def test_an_encoder_survives_json():
    encoder = Encoder.fit(FRAME)
    assert np.array_equal(Encoder.from_dict(json.loads(json.dumps(encoder.to_dict())))(FRAME), encoder(FRAME))


def test_a_missing_column_and_text_among_numbers_are_named():
    encoder = Encoder.fit(FRAME)
    with pytest.raises(KRLError, match=r"needs the column 'kind'\. Did you mean 'kinds'"):
        encoder(FRAME.rename(columns={"kind": "kinds"}))
    with pytest.raises(KRLError, match="'x' must hold numbers, but has text such as 'ND' in rows 4"):
        encoder(FRAME.assign(x=[1, 2, 3, 4, "ND", 5]))
