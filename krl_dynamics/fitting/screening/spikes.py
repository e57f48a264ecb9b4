"""Spikes: brief bursts of readings that jump off a smooth course, and back onto it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.ndimage

from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.windows import Windows

LONGEST = 8  # Readings in one burst.
FEWEST = 15  # Readings in a run; fewer cannot show what is usual.
FAR = 4.5  # How many times the usual roughness a jump must be.
SMALLEST = 0.03  # As a share of the channel's range. Smaller jumps do no harm.
PRICE = 8.0  # Of leaving out one reading, in log likelihood.
CORE, MARGIN, BATCH = 48, 16, 64  # The smoothest chain is found in overlapping pieces, many at once.


def despiked(record: Record) -> Record:
    """The record with its spikes set aside, and its angles unwrapped as if they had never been there."""
    for _ in range(2):  # One burst can hide another beside it.
        y = record.y.copy()
        for channel, rows, series in _series(record):
            y[rows, channel] = series.without(series.spikes())
        if np.array_equal(y, record.y, equal_nan=True):
            break
        record = replace(record, y=y)
    return record


def has_jumps(record: Record) -> bool:
    return any(series.jumps.any() for *_, series in _series(record))


def strays(record: Record, errors: np.ndarray) -> np.ndarray:
    """A mask of lesser spikes, which stand out of a model's errors of shape (sample, channel) and also jump."""
    mask = np.zeros(errors.shape, bool)
    for channel, rows, series in _series(record):
        error = np.nan_to_num(errors[rows, channel], posinf=0, neginf=0)
        away = np.abs(error - _running_median(error, 4 * LONGEST + 1))
        peak = scipy.ndimage.maximum_filter1d(away, 2 * LONGEST + 1)
        off = (away > max(2 * FAR * np.median(away), series.least)) & (away > peak / 2)
        # A vibration that the model lacks stands out too, but it builds up and rings down.
        around = scipy.ndimage.maximum_filter1d(np.where(off, 0, away), 2 * LONGEST + 1)
        alone = scipy.ndimage.uniform_filter1d(off * away, 4 * LONGEST + 1) < 0.2 * peak
        mask[rows, channel] = series.confirmed(off, FAR / 2) & (peak > 3 * around) & alone
    return mask


def _series(record: Record) -> Iterator[tuple[int, np.ndarray, "_Series"]]:
    """Each channel in each run: its index, its samples and its readings."""
    for channel, column in enumerate(record.y.T):
        known = column[np.isfinite(column)]
        if len(levels := np.unique(known)) < 2:
            continue
        periodic, span = bool(record.periodic[channel]), np.ptp(np.quantile(known, [0.05, 0.95]))
        least = max(SMALLEST * (min(span, math.tau) if periodic else span), 2.5 * np.diff(levels).min())
        for first, last in pairwise(record.edges):
            rows = first + np.flatnonzero(np.isfinite(column[first:last]))
            if len(rows) >= FEWEST:
                clock = (record.t[rows] - record.t[first]) / np.median(np.diff(record.t[rows]))
                yield channel, rows, _Series(clock, column[rows], periodic, least)


@dataclass(frozen=True, eq=False)
class _Series:
    t: np.ndarray  # In usual spacings.
    y: np.ndarray
    periodic: bool
    least: float  # The smallest jump that counts.

    def spikes(self) -> np.ndarray:
        pieces = np.unique((np.flatnonzero(self.jumps)[:, None] + [0, 3]) // CORE).astype(int)
        off = np.zeros((len(self.y) // CORE + 1, CORE), bool)
        for first in range(0, len(pieces), BATCH):
            some = pieces[first : first + BATCH]
            off[some] = self._off_the_chain(some * CORE - MARGIN)[:, MARGIN:-MARGIN]
        spikes = self.confirmed(off.ravel()[: len(self.y)], FAR)
        return spikes & (spikes.mean() < 0.2)

    @cached_property
    def jumps(self) -> np.ndarray:
        """Where the third difference is unusually large."""
        return np.abs(_differences(self.t, self.y, 3)) > np.maximum(2.5 * self.roughness[2][:-3], self.least)

    @cached_property
    def roughness(self) -> list[np.ndarray]:
        """The usual size of the first, second and third differences around each reading."""
        sizes = [_usual(np.abs(_differences(self.t, self.y, order))) for order in (1, 2, 3)]
        return [np.pad(size, (0, len(self.y) - len(size)), "edge") + self.least / FAR / 2 for size in sizes]

    @cached_property
    def _slope(self) -> np.ndarray:
        return _running_median(_differences(self.t, self.y, 1), 9)

    def _false_turns(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The whole turns [rad] that spikes between two readings have added to an unwrapped angle."""
        if not self.periodic:
            return np.zeros(np.broadcast(a, b).shape)
        expected = self._slope[np.minimum((a + b) // 2, len(self.y) - 2)] * (self.t[b] - self.t[a])
        return np.where(b - a > 1, math.tau * np.round((self.y[b] - self.y[a] - expected) / math.tau), 0)

    def without(self, mask: np.ndarray) -> np.ndarray:
        kept, result = np.flatnonzero(~mask), np.full(len(self.y), np.nan)
        result[kept] = self.y[kept] - np.r_[0, np.cumsum(self._false_turns(kept[:-1], kept[1:]))]
        return result

    def _off_the_chain(self, firsts: np.ndarray) -> np.ndarray:
        """For pieces that begin at `firsts`, a mask of the readings that their smoothest chain skips.

        This is Viterbi's algorithm, on the last two strides. A chain pays for its third differences by a heavy-tailed
        law, so a real jump or kink costs less than going round it.
        """
        size, strides, count = CORE + 2 * MARGIN, np.arange(1, LONGEST + 2), len(firsts)
        best = np.full((size, count, len(strides), len(strides)), np.inf)
        best[: len(strides)] = PRICE * np.arange(len(strides))[:, None, None, None]
        choice = np.zeros(best.shape, int)
        for place in range(1, size):
            d = (firsts + place)[:, None, None, None]
            c = d - strides[:, None, None]
            b = c - strides[:, None]
            a = b - strides
            inside = (a >= 0) & (d < len(self.y))
            a, b, c, d = (np.clip(index, 0, len(self.y) - 1) for index in (a, b, c, d))
            with np.errstate(all="ignore"):
                slopes = [
                    (self.y[j] - self.y[i] - self._false_turns(i, j)) / (self.t[j] - self.t[i])
                    for i, j in pairwise((a, b, c, d))
                ]
                early, late = (
                    (slopes[1] - slopes[0]) / (self.t[c] - self.t[a]),
                    (slopes[2] - slopes[1]) / (self.t[d] - self.t[b]),
                )
                third = 6 * (late - early) / (self.t[d] - self.t[a]) / self.roughness[2][d]
            cost = np.where(inside, 2.5 * np.log1p(third**2 / 4), 0) + PRICE * (strides - 1)[:, None, None]
            cost += np.where((strides <= place)[:, None, None], best[place - strides].swapaxes(0, 1), np.inf)
            choice[place], best[place] = cost.argmin(axis=3), np.minimum(best[place], cost.min(axis=3))
        off = np.ones((count, size), bool)
        for piece in range(count):
            place, (last, before) = size - 1, divmod(int(best[-1, piece].argmin()), len(strides))
            while place >= 0:
                off[piece, place] = False
                place, last, before = place - last - 1, before, choice[place, piece, last, before]
        return off

    def confirmed(self, off: np.ndarray, least: float) -> np.ndarray:
        """The bursts that are entered and left by a jump, unlike a steep step, a kink or a sharp but real peak."""
        y, kept, spikes = self.without(off), np.flatnonzero(~off), np.zeros(len(off), bool)
        bursts = Windows.of([(0, len(off))]).within(off)
        if not len(bursts) or len(kept) < FEWEST // 2:
            return spikes
        after = np.searchsorted(kept, bursts.first)
        far = np.zeros(len(bursts), bool)
        for order, usual in enumerate(self.roughness, 1):
            jumps = []
            for edge, near in ((bursts.first, after - 1 - np.arange(order + 1)[:, None]),
                               (bursts.last - 1, after + np.arange(order + 1)[:, None])):  # fmt: skip
                there = ((near >= 0) & (near < len(kept))).all(axis=0)
                rows = kept[np.clip(near, 0, len(kept) - 1)]
                there &= np.abs(self.t[edge] - self.t[rows[0]]) < 3.5  # A gap hides a jump.
                with np.errstate(all="ignore"):
                    reading = self.y[edge]
                    if self.periodic:
                        reading = reading - math.tau * np.round((reading - y[rows[0]]) / math.tau)
                    t, values = np.vstack([self.t[edge], self.t[rows]]), np.vstack([reading, y[rows]])
                    jump, own = _differences(t, values, order) * np.sign(t[0] - t[1]) ** order
                jumps.append(np.where(there, jump / np.maximum(usual[edge], np.abs(own)), np.nan))
            # With one side to go by, the jump must be twice as plain, and twice what the run does at its roughest.
            roughest = np.quantile(np.abs(_differences(self.t[kept], y[kept], order)), 0.98)
            doubt = 2 * np.maximum(roughest / least / usual[bursts.first], 1)
            into, out = (np.where(np.isnan(a), b / doubt, a) for a, b in (jumps, jumps[::-1]))
            weaker, stronger = np.sort(np.abs([into, out]), axis=0)
            far |= (weaker > least / 2) & (weaker * stronger > least**2) & ((into * out > 0) | self._overshoot(bursts))
        far &= (bursts.sizes <= 2 * LONGEST) & ~self._corners(bursts, y, kept)
        spikes[bursts[far].samples()] = True
        return spikes

    def _corners(self, bursts: Windows, y: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Whether each burst lies between the chord across it and both tangents, as a sharp bend in the motion does."""
        rows = bursts.samples()
        places = np.searchsorted(kept, rows) + np.arange(-2, 2)[:, None]
        near = kept[np.clip(places, 0, len(kept) - 1)]
        t, reading = self.t[near], self.y[rows]
        with np.errstate(all="ignore"):  # At the ends of a run a tangent is NaN, and so nothing lies within it.
            lines = y[near[:-1]] + np.diff(y[near], axis=0) * (self.t[rows] - t[:-1]) / np.diff(t, axis=0)
        chord, tangents = lines[1], lines[::2]
        low, high = np.minimum(chord, tangents.max(axis=0)), np.maximum(chord, tangents.min(axis=0))
        inside = (low - self.least / 4 <= reading) & (reading <= high + self.least / 4)
        return np.logical_and.reduceat(inside, bursts.offsets[:-1])

    def _overshoot(self, bursts: Windows) -> np.ndarray:
        """Whether each burst goes back and forth, much further than from one neighbour to the other."""
        before, after = np.maximum(bursts.first - 1, 0), np.minimum(bursts.last, len(self.y) - 1)
        path = np.r_[0, np.cumsum(np.abs(np.diff(self.y)))]
        direct = np.abs(self.y[after] - self.y[before] - self._false_turns(before, after))
        return path[after] - path[before] > 2 * direct


def _usual(sizes: np.ndarray) -> np.ndarray:
    """The standard deviation around each place, judged from absolute values."""
    return 1.5 * _running_median(sizes, 61)


def _running_median(values: np.ndarray, size: int) -> np.ndarray:
    return scipy.ndimage.median_filter(values, min(size, len(values)), mode="mirror")


def _differences(t: np.ndarray, y: np.ndarray, order: int) -> np.ndarray:
    """Divided differences along the first axis, scaled to equal plain ones where the times are one apart."""
    for level in range(1, order + 1):
        y = level * np.diff(y, axis=0) / (t[level:] - t[:-level])
    return y
