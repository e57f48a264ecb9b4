"""One training and test split of one problem, in the form that every compared method takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit
from torch import Tensor

from krl_dynamics import Encoder


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows, their targets of shape (rows, outputs), and the domain model."""

    task: Literal["regression", "classification", "retrieval"]
    x: pd.DataFrame
    y: np.ndarray
    x_test: pd.DataFrame
    y_test: np.ndarray
    features: Sequence[str]  # The columns that the learners see.
    inputs: Sequence[str]  # The measured columns that the domain model reads.
    domain: Callable[[pd.DataFrame], np.ndarray]  # ρ(x); a logit in classification.
    defaults: Callable[[int], np.ndarray]  # From a seed to the test predictions of this package's default estimator.
    # Given rows, ρ as a differentiable function of some rows' positions and new `inputs` (..., inputs) for them.
    differentiable: Callable[[pd.DataFrame], Callable[[Tensor, Tensor], Tensor]] | None = None

    def expected(self, scores: np.ndarray) -> np.ndarray:
        """Scores in the targets' terms: a logit becomes a probability."""
        return expit(scores) if self.task == "classification" else scores

    def score(self, predicted: np.ndarray) -> float:
        """The RMSE, the accuracy, or the mean F1 of the sets of edges, on the test rows."""
        predicted = np.reshape(predicted, self.y_test.shape)
        if self.task == "regression":
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        chosen, true = predicted > 0.5, self.y_test > 0.5
        if self.task == "classification":
            return float(np.mean(chosen == true))
        return float(np.mean(2 * (chosen & true).sum(axis=1) / (chosen.sum(axis=1) + true.sum(axis=1))))


class Trial:
    """What all methods share under one seed: the scaling, the held-out fifth, and rows made up for LfD.

    Its arrays hold the training rows, then the test rows, then the made-up rows. Only the first have targets `y`.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed = problem, seed
        generator, count = np.random.default_rng(seed), len(problem.x)
        self.held_out, self.train = np.split(generator.permutation(count), [count // 5])
        self.test = count + np.arange(len(problem.x_test))
        self.made_up = count + len(self.test)  # Added to a training row's position, it gives that of a made-up row.
        shuffled = {name: problem.x[name].array[generator.permutation(count)] for name in problem.inputs}
        self.rows = pd.concat([problem.x, problem.x_test, problem.x.assign(**shuffled)], ignore_index=True)
        self.features = Encoder.fit(problem.x[list(problem.features)], bins=0)(self.rows)
        self.centre, self.scale = 0.0, 1.0
        if problem.task == "regression":
            # One scale for all outputs, so that the training loss is the score squared.
            self.centre, self.scale = problem.y.mean(axis=0), np.sqrt(problem.y.var(axis=0).mean())
        self.y = (problem.y - self.centre) / self.scale
        self.domain = (problem.domain(self.rows) - self.centre) / self.scale

    @property
    def judged(self) -> np.ndarray:
        """The rows for which a method must predict: the held-out ones, then the test ones."""
        return np.concatenate([self.held_out, self.test])

    def choose(self, candidates: np.ndarray) -> np.ndarray:
        """The test predictions of the setting that does best on the held-out rows, in the targets' units.

        Args:
            candidates: Scaled predictions, shape (settings, judged, outputs).
        """
        held_out, test = np.split(candidates, [len(self.held_out)], axis=1)
        errors = np.mean((held_out - self.y[self.held_out]) ** 2, axis=(1, 2))
        return self.centre + self.scale * test[np.nanargmin(errors)]
