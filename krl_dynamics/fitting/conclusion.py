"""The end of a fit: the chosen model on all the samples, with its uncertainty, its scores and the notes."""

from dataclasses import dataclass, field, replace

import numpy as np

from krl_dynamics.base.errors import KRLError, listing
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.posterior import Posterior
from krl_dynamics.fitting.distillation import Student
from krl_dynamics.fitting.problem import Problem
from krl_dynamics.fitting.result import Evidence, Fit
from krl_dynamics.fitting.scoring import Scores, free_runs, on_validation, validation_folds
from krl_dynamics.fitting.selection.candidates import Candidate, faded, levelled, network_alone
from krl_dynamics.fitting.selection.contest import Contest
from krl_dynamics.fitting.selection.judge import Judged
from krl_dynamics.fitting.selection.search import Search
from krl_dynamics.fitting.shooting.estimator import GROWTH, ROUND, SHORTEST, TOLERANCE
from krl_dynamics.fitting.shooting.initial_states import unrest
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.terms.survey import on_sensor
from krl_dynamics.fitting.uncertainty.identifiability import NEVER_VARIES, NO_COLUMN
from krl_dynamics.fitting.uncertainty.intervals import held_out_deviations, held_out_noise, inflation_of
from krl_dynamics.fitting.uncertainty.parameters import Uncertainty, assess, second_minimum
from krl_dynamics.physics.base_parameters import inertial_names
from krl_dynamics.residual.selection import WORTHWHILE, typical_error
from krl_dynamics.simulation.holds import HOLDS

POLISH = 200_000  # Samples times iterations for the last fit.
WORSE = 1.5  # A student with this many times its teacher's error gets a note.


@dataclass(eq=False)
class Conclusion:
    """What follows the search. `others` are the validation runs."""

    problem: Problem
    search: Search
    runs: list[Run]
    others: list[Run] | None
    notes: list[str]
    student: Student | None
    network: Judged | None = None
    final: dict[str, Iterate] = field(default_factory=dict)  # The formula and the hybrid on all the samples.

    @property
    def contest(self) -> Contest:
        assert self.search.contest is not None
        return self.search.contest

    def finish(self, baseline: bool) -> None:
        search = self.search
        if baseline and search.settings.residual != "none":
            search.progress("Fitting a network alone, for comparison")
            self.network = self._network_alone()
        search.progress("Fitting the chosen model to all the data")
        formula = final_fit(self.problem, self.contest.formula.iterate, search.settings.choose_hold)
        hybrid = formula
        if self.contest.best is not self.contest.formula:
            hybrid = final_fit(self.problem, self.contest.best.iterate, search.settings.choose_hold)
        self.final = {"formula": formula, "hybrid": hybrid}

    def fit(self, interrupted: bool) -> Fit:
        search, judge, best = self.search, self.contest.judge, self.contest.best
        problem = self.problem if self.final else search.problem
        final = self.final or {"formula": self.contest.formula.iterate, "hybrid": best.iterate}
        assessed = assess(final["hybrid"], problem.estimator, best, judge)
        judged = {"formula": self.contest.formula, "network": self.network, "hybrid": best}
        scored = {name: own.refits for name, own in judged.items() if own}
        folds, record, returned = judge.folds, search.problem.record, final["hybrid"]
        taught = None
        if self.student is not None and returned.model.features and not interrupted:
            search.progress(f"Distilling the residual into {self.student}")
            taught = self.student.distilled(faded(best.iterate), judge)
            returned = returned.but(model=taught.model, weights=taught.weights, theta=taught.theta, prior=taught.prior)
        if self.others is not None:
            record, folds = validation_folds(
                self.others, problem, min(search.settings.horizon or np.inf, search.predictable)
            )
            models = {name: faded(final[name]) if name in final else own.iterate for name, own in judged.items() if own}
            scored = {name: [on_validation(own, record, folds)] * len(folds) for name, own in models.items()}
        distinct = {id(own): own for own in scored.values() if folds}  # The hybrid may be the formula itself.
        predicted = {key: free_runs(folds, own) for key, own in distinct.items()}
        scores = Scores(record, folds, {name: predicted[id(own)] for name, own in scored.items() if folds})
        hybrid, refits = final["hybrid"], scored["hybrid"]
        if folds and hybrid.model.features and best.white and hybrid.noise and not hybrid.disturbed:
            noise = held_out_noise(folds, refits, hybrid.noise, judge.estimator.timescale)
            hybrid, refits = hybrid.but(noise=noise), [own.but(noise=noise) for own in refits]
        model = with_posterior(hybrid, assessed, scores, "hybrid", refits)
        merged = inertial_names(final["hybrid"].model.system)  # These are reported as base parameters.
        loose = [own.note for name, own in assessed.parameters.items() if not own.identifiable and name not in merged]
        added = added_to(best.candidate)
        notes = (
            [note for run in self.runs for note in run.notes] + self.notes + _input_notes(returned, self.runs, loose)
        )
        notes += loose + second_minimum(assessed.parameters, search.rivals) + self._notes(assessed, added, interrupted)
        if taught is not None and folds:
            small = scores.rmse("hybrid")
            scores = _as_taught(scores, taught, scored["hybrid"] if self.others else [faded(best.iterate)] * len(folds))
            if worse := [name for name, error in scores.rmse("hybrid").items() if error > WORSE * small[name]]:
                notes.append(
                    f"The small built-in network that was distilled into {self.student} predicts {worse[0]} better, "
                    f"with a held-out RMSE of {small[worse[0]]:.3g}. Use the default, or scale a module's inputs and "
                    "outputs to about one."
                )
        candidates = {name: typical_error(judge.losses(own)) for name, own in self.contest.compared.items()}
        choice = next(
            (name for name, own in self.contest.compared.items() if own.free_runs is best.free_runs),
            str(best.candidate),
        )
        return Fit(
            model=model if taught is None else returned.to_model(),
            physics=final["formula"].to_model(),
            network=self.network.iterate.to_model() if self.network else None,
            parameters=assessed.parameters,
            scores={name: scores.rmse(name) for name in scores.predicted},
            spread={name: scores.spread(name) for name in scores.predicted},
            horizon=scores.horizon if folds else 0.0,
            candidates=candidates,
            choice=choice,
            added=added,
            feedback=judge.feedback,
            held_out=scores.held_out() if folds else (),
            runs=tuple(self.runs),
            notes=tuple(dict.fromkeys(notes)),
            interrupted=interrupted,
            evidence=Evidence(
                faded(final["hybrid"]),
                problem,
                search.problem,
                search.settings,
                judge,
                self.contest.formula,
                best,
                tuple(folds),
                scored,
                record if self.others else None,
                model if taught else None,
            ),
        )

    def _network_alone(self) -> Judged | None:
        search = self.search
        estimator = self.contest.judge.estimator
        try:
            if start := network_alone(self.contest.formula.iterate, search.settings.hidden, search.settings.seed):
                return replace(self.contest.judge, fading=False)(
                    Candidate(estimator.fit(start.but(length=0.0), SHORTEST * estimator.timescale))
                )
        except KRLError:
            pass
        return None

    def _notes(self, assessed: Uncertainty, added: dict[str, str], interrupted: bool) -> list[str]:
        notes = list(self.search.notes)
        for symbol, name in added.items():
            own = assessed.parameters[symbol]
            size = f"{own.value:.3g} {own.error_text() if own.identifiable else ''} {own.unit}"
            notes.append(f"Added to the formula: {name}, with {symbol} = {' '.join(size.split())}.")
        if self.contest.judge.feedback:
            notes.append(
                "The inputs react to past errors, as under feedback. So the models were fitted and ranked by the "
                "Kalman filter's likelihood, which feedback does not bias."
            )
        if not self.contest.judge.folds and self.others is None:
            notes.append(
                "The log is too short to hold any of it out, so there is no score and no evidence for a residual."
            )
        if interrupted:
            network = "" if self.student is None else f" It does not yet hold {self.student}."
            notes.append(f"The fit was interrupted. This is the best model so far.{network}")
        return notes


def final_fit(problem: Problem, iterate: Iterate, choose_hold: bool) -> Iterate:
    """A cross-validated model on all of a problem's samples, to full precision."""
    estimator, decimated = problem.estimator.by(iterate.filtered), iterate.record.t is not problem.record.t
    # A model with many unknowns stays as the folds have judged it, if they saw all the samples.
    plain = iterate.model.structure == "none" and iterate.model.system.signature == problem.given.model.system.signature
    seen = not decimated and len(iterate.fitted) > 0.9 * estimator.ranges.sizes.sum()
    if seen and not plain and estimator.stepped(iterate).step == iterate.step:
        return iterate
    iterations = int(np.clip(POLISH // estimator.ranges.sizes.sum(), 4, 50 if plain else ROUND))
    tolerance = 1e-7 if plain and not iterate.filtered else TOLERANCE / 10
    try:
        best = problem.carried(iterate)
        if iterate.filtered:  # The filter needs first states where the excerpts had none.
            best = estimator.objective(best, GROWTH * SHORTEST * estimator.timescale).iterate
        best = estimator.fit(best, None, iterations, tolerance)
        # Decimation has hidden what the inputs do between samples.
        for hold in HOLDS[1:] if decimated and choose_hold and best.record.varied.any() else ():
            other = estimator.fit(best.but(record=replace(best.record, hold=hold)), None, 4, tolerance)
            best = other if WORTHWHILE * other.misfit < best.misfit else best
        unchanged = seen and iterate.misfit < WORTHWHILE * best.misfit
        return best if iterate.filtered or unchanged else estimator.with_noise(best)
    except KRLError:
        return problem.carried(iterate)


def with_posterior(iterate: Iterate, assessed: Uncertainty, scores: Scores, name: str, scored: list[Iterate]) -> Model:
    """The model with its uncertainty, whose intervals are checked on the free runs of that name."""
    model, record, folds = faded(levelled(iterate)).to_model(), iterate.record, scores.folds
    assert iterate.noise is not None
    if record.excess is not None:  # The whole standard deviation, tails included.
        tails = np.sum(record.excess, axis=0, where=np.isfinite(record.y)) / np.isfinite(record.y).sum(axis=0)
        model.sensor_noise = dict(
            zip(record.channels, np.minimum(np.sqrt(iterate.noise.sensor + tails), record.spread).tolist(), strict=True)
        )
    inflation, count = np.ones(len(record.channels)), 0
    if folds:
        deviations = [held_out_deviations(fold, own) for fold, own in zip(folds, scored, strict=True)]
        inflation, count = (
            inflation_of(scores.errors(name), deviations),
            int(np.isfinite(np.vstack(scores.errors(name))).sum()),
        )
    by_channel = dict(zip(record.channels, inflation.tolist(), strict=True))
    resting = {model.system.state[i]: float(unrest(iterate)[i]) for i in model.equations.rest}
    model.posterior = Posterior(
        assessed.parameters, assessed.names, assessed.factor, record.dof, by_channel, count, resting
    )
    return model


def added_to(candidate: Candidate) -> dict[str, str]:
    """What a candidate has written into the system, in words, by the parameter that gives its size."""
    memories = {memory.symbol: memory.name for memory in candidate.memories}
    return memories | {term.symbol: term.name for term in candidate.terms if on_sensor(term)}


def _as_taught(scores: Scores, student: Iterate, teachers: list[Iterate]) -> Scores:
    """The hybrid's held-out runs, moved by what the student does otherwise than its teacher from the same starts."""
    moved = []
    for fold, teacher, held_out in zip(scores.folds, teachers, scores.predicted["hybrid"], strict=True):
        starts = fold.starts(teacher)
        own = teacher.but(model=student.model, weights=student.weights)
        moved.append(held_out + fold.free_runs(own, starts) - fold.free_runs(teacher, starts))
    return replace(scores, predicted={**scores.predicted, "hybrid": moved})


def _input_notes(iterate: Iterate, runs: list[Run], said: list[str]) -> list[str]:
    notes = []
    for name, values in zip(iterate.model.system.inputs, iterate.record.inputs[:, 0].T, strict=True):
        missing = [str(number) for number, run in enumerate(runs, 1) if name not in run]
        if missing:
            where = "" if len(missing) == len(runs) else f" in run {listing(missing)}"
            notes.append(NO_COLUMN.format(name=name, where=where))
        elif not np.ptp(values):
            cause = NEVER_VARIES.format(name=name, value=values[0])
            if not any(note.startswith(cause) for note in said):
                notes.append(
                    f"{cause} so the data cannot tell its effect from a constant one, nor say what another value "
                    "would do."
                )
    if (unknown := iterate.record.dropouts).any():
        notes.append(
            f"Left out {unknown.sum():,} samples at which an input was not logged, the first at "
            f"t = {iterate.record.t[unknown.argmax()]:.6g} s."
        )
    return notes
