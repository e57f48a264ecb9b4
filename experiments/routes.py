"""Route prediction against Dijkstra, in Shanghai and in Porto."""

import warnings
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np

from experiments.datasets.routes import Routes, porto
from krl_dynamics import KRLRouter

CENTRE = (-8.611, 41.149)  # Porto's: longitude and latitude.
PAPER_INTERSECTIONS = 69
LEAST_EDGES = 3  # A shorter stretch leaves nothing to choose.
FOLDS = 5


@dataclass(frozen=True, eq=False)
class TimedRoutes(Routes):
    """Routes with their departures [Unix s]."""

    train_departures: np.ndarray
    test_departures: np.ndarray


@cache
def _matched() -> tuple[Routes, np.ndarray]:
    edges, nodes, trips = porto()
    with warnings.catch_warnings(action="ignore"):  # That some trips leave the city is known.
        matches = KRLRouter(edges, nodes=nodes).match(trips["points"])
    return Routes(edges, nodes, matches.routes, []), trips["departure"].to_numpy()[matches.trips]


def porto_area(fold: int, intersections: int | None = PAPER_INTERSECTIONS) -> TimedRoutes:
    """The intersections nearest to Porto's centre, or all of them, with each matched trip's longest stretch there.

    The trips are dealt at random into five folds. `fold` is the test, and the other four are the training set.
    """
    city, departures = _matched()
    plane = (city.nodes[["x", "y"]] - CENTRE) * (np.cos(np.radians(CENTRE[1])), 1)
    nodes = city.nodes.loc[(plane**2).sum(axis=1).sort_values(kind="stable").index[:intersections]]
    inside = city.edges["u"].isin(nodes.index) & city.edges["v"].isin(nodes.index)
    labels = set(inside.index[inside])
    stretches = [
        max((list(run) for within, run in groupby(route, labels.__contains__) if within), key=len, default=[])
        for route in city.train
    ]
    kept = np.flatnonzero([len(stretch) >= LEAST_EDGES for stretch in stretches])
    held = np.random.default_rng(0).permutation(len(kept)) % FOLDS == fold
    train, test = kept[~held], kept[held]
    return TimedRoutes(
        city.edges[inside],
        nodes,
        [stretches[trip] for trip in train],
        [stretches[trip] for trip in test],
        departures[train],
        departures[test],
    )
