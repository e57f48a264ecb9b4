"""A model's learned functions against their arguments, with the uncertainty that its fit left."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.base.graph import Node, Weight, gradient, variables
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals.function import arguments_seen, offset_matters

POINTS = 201


@dataclass(frozen=True, eq=False)
class FunctionCurve:
    """One function along one argument, over the range that a motion covers, with the others at their medians."""

    function: str
    argument: str
    seen: np.ndarray  # (uses,) the argument's values in that motion
    at: np.ndarray  # (points,)
    formula: np.ndarray  # (points,) with the model's parameters
    learned: np.ndarray  # (points,) the formula plus the residual
    deviation: np.ndarray  # (points,) the standard deviation of `learned`; zero if the model has no posterior
    centred: bool  # A constant has no effect, as in a potential, so the residual is shifted to a mean of zero.


def function_curves(model: Model, rows: np.ndarray) -> list[FunctionCurve]:
    """A curve for each argument of each learned function that is used.

    Args:
        rows: A motion, as rows of t, x, u and theta. Anything else that a function reads is taken at their median.
    """
    equations, curves = model.equations, []
    for name in model.system.learned:
        seen = arguments_seen(equations, name, lambda nodes: evaluator(model, nodes)(rows))
        arguments, centred = model.system.functions[name].arguments, not offset_matters(equations, name)
        for k, argument in enumerate(arguments if len(seen) else ()):
            grid = np.tile(np.median(seen, axis=0), (POINTS, 1))
            grid[:, k] = at = np.linspace(seen[:, k].min(), seen[:, k].max(), POINTS)
            values = _values(model, name)(np.hstack([np.tile(np.nanmedian(rows, axis=0), (POINTS, 1)), grid]))
            formula, residual, slopes = values[:, 0], values[:, 1] - values[:, 0], values[:, 2:]
            if centred:
                weights = np.bincount(np.searchsorted(at, seen[:, k]), minlength=POINTS) / len(seen)
                residual, slopes = residual - weights @ residual, slopes - weights @ slopes
            spread = slopes @ model.posterior.factor if model.posterior else slopes
            deviation = np.linalg.norm(spread, axis=1)
            curves.append(
                FunctionCurve(name, argument, seen[:, k], at, formula, formula + residual, deviation, centred)
            )
    return curves


def _values(model: Model, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """From t, x, u, theta and the arguments to the formula, the whole function, and its slopes in the unknowns."""
    equations, z = model.equations, variables("argument", len(model.system.functions[name].arguments))
    whole, slopes = equations.applied(name, z), list[Node]()
    if model.posterior:
        shapes = {key: array.shape for key, array in model.weights().items()}
        weights = [Weight(group.name, shapes[group.name]) for part in model.blueprint.parts for group in part.groups()]
        slopes = gradient(whole, [equations.signal(parameter) for parameter in model.posterior.names], weights)
    return evaluator(model, [equations.applied(name, z, learned=False), whole, *slopes], z)
