"""A model's states along a measured run."""

import numpy as np

from krl_dynamics.base.errors import DataError
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting import starts as start_states
from krl_dynamics.fitting.record import Record, as_runs, make_record
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import Windows, cut

SPAN = 3.0  # The length of the pieces that follow a run, in timescales.


def trial_on(model: Model, record: Record) -> tuple[Trial, Smoother, float]:
    """A model on a record that it may not have been fitted to, with the record's smoother and timescale."""
    smoother = Smoother.of(record)
    timescale = smoother.timescale()
    noise = np.array(
        [model.noise.get(name, spread) for name, spread in zip(record.channels, record.spread, strict=True)]
    )
    trial = Trial.of(model, record, model.dt or min(timescale / 20, float(record.gaps.max()) or 1.0))
    return trial.but(sigma=noise if set(record.channels) <= set(model.noise) else record.spread), smoother, timescale


def follow(trial: Trial, smoother: Smoother, timescale: float, end: int) -> np.ndarray:
    """The chart's points, shape (end, state), from short free runs that are each fitted to their measurements."""
    record = trial.record
    length = SPAN * timescale * (4 if start_states.is_hidden(trial) else 1)
    pieces = cut(record, Windows.of([(0, end)]), length, trial.states)
    first = pieces.first if len(pieces) else record.measured[:1]
    windows = Windows(first, np.r_[first[1:], end])
    starts = start_states.refine(trial, windows, start_states.first_guess(trial, smoother, windows, timescale))[0]
    points = np.full((end, trial.states), np.nan)
    points[first[0] :] = trial.simulate(windows, starts).seen[:, -trial.states :]
    return points


def estimate_states(model: Model, run: Run) -> np.ndarray:
    """States that follow the measurements, shape (time, state); NaN before the first measurement."""
    trial, smoother, timescale = trial_on(model, make_record(model.system, as_runs(run), model.hold))
    if np.isfinite(trial.record.y).sum() < trial.states:
        raise DataError(f"The run has too few measurements to settle {trial.states} states. Give a longer one.")
    return trial.states_at(np.arange(len(run)), follow(trial, smoother, timescale, len(run)))


def inputs_of(model: Model, run: Run) -> np.ndarray:
    """The run's inputs, shape (time, input), with gaps filled by the model's hold and absent ones zero."""
    return make_record(model.system, [run], model.hold, model.system.state[:1]).inputs[:, 0]
