"""The scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from krl_dynamics.base.errors import DataError, check_choice, listing
from krl_dynamics.tabular.estimator import KRLEstimator
from krl_dynamics.tabular.residual.losses import Exponential, Logistic, Loss, probabilities
from krl_dynamics.tabular.rows import refuse_rows

LOSSES = {"logistic": Logistic, "exponential": Exponential}
MAX_CLASSES = 200


class KRLClassifier(ClassifierMixin, KRLEstimator):
    """A formula for the logit, plus a learned residual. The other arguments are those of `KRLRegressor`.

    Args:
        knowledge: For two classes, the logit of the second of `classes_`. For more, a list with a logit for each
            class, or a dict by class, in which a class left out has the logit 0. A callable or a module gives logits
            too, and a fitted classifier gives its own.
        loss: "logistic", or AdaBoost's "exponential".
    """

    def __init__(
        self,
        knowledge: Any = None,
        parameters: Mapping[str, Any] | None = None,
        *,
        loss: str = "logistic",
        residual: str = "auto",
        features: Sequence[str] | None = None,
        hidden: Sequence[int] = (32, 32),
        members: int = 5,
        bins: int = 16,
        shrink: bool = True,
        epochs: int = 300,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            knowledge, parameters, residual=residual, features=features, hidden=hidden, members=members, bins=bins,
            shrink=shrink, epochs=epochs, random_state=random_state, n_jobs=n_jobs,
        )  # fmt: skip
        self.loss = loss

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits: shape (rows,) for the second of two classes, and (rows, classes) for more."""
        return self._shaped(self._scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The chance of each of `classes_`, shape (rows, classes)."""
        return probabilities(every_class(self._scores(X)))

    def _targets(self, y: Any, index: pd.Index, weights: np.ndarray) -> tuple[np.ndarray, Loss]:
        check_choice("loss", self.loss, LOSSES)
        try:
            given = column_or_1d(y, warn=True)
        except ValueError as error:
            raise DataError(f"y must hold one class for each row. {error}") from None
        if len(given) != len(index):
            raise DataError(f"y has {len(given)} rows, and X has {len(index)}. Give each row a class.")
        counted = weights > 0
        refuse_rows(pd.isna(given) & counted, index, "The target y is empty or NaN", "Fill in or remove those rows.")
        try:
            with np.errstate(invalid="ignore"):
                check_classification_targets(given[counted])
        except (TypeError, ValueError) as error:
            raise DataError(f"{str(error).rstrip('.')}. For a quantity, use KRLRegressor.") from None
        self.classes_, codes = np.unique(given[counted], return_inverse=True)
        if len(self.classes_) == 1:
            raise DataError(
                f"The target has only one class, {self.classes_.tolist()[0]!r}, in all {counted.sum():,} rows that "
                f"count ({listing(index[counted], 3)}). Add rows of another class."
            )
        if len(self.classes_) > MAX_CLASSES:
            raise DataError(f"The target has {len(self.classes_):,} classes; the limit is {MAX_CLASSES}. Merge some.")
        targets = np.zeros((len(index), len(self.classes_)))
        targets[np.flatnonzero(counted), codes] = 1
        return targets[:, -len(self._outputs()) :], LOSSES[self.loss]()

    def _outputs(self) -> list[Any]:
        return list(self.classes_[1:] if len(self.classes_) == 2 else self.classes_)

    def _shaped(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[every_class(scores).argmax(axis=1)]


def every_class(scores: np.ndarray) -> np.ndarray:
    """A logit for each class, where two classes have only that of the second."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores
