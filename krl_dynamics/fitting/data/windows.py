"""Ranges of samples: the unbroken stretches of a record, and their division into windows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.ndimage

from krl_dynamics.fitting.data.record import GAP, MEDIAN, Record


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

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.last - self.first

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each window starts, and the last ends, when their samples are laid end to end."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    def samples(self) -> np.ndarray:
        """The samples of all windows, end to end."""
        return np.arange(self.sizes.sum()) + np.repeat(self.first - self.offsets[:-1], self.sizes)

    def durations(self, record: Record) -> np.ndarray:
        return record.t[self.last - 1] - record.t[self.first]

    def mask(self, record: Record) -> np.ndarray:
        """Whether each of a record's samples lies in a window."""
        mask = np.zeros(len(record.t), bool)
        mask[self.samples()] = True
        return mask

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
        if len(rows) < 2 or record.t[rows[0]] == record.t[rows[-1]]:
            continue
        spacing, clock = np.diff(record.t[rows]), record.gaps[first : last - 1]
        broken = spacing > np.maximum(GAP * _usual(spacing), 2 * timescale)
        if np.isfinite(record.u[first:last]).any():  # Nothing says what the input did while the log was silent.
            silent = np.r_[0, np.cumsum(clock > GAP * _usual(clock))]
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


def excerpt(record: Record, ranges: Windows, samples: int, states: int) -> Windows:
    """Evenly spread parts of the ranges that hold about that many samples, some of them from every run."""
    share = samples / ranges.sizes.sum()
    if share > 0.8:
        return ranges
    pieces = cut(record, ranges, share * ranges.durations(record).sum() / 5, states)
    runs = [pieces[record.run_of[pieces.first] == run] for run in np.unique(record.run_of[pieces.first])]
    return Windows.of(pair for own in runs for pair in thinned(own, int(share * own.sizes.sum())).pairs())


def thinned(windows: Windows, samples: int) -> Windows:
    """Evenly spread windows that together hold about that many samples."""
    count = int(np.clip(np.ceil(len(windows) * samples / windows.sizes.sum()), 1, len(windows)))
    return windows[np.unique(np.linspace(0, len(windows) - 1, count).round().astype(int))]


def some_of(samples: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the samples, unordered. Golden-ratio spacing cannot fall into step with an oscillation."""
    if len(samples) <= count:
        return samples
    return samples[(np.arange(count) * 0.6180339887 % 1 * len(samples)).astype(int)]


def _measured(record: Record, first: int, last: int) -> np.ndarray:
    low, high = np.searchsorted(record.measured, [first, last])
    return record.measured[low:high]


def _usual(spacing: np.ndarray) -> np.ndarray:
    """The spacing that is usual around each interval, so that a log whose samples thin out has no gaps."""
    positive = spacing > 0
    usual = np.full(len(spacing), np.median(spacing[positive]))
    usual[positive] = np.maximum(usual[positive], scipy.ndimage.median_filter(spacing[positive], MEDIAN, mode="mirror"))
    return usual
