import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

from krl_dynamics import KRLError, Run
from krl_dynamics.base.arrays import to_numpy


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        torch.tensor([[1], [torch.nan], [3]], dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_any_container_becomes_float64_with_nan_for_missing(values):
    run = Run([0, 1, 2], {"q": values})
    assert run["q"].dtype == np.float64
    assert_array_equal(run["q"], [1, np.nan, 3])


def test_a_run_keeps_its_own_copy_and_slices_into_a_run():
    t, q = 1.7e9 + np.arange(4.0), np.arange(4.0)
    run = Run(t, {"q": q, "u": 2}, "swing", {"q": "rad"}, ["A note."])
    t[:], q[:] = 0, 9
    part = run[1:3]
    assert (len(part), part.name, part.units, part.notes) == (2, "swing", {"q": "rad"}, ("A note.",))
    assert_array_equal([part.t - 1.7e9, part["q"], part["u"]], [[1, 2], [1, 2], [2, 2]])
    assert "q" in run and "p" not in run


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Run([], {"q": []}), "no samples"),
        (lambda: Run([0, 1, 0.5], {"q": 0}), "sample 2 at 0.5 follows 1.0"),
        (lambda: Run([0, np.nan], {"q": 0}), "time of sample 1"),
        (lambda: Run([0, 1], {}), "at least one named channel"),
        (lambda: Run([0, 1], {0: [1, 2]}), "name must be text"),
        (lambda: Run([0, 1], {"q": [1, 2, 3]}), "3 values for 2 times"),
        (lambda: Run([0, 1], {"q": np.eye(2)}), "Give one column"),
        (lambda: Run([0, 1], {"q": [0, np.inf]}), "infinite at sample 1"),
        (lambda: Run([0, 1], {"q": ["a", "b"]}), "real numbers .* channel 'q'"),
        (lambda: Run([0, 1], {"q": 0}, units={"p": "m"}), "no such channel"),
        (lambda: Run([0, 1], {"angle": 0})["angel"], "Did you mean 'angle'"),
        (lambda: Run([0, 1], {"q": 0})[0], "slice of samples"),
        (lambda: to_numpy([1j], "x"), "complex"),
        (lambda: to_numpy([[1], [1, 2]], "x"), "equal length"),
        (lambda: to_numpy(pd.date_range("2024", periods=2), "x"), "dates"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(KRLError, match=message):
        act()


def test_a_known_start_is_checked_and_stays_with_the_first_sample():
    run = Run([0, 1, 1, 2], {"B": [0, 1, 1.1, 2]}, start={"A": 10})
    assert run[:2].start == {"A": 10.0} and run[1:].start == {}
    for start in ({"A": np.nan}, {"A": [1, 2]}, [10]):
        with pytest.raises(KRLError, match="start"):
            Run([0, 1], {"B": [0, 1]}, start=start)
