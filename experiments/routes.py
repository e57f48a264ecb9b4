"""Route prediction against Dijkstra, in Shanghai and in Porto."""

import time
import warnings
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd

from experiments.datasets.routes import Routes, porto, shanghai
from experiments.markdown import select, spread, table
from experiments.registry import Row
from krl_dynamics import KRLRouter, edge_f1

TITLE = "Routes"

CENTRE = (-8.611, 41.149)  # Porto's: longitude and latitude.
PAPER_INTERSECTIONS = 69
LEAST_EDGES = 3  # A shorter stretch leaves nothing to choose.
FOLDS = 5


@dataclass(frozen=True, eq=False)
class TimedRoutes(Routes):
    """Routes with their departures [Unix s]."""

    train_departures: np.ndarray
    test_departures: np.ndarray


@cache
def _matched() -> tuple[Routes, np.ndarray]:
    edges, nodes, trips = porto()
    with warnings.catch_warnings(action="ignore"):  # That some trips leave the city is known.
        matches = KRLRouter(edges, nodes=nodes).match(trips["points"])
    return Routes(edges, nodes, matches.routes, []), trips["departure"].to_numpy()[matches.trips]


def porto_area(fold: int, intersections: int | None = PAPER_INTERSECTIONS) -> TimedRoutes:
    """The intersections nearest to Porto's centre, or all of them, with each matched trip's longest stretch there.

    The trips are dealt at random into five folds. `fold` is the test, and the other four are the training set.
    """
    city, departures = _matched()
    plane = (city.nodes[["x", "y"]] - CENTRE) * (np.cos(np.radians(CENTRE[1])), 1)
    nodes = city.nodes.loc[(plane**2).sum(axis=1).sort_values(kind="stable").index[:intersections]]
    inside = city.edges["u"].isin(nodes.index) & city.edges["v"].isin(nodes.index)
    labels = set(inside.index[inside])
    stretches = [
        max((list(run) for within, run in groupby(route, labels.__contains__) if within), key=len, default=[])
        for route in city.train
    ]
    kept = np.flatnonzero([len(stretch) >= LEAST_EDGES for stretch in stretches])
    held = np.random.default_rng(0).permutation(len(kept)) % FOLDS == fold
    train, test = kept[~held], kept[held]
    return TimedRoutes(
        city.edges[inside],
        nodes,
        [stretches[trip] for trip in train],
        [stretches[trip] for trip in test],
        departures[train],
        departures[test],
    )


def grid_city(side: int, count: int, seed: int) -> Routes:
    """A simulated city with `count` training routes and as many test routes. Its drivers like every third street."""
    generator = np.random.default_rng(seed)
    cells = np.indices((side, side)).reshape(2, -1).T
    nodes = pd.DataFrame(100 * cells + generator.uniform(-15, 15, cells.shape), columns=["x", "y"])
    u, v = np.nonzero(np.abs(cells[:, None] - cells).sum(axis=2) == 1)
    main = ((cells[u] == cells[v]) & (cells[u] % 3 == 1)).any(axis=1)
    length = np.hypot(*(nodes.to_numpy()[u] - nodes.to_numpy()[v]).T)
    edges = pd.DataFrame({"u": u, "v": v, "length": length, "highway": np.where(main, "primary", "residential")})
    drivers = KRLRouter(edges.assign(length=length * np.where(main, 0.5, 1)), residual="none").fit([])
    routes = drivers.predict(*np.transpose([generator.choice(side**2, 2, replace=False) for _ in range(2 * count)]))
    return Routes(edges, nodes, routes[:count], routes[count:])


def jobs(quick: bool) -> list[Row]:
    """A job's seed picks Shanghai's training routes, or Porto's test fold."""
    if quick:
        return [{"data": "simulated grid", "seed": 0}]
    samples = [{"data": "Shanghai", "sample": count, "seed": seed} for count in (100, 1000) for seed in range(3)]
    areas = [{"data": area, "seed": fold} for area in ("Porto's centre", "Porto") for fold in range(FOLDS)]
    return [*samples, {"data": "Shanghai", "seed": 0}, *areas]


def run(job: Row, quick: bool) -> Row:
    """Test F1 with default settings."""
    seed, whole = job["seed"], job["data"] == "Porto"
    if job["data"].startswith("Porto"):
        city = porto_area(seed, None if whole else PAPER_INTERSECTIONS)
        train, features, times = city.train, None, (city.train_departures, city.test_departures)
    else:
        city = grid_city(7, 60, seed) if quick else shanghai()
        train, features, times = (
            city.sample(job["sample"], seed) if "sample" in job else city.train,
            "highway",
            [None] * 2,
        )
    settings = {"features": features, "nodes": city.nodes, "random_state": seed}
    began = time.process_time()
    router = KRLRouter(city.edges, **settings).fit(train, times[0])
    result = {"seconds": time.process_time() - began, "edges": len(city.edges), "routes": len(train)}
    ends = city.ends(city.test)
    f1 = {
        "dijkstra": edge_f1(city.test, router.predict_physics(*ends)),
        "hybrid": edge_f1(city.test, router.predict(*ends, times[1])),
    }
    result |= {method: scores.mean() for method, scores in f1.items()}
    if whole:
        centre = set(porto_area(seed).edges.index)
        crossing = [not centre.isdisjoint(route) for route in city.test]
        return result | {f"{method} crossing": scores[crossing].mean() for method, scores in f1.items()}
    alone = KRLRouter(city.edges, cost=None, residual="network", **settings).fit(train, times[0])
    return result | {"network": alone.score(city.test, times[1])}


def render(rows: list[Row]) -> str:
    """One line for each data set and training size."""
    lines = []
    for data, sample in dict.fromkeys((row["data"], row.get("sample")) for row in rows):
        own = [row for row in rows if (row["data"], row.get("sample")) == (data, sample)]
        for label, part in ((data, ""), ("Porto, the trips through its centre", " crossing")):
            if f"hybrid{part}" in own[0]:
                dijkstra, hybrid = (select(own, method + part) for method in ("dijkstra", "hybrid"))
                network = spread(select(own, "network")) if "network" in own[0] else None
                sizes = own[0]["edges"], round(select(own, "routes").mean())
                gain, seconds = f"{np.mean(hybrid - dijkstra):+.3f}", f"{np.median(select(own, 'seconds')):.1f}"
                lines.append([label, *sizes, f"{dijkstra.mean():.3f}", network, spread(hybrid), gain, seconds])
    header = ["data", "edges", "training routes", "Dijkstra", "network alone", "hybrid", "gain", "CPU seconds a fit"]
    return f"""The mean F1 of each test route's edges, with `KRLRouter`'s defaults; ± is the spread over runs.

{table(header, lines)}

- Shanghai's test routes join pairs of nodes that no training route joins. The router sees the road class and the
  nodes' coordinates. The network alone is the same model without the lengths.
- Porto's 1,500 GPS trips, all from one morning, are matched by `KRLRouter.match` and dealt into five folds.
- Porto's centre is the {PAPER_INTERSECTIONS} intersections nearest to {CENTRE}, with each trip's longest stretch
  among them. The paper has as many, and reports 0.76 against Dijkstra's 0.64 on 7,734 trips; it does not say
  which intersections. Ours leave few alternatives, so Dijkstra is nearly right, and the paper's gain of 0.12
  cannot be had there.
- The trips through the centre are predicted from end to end, by the routers of the whole city.
"""
