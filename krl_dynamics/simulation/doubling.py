"""Step doubling: the one rule by which a fixed step is chosen, for rollouts, environments, planners and exports."""

from collections.abc import Callable

import numpy as np


def fewest_steps(
    advance: Callable[[int], np.ndarray], tolerance: np.ndarray | float, most: int, share: float = 1.0, least: int = 1
) -> int | None:
    """The first of least, 2·least, 4·least... steps that twice as many do not improve on; None if `most` is too few.

    Args:
        advance: The states, shape (rows, ..., state), reached with that many steps. NaN marks a failure.
        tolerance: The largest change that counts as none. It broadcasts against the states.
        share: The share of the rows that must agree. A step across a jump converges too slowly to wait for them all.
    """
    steps, coarse = least, advance(least)
    while steps <= most:
        fine = advance(2 * steps)
        with np.errstate(all="ignore"):
            if (np.abs(fine - coarse) <= tolerance).reshape(len(fine), -1).all(-1).mean() >= share:
                return steps
        steps, coarse = 2 * steps, fine
    return None
