"""The explanation of a fit to runs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from krl_dynamics.analysis.explaining.choices import Wanted, own_terms, unused_note
from krl_dynamics.analysis.explaining.curves import Curve, curves_of
from krl_dynamics.analysis.explaining.result import Explanation, FoundTerm, found_terms, is_adequate, share_explained
from krl_dynamics.base.errors import listing
from krl_dynamics.base.terms import Term
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.attribution import in_chart, typical_samples
from krl_dynamics.fitting.ladder import Ladder, misfit
from krl_dynamics.fitting.library import library as usual_terms
from krl_dynamics.fitting.library import taken_names
from krl_dynamics.fitting.objective import correlation_lengths
from krl_dynamics.fitting.preparation import SEARCH_SAMPLES
from krl_dynamics.fitting.result import Evidence, Fit
from krl_dynamics.fitting.scoring import rmse
from krl_dynamics.fitting.term_search import TermSearch
from krl_dynamics.fitting.trial import Trial, chart_names
from krl_dynamics.fitting.uncertainty import assess
from krl_dynamics.fitting.widening import moved_to, survey_of
from krl_dynamics.fitting.windows import TEST
from krl_dynamics.physics.system import System


def explain_motion(fit: Fit, wanted: Wanted, library: bool, say: Callable[[str], None]) -> Explanation:
    """Terms are chosen without the test samples, scored as the hybrid was, and then fitted to everything."""
    evidence, system = fit.evidence, fit.evidence.trial.model.system
    bare = moved_to(evidence.trial, Model(system))
    built_in = usual_terms(bare) if library else []
    own = _own_terms(wanted, bare, {name for term in built_in for name in (term.symbol, *term.shape)})
    ladder = replace(evidence.ladder, ranges=evidence.ladder.ranges.within(evidence.roles != TEST))
    if ladder.ranges.sizes.sum() > 2 * SEARCH_SAMPLES:
        ladder = evidence.search.ladder
    search = TermSearch(bare, [*own, *built_in], ladder, say)
    best = search.run(evidence.horizon)

    say("Fitting the terms to all the data")
    final = _refitted(best.bounded(), evidence.ladder, evidence.horizon)
    estimates = assess(final, final, evidence.ladder).parameters
    errors, noise, correlated = _leftover(final, evidence)
    scores, explained, adequate = {}, None, True
    if evidence.exam is not None:
        sat = _candidate(best.trial, final, evidence)
        exam, record = evidence.exam, sat.record
        scores = {name: dict(fit.scores[name]) for name in ("formula", "hybrid")}
        scores["written"] = rmse(record, exam.predict(sat), exam.scored.samples())
        formula, hybrid, written = (np.square(list(scores[name].values())) for name in scores)
        floor = [noise[record.channels.index(name)] ** 2 for name in scores["written"]]
        if best.terms:
            plain = fit.structure in ("none", "terms")
            explained = share_explained(formula, written, np.array(floor) if plain else hybrid)
        if fit.structure != "none":
            adequate = is_adequate(exam.losses(sat), exam.losses(evidence.scored["hybrid"]), explained)

    notes = [item.note for item in estimates.values() if not item.identifiable] + unused_note(own, best.terms)
    frictions = {term.name: estimates[term.symbol].value for term in best.terms if term.resists}
    if len(frictions) > 1 and (negative := [name for name, value in frictions.items() if value < 0]):
        notes.append(
            f"The coefficient of {listing(negative)} is negative, so it offsets the other friction terms. Together "
            "they draw the friction over the measured range; do not read them one by one."
        )
    if adequate and correlated:
        notes.append(
            f"The remaining errors of {listing(correlated)} are correlated in time, and {np.max(errors / noise):.2g} "
            "times the sensor's white noise. The rig may be disturbed, or lack a term that was not among those tried."
        )
    if evidence.exam is None:
        notes.append("The log is too short to hold any of it out, so the terms have no score.")
    terms = found_terms(survey_of(final, evidence.ladder, system, best.terms), estimates)
    return Explanation(
        terms=terms,
        adequate=adequate,
        explained=explained,
        formulas=_formulas(final.model.system),
        scores=scores,
        metric="RMSE",
        parameters=estimates,
        notes=tuple(dict.fromkeys(notes)),
        model=final.to_model(),
        curves=_curves(evidence.trial, final, terms) if terms or fit.structure != "none" else (),
    )


def term_names(system: System) -> list[str]:
    """What a term may depend on."""
    return ["t", *system.state, *system.velocities, *system.inputs, *system.parameters]


def _formulas(system: System) -> dict[str, str]:
    fields = system.to_dict()
    if not system.mechanical:
        return {f"rate of {name}": text for name, text in fields["rates"].items()}
    forces = {f"force on {name}": text for name, text in fields.get("forces", {}).items()}
    return {system.form: fields[system.form], **forces}


def _own_terms(wanted: Wanted, bare: Trial, taken: set[str]) -> list[Term]:
    system, samples = bare.model.system, typical_samples(bare, 5000)
    x = bare.states_at(samples, bare.points[samples])

    def values(text: str) -> np.ndarray:
        return bare.evaluate([bare.model.equations.formula(text, "the term")], samples, x)

    return own_terms(
        wanted, system.coordinates or system.state, term_names(system), taken | taken_names(system), values
    )


def _refitted(trial: Trial, ladder: Ladder, horizon: float) -> Trial:
    """The same formula on other samples, and on longer windows unless drift that no term can follow takes over."""
    rungs = list(ladder.climb(trial, trial.length, horizon, 25, 1e-4))
    trial = [rung for rung in rungs if misfit(rung) <= 1.15 * misfit(rungs[0])][-1]
    return ladder.stage(trial, trial.length, 25, 1e-6)


def _candidate(best: Trial, final: Trial, evidence: Evidence) -> Trial:
    """The written formula as it sits the exam: fitted to the same samples as the hybrid that did."""
    if not evidence.validated:
        return _refitted(best, evidence.search.ladder, best.length)
    return Trial.of(final.to_model(), evidence.scored["hybrid"].record, final.dt).but(sigma=final.sigma)


def _leftover(trial: Trial, evidence: Evidence) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each channel's error, the white part of it, and the channels whose errors are not white."""
    record, windows = trial.record, evidence.ladder.windows(trial, trial.length)
    errors = trial.simulate(windows, evidence.ladder.starts(trial, windows)).errors
    measured = np.isfinite(record.y[windows.samples()])
    jumps = [np.diff(column[known]) for column, known in zip(errors.T, measured.T, strict=True)]
    noise = np.array([np.sqrt(np.sum(jump**2) / max(2 * len(jump), 1)) for jump in jumps]) + 1e-4 * record.spread
    patterned = (correlation_lengths(errors, measured) > 1.5) & (trial.sigma > 1.2 * noise)
    return trial.sigma, noise, [name for name, found in zip(record.channels, patterned, strict=True) if found]


def _curves(hybrid: Trial, written: Trial, terms: tuple[FoundTerm, ...]) -> tuple[Curve, ...]:
    """The terms as accelerations, or as rates of a system that is not mechanical."""
    system, samples = hybrid.model.system, typical_samples(hybrid)
    points, names, first = hybrid.points[samples], chart_names(hybrid.model), len(system.coordinates)

    def rates(trial: Trial) -> np.ndarray:
        equations = trial.model.equations
        return trial.evaluate(in_chart(equations, equations.rates, True), samples, points)[:, first:]

    whole = rates(written)
    added = {term.name: whole - rates(moved_to(written, written.model, {term.symbol: 0.0})) for term in terms}
    variables = dict(zip([*names, *system.inputs], [*points.T, *hybrid.record.inputs[samples, 0].T], strict=True))
    variables |= {q: np.angle(np.exp(1j * variables[q])) for q in system.angles if np.ptp(variables[q]) > 2 * np.pi}
    labels = [f"{name}_dot".replace("_dot_dot", "_ddot") for name in names[first:]]
    return curves_of(labels, variables, rates(hybrid) - whole, added)
