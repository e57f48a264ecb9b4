"""The one gradient training loop: any module under any loss, stopped early on held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from krl_dynamics.base.errors import check_choice
from krl_dynamics.base.threads import threads_for
from krl_dynamics.residual.adam import Adam, Loss, Workers, adam_epochs, gradient, minibatches, shared_epochs, trained
from krl_dynamics.residual.quasi_newton import lbfgs_steps

OPTIMIZERS = ("adam", "lbfgs")


@dataclass(frozen=True, eq=False)
class Training:
    """How a training went. Epoch 0 is the untrained start; an ensemble adds a last axis of members."""

    losses: np.ndarray  # (epochs + 1,) on the held-out rows, or on the training rows when none were held out
    best_epoch: np.ndarray  # () the epoch whose weights the module now has
    interrupted: bool  # Ctrl-C ended it.


def train(
    module: nn.Module,
    loss: Loss,
    rows: np.ndarray,
    held_out: np.ndarray | None = None,
    *,
    optimizer: str = "adam",
    epochs: int = 500,
    patience: int = 30,
    tolerance: float = 1e-4,
    batch_size: int = 128,
    batches_per_epoch: int | None = None,
    learning_rate: float = 3e-3,
    weight_decay: float = 0.0,
    seed: int = 0,
    watch: Callable[[int, np.ndarray], bool | None] | None = None,
    workers: Workers | None = None,
) -> Training:
    """Lower `loss` on `rows`, and leave `module` with the weights that did best on `held_out`, the start included.

    Ctrl-C ends the training with the best weights so far. Torch's global random state is left as it was.

    Args:
        loss: The mean loss of the rows whose indices it is given. `module.training` is False while it is asked for
            a score, so that a penalty can be left out.
        rows: Indices, shape (count,). For an ensemble (members, count): `loss` then gives one value for each member,
            every weight has the members on its first axis, and each member keeps its own best epoch.
        held_out: Indices shaped like `rows`. None scores on `rows`.
        optimizer: "adam" takes shuffled minibatches. An epoch of "lbfgs" is one step on all rows.
        patience: Stop after this many epochs in which no score has fallen by the share `tolerance`.
        batches_per_epoch: Score after this many minibatches, if that is sooner than after a pass through the rows.
        weight_decay: Adam's decoupled decay.
        watch: Called with the epoch and its score, from epoch 0 on; it returns True to stop.
        workers: Share an ensemble's Adam steps among joblib's workers. Scoring and stopping stay in this process.
    """
    check_choice("optimizer", optimizer, OPTIMIZERS)
    indices = torch.as_tensor(rows)
    scored = indices if held_out is None else torch.as_tensor(held_out)

    steps: Iterator[float | None]
    if optimizer == "lbfgs":
        weights = trained(module)
        steps = lbfgs_steps(weights, lambda: gradient(module, weights, loss, indices))
    else:
        adam = Adam.start(module, learning_rate, weight_decay)
        batches = minibatches(indices, batch_size, batches_per_epoch, seed)
        if workers is not None and workers.n_jobs not in (None, 1):
            steps = shared_epochs(module, workers, adam, batches, ahead=-(-min(patience, epochs) // 2))
        else:
            steps = adam_epochs(module, loss, adam, batches)

    best, losses, interrupted = _Best(module, tuple(indices.shape[:-1])), [], False
    step_rows = indices.shape[-1] if optimizer == "lbfgs" else min(indices.shape[-1], batch_size)
    work = step_rows * sum(weight.numel() for weight in module.parameters())
    with torch.random.fork_rng(devices=[]), torch.no_grad(), threads_for(work):
        torch.default_generator.manual_seed(seed)  # For modules that draw random numbers, such as dropout.
        try:
            mark, waited, known = np.array(np.inf), 0, None
            for epoch in range(epochs + 1):
                module.eval()
                reuse = known is not None and held_out is None and indices.ndim == 1
                score = np.array(known if reuse else loss(scored).numpy())
                losses.append(score)
                best.offer(score, epoch)
                gained = score + tolerance * np.abs(score) < mark
                mark, waited = np.where(gained, score, mark), 0 if gained.any() else waited + 1
                if (watch is not None and watch(epoch, score)) or waited >= patience or epoch == epochs:
                    break
                known = next(steps)
        except StopIteration:
            pass  # L-BFGS has converged.
        except KeyboardInterrupt:
            interrupted = True
    module.load_state_dict(best.state)
    module.eval()
    return Training(np.array(losses), best.epoch, interrupted)


class _Best:
    """The weights with the lowest score so far, member by member."""

    def __init__(self, module: nn.Module, members: tuple[int, ...]) -> None:
        self.module = module
        self.state = {name: value.clone() for name, value in module.state_dict().items()}
        self.score, self.epoch = np.full(members, np.inf), np.zeros(members, dtype=int)

    def offer(self, score: np.ndarray, epoch: int) -> None:
        better = score < self.score
        if better.all():
            self.state = {name: value.clone() for name, value in self.module.state_dict().items()}
        elif better.any():
            chosen = torch.as_tensor(better)
            # One assignment, so that Ctrl-C cannot leave a member with the layers of two epochs.
            self.state = self.state | {
                name: torch.where(chosen.reshape(-1, *[1] * (value.ndim - 1)), value, self.state[name])
                for name, value in self.module.named_parameters()
            }
        self.score, self.epoch = np.where(better, score, self.score), np.where(better, epoch, self.epoch)
