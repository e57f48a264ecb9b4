"""The plan for a fit: a record's usable stretches, and what is held out of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from krl_dynamics.base.errors import DataError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.scoring import Exam
from krl_dynamics.fitting.search import Search
from krl_dynamics.fitting.smoothing import Smoother
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import CHOOSE, TRAIN, Windows, cut, roles, slots, stretches, thinned
from krl_dynamics.physics.system import System

LONGEST = 400.0  # The longest windows, in timescales.
LONGEST_SAMPLES = 25_000
SEARCH_SAMPLES = 16_000  # Models are compared on about this many; the chosen one is then fitted to all.
BLOCK = 25.0  # The length that a held-out block should have, in timescales.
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


def make_plan(
    system: System, record: Record, noise: np.ndarray | None, usable: np.ndarray | None = None
) -> Preparation:
    """Give each sample a role. No stretch crosses a sample that is not `usable`."""
    if not record.gaps.any():
        raise DataError("The log has only one sample in each run. A fit needs a stretch of motion.")
    smoother = Smoother.of(record)
    timescale = smoother.timescale()
    ranges = stretches(record, timescale)
    ranges = ranges if usable is None else ranges.within(usable)
    gap = np.quantile(record.gaps[record.gaps > 0], 0.9)
    given = Trial.of(Model(system), record, float(f"{gap:.9g}"))  # Without the rounding errors of the time stamps.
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
