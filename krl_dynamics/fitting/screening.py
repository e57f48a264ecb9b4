"""Measurements that do not come from the system running by itself: spikes, clipped readings, and handling."""

import numpy as np
import scipy.ndimage

from krl_dynamics.fitting.ladder import window_errors
from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.trial import Pass, Trial


def spikes(record: Record) -> np.ndarray:
    """A mask, shape (sample, channel), of brief readings far from their neighbours."""
    mask = np.zeros(record.y.shape, bool)
    for first, last in zip(record.edges, record.edges[1:], strict=False):
        for channel, column in enumerate(record.y[first:last].T):
            rows = np.flatnonzero(np.isfinite(column))
            if len(rows) < 15:
                continue
            values = column[rows]
            steps = np.abs(np.diff(values, append=values[-2]))
            usual = scipy.ndimage.percentile_filter(steps, 65, size=min(31, len(rows)), mode="mirror")
            away = np.abs(values - scipy.ndimage.median_filter(values, 7, mode="mirror"))
            # A smooth peak lies a step or two from the median; a jump between levels lies on it.
            low, high = np.quantile(values, [0.05, 0.95])
            mask[first + rows, channel] = (away > 6 * usual + 2 * np.quantile(steps, 0.9)) & (
                away > 0.05 * (high - low)
            )
    return mask & (mask.mean(axis=0) < 0.1)


def clipped(record: Record) -> np.ndarray:
    """A mask of readings stuck at a channel's highest or lowest value, reached and left at speed."""
    mask = np.zeros(record.y.shape, bool)
    for channel, column in enumerate(record.y.T):
        rows = np.flatnonzero(np.isfinite(column))
        values = column[rows]
        levels = np.unique(values)
        if len(levels) < 12:
            continue
        resolution = np.diff(levels).min()
        for limit, inner in ((levels[0], levels[len(levels) // 12]), (levels[-1], levels[-1 - len(levels) // 12])):
            stuck = values == limit
            begins, ends = np.flatnonzero(np.diff(np.r_[False, stuck, False])).reshape(-1, 2).T
            # A smooth peak stays on one level only until it has moved by the sensor's resolution, so as many samples
            # again on either side it is a few levels away. A clipped one is much further.
            reach = np.maximum((ends - begins) // 2, 1)
            sides = values[np.clip([begins - reach, ends + reach - 1], 0, len(values) - 1)]
            sharp = (ends - begins >= 2) & (np.abs(sides - limit).max(axis=0) > 12 * resolution)
            entered = sharp & (begins > 0)
            if entered.any() and (ends - begins)[sharp].sum() >= 5 and inner != limit:
                mask[rows[stuck], channel] = True
    return mask


def speed_limited(record: Record, velocities: tuple[str, ...]) -> np.ndarray:
    """A mask over samples at which a velocity peaks on a round number, among readings that are not round.

    Even one such reading shows a limit. It may be the system's own, so no free run can be trusted across it.
    """
    mask = np.zeros(len(record.t), bool)
    for name, column in zip(record.channels, np.abs(record.y.T), strict=True):
        limit = np.nanmax(column, initial=0)
        if name not in velocities or not limit:
            continue
        unit = 10 ** (np.floor(np.log10(limit)) - 1)
        is_round, stuck = np.abs(column / unit - np.round(column / unit)) < 1e-5, column == limit
        stuck[record.edges[:-1]] = False  # A start is often chosen round.
        if is_round[stuck].all() and stuck.mean() < 0.2 and is_round[column < limit].sum() < 0.02 * len(column):
            mask |= stuck
    return mask


def handled(trial: Trial, result: Pass) -> np.ndarray:
    """A mask over samples of the windows in which something else moved or held the system.

    They fit far worse than the others, even for their amount of motion. Errors that recur are the formula's own, and
    are left for the residual, so within a run only rare and extreme ones count.
    """
    record, windows = trial.record, result.windows
    mask = np.zeros(len(record.t), bool)
    if len(windows) < 8:
        return mask
    error = np.nan_to_num(window_errors(trial, result), nan=1e9, posinf=1e9)
    values = np.split(record.y[windows.samples()] / record.spread, windows.offsets[1:-1])
    motion = np.array([np.sqrt(np.ma.masked_invalid(part).var(axis=0).sum()) for part in values])
    lively = motion >= np.quantile(motion, 0.5)
    expected = np.maximum(np.median(error[lively]), motion * np.median(error[lively] / (motion[lively] + 1e-150)))
    excess = np.where(error > 0.01, error / (expected + 1e-150), 0)
    bad = excess > 12
    bad &= bad.mean() <= 0.05
    runs = record.run_of[windows.first]
    for run in np.unique(runs):
        for order in (np.flatnonzero(runs == run), np.flatnonzero(runs == run)[::-1]):
            # From either end, up to the last bad window, provided that most of those with any motion are bad too.
            near = order[: int(0.4 * len(order))]
            poor = excess[near] > 5
            share = np.cumsum(poor) / np.maximum(np.cumsum(poor | (motion[near] > 3 * error[near])), 1)
            ends = np.flatnonzero(poor & (share >= 0.5))
            if len(ends) and (excess[order[ends[-1] + 1 :]] > 5).mean() < 0.25:
                bad[order[: ends[-1] + 2]] = True
    for first, last in windows[bad].pairs():
        mask[first:last] = True
    return mask
