"""Road graphs and the trips made on them."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from experiments.datasets.files import fetch


@dataclass(frozen=True, eq=False)
class Routes:
    """A road graph with map-matched routes, each a list of the edges' index labels."""

    edges: pd.DataFrame  # From `u` to `v`, with `length` [m] and features.
    nodes: pd.DataFrame  # Longitude `x` and latitude `y`, indexed by node.
    train: list[list[int]]
    test: list[list[int]]

    def ends(self, routes: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the destination of each route."""
        firsts, lasts = [route[0] for route in routes], [route[-1] for route in routes]
        return self.edges["u"].loc[firsts].to_numpy(), self.edges["v"].loc[lasts].to_numpy()

    def sample(self, count: int, seed: int) -> list[list[int]]:
        """A small training set."""
        return [self.train[index] for index in np.random.default_rng(seed).permutation(len(self.train))[:count]]


def shanghai() -> Routes:
    """Taxi routes in Shanghai (Zhao and Liang, 2022). No test route has the ends of a training route."""
    edges = pd.read_csv(fetch("shanghai/edge.txt"), index_col="n_id", na_values=" ")
    edges = edges.drop(columns="cnt")  # It counts the routes that use the edge, test routes too.
    nodes = pd.read_csv(fetch("shanghai/node.txt"), index_col="osmid")
    routes = [[int(edge) for edge in path.split("_")] for path in pd.read_csv(fetch("shanghai/path.csv"))["path"]]
    pairs, pair = np.unique(np.column_stack(Routes(edges, nodes, [], []).ends(routes)), axis=0, return_inverse=True)
    held = np.isin(pair, np.random.default_rng(0).permutation(len(pairs))[:1948])
    train, test = ([routes[index] for index in np.flatnonzero(side)] for side in (~held, held))
    return Routes(edges, nodes, train, test)


def porto() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Porto's roads (© OpenStreetMap contributors) and 1,500 raw taxi trips (Moreira-Matias et al., 2013).

    Returns:
        Edges and nodes as in `Routes`, the edges with their `shape` as well-known text; and trips, each with its
        `departure` [Unix s] and its `points`, shape (fixes, 2): longitude and latitude every 15 s.
    """
    edges = pd.read_csv(fetch("porto/edges.csv")).rename(columns={"start_node": "u", "end_node": "v"})
    places = pd.read_csv(fetch("porto/nodes.csv"), index_col="osmid")["shape"]
    nodes = places.str.extract(r"\((?P<x>\S+) (?P<y>\S+)\)").astype(float)
    trips = pd.read_csv(fetch("porto/train_1500.csv"))
    points = [np.reshape(json.loads(line), (-1, 2)) for line in trips["POLYLINE"]]
    return edges, nodes, pd.DataFrame({"departure": trips["TIMESTAMP"], "points": points})
