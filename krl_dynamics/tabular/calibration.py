"""Fitting the knowledge's parameters to rows, before any residual can absorb what they mean."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from krl_dynamics.base.errors import FitError
from krl_dynamics.residual.encoding import labels
from krl_dynamics.residual.least_squares import Normal, Solution, levenberg_marquardt
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.residual.losses import Loss, Squared
from krl_dynamics.tabular.rows import Rows, refuse_rows

MAX_UNKNOWNS = 2000
RESTARTS = 8
SCOUTING_ROWS = 1000
RESTART_EVIDENCE = 4.0  # The gain in log-likelihood for which the minimum nearest to the user's start is given up.


def dense(matrix: Any) -> np.ndarray:
    """A product of Jacobians as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class Misfit:
    """The loss of the knowledge alone as a function of its unknowns: a problem for `levenberg_marquardt`."""

    def __init__(self, physics: Physics, rows: Rows, loss: Loss) -> None:
        self.physics, self.rows, self.loss = physics, rows, loss
        self.chunks = list(physics.chunks(rows.frame))

    def scores(self, unknowns: np.ndarray) -> np.ndarray:
        """ρ for every row."""
        physics = self.physics.at(unknowns)
        return np.concatenate([physics.scores(chunk) for chunk in self.chunks])

    def cost(self, unknowns: np.ndarray) -> float:
        return float(self.rows.weights @ self.loss.value(self.scores(unknowns), self.rows.targets))

    def linearize(self, unknowns: np.ndarray) -> Normal:
        physics, total = self.physics.at(unknowns), Normal(0.0, np.zeros(len(unknowns)), np.zeros((len(unknowns),) * 2))
        for chunk in self.chunks:
            scores, slopes = physics.scores(chunk), physics.slopes(chunk)
            targets, weights = self.rows.targets[chunk.rows], self.rows.weights[chunk.rows]
            weighted = physics.jacobian(chunk, slopes * weights[:, None, None]).T
            total.cost += weights @ self.loss.value(scores, targets)
            total.gradient += weighted @ self.loss.slope(scores, targets).ravel()
            total.curvature += dense(weighted @ physics.jacobian(chunk, self.loss.curve(scores, targets, slopes)))
        return total

    def rescale(self, unknowns: np.ndarray) -> None:
        """Measure each output's errors against their size at these unknowns."""
        self.loss = self.loss.rescaled(self.scores(unknowns), self.rows.targets, self.rows.weights)


class Calibration:
    """One fit. `physics` is always the best so far, so that Ctrl-C loses nothing. The rows must be in random order."""

    def __init__(self, physics: Physics, rows: Rows, loss: Loss) -> None:
        self.physics, self.rows, self.loss = physics, rows, loss
        self.converged, self.interrupted = True, False

    def run(self) -> "Calibration":
        """Fit one value for each parameter, and then let those that have groups differ."""
        start, groups = self.physics, self._groups()
        try:
            with np.errstate(all="ignore"):
                if start.free:
                    self._polish(self._scout())
                if groups:
                    pooled = self.physics.values
                    owners = [i for i, name in enumerate(start.parameters) for _ in groups.get(name, ())]
                    self.physics = replace(start, groups=groups, values=np.r_[pooled, pooled[owners]])
                    guesses = [
                        np.r_[values, values[owners]][self.physics.unknowns()] for values in (pooled, start.values)
                    ]
                    misfit = Misfit(self.physics, self.rows, self.loss)
                    ends = [self._descend(misfit, guess, 100, 1e-6) for guess in guesses]
                    self._polish(min(ends, key=lambda end: end.cost).unknowns)
        except KeyboardInterrupt:
            self.interrupted = True
        return self

    def _groups(self) -> dict[str, list[str]]:
        groups, frame = {}, self.rows.frame
        for name, parameter in self.physics.parameters.items():
            if parameter.per is not None and not parameter.fixed:
                found = labels(frame[parameter.per])
                refuse_rows(found == "", frame.index, f"The group {parameter.per!r} is empty", "Name their group.")
                groups[name] = sorted(set(found))
        count = len(self.physics.free) + sum(len(found) - 1 for found in groups.values())
        if count > MAX_UNKNOWNS:
            raise FitError(f"There are {count:,} values to fit; the limit is {MAX_UNKNOWNS:,}. Use fewer groups.")
        return groups

    def _scout(self) -> np.ndarray:
        """Where to start: the end of a descent from the user's values, unless a start around them ends far better."""
        rows, start = self.rows.take(slice(SCOUTING_ROWS)), self.physics.values[self.physics.unknowns()]
        misfit = Misfit(self.physics, rows, self.loss)
        best = self._descend(misfit, start, 200, 1e-8).unknowns
        self.physics = self.physics.at(best)
        generator = np.random.default_rng(0)  # Not the user's seed: parameters must not depend on that.
        for attempt in range(RESTARTS):
            misfit.rescale(best)
            factors = np.exp(generator.normal(size=len(start)) * (0.5, 1.0, 2.0, 3.0)[attempt % 4])
            other = self._descend(misfit, start * factors + (start == 0) * np.log(factors), 40, 1e-6)
            if _gain(misfit, misfit.cost(best), other.cost) > RESTART_EVIDENCE:
                best = other.unknowns
        # Where signs cancel, as in a/b, the user's own are meant.
        signed = np.where(start == 0, best, np.copysign(best, start))
        return signed if misfit.cost(signed) <= misfit.cost(best) else best

    def _polish(self, start: np.ndarray) -> None:
        misfit = Misfit(self.physics, self.rows, self.loss)
        if not np.isfinite(misfit.cost(start)):  # It was found on some of the rows, and fails on others.
            start = np.array([self.physics.parameters[name].value for name, _ in self.physics.slots()])
            start = start[self.physics.unknowns()]

        def keep(unknowns: np.ndarray, _: float = 0.0) -> None:
            self.physics = self.physics.at(unknowns)

        iterations = int(np.clip(2e6 / (self.rows.targets.size * len(start) ** 0.5 + len(start) ** 2 / 4), 50, 5000))
        # Outputs that share parameters count by their precision, which a first round has to find.
        for _ in range(3 if len(self.loss.parts()) > 1 else 1):
            misfit.rescale(start)
            end = self._descend(misfit, start, iterations, 1e-14, keep)
            start, self.converged = end.unknowns, end.converged
            keep(start)

    def _descend(self, misfit: Misfit, start: np.ndarray, steps: int, tolerance: float, watch: Any = None) -> Solution:
        physics = misfit.physics
        owners = [physics.parameters[name] for name, _ in physics.slots()]
        lower, upper = np.array([(owner.min, owner.max) for owner in owners])[physics.unknowns()].T
        return levenberg_marquardt(misfit, start, lower, upper, max_iterations=steps, tolerance=tolerance, watch=watch)


def _gain(misfit: Misfit, before: float, after: float) -> float:
    """The gain in log-likelihood from one cost to another."""
    if not isinstance(misfit.loss, Squared):
        return before - after
    # The noise is unknown, so the ratio of the costs counts, down to the cost of an exact fit.
    exact = np.square(1e-9 * misfit.rows.targets / misfit.loss.scale).sum()
    return max(misfit.rows.targets.size - len(misfit.physics.free), 0) / 2 * np.log((before + exact) / (after + exact))
