"""Routes as arrays: checked on the way in, found by search, and compared."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.base.jit import jit
from krl_dynamics.routing.graph import Links, RoadGraph, is_sequence, items_and_rows, positions, starts
from krl_dynamics.routing.search import Costs, Tree, begin, first_edge

FOLDS = 10


class Routes(NamedTuple):
    """Several routes, joined."""

    edges: np.ndarray  # positions in the graph
    start: np.ndarray  # (routes + 1,) where each route starts in `edges`

    def lists(self) -> list[list[int]]:
        """Each route's edges."""
        return [self.edges[low:high].tolist() for low, high in pairwise(self.start)]

    def ends(self, graph: RoadGraph) -> tuple[np.ndarray, np.ndarray]:
        """Each route's origin and destination. No route may be empty."""
        return graph.tail[self.edges[self.start[:-1]]], graph.head[self.edges[self.start[1:] - 1]]


def check_routes(graph: RoadGraph, given: Any) -> Routes:
    """The user's routes, each a sequence of edge labels in which every edge starts where the one before it ends."""
    routes, rows = items_and_rows(given, "routes")
    if bad := [row for row, route in zip(rows, routes, strict=True) if not is_sequence(route)]:
        raise DataError(f"The routes in rows {listing(bad)} are not lists. Give each as a list of the edges' labels.")
    routes = [items_and_rows(route, "a route")[0] for route in routes]
    if bad := [row for row, route in zip(rows, routes, strict=True) if not route]:
        raise DataError(f"The routes in rows {listing(bad)} are empty. Give each at least one edge, or leave it out.")
    labels = list(chain.from_iterable(routes))
    edges, start = positions(graph.edge_position, labels), starts([len(route) for route in routes])
    owner = np.repeat(np.arange(len(routes)), np.diff(start))
    if len(unknown := np.flatnonzero(edges < 0)):
        raise DataError(
            f"The routes in rows {listing(rows[i] for i in np.unique(owner[unknown]))} name edges that the graph does "
            f"not have: the first is {labels[unknown[0]]!r}, and labels look like {graph.labels[0]!r}. A route lists "
            "the labels of its edges, not its nodes."
        )
    if len(gaps := np.flatnonzero((graph.head[edges[:-1]] != graph.tail[edges[1:]]) & (owner[:-1] == owner[1:]))):
        before, after = edges[gaps[0]], edges[gaps[0] + 1]
        raise DataError(
            f"The routes in rows {listing(rows[i] for i in np.unique(owner[gaps]))} are broken: in the first, edge "
            f"{graph.labels[before]!r} ends at node {graph.nodes[graph.head[before]]!r}, and the next edge, "
            f"{graph.labels[after]!r}, starts at {graph.nodes[graph.tail[after]]!r}. Add the missing edges, or leave "
            "those routes out. A two-way road needs an edge for each direction."
        )
    return Routes(edges, start)


def routes_through(graph: RoadGraph, given: Any) -> list[list[int]]:
    """The edges along each sequence of nodes; of parallel edges, the cheapest."""
    paths, rows = items_and_rows(given, "the paths")
    tail, head = graph.tail.tolist(), graph.head.tolist()
    between = {(tail[edge], head[edge]): edge for edge in np.argsort(graph.cost, kind="stable")[::-1].tolist()}
    routes, broken = [], {}
    for row, path in zip(rows, paths, strict=True):
        nodes = items_and_rows(path, f"the nodes of the path in row {row}")[0]
        routes.append([between.get(step, -1) for step in pairwise(positions(graph.node_position, nodes).tolist())])
        if -1 in routes[-1]:
            broken[row] = nodes[routes[-1].index(-1) :]
    if broken:
        first = next(iter(broken.values()))
        raise DataError(
            f"The paths in rows {listing(broken)} are broken: in the first, no edge leads from node {first[0]!r} to "
            f"{first[1]!r}. Add the missing nodes or edges, or leave those paths out."
        )
    return routes


def cheapest(
    links: Links, costs: Costs, when: np.ndarray, origins: np.ndarray, destinations: np.ndarray
) -> list[list[int]]:
    """The cheapest route of each trip, empty where there is none. `when` has shape (trips, terms)."""
    order = np.lexsort((*when.T, destinations))  # Trips to one place at one time share a search.
    start = np.zeros(len(order) + 1, dtype=np.int64)
    edges = _cheapest(links, costs, Tree.empty(links), when[order], origins[order], destinations[order], start)
    found = Routes(edges, start).lists()
    return [found[place] for place in np.argsort(order)]


@jit
def _cheapest(
    links: Links, costs: Costs, tree: Tree, when: np.ndarray, origins: np.ndarray, goals: np.ndarray, start: np.ndarray
) -> np.ndarray:
    edges = [0 for _ in range(0)]
    for trip in range(len(origins)):
        if trip == 0 or goals[trip] != goals[trip - 1] or (when[trip] != when[trip - 1]).any():
            begin(links, tree, goals[trip])
        if origins[trip] != goals[trip]:
            edge = first_edge(links, costs, when[trip], tree, origins[trip], 0.0)
            while edge >= 0:
                edges.append(edge)
                edge = tree.following[edge]
        start[trip + 1] = len(edges)
    return np.array(edges)


def edge_f1(driven: Sequence[Iterable[Any]], predicted: Sequence[Iterable[Any]]) -> np.ndarray:
    """For each pair of routes, the F1 of their edge sets: 1 if they have the same edges, and 0 if they share none."""
    pairs = zip(map(set, driven), map(set, predicted), strict=True)
    return np.array([2 * len(a & b) / (len(a) + len(b)) if a or b else 1.0 for a, b in pairs])


def fold_losses(f1: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Routes' F1 as `residual.selection` takes losses, with 1 − F1 as the error. Equal `units` share a fold."""
    return np.square(np.bincount(units % FOLDS, 1 - f1) / np.bincount(units % FOLDS))
