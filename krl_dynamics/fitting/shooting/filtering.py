"""The iterated extended Kalman smoother on an iterate's record: its states, its noise, and the filter's gains."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.estimation import noise as likelihood
from krl_dynamics.estimation.noise import Noise
from krl_dynamics.estimation.smoother import Filtered, Linearised, filtered, simultaneous, smoothed
from krl_dynamics.fitting.data.windows import Windows
from krl_dynamics.fitting.shooting.initial_states import start_prior
from krl_dynamics.fitting.shooting.iterate import Iterate, Weighting

FINEST = 1e-5  # The least noise of a sensor, as a share of its signal. Below it the filter would lose its digits.
LINEAR = 0.03  # The model is linearised again after a state has moved by this share of its spread.


class Track:
    """A model linearised along windows, which may overlap. `x` holds the states, with the windows end to end."""

    def __init__(self, iterate: Iterate, windows: Windows, x: np.ndarray | None = None, informed: bool = False) -> None:
        self.informed = informed  # As in `start_prior`.
        self.iterate, self.windows, self.samples = iterate, windows, windows.samples()
        record, system = iterate.record, iterate.model.system
        self.x = iterate.states_at(self.samples, filled(iterate)[self.samples]) if x is None else x
        with np.errstate(all="ignore"):
            self.readings, following, H, A = iterate.transitions(self.samples, self.x)
            defects = following - np.roll(self.x, -1, axis=0)
            turning = [name in system.angles for name in system.state]
            defects[:, turning] -= math.tau * np.rint(defects[:, turning] / math.tau)
            residuals = -record.errors(self.readings, self.samples)
            # Where the model cannot take a step, the state is carried over as it is.
            failed = ~np.isfinite(np.einsum("si->s", defects) + np.einsum("sij->s", A))
            blind = ~np.isfinite(np.einsum("sci->sc", H))
        if np.delete(failed, windows.offsets[1:] - 1).sum() > len(failed) / 2:
            raise FitError("The formula is not finite at the measured states. Check the columns and their units.")
        A[failed], defects[failed], H[blind], residuals[blind] = np.eye(iterate.states), 0, 0, np.nan
        self.excess = np.zeros(residuals.shape) if record.excess is None else record.excess[self.samples]
        A, defects, H = map(np.ascontiguousarray, (A, defects, H))
        self.runs = Linearised(windows.offsets, record.gaps[self.samples], A, defects, H, residuals, *self._prior())

    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        """`start_prior` carried from the chart to the state, to first order."""
        iterate, first, n = self.iterate, self.windows.first, self.iterate.states
        x = self.x[self.windows.offsets[:-1]]
        points = iterate.points_at(first, x)
        centre, width = start_prior(iterate, self.windows, points, self.informed)
        moves = 1e-4 * np.concatenate([(centre - points)[:, None], width[:, None] * np.eye(n)], axis=1)
        moved = iterate.states_at(np.repeat(first, n + 1), (points[:, None] + moves).reshape(-1, n))
        columns = np.nan_to_num(moved.reshape(-1, n + 1, n) - x[:, None]) / 1e-4
        return np.ascontiguousarray(columns[:, 0]), np.ascontiguousarray(columns[:, 1:].mT @ columns[:, 1:])

    @property
    def floor(self) -> np.ndarray:
        return (FINEST * self.iterate.record.spread) ** 2

    def filtered(self, noise: Noise) -> Filtered:
        return filtered(self.runs, np.maximum(noise.sensor, self.floor) + self.excess, noise.process)

    def settled(self, noise: Noise, iterations: int = 4) -> tuple["Track", np.ndarray]:
        """The track about states close to the smoothed ones, and the smoothed states themselves."""
        track = self
        for left in range(iterations - 1, -1, -1):
            change = np.nan_to_num(smoothed(track.runs, track.filtered(noise)).mean, posinf=0, neginf=0)
            if not left or (np.abs(change).max(axis=0) <= LINEAR * track.x.std(axis=0)).all():
                break
            try:
                track = Track(self.iterate, self.windows, track.x + change, self.informed)
            except FitError:
                break
        return track, track.x + change

    def first_noise(self, earlier: Noise | None, timescale: float) -> Noise:
        """Where the search for the noise begins: the states stray by about the errors' size in one timescale."""
        iterate, n = self.iterate, len(self.iterate.model.system.coordinates)
        disturbed = np.array([i >= n and i not in iterate.model.equations.rest for i in range(iterate.states)])
        process = disturbed * (iterate.misfit * self.x.std(axis=0)) ** 2 / timescale
        if earlier is None:
            return Noise(np.maximum(iterate.sigma**2 / 4, self.floor), process)
        return replace(earlier, process=np.maximum(earlier.process, 1e-3 * process))

    def estimated(self, earlier: Noise | None, timescale: float, levels: np.ndarray | None) -> Noise:
        """The likeliest noise. `levels` fixes the ratios among the sensors."""
        start = self.first_noise(earlier, timescale)
        if levels is not None:
            start = replace(start, sensor=levels**2 * np.exp(np.mean(np.log(start.sensor / levels**2))))
        return likelihood.estimated(self.runs, start, self.excess, self.floor, levels is not None)

    def weighting(self, noise: Noise) -> tuple[Weighting, np.ndarray]:
        """What turns a sweep over these windows into the filter, and the typical size of each channel's innovations."""
        forward, record = self.filtered(noise), self.iterate.record
        # A filter that has diverged leaves few innovations, which must not pass for a good fit.
        sound = np.isfinite(forward.variances[np.isfinite(self.runs.residuals)]).all()
        sizes = innovation_sizes(forward) if sound else record.spread / FINEST
        parts = simultaneous(self.runs, forward)
        gains, whitening = (np.zeros((len(record.t), *part.shape[1:])) for part in parts)
        gains[self.samples], whitening[self.samples] = map(np.nan_to_num, parts)
        return Weighting(sizes[None], gains, whitening), sizes


def innovation_sizes(forward: Filtered) -> np.ndarray:
    """For each channel, the standard deviation of white noise that would have the innovations' likelihood."""
    sizes = []
    for errors, variances in zip(forward.innovations.T, forward.variances.T, strict=True):
        errors, variances = errors[variances > 0], variances[variances > 0]
        # The first readings of a window only settle its start, and say nothing of the model.
        usual = np.minimum(variances, 100 * np.median(variances)) if len(errors) else np.ones(1)
        sizes.append(np.exp(np.log(usual).mean() / 2) * np.sqrt(np.mean(errors**2 / variances) if len(errors) else 1))
    return np.maximum(sizes, 1e-150)


def filled(iterate: Iterate) -> np.ndarray:
    """The fitted points, with straight lines across the samples that have none."""
    if len(known := iterate.fitted) == len(iterate.points):
        return iterate.points
    points = iterate.points.copy()
    for first, last in pairwise(iterate.record.edges):
        if len(rows := known[slice(*np.searchsorted(known, [first, last]))]):
            for column in points.T:
                column[first:last] = np.interp(np.arange(first, last), rows, column[rows])
    return points
