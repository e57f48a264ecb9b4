"""Ranges of samples: the unbroken stretches of a record, their division into windows, and what is held out."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from krl_dynamics.fitting.record import GAP, Record

TRAIN, CHOOSE, TEST = range(3)
# A log is dealt into five interleaved slots, because the tail of a decaying log says little. One is the test, and the
# others take turns to choose. The log's two ends are always fitted, since they may hold its extremes.
TEST_SLOT, FOLDS, ENDS = 2, (4, 0, 1, 3), 0.05


@dataclass(frozen=True, eq=False)
class Windows:
    """Ranges first[i]:last[i], none of which crosses from one run to the next."""

    first: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, ranges: Any) -> "Windows":
        first, last = np.array(list(ranges), dtype=np.int64).reshape(-1, 2).T
        return cls(first.copy(), last.copy())

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Any) -> "Windows":
        return Windows(self.first[chosen].copy(), self.last[chosen].copy())

    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.first.tolist(), self.last.tolist(), strict=True))

    @property
    def sizes(self) -> np.ndarray:
        return self.last - self.first

    @property
    def offsets(self) -> np.ndarray:
        """Where each window starts, and the last ends, when their samples are laid end to end."""
        return np.r_[0, np.cumsum(self.sizes)]

    def samples(self) -> np.ndarray:
        """The samples of all windows, end to end."""
        return np.arange(self.sizes.sum()) + np.repeat(self.first - self.offsets[:-1], self.sizes)

    def durations(self, record: Record) -> np.ndarray:
        return record.t[self.last - 1] - record.t[self.first]

    def within(self, allowed: np.ndarray) -> "Windows":
        """The parts of these windows on which a mask over the record's samples holds."""
        ranges = []
        for first, last in self.pairs():
            changes = np.flatnonzero(np.diff(np.r_[False, allowed[first:last], False]))
            ranges += list(first + changes.reshape(-1, 2))
        return Windows.of(ranges)


def stretches(record: Record, timescale: float) -> Windows:
    """The record, broken at each new run and at each gap across which the motion may have lost its phase.

    Samples at which an input has dropped out belong to no stretch.
    """
    ranges = []
    for first, last in pairwise(record.edges):
        rows = _measured(record, first, last)
        if len(rows) < 2:
            continue
        spacing, clock = np.diff(record.t[rows]), record.gaps[first : last - 1]
        broken = spacing > max(GAP * np.median(spacing), 2 * timescale)
        if np.isfinite(record.u[first:last]).any():  # Nothing says what the input did while the log was silent.
            silent = np.r_[0, np.cumsum(clock > GAP * np.median(clock))]
            broken |= np.diff(silent[rows - first]) > 0
        ranges += [(part[0], part[-1] + 1) for part in np.split(rows, np.flatnonzero(broken) + 1)]
    return Windows.of(ranges).within(~record.dropouts)


def cut(record: Record, ranges: Windows, length: float, states: int) -> Windows:
    """Windows about `length` seconds long, each with enough measurements to say more than where it starts."""
    pieces = []
    for first, last in ranges.pairs():
        rows = _measured(record, first, last)
        numbers = int(np.isfinite(record.y[first:last]).sum())
        if len(rows) < 2 or numbers <= states:
            continue
        count = min(round((record.t[rows[-1]] - record.t[rows[0]]) / length), numbers // (3 * states), len(rows) // 3)
        edges = np.linspace(0, len(rows), max(count, 1) + 1).round().astype(int)
        pieces.append(np.column_stack([rows[edges[:-1]], rows[edges[1:] - 1] + 1]))
    return Windows.of(np.concatenate(pieces) if pieces else [])


def thinned(windows: Windows, samples: int) -> Windows:
    """Evenly spread windows that together hold about that many samples."""
    count = int(np.clip(np.ceil(len(windows) * samples / windows.sizes.sum()), 1, len(windows)))
    return windows[np.unique(np.linspace(0, len(windows) - 1, count).round().astype(int))]


def some_of(samples: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the samples, unordered. Golden-ratio spacing cannot fall into step with an oscillation."""
    if len(samples) <= count:
        return samples
    return samples[(np.arange(count) * 0.6180339887 % 1 * len(samples)).astype(int)]


def slots(record: Record, ranges: Windows, cycles: int, each_run: bool) -> np.ndarray:
    """Each sample's slot, or -1 if it is always fitted. With `each_run`, every run gets all the slots."""
    result = np.full(len(record.t), -1)
    rows = np.intersect1d(ranges.samples(), record.measured, assume_unique=True)
    groups = np.split(rows, np.searchsorted(rows, record.edges[1:-1])) if each_run else [rows]
    for group in filter(len, groups):
        blocks, margin = 5 * max(1, round(cycles / len(groups))), max(ENDS * len(group), 2)
        edges = np.linspace(margin, (1 - ENDS) * len(group), blocks + 1).round().astype(int)
        natural = np.searchsorted(group, ranges.first)
        for i in range(1, blocks):  # A block's edge moves to a nearby break in the log, rather than leave a sliver.
            nearest = natural[np.abs(natural - edges[i]).argmin()]
            edges[i] = nearest if abs(nearest - edges[i]) < 0.25 * len(group) / blocks else edges[i]
        for i, (low, high) in enumerate(pairwise(edges)):
            if high > low:
                result[group[low] : group[high - 1] + 1] = i % 5
    return result


def roles(slot: np.ndarray, fold: int, tested: bool) -> np.ndarray:
    """TRAIN, CHOOSE or TEST for each sample. Unless `tested`, the test's slot is fitted too."""
    return np.where(slot == FOLDS[fold], CHOOSE, np.where((slot == TEST_SLOT) & tested, TEST, TRAIN))


def _measured(record: Record, first: int, last: int) -> np.ndarray:
    low, high = np.searchsorted(record.measured, [first, last])
    return record.measured[low:high]
