"""Graphs, trips and requests from tables as `read_table` gives them. A row is named by its line in the file."""

import datetime
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, at_lines, listing
from krl_dynamics.base.labels import one_spelling
from krl_dynamics.data.columns import find_column, lines, look_up, numbers
from krl_dynamics.residual import encoding
from krl_dynamics.residual.encoding import labels
from krl_dynamics.routing.departures import FIRST_STAMP
from krl_dynamics.routing.graph import RoadGraph
from krl_dynamics.routing.sources import LINE_COLUMNS, coordinate_columns, node_places, road_graph

# For each option, the names under which its column is found without it.
USUAL = {
    "source": ("u", "source", "from", "start_node", "from_node"),
    "target": ("v", "target", "to", "end_node", "to_node"),
    "cost": ("length", "cost", "weight", "travel_time"),
    "id": ("edge", "edge_id", "id"),
    "node-id": ("node", "node_id", "osmid", "id"),
    "path": ("path", "route", "edges"),
    "path-nodes": ("nodes",),
    "gps": ("polyline", "points", *LINE_COLUMNS),
    "trip": ("trip", "trip_id"),
    "departure": ("departure", "timestamp"),
    "origin": ("origin", "source", "from", "u"),
    "destination": ("destination", "target", "to", "v"),
}
SEPARATORS = " ,;|>_[]()'\"\t\n"  # Between the names in one cell, unless a name has that character.


@contextmanager
def within(frame: pd.DataFrame, hint: str = "") -> Iterator[None]:
    """Let an error name the table's file."""
    try:
        yield
    except DataError as error:
        raise DataError(f"In {frame.attrs.get('source', 'the table')}: {error} {hint}".strip()) from None


def usual(frame: pd.DataFrame, option: str, given: str | None = None) -> str | None:
    """The column that an option names, or else one with a usual name."""
    if given is not None:
        return find_column(frame, given)
    return next(filter(None, (look_up(frame, name) for name in USUAL[option])), None)


def needed(frame: pd.DataFrame, option: str, given: str | None) -> str:
    """As `usual`, where the column is a must."""
    if (name := usual(frame, option, given)) is None:
        raise DataError(
            f"No column is called {' or '.join(USUAL[option])}. Name one with --{option}, from: {listing(frame)}."
        )
    return name


def read(reader: Callable[..., pd.DataFrame], given: dict[str, str | None], options: Sequence[str]) -> pd.DataFrame:
    """A table in which the columns of these options are as they were written, and departures keep their offsets.

    Args:
        reader: Reads the file, with the columns that it is given as text.
    """
    frame = reader()
    with within(frame):
        found = {option: usual(frame, option, given[option]) for option in options}
    time = found.pop("departure", None)
    zoned = [time] if time is not None and isinstance(frame[time].dtype, pd.DatetimeTZDtype) else []
    parsed = [name for name in found.values() if name is not None and frame[name].dtype.kind != "O"]
    if not parsed and not zoned:
        return frame
    written = reader([*parsed, *zoned])
    for name in (name for name in zoned if written[name].dtype.kind == "O"):
        written[name] = _at_own_offsets(frame[name], written[name])
    return written


def names(column: pd.Series) -> list[Hashable]:
    """Names of nodes or edges, so that they agree between files: whole numbers as such, and others, as 007, as text."""
    return list(map(_name, labels(column)))


def graph_from(
    edges: pd.DataFrame, nodes: pd.DataFrame | None, given: dict[str, str | None], features: Sequence[str]
) -> RoadGraph:
    """The graph. `given` holds the options source, target, cost, id and node-id. Without ids, edges count from 0.

    A note on each feature whose labels were spelt in several ways joins the notes of `edges`.
    """
    with within(edges):
        source, target, cost = (needed(edges, option, given[option]) for option in ("source", "target", "cost"))
        features = [find_column(edges, name) for name in features]
        table = edges.copy()
        for name in dict.fromkeys(features):
            if pd.api.types.infer_dtype(table[name]) == "string":
                table[name], notes = one_spelling(table[name])
                edges.attrs["notes"] = (*edges.attrs.get("notes", ()), *notes)
        table[source], table[target] = (pd.Series(names(edges[end]), dtype=object) for end in (source, target))
        table[cost] = numbers(edges, cost)
        if (label := usual(edges, "id", given["id"])) is not None:
            table.index = pd.Index(names(edges[label]), dtype=object)
            if len(bad := lines(edges)[table.index.duplicated() | table.index.isna()]):
                raise DataError(
                    f"{label!r} is empty or repeated on {at_lines(bad)}. Give each edge and direction its own, or "
                    "name another column with --id."
                )
    if nodes is not None:
        with within(nodes):
            nodes = nodes.assign(**{str(name): numbers(nodes, str(name)) for name in coordinate_columns(nodes) or ()})
            nodes = nodes.set_axis(names(nodes[needed(nodes, "node-id", given["node-id"])]))
            node_places(nodes, pd.concat([table[source], table[target]]).dropna().unique().tolist())
    with within(edges):
        return road_graph(table, source, target, cost, features, nodes, lines(edges).tolist())


def trips_from(
    frame: pd.DataFrame, graph: RoadGraph, given: dict[str, str | None], gps: Sequence[str]
) -> tuple[str, pd.Series, pd.Series | None]:
    """The form of the trips, which is "path", "path-nodes" or "gps"; the trips; and their departures, if any.

    `given` holds the options path, path-nodes, trip and departure. With a trip column, a trip may span several rows.
    """
    form, columns = _form(frame, given, gps)
    trip, time = (usual(frame, option, given[option]) for option in ("trip", "departure"))
    if len(columns) == 2 and trip is None:
        raise DataError("Each row holds one GPS point. Name the column that tells the trips apart with --trip.")
    groups = [np.array([row]) for row in range(len(frame))]
    if trip is not None:
        if len(bad := lines(frame)[frame[trip].isna()]):
            raise DataError(f"There is no {trip!r} on {at_lines(bad)}. Give every row the name of its trip.")
        groups = [np.asarray(rows) for rows in frame.groupby(trip, sort=False).indices.values()]
        if time is not None and _dated(frame[time]):
            stamps = encoding.numbers(frame[time])
            groups = [rows[np.argsort(stamps[rows], kind="stable")] for rows in groups]
    firsts, trips = [rows[0] for rows in groups], []
    if len(columns) == 2:
        points = np.column_stack([numbers(frame, name) for name in columns])
        trips = [points[rows] for rows in groups]
    elif form == "gps":
        if len(groups) < len(frame):
            raise DataError(f"Some rows share a {trip!r}, though each holds a whole trip. Give each its own name.")
        trips = [[] if cell is None or isinstance(cell, float) else cell for cell in frame[columns[0]].iloc[firsts]]
    else:
        known = graph.labels if form == "path" else graph.nodes
        between = re.compile(f"[{re.escape(separators(known))}]+")
        cells = [[_name(part) for part in between.split(text) if part.strip()] for text in _texts(frame[columns[0]])]
        trips = [[name for row in rows for name in cells[row]] for rows in groups]
    rows = lines(frame)[firsts]
    departures = None if time is None else frame[time].iloc[firsts].set_axis(rows)
    return form, pd.Series(trips, index=rows, dtype=object), departures


def requests_from(frame: pd.DataFrame, graph: RoadGraph, given: dict[str, str | None]) -> list[pd.Series]:
    """The origins and the destinations. `given` holds the options of those names."""
    known = {_name(str(node)): node for node in graph.nodes}  # A model from Python may name nodes "7" or (1, 2).
    ends = []
    for option in ("origin", "destination"):
        column = frame[needed(frame, option, given[option])]
        if len(bad := lines(frame)[column.isna()]):
            raise DataError(f"There is no {option} on {at_lines(bad)}. Give every row one, or leave the row out.")
        ends.append(pd.Series([known.get(name, name) for name in names(column)], index=lines(frame), dtype=object))
    return ends


def separators(known: Iterable[Hashable]) -> str:
    """The characters that can stand between these names."""
    used = set("".join(map(str, known)))
    return "".join(mark for mark in SEPARATORS if mark not in used) or "\0"


def _form(frame: pd.DataFrame, given: dict[str, str | None], gps: Sequence[str]) -> tuple[str, list[Any]]:
    asked = {form: [name] for form in ("path", "path-nodes") if (name := given[form])}
    asked |= {"gps": list(gps)} if gps else {}
    if len(asked) > 1 or len(gps) > 2:
        raise DataError("Give one of --path, --path-nodes and --gps; --gps twice at most, for x and then y.")
    for form, columns in asked.items():
        return form, [find_column(frame, name) for name in columns]
    for form in ("path", "path-nodes", "gps"):
        if name := usual(frame, form):
            return form, [name]
    if pair := coordinate_columns(frame):
        return "gps", pair
    raise DataError(
        f"Name the column of the trips with --path (edges), --path-nodes or --gps, from: {listing(frame.columns)}."
    )


def _dated(column: pd.Series) -> bool:
    return encoding.is_quantity(column) and bool(pd.Series(encoding.numbers(column)).min() >= FIRST_STAMP)


def _at_own_offsets(instants: pd.Series, written: pd.Series) -> pd.Series:
    """Each instant in the offset that its cell gives. One type of column holds only one, and summer time makes two."""
    parts = written.astype(str).str.extract(r":\d\d(?:[.,]\d+)?\s*(?i:[AP]M)?\s*([-+])(\d\d):?(\d\d)?$").fillna("0")
    minutes = np.where(parts[0] == "-", -1, 1) * (60 * parts[1].astype(int) + parts[2].astype(int))
    if minutes.nunique() == 1:
        return instants
    result = instants.astype(object)
    for offset, own in instants.groupby(minutes):
        result[own.index] = own.dt.tz_convert(datetime.timezone(datetime.timedelta(minutes=offset))).astype(object)
    return result


def _texts(column: pd.Series) -> np.ndarray:
    """Cells as text; Parquet holds a route as an array."""
    return labels(column.map(lambda cell: "\n".join(map(str, cell)) if isinstance(cell, np.ndarray) else cell))


def _name(text: str) -> Hashable:
    text = text.strip()
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text or None
