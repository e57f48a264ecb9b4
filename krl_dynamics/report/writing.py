"""`write_report`: the report that a command writes, from the result of the same work in Python."""

import os
from collections.abc import Callable, Iterable
from inspect import signature
from pathlib import Path
from typing import Any

from krl_dynamics.base.display import renderer
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.files import check_outputs, write_file
from krl_dynamics.report.page import Page


def write_report(result: Any, path: str | os.PathLike[str], /, *data: Any, **options: Any) -> Path:
    """Write a command's report as one HTML file, which replaces any file of that name.

    Args:
        result: A `Fit`, `Explanation`, `Rollout` or `EnergyAudit`, or one of these with its `data` and `options`:

            a `Model`, for `krl linearize`:            x, u=None, outputs=None
            a controller, for `krl control`:           seeds=range(5), plant=None
            what `learn` returns:                      seeds=range(5)
            a fitted estimator, for `krl table`:       X, y, sample_weight=None, folds=5, level=0.95
            a fitted router, for `krl route`:          routes, departures=None, folds=3
    """
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise KRLError(f"A report is a web page, so its path must end in .html; got {str(path)[:200]!r}.")
    # By name, so that one kind of report does not wait for the libraries of the others.
    kind = next((base.__name__ for base in type(result).__mro__ if base.__name__ in _PAGES), None)
    if kind is None:
        raise KRLError(
            f"There is no report of a {type(result).__name__}. Give a fit, an explanation, a rollout, an energy "
            "audit, a model, a controller, a fitted estimator or a fitted router."
        )
    build = renderer(page) if isinstance(page := _PAGES[kind], str) else page
    try:
        signature(build).bind(result, *data, **options)
    except TypeError as error:
        raise KRLError(f"For the report of a {type(result).__name__}: {error}. See help(krl.write_report).") from None
    check_outputs([target := Path(path).expanduser()], force=True)
    write_file(target, build(result, *data, **options).html())
    return target


def _linear_page(model: Any, x: Any, u: Any = None, outputs: Any = None) -> Page:
    from krl_dynamics.analysis.linearization import linearization
    from krl_dynamics.report.linearization import figures_of, linearization_page

    linear = linearization(model, x, u, outputs=outputs)
    return linearization_page(linear, figures_of(linear))


def _controller_page(controller: Any, seeds: Iterable[int] = range(5), plant: Any = None) -> Page:
    from krl_dynamics.control.playing import play

    seeds, shown = list(seeds), controller.model if plant is None else plant
    return _episodes_page(controller, shown, seeds, play(controller, shown, seeds), None)


def _learned_page(learned: Any, seeds: Iterable[int] = range(5)) -> Page:
    seeds = list(seeds)
    return _episodes_page(learned.agent.controller, learned.fit.model, seeds, learned.agent.play(seeds), learned)


def _episodes_page(controller: Any, shown: Any, seeds: list[int], played: list[Any], learned: Any) -> Page:
    from krl_dynamics.report import control

    if not played:
        raise KRLError("seeds is empty. Give at least one, as in seeds=[0].")
    title = f"Control of {shown.system.name} by {type(controller).__name__}"
    summary = {"seeds": seeds, **control.summarize(played, controller.task)}
    return control.control_page(title, summary, control.episodes_figure(played, shown, controller.task), learned)


def _estimator_page(model: Any, X: Any, y: Any, sample_weight: Any = None, folds: int = 5, level: float = 0.95) -> Page:
    import pandas as pd

    from krl_dynamics.report.table import table_page
    from krl_dynamics.tabular.comparison import compare
    from krl_dynamics.tabular.rows import as_frame, row_weights

    model.score(X, y, sample_weight)  # This checks that it is fitted, and that the data suit it.
    frame, targets = as_frame(X).reset_index(drop=True), pd.DataFrame(y).reset_index(drop=True)
    frame = frame if hasattr(model, "feature_names_in_") else frame.set_axis(model.columns_, axis=1)
    several = targets.shape[1] > 1
    names = [name if isinstance(name, str) else f"y{name}" if several else "y" for name in targets]
    weights, targets = row_weights(sample_weight, frame.index), targets.set_axis(names, axis=1)
    wanted = targets.iloc[:, 0] if hasattr(model, "classes_") else targets
    comparison = compare(model, frame, wanted, weights, folds, level=level) if folds else None
    rows = frame.assign(**targets)[weights > 0]
    return table_page(model, rows, names, comparison, model.notes_, f"{len(frame):,} rows", level)


def _router_page(router: Any, routes: Any, departures: Any = None, folds: int = 3) -> Page:
    from krl_dynamics.report.route import route_page
    from krl_dynamics.routing.comparison import compare

    router.score(routes, departures)  # This checks that it is fitted, and that the routes suit it.
    comparison = compare(router, routes, departures, folds) if folds else None
    return route_page(router, routes, comparison, subtitle=f"{len(routes):,} routes")


_PAGES: dict[str, str | Callable[..., Page]] = {
    "Fit": "fit.fit_page",
    "Explanation": "explanation.explanation_page",
    "Rollout": "simulation.rollout_page",
    "EnergyAudit": "energy_page.audit_page",
    "Model": _linear_page,
    "Controller": _controller_page,
    "Learned": _learned_page,
    "KRLEstimator": _estimator_page,
    "KRLRouter": _router_page,
}
