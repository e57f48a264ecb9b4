"""Finding the few terms that a table's formula lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import DataError, KRLError
from krl_dynamics.base.parameter import Parameter
from krl_dynamics.base.terms import Term, added
from krl_dynamics.residual.subsets import Survey
from krl_dynamics.tabular.calibration import Misfit
from krl_dynamics.tabular.cells import in_units, typed
from krl_dynamics.tabular.classifier import KRLClassifier
from krl_dynamics.tabular.estimator import KRLEstimator
from krl_dynamics.tabular.features import default_features
from krl_dynamics.tabular.knowledge import Formulas
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.residual.losses import Logistic, Loss, Squared
from krl_dynamics.tabular.rows import Rows, as_frame, has_names, need, refuse_rows, row_weights, shuffled

LEAST_ROWS = 12
ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Sample:
    """A fitted estimator, and some of its training rows in a random order."""

    model: KRLEstimator
    rows: Rows
    y: np.ndarray  # The targets as the estimator takes them.

    @classmethod
    def of(cls, model: KRLEstimator, X: Any, y: Any, weights: Any) -> "Sample":
        if not model.__sklearn_is_fitted__():
            raise KRLError(f"The {type(model).__name__} is not fitted. Call its fit(X, y) first.")
        if not isinstance(model.fitted_.hybrid.physics.knowledge, Formulas):
            raise KRLError(
                "Terms can be added only to a formula given as text, and this knowledge is code. Write it out."
            )
        if X is None or y is None:
            raise KRLError("An estimator does not keep its training rows. Pass them too: krl.explain(model, X, y).")
        frame = as_frame(X)
        if not has_names(X) and frame.shape[1] == len(model.columns_):
            frame = frame.set_axis(model.columns_, axis=1)
        need(frame, model.columns_, "explain")
        frame, given = frame[model.columns_], np.asarray(y)
        classes = model.classes_ if isinstance(model, KRLClassifier) else None
        outputs = model.fitted_.hybrid.physics.knowledge.outputs
        if given.ndim not in (1, 2) or len(given) != len(frame) or given[0].size != (outputs if classes is None else 1):
            raise DataError(
                f"y has the shape {given.shape}, and X has {len(frame)} rows. Give what the model was fitted on."
            )
        table, weights = given.reshape(len(given), -1), row_weights(weights, frame.index)
        targets = to_numpy(table, "the target y") if classes is None else 1.0 * (table == classes)
        usable = np.isfinite(targets).all(axis=1) if classes is None else targets.any(axis=1)
        refuse_rows(~usable & (weights > 0), frame.index, "The target is empty or unknown", "Remove those rows.")
        used = model.features_ or (default_features(frame, y, ())[0] if model.features is None else model.features)
        physics = model.fitted_.hybrid.physics
        frame = frame[list(dict.fromkeys([*physics.columns, *used]))]
        frame = typed(frame, set(physics.columns) - set(physics.knowledge.columns), physics.knowledge.columns)
        frame = in_units(frame, model.fitted_.units, model.fitted_.quantities)[0]
        order, summed = shuffled(frame, targets, weights)
        if len(order) < LEAST_ROWS:
            raise DataError(
                f"There are {len(order)} distinct rows; finding and testing terms needs {LEAST_ROWS}. Add more."
            )
        return cls(model, Rows.of(frame.iloc[order], targets[order, -outputs:], summed), given[order])

    @property
    def outputs(self) -> list[str]:
        """A name for each formula."""
        if isinstance(self.model, KRLClassifier):
            return [f"logit of {name}" for name in self.model.classes_[-self.rows.targets.shape[1] :]]
        return ["y"] if self.model.outputs_ == ["0"] else list(self.model.outputs_)

    def take(self, rows: Any) -> "Sample":
        """Some of the rows."""
        return replace(self, rows=self.rows.take(rows), y=self.y[rows])

    def losses(self, model: KRLEstimator) -> np.ndarray:
        """Each row's weighted squared errors or log loss, shape (rows, outputs or 1)."""
        scores, rows = np.add(*model.fitted_.hybrid(self.rows.frame)), self.rows
        squared = not isinstance(model, KRLClassifier)
        losses = (scores - rows.targets) ** 2 if squared else Logistic().value(scores, rows.targets)[:, None]
        return losses * rows.weights[:, None]

    def fitted(self, **changes: Any) -> KRLEstimator:
        """A copy of the estimator with other options, fitted to these rows."""
        y = pd.DataFrame(self.y, columns=self.outputs) if self.y.ndim == 2 and len(self.outputs) > 1 else self.y
        return clone(self.model).set_params(**changes).fit(self.rows.frame, y, self.rows.weights)

    def written(self, terms: Sequence[Term], near: KRLEstimator) -> KRLEstimator:
        """The formula with some terms and no residual, fitted from the values of another estimator."""
        texts, parameters = self._with(terms, near.fitted_.hybrid.physics)
        return self.fitted(knowledge=texts, parameters=parameters, residual="none")

    def search(self, candidates: Sequence[Term], bare: KRLEstimator) -> tuple[list[Term], KRLEstimator]:
        """The best terms and their fit, from that of the formula alone. Each fit is the start of a new choice."""
        terms: list[Term] = []
        best = bare
        for _ in range(ROUNDS):
            survey = self.survey(candidates, best)
            subsets = [subset for subset in survey.subsets() if 3 * len(subset.chosen) + survey.kept <= survey.count]
            chosen = [candidates[i] for i in min(subsets, key=survey.promise).chosen] if subsets else []
            if chosen == terms:
                break
            terms, best = chosen, self.written(chosen, best)
        return terms, best

    def _with(self, terms: Sequence[Term], near: Physics) -> tuple[list[str], dict[str, Parameter]]:
        given = self.model.fitted_.hybrid.physics
        assert isinstance(given.knowledge, Formulas)
        texts = [
            added(text, [term.written(output) for term in terms if output in term.parts])
            for text, output in zip(given.knowledge.texts, self.outputs, strict=True)
        ]
        values = dict(zip(near.parameters, near.values.tolist(), strict=False))
        declared = {**given.parameters, **{term.symbol: Parameter(0.0) for term in terms}}
        return texts, {name: replace(item, value=values.get(name, item.value)) for name, item in declared.items()}

    def survey(self, candidates: Sequence[Term], fitted: KRLEstimator) -> Survey:
        """What any of the candidates would do, to first order about a fit that may have some of them."""
        near = fitted.fitted_.hybrid.physics
        texts, parameters = self._with(candidates, near)
        values = np.r_[[item.value for item in parameters.values()], near.values[len(near.parameters) :]]
        wide = Physics(
            Formulas(texts, list(parameters), list(self.rows.frame.columns)), parameters, near.groups, values
        )
        slots = wide.unknowns()
        added_here = (slots >= len(parameters) - len(candidates)) & (slots < len(parameters))
        order = np.argsort(added_here, kind="stable")  # The values of groups come after the terms in `Physics`.
        loss: Loss = Logistic() if isinstance(self.model, KRLClassifier) else Squared(np.ones(len(texts)))
        misfit = Misfit(wide, self.rows, loss)
        misfit.rescale(values[slots])
        normal = misfit.linearize(values[slots])
        step = -(values[slots] * added_here)[order]
        count, kept = self.rows.targets.size, len(slots) - len(candidates)
        return Survey.about(
            candidates, count, normal.gradient[order], normal.curvature[np.ix_(order, order)], kept, step
        )
