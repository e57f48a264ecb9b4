import datetime
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import krl_dynamics as krl
from krl_dynamics.storage import container

FIXTURE = Path(__file__).with_name("fixtures") / "router-v1.krl"
NAMES = st.integers() | st.text(max_size=4) | st.tuples(st.integers(0, 9), st.text(max_size=2))


def test_a_file_of_version_one_still_opens():
    # Two parallel roads from home: drivers took the longer one from 07:00 to 10:00.
    router = krl.load(FIXTURE)
    routes = router.predict(["home"] * 2, [(1, 2)] * 2, ["08:30", "14:00"])
    assert routes == [["tunnel", 7], ["bridge", 7]]
    assert router.match([[(0, 0), (200, 190), (400, 0), (700, 0)]]).routes == [["tunnel", 7]]


def test_a_loaded_router_scores_saves_and_refits_alike(tmp_path):
    router = krl.load(FIXTURE)
    krl.save(router, tmp_path / "again.krl")
    again = krl.load(tmp_path / "again.krl")
    trip = ["home"], [(1, 2)], [9.5]
    np.testing.assert_array_equal(again.predict_scores(*trip).toarray(), router.predict_scores(*trip).toarray())
    pd.testing.assert_frame_equal(again.graph_.features, pd.DataFrame({"toll": [0, np.nan, 2], "kind": list("aba")}))
    assert again.fit([["tunnel"]] * 20).predict(*trip) == [["tunnel", 7]]


@settings(max_examples=20)
@given(nodes=st.lists(NAMES, min_size=2, max_size=5, unique=True))
def test_names_come_back_as_they_were(tmp_path_factory, nodes):
    roads, path = nx.MultiDiGraph(), tmp_path_factory.mktemp("names") / "m.krl"
    nx.add_path(roads, nodes)
    krl.save(krl.KRLRouter(roads, cost=None, residual="none").fit([]), path)
    assert krl.load(path).predict(nodes[:1], nodes[-1:]) == [list(roads.edges)]


def test_what_cannot_be_stored_is_refused_with_the_reason(tmp_path):
    router = krl.KRLRouter(pd.DataFrame({"u": [datetime.date.min], "v": [1], "length": 1}), residual="none")
    with pytest.raises(krl.KRLError, match="not fitted"):
        krl.save(router, tmp_path / "m.krl")
    with pytest.raises(krl.KRLError, match="named by a date"):
        krl.save(router.fit([]), tmp_path / "m.krl")


def test_no_spoiled_array_or_field_reaches_compiled_code(tmp_path):
    _, good = container.read(FIXTURE)
    spoiled = [
        container.Contents(good.description, {**good.arrays, name: change(array)})
        for name, array in good.arrays.items()
        for change in (lambda a: a[:-1], lambda a: a - 9 - 10**18 if a.dtype == int else a * np.nan)
        if name != "feature.0"  # A feature may be empty.
    ]
    spoiled += [container.Contents({**good.description, key: [{}]}, good.arrays) for key in ("labels", "nodes", "unit")]
    for contents in spoiled:
        (tmp_path / "m.krl").write_bytes(container.encode("router", contents))
        with pytest.raises(krl.KRLError, match="not a valid model"):
            krl.load(tmp_path / "m.krl")
