"""The explanation of a fit to runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from krl_dynamics.analysis.explaining.choices import Wanted, own_terms, unused_note
from krl_dynamics.analysis.explaining.curves import Curve, curves_of
from krl_dynamics.analysis.explaining.result import Explanation, FoundTerm, found_terms, is_adequate, share_explained
from krl_dynamics.base.errors import listing
from krl_dynamics.base.parameter import Estimate, Parameter
from krl_dynamics.base.terms import Term
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals.terms import FUNCTION
from krl_dynamics.fitting.conclusion import final_fit, with_posterior
from krl_dynamics.fitting.result import Evidence, Fit
from krl_dynamics.fitting.scoring import Scores, free_runs, on_validation
from krl_dynamics.fitting.selection import stepwise
from krl_dynamics.fitting.selection.candidates import Candidate
from krl_dynamics.fitting.selection.contest import Contest
from krl_dynamics.fitting.selection.extensions import Extensions
from krl_dynamics.fitting.selection.judge import Judged
from krl_dynamics.fitting.selection.memory import Memory, acting_inputs, with_memory
from krl_dynamics.fitting.shooting.chart import point_names, point_rates
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.terms.library import SENSOR, taken_names
from krl_dynamics.fitting.terms.library import library as usual_terms
from krl_dynamics.fitting.terms.search import TermSearch, Written
from krl_dynamics.fitting.terms.survey import TermSurvey, on_sensor, written_out
from krl_dynamics.fitting.uncertainty.parameters import assess
from krl_dynamics.physics.system import System
from krl_dynamics.residual.selection import clearly_better, typical_error


def explain_motion(fit: Fit, wanted: Wanted, library: bool, say: Callable[[str], None]) -> Explanation:
    """Terms are chosen beside the fit's lags and dead times, written into the system, and scored as the hybrid was."""
    evidence, judge = fit.evidence, fit.evidence.judge
    base = evidence.chosen.candidate if library else evidence.formula.candidate
    own, best, judged = _written(evidence, base, wanted, library, say)
    if (
        library
        and evidence.settings.residual != "auto"
        and judge.folds
        and not (judged.white and not judged.iterate.filtered)
    ):
        system, calibrated = evidence.problem.given.model.system, evidence.formula.by(False).iterate
        extensions = Extensions(system, calibrated, judge.estimator, evidence.settings.hidden)
        stepwise.select(contest := Contest(judge, extensions, evidence.formula, evidence.formula, say), False)
        if contest.best.candidate.memories:
            other = _written(evidence, contest.best.candidate, wanted, library, say)
            own, best, judged = (
                other if clearly_better(judge.losses(other[2]), judge.losses(judged)) else (own, best, judged)
            )

    say("Fitting the terms to all the data")
    final, memories = final_fit(evidence.problem, judged.iterate, False), judged.candidate.memories
    assessed, folds, record = (
        assess(final, evidence.problem.estimator, judged, judge),
        evidence.folds,
        evidence.validation,
    )
    scored = judged.refits if record is None else [on_validation(final, record, folds)] * len(folds)
    runs = Scores(record or evidence.reduced.record, folds, {"written": free_runs(folds, scored)})
    model, estimates = with_posterior(final, assessed, runs, "written", scored), assessed.parameters
    scores, explained, adequate = {}, None, True
    if folds:
        scores = {
            "formula": dict(fit.scores["formula"]),
            "hybrid": dict(fit.scores["hybrid"]),
            "written": runs.rmse("written"),
        }
        formula, hybrid, written = (np.square(list(errors.values())) for errors in scores.values())
        if best.terms or memories:
            floor = np.square([model.sensor_noise[name] for name in scores["written"]])
            explained = share_explained(formula, written, hybrid if fit.model.features else floor)
        if fit.model.features:
            adequate = is_adequate(judge.losses(judged), judge.losses(evidence.chosen), explained)

    notes = [item.note for item in estimates.values() if not item.identifiable] + unused_note(own, best.terms)
    frictions = {term.name: estimates[term.symbol].value for term in best.terms if term.resists}
    if len(frictions) > 1 and (negative := [name for name, value in frictions.items() if value < 0]):
        notes.append(
            f"The coefficient of {listing(negative)} is negative, so it offsets the other friction terms. Together "
            "they describe the friction over the measured range; do not read them one by one."
        )
    if adequate and any(model.process_noise.values()):
        notes.append(
            "The remaining errors are correlated in time, and more than the sensors' noise. The rig may be disturbed, "
            "or lack a term that was not among those tried."
        )
    if not folds:
        notes.append("The log is too short to hold any of it out, so the terms have no score.")
    terms = _found(evidence, best, judged, estimates)
    forces = [term for term in best.terms if not on_sensor(term)]
    return Explanation(
        terms=terms,
        adequate=adequate,
        explained=explained,
        formulas=_formulas(model.system),
        scores=scores,
        metric="RMSE",
        parameters=estimates,
        notes=tuple(dict.fromkeys(notes)),
        model=model,
        curves=_curves(evidence.iterate, final, forces) if forces or fit.model.features else (),
    )


def _written(
    evidence: Evidence, base: Candidate, wanted: Wanted, library: bool, say: Callable[[str], None]
) -> tuple[list[Term], Written, Judged]:
    """The user's own terms; the best terms beside a candidate's memories; and the system with those written in."""
    system = with_memory(evidence.problem.given.model.system, base.memories)
    bare = base.iterate.moved_to(Model(system, "none"))
    built_in = usual_terms(bare, acting_inputs(bare, base.memories), evidence.judge.feedback) if library else []
    own = _own_terms(wanted, bare, {name for term in built_in for name in (term.symbol, *term.shape)})
    search = TermSearch(system, [*own, *built_in], evidence.judge.estimator, say)
    found = search.run(bare)
    best = search.pruned(found)
    judged = _judged(evidence, system, best, base)
    # Terms that resemble each other are each unsteady, and may yet be needed together.
    if best is not found and evidence.judge.least([judged, whole := _judged(evidence, system, found, base)]) is whole:
        return own, found, whole
    return own, best, judged


def _judged(evidence: Evidence, system: System, best: Written, base: Candidate) -> Judged:
    system, values = written_out(system, best.terms), best.coefficients
    # Each friction that came out positive is bound to stay so.
    floors = {term.symbol: Parameter(0.0, min=0.0) for term in best.terms if term.resists and values[term.symbol] > 0}
    iterate = best.iterate.moved_to(Model(system.replace(parameters=system.parameters | floors), "none"), values)
    return evidence.judge.estimated(Candidate(iterate, base.memories))


def _found(
    evidence: Evidence, best: Written, judged: Judged, estimates: Mapping[str, Estimate]
) -> tuple[FoundTerm, ...]:
    """The memories, which share the error that they remove by themselves, and then the terms."""
    memories, estimator, left = judged.candidate.memories, evidence.judge.estimator, 1.0
    system = with_memory(evidence.problem.given.model.system, memories)
    terms = (
        found_terms(TermSurvey.of(best.iterate, estimator, system, best.terms).survey, estimates) if best.terms else ()
    )
    if memories and terms:
        alone = evidence.judge(Candidate(estimator.fit(best.iterate.moved_to(Model(system, "none")))))
        before, between, after = (typical_error(own.free_runs) ** 2 for own in (evidence.formula, alone, judged))
        left = float(np.clip((between - after) / max(before - after, 1e-300), 0, 1))
    share = (1 - left * bool(terms)) / max(len(memories), 1)
    return (
        *(_as_term(memory, estimates, share) for memory in memories),
        *(replace(t, share=left * t.share) for t in terms),
    )


def _as_term(memory: Memory, estimates: Mapping[str, Estimate], share: float) -> FoundTerm:
    formulas = {f"rate of {state}": rate for state, (rate, _) in memory.states.items()}
    formulas |= {**memory.inputs, **{SENSOR + name: text for name, text in memory.sensors.items()}, **memory.effects}
    size = estimates[memory.symbol]
    return FoundTerm(memory.name, memory.symbol, formulas, size.value, size.stderr, share)


def term_names(system: System) -> list[str]:
    """What a term may depend on."""
    return ["t", *system.state, *system.velocities, *system.inputs, *system.parameters]


def _formulas(system: System) -> dict[str, str]:
    fields = system.to_dict()
    formulas = {system.form: fields.get(system.form, "0")} if system.mechanical else {}
    for table, label in (("forces", "force on "), ("rates", "rate of "), ("sensors", SENSOR)):
        formulas |= {label + name: text for name, text in fields.get(table, {}).items()}
    for head, entry in fields.get("functions", {}).items():
        if text := entry.get("formula") if isinstance(entry, dict) else entry:
            formulas[FUNCTION + head] = str(text)
    return formulas


def _own_terms(wanted: Wanted, bare: Iterate, taken: set[str]) -> list[Term]:
    system, samples = bare.model.system, bare.typical_samples(5000)
    x = bare.states_at(samples)

    def values(text: str) -> np.ndarray:
        return bare.evaluate([bare.model.equations.formula(text, "the term")], samples, x)

    return own_terms(
        wanted, system.coordinates or system.state, term_names(system), taken | taken_names(system), values
    )


def _curves(hybrid: Iterate, written: Iterate, terms: Sequence[Term]) -> tuple[Curve, ...]:
    """The terms as accelerations, or as rates of a system that is not mechanical, along the written system's motion."""
    system, samples = written.model.system, written.typical_samples()
    own = slice(len(system.coordinates), system.essential or None)
    names, points = point_names(written.model.equations), written.points[samples]

    def rates(iterate: Iterate) -> np.ndarray:
        at = written.moved_to(iterate.model).points[samples]
        return iterate.evaluate(point_rates(iterate.model.equations), samples, at)[:, own]

    whole = rates(written)
    added = {term.name: whole - rates(written.moved_to(written.model, {term.symbol: 0.0})) for term in terms}
    variables = dict(zip(names[: own.stop], points.T, strict=False))
    variables |= dict(zip(system.inputs, written.record.inputs[samples, 0].T, strict=True))
    variables |= {
        q: np.angle(np.exp(1j * variables[q])) for q in system.angles if np.ptp(variables.get(q, 0)) > 2 * np.pi
    }
    labels = [f"{name}_dot".replace("_dot_dot", "_ddot") for name in names[own]]
    return curves_of(labels, variables, rates(hybrid) - whole, added)
