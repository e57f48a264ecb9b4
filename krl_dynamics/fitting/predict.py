"""`predict`: a free run over a log, from a start that its first samples set."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral

import numpy as np

from krl_dynamics.base.errors import DataError, KRLError, RolloutError
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics import region
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting import starts as start_states
from krl_dynamics.fitting.interval_rival import rival_of
from krl_dynamics.fitting.interval_sources import Sources
from krl_dynamics.fitting.intervals import Band, Calibration, checked_level
from krl_dynamics.fitting.ladder import amplification_times
from krl_dynamics.fitting.own_values import with_own_values
from krl_dynamics.fitting.record import make_record
from krl_dynamics.fitting.result import Fit
from krl_dynamics.fitting.screening.spikes import despiked
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.states import follow, trial_on
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import Windows


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's states at a run's times. Index it by the name of a state, `_dot` or output, or by a formula."""

    t: np.ndarray  # (time,) [s]
    x: np.ndarray  # (time, state); NaN before the first measurement
    warmup: int
    trial: Trial = field(repr=False)
    band: Band | None = field(default=None, repr=False)
    teacher: "Prediction | None" = field(default=None, repr=False)  # Has the band, if it taught this model.

    def __getitem__(self, formula: str) -> np.ndarray:
        node = self.trial.model.equations.formula(formula, "the name")
        return self.trial.evaluate([node], np.arange(len(self.t)), self.x)[:, 0]

    @property
    def parameters(self) -> dict[str, float]:
        """The parameters' values for this run."""
        return dict(zip(self.trial.model.values, self.trial.theta[0].tolist(), strict=True))

    @property
    def outside(self) -> np.ndarray:
        """Whether each sample lies beyond the states and inputs that the model was fitted on, shape (time,)."""
        return region.outside(self.trial.model, self.__getitem__, self.t.shape)

    def interval(self, formula: str) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends, each of shape (time,), between which it lies with the chance `level` at each time.

        For a channel that the fit measured, this holds a new measurement, sensor noise included.
        """
        if self.teacher is not None:
            centre = self[formula]
            half = np.abs(np.array(self.teacher.interval(formula)) - centre).max(axis=0)
            return centre - half, centre + half
        if self.band is None:
            raise KRLError("This prediction has no interval. Ask for one: krl.predict(fit, run, level=0.95).")
        centre, node = self[formula], self.trial.model.equations.formula(formula, "the name")
        half = self.band.half_widths(formula.strip(), node, centre)
        return centre - half, centre + half


def predict(model: Model | Fit, run: Run, warmup: int = 100, level: float | None = None) -> Prediction:
    """Estimate the state from the first `warmup` samples, then run freely on the inputs alone.

    No measurement after the warm-up is read. Angles go on from the log's first value, and are not wrapped.
    A parameter that differed by run in the fit is estimated from the warm-up too.

    Args:
        level: The chance, such as 0.95, with which `Prediction.interval` is to hold a measurement. It needs a `Fit`.
    """
    hybrid = model.model if isinstance(model, Fit) else model
    if not isinstance(hybrid, Model) or not isinstance(run, Run):
        raise KRLError("predict takes a Model or a Fit, and then one Run, such as runs[0].")
    if not isinstance(warmup, Integral) or warmup < 1:
        raise KRLError(f"warmup must be a whole number of samples, one or more; got {warmup!r}.")
    calibration = None if level is None else _calibration(model, checked_level(level))
    system, end = hybrid.system, min(int(warmup), len(run))
    late = np.arange(len(run)) >= end
    shown = {name: v if name in system.inputs else np.where(late, np.nan, v) for name, v in run.channels.items()}
    record = make_record(system, [Run(run.t, shown)], hybrid.hold)
    trial, smoother, timescale = trial_on(hybrid, despiked(record))
    if np.isfinite(record.y).sum() < trial.states:
        raise DataError(
            f"The first {end} samples hold too few measurements to settle {trial.states} states. Raise warmup."
        )
    trial = with_own_values(trial, smoother, Windows.of([(trial.record.measured[0], end)]), timescale)
    points = np.full((len(run), trial.states), np.nan)
    points[:end] = follow(trial, smoother, timescale, end)
    first, start = _start(trial, smoother, timescale, points[:end])
    points[first:] = trial.simulate(Windows.of([(first, len(run))]), start).seen[:, -trial.states :]
    failed = ~np.isfinite(points[first:]).all(axis=1)
    if failed.any():
        raise RolloutError(
            f"The prediction diverged at t = {run.t[first + failed.argmax()]:.6g} s. "
            "Check that the run has the units and the range of the data that the model was fitted on."
        )
    prediction = Prediction(run.t, trial.states_at(np.arange(len(run)), points), end, trial)
    if calibration is None or level is None:
        return prediction
    if isinstance(model, Fit) and (small := model.evidence.trial).model.blueprint != hybrid.blueprint:
        return replace(prediction, teacher=predict(replace(model, model=small.to_model()), run, warmup, level))
    excess = np.column_stack(list(region.excess(hybrid, prediction.__getitem__).values()))[first:]
    sources = Sources(trial, calibration.doubt, Windows.of([(first, len(run))]), np.array([end]), start, excess)
    return replace(prediction, band=Band(calibration, sources, first, level, _second_opinion(model, run, warmup)))


def _second_opinion(fit: Model | Fit, run: Run, warmup: int) -> Callable[[str], np.ndarray] | None:
    rival = rival_of(fit.evidence) if isinstance(fit, Fit) else None
    try:
        return None if rival is None else predict(rival, run, warmup).__getitem__
    except RolloutError:  # A power of the state can blow up far from the data, where the band is wide anyway.
        return None


def _calibration(fit: Model | Fit, level: float) -> Calibration:
    if not isinstance(fit, Fit):
        raise KRLError(
            "An interval is calibrated on the data of the fit, which a Model or a model file does not hold. "
            "Pass what krl.fit returned: krl.predict(fit, run, level=0.95)."
        )
    calibration = Calibration.of(fit.evidence)
    calibration.usable(level)
    return calibration


def _start(trial: Trial, smoother: Smoother, timescale: float, points: np.ndarray) -> tuple[int, np.ndarray]:
    """The sample and the point that the free run starts from: the whole warm-up's, unless chaos forgets it."""
    record, end = trial.record, len(points)
    first = int(record.measured[0])
    whole = Windows.of([(first, end)])
    reach = amplification_times(trial, whole, points[[first]], points)[0]
    if np.isfinite(reach):
        latest = record.measured[max(len(record.measured) - 3 * trial.states, 0)]
        later = record.measured[np.searchsorted(record.t[record.measured], record.t[record.measured[-1]] - reach / 2)]
        first = int(min(later, latest))
    window = Windows.of([(first, end)])
    guesses = [points[[first]], start_states.first_guess(trial, smoother, window, timescale)]
    start, _ = min((start_states.refine(trial, window, guess, 30) for guess in guesses), key=lambda item: item[1][0])
    return first, start
