"""What a fit minimises: the errors of windows with free starts, as free runs or as a filter's innovations."""

import copy
from functools import cached_property

import numpy as np
import scipy.fft

from krl_dynamics.fitting.shooting import dead_times
from krl_dynamics.fitting.shooting.initial_states import start_prior
from krl_dynamics.fitting.shooting.iterate import Iterate, Pass, Weighting
from krl_dynamics.fitting.shooting.orthogonality import Orthogonality
from krl_dynamics.fitting.shooting.unknowns import Layout
from krl_dynamics.residual.least_squares import Normal

EXACT = 1e-9  # An error below this share of a channel's spread counts as none.
PARAMETER_PRIOR = 30.0  # In e-folds from the user's value. It only holds still what the data leave free.
WHITE = 0.85  # Errors are white if they are worth this share of as many independent ones.


def correlation_lengths(errors: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """For each channel, how many successive errors are worth one independent error (Bartlett's 1 + 2Σρ²)."""
    lengths = []
    for column, known in zip(errors.T, measured.T, strict=True):
        series = column[known][:20_000]
        if len(series) < 8 or not 0 < np.abs(series).max() < np.inf:
            lengths.append(1.0)
            continue
        spectrum = np.abs(scipy.fft.rfft(series / np.abs(series).max(), scipy.fft.next_fast_len(2 * len(series)))) ** 2
        covariance = scipy.fft.irfft(spectrum)[: min(len(series) // 4, 2000)]
        squares = (covariance[1:] / covariance[0]) ** 2
        # White errors still show a ρ² of about 1/n at each lag.
        lengths.append(1 + 2 * float(squares[squares > 9 / len(series)].sum()))
    return np.array(lengths)


class Objective:
    """The negative log posterior with each channel's error size unknown, mapped so that it reads as a mean square.

    Errors count by how many of them are independent, so the priors weigh the same however fast the log was sampled.
    The unknowns are those of `Layout`, then each window's start. `result` is the simulation at those that are given.
    """

    def __init__(
        self,
        iterate: Iterate,
        starts: np.ndarray,
        result: Pass,
        levels: np.ndarray | None,
        weighting: Weighting,
    ) -> None:
        windows = self.windows = result.windows
        self.iterate, self.levels, self.weighting = iterate, levels, weighting
        self.layout = layout = Layout(iterate)
        measured = np.isfinite(iterate.record.y[windows.samples()])
        self.numbers = np.maximum(measured.sum(axis=0), 1)
        spare = max(1 - starts.size / self.numbers.sum(), 0.2)
        self.independent = spare * measured.sum(axis=0) / correlation_lengths(result.errors, measured)
        # Errors that are smooth because the residual has not learned them yet are signal, not a shortage of data, so
        # the weights' prior counts on a number an eighth of the way, in ratio, from the independent errors to all.
        self.slack = float(self.independent.sum() / self.numbers.sum()) ** 0.125
        self.start = np.r_[layout.vector(iterate), starts.ravel()]
        self.lower = np.r_[layout.lower, np.full(starts.size, -np.inf)]
        self.upper = np.r_[layout.upper, np.full(starts.size, np.inf)]
        expected, width = start_prior(iterate, windows, starts)
        if iterate.noise is not None and not len(weighting.gains):
            # Output error would use the start of a slow state to draw a curve, which no prediction could repeat.
            width[:, list(iterate.model.equations.rest)] = 0
        self.free = width > 0
        weights = layout.vector(iterate, iterate.prior.centre)[layout.physical :]
        self.centre = np.r_[layout.initial, weights, expected.ravel()]
        scales = [iterate.adapting.get(name, size) for name, size in zip(layout.names, layout.sizes, strict=True)]
        self.precision = np.r_[
            [1 / scale if scale else 0 for scale in scales],
            self.slack / layout.vector(iterate, iterate.prior.width)[layout.physical :],
            (self.free / np.where(self.free, width, 1)).ravel(),
        ]
        self.orthogonality = Orthogonality.of(iterate, layout)
        self._last = self.start, result
        self._cost: tuple[np.ndarray, float] | None = None

    @property
    def white(self) -> bool:
        """Whether the errors are all but independent."""
        return bool(self.independent.sum() > WHITE * (self.numbers.sum() - self.free.sum()))

    def split(self, unknowns: np.ndarray) -> tuple[Iterate, np.ndarray]:
        """The iterate and the starts that a vector of unknowns stands for."""
        return self.layout.assign(self.iterate, unknowns), unknowns[self.layout.size :].reshape(len(self.windows), -1)

    def simulated(self, unknowns: np.ndarray) -> Pass:
        if not np.array_equal(self._last[0], unknowns):
            iterate, starts = self.split(unknowns)
            self._last = unknowns, iterate.simulate(self.windows, starts, self.weighting)
        return self._last[1]

    def variances(self, unknowns: np.ndarray) -> np.ndarray:
        """Each channel's mean squared error. With known noise levels, these keep their given ratios."""
        squares = self.simulated(unknowns).squares.sum(axis=0)
        variances = squares / self.numbers + (EXACT * self.iterate.record.spread) ** 2
        if self.levels is None:
            return variances
        return self.levels**2 * np.average(variances / self.levels**2, weights=self.independent)

    def cost(self, unknowns: np.ndarray) -> float:
        if self._cost is None or not np.array_equal(self._cost[0], unknowns):
            with np.errstate(all="ignore"):
                misfit = self.independent @ np.log(self.variances(unknowns) / self.iterate.record.spread**2)
                total = (misfit + np.sum(self._prior(unknowns)[0] ** 2)) / self.independent.sum()
                if self.orthogonality is not None:
                    total += np.sum(self.orthogonality.penalty(self.split(unknowns)[0].weights, False)[0] ** 2)
                self._cost = unknowns, float(np.exp(total))
        return self._cost[1]

    def linearize(self, unknowns: np.ndarray) -> Normal:
        normal = self.data_terms(unknowns)
        self.add_priors(normal, unknowns)
        factor = 2 * normal.cost / self.independent.sum()
        for array in (
            normal.gradient,
            normal.curvature,
            normal.local_gradient,
            normal.local_curvature,
            normal.coupling,
        ):
            array *= factor
        self._latest = normal, factor, unknowns
        return normal

    def metric(self, diagonal: np.ndarray) -> np.ndarray:
        """The damping of each unknown. A positive parameter's is at least as if doubling it would double the cost.

        A time or a length has little effect while its gain is small. It would leap to a bound, and the damping that
        stops that would stop all the others too.
        """
        result, positive = self.layout.metric(diagonal), np.flatnonzero(self.lower[: self.layout.physical] > 0)
        normal, _, unknowns = self._latest
        result[positive] = np.maximum(result[positive], normal.cost / unknowns[positive] ** 2)
        return result

    def reweighted(self, iterate: Iterate) -> Iterate:
        """A fitted iterate with its weights' prior set by the curvature at the latest step."""
        normal, factor, _ = self._latest
        own = normal.diagonal()[self.layout.size :]
        curvature = normal.reduced(np.where(own > 1e-200, 1e-12 * own, 1.0))[1] / factor
        if not np.isfinite(curvature).all():
            return iterate
        scale = 1 / np.sqrt(np.maximum(np.diag(curvature), 1e-200))
        variance = np.diag(np.linalg.inv(curvature * scale * scale[:, None] + 1e-12 * np.eye(len(scale))))
        variance = variance * (scale * self.slack) ** 2
        variances = {
            name: variance[place].reshape(iterate.weights[name].shape) for name, place in self.layout.slices.items()
        }
        return iterate.but(prior=iterate.prior.updated(iterate.weights, variances))

    def data_terms(self, unknowns: np.ndarray) -> Normal:
        """The log likelihood's gradient and curvature."""
        (iterate, starts), layout, n, windows = self.split(unknowns), self.layout, self.iterate.states, self.windows
        scale = np.sqrt(self.independent / self.numbers / self.variances(unknowns))
        delayed = dead_times.nudged(iterate, layout)

        def reduce(part: Pass) -> tuple[np.ndarray, ...]:
            for column, nudge, other in delayed:
                own = starts[np.searchsorted(windows.first, part.windows.first)]
                moved = np.vstack(other.map(lambda run: run.errors, part.windows, own, None, self.weighting, scale))
                part.jacobian[:, n + column] = change = (moved - part.errors).ravel() / nudge
                heads = part.windows.offsets[:-1] * len(scale)
                part.local[..., n + column] = np.add.reduceat(part.jacobian[:, :n] * change[:, None], heads)
            columns = layout.columns[iterate.record.run_of[part.windows.first[0]]]
            return columns, part.jacobian.T @ part.jacobian, part.errors.ravel() @ part.jacobian, part.local

        gradient, curvature = np.zeros(layout.size), np.zeros((layout.size, layout.size))
        coupling, own, done = np.zeros((len(windows), n, layout.size)), np.zeros((len(windows), n, n + 1)), 0
        for columns, square, slope, local in iterate.map(
            reduce, windows, starts, layout.unknowns, self.weighting, scale
        ):
            gradient[columns] += slope[n:]
            curvature[columns[:, None], columns] += square[n:, n:]
            part = slice(done, done := done + len(local))
            coupling[part, :, columns], own[part] = local[..., n:-1], local[..., [*range(n), -1]]
        free = self.free[..., None]
        own = own * free
        return Normal(self.cost(unknowns), gradient, curvature, own[..., n], own[..., :n] * free.mT, coupling * free)

    @cached_property
    def _at_start(self) -> Normal:
        return self.data_terms(self.start)

    def information(self, priors: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient and curvature of the shared unknowns as they stand, with the starts free to follow them.

        Returns:
            Those two, and the curvature along each unknown with the starts held still.
        """
        normal = copy.deepcopy(self._at_start)
        if priors:
            self.add_priors(normal, self.start)
            own = np.arange(self.layout.physical)  # Their prior only steadies the search.
            normal.curvature[own, own] -= self._prior(self.start)[1][own] ** 2 * (not self.iterate.adapting)
        diagonal = normal.diagonal()[self.layout.size :]
        return *normal.reduced(np.where(diagonal > 1e-200, 1e-14 * diagonal, 1.0))[:2], np.diag(normal.curvature)

    def add_priors(self, normal: Normal, unknowns: np.ndarray) -> None:
        """Add the priors and the orthogonality penalty to the terms of all windows."""
        assert normal.local_gradient is not None and normal.local_curvature is not None
        (terms, slopes), size, n = self._prior(unknowns), self.layout.size, self.iterate.states
        normal.gradient += (terms * slopes)[:size]
        normal.curvature += np.diag(slopes[:size] ** 2)
        normal.local_gradient += (terms * slopes)[size:].reshape(-1, n)
        normal.local_curvature += slopes[size:].reshape(-1, n, 1) ** 2 * np.eye(n)
        if self.orthogonality is not None:
            terms, rows = self.orthogonality.penalty(self.split(unknowns)[0].weights, True)
            normal.gradient += self.independent.sum() * terms @ rows
            normal.curvature += self.independent.sum() * rows.T @ rows

    def _prior(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms, slopes = (unknowns - self.centre) * self.precision, self.precision.copy()
        physical = slice(0 if self.iterate.adapting else self.layout.physical)
        slopes[physical] /= PARAMETER_PRIOR * np.hypot(1, terms[physical])
        terms[physical] = np.arcsinh(terms[physical]) / PARAMETER_PRIOR
        return terms, slopes
