"""`KRLRouter`: Dijkstra's shortest path, on costs that a learned residual corrects."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from krl_dynamics.base.errors import DataError, FitError, KRLError, check_choice, listing
from krl_dynamics.base.threads import one_thread
from krl_dynamics.base.workers import checked_jobs
from krl_dynamics.residual.network import check_hidden
from krl_dynamics.routing.choice import passages
from krl_dynamics.routing.departures import Clock
from krl_dynamics.routing.graph import RoadGraph, items_and_rows, starts
from krl_dynamics.routing.learning import learn
from krl_dynamics.routing.matching import Matches, match
from krl_dynamics.routing.search import Costs, Tree
from krl_dynamics.routing.sources import road_graph
from krl_dynamics.routing.trips import cheapest, check_routes, edge_f1, routes_through

RESIDUALS = ("auto", "network", "none")
LEAST_ROUTES = 5
LEAST_SCORE = 1e-4  # Smaller scores are left out of the sparse result.


class KRLRouter(BaseEstimator):
    """Predicts the route that a driver takes. A route is a list of edge labels.

    Args:
        edges: A DataFrame with a row for each edge and direction, whose index labels the edges; or a NetworkX graph,
            whose edges are labelled (u, v), or (u, v, key) in a multigraph.
        source, target: The columns or index levels with the nodes where an edge starts and ends.
        cost: What Dijkstra adds up, such as length or travel time. None withholds it: every edge starts out equal.
        features: Columns of numbers or categories that the residual may see.
        nodes: Coordinates `x` and `y`, indexed by node. They, or a `geometry` of the edges, show the residual the angle
            of each turn, and are needed to match GPS trips. A NetworkX graph brings its own.
        residual: "auto" keeps the residual if held-out routes support it, "network" always, and "none" is Dijkstra.
        hidden: The widths of the networks' hidden layers.
        n_jobs: How many of joblib's workers share the ensemble's five members.

    Attributes:
        residual_: "network" or "none", whichever was kept.
        held_out_f1_: The mean edge F1 of "dijkstra" and "hybrid" on the training routes that decided it.
        interrupted_: Whether Ctrl-C ended the training.
    """

    graph_: RoadGraph
    costs_: Costs
    clock_: Clock
    residual_: str
    held_out_f1_: dict[str, float]
    interrupted_: bool

    def __init__(
        self,
        edges: Any,
        source: Hashable = "u",
        target: Hashable = "v",
        cost: Hashable = "length",
        features: Sequence[Hashable] | None = None,
        *,
        nodes: pd.DataFrame | None = None,
        residual: str = "auto",
        hidden: Sequence[int] = (16,),
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.edges, self.source, self.target, self.cost, self.features = edges, source, target, cost, features
        self.nodes, self.residual, self.hidden, self.random_state = nodes, residual, hidden, random_state
        self.n_jobs = n_jobs

    @one_thread()
    def fit(self, routes: Any, departures: Any = None, watch: Callable[[int, float], object] | None = None) -> Self:
        """Learn from routes that were driven. Ctrl-C keeps the best model so far.

        Args:
            departures: For each route a date and time, a Unix stamp, a time of day, or an hour from 0 to 24.
            watch: Called with the epoch and the held-out loss; it returns True to stop.
        """
        check_choice("residual", self.residual, RESIDUALS)
        hidden, n_jobs = check_hidden(self.hidden), checked_jobs(self.n_jobs)
        if not isinstance(self.random_state, Integral) or self.random_state < 0:
            raise KRLError(f"random_state must be a whole number, zero or more; got {self.random_state!r}.")
        graph = self.graph()
        driven = check_routes(graph, routes)
        count = len(driven.start) - 1
        if self.residual != "none" and count < (LEAST_ROUTES if self.residual == "network" else 1):
            raise FitError(f"Learning needs at least {LEAST_ROUTES} routes; got {count}. Dijkstra is residual='none'.")
        clock = Clock.fit(departures if count else None, count)
        learned = None
        if self.residual != "none" and count >= LEAST_ROUTES:
            learned = learn(graph, driven, clock.when(departures, count), hidden, int(self.random_state), watch, n_jobs)
        self.graph_, self.residual_, self.interrupted_ = graph, "none", learned is not None and learned.interrupted
        self.costs_, self.clock_ = Costs.plain(graph.cost, graph.links), Clock(clock.terms[:, :1], clock.unit)
        self.held_out_f1_ = {}
        if learned is not None:
            self.held_out_f1_ = {"dijkstra": float(learned.dijkstra.mean()), "hybrid": float(learned.hybrid.mean())}
            if learned.supported or self.residual == "network":
                self.residual_, self.costs_, self.clock_ = "network", learned.costs, clock
        if self.interrupted_:
            warnings.warn("The training was interrupted. The router has the best costs found so far.", stacklevel=3)
        return self

    def predict(self, origins: Any, destinations: Any, departures: Any = None) -> list[list[Hashable]]:
        """The cheapest route under the learned costs for each pair of nodes; empty where the two are one node.

        Without departures, costs are those of the average training departure.
        """
        return [self.graph_.named(route) for route in self._search(origins, destinations, departures)[0]]

    def predict_physics(self, origins: Any, destinations: Any) -> list[list[Hashable]]:
        """Dijkstra's routes, on the costs as they were given."""
        return [self.graph_.named(route) for route in self._search(origins, destinations, None, plain=True)[0]]

    def predict_scores(self, origins: Any, destinations: Any, departures: Any = None) -> sparse.csr_array:
        """A score from 0 to 1 for every edge, shape (trips, edges), with the edges in the order in which they came.

        It is the expected number of passages, cut off at 1. Without a residual it is 1 along Dijkstra's route.
        """
        routes, trips = self._search(origins, destinations, departures)
        links = self.graph_.links
        tree, edges, scores = Tree.empty(links), [np.empty(0, dtype=np.int64)], [np.empty(0)]
        for route, when, origin, destination in zip(routes, *trips, strict=True):
            expected = np.zeros(len(links.tail))
            if route and self.residual_ == "network":
                passages(links, self.costs_, tree, when, origin, destination, expected)
            else:
                expected[route] = 1
            edges.append(np.flatnonzero(expected >= LEAST_SCORE))
            scores.append(np.minimum(expected[edges[-1]], 1))
        parts = np.concatenate(scores), np.concatenate(edges), starts([len(row) for row in edges[1:]])
        return sparse.csr_array(parts, shape=(len(routes), len(links.tail)))

    def score(self, routes: Any, departures: Any = None) -> float:
        """The mean F1 between the edges of each route and of the prediction for its two ends."""
        self._check_fitted()
        driven = check_routes(self.graph_, routes)
        origins, destinations = driven.ends(self.graph_)
        if not len(origins):
            raise DataError("There are no routes to score. Give at least one.")
        when = self.clock_.when(departures, len(origins))
        return float(
            edge_f1(driven.lists(), cheapest(self.graph_.links, self.costs_, when, origins, destinations)).mean()
        )

    def cost_factors(self, departure: Any = None) -> pd.Series:
        """The factor on each edge's cost at one departure time, by label, with a median of 1. Turns add to it."""
        self._check_fitted()
        effect = self.costs_.effects @ self.clock_.when(None if departure is None else [departure], 1)[0]
        index = pd.Index(self.graph_.labels, tupleize_cols=False)
        return pd.Series(np.exp(effect - np.median(effect)), index=index, name="factor")

    @one_thread()
    def match(self, trips: Any, noise: float = 10.0) -> Matches:
        """The routes along GPS trips, each a list of (x, y) in the graph's coordinates, with errors of `noise` metres.

        It needs no fit. Trips that cannot be matched are named in a warning, and in the result.
        """
        matches = match(self.graph(), trips, noise)
        if matches.notes:
            warnings.warn(" ".join(matches.notes), stacklevel=3)
        return matches

    def routes_through(self, paths: Any) -> list[list[Hashable]]:
        """The route along each list of nodes; of parallel edges it takes the cheapest. It needs no fit."""
        graph = self.graph()
        return [graph.named(route) for route in routes_through(graph, paths)]

    def graph(self) -> RoadGraph:
        """The graph that the arguments describe, checked."""
        return road_graph(self.edges, self.source, self.target, self.cost, self.features, self.nodes)

    def _check_fitted(self) -> None:
        if not hasattr(self, "costs_"):
            raise FitError("This router is not fitted. Call fit(routes) first.")

    def _search(
        self, origins: Any, destinations: Any, departures: Any, plain: bool = False
    ) -> tuple[list[list[int]], tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The cheapest routes, and each trip's departure terms, origin and destination."""
        self._check_fitted()
        graph = self.graph_
        (names, rows), goals = items_and_rows(origins, "origins"), graph.find_nodes(destinations, "destination")
        sources = graph.find_nodes(pd.Series(names, index=rows, dtype=object), "origin")
        if len(sources) != len(goals):
            raise DataError(f"There are {len(sources):,} origins and {len(goals):,} destinations. Give one of each.")
        when = np.ones((len(goals), 1)) if plain else self.clock_.when(departures, len(goals))
        costs = Costs.plain(graph.cost, graph.links) if plain else self.costs_
        routes = cheapest(graph.links, costs, when, sources, goals)
        if lost := [trip for trip, route in enumerate(routes) if not route and sources[trip] != goals[trip]]:
            raise DataError(
                f"The destination in rows {listing(rows[trip] for trip in lost)} is unreachable: in the first, no "
                f"route leads from node {names[lost[0]]!r} to {graph.nodes[goals[lost[0]]]!r}. Edges are one-way: add "
                "the missing ones, or leave those rows out."
            )
        return routes, (when, sources, goals)
