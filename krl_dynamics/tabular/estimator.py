"""What `KRLRegressor` and `KRLClassifier` share: their options, the fit, and the reading of rows."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from krl_dynamics.base.errors import DataError, KRLError, check_choice
from krl_dynamics.base.parameter import Estimate
from krl_dynamics.base.threads import one_thread
from krl_dynamics.base.workers import checked_jobs
from krl_dynamics.residual.encoding import is_quantity
from krl_dynamics.residual.network import check_hidden
from krl_dynamics.tabular import setup
from krl_dynamics.tabular.cells import as_in_training, typed
from krl_dynamics.tabular.features import default_features, named_features
from krl_dynamics.tabular.hybrid import INTERRUPTED, Fitted, Hybrid, fit_hybrid
from krl_dynamics.tabular.knowledge import Formulas
from krl_dynamics.tabular.residual.learning import KINDS, Recipe
from krl_dynamics.tabular.residual.losses import Loss
from krl_dynamics.tabular.rows import Rows, as_frame, check_finite, has_names, need, row_weights, shuffled

Watch = Callable[[int, Callable[[Any], np.ndarray]], bool | None]
LIMITS = {"members": (1, 64), "bins": (0, 256), "epochs": (0, 10**6)}


class FitWarning(UserWarning):
    """A fit has ended in a way that the user should look at. The text is also in `notes_`."""


class KRLEstimator(BaseEstimator):
    """Knowledge plus a learned residual, for the rows of a table."""

    def __init__(
        self,
        knowledge: Any = None,
        parameters: Mapping[str, Any] | None = None,
        *,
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
        self.knowledge = knowledge
        self.parameters = parameters
        self.residual = residual
        self.features = features
        self.hidden = hidden
        self.members = members
        self.bins = bins
        self.shrink = shrink
        self.epochs = epochs
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_clone__(self) -> Self:
        # Knowledge that is a fitted estimator has to stay fitted, where `clone` would reset it.
        options = {
            name: clone(value, safe=False) for name, value in self.get_params(False).items() if name != "knowledge"
        }
        made = type(self)(copy.deepcopy(self.knowledge), **options)
        if hasattr(self, "_metadata_request"):
            made._metadata_request = copy.deepcopy(self._metadata_request)
        return made

    @one_thread()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, watch: Watch | None = None) -> Self:
        """Fit the parameters, then the residual. Ctrl-C ends the fit with the best model so far.

        Args:
            X: A DataFrame, a dict of columns, or a 2-D array, whose columns a formula calls x0, x1 and so on.
            y: The targets, in the order of the rows.
            sample_weight: Each row's relative weight, such as 1/σ². Only their ratios matter.
            watch: Called at each epoch of the network, from 0, with the epoch and a function that predicts with the
                network as it then is. It returns True to stop.
        """
        recipe, frame, named = self._recipe(), as_frame(X), has_names(X)
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        weights = row_weights(sample_weight, frame.index)
        self.__dict__.pop("fitted_", None)
        targets, loss = self._targets(y, frame.index, weights)
        parameters = setup.parameters(self.parameters, frame)
        self.name_columns(list(frame.columns) if named else setup.array_names(self.knowledge, parameters, frame), named)
        frame = frame.set_axis(self.columns_, axis=1)
        start = setup.physics(
            self.knowledge, parameters, frame, named, self._outputs(), getattr(self, "classes_", None)
        )
        offered = named_features(self.features, frame) if recipe.kind != "none" else []
        grouping, written = [p.per for p in parameters.values() if p.per], isinstance(start.knowledge, Formulas)
        named_columns = start.knowledge.columns if written else []
        frame = frame[list(dict.fromkeys([*offered, *start.columns, *grouping]))]
        frame = typed(frame, set(grouping) - set(start.knowledge.columns), named_columns, written)
        features, notes = offered, list[str]()
        if self.features is None and offered:
            features, notes = default_features(frame[offered], y, [*named_columns, *grouping])
        units, frame = frame.attrs["units"], frame[list(dict.fromkeys([*start.columns, *features, *grouping]))]
        frame.attrs = {}
        check_finite(frame)
        order, summed = shuffled(frame, targets, weights)
        rows = Rows.of(frame.iloc[order], targets[order], summed)
        if self.knowledge is None:
            start = setup.constant(loss.constant(rows.targets, rows.weights))

        def current(X: Any) -> pd.DataFrame:
            return as_in_training(self._frame(X), units, [n for n in frame.columns if is_quantity(frame[n])], written)

        def report(epoch: int, hybrid: Hybrid) -> bool | None:
            return watch(epoch, lambda X: self._predictions(np.add(*hybrid(current(X))))) if watch else None

        fitted = fit_hybrid(start, features, Rows.of(frame, targets, weights), rows, loss, recipe, watch and report)
        units = {name: units[name] for name in fitted.region.columns if name in units}
        self.fitted_ = replace(fitted, notes=[*notes, *fitted.notes], units=units)
        for note in setup.warnings(self.fitted_):
            warnings.warn(note, FitWarning, stacklevel=3)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    @property
    def parameters_(self) -> dict[str, Estimate]:
        """Each parameter's value, standard error and note."""
        return dict(self._fitted().estimates)

    @property
    def notes_(self) -> list[str]:
        """What the user should know about the fit."""
        return list(self._fitted().notes)

    @property
    def features_(self) -> list[str]:
        """The columns that the residual could see."""
        return list(self._fitted().hybrid.features)

    @property
    def residual_kept_(self) -> bool:
        """Whether anything is added to the knowledge."""
        return self._fitted().hybrid.correction.kept

    @property
    def interrupted_(self) -> bool:
        """Whether Ctrl-C cut the fit short."""
        return INTERRUPTED in self._fitted().notes

    def predict(self, X: Any) -> np.ndarray:
        """The hybrid's prediction for each row."""
        return self._predictions(self._scores(X))

    @one_thread()
    def predict_physics(self, X: Any) -> np.ndarray:
        """The calibrated knowledge's share of each prediction; for classes, of each logit."""
        physics = self._fitted().hybrid.physics
        return self._shaped(physics(self._frame(X, physics.columns)))

    @one_thread()
    def predict_residual(self, X: Any) -> np.ndarray:
        """The rest: what is added to `predict_physics`."""
        return self._shaped(self._fitted().hybrid(self._frame(X))[1])

    @one_thread()
    def outside(self, X: Any) -> np.ndarray:
        """Whether each row lies away from the training data, where the residual is bounded but untested."""
        return self._fitted().region.outside(self._frame(X))

    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self.fitted_

    @one_thread()
    def _scores(self, X: Any) -> np.ndarray:
        return np.add(*self._fitted().hybrid(self._frame(X)))

    def name_columns(self, columns: list[str], named: bool) -> None:
        """Record the training columns, and whether the user named them."""
        self.columns_, self.n_features_in_ = columns, len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(columns, dtype=object)

    def _frame(self, X: Any, needed: Sequence[str] | None = None) -> pd.DataFrame:
        """New rows. Named columns are found by name, in any order and among others."""
        frame = as_frame(X)
        if not has_names(X) or not (hasattr(self, "feature_names_in_") or set(self.columns_) <= set(frame.columns)):
            if frame.shape[1] != self.n_features_in_:
                raise DataError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                    "features as input. Give the columns that it was fitted on."
                )
            frame = frame.set_axis(self.columns_, axis=1)
        if "fitted_" in vars(self):
            fitted = self.fitted_
            needed = fitted.region.columns if needed is None else needed
            need(frame, needed, "The model")
            written = isinstance(fitted.hybrid.physics.knowledge, Formulas)
            frame = as_in_training(frame, fitted.units, [name for name in fitted.quantities if name in needed], written)
            check_finite(frame[list(needed)])
        return frame

    def _recipe(self) -> Recipe:
        check_choice("residual", self.residual, KINDS)
        for name, (low, high) in LIMITS.items():
            if not isinstance(value := getattr(self, name), Integral) or not low <= int(value) <= high:
                raise KRLError(f"{name} must be a whole number from {low} to {high:,}, and is {value!r}.")
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = np.random.default_rng(seed).integers(2**32)
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise KRLError(
                f"random_state must be a whole number from 0 up, a NumPy generator or None, and is {seed!r}."
            )
        sizes = (int(self.members), int(self.bins), bool(self.shrink), int(self.epochs), int(seed))
        return Recipe(self.residual, check_hidden(self.hidden), *sizes, checked_jobs(self.n_jobs))

    def _targets(self, y: Any, index: pd.Index, weights: np.ndarray) -> tuple[np.ndarray, Loss]:
        """`y` checked, shape (rows, outputs), with its loss."""
        raise NotImplementedError

    def _outputs(self) -> list[Any]:
        """The name of each output, as a dict of formulas gives it."""
        raise NotImplementedError

    def _shaped(self, scores: np.ndarray) -> np.ndarray:
        """Scores without the axis of outputs, where the user expects none."""
        raise NotImplementedError

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return self._shaped(scores)
