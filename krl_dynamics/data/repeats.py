"""Rows that share a time: parts of one sample, replicates, or samples under a clock that is too coarse for them."""

import numpy as np

from krl_dynamics.data.messages import at_lines, count

_GAP = 1.9  # A tick that is this many times longer than both its neighbours has lost at least one whole tick.


def settle_repeats(t: np.ndarray, values: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The times, the values and a note. `t` never falls, and `values` has shape (rows, channels)."""
    starts = np.flatnonzero(np.diff(t, prepend=-np.inf) > 0)
    if len(starts) == len(t):
        return t, values, []
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    if not (clash := (low < high).any(axis=1)).any():
        return t[starts], low, [f"Merged {count(len(t) - len(starts), 'row')} into others with the same time."]
    if not any(_moves_within_ticks(channel, starts) for channel in values.T):
        return t, values, [f"Rows that share a time are replicates (from {at_lines(lines[starts[clash]])})."]
    t = _spread(t, starts)
    rate = 1 / np.median(np.diff(t))
    return (
        t,
        values,
        [f"The clock is too coarse for the rows, so they were spaced evenly, at about {rate:.4g} a second."],
    )


def _moves_within_ticks(x: np.ndarray, starts: np.ndarray) -> bool:
    """Whether a channel runs on through the rows that share a time, where replicates would scatter and then jump.

    Replicates can be put in any order. So across a tick of the clock, neighbouring rows differ as much as distant ones,
    and more than rows within a tick. Under a coarse clock neither holds. Each ratio of two means of n absolute
    differences must clear three of its standard errors, which are about 1.1/sqrt(n) in its logarithm.
    """
    if len(starts) < 2 or np.ptp(np.diff(x)) == 0:  # A row's number runs on through replicates too.
        return False
    sizes, first = np.diff(starts, append=len(x)), starts[1:]
    inner = np.where(sizes[1:] > 1, first, first - 2)
    across = abs(x[first[0] :] - np.repeat(x[first - 1], sizes[1:]))
    differences = np.array(
        [
            abs(x[first] - x[first - 1]),
            abs(x[inner + 1] - x[inner]),
            abs(x[first + sizes[1:] - 1] - x[starts[:-1]]),
            np.add.reduceat(across, first - first[0]) / sizes[1:],  # For an oscillation in step with the ticks.
        ]
    )
    usable = (sizes[1:] + sizes[:-1] > 2) & np.isfinite(differences).all(axis=0)
    if not usable.any():
        return False
    near, within, *far = differences[:, usable].mean(axis=1)
    chance = np.exp(3.3 / np.sqrt(usable.sum()))
    return bool(max(far) > chance * max(near, within / chance) and near < 1.5 * chance * within)


def _spread(t: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Times that pass half-way between two readings of the clock where it ticks: on one line, if one does so."""
    ticks = np.diff(t[starts])
    at, when = starts[1:] - 0.5, t[starts[1:]] - ticks / 2
    gaps = (ticks > _GAP * np.maximum(np.append(ticks[1:], 0), np.append(0, ticks[:-1]))) & (len(ticks) > 1)
    sizes = np.diff(starts, append=len(t))
    step, alone = np.median(ticks / np.maximum(sizes[1:], sizes[:-1])), np.repeat(sizes == 1, sizes)
    spread = t.copy()
    for rows in np.split(np.arange(len(t)), starts[1:][gaps]):
        own = slice(*np.searchsorted(at, rows[[0, -1]]))
        x, y = (at[own], when[own]) if own.stop > own.start else (rows.mean(keepdims=True), t[rows[:1]])
        slope = np.polyfit(x - x[0], y, 1)[0] if len(x) > 1 else step
        offsets = y - slope * x
        spread[rows] = slope * rows + offsets.mean()
        if np.ptp(offsets) > 2 * slope:  # The rate wanders by more than a sample each way.
            spread[rows] = np.where(alone[rows], t[rows], slope * rows + np.interp(rows, x, offsets))
    return np.maximum.accumulate(spread - spread[0] + t[0])
