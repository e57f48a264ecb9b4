"""An estimator's options, checked against the table and turned into the parts of a fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import FormulaError, listing
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.base.parameter import Parameter
from krl_dynamics.tabular.hybrid import INTERRUPTED, NOT_CONVERGED, Fitted
from krl_dynamics.tabular.knowledge import Formulas, Function, Knowledge
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.rows import need


def parameters(given: Any, frame: pd.DataFrame) -> dict[str, Parameter]:
    """The parameters, checked."""
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise FormulaError(f"parameters must map names to starting values, as {{'k': 0.1}} does, and is {given!r}.")
    checked = {name: Parameter.of(name, value) for name, value in given.items()}
    for name, parameter in checked.items():
        if parameter.per_run:
            raise FormulaError(f"Parameter {name!r} is per_run, and a table has no runs. Name a column with per=.")
        need(frame, [] if parameter.per is None else [parameter.per], f"Parameter {name!r}")
    return checked


def array_names(knowledge: Any, parameters: Mapping[str, Parameter], frame: pd.DataFrame) -> list[str]:
    """The names of an array's columns. A lone column takes the name of the formula's lone variable."""
    if frame.shape[1] == 1 and isinstance(knowledge, str):
        variables = names_in(parse_formula(knowledge)) - set(parameters)
        if len(variables) == 1:
            return list(variables)
    return list(frame.columns)


def physics(
    knowledge: Any,
    parameters: Mapping[str, Parameter],
    frame: pd.DataFrame,
    named: bool,
    outputs: list[Any],
    classes: Any,
) -> Physics:
    """The knowledge at its starting values."""
    names, columns = list(parameters), list(frame.columns)
    if knowledge is None:
        if parameters:
            raise FormulaError("There are parameters and no formula. Give the formula as the first argument.")
        return constant(np.zeros(len(outputs)))
    if isinstance(knowledge, str | list | tuple | Mapping):
        made: Knowledge = Formulas(_texts(knowledge, outputs, classes), names, columns)
    else:
        made = Function(knowledge, names, columns, named, len(outputs), classes)
    return Physics(made, parameters, {}, np.array([parameter.value for parameter in parameters.values()]))


def constant(scores: np.ndarray) -> Physics:
    """The knowledge of somebody who has none."""
    return Physics(Formulas([repr(float(score)) for score in scores], [], []), {}, {}, np.zeros(0))


def warnings(fitted: Fitted) -> list[str]:
    """The notes that should not wait to be read. A start of ±1 is a placeholder, so ending far from it is no news."""
    given = fitted.hybrid.physics.parameters
    urgent = {
        estimate.note
        for name, estimate in fitted.estimates.items()
        if abs(given[name].value) != 1 or estimate.at_bound or np.isinf(estimate.stderr)
    }
    return [note for note in fitted.notes if note in {*urgent, INTERRUPTED, NOT_CONVERGED}]


def _texts(knowledge: Any, outputs: list[Any], classes: Any) -> Sequence[str]:
    """One formula for each output."""
    wanted = outputs if classes is None else list(classes)
    if isinstance(knowledge, Mapping):
        by_name = {str(name): text for name, text in knowledge.items()}
        if unknown := set(by_name) - set(map(str, wanted)):
            raise FormulaError(f"There is a formula for {listing(sorted(unknown))}; the outputs are {listing(wanted)}.")
        knowledge = [by_name.get(str(name), "0") for name in wanted]
    texts = [knowledge] if isinstance(knowledge, str) else list(knowledge)
    if len(texts) == 2 == len(wanted) > len(outputs):
        return [f"({texts[1]}) - ({texts[0]})"]
    if len(texts) != len(outputs):
        what = "outputs" if classes is None else "classes"
        raise FormulaError(
            f"There are {len(texts)} formula(s) for {len(wanted)} {what}. Give a list with one for each of "
            f"{listing(wanted)}, or a dict by those names."
        )
    return texts
