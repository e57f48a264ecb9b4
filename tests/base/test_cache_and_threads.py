"""The cache of compiled code, and the thread pool."""

import os
import threading

import numpy as np
import pytest

from krl_dynamics.base import cache, threads
from krl_dynamics.base.jit import jit


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KRL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)


def test_an_entry_is_returned_only_if_it_is_whole_and_its_own(folder):
    cache.write("a", b"payload")
    whole = (folder / "a").read_bytes()
    assert cache.read("a") == b"payload" and os.listdir(folder) == ["a"]
    (folder / "b").write_bytes(whole)
    assert cache.read("b") is None
    for damaged in (b"", whole[:-1], whole[:-1] + b"!"):
        (folder / "a").write_bytes(damaged)
        assert cache.read("a") is None


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file in the folder's place")
    cache.write("a", b"payload")
    assert cache.read("a") is None


def ratio(a, b):
    return a / b


def test_a_numba_loop_is_cached_and_recompiled_after_damage(folder):
    def hits():
        function = jit(ratio)
        assert function(1.0, 0.0) == np.inf
        return sum(function._dispatcher.stats.cache_hits.values())

    assert (hits(), hits()) == (0, 1)
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert (hits(), hits()) == (0, 1)


@pytest.mark.usefixtures("three_cores")
@pytest.mark.parametrize("count", [0, 1, 2, 10])
@pytest.mark.parametrize("cancel", [None, lambda: None])
def test_the_shares_cover_the_range_in_order(count, cancel):
    shares = threads.spread(range, count, cancel=cancel)
    assert [i for share in shares for i in share] == list(range(count))
    assert len(shares) == max(1, min(count, 3))


@pytest.mark.usefixtures("three_cores")
def test_work_may_spread_work_of_its_own():
    def inner(first, last):
        return sum(threads.spread(lambda a, b: b - a, 5, cancel=lambda: None))

    assert threads.spread(inner, 3, cancel=lambda: None) == [5, 5, 5]


@pytest.mark.usefixtures("three_cores")
def test_a_failure_is_raised_only_after_the_other_shares_have_ended():
    failing, ended = threading.Event(), []

    def work(first, last):
        if first == 0:
            failing.set()
            raise KeyError("first share")
        failing.wait()
        ended.append(first)

    with pytest.raises(KeyError, match="first share"):
        threads.spread(work, 3)
    assert sorted(ended) == [1, 2]


def test_omp_num_threads_limits_the_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.cores() == 1
