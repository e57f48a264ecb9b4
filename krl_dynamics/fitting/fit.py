"""`fit`: from a system and measured runs to a hybrid model."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral

import numpy as np
from torch import nn

from krl_dynamics.base.errors import KRLError, check_choice, listing
from krl_dynamics.base.threads import one_thread
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals import FUNCTIONS, STRUCTURES
from krl_dynamics.fitting.conclusion import Conclusion
from krl_dynamics.fitting.data.record import Record, as_runs
from krl_dynamics.fitting.distillation import Student, teacher_layers
from krl_dynamics.fitting.result import Fit
from krl_dynamics.fitting.scoring import validation_folds
from krl_dynamics.fitting.screening.screen import screened
from krl_dynamics.fitting.selection.search import Search, Settings
from krl_dynamics.physics.catalogue import load_system
from krl_dynamics.physics.system import System
from krl_dynamics.simulation.holds import HOLDS
from krl_dynamics.simulation.request import checked_positive


def fit(
    system: "System | Model | str | os.PathLike[str]",
    runs: Run | Sequence[Run],
    residual: str | nn.Module = "auto",
    hold: str = "auto",
    seed: int = 0,
    *,
    hidden: Sequence[int] | None = None,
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
        system: The formula; or a model from an earlier fit, whose values and residual are then the start.
        residual: A structure as in `Model`, or "auto": lags, dead times, terms and networks are added for as long as
            they clearly lower the cross-validated error.
        hold: What an input does between samples: "zero", "linear", "cubic", or "auto" to choose likewise.
        hidden, sees, network: As in `Model`. A copy of your own module, or a network of over 600 weights, is
            distilled from a small one that is fitted first, and is then trained on free-run error.
            By default the network is the mean of one with 8 units from each start.
        validation: Runs to score on, which are never fitted. By default the scores are cross-validated.
        horizon: How far ahead the model must predict [s]. By default, as far as the data and chaos allow.
        noise: Each channel's noise level, which sets the channels' relative weights. By default these are estimated.
        starts: How many times each model is fitted afresh. By default, more often for small logs.
        n_jobs: How many candidates or starts are fitted at once, through joblib.
        baseline: Also fit a network alone, for comparison.
        progress: Called with a few words as each stage begins.
    """
    earlier = system if isinstance(system, Model) else None
    system, runs = load_system(system.system if isinstance(system, Model) else system), as_runs(runs)
    if earlier is not None and not earlier.compilable:
        raise KRLError("A fit cannot resume from your own module. Pass model.system, and the module as network=.")
    others = None if validation is None else as_runs(validation, "validation")
    if not isinstance(residual, nn.Module):
        check_choice("residual", residual, ("auto", *STRUCTURES, FUNCTIONS))
    check_choice("hold", hold, ("auto", *HOLDS))
    if starts is not None and not (isinstance(starts, Integral) and starts >= 1):
        raise KRLError(f"starts must be a whole number, one or more; got {starts!r}.")
    if network is not None and residual == "auto":
        raise KRLError("network= needs the structure that it is to serve in, such as residual='force'.")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise KRLError(f"n_jobs must be a number of workers, or -1 for all cores; got {n_jobs!r}.")
    layers = (8,) if hidden is None else hidden
    wanted = Model(system, "free" if residual == "auto" else residual, layers, seed, sees=sees, network=network)
    student = Student.of(wanted, residual if isinstance(residual, nn.Module) else network, int(seed))
    settings = Settings(
        residual="auto" if residual == "auto" else wanted.structure,
        choose_hold=hold == "auto",
        hidden=teacher_layers(wanted),
        sees=sees,
        horizon=None if horizon is None else checked_positive("horizon", horizon),
        seed=int(seed),
        starts=starts,
        n_jobs=n_jobs,
        free_hand=hidden is None and wanted.compilable,
    )
    say = progress or (lambda text: None)
    # The matrices are small, and the sweeps have the cores. A run that overflows is judged by its result.
    with one_thread(), np.errstate(all="ignore"):
        say("Screening the measurements")
        first_hold = hold if hold != "auto" else "zero" if earlier is None else earlier.hold
        problem, opening, notes = screened(system, runs, first_hold, partial(_noise, noise))
        if others is not None:
            validation_folds(others, problem, np.inf)  # A fault in them should show before the work, not after.
        search = Search(problem.reduced(), settings, say)
        conclusion = Conclusion(problem, search, runs, others, notes, student)
        try:
            resumed = earlier if earlier is not None and earlier.structure != "none" else None
            search.run(opening if search.problem.record is problem.record else None, resumed)
            conclusion.finish(baseline)
            say("Scoring, and estimating the standard errors")
            return conclusion.fit(interrupted=False)
        except KeyboardInterrupt:
            if search.contest is None:
                raise
        say("Interrupted. Scoring the best model so far; Ctrl-C again discards it")
        return conclusion.fit(interrupted=True)


def _noise(noise: float | Mapping[str, float] | None, record: Record) -> np.ndarray | None:
    if noise is None:
        return None
    levels = noise if isinstance(noise, Mapping) else dict.fromkeys(record.channels, noise)
    for name in levels:
        check_choice("measured channel in noise", name, record.channels)
    if missing := [name for name in record.channels if name not in levels]:
        raise KRLError(f"noise has no level for {listing(missing)}. Give one for each measured channel, or none.")
    return np.array([checked_positive(f"the noise of {name}", levels[name]) for name in record.channels])
