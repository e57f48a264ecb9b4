"""A `RoadGraph` from a table of edges, or from a NetworkX graph as OSMnx makes it."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.residual import encoding
from krl_dynamics.routing.graph import RoadGraph, column, starts
from krl_dynamics.routing.shapes import Shapes, read_line

MAX_COST = 1e100  # Sums along any route stay finite.
LINE_COLUMNS = ("geometry", "shape", "wkt", "geom")
COORDINATE_COLUMNS = (("x", "y"), ("lon", "lat"), ("lng", "lat"), ("longitude", "latitude"))


def road_graph(
    edges: Any,
    source: Hashable,
    target: Hashable,
    cost: Hashable,
    features: Sequence[Hashable] | None,
    nodes: Any,
    rows: list[Hashable] | None = None,
) -> RoadGraph:
    """Check the user's graph and turn it into arrays. The other arguments are those of `KRLRouter`.

    Args:
        rows: What messages call each edge, if not its label.
    """
    if isinstance(edges, RoadGraph):
        return edges
    if isinstance(edges, pd.DataFrame):
        table, labels = edges, edges.index.tolist()
        ends = [column(table, name, f"the edges' {role}") for name, role in ((source, "source"), (target, "target"))]
    elif hasattr(edges, "is_multigraph"):
        table, labels, places = _from_networkx(edges)
        ends = [pd.Series([label[end] for label in labels], dtype=object) for end in (0, 1)]
        nodes = places if nodes is None else nodes
    else:
        raise DataError(f"edges must be a DataFrame or a NetworkX graph; got {type(edges).__name__}.")
    if not labels:
        raise DataError("The graph has no edges. Give a table with one row for each edge and direction.")
    rows = rows or labels
    _refuse(table.index.duplicated(), rows, "repeat an earlier label", "Give each edge its own: edges.reset_index().")
    _refuse(ends[0].isna().to_numpy() | ends[1].isna().to_numpy(), rows, "lack a source or a target", "Fill them in.")
    codes, names = pd.factorize(pd.concat(ends, ignore_index=True))
    tail, head = np.split(codes.astype(np.int64), 2)
    costs = np.ones(len(table)) if cost is None else np.array(encoding.numbers(column(table, cost, "the edges' cost")))
    _refuse(
        ~((costs >= 0) & (costs <= MAX_COST)),
        rows,
        f"have a cost {cost!r} that is empty, negative or infinite",
        "Give each a cost of zero or more, and leave closed roads out.",
    )
    wanted = [] if features is None else [features] if isinstance(features, str) else list(features)
    described = pd.DataFrame(
        {str(name): _feature(column(table, name, "a feature of the edges")) for name in wanted}, index=range(len(table))
    )
    shapes = _shapes(table, rows, node_places(nodes, names.tolist()), tail, head)
    return RoadGraph(labels, names.tolist(), tail, head, costs, described, shapes)


def find_named(table: pd.DataFrame, names: Sequence[str]) -> Hashable | None:
    """The column that has the earliest of these lower-case names, in any letter case."""
    known = {str(name).casefold(): name for name in table.columns}
    return next((known[name] for name in names if name in known), None)


def coordinate_columns(table: pd.DataFrame) -> list[Hashable] | None:
    """The two columns that hold east and north, if their names show it."""
    pairs = ([find_named(table, [name]) for name in pair] for pair in COORDINATE_COLUMNS)
    return next((list(pair) for pair in pairs if None not in pair), None)


def _refuse(bad: np.ndarray, rows: list[Hashable], problem: str, remedy: str) -> None:
    if bad.any():
        raise DataError(f"The edges in rows {listing(rows[i] for i in np.flatnonzero(bad))} {problem}. {remedy}")


def _from_networkx(graph: Any) -> tuple[pd.DataFrame, list[Any], pd.DataFrame | None]:
    directed = graph if graph.is_directed() else graph.to_directed(as_view=True)
    found = list(directed.edges(keys=True, data=True) if graph.is_multigraph() else directed.edges(data=True))
    labels = [edge[:-1] for edge in found]
    table = pd.DataFrame([edge[-1] for edge in found], index=pd.Index(labels, tupleize_cols=False))
    places = pd.DataFrame([data for _, data in graph.nodes(data=True)], index=pd.Index(graph, tupleize_cols=False))
    return table, labels, places if coordinate_columns(places) else None


def _feature(values: pd.Series) -> np.ndarray:
    if values.dtype == object:  # Where OSMnx merges ways, it lists their values in no fixed order.
        values = values.map(lambda item: ", ".join(sorted(map(str, item))) if isinstance(item, list | set) else item)
    return np.array(encoding.numbers(values)) if encoding.is_quantity(values) else encoding.labels(values)


def node_places(nodes: Any, names: list[Hashable]) -> np.ndarray | None:
    """The coordinates of the named nodes, shape (nodes, 2)."""
    if nodes is None:
        return None
    wanted = "columns x and y, lon and lat, or a geometry of points"
    if not isinstance(nodes, pd.DataFrame):
        raise DataError(f"nodes must be a DataFrame indexed by node, with {wanted}.")
    if pair := coordinate_columns(nodes):
        points = np.column_stack([encoding.numbers(column(nodes, name, "a coordinate")) for name in pair])
    elif (name := find_named(nodes, LINE_COLUMNS)) is not None:
        lines = map(read_line, column(nodes, name, "the nodes' places"))
        points = np.array([line[0] if line is not None and len(line) else (np.nan, np.nan) for line in lines])
    else:
        raise DataError(f"The table of nodes needs {wanted}. It has: {listing(nodes.columns)}.")
    known = dict(zip(nodes.index.tolist(), points, strict=True))
    places = np.array([known.get(name, (np.nan, np.nan)) for name in names])
    if len(missing := np.flatnonzero(~np.isfinite(places).all(axis=1))):
        raise DataError(
            f"The nodes {listing(names[i] for i in missing)} have no coordinates. Add them, and see that the table of "
            "nodes names them as the edges' source and target do."
        )
    return places


def _shapes(
    table: pd.DataFrame, rows: list[Hashable], places: np.ndarray | None, tail: np.ndarray, head: np.ndarray
) -> Shapes | None:
    name = find_named(table, LINE_COLUMNS)
    read = [None] * len(table) if name is None else list(map(read_line, column(table, name, "the edges' lines")))
    given = {edge: line for edge, line in enumerate(read) if line is not None and len(line) > 1}
    given = {edge: line for edge, line in given.items() if np.isfinite(line).all()}
    if places is None:
        if not given:
            return None
        places = np.full((max(tail.max(), head.max()) + 1, 2), np.nan)
        for edge, line in given.items():
            places[tail[edge]], places[head[edge]] = line[0], line[-1]
    lines = list(np.stack([places[tail], places[head]], axis=1))
    _refuse(
        np.isnan(places[tail] + places[head]).any(axis=1),
        rows,
        f"have no line in {name!r}",
        "Give a LINESTRING for each, or give the nodes' coordinates.",
    )
    for edge, line in given.items():
        # The two directions of a road may share one line.
        backwards = np.abs(line[[-1, 0]] - lines[edge]).sum() < np.abs(line[[0, -1]] - lines[edge]).sum()
        lines[edge] = line[::-1] if backwards else line
    return Shapes(np.concatenate(lines), starts([len(line) for line in lines]))
