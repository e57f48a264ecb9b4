"""`krl route`: learn from trips on a road graph, and predict new ones."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.files import check_outputs, csv_text, json_text, write_files
from krl_dynamics.cli.options import Force, Jobs, Json, Many, Out, Quiet, Seed, option
from krl_dynamics.cli.reading import TableOptions, with_reading
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = [
    "krl route edges.csv trips.csv --id edge --path path --feature highway --out routes/",
    "krl route edges.csv taxis.csv --nodes nodes.csv --gps lon --gps lat --trip trip --departure time",
    "krl route routes/model.krl --predict pairs.csv --out new/",
]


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
    feature: Annotated[Many, _column("A column of the edges for the residual. Repeatable.")] = None,
    nodes: Annotated[Path | None, typer.Option(metavar="FILE", help="Nodes with x and y, for maps and GPS.")] = None,
    node_id: Annotated[str | None, _column("The nodes' names there. Found if called node, osmid or id.")] = None,
    path: Annotated[str | None, _column("Each trip's edges, such as '4 17 9'. Found if called path or route.")] = None,
    path_nodes: Annotated[str | None, _column("Each trip's nodes, in place of its edges.")] = None,
    gps: Annotated[Many, _column("Each trip's points, '[[x, y], ...]'; or twice, for x and y.")] = None,
    trip: Annotated[str | None, _column("Tells trips apart where each has several rows. Found if called trip.")] = None,
    departure: Annotated[str | None, _column("When trips start. Found if called departure or timestamp.")] = None,
    noise: Annotated[float, typer.Option(metavar="METRES", help="The typical GPS error.")] = 10.0,
    residual: Annotated[str, typer.Option(metavar="KIND", help="auto, network, or none for Dijkstra.")] = "auto",
    folds: Annotated[int, typer.Option(min=0, max=20, metavar="N", help="Cross-validation folds; 0 skips it.")] = 3,
    predict: Annotated[Path | None, typer.Option(metavar="FILE", help="Origins and destinations to route.")] = None,
    origin: Annotated[str | None, _column("The origins in that file. Found if called origin or from.")] = None,
    destination: Annotated[str | None, _column("The destinations. Found if called destination or to.")] = None,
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

    from krl_dynamics.cli.route_fit import fit, predictions, reader_notes
    from krl_dynamics.cli.table_columns import echoed
    from krl_dynamics.data.columns import lines, look_up
    from krl_dynamics.routing import files
    from krl_dynamics.routing.router import KRLRouter
    from krl_dynamics.storage.models import load

    terminal = Terminal(json, quiet)
    summary: dict[str, Any] = {}
    contents: dict[str, Any] = {}
    given = {"source": source, "target": target, "cost": cost, "id": id, "node-id": node_id, "path": path}
    given |= {"path-nodes": path_nodes, "trip": trip, "origin": origin, "destination": destination}
    given["departure"] = departure

    def read(file: Path, *options: str) -> Any:
        return files.read(partial(reading.table, file), given, options)

    tables = []
    if trips is not None:
        tables = [read(edges, "source", "target", "id"), read(trips, "path", "path-nodes", "trip", "departure")]
        tables += [read(nodes, "node-id")] if nodes else []
        given["departure"] = files.usual(tables[1], "departure", departure)  # By name, to find it in the requests too.
    requests, asked = None, dict(given)
    if predict is not None:
        if trips is not None and given["departure"]:  # The requests need not have the trips' column.
            asked["departure"] = look_up(reading.table(predict), given["departure"])
        requests = files.read(partial(reading.table, predict), asked, ("origin", "destination", "departure"))
    if trips is None:
        if not isinstance(router := load(edges), KRLRouter):
            raise KRLError(f"{edges} holds a {type(router).__name__}, not a router. Give a model that krl route wrote.")
    else:
        graph = files.graph_from(tables[0], None if nodes is None else tables[2], given, feature or [])
        if requests is not None:  # A fault in this file should not come to light only after the training.
            predictions(KRLRouter(graph, residual="none").fit([]), requests, requests, asked)
        router = KRLRouter(graph, residual=residual, random_state=seed, n_jobs=jobs)
        summary, contents = fit(terminal, router, tables, given, gps or [], noise, folds)
    if predict is not None and requests is not None:
        for note in reader_notes([requests]):
            terminal.warn(note)
        shown = echoed(requests.set_axis(lines(requests)), reading.table(predict, True), [])
        contents["predictions.csv"] = csv_text(predictions(router, requests, shown, asked, terminal))
        summary["predictions"] = len(requests)
    if trips is not None:
        contents["summary.json"] = json_text(summary)
    write_files({out / name: contents[name] for name in outputs})
    terminal.finish(summary, [out / name for name in outputs])
