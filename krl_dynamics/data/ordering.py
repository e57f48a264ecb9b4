"""Rows in the order of time: where a clock restarts, runs backwards, slips or repeats itself."""

import numpy as np

from krl_dynamics.base.errors import DataError, at_lines, count, option

_GAP = 1.9  # A tick that is this many times longer than both its neighbours has lost at least one whole tick.
Stretches = tuple[list[np.ndarray], list[str]]  # The rows of each, and notes on what it took to get them.


def stretches(rows: np.ndarray, t: np.ndarray, lines: np.ndarray, keep_strays: bool = False) -> Stretches:
    """These rows, with their finite times `t`, cut into stretches over which the time never falls.

    A row whose time alone is wrong is a stray. `lines` has the line in the file of every row of the table.
    """
    notes = []
    steps = np.diff(t)
    if (steps < 0).sum() > 3 * (steps > 0).sum():
        rows, t, steps = rows[::-1], t[::-1], -steps[::-1]
        notes.append("The newest row came first, so the order was reversed.")
    if not (steps < 0).any():
        return [rows], notes
    if _merely_shuffled(t, steps):
        return [rows[np.argsort(t, kind="stable")]], ["Some rows were out of order, so they were sorted by time."]
    if (falls := int((steps < 0).sum())) > max(1, (steps != 0).sum() / 3):
        line = lines[rows[np.argmax(steps < 0) + 1]]
        raise DataError(
            f"The time goes back {falls:,} times in {len(t):,} rows, first on line {line}. "
            f"Check that it is the right column, sort the rows, or name the column that tells runs apart, as in "
            f"{option('run', 'trial')}."
        )
    stray = _strays(t)
    if stray.any() and not keep_strays:
        notes.append(f"Skipped {at_lines(lines[rows[stray]])}, where a single time is out of step with its neighbours.")
        rows, t, stray = rows[~stray], t[~stray], stray[~stray]
    sound = np.flatnonzero(~stray)
    starts = sound[1:][np.diff(t[sound]) < 0]
    if len(starts):
        notes.append(f"The clock goes back on {at_lines(lines[rows[starts]])}, so a new run starts there.")
    return np.split(rows, starts), notes


def _merely_shuffled(t: np.ndarray, steps: np.ndarray) -> bool:
    """Whether sorting gives one regular clock. Sorting a clock that restarted or slipped would mix two stretches."""
    sorted_steps = np.diff(np.sort(t))
    usual = np.median(sorted_steps)
    if sorted_steps.min() < 0.6 * usual or not usual:
        return False
    if np.median(steps) > 0 and (steps < 0).mean() < 0.25:
        # One stamp that is far off leaves a hole where it belonged, and is not a row out of order.
        return bool(usual > 0.75 * np.median(steps) and sorted_steps.max() <= 1.5 * usual)
    return bool(np.mean(sorted_steps < 1.5 * usual) > 0.9)


def _strays(t: np.ndarray) -> np.ndarray:
    """Single times without which the clock would go on rising, such as a garbled line leaves."""
    stray = np.zeros(len(t), bool)
    for i in np.flatnonzero(np.diff(t) < 0):
        if (i == 0 or t[i + 1] > t[i - 1]) and not (t[i + 2 : i + 3] > t[i]).any():
            stray[i] = True
        elif (t[i + 2 : i + 3] > t[i]).all():
            stray[i + 1] = True
    return stray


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
    rate = f"about {1 / np.median(np.diff(t)):.4g} a second"
    return t, values, [f"The clock is too coarse for the rows, so their times were interpolated: {rate}."]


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
    return bool(max(far) > chance * max(near, within / chance) and near < chance * within)


def _spread(t: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Times that pass half-way between two readings of the clock where it ticks, with as few changes of rate as can."""
    from scipy.interpolate import splev, splrep  # Slow to import, and seldom needed.

    ticks, sizes = np.diff(t[starts]), np.diff(starts, append=len(t))
    at, when = starts[1:] - 0.5, t[starts[1:]] - ticks / 2
    gaps = (ticks > _GAP * np.maximum(np.append(ticks[1:], 0), np.append(0, ticks[:-1]))) & (len(ticks) > 1)
    step, spread = np.median(ticks / np.maximum(sizes[1:], sizes[:-1])), t.copy()
    for rows in np.split(np.arange(len(t)), starts[1:][gaps]):
        own = slice(*np.searchsorted(at, rows[[0, -1]]))
        x, y = (at[own], when[own]) if own.stop > own.start else (rows.mean(keepdims=True), t[rows[:1]])
        x, y = (x, y) if len(x) > 1 else (np.append(x, x + 1), np.append(y, y + step))
        # A tick falls anywhere between two rows, so even a steady clock misses it, with a variance of step²/12.
        spread[rows] = splev(rows, splrep(x, y, k=1, s=len(x) * step**2 / 8, full_output=True)[0])
    spread = np.where(np.repeat(sizes == 1, sizes), np.clip(spread, t - ticks.min(), t + ticks.min()), spread)
    return np.maximum.accumulate(spread - spread[0] + t[0])
