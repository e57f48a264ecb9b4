"""Map matching: the route that best explains a GPS trip, by a hidden Markov model (Newson and Krumm, 2009).

A state is a place on an edge near a GPS point. A route pays for each point's squared distance from it and for its own
length. As the second cost is linear, one Dijkstra search from all the states of a point makes a whole Viterbi step.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.base.jit import jit
from krl_dynamics.routing.candidates import Candidates, RoadIndex
from krl_dynamics.routing.graph import Links, RoadGraph, items_and_rows, starts
from krl_dynamics.routing.search import Costs, Tree, clear, seed, settle
from krl_dynamics.routing.shapes import read_line

# All in units of the GPS noise. A point that lies one unit from the route costs as much as a detour of DETOUR / 2.
DETOUR = 2.0
RADIUS = 5.0  # Roads further from a point are not considered.
OUTLIER = DETOUR * RADIUS**2 / 2  # The price of ignoring a point.
U_TURN = 10.0
BACKWARDS = 3.0  # times the distance. Noise moves a waiting vehicle backwards too, but only a little.
JUMP = 50.0  # The trip is cut where the roads offer nothing shorter than twice the straight line and this much more.
MAX_STRAYS = 3  # More points in a row than this, all far from any road, mean that the trip left the map.


@dataclass(frozen=True, eq=False)
class Matches:
    """GPS trips as routes. A trip that leaves the roads is matched on its longest stretch along them."""

    routes: list[list[Hashable]]  # One for each trip that was matched, ready for `KRLRouter.fit`.
    trips: np.ndarray  # (routes,) the position of each one's trip
    coverage: np.ndarray  # (routes,) the share of the trip's points that lie in the matched stretch
    failures: dict[Hashable, str]  # Why each of the other trips has no route, by its row.

    @property
    def notes(self) -> list[str]:
        """Sentences on the trips that were left out or cut short."""
        reasons: dict[str, list[Hashable]] = {}
        for row, reason in self.failures.items():
            reasons.setdefault(reason, []).append(row)
        notes = [f"No route for the trips in rows {listing(rows)}: {reason}." for reason, rows in reasons.items()]
        if cut := int((self.coverage < 1).sum()):
            notes.append(f"{cut:,} of the routes cover only part of their trip: its longest stretch along the roads.")
        return notes


class _States(NamedTuple):
    """The states of all the points of a trip that lie near a road, joined."""

    start: np.ndarray  # (points + 1,)
    edge: np.ndarray
    offset: np.ndarray  # [m] from the edge's tail
    price: np.ndarray  # [m] of detour that the state's distance from its point is worth
    jump: np.ndarray  # (points,) [m] the price of cutting the trip after each point; negative where it must be cut
    point: np.ndarray  # (points,) positions in the trip


def match(graph: RoadGraph, trips: Any, noise: float) -> Matches:
    """Match trips, each a sequence of points given like the graph's, whose error is about `noise` metres."""
    if graph.shapes is None:
        raise DataError(
            "Matching needs to know where the edges lie. Give the nodes' coordinates, or a geometry column."
        )
    if not isinstance(noise, Real) or not 0.5 <= noise <= 200:
        raise DataError(f"noise is the GPS error in metres, from 0.5 to 200; got {noise!r}.")
    given, rows = items_and_rows(trips, "the GPS trips")
    lines = [read_line(trip) for trip in given]
    if bad := [row for row, line in zip(rows, lines, strict=True) if line is None]:
        raise DataError(f"The GPS trips in rows {listing(bad)} are not lists of points. Give [[x, y], [x, y], ...].")
    index, tree = RoadIndex(graph.shapes, RADIUS * noise), Tree.empty(graph.links)
    before, after = graph.turns
    costs = Costs.plain(index.length, graph.links)._replace(
        turns=np.where(graph.tail[before] == graph.head[after], U_TURN * float(noise), 0.0)
    )
    found, failures = {}, {}
    for trip, line in enumerate(line for line in lines if line is not None):
        points = graph.shapes.project(line[np.isfinite(line).all(axis=1)])
        near = index.near(points)
        if len(points) < 2 or not len(near.point):
            failures[rows[trip]] = "fewer than two points" if len(points) < 2 else "no point is near a road"
            continue
        route, span = _viterbi(graph.links, costs, tree, _states(points, near, float(noise)))
        if len(route):
            found[trip] = graph.named(route), span / len(points)
        else:
            failures[rows[trip]] = "no movement along a road"
    if given and not found:
        raise DataError(
            f"None of the {len(given):,} GPS trips could be matched (the first: {next(iter(failures.values()))}). "
            "Give points as (longitude, latitude) in that order, or in the projection that the graph has."
        )
    routes, shares = [route for route, _ in found.values()], [share for _, share in found.values()]
    return Matches(routes, np.array(list(found), dtype=int), np.array(shares), failures)


def _states(points: np.ndarray, near: Candidates, noise: float) -> _States:
    """For each point near a road, its own states and those of the next point, to be in which is to ignore this one."""
    on_map = np.unique(near.point)
    low, high = np.searchsorted(near.point, [on_map, on_map + 1])
    joined = np.append(np.diff(on_map) <= MAX_STRAYS + 1, False)
    counts = np.where(joined, np.roll(high, -1), high) - low
    start = starts(counts)
    chosen = np.repeat(low - start[:-1], counts) + np.arange(start[-1])
    own = chosen < np.repeat(high, counts)
    price = np.where(own, DETOUR * near.distance[chosen] ** 2 / (2 * noise), OUTLIER * noise)
    steps = np.hypot(*(np.roll(points[on_map], -1, axis=0) - points[on_map]).T)
    jump = np.where(joined, 2 * steps + JUMP * noise, -1.0)
    return _States(start, near.edge[chosen], near.offset[chosen], price, jump, on_map)


@jit
def _viterbi(links: Links, costs: Costs, tree: Tree, states: _States) -> tuple[np.ndarray, int]:
    """The edges of the longest stretch without a jump, and how many of the trip's points it spans."""
    start, edge, offset, price, jump, point = states
    total, successor, jumps = price.copy(), np.full(len(edge), -1), np.ones(len(edge), np.bool_)
    way, way_start, way_end = [0 for _ in range(0)], np.zeros(len(edge), np.int64), np.zeros(len(edge), np.int64)
    when = np.ones(1)
    for now in range(len(point) - 2, -1, -1):
        later = range(start[now + 1], start[now + 2])
        best = start[now + 1] + np.argmin(total[start[now + 1] : start[now + 2]])
        for other in later:
            node = links.tail[edge[other]]
            for before in links.entering[links.entering_start[node] : links.entering_start[node + 1]]:
                offer = total[other] + offset[other] + costs.turns[links.turn_start[before] + links.rank[edge[other]]]
                seed(tree, before, offer, -1 - other)
        settle(links, costs, when, tree, -1, total[best] + jump[now])
        for state in range(start[now], start[now + 1]):
            onward = tree.remaining[edge[state]] + tree.cost[edge[state]] - offset[state]
            for other in later:
                step = offset[other] - offset[state]
                step = max(step, -BACKWARDS * step)
                if edge[other] == edge[state] and total[other] + step < onward:
                    onward, successor[state] = total[other] + step, other
            jumps[state], way_start[state] = onward > total[best] + jump[now], len(way)
            if jumps[state]:
                onward, successor[state] = total[best] + jump[now], best
            elif successor[state] < 0:
                ahead = tree.following[edge[state]]
                while ahead >= 0:
                    way.append(ahead)
                    ahead = tree.following[ahead]
                successor[state] = -1 - ahead
                way.append(edge[successor[state]])
            way_end[state] = len(way)
            total[state] += onward
        clear(tree)

    state = opening = int(np.argmin(total[: start[1]]))
    longest, length, span, first, route = np.empty(0, np.int64), -1.0, 0, 0, [edge[state]]
    for now in range(len(point)):
        route.extend(way[way_start[state] : way_end[state]])
        if jumps[state]:
            # A route runs from node to node, so an edge at either end counts only if most of it was driven.
            low = int(offset[opening] > costs.base[route[0]] / 2)
            stretch = np.array(route)[low : len(route) - int(offset[state] < costs.base[route[-1]] / 2)]
            if now > first and costs.base[stretch].sum() > length:
                longest, length, span = stretch, costs.base[stretch].sum(), point[now] - point[first] + 1
            opening, first, route = successor[state], now + 1, [edge[successor[state]]]
        state = successor[state]
    return longest, span
