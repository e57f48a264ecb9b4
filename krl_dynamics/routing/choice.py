"""How a driver chooses: at each node, an edge is taken with a probability that falls as exp(−cost to the goal by it).

The cost to the goal is Dijkstra's, so that it exists for any costs and on a graph of any size. Its derivative is 1 for
each edge and turn on the cheapest way, which one pass back along the search tree adds up.
"""

import math
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.routing.graph import Links
from krl_dynamics.routing.search import Costs, Tree, begin, first_edge, settle
from krl_dynamics.routing.trips import Routes

MARGIN = 6.0  # Options this much dearer than one that was taken, which are 400 times less likely, may be ignored.
TOLERANCE = 6.0  # A choice more surprising than this counts for less and less: it is an errand, or a matching error.
MAX_SWEEPS = 100
NEGLIGIBLE = 1e-7


class Bundles(NamedTuple):
    """Routes that share a destination and a departure slot, and so a search."""

    routes: np.ndarray  # (routes,) their numbers, bundle after bundle
    start: np.ndarray  # (bundles + 1,)
    destination: np.ndarray  # (bundles,)
    when: np.ndarray  # (bundles, terms)


@jit
def _options(links: Links, costs: Costs, tree: Tree, before: int, node: int, goal: int, onward: np.ndarray) -> float:
    """Set `onward` to minus the log probability of each edge that leaves `node`, and return that of stopping there.

    `before` is the edge by which the driver came, or -1 at the origin.
    """
    first = links.leaving_start[node]
    count = links.leaving_start[node + 1] - first
    least = stop = 0.0 if node == goal and before >= 0 else np.inf
    for rank in range(count):
        edge = links.leaving[first + rank]
        turn = costs.turns[links.turn_start[before] + rank] if before >= 0 else 0.0
        onward[rank] = turn + tree.cost[edge] + tree.remaining[edge]
        least = min(least, onward[rank])
    total = math.exp(least - stop)
    for rank in range(count):
        total += math.exp(least - onward[rank])
    for rank in range(count):
        onward[rank] += math.log(total) - least
    return stop + math.log(total) - least


@jit
def _cover(links: Links, costs: Costs, when: np.ndarray, tree: Tree, route: np.ndarray) -> None:
    """Search until a route's edges and their rivals are settled."""
    limit = 0.0
    for edge in route:
        while tree.sizes[1] and tree.cost[edge] == np.inf:
            settle(links, costs, when, tree, links.tail[edge], np.inf)
        limit = max(limit, tree.remaining[edge] + tree.cost[edge])
    settle(links, costs, when, tree, -1, limit + MARGIN)


@jit
def surprise(
    links: Links, costs: Costs, tree: Tree, routes: Routes, bundles: Bundles, chosen: np.ndarray, slopes: Costs
) -> float:
    """The summed loss of the choices in the `chosen` bundles. Its derivatives are added to `slopes`, but for `base`.

    A choice of probability p loses TOLERANCE·log(1 − log(p)/TOLERANCE), which is −log(p) unless p is very small.
    """
    loss = 0.0
    onward, flow = np.empty(len(links.tail)), np.zeros(len(links.tail))
    for bundle in chosen:
        goal, when = bundles.destination[bundle], bundles.when[bundle]
        begin(links, tree, goal)
        for number in bundles.routes[bundles.start[bundle] : bundles.start[bundle + 1]]:
            route = routes.edges[routes.start[number] : routes.start[number + 1]]
            _cover(links, costs, when, tree, route)
            for step in range(len(route) + 1):
                before = route[step - 1] if step else -1
                taken = route[step] if step < len(route) else -1
                node = links.tail[taken] if taken >= 0 else goal
                stop = _options(links, costs, tree, before, node, goal, onward)
                unlikely = onward[links.rank[taken]] if taken >= 0 else stop
                growth = 1 + unlikely / TOLERANCE
                loss += TOLERANCE * math.log(growth)
                for rank in range(links.leaving_start[node + 1] - links.leaving_start[node]):
                    edge = links.leaving[links.leaving_start[node] + rank]
                    slope = ((edge == taken) - math.exp(-onward[rank])) / growth
                    flow[edge] += slope
                    if before >= 0:
                        slopes.turns[links.turn_start[before] + rank] += slope
        for edge in tree.order[: tree.sizes[0]][::-1]:
            if flow[edge] != 0:
                for term in range(len(when)):
                    slopes.effects[edge, term] += flow[edge] * tree.cost[edge] * when[term]
                after = tree.following[edge]
                if after >= 0:
                    slopes.turns[links.turn_start[edge] + links.rank[after]] += flow[edge]
                    flow[after] += flow[edge]
                flow[edge] = 0.0
    return loss


@jit
def passages(
    links: Links, costs: Costs, tree: Tree, when: np.ndarray, origin: int, goal: int, expected: np.ndarray
) -> None:
    """Add to `expected` how often a driver passes each edge, on average, between two nodes that a route joins."""
    begin(links, tree, goal)
    first_edge(links, costs, when, tree, origin, 2 * MARGIN)
    onward, waiting = np.empty(len(links.tail)), np.zeros(len(links.tail))

    def send(before: int, node: int, share: float) -> None:
        _options(links, costs, tree, before, node, goal, onward)
        for rank in range(links.leaving_start[node + 1] - links.leaving_start[node]):
            waiting[links.leaving[links.leaving_start[node] + rank]] += share * math.exp(-onward[rank])

    send(-1, origin, 1.0)
    for _ in range(MAX_SWEEPS):
        moved = False
        for edge in tree.order[: tree.sizes[0]][::-1]:  # Furthest first, so one sweep carries most drivers home.
            share = float(waiting[edge])
            if share > NEGLIGIBLE:
                expected[edge] += share
                waiting[edge], moved = 0.0, True
                send(edge, links.head[edge], share)
        if not moved:
            break
