"""What a fit minimises: free-run error over windows with free starts, and weak priors."""

import numpy as np
import scipy.fft

from krl_dynamics.fitting.attribution import Attribution
from krl_dynamics.fitting.trial import Pass, Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import Windows
from krl_dynamics.residual.least_squares import Normal

EXACT = 1e-9  # An error below this share of a channel's spread counts as none.
PARAMETER_PRIOR = 30.0  # In e-folds from the user's value. It only holds still what the data leave free.
START_PRIOR = 10.0  # In standard deviations of the state.


def correlation_lengths(errors: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """For each channel, how many successive errors are worth one independent error (Bartlett's 1 + 2Σρ²)."""
    lengths = []
    for column, known in zip(errors.T, measured.T, strict=True):
        series = column[known][:100_000]
        if len(series) < 8 or not series.any():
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
    The unknowns are those of `Layout`, then each window's start.
    """

    def __init__(
        self,
        trial: Trial,
        windows: Windows,
        starts: np.ndarray,
        errors: np.ndarray,
        noise: np.ndarray | None,
        emphasis: np.ndarray | None = None,
    ) -> None:
        self.trial, self.windows, self.noise, self.emphasis = trial, windows, noise, emphasis
        self.layout = layout = Layout(trial)
        measured = np.isfinite(trial.record.y[windows.samples()])
        self.numbers = np.maximum(measured.sum(axis=0), 1)
        spare = max(1 - starts.size / self.numbers.sum(), 0.2)
        self.independent = spare * measured.sum(axis=0) / correlation_lengths(errors, measured)
        # Errors that are smooth because the residual has not learned them yet are signal, not a shortage of data, so
        # the weights' prior counts on a number an eighth of the way, in ratio, from the independent errors to all.
        self.slack = float(self.independent.sum() / self.numbers.sum()) ** 0.125
        self.start = np.r_[layout.vector(trial), starts.ravel()]
        self.lower = np.r_[layout.lower, np.full(starts.size, -np.inf)]
        self.upper = np.r_[layout.upper, np.full(starts.size, np.inf)]
        self.centre = np.r_[layout.initial, layout.vector(trial, trial.prior.centre)[layout.physical :], starts.ravel()]
        with np.errstate(over="ignore", invalid="ignore"):  # States that have blown up give no prior.
            spread = np.nanstd(trial.points[windows.samples()], axis=0)
        start_precision = np.where(spread > 0, 1 / (START_PRIOR * np.where(spread > 0, spread, 1)), 0)
        self.precision = np.r_[
            [1 / abs(value) if value else 0 for value in layout.initial],
            self.slack / layout.vector(trial, trial.prior.width)[layout.physical :],
            np.tile(start_precision, len(windows)),
        ]
        self.attribution = Attribution.of(trial, layout) if trial.model.features and layout.physical else None
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def split(self, unknowns: np.ndarray) -> tuple[Trial, np.ndarray]:
        """The trial and the starts that a vector of unknowns stands for."""
        return self.layout.assign(self.trial, unknowns), unknowns[self.layout.size :].reshape(len(self.windows), -1)

    def variances(self, unknowns: np.ndarray) -> np.ndarray:
        """Each channel's mean squared error. With known noise levels, these keep their given ratios."""
        if self._last is None or not np.array_equal(self._last[0], unknowns):
            trial, starts = self.split(unknowns)
            squares = sum(
                trial.map(lambda part: part.squares.sum(axis=0), self.windows, starts, None, None, self.emphasis)
            )
            variances = squares / self.numbers + (EXACT * trial.record.spread) ** 2
            if self.noise is not None:
                variances = self.noise**2 * np.average(variances / self.noise**2, weights=self.independent)
            self._last = unknowns, variances
        return self._last[1]

    def cost(self, unknowns: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            count = self.independent.sum()
            misfit = np.average(
                np.log(self.variances(unknowns) / self.trial.record.spread**2), weights=self.independent
            )
            penalty = np.sum(self._prior(unknowns)[0] ** 2) / count
            if self.attribution is not None:
                penalty += np.sum(self.attribution.penalty(self.split(unknowns)[0].weights, False)[0] ** 2)
            return float(np.exp(misfit + penalty))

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
        self._latest = normal, factor
        return normal

    def reweighted(self, trial: Trial) -> Trial:
        """A fitted trial with its weights' prior set by the curvature at the latest step."""
        normal, factor = self._latest
        own = normal.diagonal()[self.layout.size :]
        curvature = normal.reduced(np.where(own > 1e-200, 1e-12 * own, 1.0))[1] / factor
        if not np.isfinite(curvature).all():
            return trial
        scale = 1 / np.sqrt(np.maximum(np.diag(curvature), 1e-200))
        variance = np.diag(np.linalg.inv(curvature * scale * scale[:, None] + 1e-12 * np.eye(len(scale))))
        variance = variance * (scale * self.slack) ** 2
        variances = {
            name: variance[place].reshape(trial.weights[name].shape) for name, place in self.layout.slices.items()
        }
        return trial.but(prior=trial.prior.updated(trial.weights, variances))

    def data_terms(self, unknowns: np.ndarray, chosen: slice | np.ndarray = slice(None)) -> Normal:
        """The log likelihood's gradient and curvature, from all windows or some."""
        (trial, starts), layout, n = self.split(unknowns), self.layout, self.trial.states
        scale = np.sqrt(self.independent / self.numbers / self.variances(unknowns))

        def reduce(part: Pass) -> tuple[np.ndarray, ...]:
            columns = layout.columns[trial.record.run_of[part.windows.first[0]]]
            return columns, part.jacobian.T @ part.jacobian, part.errors.ravel() @ part.jacobian, part.local

        windows = self.windows[chosen]
        gradient, curvature = np.zeros(layout.size), np.zeros((layout.size, layout.size))
        coupling, own, done = np.zeros((len(windows), n, layout.size)), np.zeros((len(windows), n, n + 1)), 0
        for columns, square, slope, local in trial.map(
            reduce, windows, starts[chosen], layout.unknowns, scale, self.emphasis
        ):
            gradient[columns] += slope[n:]
            curvature[np.ix_(columns, columns)] += square[n:, n:]
            part = slice(done, done := done + len(local))
            coupling[part, :, columns], own[part] = local[..., n:-1], local[..., [*range(n), -1]]
        return Normal(self.cost(unknowns), gradient, curvature, own[..., n].copy(), own[..., :n].copy(), coupling)

    def add_priors(self, normal: Normal, unknowns: np.ndarray) -> None:
        """Add the priors and the attribution penalty to the terms of all windows."""
        assert normal.local_gradient is not None and normal.local_curvature is not None
        (terms, slopes), size, n = self._prior(unknowns), self.layout.size, self.trial.states
        normal.gradient += (terms * slopes)[:size]
        normal.curvature += np.diag(slopes[:size] ** 2)
        normal.local_gradient += (terms * slopes)[size:].reshape(-1, n)
        normal.local_curvature += slopes[size:].reshape(-1, n, 1) ** 2 * np.eye(n)
        if self.attribution is not None:
            terms, rows = self.attribution.penalty(self.split(unknowns)[0].weights, True)
            normal.gradient += self.independent.sum() * terms @ rows
            normal.curvature += self.independent.sum() * rows.T @ rows

    def metric(self, diagonal: np.ndarray) -> np.ndarray:
        """A layer's weights are damped alike, so that a unit with little effect is not thrown into saturation."""
        result = diagonal.copy()
        for place in self.layout.slices.values() if self.trial.model.features else ():
            result[place] = diagonal[place].mean()
        return result

    def _prior(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms, slopes = (unknowns - self.centre) * self.precision, self.precision.copy()
        physical = slice(self.layout.physical)
        slopes[physical] /= PARAMETER_PRIOR * np.hypot(1, terms[physical])
        terms[physical] = np.arcsinh(terms[physical]) / PARAMETER_PRIOR
        return terms, slopes
