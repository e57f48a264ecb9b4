"""`fit`: from a system and measured runs to a hybrid model."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np
from threadpoolctl import threadpool_limits
from torch import nn

from krl_dynamics.base.errors import DataError, KRLError, check_choice, listing
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.structures import STRUCTURES
from krl_dynamics.fitting import uncertainty
from krl_dynamics.fitting.course import Course, Settings
from krl_dynamics.fitting.preparation import Preparation, prepare
from krl_dynamics.fitting.record import Record, as_runs, make_record
from krl_dynamics.fitting.result import Evidence, Fit, HeldOut
from krl_dynamics.fitting.scoring import Exam, rmse
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import TEST, stretches
from krl_dynamics.physics.catalogue import load_system
from krl_dynamics.physics.system import System
from krl_dynamics.simulation.holds import HOLDS
from krl_dynamics.simulation.request import checked_positive


def fit(
    system: "System | str | os.PathLike[str]",
    runs: Run | Sequence[Run],
    residual: str | nn.Module = "auto",
    hold: str = "auto",
    seed: int = 0,
    *,
    hidden: Sequence[int] = (8,),
    sees: Sequence[str] | None = None,
    network: nn.Module | None = None,
    validation: Run | Sequence[Run] | None = None,
    horizon: float | None = None,
    noise: float | Mapping[str, float] | None = None,
    starts: int | None = None,
    n_jobs: int | None = None,
    baseline: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Fit:
    """Calibrate a system's formula on measured runs, and add a learned residual. Ctrl-C keeps the best so far.

    Args:
        residual: A structure as in `Model`, or "auto": the most constrained one, "none" included, that held-out
            free-run error cannot tell from the best.
        hold: What an input does between samples: "zero", "linear", "cubic", or "auto" to choose likewise.
        hidden, sees, network: As in `Model`. Your own module is copied, and the copy is trained.
        validation: Runs to score on, which are never fitted. By default, blocks of `runs` are held out.
        horizon: How far ahead the model must predict [s]. By default, as far as the data and chaos allow.
        noise: Each channel's noise level, which sets the channels' relative weights. By default these are estimated.
        starts: How many times each model is fitted afresh. By default, more often for small logs.
        n_jobs: How many starts run at once, through joblib.
        baseline: Also fit a network alone, for comparison.
        progress: Called with a few words as each stage begins.
    """
    system, runs = load_system(system), as_runs(runs)
    others = None if validation is None else as_runs(validation, "validation")
    if not isinstance(residual, nn.Module):
        check_choice("residual", residual, ("auto", *STRUCTURES))
    check_choice("hold", hold, ("auto", *HOLDS))
    if starts is not None and not (isinstance(starts, Integral) and starts >= 1):
        raise KRLError(f"starts must be a whole number, one or more; got {starts!r}.")
    wanted = Model(system, "free" if residual == "auto" else residual, hidden, seed, sees=sees, network=network)
    settings = Settings(
        residual="auto" if residual == "auto" else wanted.structure,
        choose_hold=hold == "auto",
        hidden=wanted.hidden,
        sees=sees,
        horizon=None if horizon is None else checked_positive("horizon", horizon),
        seed=int(seed),
        starts=starts,
        n_jobs=n_jobs,
        baseline=baseline,
    )
    if others is not None:
        make_record(system, others, "zero")  # A fault in them should show before the work, not after.
    say = progress or (lambda text: None)
    with threadpool_limits(1):  # The matrices are small, and the sweeps have the cores.
        say("Screening the measurements")
        plan = prepare(system, runs, "zero" if hold == "auto" else hold, partial(_noise, noise), others is None)
        course, interrupted = Course(plan, settings, say), False
        try:
            course.run()
        except KeyboardInterrupt:
            if not course.final:
                raise
            interrupted = True
        say("Scoring, and estimating the standard errors")
        return _conclude(course, runs, others, interrupted)


def _noise(noise: float | Mapping[str, float] | None, record: Record) -> np.ndarray | None:
    if noise is None:
        return None
    levels = noise if isinstance(noise, Mapping) else dict.fromkeys(record.channels, noise)
    for name in levels:
        check_choice("measured channel in noise", name, record.channels)
    if missing := [name for name in record.channels if name not in levels]:
        raise KRLError(f"noise has no level for {listing(missing)}. Give one for each measured channel, or none.")
    return np.array([checked_positive(f"the noise of {name}", levels[name]) for name in record.channels])


def _conclude(course: Course, runs: list[Run], others: list[Run] | None, interrupted: bool) -> Fit:
    plan, final = course.plan, course.final
    scored = {name: course.scored[name] for name in ("formula", "network", "hybrid") if name in course.scored}
    exam = plan.exam(TEST, course.horizon)
    if others is not None:
        exam, scored = _exam_on(others, plan, {**scored, **final}, course.horizon)
    scores, held_out, horizon = ({}, (), 0.0) if exam is None else _score(exam, scored)
    ladder = course.search.ladder if interrupted else plan.everything
    assessed = uncertainty.assess(final["hybrid"], final["formula"], ladder)
    final = final | {"hybrid": assessed.trial}
    notes = [note for run in runs for note in run.notes] + [*plan.notes, *_input_notes(final["hybrid"], runs)]
    notes += [item.note for item in assessed.parameters.values() if not item.identifiable]
    if exam is None:
        notes.append("The log is too short to hold any of it out, so there is no score and no evidence for a residual.")
    if interrupted:
        notes.append("The fit was interrupted. This is the best model so far, fitted on the training blocks alone.")
    return Fit(
        model=final["hybrid"].to_model(),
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


def _exam_on(
    runs: list[Run], plan: Preparation, trials: dict[str, Trial], horizon: float
) -> tuple[Exam, dict[str, Trial]]:
    """An exam on the user's validation runs, and the trials moved onto them."""
    given, timescale = plan.given, plan.everything.timescale
    record = make_record(given.model.system, runs, "zero", given.record.channels)
    whole = stretches(record, timescale)
    exam = Exam.of(Smoother.of(record), whole, whole, horizon, timescale, given.states)
    if not len(exam.windows):
        raise DataError(
            f"The validation runs hold too few measurements of {listing(record.channels)}. Give longer ones."
        )
    return exam, {
        name: Trial.of(trial.to_model(), replace(record, hold=trial.record.hold), trial.dt).but(sigma=trial.sigma)
        for name, trial in trials.items()
    }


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


def _input_notes(trial: Trial, runs: list[Run]) -> list[str]:
    notes = []
    for name, values in zip(trial.model.system.inputs, trial.record.inputs[:, 0].T, strict=True):
        missing = [str(number) for number, run in enumerate(runs, 1) if name not in run]
        if missing:
            where = "" if len(missing) == len(runs) else f" in run {listing(missing)}"
            notes.append(f"The input {name} has no column{where}, so it is taken as zero.")
        elif not np.ptp(values):
            notes.append(
                f"The input {name} never varies from {values[0]:g}, so the data cannot tell its effect from a constant "
                "one, nor say what another value would do."
            )
    return notes
