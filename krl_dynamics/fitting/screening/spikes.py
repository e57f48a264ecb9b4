"""Wild readings, judged against the model: the sensors' noise is Student's t, and the farthest are left out."""

import math
from dataclasses import replace

import numpy as np
import scipy.ndimage

from krl_dynamics.base.errors import FitError
from krl_dynamics.estimation.noise import Noise, maximised, reweighted
from krl_dynamics.fitting.data.record import MEDIAN, Record
from krl_dynamics.fitting.data.windows import Windows
from krl_dynamics.fitting.problem import SEARCH_SAMPLES, Problem
from krl_dynamics.fitting.shooting.estimator import GROWTH, SHORTEST
from krl_dynamics.fitting.shooting.filtering import Track
from krl_dynamics.fitting.shooting.iterate import FREE, Iterate

WILD = 6.0  # In standard deviations. A normal error is this large once in 500 million readings.
VISIBLE = 0.02  # The least height of a spike, as a share of the signal's spread.
EXPLAINED = 0.15  # A fit that comes within this share of a spike's height, there and beside it, shows it to be motion.
STEPS = 8  # Of expectation–maximisation.


def suspects(record: Record) -> np.ndarray:
    """The readings far from a running median, which a first guess should do without. The model has the last word."""
    mask = np.zeros(record.y.shape, bool)
    for channel, column in enumerate(record.y.T):
        for rows in np.split(known := np.flatnonzero(np.isfinite(column)), np.searchsorted(known, record.edges[1:-1])):
            if len(rows) > MEDIAN:
                y = column[rows]
                if record.periodic[channel]:  # An angle that keeps turning is judged against its turning.
                    y = y - np.cumsum(scipy.ndimage.median_filter(np.gradient(y), 3 * MEDIAN, mode="mirror"))
                off = np.abs(y - scipy.ndimage.median_filter(y, MEDIAN, mode="mirror"))
                changes = np.maximum(off, np.abs(np.gradient(scipy.ndimage.median_filter(y, 3))))
                usual = scipy.ndimage.percentile_filter(changes, 70, 5 * MEDIAN, mode="mirror")
                least = max(VISIBLE * np.ptp(np.quantile(y, [0.05, 0.95])), 2 * record.resolution[channel])
                mask[rows, channel] = off > np.maximum(WILD * usual, least)
    return mask


def judged(problem: Problem, opening: Iterate, whole: Record) -> tuple[np.ndarray, Record]:
    """The error of each reading of the `whole` record that is a spike, or zero; and that record with its weights.

    The problem and its opening are on that record without its suspects.
    """
    estimator, spikes = problem.estimator, np.zeros(whole.y.shape)
    iterate = (
        opening
        if estimator.ranges.sizes.sum() <= problem.budget
        else estimator.objective(opening, opening.length).iterate
    )
    track, spread = Track(iterate, estimator.windows(iterate)), problem.record.spread
    # A suspect before the first of the other readings or after the last is beyond the model's reach.
    for sample, channel in np.argwhere(
        np.isfinite(whole.y) & np.isnan(problem.record.y) & ~track.windows.mask(whole)[:, None]
    ):
        near = problem.record.y[max(sample - 2 * MEDIAN, 0) : sample + 2 * MEDIAN, channel]
        if len(near := near[np.isfinite(near)]) and abs(off := whole.y[sample, channel] - near.mean()) > 2 * np.ptp(
            near
        ):
            spikes[sample, channel] = off
    raw = -whole.errors(track.readings, track.samples)
    residuals = np.clip(raw, -WILD * spread, WILD * spread)
    floor = np.maximum(track.floor, whole.resolution**2 / 12)
    usual = np.maximum(1.48 * np.nan_to_num(np.nanmedian(np.abs(residuals), axis=0)), floor**0.5)
    if not (np.abs(residuals) > np.maximum(WILD * usual, VISIBLE * spread)).any():
        return spikes, whole
    runs, excess = track.runs._replace(residuals=residuals), np.nan_to_num(np.maximum(residuals**2 - 9 * usual**2, 0))
    noise = Noise(usual**2, track.first_noise(None, estimator.timescale).process * np.mean(usual / iterate.sigma) ** 2)
    for _ in range(STEPS):
        noise = maximised(runs, noise, excess, floor, False, 3)[0]
        noise, excess, errors = reweighted(runs, noise, excess)
    for channel, column in enumerate((errors + raw - residuals).T):
        rows = np.flatnonzero(np.isfinite(residuals[:, channel]))
        least = max(
            WILD * max(noise.sensor[channel] ** 0.5, usual[channel]),
            VISIBLE * spread[channel],
            2 * whole.resolution[channel],
        )
        wild = np.abs(column[rows]) > least
        abrupt = _abrupt(whole, track.samples[rows], channel, np.where(wild, column[rows], 0))
        # Where most large errors are not abrupt, the formula fails at sharp motion, and only the wildest are sure.
        wild = abrupt & ((2 * abrupt.sum() > wild.sum()) | (np.abs(column[rows]) > WILD * spread[channel]))
        spikes[track.samples[rows[wild]], channel] = column[rows[wild]]
    # A large error that is no spike is the formula's, and must not be hidden from the residual.
    variances = np.zeros(whole.y.shape)
    variances[track.samples] = np.minimum(excess, WILD**2 * noise.sensor / (noise.dof + 1))
    return spikes, replace(whole, excess=variances, dof=noise.dof)


def _abrupt(record: Record, samples: np.ndarray, channel: int, errors: np.ndarray) -> np.ndarray:
    """Of the readings with errors, the bursts that jump off the log's own course and back. Motion bends it instead."""
    t, y, run, mask = (
        record.t[samples],
        record.y[samples, channel],
        record.run_of[samples],
        np.zeros(len(samples), bool),
    )
    tame = y - errors
    tame = np.unwrap(tame) if record.periodic[channel] else tame
    near = scipy.ndimage.binary_closing(np.pad(errors != 0, 1), np.ones(2))[1:-1]
    for first, last in Windows.of([(0, len(y))]).within(near).pairs():
        shares = []
        for edge, way in ((first, -1), (last - 1, 1)):
            a, b = edge + way, edge + 2 * way
            if 0 <= b < len(y) and run[b] == run[edge]:
                course = tame[a] + (tame[a] - tame[b]) * ((t[edge] - t[a]) / (t[a] - t[b]) if t[a] != t[b] else 0)
                jump = math.remainder(y[edge] - course, math.tau) if record.periodic[channel] else y[edge] - course
                share = jump / errors[edge] * (abs(errors[edge]) > np.abs(errors[first:last]).max() / 3)
                shares.append(abs(share) if record.periodic[channel] else share)
        mask[first:last] = bool(shares) and last - first < MEDIAN and all(0.5 < share < 2 for share in shares)
    return mask & (errors != 0)


def explained(problem: Problem, spikes: np.ndarray) -> np.ndarray:
    """The spikes that the formula passes through once it is fitted to them too, as at the near end of an orbit."""
    estimator, errors = problem.estimator, np.full(spikes.shape, np.inf)
    try:
        around = scipy.ndimage.maximum_filter1d(
            spikes.any(axis=1), SEARCH_SAMPLES // int(spikes.any(axis=1).sum()) + 50
        )
        estimator = estimator.on(estimator.ranges.within(around))
        iterate = estimator.stage(estimator.opening(problem.given), GROWTH * SHORTEST * estimator.timescale)
    except FitError:
        return np.zeros(spikes.shape, bool)
    windows = estimator.windows(iterate, iterate.length)
    errors[windows.samples()] = np.abs(iterate.simulate(windows, estimator.starts(iterate, windows, FREE)).errors)
    return scipy.ndimage.maximum_filter1d(np.nan_to_num(errors, nan=np.inf), 5, axis=0) < EXPLAINED * np.abs(spikes)


def tamed(record: Record) -> Record:
    """The record without its suspects."""
    return replace(record, y=np.where(suspects(record), np.nan, record.y))
