"""A model's states along a measured run, from the iterated Kalman smoother."""

from dataclasses import replace

import numpy as np

from krl_dynamics.base.errors import DataError
from krl_dynamics.base.threads import one_thread
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.estimation.noise import Noise, reweighted
from krl_dynamics.fitting.data.record import Record, as_runs, make_record
from krl_dynamics.fitting.data.smoothing import LocalPolynomials
from krl_dynamics.fitting.data.windows import Windows, cut
from krl_dynamics.fitting.problem import first_iterate
from krl_dynamics.fitting.screening.spikes import STEPS, WILD, tamed
from krl_dynamics.fitting.shooting import initial_states
from krl_dynamics.fitting.shooting.estimator import Estimator, updated
from krl_dynamics.fitting.shooting.filtering import Track, filled
from krl_dynamics.fitting.shooting.iterate import FREE, Iterate
from krl_dynamics.fitting.shooting.predictability import converged_step

SPAN = 3.0  # The length of the pieces that give the first guess, in timescales.


def iterate_on(model: Model, curves: LocalPolynomials) -> Iterate:
    """A model on a record that it may not have been fitted to, with its noise levels if it has them."""
    iterate, record = first_iterate(model, curves), curves.record
    iterate = iterate.but(step=iterate.step._replace(dt=min(iterate.step.dt, model.dt or np.inf)))
    if not set(record.channels) <= model.sensor_noise.keys():
        return iterate
    sensor, errors = (
        np.array([table[name] for name in record.channels]) for table in (model.sensor_noise, model.noise)
    )
    process = np.array([model.process_noise.get(name, 0.0) for name in model.system.state])
    return iterate.but(sigma=np.maximum(errors, 1e-9 * record.spread), noise=Noise(sensor**2, process**2))


def smoothed_on(model: Model, record: Record, windows: Windows) -> tuple[Iterate, Track]:
    """The model with its states along some windows, and any per-run parameters, estimated from those alone."""
    iterate = iterate_on(model, curves := LocalPolynomials.of(tamed(record)))
    estimator = Estimator(curves, windows, curves.timescale())
    length = SPAN * estimator.timescale * (4 if initial_states.is_hidden(iterate) else 1)
    pieces = Windows.of(pair for own in windows.pairs() for pair in _tiled(iterate, own, length))
    starts = initial_states.first_guess(iterate, curves, pieces, estimator.timescale)
    iterate = converged_step(iterate, pieces, starts, FREE)[0]
    result = iterate.simulate(pieces, initial_states.refine(iterate, pieces, starts)[0])
    iterate = updated(iterate, result).but(sigma=iterate.sigma) if iterate.noise else updated(iterate, result)
    if model.variation and model.compilable and len(estimator.windows(iterate)):
        iterate = estimator.fit(iterate.but(adapting=model.variation), length).but(sigma=iterate.sigma)
    rough, windows = np.where(windows.mask(record)[:, None], filled(iterate), np.nan), iterate.after_dead_time(windows)
    track = Track(iterate, windows, informed=bool(model.region))
    noise = iterate.warmup_noise if iterate.noise else track.estimated(None, estimator.timescale, None)
    noise = replace(noise, sensor=np.maximum(noise.sensor, track.floor))
    track, x = track.settled(noise, 8)
    # Each reading now has its say, by Student's t if some are wild.
    runs = track.runs._replace(residuals=-record.errors(track.readings, track.samples))
    if (np.abs(np.nan_to_num(runs.residuals)) > WILD * np.maximum(noise.sensor**0.5, iterate.sigma)).any():
        excess = np.nan_to_num(runs.residuals) ** 2
        for _ in range(STEPS):
            excess = reweighted(runs, noise, excess)[1]
        record = replace(record, excess=np.zeros(record.y.shape))
        record.excess[track.samples] = excess  # type: ignore[index]
    if not np.array_equal(record.y, iterate.record.y, equal_nan=True) or record.excess is not None:
        vars(record)["spread"] = iterate.record.spread
        iterate = iterate.but(record=record)
        track, x = Track(iterate, windows, x, track.informed).settled(noise, 4)
    rough[track.samples] = iterate.points_at(track.samples, x)
    return iterate.but(points=rough, noise=iterate.noise or noise), track


def _tiled(iterate: Iterate, window: tuple[int, int], length: float) -> list[tuple[int, int]]:
    """Pieces that cover a window with no sample left between them."""
    firsts = [window[0], *cut(iterate.record, Windows.of([window]), length, iterate.states).first[1:].tolist()]
    return list(zip(firsts, [*firsts[1:], window[1]], strict=True))


@one_thread()
@np.errstate(all="ignore")
def estimate_states(model: Model, run: Run) -> np.ndarray:
    """States that follow the measurements, shape (time, state); NaN before the first measurement."""
    record = make_record(model.system, as_runs(run), model.hold)
    if np.isfinite(record.y).sum() + len(run.start) < model.system.essential:
        raise DataError(
            f"The run has too few measurements to settle {model.system.essential} states. Give a longer one."
        )
    iterate = smoothed_on(model, record, Windows.of([(record.measured[0], len(run))]))[0]
    return iterate.states_at(np.arange(len(run)))


def inputs_of(model: Model, run: Run) -> np.ndarray:
    """The run's inputs, shape (time, input), with gaps filled by the model's hold and absent ones zero."""
    return make_record(model.system, [run], model.hold, model.system.state[:1]).inputs[:, 0]
