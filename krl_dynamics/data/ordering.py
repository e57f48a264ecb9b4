"""Rows in the order of time: where a clock restarts, runs backwards, or slips."""

import numpy as np

from krl_dynamics.base.errors import DataError
from krl_dynamics.data.messages import at_lines, option


def stretches(t: np.ndarray, lines: np.ndarray, keep_strays: bool = False) -> tuple[list[np.ndarray], list[str]]:
    """The rows of each stretch over which the time never falls, and notes on what it took to get them.

    Args:
        t: Shape (rows,), finite.
        lines: Shape (rows,); each row's line in the file.
        keep_strays: Keep a row whose time alone is wrong, for a caller that will replace the times.
    """
    rows, notes = np.arange(len(t)), []
    steps = np.diff(t)
    if (steps < 0).sum() > 3 * (steps > 0).sum():
        rows, steps = rows[::-1], -steps[::-1]
        notes.append("The newest row came first, so the order was reversed.")
    if not (steps < 0).any():
        return [rows], notes
    if _merely_shuffled(t, steps):
        return [np.argsort(t, kind="stable")], ["Some rows were out of order, so they were sorted by time."]
    if (falls := int((steps < 0).sum())) > max(1, (steps != 0).sum() / 3):
        line = lines[rows[np.argmax(steps < 0) + 1]]
        raise DataError(
            f"The time goes back {falls:,} times in {len(t):,} rows, first on line {line}. "
            f"Check that it is the right column, sort the rows, or name the column that tells runs apart, as in "
            f"{option('run', 'trial')}."
        )
    stray = _strays(t[rows])
    if stray.any() and not keep_strays:
        notes.append(f"Skipped {at_lines(lines[rows[stray]])}, where a single time is out of step with its neighbours.")
        rows, stray = rows[~stray], stray[~stray]
    sound = np.flatnonzero(~stray)
    starts = sound[1:][np.diff(t[rows[sound]]) < 0]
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
        if i + 2 < len(t) and t[i + 2] > t[i]:
            stray[i + 1] = True
        elif i == 0 or t[i + 1] > t[i - 1]:
            stray[i] = True
        elif i + 2 == len(t):
            stray[i + 1] = True
    return stray
