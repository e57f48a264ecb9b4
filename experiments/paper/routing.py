"""The paper's Routing problem: from origin, destination and departure time to a flag for each edge."""

from itertools import product

import numpy as np
import pandas as pd

import krl_dynamics as krl
from experiments.paper.problem import Problem
from experiments.routes import TimedRoutes, porto_area


def porto(seed: int) -> Problem:
    """The 69 intersections nearest to Porto's centre. Each seed tests on its own fifth of the trips."""
    return route_problem(porto_area(seed))


def simulated(seed: int) -> Problem:
    """A small stand-in for `porto`: a grid whose drivers judge the roads' lengths differently from the map."""
    generator, places = np.random.default_rng(seed), list(product(range(3), range(2)))
    links = [
        (u, v) for u, v in product(range(len(places)), repeat=2) if np.abs(np.subtract(places[u], places[v])).sum() == 1
    ]
    edges = pd.DataFrame(links, columns=["u", "v"]).assign(length=generator.uniform(1, 2, len(links)))
    drivers = krl.KRLRouter(edges.assign(length=generator.uniform(1, 3, len(links))), residual="none").fit([])
    routes = drivers.predict(*np.transpose([generator.choice(len(places), 2, replace=False) for _ in range(50)]))
    nodes, departures = pd.DataFrame(places, columns=["x", "y"]), generator.uniform(1e9, 1e9 + 3600, len(routes))
    return route_problem(TimedRoutes(edges, nodes, routes[:40], routes[40:], departures[:40], departures[40:]))


def route_problem(area: TimedRoutes) -> Problem:
    """The problem on one area's training and test routes."""
    dijkstra = krl.KRLRouter(area.edges, residual="none").fit([])
    shortest: dict[tuple, list] = {}

    def flags(routes: list[list]) -> np.ndarray:
        return np.array([np.isin(area.edges.index, route) for route in routes], dtype=float)

    def rows(routes: list[list], departures: np.ndarray) -> pd.DataFrame:
        origins, destinations = map(pd.Categorical, area.ends(routes))
        return pd.DataFrame({"origin": origins, "destination": destinations, "departure": departures})

    def domain(trips: pd.DataFrame) -> np.ndarray:
        ends = list(zip(trips["origin"], trips["destination"], strict=True))
        for origin, destination in set(ends) - set(shortest):
            try:
                [shortest[origin, destination]] = dijkstra.predict([origin], [destination])
            except krl.KRLError:  # No route inside the area joins these made-up ends.
                shortest[origin, destination] = []
        return flags([shortest[pair] for pair in ends])

    def defaults(seed: int) -> np.ndarray:
        router = krl.KRLRouter(area.edges, nodes=area.nodes, random_state=seed).fit(area.train, area.train_departures)
        return flags(router.predict(*area.ends(area.test), area.test_departures))

    x, x_test = rows(area.train, area.train_departures), rows(area.test, area.test_departures)
    return Problem(
        "retrieval", x, flags(area.train), x_test, flags(area.test), list(x), ["destination"], domain, defaults
    )
