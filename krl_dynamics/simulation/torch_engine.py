"""The torch engine: torchdiffeq's methods and the symplectic ones, differentiable and on any device."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torchdiffeq import odeint, odeint_adjoint

from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.job import NOT_CONVERGED, Job, Outcome, steps_in
from krl_dynamics.simulation.symplectic import symplectic_step
from krl_dynamics.simulation.watched import Stopped, WatchedField

SPELL = 256  # Steps.


def integrate(model: Model, job: Job) -> Outcome:
    """Run a job stretch by stretch, so that no step ever crosses a break in the input."""
    if job.method == "scipy_solver" and len(job.x0) > 1:  # It has one error norm and one status for all that it gets.
        return Outcome.joined([integrate(model, job.rows([row])) for row in range(len(job.x0))])
    # Inference mode makes each operation cheaper. A user's module might keep a tensor that was made in it.
    if model.compilable and not torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        with torch.inference_mode():
            outcome = integrate(model, job)
        return replace(outcome, x=outcome.x.clone(), before=outcome.before.clone())
    field = WatchedField(model, job)
    x, states = job.x0 if field.rows.intact else job.x0.nan_to_num(0, 0, 0), [job.x0[None]]
    for first, last in _stretches(job):
        field = field.on_interval(first)
        t = job.t[first : last + 1]
        if not field.rows.alive.any():
            path = x.expand(last - first, -1, -1)
        elif job.method in methods.ADAPTIVE:
            path = _adaptive(field, x, t)[1:]
        else:
            path = _fixed(field, x, t)
        x = field.visit(t[-1], path[-1])
        states.append(path)
    return field.rows.outcome(torch.cat(states).transpose(0, 1))


def _stretches(job: Job) -> Iterator[tuple[int, int]]:
    """Ranges of intervals that one call of the solver can cover."""
    inputs = job.inputs.detach()
    if inputs.shape[-1] and (job.inputs.requires_grad or inputs[:, :, 1:].any()):
        breaks = np.ones(max(len(job.t) - 2, 0), bool)
    else:
        breaks = (inputs[:, 1:] != inputs[:, :-1]).any(dim=(0, 2, 3)).cpu().numpy()
    if job.method in methods.MULTISTEP:  # Their weights assume equal steps.
        step = np.diff(job.t) / job.counts
        breaks |= ~np.isclose(step[1:], step[:-1], rtol=1e-6, atol=0)
    return pairwise(sorted({0, *(np.flatnonzero(breaks) + 1).tolist(), len(job.t) - 1}))


def _solve(field: WatchedField, x: Tensor, t: np.ndarray, **settings: Any) -> Tensor:
    job, times = field.job, torch.tensor(t, device=x.device)
    if not job.adjoint:
        return odeint(field, x, times, method=job.method, **settings)
    # The adjoint gives no gradient to a tensor that it is not told of.
    tracked = tuple(item for item in (*field.model.parameters(), job.theta, field.held) if item.requires_grad)
    return odeint_adjoint(field, x, times, method=job.method, adjoint_params=tracked, **settings)


def _adaptive(field: WatchedField, x: Tensor, t: np.ndarray) -> Tensor:
    job = field.job
    options = {"solver": "LSODA", "max_step": job.dt or np.inf}
    if job.method != "scipy_solver":
        options = {"norm": field.worst_row, "max_step": job.dt or np.inf}
        # Ending on a step keeps the solver from looking past the input's interval. Between steps, only dopri5
        # interpolates about as well as it integrates, so the others step onto every output.
        options["step_t"] = torch.tensor(t[[0, -1]] if job.method == "dopri5" else t, device=x.device)
        options["first_step"] = min(field.rows.step_size or 1e-3 * (t[1] - t[0]), t[-1] - t[0], job.dt or np.inf)
    try:
        path = _solve(field, x, t, rtol=job.rtol, atol=job.atol, options=options)
    except Stopped:
        path = x[None]
    if len(path) < len(t):  # SciPy returns what it has when it gives up.
        path = torch.cat([path, path.new_full((len(t) - len(path), *x.shape), torch.nan)])
    field.screen(t, path)
    return path


def _fixed(field: WatchedField, x: Tensor, t: np.ndarray) -> Tensor:
    """The states at `t[1:]`. It goes in spells, so as to keep no other states, and to end once no row is left."""
    ends, kept = np.r_[0, np.cumsum(steps_in(np.diff(t), field.job.dt or np.inf))], []
    for first in range(0, ends[-1], SPELL):
        last = min(first + SPELL, ends[-1])
        path = _steps(field, x, np.interp(np.arange(first, last + 1), ends, t))
        kept.append(path[ends[slice(*np.searchsorted(ends, [first, last], side="right"))] - first])
        x = path[-1] if field.rows.intact else path[-1].nan_to_num(0, 0, 0)
        if not field.rows.alive.any():
            break
    return torch.cat([*kept, x.expand(len(t) - 1 - sum(map(len, kept)), -1, -1)])


def _steps(field: WatchedField, x: Tensor, grid: np.ndarray) -> Tensor:
    method = field.job.method
    if method in methods.MULTISTEP:  # Their default order of 11 is stable only at tiny steps.
        path = _solve(field, x, grid, rtol=field.job.rtol, atol=field.job.atol, options={"max_order": 5})
    elif method not in methods.SYMPLECTIC:
        path = _solve(field, x, grid)
    else:
        states, implicit = [x], methods.is_implicit(field.model.equations, method)
        for start, end in pairwise(grid):
            step = partial(symplectic_step, method, implicit, field, start, end - start)
            x = field.visit(start, x)
            # Recomputing a step in the backward pass saves memory as the adjoint does, and is exact.
            x, settled = checkpoint(step, x, use_reentrant=False) if field.job.adjoint else step(x)
            field.rows.stop(~settled, NOT_CONVERGED, start)
            states.append(x)
        path = torch.stack(states)
    field.screen(grid, path)
    return path
