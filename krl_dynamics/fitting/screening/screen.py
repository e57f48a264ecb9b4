"""From runs to a plan for the fit, with a note on everything that was left out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.ndimage

from krl_dynamics.base.errors import FitError
from krl_dynamics.data.run import Run
from krl_dynamics.fitting.ladder import misfit
from krl_dynamics.fitting.preparation import Preparation, make_plan
from krl_dynamics.fitting.record import Record, make_record
from krl_dynamics.fitting.screening import notes
from krl_dynamics.fitting.screening.degrees import check_radians
from krl_dynamics.fitting.screening.echoes import echoed
from krl_dynamics.fitting.screening.handling import handled
from krl_dynamics.fitting.screening.limits import at_limits
from krl_dynamics.fitting.screening.spikes import despiked, has_jumps, strays
from krl_dynamics.fitting.screening.survey import LENGTH, SAMPLES
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import Windows, thinned
from krl_dynamics.physics.system import System


def prepare(
    system: System, runs: Sequence[Run], hold: str, noise: Callable[[Record], np.ndarray | None], tested: bool
) -> Preparation:
    """Screen the runs and give each sample a role. Unless `tested`, none is kept for the test."""
    raw = make_record(system, runs, hold)
    planned = partial(_planned, system, noise(raw))
    doubts = check_radians(system, runs, hold)
    record = despiked(raw)
    clipped, limited = at_limits(record, system)
    plan = planned(record.without(clipped), limited)
    opening = _opening(plan)

    # A state of a rates system may really saturate, as a full tank does.
    real = clipped & np.array([name in system.rates for name in record.channels])
    if real.any():
        other = planned(record.without(clipped & ~real), limited)
        rival = _opening(other)
        if not _goes_through(plan, opening, other, rival):
            plan, opening, clipped = other, rival, clipped & ~real

    hand = handled(plan, opening)
    if hand.any():
        plan = planned(record.without(clipped), limited | hand)
    spikes = np.isfinite(raw.y) & np.isnan(record.y)
    if spikes.any() or has_jumps(record):
        errors = _errors(plan, (_opening(plan) if hand.any() else opening).but(points=plan.given.points), raw)
        # An angle is unwrapped without its spikes, so they cannot be put back.
        whole = replace(record, y=np.where(spikes & ~raw.periodic, raw.y, record.y))
        doubted = (spikes & ~_foreseen(whole, spikes, errors)) | strays(plan.given.record, errors)
        if (doubted & ~raw.periodic).any():
            doubted &= ~_followed(planned(whole.without(clipped), limited | hand), doubted)
            doubted &= ~echoed(whole, doubted)
        if (doubted != spikes).any():
            spikes, plan = doubted, planned(whole.without(clipped | doubted), limited | hand)
    kept = ~hand[:, None]
    said = [
        *notes.on_readings(raw, spikes & kept, "as a spike", "as spikes"),
        *notes.on_readings(raw, clipped & kept, *["as clipped at the sensor's limit"] * 2),
        *notes.on_speed_limit(raw, limited & ~hand),
        *notes.on_handling(raw, hand),
    ]
    return replace(plan, tested=tested, notes=(*said, *doubts))


def _planned(system: System, noise: np.ndarray | None, record: Record, broken: np.ndarray) -> Preparation:
    """A plan in which no free run crosses the `broken` samples."""
    return make_plan(system, record.without(broken[:, None]), noise, ~broken)


def _opening(plan: Preparation) -> Trial:
    return plan.search(None).opening(plan.given)


def _goes_through(hidden: Preparation, opening: Trial, shown: Preparation, rival: Trial) -> bool:
    """Whether the state goes on past its flat stretches, given a plan and a first fit without them and with them.

    It does if free runs through them fit much better than along them, and not much worse than runs between them.
    """
    record, ladder = rival.record, shown.everything
    flats = ladder.ranges.within((np.isnan(opening.record.y) & np.isfinite(record.y)).any(axis=1))
    if not len(flats):
        return False
    owner = np.searchsorted(ladder.ranges.first, flats.first, side="right") - 1
    reach = round(LENGTH * ladder.timescale / np.median(record.gaps[record.gaps > 0])) + 3 * rival.states
    first, last = np.clip(
        [flats.first - reach, flats.last + reach], ladder.ranges.first[owner], ladder.ranges.last[owner]
    )
    across = thinned(Windows(first, last), SAMPLES)
    try:
        through, along = (
            misfit(replace(plan.everything, ranges=across).stage(trial, np.inf, 20, 1e-2))
            for plan, trial in ((hidden, opening), (shown, rival))
        )
    except FitError:
        return False
    return through < min(0.5 * along, 2 * (along * misfit(opening)) ** 0.5)


def _errors(plan: Preparation, opening: Trial, raw: Record) -> np.ndarray:
    """The formula's errors over a period at a time, shape (sample, channel), even at readings that were set aside."""
    ladder, errors = plan.everything, np.full(raw.y.shape, np.nan)
    windows = ladder.windows(opening, 2 * LENGTH * ladder.timescale)
    result = opening.simulate(windows, ladder.starts(opening, windows))
    with np.errstate(invalid="ignore"):
        errors[windows.samples()] = raw.errors(result.seen[:, : len(raw.channels)], windows.samples())
    return errors


def _foreseen(record: Record, doubted: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The readings that the formula foretells far better than their neighbours do, as after a pulse of input."""
    return np.abs(errors) < 0.3 * _heights(record, doubted)


def _followed(plan: Preparation, doubted: np.ndarray) -> np.ndarray:
    """The readings that the formula passes through, with those around them, once it is fitted to them too.

    Without its sharpest readings, as at the near end of an orbit, a log may not show the formula what happens there.
    """
    record = plan.given.record
    try:
        errors = np.abs(_errors(plan, _opening(plan), record))
    except FitError:
        return np.zeros(doubted.shape, bool)
    around = scipy.ndimage.maximum_filter1d(np.nan_to_num(errors), 5, axis=0)
    return np.isfinite(errors) & (around < 0.15 * _heights(record, doubted))


def _heights(record: Record, doubted: np.ndarray) -> np.ndarray:
    """How far each reading lies off the line between its trusted neighbours; zero for an angle."""
    heights = np.zeros(doubted.shape)
    for channel, column in enumerate(record.y.T):
        rows = np.flatnonzero(np.isfinite(column) & ~doubted[:, channel])
        if len(rows) and not record.periodic[channel]:
            heights[:, channel] = np.abs(column - np.interp(np.arange(len(column)), rows, column[rows]))
    return heights
