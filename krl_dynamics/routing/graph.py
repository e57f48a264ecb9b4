"""A directed road graph as arrays. Parallel edges and self-loops are edges like any other."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, listing, suggestion
from krl_dynamics.routing.shapes import Shapes

MAX_TURNS = 10_000_000  # A road graph has about three for each edge.


class Links(NamedTuple):
    """What compiled code needs of a graph. The turn from edge a into edge b is number `turn_start[a] + rank[b]`."""

    tail: np.ndarray  # (edges,) the node where each edge starts
    head: np.ndarray  # (edges,) and where it ends
    leaving: np.ndarray  # (edges,) sorted by tail
    leaving_start: np.ndarray  # (nodes + 1,) where each node's edges start in `leaving`
    entering: np.ndarray  # (edges,) sorted by head
    entering_start: np.ndarray  # (nodes + 1,)
    rank: np.ndarray  # (edges,) each edge's place among those that leave its tail
    turn_start: np.ndarray  # (edges + 1,)


@dataclass(frozen=True, eq=False)
class RoadGraph:
    """Edges and nodes by position, and the user's names for them."""

    labels: list[Hashable]  # (edges,)
    nodes: list[Hashable]  # (nodes,)
    tail: np.ndarray  # (edges,) positions in `nodes`
    head: np.ndarray
    cost: np.ndarray  # (edges,) zero or more, in the user's unit
    features: pd.DataFrame  # (edges, features) columns of floats or of text
    shapes: Shapes | None

    @cached_property
    def links(self) -> Links:
        """The adjacency arrays."""
        leaving, entering = (np.argsort(ends, kind="stable") for ends in (self.tail, self.head))
        every = np.arange(len(self.nodes) + 1)
        leaving_start = np.searchsorted(self.tail[leaving], every)
        entering_start = np.searchsorted(self.head[entering], every)
        turn_start = starts(np.diff(leaving_start)[self.head])
        if turn_start[-1] > MAX_TURNS:
            raise DataError(
                f"The graph has {turn_start[-1]:,} turns from one edge into another, over the limit of {MAX_TURNS:,}. "
                "Check that source and target name nodes, or keep only the area that the routes cover."
            )
        rank = np.argsort(leaving) - leaving_start[self.tail]
        return Links(self.tail, self.head, leaving, leaving_start, entering, entering_start, rank, turn_start)

    @cached_property
    def turns(self) -> tuple[np.ndarray, np.ndarray]:
        """For each turn, the edge before it and the edge after it."""
        links = self.links
        before = np.repeat(np.arange(len(self.tail)), np.diff(links.turn_start))
        rank = np.arange(len(before)) - links.turn_start[before]
        return before, links.leaving[links.leaving_start[self.head[before]] + rank]

    @cached_property
    def edge_position(self) -> dict[Hashable, int]:
        """Each edge's position by its label."""
        return {label: position for position, label in enumerate(self.labels)}

    @cached_property
    def node_position(self) -> dict[Hashable, int]:
        """Each node's position by its name."""
        return {node: position for position, node in enumerate(self.nodes)}

    def find_nodes(self, given: Any, what: str) -> np.ndarray:
        """The positions of the nodes in the sequence `given`; `what` is "origin" or "destination"."""
        nodes, rows = items_and_rows(given, f"{what}s")
        found = positions(self.node_position, nodes)
        if len(unknown := np.flatnonzero(found < 0)):
            raise DataError(
                f"The {what} in rows {listing(rows[i] for i in unknown)} is not a node of the graph: the first is "
                f"{nodes[unknown[0]]!r}, and nodes look like {self.nodes[0]!r}. Use the names in the edges' source "
                "and target."
            )
        return found

    def named(self, route: Iterable[int]) -> list[Hashable]:
        """The labels of the edges at these positions."""
        return [self.labels[edge] for edge in route]


def starts(counts: Any) -> np.ndarray:
    """Where each of several pieces of these lengths starts when they are joined, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def positions(known: dict[Hashable, int], names: Iterable[Any]) -> np.ndarray:
    """The position of each name, or -1. A list stands for the tuple of its items."""

    def position(name: Any) -> int:
        try:
            return known.get(tuple(name) if isinstance(name, list) else name, -1)
        except TypeError:
            return -1

    return np.array([position(name) for name in names], dtype=np.int64)


def items_and_rows(given: Any, what: str) -> tuple[list[Any], list[Any]]:
    """The items of a user's sequence, and what messages call each: its label in a Series, or else its position."""
    if not is_sequence(given):
        raise DataError(f"Give {what} as a list with one item for each trip; got {type(given).__name__}.")
    items = given.tolist() if hasattr(given, "tolist") else list(given)
    return items, given.index.tolist() if isinstance(given, pd.Series) else list(range(len(items)))


def is_sequence(given: Any) -> bool:
    """Whether a value lists items in an order."""
    unlike = str | bytes | dict | set | frozenset | pd.DataFrame
    return isinstance(given, Iterable) and not isinstance(given, unlike) and getattr(given, "ndim", 1) > 0


def column(table: pd.DataFrame, name: Hashable, role: str) -> pd.Series:
    """A column or an index level of a table; `role` says what it is wanted for."""
    levels = [level for level in table.index.names if level is not None]
    if (count := sum(other == name for other in table.columns)) > 1:
        raise DataError(f"There are {count} columns named {name!r}, which is {role}. Rename all but one.")
    if count:
        return table[name]
    if name in levels:
        return pd.Series(table.index.get_level_values(levels.index(name)), index=table.index, name=name)
    raise DataError(f"There is no column {name!r} for {role}. {suggestion(name, [*table.columns, *levels])}")
