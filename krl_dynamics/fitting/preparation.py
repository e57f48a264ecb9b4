"""From runs to a search: screening the measurements, the formula's first fit, and what is held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from krl_dynamics.base.errors import DataError, FitError
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting import screening
from krl_dynamics.fitting.ladder import GROWTH, Ladder, misfit
from krl_dynamics.fitting.record import Record, make_record
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.search import SHORTEST, Search
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import CHOOSE, TRAIN, Windows, cut, roles, slots, stretches, thinned
from krl_dynamics.physics.system import System

LONGEST = 400.0  # The longest windows, in timescales.
LONGEST_SAMPLES = 25_000
SEARCH_SAMPLES = 16_000  # Models are compared on about this many; the chosen one is then fitted to all.
BLOCK = 60.0  # The length that a held-out block should have, in timescales.
LEAST_TO_HOLD_OUT = 15  # Samples.


@dataclass(frozen=True, eq=False)
class Preparation:
    """A screened record, and each sample's role."""

    given: Trial  # The user's values, on the screened record.
    everything: Ladder  # Fits on all usable samples.
    slots: np.ndarray
    longest: float  # [s]
    notes: tuple[str, ...] = ()
    tested: bool = True
    turn: int = 0  # Which fold chooses.

    @cached_property
    def roles(self) -> np.ndarray:
        return roles(self.slots, self.turn, self.tested)

    def fold(self, turn: int) -> "Preparation":
        return replace(self, turn=turn)

    def blocks(self, role: int, samples: int) -> Windows:
        """The stretches with one role, or an even spread of them if they hold more than that many samples."""
        ranges = self.everything.ranges.within(self.roles == role)
        if ranges.sizes.sum() <= 1.25 * samples:
            return ranges
        record = self.given.record
        length = min(self.longest, ranges.durations(record).sum() * samples / ranges.sizes.sum() / 4)
        pieces = cut(record, ranges, length, self.given.states)
        if any(parameter.per_run for parameter in self.given.model.system.parameters.values()):
            runs = record.run_of[pieces.first]
            share = samples // len(set(runs))
            return Windows.of(pair for run in np.unique(runs) for pair in thinned(pieces[runs == run], share).pairs())
        return thinned(pieces, samples)

    def exam(self, role: int, horizon: float) -> Exam | None:
        ladder = self.everything
        blocks = self.blocks(role, SEARCH_SAMPLES // 2 if role == CHOOSE else 10 * SEARCH_SAMPLES)
        exam = Exam.of(ladder.smoother, ladder.ranges, blocks, horizon, ladder.timescale, self.given.states)
        return exam if len(exam.windows) else None

    def search(self, n_jobs: int | None) -> Search:
        """A search on the training samples, as yet without its exam."""
        return Search(replace(self.everything, ranges=self.blocks(TRAIN, SEARCH_SAMPLES)), None, self.longest, n_jobs)


def prepare(
    system: System, runs: Sequence[Run], hold: str, noise: Callable[[Record], np.ndarray | None], tested: bool
) -> Preparation:
    """Screen the runs and give each sample a role. Unless `tested`, none is kept for the test."""
    raw = make_record(system, runs, hold)
    notes: list[str] = []
    record = _set_aside(raw, screening.spikes(raw), "as spikes", notes)
    limited = screening.speed_limited(record, system.velocities)
    record = _set_aside(record, limited[:, None] & np.isfinite(record.y), "at a speed limit", notes)
    clipped = screening.clipped(record)
    plan = _plan(system, record.without(clipped), noise(raw), ~limited)
    opening = plan.search(None).opening(plan.given)
    _check_radians(plan, opening, runs)
    if clipped.any():
        # A state of a rates system may really saturate, as a full tank does. It is the sensor that does so only if
        # the formula fits much better through the flat stretches than along them.
        real = clipped & np.array([name in system.rates for name in record.channels])
        if real.any():
            other = _plan(system, record.without(clipped & ~real), noise(raw))
            rival = other.search(None).opening(other.given)
            if _long_misfit(plan, opening) > 0.5 * _long_misfit(other, rival):
                plan, opening, clipped = other, rival, clipped & ~real
        record = _set_aside(record, clipped, "as clipped at the sensor's limit", notes)

    ladder = plan.everything
    windows = ladder.windows(opening, 2 * SHORTEST * ladder.timescale)
    unknown = opening.but(points=plan.given.points)
    handled = screening.handled(opening, opening.simulate(windows, ladder.starts(unknown, windows)))
    if handled.any():
        for first, last in ladder.ranges.within(handled).pairs()[:8]:
            where = f" of run {record.run_of[first] + 1}" if len(runs) > 1 else ""
            notes.append(
                f"Left out t = {record.t[first]:.6g} to {record.t[last - 1]:.6g} s{where}: something that the log "
                "does not record, such as a hand, seems to move or hold the system there."
            )
        plan = _plan(system, record.without(handled[:, None]), noise(raw), ~(handled | limited))
    return replace(plan, tested=tested, notes=tuple(notes))


def _plan(system: System, record: Record, noise: np.ndarray | None, usable: np.ndarray | None = None) -> Preparation:
    if not record.gaps.any():
        raise DataError("The log has only one sample in each run. A fit needs a stretch of motion.")
    smoother = Smoother.of(record)
    timescale = smoother.timescale()
    ranges = stretches(record, timescale)
    ranges = ranges if usable is None else ranges.within(usable)
    given = Trial.of(Model(system), record, 1.0001 * float(np.quantile(record.gaps[record.gaps > 0], 0.9)))
    ranges = cut(record, ranges, np.inf, given.states)
    numbers, unknowns = int(np.isfinite(record.y[ranges.samples()]).sum()), Layout(given).size
    needed = unknowns + given.states * max(len(ranges), 1) + 1
    if numbers < needed:
        raise DataError(
            f"The log has {int(np.isfinite(record.y).sum())} measured values, and the fit needs at least {needed} in "
            f"unbroken stretches for {unknowns} parameters and the start states. Record more, or fix some parameters."
        )
    duration = float(ranges.durations(record).sum())
    longest = min(LONGEST * timescale, duration * LONGEST_SAMPLES / ranges.sizes.sum())
    assigned = np.full(len(record.t), -1)
    if len(record.measured) >= LEAST_TO_HOLD_OUT:
        cycles = int(np.clip(duration / (5 * BLOCK * timescale), 2, 6))
        per_run = any(parameter.per_run for parameter in system.parameters.values())
        for count in (cycles, 1):
            split = slots(record, ranges, count, per_run)
            training = cut(record, ranges.within(roles(split, 0, True) == TRAIN), np.inf, given.states)
            if np.isfinite(record.y[training.samples()]).sum() >= 1.5 * (unknowns + given.states * len(training)) > 0:
                assigned = split
                break
    return Preparation(given, Ladder(smoother, ranges, timescale, noise), assigned, longest)


def _set_aside(record: Record, mask: np.ndarray, reason: str, notes: list[str]) -> Record:
    for name, column in zip(record.channels, mask.T, strict=True):
        if column.any():
            first = record.t[column.argmax()]
            notes.append(f"Left out {column.sum():,} readings of {name} {reason}, the first at t = {first:.6g} s.")
    return record.without(mask) if mask.any() else record


def _long_misfit(plan: Preparation, opening: Trial) -> float:
    ladder = plan.search(None).ladder
    return misfit([*ladder.climb(opening, opening.length, GROWTH**2 * opening.length, 15, 1e-2)][-1])


def _check_radians(plan: Preparation, opening: Trial, runs: Sequence[Run]) -> None:
    """Refuse an angle with no stated unit that spans more than a turn, and fits far better as degrees."""
    system = plan.given.model.system
    for name in system.angles:
        having = [run for run in runs if name in run and np.isfinite(run[name]).any()]
        if not having or any(run.units.get(name) for run in having):
            continue
        if (
            max(np.nanmax(np.abs(run[name])) for run in having) < 2 * np.pi + 0.5
            and max(np.nanmax(run[name]) - np.nanmin(run[name]) for run in having) < 2 * np.pi + 0.5
        ):
            continue
        related = {f"{angle}{end}" for angle in system.angles for end in ("", "_dot", "_ddot")}
        converted = [
            Run(
                run.t,
                {k: np.radians(v) if k in related and not run.units.get(k) else v for k, v in run.channels.items()},
            )
            for run in runs
        ]
        try:
            other = _plan(system, make_record(system, converted, plan.given.record.hold), None)
            # Both are judged on the same windows, which the slower reading of the two makes long enough to tell.
            timescale = max(other.everything.timescale, plan.everything.timescale)
            rival = other.search(None).opening(other.given)
            errors = [
                _error_in(name, item.search(None).ladder.stage(trial, 6 * timescale, 15, 1e-2))
                for item, trial in ((other, rival), (plan, opening))
            ]
        except FitError:
            continue
        if np.degrees(errors[0]) < 0.8 * errors[1] or errors[1] > 1 > 3 * errors[0] / other.given.record.spread.max():
            raise DataError(
                f"The angle {name!r} seems to be in degrees: the formula fits far better that way. State its unit with "
                f"--unit {name}=deg, or units={{'{name}': 'deg'}} in read_runs; or say 'rad' if it is in radians."
            )
        return


def _error_in(name: str, trial: Trial) -> float:
    return float(trial.sigma[trial.record.channels.index(name)])
