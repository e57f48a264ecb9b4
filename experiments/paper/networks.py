"""The paper's neural methods. They differ only in `forward` and `extra`. Each trains three settings as one batch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from experiments.paper.problem import Trial
from krl_dynamics import Network, train

HIDDEN = (32, 32, 32)
EPOCHS, PATIENCE = 300, 30  # An epoch here is four steps: one pass through a table of up to 512 rows.
PENALTIES = (0.0, 1e-5, 1e-3)  # On the sum of the squared weights.
SHARES = (0.1, 0.3, 1.0)  # Of the domain model in the loss; LfD and D-Cons tune this in place of the penalty.


def train_alike(
    module: nn.Module, loss: Callable, rows: np.ndarray, held_out: np.ndarray, seed: int, epochs: int
) -> None:
    """Train under the one optimiser and stopping rule that all compared networks share."""
    train(
        module, loss, rows, held_out, seed=seed, epochs=epochs, patience=PATIENCE, tolerance=3e-3,
        learning_rate=5e-3, batch_size=min(-(-rows.shape[-1] // 4), 128), batches_per_epoch=4,
    )  # fmt: skip


class Plain(nn.Module):
    """NN: the network alone."""

    def __init__(self, trial: Trial, inputs: int | None = None, outputs: int | None = None) -> None:
        super().__init__()
        self.trial = trial
        # Single precision halves the time of the table's hundreds of trainings, and is far finer than their errors.
        self.features, self.domain, self.y = (torch.tensor(a).float() for a in (trial.features, trial.domain, trial.y))
        sizes = inputs or self.features.shape[1], outputs or self.y.shape[1]
        self.network = Network(*sizes, HIDDEN, trial.seed, members=len(PENALTIES)).float()

    def forward(self, rows: Tensor) -> Tensor:
        """Scaled scores, shape (settings, rows, outputs), for row positions of shape (settings, rows)."""
        return self.network(self.features[rows])

    def extra(self, rows: Tensor, scores: Tensor) -> Tensor:
        """What is added to each setting's training loss."""
        return scores.new_tensor(PENALTIES) * sum(matrix.square().sum((1, 2)) for matrix in self.network.matrices)

    def misfit(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Each setting's mean loss: logistic in classification, and otherwise squared."""
        if self.trial.problem.task == "classification":
            return nn.functional.binary_cross_entropy_with_logits(scores, targets, reduction="none").mean((1, 2))
        return (scores - targets).square().mean((1, 2))

    def candidates(self, epochs: int = EPOCHS) -> np.ndarray:
        """Train, and predict as `Trial.choose` asks."""

        def loss(rows: Tensor) -> Tensor:
            scores = self(rows)
            return self.misfit(scores, self.y[rows]) + (self.extra(rows, scores) if self.training else 0)

        trial = self.trial
        rows, held_out, judged = (
            np.tile(part, (len(PENALTIES), 1)) for part in (trial.train, trial.held_out, trial.judged)
        )
        train_alike(self, loss, rows, held_out, trial.seed, epochs)
        with torch.no_grad():
            return trial.problem.expected(self(torch.tensor(judged)).numpy())


class Skipping(Plain):
    """ResNet: the second and third layers are added to their inputs."""

    def forward(self, rows: Tensor) -> Tensor:
        def layer(index: int, value: Tensor) -> Tensor:
            return value @ self.network.matrices[index].mT + self.network.biases[index][:, None]

        value = torch.tanh(layer(0, self.features[rows]))
        for index in range(1, len(HIDDEN)):
            value = value + torch.tanh(layer(index, value))
        return layer(len(HIDDEN), value)


class Demonstrated(Plain):
    """LfD: it also trains on as many made-up rows, which the domain model labels."""

    def extra(self, rows: Tensor, scores: Tensor) -> Tensor:
        made_up = rows + self.trial.made_up
        labels = torch.as_tensor(self.trial.problem.expected(self.domain[made_up].numpy()))
        return scores.new_tensor(SHARES) * self.misfit(self(made_up), labels)


class Constrained(Plain):
    """D-Cons: straying from the domain model is penalised."""

    def extra(self, rows: Tensor, scores: Tensor) -> Tensor:
        return scores.new_tensor(SHARES) * (scores - self.domain[rows]).square().mean((1, 2))


class NetworkFirst(Plain):
    """N+D: the network gives the domain model its inputs."""

    def __init__(self, trial: Trial) -> None:
        problem = trial.problem
        super().__init__(trial, outputs=len(problem.inputs))
        measured = torch.tensor(problem.x[list(problem.inputs)].to_numpy(float))
        self.typical, self.formula = measured.mean(0), problem.differentiable(trial.rows)
        self.network.output_scale.copy_(measured.std(0))

    def forward(self, rows: Tensor) -> Tensor:
        scores = self.formula(rows, self.typical + self.network(self.features[rows]))
        return ((scores - torch.as_tensor(self.trial.centre)) / self.trial.scale).float()


class DomainFirst(Plain):
    """D+N: the network sees the domain model's output, and nothing else."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial, inputs=trial.domain.shape[1])
        if trial.problem.task != "retrieval":  # There the outputs are flags, as the other networks' inputs are.
            self.network.scale_to(trial.domain[trial.train], 1.0)

    def forward(self, rows: Tensor) -> Tensor:
        return self.network(self.domain[rows])


class Residual(Plain):
    """KRL, by the paper's equation 4: w·(ρ(x) + M·G(x)) for each output, from w = 1 and M = 0."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.w = nn.Parameter(self.y.new_ones(len(PENALTIES), 1, self.y.shape[1]))

    def forward(self, rows: Tensor) -> Tensor:
        return self.w * self.network(self.features[rows], self.domain[rows])
