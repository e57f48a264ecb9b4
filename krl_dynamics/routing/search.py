"""Dijkstra's search backwards from a destination, over edges rather than nodes so that turns can have a cost."""

import math
from typing import NamedTuple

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
    cost: np.ndarray  # (edges,) each edge's own cost once it is settled, and infinite until then
    following: np.ndarray  # (edges,) the next edge on the cheapest way; negative at the goal
    order: np.ndarray  # (edges,) the settled edges, nearest to the goal first
    heap: np.ndarray  # (edges,) the edges that wait, as a binary heap
    keys: np.ndarray  # (edges,) their remaining costs, and infinity after the last
    place: np.ndarray  # (edges,) where in the heap each waiting edge is
    sizes: np.ndarray  # (2,) how many edges are settled, and how many wait

    @classmethod
    def empty(cls, links: Links) -> "Tree":
        """A search that has not begun."""
        remaining, cost, keys = (np.full(len(links.tail), np.inf) for _ in range(3))
        following, order, heap, place = np.zeros((4, len(links.tail)), dtype=np.int64)
        return cls(remaining, cost, following, order, heap, keys, place, np.zeros(2, dtype=np.int64))


@jit
def clear(tree: Tree) -> None:
    """Forget the last search."""
    for i in range(tree.sizes[0]):
        tree.remaining[tree.order[i]] = tree.cost[tree.order[i]] = np.inf
    for i in range(tree.sizes[1]):
        tree.remaining[tree.heap[i]] = tree.keys[i] = np.inf
    tree.sizes[0] = tree.sizes[1] = 0


@jit
def _rise(heap: np.ndarray, keys: np.ndarray, place: np.ndarray, at: int, edge: int, key: float) -> None:
    """Put an edge into the heap's gap `at`, or as far above it as its key belongs."""
    while at > 0 and keys[(at - 1) >> 1] > key:
        parent = (at - 1) >> 1
        heap[at], keys[at], place[heap[parent]] = heap[parent], keys[parent], at
        at = parent
    heap[at], keys[at], place[edge] = edge, key, at


@jit
def seed(tree: Tree, edge: int, remaining: float, following: int) -> None:
    """Let an edge end within `remaining` of the goal, unless it is known to end nearer."""
    if remaining < tree.remaining[edge]:
        fresh = tree.remaining[edge] == np.inf
        _rise(tree.heap, tree.keys, tree.place, tree.sizes[1] if fresh else tree.place[edge], edge, remaining)
        tree.remaining[edge], tree.following[edge] = remaining, following
        tree.sizes[1] += fresh


@jit
def begin(links: Links, tree: Tree, destination: int) -> None:
    """Start a search towards a node."""
    clear(tree)
    for i in range(links.entering_start[destination], links.entering_start[destination + 1]):
        seed(tree, links.entering[i], 0.0, -1)


@jit
def settle(links: Links, costs: Costs, when: np.ndarray, tree: Tree, node: int, limit: float) -> None:
    """Go on until all within `limit` of the goal is settled, or sooner once an edge that leaves `node` is."""
    remaining, cost, following, order, heap, keys, place, sizes = tree
    base, effects, turns = costs
    tail, _, _, _, entering, entering_start, rank, turn_start = links
    settled, waiting = sizes[0], sizes[1]
    while waiting and keys[0] <= limit:
        distance, edge = keys[0], heap[0]
        waiting -= 1
        last, key, gap = heap[waiting], keys[waiting], 0
        keys[waiting] = np.inf
        while 2 * gap + 1 < waiting:
            child = 2 * gap + 1 + (keys[2 * gap + 2] < keys[2 * gap + 1])
            heap[gap], keys[gap], place[heap[child]] = heap[child], keys[child], gap
            gap = child
        if waiting:
            _rise(heap, keys, place, gap, last, key)

        effect = 0.0
        for term in range(len(when)):
            effect += effects[edge, term] * when[term]
        cost[edge] = base[edge] * math.exp(min(max(effect, -MAX_EFFECT), MAX_EFFECT))
        order[settled] = edge
        settled += 1
        for i in range(entering_start[tail[edge]], entering_start[tail[edge] + 1]):
            before = entering[i]
            offer = distance + cost[edge] + turns[turn_start[before] + rank[edge]]
            if offer < remaining[before]:
                fresh = remaining[before] == np.inf
                _rise(heap, keys, place, waiting if fresh else place[before], before, offer)
                remaining[before], following[before] = offer, edge
                waiting += fresh
        if tail[edge] == node:
            break
    sizes[0], sizes[1] = settled, waiting


@jit
def first_edge(links: Links, costs: Costs, when: np.ndarray, tree: Tree, origin: int, margin: float) -> int:
    """The first edge of the cheapest route from a node, or -1. All that costs at most `margin` more is settled."""
    while True:
        best, least = -1, np.inf
        for i in range(links.leaving_start[origin], links.leaving_start[origin + 1]):
            edge = links.leaving[i]
            if tree.remaining[edge] + tree.cost[edge] < least:
                best, least = edge, tree.remaining[edge] + tree.cost[edge]
        if not tree.sizes[1] or tree.keys[0] > least + margin:
            return best
        settle(links, costs, when, tree, origin, least + margin)
