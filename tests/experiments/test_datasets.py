import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import sympy

from experiments.datasets import files, oscillators, routes, tables, trajectories
from krl_dynamics import KRLError, Run


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """The one file on a server on loopback, which stands in for every origin."""
    served = tmp_path / "served" / "owner" / "name" / "abc" / "a folder" / "log.csv"
    served.parent.mkdir(parents=True)
    served.write_bytes(b"1,2\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    entry = {"repository": "owner/name", "commit": "abc", "path": "a folder/log.csv"}
    monkeypatch.setitem(files.ORIGINS, "rig/log.csv", entry | {"sha256": hashlib.sha256(b"1,2\n").hexdigest()})
    monkeypatch.setattr(files, "HOST", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(files.pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("KRL_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served
    server.shutdown()
    server.server_close()


def test_a_missing_file_is_downloaded_once_and_the_users_own_copy_comes_first(origin, tmp_path):
    assert files.fetch("rig/log.csv").read_bytes() == b"1,2\n"
    origin.unlink()
    assert files.fetch("rig/log.csv") == tmp_path / "cache" / "rig" / "log.csv"
    (tmp_path / "own" / "rig").mkdir(parents=True)
    (tmp_path / "own" / "rig" / "log.csv").touch()
    assert files.fetch("rig/log.csv") == tmp_path / "own" / "rig" / "log.csv"


def test_a_changed_or_vanished_origin_is_reported_and_nothing_is_kept(origin, tmp_path):
    origin.write_bytes(b"1,3\n")
    with pytest.raises(KRLError, match="does not have the pinned hash"):
        files.fetch("rig/log.csv")
    origin.unlink()
    with pytest.raises(KRLError, match=r"Cannot download .*KRL_DATA"):
        files.fetch("rig/log.csv")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_competition_data_is_not_downloaded(origin):
    with pytest.raises(KRLError, match=r"competition data.*kaggle\.com"):
        tables.loan()


def test_a_score_hides_the_outputs_after_the_warm_up_and_pools_the_rest():
    runs = [Run(range(4), {"q": [9, 9, 1, 1], "u": 5}), Run(range(3), {"q": [9, 9, 5], "u": 5})]
    benchmark = trajectories.Benchmark([], {"test": runs}, ("q",), 2)
    assert benchmark.score(lambda run: {"q": np.nan_to_num(run["q"]) + run["u"] - 5}) == {"test": 3.0}


@pytest.mark.parametrize(
    ("make", "rates", "error"),
    [(oscillators.pend, oscillators.pend_rates, 0.189), (oscillators.spring, oscillators.spring_rates, 0.2)],
)
def test_the_exact_field_scores_the_noise_that_it_is_fed(make, rates, error):
    x, y = make().split(0)[2:]
    # Spring: both rates are twice a noisy state. The tolerance is three standard errors.
    assert np.sqrt(np.mean((rates(x.to_numpy()) - y) ** 2)) == pytest.approx(error, rel=0.055)


@pytest.mark.parametrize(
    ("load", "train", "tests"),
    [
        (trajectories.encoder_pendulum, 7000, [7000]),
        (trajectories.silverbox, 65062, [21688, 40475, 32000]),
        (trajectories.emps, 24841, [24841]),
        (trajectories.cascaded_tanks, 1024, [1024]),
        (partial(trajectories.multiarm_pendulum, 1), 36668, [18333]),
        (partial(trajectories.multiarm_pendulum, 2), 69342, [10659]),
    ],
)
def test_trajectories_are_split_as_published(data, load, train, tests):
    benchmark = load()
    assert sum(map(len, benchmark.train)) == train
    assert [sum(map(len, runs)) for runs in benchmark.tests.values()] == tests


def test_single_logs_and_published_parameters_have_their_values(data):
    assert trajectories.multiarm_parameters(1)["g"] == pytest.approx(9.81, abs=1e-3)
    assert trajectories.multiarm_parameters(2)["L1"] == pytest.approx(0.1727, abs=1e-4)
    assert trajectories.dfki_pendulum("ilqr")["u"][1] == pytest.approx(1.14725, abs=1e-5)
    assert trajectories.schmidt_lipson("spring")["q"][0] == -102


def test_tables_have_their_rows_and_share_none_between_training_and_test(data):
    weather, radi, loan, masses = tables.weather(), tables.radi(), tables.loan(), tables.nuclear_masses()
    assert (len(weather.y), len(loan.y), loan.y.mean(), len(masses.y)) == (189, 4074, 0.5, 2457)
    assert masses.y[(masses.x["N"] == 30) & (masses.x["Z"] == 26)] == pytest.approx(492.26, abs=0.01)  # Iron-56.
    early, _, late, _ = radi.split(0)
    assert early["days"].min() == 12 and early["days"].max() <= late["days"].min()
    for table in (weather, radi, loan, masses):
        assert all(sorted([*train, *test]) == list(range(len(table.y))) for train, test in table.splits)


@pytest.mark.parametrize("name", tables.NIST)
def test_certified_values_fit_nists_data(data, name):
    problem = tables.nist(name)
    formula = sympy.lambdify("x", sympy.sympify(problem.formula.replace("arctan", "atan")).subs(problem.values))
    header = files.fetch(f"nist/{name}.dat").read_text()
    certified = float(header.split("Residual Sum of Squares:")[1].split()[0])
    assert np.sum((formula(problem.x["x"].to_numpy()) - problem.y) ** 2) == pytest.approx(certified, rel=1e-8)


def test_road_graphs_have_their_size_and_test_routes_have_new_ends(data):
    city = routes.shanghai()
    assert (len(city.nodes), len(city.edges), len(city.train) + len(city.test)) == (320, 714, 24468)
    seen, new = (set(zip(*city.ends(part), strict=True)) for part in (city.train, city.test))
    assert len(new) == 1948 and not seen & new and "cnt" not in city.edges
    edges, nodes, trips = routes.porto()
    assert (len(edges), len(trips)) == (11109, 1500) and set(edges["u"]) <= set(nodes.index)
    assert trips["points"][0][0].tolist() == [-8.618643, 41.141412]
