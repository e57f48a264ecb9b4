"""A step for a fixed-step rollout that was given none."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from krl_dynamics.simulation.job import FINISHED, Job, Outcome

PROBE_STEPS = 512
PROBE_ROWS = 64
TOLERANCE = 1e-6


def choose_step(job: Job, integrate: Callable[[Job], Outcome]) -> float:
    """Halve the longest gap until RK4's first steps change by under a millionth of the motion's size.

    Only the start is compared, since no step makes a long chaotic run converge.
    """
    job = replace(job.rows(slice(None, None, -(-len(job.x0) // PROBE_ROWS))), method="rk4", event=None, adjoint=False)
    dt = float(np.diff(job.t).max())
    for _ in range(40):
        end = min(job.t[-1], PROBE_STEPS * dt)
        t = np.append(job.t[job.t < end], end)
        probe = replace(job, t=t, inputs=job.inputs[:, : len(t) - 1])
        with torch.no_grad():
            coarse, fine = (integrate(replace(probe, dt=step)) for step in (dt, dt / 2))
        usable = (coarse.status == FINISHED) & (fine.status == FINISHED)
        if usable.mean() > 0.5 or (usable.any() and dt * PROBE_STEPS < job.t[-1]):
            a, b = coarse.x[usable].detach(), fine.x[usable].detach()
            size = b.abs().amax(1, keepdim=True)
            if ((a - b).abs() <= TOLERANCE * (size + 1e-6 * size.amax(-1, keepdim=True))).all():
                break
        dt /= 2
    return dt
