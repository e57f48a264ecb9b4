"""From runs to the problem that is fitted, with a note on everything that was left out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.data.run import Run
from krl_dynamics.fitting.data.record import Record, make_record
from krl_dynamics.fitting.data.windows import Windows, thinned
from krl_dynamics.fitting.problem import Problem
from krl_dynamics.fitting.screening import notes, spikes
from krl_dynamics.fitting.screening.degrees import check_radians
from krl_dynamics.fitting.screening.handling import handled
from krl_dynamics.fitting.screening.limits import at_limits
from krl_dynamics.fitting.screening.survey import LENGTH, SAMPLES
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.physics.system import System


def screened(
    system: System, runs: Sequence[Run], hold: str, noise: Callable[[Record], np.ndarray | None]
) -> tuple[Problem, Iterate, list[str]]:
    """The problem, the formula's first fit to it, and the notes."""
    raw = make_record(system, runs, hold)
    levels, doubts, suspects = noise(raw), check_radians(system, runs, hold), spikes.suspects(raw)
    clipped, broken = at_limits(raw.without(suspects), system)
    limited = broken.copy()

    def without(readings: np.ndarray, record: Record = raw) -> Problem:
        """No free run crosses the `broken` samples."""
        return Problem.of(system, record.without(readings | broken[:, None]), levels, ~broken)

    problem = without(suspects | clipped)
    opening = problem.opening()
    # A state of a rates system may really saturate, as a full tank does.
    if (real := clipped & np.array([name in system.rates for name in raw.channels])).any():
        other = without(suspects | (clipped & ~real))
        if not _goes_through(problem, opening, other, rival := other.opening()):
            problem, opening, clipped = other, rival, clipped & ~real
    if (hand := handled(problem, opening)).any():
        broken |= hand
        problem = without(suspects | clipped)
        opening = problem.opening()
    heights, weighted = spikes.judged(problem, opening, raw.without(clipped | broken[:, None]))
    if (wild := heights != 0).any():
        real = spikes.explained(without(clipped), heights)
        wild, weighted = (
            wild & ~real,
            replace(weighted, excess=None if weighted.excess is None else weighted.excess * ~real),
        )
    if (wild != suspects).any() or weighted.excess is not None:
        problem = without(wild | clipped, weighted)
        opening = problem.opening(opening)
    said = [
        *notes.on_readings(raw, wild, "as a spike", "as spikes"),
        *notes.on_readings(raw, clipped & ~hand[:, None], *["as clipped at the sensor's limit"] * 2),
        *notes.on_speed_limit(raw, limited & ~hand),
        *notes.on_handling(raw, hand),
    ]
    return problem, opening, said + doubts


def _goes_through(hidden: Problem, opening: Iterate, shown: Problem, rival: Iterate) -> bool:
    """Whether the state goes on past its flat stretches, given a problem and a first fit without them and with them.

    It does if free runs through them fit much better than along them, and not much worse than runs between them.
    """
    record, estimator = rival.record, shown.estimator
    flats = estimator.ranges.within((np.isnan(opening.record.y) & np.isfinite(record.y)).any(axis=1))
    if not len(flats):
        return False
    owner = np.searchsorted(estimator.ranges.first, flats.first, side="right") - 1
    reach = round(LENGTH * estimator.timescale / record.interval) + 3 * rival.states
    first, last = np.clip(
        [flats.first - reach, flats.last + reach], estimator.ranges.first[owner], estimator.ranges.last[owner]
    )
    across = thinned(Windows(first, last), SAMPLES)
    try:
        through, along = (
            problem.estimator.on(across).stage(iterate, np.inf, 20, 1e-2).misfit
            for problem, iterate in ((hidden, opening), (shown, rival))
        )
    except FitError:
        return False
    return through < min(0.5 * along, 2 * (along * opening.misfit) ** 0.5)
