"""The learned functions of a fit, each against its arguments."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from krl_dynamics.analysis.function_curves import FunctionCurve, function_curves
from krl_dynamics.fitting.result import Fit
from krl_dynamics.report import plots
from krl_dynamics.report.page import Page

DEVIATIONS = 1.96  # Of a 95% band.


def add_functions(page: Page, fit: Fit) -> None:
    """A figure for each argument of each function that the fit has changed."""
    iterate, equations = fit.evidence.iterate, fit.model.equations
    if not any(part.functions(fit.model.system) for part in fit.model.blueprint.parts):
        return
    samples = iterate.typical_samples(2000)
    x, t, _, others = np.split(
        iterate.arguments(samples, iterate.states_at(samples)), len(equations.x) + np.arange(3), 1
    )
    curves = function_curves(fit.model, np.hstack([t, x, others]))
    for curve in curves:
        page.figure(function_figure(curve), function_caption(curve, curves))


def function_figure(curve: FunctionCurve) -> Figure:
    """The function beside its formula; and the residual alone, above a histogram of where the log put the argument."""
    figure, (whole, alone) = plots.figure(1, 2, (9, 3.4))
    whole.plot(curve.at, curve.formula, **plots.style("formula") | {"label": "formula's part"})
    for axes, values in ((whole, curve.learned), (alone, curve.learned - curve.formula)):
        edges = values - DEVIATIONS * curve.deviation, values + DEVIATIONS * curve.deviation
        axes.plot(curve.at, values, **plots.style("hybrid") | {"label": "learned"})
        axes.fill_between(curve.at, *edges, color=plots.COLORS["hybrid"], alpha=0.2, linewidth=0, label="95% band")
        axes.set_xlabel(curve.argument)
    counts = alone.inset_axes((0, 0, 1, 0.15), sharex=alone, zorder=0)
    counts.hist(curve.seen, 40, color=plots.MUTED, alpha=0.3)
    counts.set_axis_off()
    whole.set_ylabel(curve.function)
    alone.set_ylabel("the residual alone")
    plots.legend(figure)
    return figure


def function_caption(curve: FunctionCurve, curves: Sequence[FunctionCurve]) -> str:
    """What `function_figure` shows."""
    several = sum(other.function == curve.function for other in curves) > 1
    held = ", with its other arguments at their medians" * several
    return (
        f"The function {curve.function} against {curve.argument}{held}. The grey bars show where the log lies."
        + " A constant added to it would have no effect, so the residual is drawn with a mean of zero." * curve.centred
    )
