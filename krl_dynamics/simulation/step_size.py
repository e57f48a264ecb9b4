"""A step for a fixed-step rollout that was given none."""

import numpy as np

from krl_dynamics.dynamics.tensors import as_array
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.doubling import fewest_steps
from krl_dynamics.simulation.job import Job, Outcome, is_compilable
from krl_dynamics.simulation.progress import shown
from krl_dynamics.simulation.solve import TIMED_STEPS, solve, switched
from krl_dynamics.simulation.status import FINISHED

# By order: the steps in a window, and the change that halving them may make, relative to each state. Runs are compared
# a window at a time, since no step makes a long chaotic run converge. A low order would crawl at a tight tolerance.
WINDOWS = {1: (512, 1e-3), 2: (512, 1e-4), 3: (512, 1e-5), 4: (512, 1e-6), 16: (16, 1e-11)}
PEAK_SHARE = 1e-2  # A state is judged against at least this share of the largest size that it ever has.
MISSED = 1e-2  # Of each state. The survey is far more accurate than this.


def surveyed(job: Job) -> Outcome:
    """A rough adaptive run, which tells the rows that no step can follow, and each state's scale."""
    job = job.but(method="dopri5", switching=is_compilable(job.field), dt=None, rtol=1e-6, atol=None).plain()
    return solve(job.but(max_steps=max(job.max_steps, 10**6)))


def choose_step(job: Job, peaks: np.ndarray, own: float | None = None, own_tolerance: float = 0.0) -> float:
    """Halve the step until halving it again changes no window of any row by more than the tolerance.

    The search ends early on a step that needs more than `max_steps`, which the caller then refuses.

    Args:
        peaks: Shape (rows, state): the largest size of each state.
        own: A fitted model's step, from which the search starts. It stands if it meets `own_tolerance`.
    """
    # The multistep methods are about as accurate as heun3, which can be compiled.
    job = job.but(method=job.method if job.method in methods.FIXED else "heun3").plain()
    span, (steps, tolerance) = float(job.t[-1]), WINDOWS[methods.FIXED[job.method].order]
    dt = own or float(np.diff(job.t).max())
    if switched(job)[1].timed or (job.stop is not None and job.engine == "torch"):
        dt = min(dt, span / TIMED_STEPS)
    begin, x, windows = 0.0, job.x0, 1
    with shown(lambda: begin / span):
        while begin < span and len(x) and span / dt <= job.max_steps:
            length = windows * steps * dt
            end = begin + length if begin + 1.1 * length < span else span
            allowed = max(tolerance * windows, own_tolerance * (dt == own))
            halvings, fine = _check(job.between(begin, end, x).but(dt=dt), allowed, peaks, 1 if windows > 1 else 4)
            if halvings == 1:  # Where errors add up without growing, longer windows check as well and cost less.
                going = fine.status == FINISHED
                begin, x, windows = end, fine.x[going, -1], min(2 * windows, 1024)
                job, peaks = (job, peaks) if going.all() else (job.rows(going), peaks[going])
            elif windows > 1:
                windows = max(windows // 8, 1)
            else:
                dt /= halvings or 8
    return dt


def _check(window: Job, tolerance: float, peaks: np.ndarray, most: int) -> tuple[int | None, Outcome]:
    """Into how many parts the window's steps must be cut, if `most` will do; and the finest run that was made."""
    runs = [solve(window)]
    size = np.fmax.reduce(np.abs(as_array(runs[0].x)), axis=1)
    scale = np.fmin(size, peaks) + PEAK_SHARE * peaks

    def advance(parts: int) -> np.ndarray:
        runs.append(runs[0] if parts == 1 else solve(window.but(parts=parts)))
        return as_array(runs[-1].x)

    parts = fewest_steps(advance, tolerance * scale[:, None], most)
    if parts and is_compilable(window.field) and switched(window)[1].kinked:
        # Both runs may have stepped over a pulse between two corners, which an adaptive run finds.
        missed = np.abs(as_array(runs[-1].x) - as_array(surveyed(window).x)) > (MISSED + tolerance) * scale[:, None]
        parts = None if missed.any() else parts
    return parts, runs[-1]
