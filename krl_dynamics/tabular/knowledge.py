"""The knowledge ρ(x) of a table model: formulas in the column names, or a function that we cannot look into."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import FormulaError, listing
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.base.graph import Program, evaluate, gradient, variable
from krl_dynamics.residual.encoding import numbers

Values = Sequence[np.ndarray]  # For each parameter, one value or one for each row.


class Formulas:
    """One formula for each output, with exact derivatives."""

    def __init__(self, texts: Sequence[str], parameters: Sequence[str], columns: Sequence[str]) -> None:
        self.texts, self.parameters, self.outputs = list(texts), list(parameters), len(texts)
        try:
            expressions = [parse_formula(text, dict.fromkeys([*columns, *parameters])) for text in texts]
        except FormulaError as error:
            hint = " A name must be a column, or a parameter with a starting value." * ("unknown symbol" in str(error))
            raise FormulaError(f"{error}{hint}") from None
        used = set().union(*map(names_in, expressions))
        if both := [name for name in parameters if name in columns]:
            raise FormulaError(f"Both a column and a parameter are named {listing(both)}. Rename the parameter.")
        if unused := [name for name in parameters if name not in used]:
            raise FormulaError(f"The formula does not use the parameter {listing(unused)}. Remove it, or use it.")
        self.columns = [name for name in columns if name in used]
        scope = {name: variable(name) for name in (*self.columns, *parameters)}
        inputs, scores = list(scope.values()), [evaluate(expression, scope) for expression in expressions]
        self._scores = Program(inputs, scores)
        self._slopes = Program(inputs, [d for score in scores for d in gradient(score, inputs[len(self.columns) :])])

    def __reduce__(self) -> tuple[Any, ...]:
        return Formulas, (self.texts, self.parameters, self.columns)  # Graph nodes are interned, so are built anew.

    def prepare(self, frame: pd.DataFrame) -> list[np.ndarray]:
        """Rows in the form that `scores` and `slopes` take."""
        return [numbers(frame[name]) for name in self.columns]

    def scores(self, inputs: list[np.ndarray], values: Values) -> np.ndarray:
        """ρ, which broadcasts to (rows, outputs)."""
        return self._scores(*inputs, *values)

    def slopes(self, inputs: list[np.ndarray], values: Values, free: Sequence[int]) -> np.ndarray:
        """Its derivatives with respect to the `free` parameters, which broadcast to (rows, outputs, free)."""
        return self._slopes(*inputs, *values).reshape(-1, self.outputs, len(values))[..., free]


class Function:
    """A callable, a torch module or a fitted estimator, given rows in the form in which the user gave them.

    Its methods mean what those of `Formulas` do.
    """

    def __init__(
        self, source: Any, parameters: Sequence[str], columns: Sequence[str], named: bool, outputs: int, classes: Any
    ) -> None:
        self.parameters, self.columns, self.named = list(parameters), list(columns), named
        self.outputs, self.classes = outputs, classes
        if isinstance(source, torch.nn.Module) or hasattr(source, "predict"):
            if parameters:
                raise FormulaError(
                    "A module or an estimator is used as it stands, and takes no parameters. Remove them."
                )
            source = copy.deepcopy(source)  # Training the original further must not change this model.
            source = source.eval().cpu() if isinstance(source, torch.nn.Module) else _fitted(source, classes)
        elif not callable(source):
            raise FormulaError(
                "The knowledge must be a formula, a list of formulas, a callable, a torch module, a fitted estimator "
                f"or None, and is of type {type(source).__name__}."
            )
        else:
            _check_signature(source, parameters)
        self.source = source

    def prepare(self, frame: pd.DataFrame) -> Any:
        frame = frame[self.columns]
        if isinstance(self.source, torch.nn.Module):
            kind = next((weight.dtype for weight in self.source.parameters()), torch.float64)
            return torch.tensor(np.column_stack([numbers(column) for _, column in frame.items()]), dtype=kind)
        return frame if self.named else frame.to_numpy()

    def scores(self, inputs: Any, values: Values) -> np.ndarray:
        with torch.no_grad(), np.errstate(all="ignore"):
            result = self._method()(inputs, **dict(zip(self.parameters, values, strict=True)))
        scores = to_numpy(result, "the knowledge's output")
        scores = scores[:, None] if scores.ndim == 1 else scores
        if self.classes is not None and self.outputs == 1 and scores.shape[1:] == (2,):
            scores = scores[:, 1:] - scores[:, :1]
        if scores.shape != (len(inputs), self.outputs):
            raise FormulaError(
                f"The knowledge gave the shape {scores.shape} for {len(inputs)} rows. "
                f"It must give {self.outputs} number(s) for each row that it is handed."
            )
        return scores

    def slopes(self, inputs: Any, values: Values, free: Sequence[int]) -> np.ndarray:
        columns = []
        for i in free:
            step = 1e-5 * np.where(values[i] == 0, 1e-2, np.abs(values[i]))
            above, below = (self.scores(inputs, [*values[:i], values[i] + s, *values[i + 1 :]]) for s in (step, -step))
            columns.append((above - below) / (2 * np.reshape(step, (-1, 1))))
        return np.stack(columns, axis=-1)

    def _method(self) -> Callable[..., Any]:
        source = self.source
        if isinstance(source, torch.nn.Module) or not hasattr(source, "predict"):
            return source
        if self.classes is None:
            return source.predict
        if not hasattr(source, "predict_proba"):
            return source.decision_function
        # A tree can be certain and wrong, and no residual could undo an infinite logit.
        return lambda rows: np.log(np.maximum(source.predict_proba(rows), 1e-4))


Knowledge = Formulas | Function


def _check_signature(function: Callable[..., Any], parameters: Sequence[str]) -> None:
    try:
        inspect.signature(function).bind(None, **dict.fromkeys(parameters))
    except TypeError as error:
        call = ", ".join(["X", *(f"{name}=..." for name in parameters)])
        raise FormulaError(
            f"The knowledge cannot be called as f({call}): {error}. Match it to the parameters."
        ) from None
    except ValueError:
        pass  # A compiled function need not have a signature.


def _fitted(estimator: Any, classes: Any) -> Any:
    try:
        if hasattr(estimator, "__sklearn_tags__"):
            check_is_fitted(estimator)
    except NotFittedError:
        raise FormulaError(f"The knowledge, a {type(estimator).__name__}, is not fitted. Fit it first.") from None
    if classes is not None and list(getattr(estimator, "classes_", ())) != list(classes):
        raise FormulaError(f"The knowledge must be a classifier of the same classes as the target: {listing(classes)}.")
    return estimator
