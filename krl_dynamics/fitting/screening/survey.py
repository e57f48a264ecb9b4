"""A record in short windows: how much each moves, and how well the formula follows it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from krl_dynamics.fitting.data.record import Record
from krl_dynamics.fitting.data.windows import Windows, thinned
from krl_dynamics.fitting.problem import Problem
from krl_dynamics.fitting.screening.pace import usual_motion
from krl_dynamics.fitting.shooting.estimator import window_errors
from krl_dynamics.fitting.shooting.iterate import FREE, Iterate

LENGTH = 3.0  # Of a window, in timescales: half a period, over which the mean speed does not depend on the phase.
SAMPLES = 4_000  # The formula is refitted on about this many.
TRUSTED = 0.7  # The share of the lively windows, those that fit best, on which it is refitted.
STILL = 0.05  # A window's speed, as a share of the usual.
FAILED = 1e9  # The error of a window on which the simulation broke down, which says nothing about the log.


@dataclass(frozen=True, eq=False)
class Survey:
    """The record in short windows."""

    problem: Problem
    windows: Windows

    @property
    def record(self) -> Record:
        return self.problem.record

    @cached_property
    def runs(self) -> dict[int, tuple[int, int]]:
        """Each run's range of windows."""
        edges = np.searchsorted(self.windows.first, self.record.edges).tolist()
        return dict(enumerate(pairwise(edges)))

    @cached_property
    def speed(self) -> np.ndarray:
        """Each window's root-mean-square change over a sixth of its length, as a share of the signals' spread."""
        samples, sizes = self.windows.samples(), self.windows.sizes
        later = samples + np.repeat(np.maximum(sizes // 6, 1), sizes)
        inside = later < np.repeat(self.windows.last, sizes)
        change = (self.record.y[np.where(inside, later, samples)] - self.record.y[samples]) / self.record.spread
        known = np.isfinite(change) & inside[:, None]
        sums, counts = (
            np.add.reduceat(part, self.windows.offsets[:-1]) for part in (np.where(known, change**2, 0), 1 * known)
        )
        return np.sqrt((sums / np.maximum(counts, 1)).sum(axis=1))

    @cached_property
    def motion(self) -> float:
        return usual_motion(self.speed)

    @cached_property
    def lively(self) -> np.ndarray:
        return self.speed > 0.35 * self.motion

    @cached_property
    def driven(self) -> np.ndarray:
        """Whether an input varies in each window's run."""
        inputs, firsts = self.record.inputs[:, 0], self.record.edges[:-1]
        varies = (np.maximum.reduceat(inputs, firsts) > np.minimum.reduceat(inputs, firsts)).any(axis=1)
        return np.asarray(varies)[self.record.run_of[self.windows.first]]

    @cached_property
    def open_to_blame(self) -> np.ndarray:
        """An input can explain any gain in energy, so under one only a machine that stands still is suspect."""
        return ~self.driven | ((self.speed < STILL * self.motion) & self.problem.given.model.system.mechanical)

    @cached_property
    def sudden(self) -> np.ndarray:
        """The windows across which steady motion stops or starts at once. Friction would take it away gradually."""
        found = [np.zeros(0, int)]
        for low, high in self.runs.values():
            for order in (np.arange(low, high), np.arange(low, high)[::-1]):
                speed = self.speed[order]
                earlier, before, after = speed[:-4], speed[2:-2], speed[4:]
                steady = (np.abs(before - earlier) < 0.3 * earlier) & (before > 3 * STILL * self.motion)
                found.append(order[3:-1][steady & (after < 3 * STILL * before)])
        windows = np.concatenate(found)
        return windows[~self.driven[windows]]

    def errors(self, iterate: Iterate, windows: Windows) -> np.ndarray:
        """Each window's error beyond the most that the sensors' rounding can add."""
        starts = self.problem.estimator.starts(iterate.but(points=self.problem.given.points), windows, FREE)
        squares = window_errors(iterate, iterate.simulate(windows, starts)) ** 2 - np.sum(
            (self.record.resolution / self.record.spread / 2) ** 2
        )
        return np.nan_to_num(np.sqrt(np.maximum(squares, 0)), nan=FAILED, posinf=FAILED)

    def free_fit(self) -> Iterate:
        """The formula fitted to the lively windows that it follows best, however many of the others are handled."""
        estimator, windows = self.problem.estimator, thinned(self.windows[self.lively], SAMPLES)
        iterate = estimator.on(windows).opening(self.problem.given)
        speed = self.speed[np.searchsorted(self.windows.first, windows.first)]
        for _ in range(2):
            shares = self.errors(iterate, windows) / speed
            trusted = windows[shares <= np.quantile(shares, TRUSTED)]
            iterate = estimator.on(trusted).stage(iterate, np.inf, 10, 1e-2)
        return iterate
