"""The page of an explanation."""

from matplotlib.figure import Figure

from krl_dynamics.analysis.explaining.result import Explanation
from krl_dynamics.report import plots
from krl_dynamics.report.page import Page

MOST_CURVES = 6
_CAPTIONS = {
    "Terms": "A share is the term's part of the squared error that the terms remove together.",
    "Parameters": "Fitted again, together with the terms.",
    "Scores": "On held-out data, the same for each model.",
}


def explanation_figure(explanation: Explanation) -> Figure:
    """Each term, and what the hybrid learned in its place."""
    curves = explanation.curves[:MOST_CURVES]
    columns = min(len(curves), 2)
    rows = -(-len(curves) // columns)
    figure, grid = plots.figure(rows, columns, (6.0 + 3.4 * (columns - 1), 0.6 + 2.7 * rows), squeeze=False)
    for axes, curve in zip(grid.flat, curves, strict=False):
        axes.plot(curve.x, curve.learned, ".", color=plots.COLORS["hybrid"], markersize=4, alpha=0.5, label="hybrid")
        if curve.term:
            axes.set_title(curve.term, fontsize=10)
            axes.plot(curve.x, curve.written, ".", color=plots.COLORS["formula"], markersize=2.5, label="term")
        axes.set(xlabel=curve.variable, ylabel=f"added to {curve.equation}")
    for axes in grid.flat[len(curves) :]:
        axes.set_visible(False)
    plots.legend(figure)
    return figure


def explanation_page(explanation: Explanation, subtitle: str = "") -> Page:
    """The verdict, the terms, the scores, and the formula as TOML and as LaTeX."""
    tone = "warning" if not explanation.adequate else "good" if explanation.terms else "neutral"
    page = Page("What the formula missed", subtitle, explanation.verdict, tone)  # type: ignore[arg-type]
    page.notes(explanation.notes)
    for title, (header, rows) in explanation.tables().items():
        page.section(title)
        page.table(header, rows, _CAPTIONS[title])
    if explanation.curves:
        page.section("The missing part")
        caption = (
            "Each dot is a point of the data. The hybrid's show what it adds to all the rest of the written formula. "
            "Their scatter is what the term does not describe, the network's own errors included."
        )
        page.figure(explanation_figure(explanation), caption)
    page.section("The formula as TOML")
    page.code(explanation.to_toml())
    page.section("The formula as LaTeX")
    page.code(explanation.to_latex())
    return page
