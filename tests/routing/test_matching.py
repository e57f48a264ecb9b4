import numpy as np
import pandas as pd
import pytest

from krl_dynamics import KRLError, KRLRouter
from krl_dynamics.routing.shapes import read_line
from krl_dynamics.routing.trips import check_routes, edge_f1


def drive(city, route, every, noise=0.0, seed=0):
    """Points about `every` metres apart along a route."""
    corners = city.nodes.loc[[city.edges["u"][route[0]], *city.edges["v"][route]]].to_numpy()
    along = np.r_[0, np.cumsum(city.edges["length"][route])]
    at = np.linspace(0, along[-1], int(along[-1] // every) + 2)
    points = np.column_stack([np.interp(at, along, axis) for axis in corners.T])
    return points + np.random.default_rng(seed).normal(size=points.shape) * noise


@pytest.mark.parametrize(("every", "noise", "least"), [(40, 0, 1.0), (5, 10, 0.97), (40, 10, 0.97), (130, 10, 0.9)])
def test_simulated_trips_come_back_as_their_routes(city, every, noise, least):
    router, routes = KRLRouter(city.edges, nodes=city.nodes), city.train[:40]
    matches = router.match([drive(city, route, every, noise, seed) for seed, route in enumerate(routes)])
    check_routes(router.graph(), matches.routes)
    assert edge_f1(routes, matches.routes).mean() >= least


@pytest.mark.parametrize("east", [-8.6, 179.995])
def test_longitude_and_latitude_match_as_metres_do(city, east):
    def degrees(points):
        found = np.asarray(points) / 111_195 / [np.cos(np.radians(60)), 1] + [east, 60]
        return np.c_[(found[:, 0] + 180) % 360 - 180, found[:, 1]]

    nodes = pd.DataFrame(degrees(city.nodes), columns=["Lon", "Lat"])
    trips = [degrees(drive(city, route, 40, 3)) for route in city.train[:10]]
    assert KRLRouter(city.edges, nodes=nodes).match(trips).routes == city.train[:10]


def test_a_spike_a_gap_and_a_long_wait_change_nothing(city):
    route = max(city.train, key=len)
    points = drive(city, route, 30)
    points[8], points[12] = points[-1], np.nan
    waiting = points[17] + np.random.default_rng(0).normal(size=(40, 2)) * 5
    assert KRLRouter(city.edges, nodes=city.nodes).match([np.insert(points, 17, waiting, axis=0)]).routes == [route]


def test_lines_tell_parallel_edges_apart_whichever_way_they_are_stored():
    lines = ["LINESTRING (0 0, 400 0)", "LINESTRING (400 0, 200 200, 0 0)", "LINESTRING (400 0, 700 0)"]
    edges = pd.DataFrame({"u": [0, 0, 1], "v": [1, 1, 2], "length": 1, "geometry": lines})
    router = KRLRouter(edges, nodes=pd.DataFrame({"x": [0, 400, 700], "y": 0}))
    trips = [[(5, 0), (100, 100), (300, 100), (690, 0)], "[[5, 0], [200, 5], [690, 0]]"]
    assert router.match(trips).routes == [[1, 2], [0, 2]]


def test_no_trip_is_dropped_or_cut_in_silence(city):
    route = max(city.train, key=len)
    good = drive(city, route, 40)
    trips = pd.Series([good[:1], good + 5000, np.r_[good, good + 5000], good[[0, 0, 0]]], index=list("abcd"))
    with pytest.warns(
        UserWarning, match=r"rows a: fewer than two.*rows b: no point is near.*rows d: no movement.*1 of"
    ):
        matches = KRLRouter(city.edges, nodes=city.nodes).match(trips)
    assert (matches.routes, matches.trips.tolist(), matches.coverage.tolist()) == ([route], [2], [0.5])
    assert list(matches.failures) == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("trips", "noise", "message"),
    [
        ([[(9000, 0), (9000, 50)]], 10, r"None of the 1 GPS trips.*\(longitude, latitude\)"),
        ([[(0, 0), (9, 9)], "home", [1, 2, 3]], 10, "rows 1, 2 are not lists of points"),
        ([], 0, "noise is the GPS error"),
    ],
)
def test_bad_trips_are_named(city, trips, noise, message):
    with pytest.raises(KRLError, match=message):
        KRLRouter(city.edges, nodes=city.nodes).match(trips, noise)


def test_matching_needs_coordinates(city):
    with pytest.raises(KRLError, match="where the edges lie"):
        KRLRouter(city.edges).match([[(0, 0), (1, 1)]])


class Line:
    coords = ((1, 2, 9), (3, 4, 9))


@pytest.mark.parametrize(
    "spelling",
    ["LINESTRING(1 2,3 4)", "linestring Z (1 2 9, 3 4 9)", "[[1,2],[3,4]]", "[(1, 2, 9), (3, 4, 9)]", Line()],
)
def test_lines_are_read_in_their_usual_spellings(spelling):
    assert read_line(spelling).tolist() == [[1, 2], [3, 4]]
