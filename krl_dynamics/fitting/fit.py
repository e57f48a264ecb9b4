"""`fit`: from a system and measured runs to a hybrid model."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral

import numpy as np
from threadpoolctl import threadpool_limits
from torch import nn

from krl_dynamics.base.errors import KRLError, check_choice, listing
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals import STRUCTURES
from krl_dynamics.fitting.apprentice import Apprentice, teacher_layers
from krl_dynamics.fitting.conclusion import conclude, exam_on
from krl_dynamics.fitting.course import Course, Settings
from krl_dynamics.fitting.record import Record, as_runs
from krl_dynamics.fitting.result import Fit
from krl_dynamics.fitting.screening.screen import prepare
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
        residual: A structure as in `Model`, or "auto": the most constrained one, "none" included, that held-out
            free-run error cannot tell from the best.
        hold: What an input does between samples: "zero", "linear", "cubic", or "auto" to choose likewise.
        hidden, sees, network: As in `Model`. A copy of your own module, or a network of over 600 weights, is taught
            by a small one that is fitted first, and is then polished on free-run error.
            By default the network is the mean of one with 8 units from each start.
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
    if network is not None and residual == "auto":
        raise KRLError("network= needs the structure that it is to serve in, such as residual='force'.")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise KRLError(f"n_jobs must be a number of workers, or -1 for all cores; got {n_jobs!r}.")
    layers = (8,) if hidden is None else hidden
    wanted = Model(system, "free" if residual == "auto" else residual, layers, seed, sees=sees, network=network)
    apprentice = Apprentice.of(wanted, residual if isinstance(residual, nn.Module) else network, int(seed))
    settings = Settings(
        residual="auto" if residual == "auto" else wanted.structure,
        choose_hold=hold == "auto",
        hidden=teacher_layers(wanted),
        sees=sees,
        horizon=None if horizon is None else checked_positive("horizon", horizon),
        seed=int(seed),
        starts=starts,
        n_jobs=n_jobs,
        baseline=baseline,
        average=hidden is None and wanted.compilable,
    )
    say = progress or (lambda text: None)
    with threadpool_limits(1):  # The matrices are small, and the sweeps have the cores.
        say("Screening the measurements")
        plan = prepare(system, runs, "zero" if hold == "auto" else hold, partial(_noise, noise), others is None)
        if others is not None:
            exam_on(others, plan, np.inf)  # A fault in them should show before the work, not after.
        course = Course(plan, settings, say)
        try:
            course.run()
            say("Scoring, and estimating the standard errors")
            return conclude(course, runs, others, apprentice, interrupted=False)
        except KeyboardInterrupt:
            if not course.final:
                raise
        say("Interrupted. Scoring the best model so far; Ctrl-C again discards it")
        return conclude(course, runs, others, apprentice, interrupted=True)


def _noise(noise: float | Mapping[str, float] | None, record: Record) -> np.ndarray | None:
    if noise is None:
        return None
    levels = noise if isinstance(noise, Mapping) else dict.fromkeys(record.channels, noise)
    for name in levels:
        check_choice("measured channel in noise", name, record.channels)
    if missing := [name for name in record.channels if name not in levels]:
        raise KRLError(f"noise has no level for {listing(missing)}. Give one for each measured channel, or none.")
    return np.array([checked_positive(f"the noise of {name}", levels[name]) for name in record.channels])
