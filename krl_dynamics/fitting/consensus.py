"""One model that predicts what several fits predict on average.

Where a state is not measured, each fit gives it a meaning of its own, so the mean of their fields is not the mean of
their predictions. The model is therefore fitted to those predictions, under inputs like the log's, and to the log.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from krl_dynamics.fitting.averaging import held
from krl_dynamics.fitting.ladder import ROUND, Ladder
from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import Windows

SAMPLES, MOST_COPIES = 5_000, 6  # Of the made-up runs.
ROUNDS = 3
APART = 0.5  # Once the fits differ by this share of the signal's spread, their mean is no course that a rig could take.


def taught(pupil: Trial, teachers: Sequence[Trial], ladder: Ladder) -> Trial:
    """The pupil, fitted to the ladder's samples and to the teachers' mean response to other inputs."""
    record, size = pupil.record, len(pupil.record.t)
    windows = ladder.windows(pupil, pupil.length)
    windows = windows[np.isfinite(pupil.points[windows.first]).all(axis=1)]
    if not len(windows):
        return pupil
    generator = np.random.default_rng(0)
    copies = int(np.clip(SAMPLES // windows.sizes.sum(), 1, MOST_COPIES))
    records = [record, *(_imagined(record, windows, teachers, generator) for _ in range(copies))]
    t, y, u = (np.concatenate([getattr(item, name) for item in records]) for name in ("t", "y", "u"))
    edges = np.concatenate([[0], *(record.edges[1:] + i * size for i in range(len(records)))])
    joined = replace(record, edges=edges, t=t, y=y, u=u)
    ranges = Windows.of((a + i * size, b + i * size) for i in range(len(records)) for a, b in windows.pairs())
    lessons = replace(ladder, smoother=Smoother.of(joined), ranges=ranges)
    repeats = len(records), 1
    trial = pupil.but(
        formula=None, record=joined, theta=np.tile(pupil.theta, repeats), points=np.tile(pupil.points, repeats)
    )
    for _ in range(ROUNDS):
        trial = lessons.stage(held(trial), np.inf, ROUND, 1e-3)
    trial = trial.but(record=record, theta=trial.theta[: len(pupil.theta)], points=trial.points[:size])
    return ladder.objective(held(trial), pupil.length).trial.but(length=pupil.length)


def _imagined(record: Record, windows: Windows, teachers: Sequence[Trial], generator: np.random.Generator) -> Record:
    """The record as the teachers would have it under other inputs, from the same starts."""
    samples, u = windows.samples(), record.inputs[:, 0].copy()
    u[samples] = _surrogate(u[samples], generator)
    other, y = replace(record, u=u), np.full(record.y.shape, np.nan)
    runs = [trial.but(record=other).simulate(windows, trial.points[windows.first]).seen for trial in teachers]
    seen = np.sort(np.array(runs)[..., : len(record.channels)], axis=0)
    seen = seen[len(seen) // 6 : len(seen) - len(seen) // 6]  # A fit that runs away is outvoted.
    with np.errstate(all="ignore"):
        together = (seen.std(axis=0) < APART * record.spread).all(axis=1)
        together = np.concatenate(
            [np.logical_and.accumulate(part) for part in np.split(together, windows.offsets[1:-1])]
        )
    y[samples[together]] = seen[:, together].mean(axis=0)
    return replace(other, y=y)


def _surrogate(u: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Inputs with the same values and about the same spectrum, in another order (Theiler et al., 1992)."""
    spectrum = np.fft.rfft(u, axis=0)
    turned = np.fft.irfft(spectrum * np.exp(2j * np.pi * generator.random((len(spectrum), 1))), len(u), axis=0)
    return np.take_along_axis(np.sort(u, axis=0), turned.argsort(axis=0).argsort(axis=0), axis=0)
