"""Dijkstra's search backwards from a destination, over edges rather than nodes so that turns can have a cost."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from krl_dynamics.base.jit import jit
from krl_dynamics.routing.graph import Links

MAX_EFFECT = 30.0  # On an edge's log cost, so that no model's costs can overflow.


class Costs(NamedTuple):
    """Edge e costs base[e]·exp(effects[e] · when), where `when` describes the departure and starts with 1."""

    base: np.ndarray  # (edges,)
    effects: np.ndarray  # (edges, terms)
    turns: np.ndarray  # (turns,) zero or more

    @classmethod
    def plain(cls, base: np.ndarray, links: Links) -> "Costs":
        """Dijkstra's costs, with nothing learned."""
        return cls(base, np.zeros((len(base), 1)), np.zeros(links.turn_start[-1]))


class Tree(NamedTuple):
    """The state of one search. It is cleared and used again, so a short trip costs little on a large graph."""

    remaining: np.ndarray  # (edges,) the least cost from the end of each edge to the goal
    following: np.ndarray  # (edges,) the next edge on that way; negative at the goal
    cost: np.ndarray  # (edges,) each edge's own cost once it is settled, and infinite until then
    order: np.ndarray  # (edges,) the settled edges, nearest to the goal first
    count: np.ndarray  # (1,) how many are settled

    @classmethod
    def empty(cls, links: Links) -> "Tree":
        """A search that has not begun."""
        size = len(links.tail)
        return cls(np.full(size, np.inf), np.full(size, -1), np.full(size, np.inf), np.full(size, -1), np.array([0]))


@jit
def new_queue() -> Any:
    """An empty queue of (remaining cost, edge)."""
    return [(0.0, 0) for _ in range(0)]


@jit
def clear(tree: Tree, queue: Any) -> None:
    """Forget the last search."""
    for edge in tree.order[: tree.count[0]]:
        tree.remaining[edge] = tree.cost[edge] = np.inf
    for _, edge in queue:
        tree.remaining[edge] = np.inf
    tree.count[0] = 0
    queue.clear()


@jit
def begin(links: Links, tree: Tree, queue: Any, destination: int) -> None:
    """Start a search towards a node."""
    clear(tree, queue)
    for edge in links.entering[links.entering_start[destination] : links.entering_start[destination + 1]]:
        tree.remaining[edge], tree.following[edge] = 0.0, -1
        heapq.heappush(queue, (0.0, edge))


@jit
def settle(links: Links, costs: Costs, when: np.ndarray, tree: Tree, queue: Any, node: int, limit: float) -> None:
    """Go on until all within `limit` of the goal is settled, or sooner once an edge that leaves `node` is."""
    remaining, following, cost, order, count = tree
    base, effects, turns = costs
    tail, entering, entering_start, turn_start = links.tail, links.entering, links.entering_start, links.turn_start
    while queue and queue[0][0] <= limit:
        distance, edge = heapq.heappop(queue)
        if cost[edge] < np.inf:
            continue
        effect = 0.0
        for term in range(len(when)):
            effect += effects[edge, term] * when[term]
        cost[edge] = base[edge] * math.exp(min(max(effect, -MAX_EFFECT), MAX_EFFECT))
        order[count[0]] = edge
        count[0] += 1
        for place in range(entering_start[tail[edge]], entering_start[tail[edge] + 1]):
            before = entering[place]
            offer = distance + cost[edge] + turns[turn_start[before] + links.rank[edge]]
            if offer < remaining[before]:
                remaining[before], following[before] = offer, edge
                heapq.heappush(queue, (offer, before))
        if tail[edge] == node:
            return


@jit
def first_edge(links: Links, costs: Costs, when: np.ndarray, tree: Tree, queue: Any, origin: int, margin: float) -> int:
    """The first edge of the cheapest route from a node, or -1. All that costs at most `margin` more is settled."""
    options = links.leaving[links.leaving_start[origin] : links.leaving_start[origin + 1]]
    while True:
        best, least = -1, np.inf
        for edge in options:
            if tree.remaining[edge] + tree.cost[edge] < least:
                best, least = edge, tree.remaining[edge] + tree.cost[edge]
        if not queue or queue[0][0] > least + margin:
            return best
        settle(links, costs, when, tree, queue, origin, least + margin)
