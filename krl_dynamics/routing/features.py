"""What the residual sees of each edge and each turn: the user's features, and what the graph itself shows."""

import heapq
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from krl_dynamics.base.jit import jit
from krl_dynamics.residual.encoding import Encoder, is_quantity
from krl_dynamics.routing.graph import RoadGraph

MAX_WAY_ROUND = 4.0  # times the cost through the junction
MAX_VISITS = 100  # nodes in the search for a way round
FEW_LEVELS = 12  # A turn sees the categories on both its sides, if a feature has no more than this.


@dataclass(frozen=True, eq=False)
class Inputs:
    """Network inputs. Many edges or turns look alike, so each distinct row is kept once."""

    rows: np.ndarray  # (kinds, width)
    kind: np.ndarray  # (edges or turns,)

    @classmethod
    def encode(cls, columns: dict[str, np.ndarray]) -> "Inputs":
        """The inputs from columns of numbers or text."""
        frame = pd.DataFrame(columns)
        encoder = Encoder.fit(frame, bins=0)
        cells = encoder.compact(frame)
        kind = pd.DataFrame(cells).groupby(list(range(cells.shape[1])), dropna=False).ngroup().to_numpy(copy=True)
        return cls(encoder.expand(cells[np.unique(kind, return_index=True)[1]]).clip(-4, 4), kind)


@dataclass(frozen=True, eq=False)
class Description:
    """A graph as the residual sees it."""

    edges: Inputs
    turns: Inputs
    street: np.ndarray  # (edges,) a number shared by the edges that continue one another, in both directions


def describe(graph: RoadGraph) -> Description:
    """The inputs for every edge and turn."""
    tail, head, (before, after) = graph.tail, graph.head, graph.turns
    size = len(graph.nodes)
    cost = graph.cost / (np.median(graph.cost[graph.cost > 0]) if graph.cost.any() else 1.0) + 0.01
    # Roads between two nodes, whatever their direction, each at its least cost.
    ends, order = np.sort([tail, head], axis=0), np.argsort(cost, kind="stable")
    _, first, road = np.unique((ends[0] * size + ends[1])[order], return_index=True, return_inverse=True)
    roads = sparse.csr_array((cost[order[first]], tuple(ends[:, order[first]])), shape=(size, size))
    roads = roads.maximum(roads.T).tocsr()
    degree, two_way = np.minimum(np.diff(roads.indptr), 6), np.isin(head * size + tail, tail * size + head)
    back = tail[before] == head[after]
    through = cost[before] + cost[after]
    adjacency = roads.indptr.astype(np.int64), roads.indices.astype(np.int64), roads.data
    # The way round a junction is as short as the way through it at a corner, and longer where the road runs straight.
    corner = np.minimum(through / _way_round(*adjacency, tail[before], head[before], head[after], through), 1.2) * ~back

    edges = {"cost": np.log(cost).round(1), "two-way": two_way, "from": degree[tail], "to": degree[head]}
    turns = {"back": back, "corner": (5 * corner).round(), "junction": degree[head[before]]}
    turns |= {"two-way before": two_way[before], "two-way after": two_way[after]}
    bend = corner
    if graph.shapes is not None:
        points, start = graph.shapes.plane @ [1, 1j], graph.shapes.start
        angle = np.angle(
            (points[start[:-1] + 1] - points[start[:-1]])[after]
            * np.conj(points[start[1:] - 1] - points[start[1:] - 2])[before]
        )
        bend, angle = np.abs(angle), np.round(angle * 8 / np.pi) * np.pi / 8
        turns |= {"bend": np.abs(angle), "left": np.sin(angle).round(2)}
    for number, (_, column) in enumerate(graph.features.items()):
        values = edges[f"feature {number}"] = column.to_numpy()
        if is_quantity(column):
            turns[f"change {number}"] = np.sign(values[after] - values[before])
            continue
        turns[f"change {number}"] = values[after] != values[before]
        if column.nunique() <= FEW_LEVELS:
            turns |= {f"before {number}": values[before], f"after {number}": values[after]}
    street = _streets(graph, np.where(back, np.inf, bend), road[np.argsort(order)])
    edges["street"] = np.log(np.bincount(street, cost / (1 + two_way))[street]).round(1)
    turns["same street"] = street[before] == street[after]
    return Description(Inputs.encode(edges), Inputs.encode(turns), street)


def _streets(graph: RoadGraph, bend: np.ndarray, road: np.ndarray) -> np.ndarray:
    """Join two roads where an edge of each is the other's straightest continuation."""
    before, after = graph.turns
    straightest = np.full((2, len(road)), np.inf)
    np.minimum.at(straightest[0], before, bend)
    np.minimum.at(straightest[1], after, bend)
    joined = (bend <= straightest[0, before]) & (bend <= straightest[1, after]) & (bend < 0.7)
    pairs = sparse.coo_array((np.ones(joined.sum()), (road[before[joined]], road[after[joined]])), [road.max() + 1] * 2)
    return connected_components(pairs, directed=False)[1][road].astype(np.int64)


@jit
def _way_round(
    start: np.ndarray,
    neighbour: np.ndarray,
    cost: np.ndarray,
    first: np.ndarray,
    middle: np.ndarray,
    last: np.ndarray,
    through: np.ndarray,
) -> np.ndarray:
    """For each turn, the least cost from its `first` node to its `last` without its `middle`; infinite if far."""
    found, visited = np.full(len(first), np.inf), np.full(len(start), -1)
    for turn in range(len(first)):
        queue, visited[middle[turn]], visits = [(0.0, first[turn])], turn, 0
        while queue and visits < MAX_VISITS and queue[0][0] <= MAX_WAY_ROUND * through[turn]:
            distance, node = heapq.heappop(queue)
            if node == last[turn]:
                found[turn] = max(distance, 1e-9)
                break
            if visited[node] != turn:
                visited[node], visits = turn, visits + 1
                for place in range(start[node], start[node + 1]):
                    if visited[neighbour[place]] != turn:
                        heapq.heappush(queue, (distance + cost[place], neighbour[place]))
    return found
