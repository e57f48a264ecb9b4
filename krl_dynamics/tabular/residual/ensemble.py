"""Networks for the rows of a table, trained side by side, each stopped early and judged on its own share of them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.residual.adam import Workers
from krl_dynamics.residual.encoding import Encoder
from krl_dynamics.residual.folds import split
from krl_dynamics.residual.network import Network
from krl_dynamics.residual.training import train
from krl_dynamics.tabular.residual.losses import Loss

SAMPLE = 20_000  # Of a longer table, this many rows are judged.
_KEPT_INPUTS = 5e7  # More numbers than this are expanded batch by batch.
_BIN_GAIN = 0.4  # Quieter bins make a network try smooth explanations first.


@dataclass(frozen=True)
class Recipe:
    """How to learn a residual; `KRLRegressor` explains each field."""

    kind: str = "auto"
    hidden: Sequence[int] = (32, 32)
    members: int = 5
    bins: int = 16
    shrink: bool = True
    epochs: int = 300
    seed: int = 0
    n_jobs: int | None = None


@dataclass(frozen=True, eq=False)
class _Table:
    """The rows that the networks learn from."""

    encoder: Encoder
    gain: np.ndarray
    cells: np.ndarray
    scores: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    loss: Loss
    kept: np.ndarray | None = None  # Every row's inputs.

    def inputs(self, rows: np.ndarray) -> Tensor:
        if self.kept is not None:
            return torch.from_numpy(self.kept[rows])
        return torch.from_numpy((self.encoder.expand(self.cells[rows]) * self.gain).astype(np.float32))

    def loss_for(self, network: nn.Module) -> Callable[[Tensor], Tensor]:
        loss, targets, weights = self.loss, self.targets, self.weights

        def objective(indices: Tensor) -> Tensor:
            rows = indices.numpy()
            added = network(self.inputs(rows))
            total = self.scores[rows] + loss.scale * added.detach().numpy()
            if not network.training:
                return torch.from_numpy((weights[rows] * loss.value(total, targets[rows])).mean(axis=-1))
            # Only the gradient of this is used, and it is that of the loss.
            slope = loss.scale * loss.slope(total, targets[rows]) * weights[rows, None] / rows.shape[-1]
            return (added * torch.from_numpy(slope).float()).sum(dim=(-2, -1))

        return objective


def fit_ensemble(
    encoder: Encoder,
    cells: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    loss: Loss,
    recipe: Recipe,
    rival: float = np.inf,
    watch: Callable[[int, Network], bool | None] | None = None,
) -> tuple[Network, np.ndarray, bool]:
    """Learn what to add to `scores`, for rows in random order. `rival` is the held-out loss of another learner.

    Returns the ensemble; for each of the first rows the output of the member that never trained on it, or NaN;
    and whether Ctrl-C ended the training.
    """
    folds = split(len(cells), recipe.members, recipe.seed)
    # Single precision halves the time, and is ample for noisy steps on inputs and outputs of unit size.
    network = Network(encoder.width, targets.shape[1], recipe.hidden, recipe.seed, recipe.members).float()
    gain = np.where(encoder.kinds == "bin", _BIN_GAIN, 1.0)

    table = _Table(encoder, gain, cells, scores, targets, weights, loss)
    if len(cells) * encoder.width <= _KEPT_INPUTS:
        table = replace(table, kept=table.inputs(np.arange(len(cells))).numpy())

    def finished() -> Network:
        made = copy.deepcopy(network).double().requires_grad_(False)
        made.output_scale.copy_(torch.tensor(loss.scale))
        made.input_scale.copy_(torch.tensor(gain))
        return made

    best: list[np.ndarray] = []

    def check(epoch: int, score: np.ndarray) -> bool:
        best.append(np.minimum(score, best[-1]) if best else score)
        # Stop networks that would still be far behind their rival after thrice the gain of the last 15 epochs.
        now, before = best[-1].mean(), best[max(epoch - 15, 0)].mean()
        hopeless = epoch >= 20 and now**4 > 1.3 * rival * before**3
        return bool(watch and watch(epoch, finished())) or hopeless

    ended = train(
        network,
        table.loss_for(network),
        folds.rows,
        folds.held_out[:, : SAMPLE // 5],
        epochs=recipe.epochs,
        patience=20,
        tolerance=5e-3,
        learning_rate=1e-2,
        weight_decay=0.1,
        batch_size=int(np.clip(len(cells) // 8, 64, 256)),
        batches_per_epoch=100,
        seed=recipe.seed,
        watch=check,
        workers=Workers(recipe.n_jobs, table.loss_for),
    )
    judge = folds.judge[:SAMPLE]
    with torch.no_grad():
        unseen = loss.scale * network(table.inputs(np.arange(len(judge)))).numpy()[judge, np.arange(len(judge))]
    return finished(), np.where(judge[:, None] >= 0, unseen, np.nan), ended.interrupted
