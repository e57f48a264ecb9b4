"""How fast a record moves when it moves at all."""

from dataclasses import replace

import numpy as np

from krl_dynamics.fitting.shooting.estimator import Estimator

BLOCKS = 50
STILL = 0.15  # A block's motion, as a share of the usual.


def usual_motion(motions: np.ndarray) -> float:
    """The median, weighted by squares so that no length of rest can lower it."""
    ordered = np.sort(motions)
    weight = np.cumsum(ordered**2)
    return float(ordered[np.searchsorted(weight, weight[-1] / 2)])


def at_own_pace(estimator: Estimator) -> Estimator:
    """The estimator with the timescale of the moving part. A long hold makes the whole record look slow."""
    record, known = estimator.curves.record, []
    for column, rows in zip(record.y.T, estimator.curves.known, strict=True):
        if len(rows) >= 3 * BLOCKS:
            blocks = np.array_split(rows, BLOCKS)
            motions = np.array([column[block].std() for block in blocks])
            rows = rows[np.repeat(motions >= STILL * usual_motion(motions), [len(block) for block in blocks])]
        known.append(rows)
    if sum(map(len, known)) == sum(map(len, estimator.curves.known)):
        return estimator
    timescale = replace(estimator.curves, known=tuple(known)).timescale()
    return replace(estimator, timescale=timescale) if timescale < 0.7 * estimator.timescale else estimator
