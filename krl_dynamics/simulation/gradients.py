"""The compiled engine as an autograd function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Weight
from krl_dynamics.dynamics.tensors import as_array, named_tensors, standing_in
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.compiled.engine import WIDE_ROWS
from krl_dynamics.simulation.compiled.machine import host
from krl_dynamics.simulation.job import Job, Outcome
from krl_dynamics.simulation.stepping.pullback import pull_back
from krl_dynamics.simulation.stepping.runner import Batch
from krl_dynamics.simulation.stepping.workspace import EVERYTHING
from krl_dynamics.simulation.switches import Hybrid

Engine = Callable[[Job], Outcome]


def integrate(job: Job, hybrid: Hybrid, on_torch: Engine) -> Outcome:
    """Run a job so that its path has a gradient. A second derivative runs it again `on_torch`."""
    job = job.in_torch()
    trained = {name: tensor for name, tensor in named_tensors(job.weights) if tensor.requires_grad}
    together = job.method in methods.FIXED and not hybrid.jumps and len(job.x0) >= WIDE_ROWS
    for lanes in (host().shape(wide=True).lanes, 1) if together else (1,):
        batch = Batch(job, hybrid, EVERYTHING, job.inputs.requires_grad, lanes)
        outcome: Outcome = batch.run()
        if lanes == 1 or outcome.ok.all():  # A row that fails takes its neighbours with it.
            break
    tensors = job.x0, job.inputs, job.theta, *trained.values()
    outcome.x = _Path.apply(_Made(batch, outcome.x, on_torch, list(trained)), *tensors)
    return outcome


class _Made(NamedTuple):
    batch: Batch
    paths: np.ndarray
    on_torch: Engine
    names: list[str]  # Of the weights that are trained.


class _Path(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, made: _Made, *tensors: Tensor) -> Tensor:
        context.made = made
        context.save_for_backward(*tensors)
        return torch.from_numpy(made.paths)

    @staticmethod
    def backward(context: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        tensors, (batch, _, on_torch, names) = context.saved_tensors, context.made
        if torch.is_grad_enabled():
            return None, *_differentiable(batch.job, on_torch, names, tensors, seeds[0])
        if torch._C._functorch.is_legacy_batchedtensor(seeds[0]):
            raise KRLError(
                "A rollout's gradient takes one direction at a time. Leave out vectorize and is_grads_batched, or use "
                "krl.transition_matrix."
            )
        weights = [Weight(name, tuple(tensor.shape)) for name, tensor in zip(names, tensors[3:], strict=True)]
        found = pull_back(batch, as_array(seeds[0]), weights)
        return None, *map(torch.from_numpy, [*found[:3], *found.weights])


def _differentiable(
    job: Job, on_torch: Engine, names: list[str], tensors: Sequence[Tensor], seed: Tensor
) -> list[Tensor | None]:
    """The gradient, with a graph of its own. Views keep it from counting what one argument owes to another."""
    views = x0, inputs, theta, *trained = [tensor.view_as(tensor) for tensor in tensors]
    weights = standing_in(dict(named_tensors(job.weights)) | dict(zip(names, trained, strict=True)))
    method = "dopri5" if job.method == "radau" or job.switching else job.method
    x = on_torch(
        job.but(x0=x0, inputs=inputs, theta=theta, weights=weights, method=method, engine="torch", adjoint=False)
    ).x
    wanted = [view for view in views if view.requires_grad]
    found = iter(torch.autograd.grad(x, wanted, seed, create_graph=True, allow_unused=True))
    return [next(found) if view.requires_grad else None for view in views]
