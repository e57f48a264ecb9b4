"""The state from what is measured."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.threads import one_thread
from krl_dynamics.control.actuator import Actuator
from krl_dynamics.control.estimating import filtering
from krl_dynamics.control.estimating.errors import ahead, follow_errors
from krl_dynamics.control.estimating.jacobian import Jacobian
from krl_dynamics.control.estimating.leaps import leaps
from krl_dynamics.control.estimating.sensors import Sensors
from krl_dynamics.control.estimating.unknowns import Unknowns
from krl_dynamics.control.preview import Preview
from krl_dynamics.control.probe import HUGE, Probe
from krl_dynamics.control.problem import Problem, TaskSource, checked_vector
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.request import checked_positive

QUIET = 0.01  # The share of `disturbance` that the filter assumes of a model which predicts well.
_MEMORY = "flat", "_slopes", "_errors", "_guess", "_count", "_actuator", "_preview", "_held", "_assigned"


class Observer:
    """An extended Kalman filter on the model, which also estimates constant disturbances. Call `update` once a period.

    Args:
        measures: What the sensors give, as formulas, such as ["q"]. By default, the task's observations.
        noise: Each sensor's standard deviation, by formula or as one number. By default the task's, or else the fit's,
            or else a thousandth of the reading's usual range.
        disturbance: How wrong the model's rates may be, as a share of their usual size. More trusts the sensors more.
            While the model predicts the readings well, the filter lowers this as far as a hundredth of it.
        process_noise: The random change in each state [its unit per root second]. By default the task's or the fit's.
        disturbed: The states whose rates carry a constant disturbance; a coordinate stands for the force on it.
            By default, as many as the sensors can tell apart, and unless parameters are tracked each input's gain too.
        track: Parameters to estimate as it runs.
        probe: A controller's own, which spares making another.
        exact: Whether to compile exact Jacobians, as an export has, in place of central differences.

    Attributes:
        missing, rejected: The latest readings that were absent, and those that were rejected as outliers.
        leaps: By measured input, how far its reading may jump without being rejected.
    """

    @one_thread()
    def __init__(
        self,
        model: Model,
        task: TaskSource,
        measures: Sequence[str] | None = None,
        noise: float | Mapping[str, float] | None = None,
        disturbance: float = 0.1,
        *,
        process_noise: Mapping[str, float] | None = None,
        disturbed: Sequence[str] | None = None,
        track: Sequence[str] = (),
        probe: Probe | None = None,
        exact: bool = False,
    ) -> None:
        self._arguments: dict[str, Any] = {"measures": measures, "noise": noise, "disturbance": disturbance}
        self._arguments |= {"process_noise": process_noise, "disturbed": disturbed, "track": track, "exact": exact}
        self.probe = probe or Probe(Problem(model, task))
        problem = self.problem = self.probe.problem
        self.measures, self.tracked = problem.observed if measures is None else _names(measures), _names(track)
        sensors = self.sensors = Sensors(self.probe, self.measures, noise)
        if not sensors.names and (probe is None or measures is not None):
            raise KRLError("The observer measures nothing. Name what the sensors give, as in measures=['q'].")
        share, named = checked_positive("disturbance", disturbance), None if disturbed is None else _names(disturbed)
        unknowns = self.unknowns = Unknowns(self.probe, sensors.nodes, share, process_noise or {}, named, self.tracked)
        levels, n, size = ((QUIET * share) ** 2, share**2), len(problem.field.x), len(unknowns.sizes)
        noises, dt = (unknowns.known, unknowns.error, unknowns.in_motion), problem.task.dt
        strides = dt * self.probe.rates[: len(problem.system.coordinates)]
        self.tuning = filtering.Tuning(dt, levels, *noises, strides, unknowns.bounds, sensors.variance, sensors.reach)
        step, read = problem.sampled(problem.depth + 1), problem.compile(sensors.names, sensors.program)
        moved = np.r_[:n, step.inputs - 2 - len(problem.theta) + unknowns.places]
        self._sensed = np.r_[:n, read.inputs - len(problem.theta) + unknowns.places]
        exact = exact and problem.model.compilable
        self._step = Jacobian(step, n, n, n + 1, moved, unknowns.sizes, exact)
        self._read = Jacobian(read, n, len(sensors.names), 0, self._sensed, unknowns.sizes, exact)
        self.leaps = leaps(sensors)
        self.flat = np.zeros(filtering.Memory.length(size, len(sensors.names)))
        self._memory, self._n, self._wraps = filtering.Memory.of(self.flat, size), n, sensors.periodic.any()
        self.reset()

    @property
    def x(self) -> np.ndarray:
        """The estimated state, shape (state,)."""
        return (self._memory.estimate if self.ready else self.prior())[: self._n].copy()

    @property
    def covariance(self) -> np.ndarray:
        """That of `x`."""
        return (self._memory.covariance if self.ready else self.unknowns.covariance)[: self._n, : self._n].copy()

    @property
    def disturbances(self) -> dict[str, float]:
        """By state, the constant that is estimated to be added to its rate."""
        names, loads = self.problem.system.state, self.theta[-self._n :].tolist()
        return {names[i]: loads[i] for i in self.unknowns.disturbances.places}

    @property
    def gains(self) -> dict[str, float]:
        """By input, how many times stronger it is estimated to act than the model says."""
        return dict(zip(self.problem.inputs, (1 + self.theta[len(self.values) :]).tolist(), strict=False))

    @property
    def gain_deviations(self) -> np.ndarray:
        """Shape (input,): the standard deviation of each of `gains`, or zero if it is not estimated."""
        variances, first = np.zeros(len(self.problem.theta)), len(self.problem.system.parameters)
        variances[self.unknowns.places] = self._memory.covariance.diagonal()[self._n :]
        return np.sqrt(np.maximum(variances[first : first + len(self.problem.u)], 0))

    @property
    def values(self) -> dict[str, float]:
        """The parameters' values, with the tracked ones as estimated."""
        return dict(zip(self.problem.system.parameters, self.theta.tolist(), strict=False))

    @property
    def theta(self) -> np.ndarray:
        """The problem's theta, as estimated."""
        theta = self.problem.theta.copy()
        if self.ready:
            theta[self.unknowns.places] = self._memory.estimate[self._n :]
        return theta

    @property
    def ready(self) -> bool:
        """Whether there is an estimate. There is none before the first reading, or just after it was lost."""
        return bool(self.flat[0])

    def reset(self, x: Any = None) -> None:
        """Start an episode, from a guess at the state if there is one."""
        self._guess = None if x is None else self.problem.checked_state(x, "the state").copy()
        self.flat[:], self._count = 0, 0
        self._slopes, self._errors = np.eye(len(self.unknowns.sizes)), np.zeros((3, *self._memory.covariance.shape))
        self._actuator, self._preview = Actuator(self.problem), Preview(self.problem)
        self.missing = self.rejected = tuple[str, ...]()
        self._held, self._assigned = np.zeros((3, len(self.leaps))), self.problem.theta

    def update(self, y: Any, u: Any = None) -> np.ndarray:
        """The state, shape (state,), given this step's readings.

        Args:
            y: The readings, in the order of `measures` or by name. NaN marks one that is missing.
            u: The input that was commanded since the last readings; None with the first.
        """
        problem, t = self.problem, self._count * self.problem.task.dt
        if self._count and u is None:
            raise KRLError("Give the input that was commanded since the last readings, or reset for a new episode.")
        command = checked_vector(u, "the input", problem.inputs) if self._count else problem.rest
        readings, given = self.split(y)
        self._preview.begin(t, given, None)
        self._actuator.command(command)
        references = self._preview(np.zeros(1, int))
        self._actuator.begin(references)
        self.take(readings, t, self._actuator.tape[: self._actuator.now], references[0])
        self._count += 1
        return self.x

    def split(self, y: Any) -> tuple[np.ndarray, dict[str, float]]:
        """This period's readings: the sensors', and by name those of references and measured inputs, or NaN if wild."""
        self.problem.follow_model()
        readings, given = self.sensors.split(y)
        self.missing = self.rejected = ()
        if given:
            measured = self.problem.task.measured
            taken = filtering.screen(self._held, [float(given.get(name, math.nan)) for name in measured], self.leaps)
            believed = {name: abs(value) < HUGE for name, value in given.items()} | dict(
                zip(measured, taken, strict=True)
            )
            self.missing = tuple(name for name, value in given.items() if math.isnan(value))
            self.rejected = tuple(name for name in given if not believed[name] and name not in self.missing)
            given |= dict.fromkeys(self.rejected, math.nan)
        return readings, given

    def take(self, readings: np.ndarray, t: float, tape: np.ndarray, references: np.ndarray) -> None:
        """Move the estimate to the time t, after a tape of the inputs until then, and correct it."""
        problem, memory, n = self.problem, self._memory, self._n
        if problem.theta is not self._assigned:  # A tracked parameter carries on from a value that was assigned.
            new, old = problem.theta[self.unknowns.places], self._assigned[self.unknowns.places]
            memory.estimate[n:], self._assigned = np.where(new == old, memory.estimate[n:], new), problem.theta
        point = np.concatenate([memory.estimate[:n], (t,), tape.ravel(), references, problem.theta])

        def sense(estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            point[self._sensed] = estimate
            values, slopes = self._read(point)
            gaps = readings - values
            return gaps - math.tau * self.sensors.periodic * np.round(gaps / math.tau) if self._wraps else gaps, slopes

        with np.errstate(all="ignore"):
            if self.ready:
                substeps, dt = self.probe.accurate, problem.task.dt
                start = np.concatenate([point[:n], (0, t - dt), tape.ravel(), self.theta, (substeps, dt)])
                after, self._slopes[:n] = self._step(start, substeps)
                filtering.advance(memory, self.tuning, after, self._slopes)
                innovations, slopes = sense(memory.estimate)
                filtering.correct(memory, self.tuning, readings, innovations, slopes, gains := np.empty_like(slopes))
                if problem.constraints or problem.stops:
                    follow_errors(self._errors, memory, self.tuning, self._slopes, slopes, gains)
            else:
                angles = self.sensors.unread_angles if self._guess is None else []
                filtering.start(memory, self.tuning, self.prior(), self.unknowns.covariance, n, angles, sense)
                memory.age[0] = memory.age[0] or self._guess is not None
                self._errors[0], self._errors[1:], self._guess = memory.covariance, 0, None
        taken = list(zip(self.sensors.names, readings.tolist(), memory.misses.tolist(), strict=True))
        self.missing = (*(name for name, y, _ in taken if math.isnan(y)), *self.missing)
        self.rejected = (*(name for name, y, misses in taken if abs(y) >= (0 if misses else HUGE)), *self.rejected)

    def covariances(self, periods: int) -> np.ndarray:
        """Shape (2, state, state): of the error of the state some periods ahead, and of its revision in a period."""
        return ahead(self._errors, self._slopes, self.tuning, periods, self._n)

    def prior(self) -> np.ndarray:
        """The unknowns before the first reading."""
        x = self.probe.starts.mean(0) if self._guess is None else self._guess
        return np.concatenate([x, self.problem.theta[self.unknowns.places]])

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = Observer, self.problem.model, self.problem.task, self._arguments
        return rebuild, arguments, {name: getattr(self, name) for name in (*_MEMORY, "missing", "rejected")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.flat[:] = state["flat"]
        vars(self).update(state, flat=self.flat)


def rebuild(kind: type, model: Model, task: TaskSource, arguments: dict[str, Any]) -> Any:
    """What unpickling calls. Machine code cannot be copied, so it is looked up again."""
    return kind(model, task, **arguments)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
