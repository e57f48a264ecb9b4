"""Angles with no stated unit that are in degrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.base.errors import DataError, FitError
from krl_dynamics.base.graph import depends_on
from krl_dynamics.data.run import Run
from krl_dynamics.fitting.data.record import make_record
from krl_dynamics.fitting.data.windows import thinned
from krl_dynamics.fitting.problem import Problem
from krl_dynamics.fitting.screening.pace import at_own_pace
from krl_dynamics.fitting.screening.spikes import tamed
from krl_dynamics.fitting.screening.survey import SAMPLES, STILL, Survey
from krl_dynamics.fitting.shooting.gradient_matching import matched
from krl_dynamics.fitting.shooting.iterate import FREE, Iterate
from krl_dynamics.physics.system import System

TURN = 2 * np.pi + 0.5  # With room for noise.
SMALLEST = 1.5  # Over a smaller range a sine is too straight to tell the units apart.
LENGTH = 6.0  # Of the windows, in timescales.


def check_radians(system: System, runs: Sequence[Run], hold: str) -> list[str]:
    """Refuse an angle that fits far better as degrees. Returns a note if it fits only somewhat better."""
    sizes = {}
    for name in system.angles:
        having = [run for run in runs if name in run and np.isfinite(run[name]).any()]
        if having and not any(run.units.get(name) for run in having):
            extremes = np.array([(np.nanmin(run[name]), np.nanmax(run[name])) for run in having])
            span, size = np.diff(extremes).max(), np.abs(extremes).max()
            if span > SMALLEST or size > TURN:
                sizes[name] = max(span, size)
    if not sizes:
        return []
    name = max(sizes, key=sizes.__getitem__)
    wrapping = any(_wraps_at_360(run[name]) for run in runs if name in run)
    ratio = 0.0 if wrapping else _compared(system, runs, hold, name)
    remedy = (
        f"State its unit with --unit {name}=deg, or units={{'{name}': 'deg'}} in read_runs; or say 'rad' if it is in "
        "radians."
    )
    # Within one turn, a restoring force that is straighter than the formula's looks like degrees too.
    if ratio < (0.8 if sizes[name] > TURN else 0.25):
        reason = "it wraps round at 360" if wrapping else "the formula fits far better that way"
        raise DataError(f"The angle {name!r} seems to be in degrees: {reason}. {remedy}")
    if ratio < 0.7:
        return [f"The angle {name!r} was taken as radians, but the formula fits better if it is in degrees. {remedy}"]
    return []


def _wraps_at_360(angle: np.ndarray) -> bool:
    """Whether the angle spans at most 360, and somewhere goes on smoothly across a jump of that size."""
    steps = np.diff(angle := angle[np.isfinite(angle)])
    if len(steps) < 3 or np.ptp(angle) > 361:
        return False
    across, beside = steps[1:-1] - 360 * np.sign(steps[1:-1]), (steps[:-2] + steps[2:]) / 2
    smooth = (np.abs(across - beside) < np.abs(beside) / 2) & (np.abs(steps[2:] - steps[:-2]) < np.abs(beside))
    return bool((smooth & (np.abs(beside) < 60)).any())


def _compared(system: System, runs: Sequence[Run], hold: str, name: str) -> float:
    """The formula's error with all unlabelled angles read as degrees, over that with radians."""
    related = {f"{angle}{end}" for angle in system.angles for end in ("", "_dot", "_ddot")}

    def reading(size: float) -> Problem:
        # Given the angle's own rates, a fit may follow those and neglect the angle, whose error is what is compared.
        scaled = [
            Run(
                run.t,
                {
                    key: values * (size if key in related and not run.units.get(key) else 1)
                    for key, values in run.channels.items()
                    if name not in run or key not in (f"{name}_dot", f"{name}_ddot")
                },
            )
            for run in runs
        ]
        return Problem.of(system, tamed(make_record(system, scaled, hold)), None)

    problems = reading(1), reading(math.pi / 180)
    equations = problems[0].given.model.equations
    if not depends_on(equations.rates, [equations.signal(angle) for angle in system.angles]):
        return np.inf  # Parameters can make up for the unit of an angle that no force depends on.
    # Smoothed accelerations are noisy, but cheap. They often settle the matter for radians.
    first, second = (matched(own.given, own.estimator.curves, own.estimator.ranges, 0) for own in problems)
    if first and second and first.error < min(0.5, 0.7 * second.error):
        return np.inf
    radians, degrees = (_Reading.of(problem, name) for problem in problems)
    return np.inf if degrees is None else 0.0 if radians is None else _error_ratio(degrees, radians)


@dataclass(frozen=True, eq=False)
class _Reading:
    """The formula's first fit with the angle read in one unit."""

    problem: Problem
    iterate: Iterate
    channel: int

    @classmethod
    def of(cls, problem: Problem, name: str) -> "_Reading | None":
        problem = replace(problem, estimator=at_own_pace(problem.estimator))
        estimator = problem.estimator
        survey = Survey(problem, estimator.windows(problem.given, LENGTH * estimator.timescale))
        windows = thinned(survey.windows[survey.speed >= STILL * survey.motion], SAMPLES)  # A hold fits any unit.
        try:
            iterate = estimator.on(windows).opening(problem.given)
        except FitError:
            return None
        return cls(problem, iterate, problem.record.channels.index(name))

    @property
    def timescale(self) -> float:
        return self.problem.estimator.timescale

    def error(self, timescale: float) -> float:
        """The angle's error [rad] on windows of that timescale: the median by motion, which a hand does not set."""
        estimator, record = self.problem.estimator, self.iterate.record
        windows = thinned(estimator.windows(self.iterate, LENGTH * timescale), SAMPLES)
        estimator = estimator.on(windows)
        try:
            iterate = estimator.stage(self.iterate, np.inf, 15, 1e-2, robust=True)
        except FitError:
            return np.inf
        squares = iterate.simulate(windows, estimator.starts(iterate, windows, FREE)).squares[:, self.channel]
        errors = np.sqrt(np.nan_to_num(squares, nan=np.inf) / windows.sizes)
        parts = np.split(record.y[windows.samples(), self.channel], windows.offsets[1:-1])
        motion = np.array([np.abs(np.diff(part[np.isfinite(part)])).sum() for part in parts]) + 1e-150
        order = np.argsort(errors)
        return float(errors[order][np.searchsorted(np.cumsum(motion[order]), motion.sum() / 2)]) + 1e-9


def _error_ratio(degrees: _Reading, radians: _Reading) -> float:
    """The error as degrees over that as radians, both in the log's own numbers."""
    timescale = max(degrees.timescale, radians.timescale)
    as_degrees, as_radians = degrees.error(timescale), radians.error(timescale)
    # Errors on the circle cannot grow past a radian or two, however wrong the fit.
    # Near π/√3 it is a blind guess, which even a fit as degrees that a hand has spoiled will beat.
    lost = as_radians > 1.4 and as_degrees < 0.75 * degrees.iterate.record.spread[degrees.channel]
    return 0.0 if lost else float(np.degrees(as_degrees) / as_radians)
