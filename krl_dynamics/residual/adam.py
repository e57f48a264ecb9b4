"""Epochs of Adam, in this process or with an ensemble's members shared among joblib's workers."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from krl_dynamics.base.threads import one_thread
from krl_dynamics.base.workers import each

Loss = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Workers:
    """How to train an ensemble's members apart."""

    n_jobs: int | None  # With None or 1 they stay together, as one batch.
    loss_for: Callable[[nn.Module], Loss]  # The loss of a copy of the ensemble that has only one of the members.


@dataclass(frozen=True, eq=False)
class Adam:
    """The optimiser's settings, and its state for each trained weight."""

    rate: float
    decay: float
    means: list[Tensor]
    squares: list[Tensor]
    counts: list[Tensor]

    @classmethod
    def start(cls, module: nn.Module, rate: float, decay: float) -> "Adam":
        means, squares = ([torch.zeros_like(weight) for weight in trained(module)] for _ in range(2))
        return cls(rate, decay, means, squares, [torch.zeros((), dtype=torch.float32) for _ in means])

    def step(self, weights: list[Tensor], slopes: list[Tensor]) -> None:
        # The functional form, because the first optimiser object of a process spends seconds importing the compiler.
        adamw(
            weights, [slope.contiguous() for slope in slopes], self.means, self.squares, [], self.counts, fused=True,
            amsgrad=False, maximize=False, beta1=0.9, beta2=0.99, lr=self.rate, weight_decay=self.decay, eps=1e-8,
        )  # fmt: skip


def trained(module: nn.Module) -> list[Tensor]:
    """The weights that training moves."""
    return [weight for weight in module.parameters() if weight.requires_grad]


def gradient(module: nn.Module, weights: list[Tensor], loss: Loss, batch: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The training loss of some rows, summed over any members, and its slopes."""
    module.train()
    with torch.enable_grad():
        total = loss(batch).sum()
        return total.detach(), list(torch.autograd.grad(total, weights, materialize_grads=True))


def minibatches(indices: Tensor, size: int, per_epoch: int | None, seed: int) -> Iterator[list[Tensor]]:
    """Each epoch's batches of row indices: one pass through the rows, or `per_epoch` if that is fewer."""
    generator, rows = np.random.default_rng(seed), indices.shape[-1]
    per_pass = -(-rows // size)
    passes = (indices[..., torch.as_tensor(generator.permutation(rows))] for _ in count())
    batches = (batch for shuffled in passes for batch in shuffled.tensor_split(per_pass, dim=-1))
    while True:
        yield list(islice(batches, min(per_pass, per_epoch or per_pass)))


def adam_epochs(module: nn.Module, loss: Loss, adam: Adam, epochs: Iterator[list[Tensor]]) -> Iterator[None]:
    """Move the module's weights on by an epoch at each `next`."""
    weights = trained(module)
    for batches in epochs:
        for batch in batches:
            adam.step(weights, gradient(module, weights, loss, batch)[1])
        yield None


def shared_epochs(
    module: nn.Module, workers: Workers, adam: Adam, epochs: Iterator[list[Tensor]], ahead: int
) -> Iterator[None]:
    """As `adam_epochs`. Workers run `ahead` epochs at a time, and the module then takes each one's weights in turn.

    A job is one member however many workers there are, since the rounding of a batch depends on its size.
    """
    weights = trained(module)
    parts = [slice(member, member + 1) for member in range(len(weights[0]))]
    states = [
        replace(adam, means=[m[part].clone() for m in adam.means], squares=[s[part].clone() for s in adam.squares])
        for part in parts
    ]
    while True:
        planned = list(islice(epochs, ahead))
        jobs = [(module, workers.loss_for, state, planned, part) for state, part in zip(states, parts, strict=True)]
        results = each(_train_member, jobs, workers.n_jobs)
        states = [state for state, _ in results]
        for epoch in range(ahead):
            for i, weight in enumerate(weights):
                weight.copy_(torch.cat([history[epoch][i] for _, history in results]))
            yield None


@torch.no_grad()
@one_thread()
def _train_member(
    module: nn.Module, loss_for: Callable[[nn.Module], Loss], adam: Adam, epochs: list[list[Tensor]], part: slice
) -> tuple[Adam, list[list[Tensor]]]:
    """A member's optimiser after some epochs, and its weights after each. The arguments stay as they are."""
    module, adam = copy.deepcopy((module, adam))
    for weight in module.parameters():
        weight.data = weight.data[part].clone()
    own = ([batch[part] for batch in batches] for batches in epochs)
    steps = adam_epochs(module, loss_for(module), adam, own)
    return adam, [[weight.detach().clone() for weight in trained(module)] for _ in steps]
