"""The report of a fit."""

import re

import numpy as np

from krl_dynamics.analysis.audit import energy_audit
from krl_dynamics.base.errors import KRLError, listing
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.residuals import FUNCTIONS
from krl_dynamics.fitting.result import Fit
from krl_dynamics.report import fit_plots, fit_verdict, fit_words
from krl_dynamics.report.energy import audit_caption, audit_figure
from krl_dynamics.report.fit_diagnostics import add_diagnostics
from krl_dynamics.report.fit_force import LearnedForce
from krl_dynamics.report.fit_functions import add_functions
from krl_dynamics.report.fit_portrait import portrait_figure
from krl_dynamics.report.intervals import add_intervals
from krl_dynamics.report.page import Page

AUDITED = 40_000  # The most samples times states in the energy audit.


def fit_page(fit: Fit, source: str = "", plotted: bool = True) -> Page:
    """The whole report. `source` says what was fitted; unless `plotted`, it has only words and tables."""
    system, (verdict, tone) = fit.model.system, fit_verdict.verdict(fit)
    samples, duration = sum(map(len, fit.runs)), sum(run.t[-1] - run.t[0] for run in fit.runs)
    extent = f"{samples:,} samples of {listing(fit.evidence.iterate.record.channels, 4)} over {duration:,.4g} s"
    extent += f" in {len(fit.runs):,} runs" * (len(fit.runs) > 1)
    page = Page(f"Fit of {system.name}", f"{source}: {extent}" if source else extent, verdict, tone)
    measure = "Normalised RMSE" if len(fit.scores.get("hybrid", ())) > 1 else "RMSE"
    errors = {f"{measure}, {model}": fit_words.error_text(fit, model) for model in fit.shown}
    horizon = {"Horizon": f"{fit.horizon:.3g} s"} if fit.scores else {}
    page.facts({**errors, "Residual": re.sub(r"\(.*\)", "", fit.choice), **horizon})
    if notes := fit_words.notes(fit):
        page.section("Notes")
        page.notes(notes)
    _predictions(page, fit, plotted)
    _parameters(page, fit)
    _residual(page, fit, plotted)
    if plotted:
        page.section("Phase portrait")
        caption = "The states as the model fits them to the log, which fills in what was not measured."
        page.figure(portrait_figure(fit), caption + " Beside them, a free run." * bool(fit.scores))
    if plotted and fit.model.equations.energy is not None:
        _energy(page, fit)
    if plotted and fit.scores:
        page.section("Uncertainty")
        add_intervals(page, fit)
    if plotted:
        add_diagnostics(page, fit)
    page.section("System", "The formula with its fitted values, as a system file. The residual is in the model file.")
    page.code(system.to_toml())
    return page


def _predictions(page: Page, fit: Fit, plotted: bool) -> None:
    page.section("Predictions" if fit.scores else "The log")
    caption = "The log. None of it could be held out."
    if fit.scores:
        count = sum(len(piece.t) for piece in fit.held_out)
        page.text(
            f"Each model predicted {count:,} samples that played no part in fitting it. "
            "It took its start from the samples before each stretch, and then ran freely, with no measurement to "
            "correct it. After ± stands the standard deviation of the RMSE among the folds. The normalised RMSE is "
            "that over the signal's standard deviation, so guessing the mean scores about 100%."
        )
        page.table(*fit_words.score_table(fit), highlight=fit_words.best_row(fit))
        if plotted:
            many = len(fit.scores["hybrid"]) > fit_plots.MOST_CHANNELS
            page.figure(
                fit_plots.held_out_figure(fit),
                "Held-out data, measured and predicted. Of a long free run this is the end, where errors have had "
                "the most time to grow." + " These are the channels that are predicted worst." * many,
            )
        caption = "The log. Each of its folds was held out in turn, and the saved model is fitted to them all."
        if fit.evidence.validation:
            caption = "The log that was fitted. The scores come from the validation runs."
    if plotted:
        page.figure(fit_plots.log_figure(fit), caption)


def _parameters(page: Page, fit: Fit) -> None:
    if not fit.parameters:
        return
    page.section("Parameters")
    if fit.base_parameters:
        page.text(
            "The links' inertias show only in combinations, which are given in their place. In these, _m is a link's "
            "mass, _mx that times its centre, and _Ixx its inertia about its joint. The summary has each sum in full."
        )
    header, rows = fit.parameter_table()
    if not fit.extended:
        page.table(header, rows)
        return
    for row in rows:
        estimate = fit.parameters.get(row[0])  # None for one run's own value.
        row.append(
            f"{fit.physics.values[row[0]]:.6g}"
            if estimate and estimate.identifiable and row[0] in fit.physics.values
            else ""
        )
    caption = "Where the last column differs much, the formula alone bent that parameter to cover for what it lacks."
    page.table([*header, "in the formula alone"], rows, caption)


def _residual(page: Page, fit: Fit, plotted: bool) -> None:
    page.section("What was learned", fit_words.structure_text(fit))
    if plotted:
        add_functions(page, fit)
    if plotted and fit.structure != FUNCTIONS and (fit.model.features or fit.model.terms):
        force = LearnedForce(fit)
        for rate in force.rates:
            page.figure(force.figure(rate), force.caption(rate))
    if len(fit.candidates) > 1:
        rows = [
            [name, fit_words.percent(share), "chosen" * (name == fit.choice)] for name, share in fit.candidates.items()
        ]
        errors = (
            "one-step errors by the Kalman filter, since the log is under feedback"
            if fit.feedback
            else "free-run errors"
        )
        page.table(
            ["candidate", "normalised RMSE", ""],
            rows,
            f"The candidates in the order in which they were tried, with their cross-validated {errors}. One "
            "replaces a simpler one only if it is clearly better across the folds, and if its free run over the whole "
            "log holds up.",
            highlight=list(fit.candidates).index(fit.choice) if fit.choice in fit.candidates else None,
        )


def _energy(page: Page, fit: Fit) -> None:
    """Audit the longest unbroken stretch, as it was screened."""
    iterate, ranges = fit.evidence.iterate, fit.evidence.problem.estimator.ranges
    record, system = iterate.record, fit.model.system
    first, last = ranges.pairs()[int(ranges.sizes.argmax())]
    part, number = slice(first, min(last, first + AUDITED // iterate.states)), int(record.run_of[first])
    columns = np.hstack([record.y[part], record.inputs[part, 0]]).T
    run = Run(record.t[part], dict(zip([*record.channels, *system.inputs], columns, strict=True)))
    where = f" of run {number + 1}" * (len(fit.runs) > 1)
    page.section("Energy", f"Where the energy went, from t = {run.t[0]:.6g} to {run.t[-1]:.6g} s{where}.")
    try:
        audit = energy_audit(fit.model, run, dict(zip(system.parameters, iterate.theta[number], strict=True)))
    except KRLError as error:
        page.text(f"There is no audit. {error}")
    else:
        page.figure(audit_figure(audit), audit_caption(audit))
