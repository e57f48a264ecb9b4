"""Stretches in which something that the log does not record, such as a hand, moves or holds the system.

A poor fit alone is no evidence, since the formula is only roughly right. The motion must also be held back. A push
in the middle of a run is left to the process noise.
"""

from dataclasses import replace

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting.data.windows import Windows
from krl_dynamics.fitting.problem import Problem
from krl_dynamics.fitting.screening.pace import at_own_pace
from krl_dynamics.fitting.screening.survey import FAILED, LENGTH, STILL, Survey
from krl_dynamics.fitting.shooting.iterate import Iterate

# A window's error, in multiples of what is usual. The start of a run needs the least proof.
DOUBTFUL, POOR, EXTREME = 1.6, 3.0, 8.0
SLIGHT = 0.04  # An error below this share of the usual motion is never blamed on a hand.
ALIEN = 0.25  # Nor is one below this share of the window's own: the formula still describes that motion.
QUIET = 0.5  # A window's speed, as a share of the free motion's.


def handled(problem: Problem, opening: Iterate) -> np.ndarray:
    """A mask over the samples, given the formula's first fit."""
    mask = np.zeros(len(problem.record.t), bool)
    # Only the beginning of a rates system's run is ever blamed, and the user has vouched for a known one.
    if all(problem.record.known) and not problem.given.model.system.mechanical:
        return mask
    problem = replace(problem, estimator=at_own_pace(problem.estimator))
    survey = Survey(problem, problem.estimator.windows(opening, LENGTH * problem.estimator.timescale))
    if survey.lively.sum() < 3 or not survey.open_to_blame.any():
        return mask
    if not len(survey.sudden) and survey.errors(opening, survey.windows).max() < SLIGHT * survey.motion:
        return mask
    try:
        iterate = survey.free_fit()
    except FitError:
        return mask
    for first, last in _episodes(survey, iterate):
        mask[first:last] = True
    # If no lively motion is left, it is the formula that does not describe the log.
    return mask if (survey.lively & ~mask[survey.windows.first]).sum() >= 3 else np.zeros_like(mask)


def _episodes(survey: Survey, iterate: Iterate) -> list[tuple[int, int]]:
    """The ranges of samples that are handled."""
    excess, free = _verdicts(survey, survey.errors(iterate, survey.windows))
    jolts = _jolts(survey, iterate)
    plain = excess > DOUBTFUL
    excess[jolts], free[jolts] = np.inf, False
    mechanical, speed = survey.problem.given.model.system.mechanical, survey.speed
    # The formula may fail for no other reason than that the samples are too far apart to show the motion.
    coarse = survey.problem.estimator.timescale < 2.5 * np.median(survey.record.gaps)
    fitful = _revivals(survey, excess) > 1  # Then to be slow is no sign of a hand by itself.
    ends, middles = [], []
    for run, (low, high) in survey.runs.items():
        for first, last in Windows.of([(low, high)]).within(~free).pairs():
            blamed = first + np.flatnonzero(excess[first:last] > (POOR if first > low else DOUBTFUL))
            if not len(blamed) or (first, last) == (low, high):
                continue
            begin, end = (low if first == low else blamed[0]), (high if last == high else blamed[-1] + 1)
            before, after = speed[max(begin - 2, low) : begin], speed[end : min(end + 2, high)]
            extreme = excess[blamed].max() > EXTREME
            quiet = QUIET / 2 if coarse else 0.85 if extreme and first == low else QUIET
            held = speed[blamed if fitful else slice(first, last)].min() < quiet * max([*before, *after])
            final = blamed[plain[blamed]].max(initial=blamed[-1] - 1)  # A jolt is only placed to within a window.
            if first == low and held:
                ends.append((survey.record.edges[run], _release(survey, iterate, final, high)))
            elif mechanical and extreme and held:
                # The touch may have begun late in the window before.
                touch = max(survey.windows.first[begin] - survey.windows.sizes[begin] // 3, survey.record.edges[run])
                if last == high:
                    ends.append((touch, survey.record.edges[run + 1]))
                else:
                    middles.append((touch, _release(survey, iterate, final, high)))
    # What keeps happening is the system's own doing, and is left for the residual.
    recurs = len(middles) > free.sum() / 8 or (survey.driven.all() and len(middles) > 1)
    return ends + ([] if recurs or coarse else middles)


def _revivals(survey: Survey, excess: np.ndarray) -> int:
    """How often nearly still motion becomes lively as the formula says it will, as on an eccentric orbit."""
    speed, run = survey.speed, survey.record.run_of[survey.windows.first]
    sound = (excess == 0) & ~survey.driven
    rises = (speed[:-2] < QUIET / 2 * np.maximum(speed[1:-1], speed[2:])) & (survey.lively[1:-1] | survey.lively[2:])
    rises &= sound[:-2] & sound[1:-1] & sound[2:] & (run[:-2] == run[2:])
    return len(Windows.of([(0, len(rises))]).within(rises))


def _verdicts(survey: Survey, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's error in multiples of what is usual, or zero if it is blameless; and whether it is free motion."""
    measures = np.stack([error, error / (survey.speed + 1e-150)])
    levels = np.tile(np.median(measures[:, survey.lively], axis=1, keepdims=True), len(error))
    for low, high in survey.runs.values():  # A run may fit worse throughout, as when its sensor has another zero.
        own = measures[:, low:high][:, survey.lively[low:high]]
        if own.shape[1] >= 3:
            levels[:, low:high] = np.maximum(levels[:, low:high], np.quantile(own, 0.35, axis=1, keepdims=True))
    usual, proportional = levels[0], levels[1] * survey.speed
    excess = error / np.maximum(np.maximum(usual, proportional), SLIGHT * survey.motion / DOUBTFUL)
    blamed = survey.open_to_blame & (error > np.maximum(POOR * proportional, ALIEN * survey.speed))
    blamed &= (excess > np.where(survey.driven, EXTREME, 0)) & (error < FAILED)
    if (moving := error[~survey.open_to_blame & (error < FAILED)]).size:
        # Dry friction also holds a driven machine still, but only against a modest force, and it shows elsewhere too.
        blamed &= ~survey.driven | (error > max(POOR * float(np.quantile(moving, 0.75)), survey.motion))
    blamed &= (excess > POOR) | (error > 3 * ALIEN * survey.speed)
    excess = np.where(blamed, excess, 0)
    explained = (error < np.maximum(POOR * proportional, 0.1 * survey.speed)) & (
        survey.speed > 3 * STILL * survey.motion
    )
    return excess, (explained & (excess < DOUBTFUL)) | ~survey.open_to_blame


def _jolts(survey: Survey, iterate: Iterate) -> np.ndarray:
    """The sudden windows across which the formula cannot run. A knock on the edge of a window shows in no other way."""
    at = survey.sudden
    if not len(at):
        return at
    errors = survey.errors(iterate, Windows(survey.windows.first[at - 1], survey.windows.last[at + 1]))
    return at[errors > 1.5 * ALIEN * np.maximum(survey.speed[at - 1], survey.speed[at + 1])]


def _release(survey: Survey, iterate: Iterate, window: int, stop: int) -> int:
    """The sample from which the motion is free, given the last poor window."""
    size, last = survey.windows.sizes[window], survey.windows.last[min(window + 4, stop - 1)]
    first = survey.windows.first[window] + size // 3
    firsts = np.unique(np.linspace(first, max(last - size, first), 23).astype(int))
    errors = survey.errors(iterate, Windows(firsts, np.minimum(firsts + size, last)))
    early, late = np.array_split(errors, 2) if len(errors) > 1 else (errors, errors)
    touched = np.flatnonzero(early > max(2 * late.max(), SLIGHT * survey.motion / 4))
    return int(firsts[min(touched.max(initial=-2) + 2, len(firsts) - 1)])
