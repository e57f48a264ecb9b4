"""A step for a fixed-step rollout that was given none."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from krl_dynamics.simulation import methods
from krl_dynamics.simulation.holds import shifted
from krl_dynamics.simulation.job import EVENT, FINISHED, Job, Outcome

WINDOW = 512  # Steps. Runs are compared a window at a time, since no step makes a long chaotic run converge.
TOLERANCES = {1: 1e-3, 2: 1e-4, 3: 1e-5, 4: 1e-6}  # By order; a low order would crawl at a tight one.
ROUGHLY = 1e-3  # Of the largest component.
MAX_HALVINGS = 64

Integrate = Callable[[Job], Outcome]


def choose_step(job: Job, integrate: Integrate, longest: float | None, fast: bool) -> tuple[float, np.ndarray]:
    """Halve the longest gap until halving it again changes no window of any row by more than the tolerance.

    A jump in a force never meets a tolerance, and nor does a blow-up. So a row may ask for only so many halvings
    beyond the step that gets its first window roughly right, and one that fails even then has no say.

    Args:
        longest: A limit on the step [s].
        fast: Whether `integrate` is the compiled engine, which can afford more halvings.

    Returns:
        The step, and `Job.doomed`.
    """
    job, span = replace(job.in_torch(), adjoint=False, n_jobs=None), job.t[-1]
    dt = min(float(np.diff(job.t).max()), longest or np.inf)
    # This is for a row that fails at once, or chatters about zero, where no error is small beside the motion.
    steps = np.full(len(job.x0), min(dt, span / min(job.max_steps, 1e5 if fast else 1e3)))
    patience, passed = np.full(len(steps), 8 if fast else 5), np.zeros(len(steps), bool)
    doomed, waiting = np.zeros(len(steps)), np.flatnonzero(job.x0.isfinite().all(-1).cpu().numpy())
    with torch.no_grad():
        for _ in range(MAX_HALVINGS):
            if not len(waiting):
                break
            affordable, part = span / dt <= job.max_steps, replace(job.rows(waiting), event=None)
            rough, passed[waiting] = _trial(part, integrate, dt, span if affordable else min(span, WINDOW * dt))
            if rough.any() and not affordable:
                return dt, doomed  # The caller refuses it, and says why.
            steps[waiting[rough]], patience[waiting] = dt, patience[waiting] - rough
            waiting, dt = waiting[~passed[waiting] & (patience[waiting] >= 0)], dt / 2
        for step in np.unique(steps[~passed]):
            rows = ~passed & (steps == step)
            doomed[rows] = step * ~np.isin(integrate(replace(job.rows(rows), dt=step)).status, (FINISHED, EVENT))
    return float(steps.min() if doomed.all() else steps[doomed == 0].min()), doomed


def _trial(job: Job, integrate: Integrate, dt: float, until: float) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are roughly right in the first window, and which meet the tolerance in every window."""
    tolerance = TOLERANCES[methods.FIXED[job.method].order]
    rough, passed = np.zeros(len(job.x0), bool), np.ones(len(job.x0), bool)
    begin, x, size = 0.0, job.x0, job.x0.abs()
    while begin < until and passed.any():
        end = min(until, begin + WINDOW * dt)
        window = replace(_between(job, begin, end).rows(passed), x0=x)
        coarse, fine = (integrate(replace(window, dt=step)).in_torch() for step in (dt, dt / 2))
        size = torch.maximum(size, fine.x.abs().amax(1))
        error, largest = (coarse.x - fine.x).abs().amax(1), size.amax(-1, keepdim=True)
        finished = (coarse.status == FINISHED) & (fine.status == FINISHED)
        if not begin:
            rough = finished & (error <= ROUGHLY * largest).all(-1).cpu().numpy()
        close = finished & (error <= tolerance * (size + 1e-6 * largest)).all(-1).cpu().numpy()
        passed[passed.copy()] = close
        begin, x, size = end, fine.x[close, -1], size[close]
    return rough, rough & passed


def _between(job: Job, begin: float, end: float) -> Job:
    """The job's times and inputs between two times."""
    first, last = np.searchsorted(job.t, begin, side="right") - 1, np.searchsorted(job.t, end)
    inputs = job.inputs[:, first:last].clone()
    inputs[:, 0] = shifted(inputs[:, 0], begin - job.t[first])
    t = np.concatenate([[begin], job.t[first + 1 : last], [end]])
    return replace(job, origin=job.origin + begin, t=t - begin, inputs=inputs)
