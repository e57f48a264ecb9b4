"""Angles with no stated unit that are in degrees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.base.errors import DataError, FitError
from krl_dynamics.data.run import Run
from krl_dynamics.fitting.preparation import Preparation, make_plan
from krl_dynamics.fitting.record import make_record
from krl_dynamics.fitting.screening.pace import at_own_pace
from krl_dynamics.fitting.screening.spikes import despiked
from krl_dynamics.fitting.screening.survey import SAMPLES
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import thinned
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
    related = {f"{angle}{end}" for angle in system.angles for end in ("", "_dot", "_ddot")}
    converted = [
        Run(run.t, {k: np.radians(v) if k in related and not run.units.get(k) else v for k, v in run.channels.items()})
        for run in runs
    ]
    radians, degrees = (_Reading.of(system, some, hold, name) for some in (runs, converted))
    if degrees is None:
        return []
    ratio = 0.0 if radians is None else _error_ratio(degrees, radians)
    remedy = (
        f"State its unit with --unit {name}=deg, or units={{'{name}': 'deg'}} in read_runs; or say 'rad' if it is in "
        "radians."
    )
    # Within one turn, a restoring force that is straighter than the formula's looks like degrees too.
    if ratio < (0.8 if sizes[name] > TURN else 0.25):
        raise DataError(f"The angle {name!r} seems to be in degrees: the formula fits far better that way. {remedy}")
    if ratio < 0.7:
        return [f"The angle {name!r} was taken as radians, but the formula fits better if it is in degrees. {remedy}"]
    return []


@dataclass(frozen=True, eq=False)
class _Reading:
    """The formula's first fit with the angle read in one unit."""

    plan: Preparation
    trial: Trial
    channel: int

    @classmethod
    def of(cls, system: System, runs: Sequence[Run], hold: str, name: str) -> "_Reading | None":
        record = despiked(make_record(system, runs, hold))
        plan = make_plan(system, record, None)
        plan = replace(plan, everything=at_own_pace(plan.everything))
        search = replace(plan.search(None), ladder=plan.everything)  # A unit must not depend on what is held out.
        windows = thinned(search.ladder.windows(plan.given, LENGTH * search.ladder.timescale), SAMPLES)
        try:
            trial = replace(search, ladder=replace(search.ladder, ranges=windows)).opening(plan.given)
        except FitError:
            return None
        return cls(plan, trial, record.channels.index(name))

    @property
    def timescale(self) -> float:
        return self.plan.everything.timescale

    def error(self, timescale: float) -> float:
        """The angle's error [rad] on windows of that timescale: the median by motion, which a hand does not set."""
        ladder, record = self.plan.everything, self.trial.record
        windows = thinned(ladder.windows(self.trial, LENGTH * timescale), SAMPLES)
        ladder = replace(ladder, ranges=windows)
        try:
            trial = ladder.stage(self.trial, np.inf, 15, 1e-2, robust=True)
        except FitError:
            return np.inf
        squares = trial.simulate(windows, ladder.starts(trial, windows)).squares[:, self.channel]
        errors = np.sqrt(np.nan_to_num(squares, nan=np.inf) / windows.sizes)
        parts = np.split(record.y[windows.samples(), self.channel], windows.offsets[1:-1])
        motion = np.array([np.abs(np.diff(part[np.isfinite(part)])).sum() for part in parts]) + 1e-150
        order = np.argsort(errors)
        return float(errors[order][np.searchsorted(np.cumsum(motion[order]), motion.sum() / 2)]) + 1e-9


def _error_ratio(degrees: _Reading, radians: _Reading) -> float:
    """The error as degrees over that as radians, both in the log's own numbers."""
    timescale = max(degrees.timescale, radians.timescale)
    if timescale > 2 * radians.timescale:
        # Real turns show the formula's forces once in each, even where it cannot follow many turns in a row.
        near = radians.error(radians.timescale)
        if near < 0.3 and near < 0.5 * np.degrees(degrees.error(radians.timescale)):
            return np.inf
    as_degrees, as_radians = degrees.error(timescale), radians.error(timescale)
    # Errors on the circle cannot grow past a radian or two, however wrong the fit.
    # Near π/√3 it is a blind guess, which even a fit as degrees that a hand has spoiled will beat.
    share = as_degrees / degrees.trial.record.spread[degrees.channel]
    lost = (as_radians > 1 and share < 1 / 3) or (as_radians > 1.4 and share < 0.75)
    return 0.0 if lost else float(np.degrees(as_degrees) / as_radians)
