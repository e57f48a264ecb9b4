"""`adjoint=True` on the torch engine: keep only the states between stretches, and integrate each again going back.

Integrating the state backwards, as the continuous adjoint does, is unstable wherever there is damping.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.errors import KRLError
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.job import Job, Outcome

STEPS = 128  # In a stretch.


def integrate(job: Job, engine: Callable[[Job], Outcome]) -> Outcome:
    """Run a job with `engine`, a stretch at a time."""
    job = job.but(adjoint=False)
    trained = [weight for weight in job.weights.parameters() if weight.requires_grad]
    time, detail = np.zeros((2, len(job.x0)))
    outcome: Outcome = Outcome(job.x0, np.zeros(len(job.x0), int), time, detail)
    x, path, begin, length, taken = job.x0, [job.x0[:, None]], 0.0, job.t[-1] / 16, 0
    while begin < job.t[-1]:
        if job.method in methods.ADAPTIVE:
            end = begin + length if begin + 1.1 * length < job.t[-1] else job.t[-1]
        else:
            taken += STEPS
            end = float(np.interp(taken, np.r_[0, job.counts.cumsum()], job.t))
        part, results = job.between(begin, end, x), list[Outcome]()
        states = _Stretch.apply(part, engine, results, x, part.inputs, part.theta, *trained)
        (found,) = results
        failed = outcome.ok & ~found.ok
        outcome.status[failed], outcome.time[failed] = found.status[failed], begin + found.time[failed]
        assert found.detail is not None and found.steps is not None
        detail[failed] = found.detail[failed]
        path.append(states[:, 1 : 1 + np.count_nonzero((job.t > begin) & (job.t <= end))])
        x, begin, length = states[:, -1], end, length * min(4, STEPS / max(np.max(found.steps), 1))
    outcome.x = torch.cat(path, 1)
    return outcome


class _Stretch(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, job: Job, engine: Callable[[Job], Outcome], results: list[Outcome], *tensors: Tensor
    ) -> Tensor:
        context.job, context.engine = job, engine
        context.save_for_backward(*tensors)
        results.append(engine(job.but(tracking=False)))
        return results[0].x.clone()

    @staticmethod
    def backward(context: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise KRLError("adjoint=True gives no second derivative on the torch engine. Leave it out.")
        given = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in context.saved_tensors[:3]]
        tensors = [*given, *context.saved_tensors[3:]]
        with torch.enable_grad():
            x = context.engine(context.job.but(x0=given[0], inputs=given[1], theta=given[2])).x
        wanted = [tensor for tensor in tensors if tensor.requires_grad]
        found = iter(
            torch.autograd.grad(x, wanted, seeds[0], allow_unused=True) if x.requires_grad else [None] * len(wanted)
        )
        return None, None, None, *(next(found) if tensor.requires_grad else None for tensor in tensors)
