"""The symplectic steps on torch tensors, which torchdiffeq lacks."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.simulation import methods
from krl_dynamics.simulation.job import Job

_LEAST_ITERATIONS = 12  # Near an equilibrium the state settles at once, but its derivative needs the iterations.


def symplectic_step(
    job: Job, rate: Callable[[Tensor, Tensor], Tensor], t: float, h: float, x: Tensor
) -> tuple[Tensor, np.ndarray]:
    """One step of `rate(t, x)`, and whether its iteration settled for each row."""
    rule, implicit = methods.FIXED[job.method], job.implicit
    momenta = (torch.arange(x.shape[-1], device=x.device) >= job.coordinates).to(x.dtype)
    guess = [torch.zeros_like(x)] * rule.guesses
    changes, settled = [np.full(len(x), np.inf)] * 2, np.full(len(x), not implicit)
    for iteration in range(methods.MAX_ITERATIONS):
        after, better = rule.step(lambda share, state: rate(x.new_tensor(t + share * h), state), x, h, guess, momenta)
        if not implicit:
            break
        with torch.no_grad():
            scale = torch.maximum(x.abs(), after.abs())
            scale = scale + methods.SCALE_FLOOR * scale.amax(-1, keepdim=True) + 1e-300
            change = (abs(h) * (torch.stack(better) - torch.stack(guess)).abs() / scale).amax(dim=(0, 2)).cpu().numpy()
        settled |= (change < methods.SETTLED) | ((change < methods.STALLED) & (change >= changes[-2]))
        guess, changes = better, [changes[-1], change]
        if (settled | np.isnan(change)).all() and (not job.tracking or iteration >= _LEAST_ITERATIONS):
            break
    return after, settled
