"""`krl route`: learn from trips on a road graph, and predict new ones."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krl_dynamics.base.errors import FitError, KRLError
from krl_dynamics.base.files import check_outputs, csv_text, json_text, write_files
from krl_dynamics.cli.options import Force, Jobs, Json, Many, Out, Quiet, Seed, option
from krl_dynamics.cli.reading import TableOptions, with_reading
from krl_dynamics.cli.terminal import Terminal

if TYPE_CHECKING:
    import pandas as pd

    from krl_dynamics.routing.router import KRLRouter

EXAMPLES = [
    "krl route edges.csv trips.csv --id edge --path path --feature highway --out routes/",
    "krl route edges.csv taxis.csv --nodes nodes.csv --gps lon --gps lat --trip trip --departure time",
    "krl route routes/model.krl --predict pairs.csv --out new/",
]
Columns = dict[str, str | None]


def _column(text: str) -> Any:
    return option("COLUMN", text)


@with_reading
def command(
    edges: Annotated[
        Path, typer.Argument(metavar="EDGES", help="A table with a row for each edge and direction, or a saved model.")
    ],
    trips: Annotated[
        Path | None, typer.Argument(metavar="TRIPS", help="A table of routes or GPS trips to learn from.")
    ] = None,
    *,
    source: Annotated[str | None, _column("Where an edge starts. Found if called u, source or from.")] = None,
    target: Annotated[str | None, _column("Where it ends. Found if called v, target or to.")] = None,
    cost: Annotated[str | None, _column("What Dijkstra adds up. Found if called length or cost.")] = None,
    id: Annotated[str | None, _column("The edges' names. Found if called edge or id; else they count from 0.")] = None,
    feature: Annotated[Many, _column("Of the edges, for the residual to see. Repeatable.")] = None,
    nodes: Annotated[Path | None, typer.Option(metavar="FILE", help="Nodes with x and y, for maps and GPS.")] = None,
    node_id: Annotated[str | None, _column("The nodes' names there. Found if called node, osmid or id.")] = None,
    path: Annotated[str | None, _column("Each trip's edges, such as '4 17 9'. Found if called path or route.")] = None,
    path_nodes: Annotated[str | None, _column("Each trip's nodes, in place of its edges.")] = None,
    gps: Annotated[Many, _column("Each trip's points, '[[x, y], ...]'; or twice, for x and y.")] = None,
    trip: Annotated[str | None, _column("Tells trips apart where each has several rows. Found if called trip.")] = None,
    departure: Annotated[str | None, _column("When trips start. Found if called departure or timestamp.")] = None,
    noise: Annotated[float, typer.Option(metavar="METRES", help="The typical GPS error.")] = 10.0,
    residual: Annotated[str, typer.Option(metavar="KIND", help="auto, network, or none for Dijkstra.")] = "auto",
    folds: Annotated[int, typer.Option(min=0, max=20, metavar="N", help="For the comparison; 0 skips it.")] = 3,
    predict: Annotated[Path | None, typer.Option(metavar="FILE", help="Origins and destinations to route.")] = None,
    origin: Annotated[str | None, _column("In that file. Found if called origin or from.")] = None,
    destination: Annotated[str | None, _column("In that file. Found if called destination or to.")] = None,
    reading: TableOptions,
    out: Out = Path("routes"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Learn which routes drivers take, starting from Dijkstra's shortest path.

    It compares Dijkstra, a network alone and the hybrid on held-out routes, and writes model.krl, report.html and
    summary.json; with --predict, also predictions.csv. A saved model needs no trips.
    """
    if trips is None and predict is None:
        raise KRLError("Give a file of trips after the edges, or a saved model and --predict FILE.")
    outputs = ["model.krl", "report.html", "summary.json"] * bool(trips) + ["predictions.csv"] * bool(predict)
    check_outputs([out / name for name in outputs], force, filter(None, [edges, trips, nodes, predict]))

    from krl_dynamics.routing import files
    from krl_dynamics.routing.router import KRLRouter
    from krl_dynamics.storage.models import load

    terminal = Terminal(json, quiet)
    summary: dict[str, Any] = {}
    contents: dict[str, Any] = {}
    given = {"source": source, "target": target, "cost": cost, "id": id, "node-id": node_id, "path": path}
    given |= {"path-nodes": path_nodes, "trip": trip, "origin": origin, "destination": destination}
    requests = None if predict is None else reading.table(predict)
    tables = [reading.table(file) for file in (edges, trips, nodes) if file is not None and trips is not None]
    timed = next(table for table in [*tables[1:], requests] if table is not None)
    with files.within(timed):
        given["departure"] = files.usual(timed, "departure", departure)  # By name, to find it in the requests too.
    if trips is None:
        if not isinstance(router := load(edges), KRLRouter):
            raise KRLError(f"{edges} holds a {type(router).__name__}, not a router. Give a model that krl route wrote.")
    else:
        graph = files.graph_from(tables[0], None if nodes is None else tables[2], given, feature or [])
        if requests is not None:  # A fault in this file should not come to light only after the training.
            _predictions(KRLRouter(graph, residual="none").fit([]), requests, given)
        router = KRLRouter(graph, residual=residual, random_state=seed, n_jobs=jobs)
        summary, contents = _fit(terminal, router, tables, given, gps or [], noise, folds)
    if requests is not None:
        for note in _notes([requests]):
            terminal.warn(note)
        contents["predictions.csv"] = csv_text(_predictions(router, requests, given, terminal))
        summary["predictions"] = len(requests)
    if trips is not None:
        contents["summary.json"] = json_text(summary)
    write_files({out / name: contents[name] for name in outputs})
    terminal.finish(summary, [out / name for name in outputs])


def _fit(
    terminal: Terminal,
    router: "KRLRouter",
    tables: "list[pd.DataFrame]",
    given: Columns,
    gps: list[str],
    noise: float,
    folds: int,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Fit and compare. Gives the summary, and the contents of files by name."""
    from krl_dynamics.report.route import SCORE_HEADER, route_page, score_rows, verdict
    from krl_dynamics.routing import files
    from krl_dynamics.routing.comparison import compare
    from krl_dynamics.routing.trips import check_routes
    from krl_dynamics.storage.models import model_bytes

    graph, comparison = router.graph(), None
    mixed = [name for name in graph.features if name in tables[0].attrs.get("problems", {})]
    notes = _notes(tables)
    notes += [f"The feature {name!r} has text among its numbers: read as categories." for name in mixed]
    with terminal.progress("Reading the trips") as update, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # What the router warns of goes into the notes.
        with files.within(tables[1]):
            form, trips, departures = files.trips_from(tables[1], graph, given, gps)
            routes: Any = router.routes_through(trips) if form == "path-nodes" else trips
            if form == "gps":
                update("Matching the GPS trips to the roads")
                matches = router.match(trips, noise)
                routes, notes = matches.routes, notes + matches.notes
                departures = None if departures is None else departures.iloc[matches.trips]
        with files.within(tables[1], "" if given["id"] else "If the edges' names are in a column, give it as --id."):
            check_routes(graph, routes)
        with files.within(tables[1]):
            router.fit(routes, departures, watch=lambda epoch, _: update(f"Learning: round {epoch + 1}"))
        if router.interrupted_:
            notes.append("The training was interrupted. The model has the best costs found so far.")
        elif folds:
            try:
                comparison = compare(router, routes, departures, folds, update)
            except FitError as error:
                notes.append(f"There is no comparison. {error}")
            except KeyboardInterrupt:
                notes.append("The comparison was interrupted. The model is complete.")
    for note in notes:
        terminal.warn(note)
    subtitle = f"{len(routes):,} routes from {tables[1].attrs['source']}, on {len(graph.labels):,} edges"
    subtitle += "" if departures is None else f", with departures from {departures.name!r}"
    terminal.say(subtitle)
    if comparison is not None:
        terminal.table(SCORE_HEADER, score_rows(comparison), f"Held-out routes, in {folds} folds", highlight=2)
    terminal.say(verdict(router, comparison))
    summary = {
        "routes": len(routes),
        "edges": len(graph.labels),
        "nodes": len(graph.nodes),
        "residual": router.residual_,
        "scores": None if comparison is None else comparison.scores(),
        "notes": notes,
    }
    page = route_page(router, routes, comparison, notes, subtitle)
    return summary, {"model.krl": model_bytes(router), "report.html": page.html()}


def _predictions(
    router: "KRLRouter", requests: "pd.DataFrame", given: Columns, terminal: Terminal | None = None
) -> "pd.DataFrame":
    """The requests, each with its route and that route's cost in the edges' own unit."""
    from krl_dynamics.data import lines
    from krl_dynamics.data.columns import look_up
    from krl_dynamics.routing import files

    graph = router.graph_
    with files.within(requests):
        time = (given["departure"] and look_up(requests, given["departure"])) or files.usual(requests, "departure")
        departures = None if time is None else requests[time].set_axis(lines(requests))
        origins, destinations = files.requests_from(requests, graph, given)
        routes = router.predict(origins, destinations, departures)
    if terminal is not None and time is None and router.clock_.terms.shape[1] > 1:
        terminal.warn("The requests have no departures, so costs are those of an average time. See --departure.")
    between, result = files.separators(graph.labels)[0], requests.copy()
    for name, values in (
        ("predicted route", [between.join(map(str, route)) for route in routes]),
        ("predicted cost", [graph.cost[[graph.edge_position[label] for label in route]].sum() for route in routes]),
    ):
        result.insert(result.shape[1], name, values, allow_duplicates=True)
    return result


def _notes(tables: "list[pd.DataFrame]") -> list[str]:
    """What the reader skipped or assumed. A column of names may well mix numbers and text."""
    return [
        f"{table.attrs['source']}: {note}"
        for table in tables
        for note in table.attrs["notes"]
        if note not in table.attrs.get("problems", {}).values()
    ]
