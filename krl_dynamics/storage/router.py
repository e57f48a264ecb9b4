"""A fitted router in a model file: its graph, and the costs that it learned."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import StorageError, check_choice
from krl_dynamics.residual.encoding import is_quantity
from krl_dynamics.residual.network import check_hidden
from krl_dynamics.routing.departures import SLOTS, UNITS, Clock
from krl_dynamics.routing.graph import RoadGraph
from krl_dynamics.routing.router import RESIDUALS, KRLRouter
from krl_dynamics.routing.search import Costs
from krl_dynamics.routing.shapes import Shapes
from krl_dynamics.routing.sources import MAX_COST
from krl_dynamics.storage.container import Contents

MAX_NESTING = 8


def pack(router: KRLRouter) -> Contents:
    """The router as data."""
    if not hasattr(router, "costs_"):
        raise StorageError("Cannot save a router that is not fitted. Call fit(routes) first.")
    graph = router.graph_
    arrays = {"tail": graph.tail, "head": graph.head, "cost": graph.cost, "clock": router.clock_.terms}
    arrays |= router.costs_._asdict()
    if graph.shapes is not None:
        arrays |= {"points": graph.shapes.points, "point_start": graph.shapes.start}
    features = []
    for number, (name, column) in enumerate(graph.features.items()):
        values, levels = (column.to_numpy(), None) if is_quantity(column) else pd.factorize(column)
        arrays[f"feature.{number}"] = values
        features.append({"name": name, "levels": None if levels is None else levels.tolist()})
    description = {
        "labels": [_plain(label) for label in graph.labels],
        "nodes": [_plain(node) for node in graph.nodes],
        "features": features,
        "unit": router.clock_.unit,
        "residual": router.residual,
        "hidden": check_hidden(router.hidden),
        "random_state": int(router.random_state),
        "kept": router.residual_,
        "held_out_f1": router.held_out_f1_,
        "interrupted": router.interrupted_,
    }
    return Contents(description, arrays)


def unpack(contents: Contents) -> KRLRouter:
    """The router again. Compiled code trusts these arrays, so every index and cost is checked here."""
    fields = contents.description
    labels, nodes = ([_hashable(name) for name in fields[key]] for key in ("labels", "nodes"))
    size = len(labels)
    if not size or len(set(labels)) < size or len(set(nodes)) < len(nodes):
        raise StorageError("its edges or nodes are missing, or have the same names")

    def array(name: str, shape: tuple[int | None, ...], low: float, high: float, kind: type = np.float64) -> np.ndarray:
        values = contents.array(name, shape)
        if values.dtype != kind or not ((values >= low) & (values <= high)).all():
            raise StorageError(f"the array {name!r} has values of the wrong type or out of range")
        return values

    shapes = None
    if "points" in contents.arrays:
        points = array("points", (None, 2), -MAX_COST, MAX_COST)
        shapes = Shapes(points, array("point_start", (size + 1,), 0, len(points), np.int64))
        if shapes.start[0] or shapes.start[-1] != len(points) or np.diff(shapes.start).min() < 2:
            raise StorageError("an edge's line has fewer than two points")
    features = {}
    for number, feature in enumerate(fields["features"]):
        values, levels = contents.array(f"feature.{number}", (size,)), feature["levels"]
        features[str(feature["name"])] = values if levels is None else np.array([*map(str, levels)], object)[values]
    tail, head = (array(name, (size,), 0, len(nodes) - 1, np.int64) for name in ("tail", "head"))
    cost, base = (array(name, (size,), 0, 1e250) for name in ("cost", "base"))
    graph = RoadGraph(labels, nodes, tail, head, cost, pd.DataFrame(features, index=range(size)), shapes)
    clock = Clock(array("clock", (SLOTS, None), -1, 1), fields["unit"])
    if clock.unit not in (None, *UNITS) or not clock.terms.size:
        raise StorageError("its departure terms are not valid")
    check_choice("residual", fields["residual"], RESIDUALS)
    check_choice("residual", fields["kept"], RESIDUALS[1:])

    router = KRLRouter(
        graph, residual=fields["residual"], hidden=check_hidden(fields["hidden"]), random_state=fields["random_state"]
    )
    effects = array("effects", (size, clock.terms.shape[1]), -MAX_COST, MAX_COST)
    router.costs_ = Costs(base, effects, array("turns", (int(graph.links.turn_start[-1]),), 0, MAX_COST))
    router.graph_, router.clock_, router.residual_ = graph, clock, fields["kept"]
    router.held_out_f1_ = {str(name): float(score) for name, score in fields["held_out_f1"].items()}
    router.interrupted_ = bool(fields["interrupted"])
    return router


def _plain(name: Any, depth: int = 0) -> Any:
    name = name.item() if isinstance(name, np.number | np.bool_) else name
    if isinstance(name, tuple) and depth < MAX_NESTING:
        return [_plain(part, depth + 1) for part in name]
    if not isinstance(name, str | int | float):
        raise StorageError(
            f"Cannot save a graph in which a node or an edge is named by a {type(name).__name__}, since only code "
            "could rebuild it. Name them with numbers, text, or tuples of those."
        )
    return name


def _hashable(name: Any) -> Hashable:
    return tuple(map(_hashable, name)) if isinstance(name, list) else name
