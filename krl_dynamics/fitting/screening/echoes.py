"""Sharp peaks that the rest of the log repeats. Motion does the same after the same lead-up; a glitch does not."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.windows import Windows

FLANK = 2  # Readings on either side of a burst, by which like places are found.
PLACES = 3  # So many of the most alike are asked.
CLOSE = 0.5  # Their error, as a share of the burst's height.


def echoed(record: Record, doubted: np.ndarray) -> np.ndarray:
    """Those of the doubted readings, shape (sample, channel), that trusted ones between like neighbours foretell."""
    mask = np.zeros(doubted.shape, bool)
    for channel in np.flatnonzero(doubted.any(axis=0) & ~record.periodic):
        rows = np.flatnonzero(np.isfinite(record.y[:, channel]))
        y, off = record.y[rows, channel], doubted[rows, channel]
        bursts = Windows.of([(FLANK, len(y) - FLANK)]).within(off)
        for size in np.unique(bursts.sizes):
            alike = bursts[bursts.sizes == size]
            mask[rows[alike[_foretold(y, off, alike.first - FLANK, size)].samples()], channel] = True
    return mask


def _foretold(y: np.ndarray, off: np.ndarray, firsts: np.ndarray, size: int) -> np.ndarray:
    """For bursts of one size whose flanks begin at `firsts`, whether most of the like places have the same readings."""
    pieces, inner = sliding_window_view(y, size + 2 * FLANK), slice(FLANK, FLANK + size)
    flanks = np.delete(pieces, inner, axis=1)
    trusted = np.flatnonzero(~sliding_window_view(off, size + 2 * FLANK)[:, inner].any(axis=1))
    # A long rest repeats one row, which would make the tree slow.
    trusted = trusted[np.unique(flanks[trusted], axis=0, return_index=True)[1]]
    if len(trusted) < PLACES:
        return np.zeros(len(firsts), bool)
    nearest = trusted[KDTree(flanks[trusted]).query(flanks[firsts], PLACES)[1]]
    own = pieces[firsts, inner]
    chord = np.linspace(pieces[firsts, FLANK - 1], pieces[firsts, FLANK + size], size + 2, axis=1)[:, 1:-1]
    errors = np.abs(pieces[nearest][..., inner] - own[:, None]).max(axis=2)
    return np.median(errors, axis=1) < CLOSE * np.abs(own - chord).max(axis=1)
