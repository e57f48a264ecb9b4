"""Model averaging in the predictions: one model is fitted to the log, and to what several predict under other inputs.

Each fit gives an unmeasured state a meaning of its own, so their mean field does not give their mean prediction.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from krl_dynamics.fitting.data.record import Record
from krl_dynamics.fitting.data.windows import Windows
from krl_dynamics.fitting.shooting.estimator import ROUND, Estimator
from krl_dynamics.fitting.shooting.filtering import filled
from krl_dynamics.fitting.shooting.iterate import Iterate

SAMPLES = 5_000  # Made up, or as many as the log has if that is more.
APART = (
    0.5  # Once the members differ by this share of a signal's spread, their mean is no course that a rig could take.
)


def consensus(student: Iterate, members: Sequence[Iterate], estimator: Estimator) -> Iterate:
    """The student, fitted by output error to the estimator's samples and to the members' response to surrogates."""
    record, size, generator = student.record, len(student.record.t), np.random.default_rng(0)
    windows = estimator.windows(student, student.length)
    windows = windows[np.isfinite(filled(student)[windows.first]).all(axis=1)]
    copies = 1 + int(np.clip(SAMPLES // windows.sizes.sum(), 1, 6))
    records = [record, *(_imagined(record, windows, members, generator) for _ in range(copies - 1))]
    joined = replace(
        record,
        edges=np.concatenate([[0], *(record.edges[1:] + i * size for i in range(copies))]),
        known=record.known * copies,
        excess=None,
        t=np.tile(record.t, copies),
        y=np.vstack([own.y for own in records]),
        u=np.vstack([own.u for own in records]),
    )
    ranges = Windows.of((a + i * size, b + i * size) for i in range(copies) for a, b in windows.pairs())
    lessons = replace(estimator, curves=replace(estimator.curves, record=joined), ranges=ranges)
    theta, points = (np.tile(own, (copies, 1)) for own in (student.theta, filled(student)))
    taught = lessons.stage(student.but(record=joined, theta=theta, points=points), np.inf, 3 * ROUND, 1e-3)
    taught = taught.but(record=record, theta=taught.theta[: len(student.theta)], points=taught.points[:size])
    return estimator.objective(taught, student.length).iterate.but(length=student.length)


def _imagined(record: Record, windows: Windows, members: Sequence[Iterate], generator: np.random.Generator) -> Record:
    """The record as the members would have it under other inputs, from the same starts."""
    samples, u, y = windows.samples(), record.inputs[:, 0].copy(), np.full(record.y.shape, np.nan)
    u[samples] = _surrogate(u[samples], generator)
    other = replace(record, u=u)
    runs = [member.but(record=other).simulate(windows, filled(member)[windows.first]).seen for member in members]
    seen = np.sort(np.array(runs)[..., : len(record.channels)], axis=0)
    seen = seen[1:-1] if len(seen) > 3 else seen  # One that runs away is outvoted.
    together = (seen.std(axis=0) < APART * record.spread).all(axis=1)
    together = np.concatenate([np.logical_and.accumulate(part) for part in np.split(together, windows.offsets[1:-1])])
    y[samples[together]] = seen[:, together].mean(axis=0)
    return replace(other, y=y)


def _surrogate(u: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Inputs with the same values and about the same spectrum, in another order: their phases are drawn afresh."""
    spectrum = np.fft.rfft(u, axis=0)
    turned = np.fft.irfft(spectrum * np.exp(2j * np.pi * generator.random((len(spectrum), 1))), len(u), axis=0)
    return np.take_along_axis(np.sort(u, axis=0), turned.argsort(axis=0).argsort(axis=0), axis=0)
