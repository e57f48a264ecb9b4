"""The state from what is measured."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.control.actuator import Actuator
from krl_dynamics.control.probe import HUGE, Probe
from krl_dynamics.control.problem import Problem, TaskSource, checked_vector
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.request import checked_positive

NUDGE = 1e-6
FIRST_ITERATIONS = 10


class Observer:
    """An extended Kalman filter on the model. Call `update` once every control period.

    Args:
        measures: What the sensors give, as formulas, such as ["q"]. By default, the task's observations.
        noise: Each sensor's standard deviation, by formula or as one number. By default the task's, or else a
            thousandth of the reading's usual range.
        disturbance: How wrong the model's rates may be, as a share of their usual size. More trusts the sensors more.

    Attributes:
        x, covariance: The estimate, shape (state,), and its covariance.
    """

    def __init__(
        self,
        model: Model,
        task: TaskSource,
        measures: Sequence[str] | None = None,
        noise: float | Mapping[str, float] | None = None,
        disturbance: float = 0.1,
    ) -> None:
        problem = self.problem = Problem(model, task)
        probe = self._probe = Probe(problem)
        self.measures = (
            problem.observed if measures is None else (measures,) if isinstance(measures, str) else tuple(measures)
        )
        if not self.measures:
            raise KRLError("The observer measures nothing. Name what the sensors give, as in measures=['q'].")
        self._read = problem.evaluator([problem.formula(text, "a measure") for text in self.measures])
        self._readings = self._read(probe.x, 0.0, probe.u, problem.theta)
        self._periodic = np.array([_is_angle(text, problem.system.angles) for text in self.measures])
        self._variance = self._deviations(noise) ** 2
        self._nudges = np.vstack([0 * probe.spread, np.diag(NUDGE * probe.spread)])

        dt, n = problem.task.dt, len(problem.system.coordinates)
        rates = np.nanmean(np.abs(problem.evaluator(problem.equations.rates)(probe.x, 0.0, probe.u, problem.theta)), 0)
        rates[:n] *= 0.1  # A coordinate's rate is its velocity, whatever is wrong with the forces.
        # A model's error is not white noise: it lasts for a good part of a swing.
        lasting = float(np.clip(probe.period / 10, dt, 50 * dt))
        self._drift = np.diag((checked_positive("disturbance", disturbance) * rates) ** 2 * dt * lasting)
        self.reset()

    def reset(self, x: Any = None) -> None:
        """Start an episode, from a guess at the state if there is one."""
        state, self._guessed = self.problem.system.state, x is not None
        self.x = checked_vector(x, "the state", state).copy() if self._guessed else self._probe.starts.mean(0)
        self.covariance = np.diag(self._probe.spread**2)
        self._actuator, self._count = Actuator(self.problem), 0

    def update(self, y: Any, u: Any = None) -> np.ndarray:
        """The state, shape (state,), given this step's readings.

        Args:
            y: The readings, in the order of `measures` or by name. NaN marks one that is missing.
            u: The input that was commanded since the last readings; None with the first.
        """
        problem, y = self.problem, self._checked(y)
        acting, t = problem.rest, self._count * problem.task.dt
        if self._count:
            if u is None:
                raise KRLError("Give the input that was commanded since the last readings, or reset for a new episode.")
            acting = self._actuator.push(checked_vector(u, "the input", problem.system.inputs))
            self.x, slopes = self._linear(
                problem.advance(self.x + self._nudges, t - problem.task.dt, acting, self._probe.accurate)
            )
            self.covariance = slopes @ self.covariance @ slopes.T + self._drift
        if not (np.abs(self.x) < HUGE).all():  # The estimate is lost, so the readings alone must find it again.
            self.x, self.covariance = self._probe.starts.mean(0), np.diag(self._probe.spread**2)
        self._correct(y, t, acting)
        self._count += 1
        return self.x.copy()

    def _correct(self, y: np.ndarray, t: float, u: np.ndarray) -> None:
        seen, prior, x = np.isfinite(y), self.x, self.x
        if not self._count and not self._guessed:  # From the wrong side of a circle, a gradient leads nowhere.
            misses = np.nan_to_num(self._miss(y, self._readings)[:, seen] ** 2 / self._variance[seen], nan=np.inf)
            x = np.where(self.problem.angles, self._probe.x[misses.sum(1).argmin()], prior)
            prior = x
        for _ in range(1 if self._count else FIRST_ITERATIONS):
            miss, slopes = self._linear(self._miss(y, self._read(x + self._nudges, t, u, self.problem.theta)))
            usable = seen & np.isfinite(miss) & np.isfinite(slopes).all(1)
            slopes, noise = -slopes[usable], np.diag(self._variance[usable])
            gain = np.linalg.solve(slopes @ self.covariance @ slopes.T + noise, slopes @ self.covariance).T
            x = prior + gain @ (miss[usable] + slopes @ (x - prior))
        kept = np.eye(len(x)) - gain @ slopes
        self.x, self.covariance = x, kept @ self.covariance @ kept.T + gain @ noise @ gain.T

    def _miss(self, y: np.ndarray, readings: np.ndarray) -> np.ndarray:
        gap = y - readings
        return gap - math.tau * self._periodic * np.round(gap / math.tau)

    def _linear(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and its slopes, from the values at the nudged states."""
        return values[0], (values[1:] - values[0]).T / (NUDGE * self._probe.spread)

    def _checked(self, y: Any) -> np.ndarray:
        if isinstance(y, Mapping):
            for name in y:
                check_choice("measure", name, self.measures)
            y = [y.get(name, math.nan) for name in self.measures]
        readings = np.atleast_1d(to_numpy(y, "the readings"))
        if readings.shape != (len(self.measures),):
            raise KRLError(f"Expected a reading for each of {list(self.measures)}; got shape {readings.shape}.")
        return readings

    def _deviations(self, noise: float | Mapping[str, float] | None) -> np.ndarray:
        if noise is not None and not isinstance(noise, Mapping):
            noise = dict.fromkeys(self.measures, noise)
        for name in noise or ():
            check_choice("measure", name, self.measures)
        stated, ranges, deviations = self.problem.task.noise, np.nanstd(self._readings, 0), []
        for text, usual in zip(self.measures, ranges, strict=True):
            inner = math.hypot(*(stated.get(name, 0) for name in names_in(parse_formula(text)) | {text}))
            deviations.append(
                checked_positive(f"the noise of {text}", (noise or {}).get(text, inner or 1e-3 * usual or 1e-9))
            )
        return np.array(deviations)


def _is_angle(text: str, angles: Sequence[str]) -> bool:
    expression = parse_formula(text)
    return str(expression) in angles or getattr(expression.func, "__name__", "") in ("wrap", "atan2")
