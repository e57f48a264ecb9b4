"""A fitted robot's inertias, as the combinations that data can determine."""

import numpy as np

from krl_dynamics.base.parameter import Estimate
from krl_dynamics.dynamics.model import Model
from krl_dynamics.physics.base_parameters import base_parameters

_UNSEEN = 1e-9  # A direction in which the posterior has less than this share of its spread was left out of it.


def link_estimates(model: Model) -> dict[str, Estimate]:
    """The base parameters that a fit has adjusted, by their leading terms. Each one's `note` is its whole sum."""
    if not model.system.links or model.posterior is None:
        return {}
    base, names = base_parameters(model.system), list(model.system.parameters)
    values, slopes = base.at(np.array(list(model.values.values())))
    slopes = slopes[:, [names.index(name) for name in model.posterior.names]]
    free = np.flatnonzero(slopes.any(axis=1))
    spread = slopes[free] @ model.posterior.parameter_factor
    errors = np.linalg.norm(spread, axis=1)
    # The posterior leaves out what the data leave open. That shows as rank which the free parameters have and it lacks.
    loose = _beyond(spread) > _beyond(slopes[free]) + 1e-3
    return {
        base.names[k]: Estimate(
            float(values[k]), np.inf if out else float(error), not out, base.units[k], note=base.formulas[k]
        )
        for k, error, out in zip(free, errors, loose.tolist(), strict=True)
    }


def _beyond(matrix: np.ndarray) -> np.ndarray:
    """For each row, how much of its axis lies outside the span of the columns."""
    directions, sizes, _ = np.linalg.svd(matrix / (np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-300), False)
    return 1 - np.sum(directions[:, sizes > _UNSEEN] ** 2, axis=1)
