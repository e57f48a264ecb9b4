"""The report on a table model, and the tables and verdict that the terminal shows too."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from krl_dynamics.report import table_plots
from krl_dynamics.report.cells import cell
from krl_dynamics.report.page import Page
from krl_dynamics.tabular.comparison import Comparison
from krl_dynamics.tabular.estimator import KRLEstimator

PARAMETER_HEADER = ("parameter", "start", "fitted", "standard error", "")
MAX_GROUPS = 30  # Listed for each parameter; summary.json has them all.
MAX_OUTPUTS = 6  # That are drawn.


def score_table(comparison: Comparison, output: int) -> tuple[list[str], list[list[object]]]:
    """The header and the rows. The model that is saved comes last."""
    scores = comparison.scores(output)
    return ["model", *next(iter(scores.values()))], [[model, *found.values()] for model, found in scores.items()]


def parameter_rows(model: KRLEstimator) -> list[list[object]]:
    """A row for each parameter, or for each of its groups."""
    rows: list[list[object]] = []
    for name, whole in model.parameters_.items():
        start = model.fitted_.hybrid.physics.parameters[name].value
        each = {f"{name} [{group}]": estimate for group, estimate in whole.groups.items()} or {name: whole}
        for label, estimate in list(each.items())[:MAX_GROUPS]:
            flags = {
                "fixed": estimate.fixed,
                "not determined": not estimate.identifiable,
                "on its bound": estimate.at_bound,
            }
            remark = ", ".join(flag for flag, holds in flags.items() if holds)
            rows.append(
                [label, start, cell(estimate.value, 6), None if estimate.fixed else cell(estimate.stderr, 3), remark]
            )
        if len(each) > MAX_GROUPS:
            rows.append([name, None, None, None, f"{len(each) - MAX_GROUPS} more groups are in summary.json"])
    return rows


def verdict(
    model: KRLEstimator, comparison: Comparison | None, targets: Sequence[str]
) -> tuple[str, Literal["good", "neutral", "warning"]]:
    """What the comparison shows, in plain words, and the tone for it."""
    if comparison is None:
        return "The model was not cross-validated, so its error on new rows is unknown.", "neutral"
    said = [_verdict(model, comparison, output) for output in range(len(targets))]
    text = " ".join(f"{name}: " * (len(targets) > 1) + words for name, (words, _) in zip(targets, said, strict=True))
    tones = {tone for _, tone in said}
    return text, "warning" if "warning" in tones else "good" if "good" in tones else "neutral"


def table_page(
    model: KRLEstimator,
    frame: pd.DataFrame,
    targets: Sequence[str],
    comparison: Comparison | None,
    notes: Sequence[str],
    subtitle: str,
    level: float,
) -> Page:
    """The whole report. `frame` holds the training rows, the `targets` among its columns."""
    page = Page(f"A model of {', '.join(targets)}", subtitle, *verdict(model, comparison, targets))
    page.notes(notes, warning=True)
    for output, name in enumerate(targets if comparison else ()):
        assert comparison is not None
        page.section(
            f"{name} on held-out rows",
            f"{len(comparison.rows):,} rows, each predicted by models that never saw it.",
        )
        header, rows = score_table(comparison, output)
        page.table(
            header, rows, "The network is the hybrid's learner without the formula." * (len(rows) == 3), len(rows) - 1
        )
        if comparison.covered is not None:
            page.text(f"The {100 * level:g}% prediction intervals held {comparison.covered[output]:.1%} of these rows.")
        if output >= MAX_OUTPUTS:
            continue
        if comparison.classes:
            page.figure(
                table_plots.reliability(comparison), "A model that states its chances honestly lies on the diagonal."
            )
        else:
            page.figure(
                table_plots.errors(comparison, output, name), "Held-out errors, on the same scale for each model."
            )
    if model.knowledge is not None:
        page.section("The formula")
        page.code("\n".join(map(str, [model.knowledge] if isinstance(model.knowledge, str) else model.knowledge)))
        if parameters := parameter_rows(model):
            page.table(PARAMETER_HEADER, parameters)
    if (curve := table_plots.curve(model, frame, targets[:MAX_OUTPUTS], level)) is not None:
        page.section("The fit")
        page.figure(curve, "Beyond the data, the residual stays bounded and the interval widens.")
    if model.residual_kept_ and model.features_:
        page.section("What the residual adds", f"It sees: {', '.join(model.features_)}.")
        for output, name in enumerate(targets[:MAX_OUTPUTS]):
            caption = (
                "Against the columns on which it depends most. A clear shape suggests a term that the formula lacks."
            )
            page.figure(table_plots.residuals(model, frame, output, name), caption)
    return page


def _verdict(model: KRLEstimator, comparison: Comparison, output: int) -> tuple[str, str]:
    scores = comparison.scores(output)
    measure = next(iter(next(iter(scores.values()))))
    shown = {name: cell(found[measure]) for name, found in scores.items()}
    if len(scores) == 1:
        return "The {0}'s held-out {2} is {1}.".format(*shown.popitem(), measure), "neutral"
    pair = f"the held-out {measure} is {shown['hybrid']}, against the formula's {shown['formula']}."
    if comparison.clearly_better("network", "hybrid", output):
        pair += f" A network alone does better still, with {shown['network']}: check the formula."
    if comparison.clearly_better("hybrid", "formula", output):
        return f"The residual helps: {pair}", "good"
    if not model.residual_kept_ and not comparison.clearly_better("network", "hybrid", output):
        return (
            f"The formula is enough: its held-out {measure} is {shown['formula']}, and no residual was kept.",
            "neutral",
        )
    if comparison.clearly_better("formula", "hybrid", output):
        return f"The residual does harm here, so use --residual none: {pair}", "warning"
    return f"The residual makes no clear difference: {pair}", "neutral"
