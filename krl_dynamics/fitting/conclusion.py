"""The end of a fit: standard errors, held-out scores and notes."""

from dataclasses import replace

import numpy as np

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.data.run import Run
from krl_dynamics.fitting import uncertainty
from krl_dynamics.fitting.apprentice import Apprentice
from krl_dynamics.fitting.course import Course
from krl_dynamics.fitting.own_values import with_own_values
from krl_dynamics.fitting.preparation import Preparation
from krl_dynamics.fitting.record import make_record
from krl_dynamics.fitting.result import LABELS, Evidence, Fit, HeldOut
from krl_dynamics.fitting.scoring import Exam, rmse
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.undetermined import NEVER_VARIES, NO_COLUMN
from krl_dynamics.fitting.windows import TEST, Windows, stretches

WORSE = 1.5  # An apprentice with this many times its teacher's error gets a note.


def conclude(
    course: Course, runs: list[Run], others: list[Run] | None, apprentice: Apprentice | None, interrupted: bool
) -> Fit:
    """Assess and score the models that a course has reached. `others` are the validation runs."""
    plan = course.plan
    ladder = plan.everything if course.finished else course.search.ladder
    assessed = uncertainty.assess(course.final["hybrid"], course.final["formula"], ladder)
    final = course.final | {"hybrid": assessed.trial}
    scored = {name: course.scored[name] for name in LABELS if name in course.scored}
    returned, tested = final["hybrid"], scored["hybrid"]
    if apprentice is not None and returned.model.features and not interrupted:
        course.progress(f"Teaching the residual to {apprentice}, and polishing it")
        tested, returned = apprentice.fitted(tested, returned, course.search, ladder)
    exam, sitting = plan.exam(TEST, course.horizon), scored | {"hybrid": tested}
    if others is not None:
        exam = exam_on(others, plan, course.horizon)
        scored = {name: _moved(trial, exam) for name, trial in (scored | final).items()}
        sitting = scored | {"hybrid": _moved(returned, exam)}
    scores, held_out, horizon = ({}, (), 0.0) if exam is None else _score(exam, sitting)
    loose = [item.note for item in assessed.parameters.values() if not item.identifiable]
    notes = [note for run in runs for note in run.notes] + [*plan.notes, *_input_notes(returned, runs, loose), *loose]
    if exam is None:
        notes.append("The log is too short to hold any of it out, so there is no score and no evidence for a residual.")
    if interrupted:
        blocks = "" if course.finished else ", fitted on the training blocks alone"
        network = "" if apprentice is None else f" It does not yet hold {apprentice}."
        notes.append(f"The fit was interrupted. This is the best model so far{blocks}.{network}")
    elif exam is not None and returned is not final["hybrid"]:
        small = _score(exam, {"hybrid": scored["hybrid"]})[0]["hybrid"]
        if worse := [name for name, error in small.items() if scores["hybrid"][name] > WORSE * error]:
            notes.append(
                f"The small built-in network that taught {apprentice} predicts {worse[0]} better, with a held-out RMSE "
                f"of {small[worse[0]]:.3g}. Use the default, or scale a module's inputs and outputs to about one."
            )
    return Fit(
        model=returned.to_model(),
        physics=final["formula"].to_model(),
        network=course.scored["network"].to_model() if "network" in course.scored else None,
        parameters=assessed.parameters,
        scores=scores,
        horizon=horizon,
        candidates=course.errors(),
        held_out=held_out,
        runs=tuple(runs),
        notes=tuple(dict.fromkeys(notes)),
        interrupted=interrupted,
        evidence=Evidence(
            final["hybrid"], ladder, plan.roles, assessed.covariance, course.search, course.horizon, exam, scored
        ),
    )


def exam_on(runs: list[Run], plan: Preparation, horizon: float) -> Exam:
    """An exam on the user's validation runs."""
    given, timescale = plan.given, plan.everything.timescale
    record = make_record(given.model.system, runs, "zero", given.record.channels)
    whole = stretches(record, timescale)
    exam = Exam.of(Smoother.of(record), whole, whole, horizon, timescale, given.states)
    if not len(exam.windows):
        raise DataError(
            f"The validation runs hold too few measurements of {listing(record.channels)}. Give longer ones."
        )
    return exam


def _moved(trial: Trial, exam: Exam) -> Trial:
    record = replace(exam.smoother.record, hold=trial.record.hold)
    moved = Trial.of(trial.to_model(), record, trial.dt).but(sigma=trial.sigma)
    return with_own_values(moved, exam.smoother, Windows(exam.windows.first, exam.split), exam.timescale)


def _score(exam: Exam, trials: dict[str, Trial]) -> tuple[dict[str, dict[str, float]], tuple[HeldOut, ...], float]:
    record, windows = exam.smoother.record, exam.scored
    samples = windows.samples()
    predicted = {name: exam.predict(trial) for name, trial in trials.items()}
    pieces = []
    for (first, last), start in zip(windows.pairs(), windows.offsets, strict=False):
        runs = {
            name: dict(zip(record.channels, values[start : start + last - first].T, strict=True))
            for name, values in predicted.items()
        }
        measured = dict(zip(record.channels, record.y[first:last].T, strict=True))
        pieces.append(HeldOut(int(record.run_of[first]), record.t[first:last], measured, runs))
    horizon = float(np.median(record.t[windows.last - 1] - record.t[windows.first - 1]))
    return {name: rmse(record, values, samples) for name, values in predicted.items()}, tuple(pieces), horizon


def _input_notes(trial: Trial, runs: list[Run], said: list[str]) -> list[str]:
    notes = []
    for name, values in zip(trial.model.system.inputs, trial.record.inputs[:, 0].T, strict=True):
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
    if (unknown := trial.record.dropouts).any():
        notes.append(
            f"Left out {unknown.sum():,} samples at which an input was not logged, the first at "
            f"t = {trial.record.t[unknown.argmax()]:.6g} s."
        )
    return notes
