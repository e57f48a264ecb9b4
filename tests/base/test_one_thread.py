"""Small work runs on one thread of each library, and the user's settings survive it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import krl_dynamics as krl
from krl_dynamics.base.threads import one_thread


def counts():
    return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")}


@pytest.fixture(autouse=True)
def three_threads():
    assert krl.KRLRegressor and krl.KRLRouter  # Their imports load further libraries.
    before = torch.get_num_threads()
    with threadpool_limits(3, "blas"):
        torch.set_num_threads(3)
        yield
        after = counts()
    torch.set_num_threads(before)
    assert after == {3}


def test_the_limit_nests_and_ends_with_an_error():
    with pytest.raises(KeyError), one_thread():
        with one_thread():
            assert counts() == {1}
        assert counts() == {1}
        raise KeyError


def test_calls_that_overlap_in_two_threads_leave_the_settings_as_they_were():
    entered, first_left = threading.Event(), threading.Event()

    def second():
        with one_thread():
            entered.set()
            first_left.wait()
            inside = torch.get_num_threads()
        return inside, counts()

    with ThreadPoolExecutor(1) as pool:
        with one_thread():
            result = pool.submit(second)
            entered.wait()
        first_left.set()
        assert result.result() == (1, {3})


def test_every_method_of_a_table_model_runs_on_one_thread():
    seen = set()

    def knowledge(rows):
        seen.update(counts())
        return rows[:, 0]

    x = np.linspace(0, 1, 30)[:, None]
    model = krl.KRLRegressor(knowledge, residual="none").fit(x, x[:, 0] ** 2)
    for method in (model.predict, model.predict_physics, model.predict_residual, model.predict_interval):
        method(x)
    assert seen == {1}


def test_a_router_and_a_small_network_train_on_one_thread():
    seen = set()
    edges = pd.DataFrame({"u": "west", "v": "east", "length": [900, 1200]})
    krl.KRLRouter(edges).fit([[1]] * 10, watch=lambda *_: seen.update(counts()) or True)
    network, x = krl.Network(1, 1), torch.ones(4, 1, dtype=torch.float64)
    krl.train(
        network, lambda rows: network(x[rows]).mean(), np.arange(4), epochs=1, watch=lambda *_: seen.update(counts())
    )
    assert seen == {1}
