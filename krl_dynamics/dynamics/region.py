"""How far a motion strays from the data that a model was fitted on."""

import math
from collections.abc import Callable

import numpy as np

from krl_dynamics.dynamics.model import Model

MARGIN = 0.1  # In half-widths of the region. A repeat of the same experiment strays about this far by chance.


def excess(model: Model, values: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
    """By how many half-widths each variable of `model.region` lies above it, or below it if negative; else zero.

    Args:
        values: Gives a variable's values by its name.
    """
    result = {}
    for name, (low, high) in model.region.items():
        centre, half = (low + high) / 2, (high - low) / 2
        offset = values(name) - centre
        if name in model.system.angles:
            offset = offset - math.tau * np.round(offset / math.tau)
        # A variable that never varied has no width, so any change but round-off is far.
        unit = half or 1e-6 * abs(centre) or 1e-12
        result[name] = np.nan_to_num(np.sign(offset) * np.maximum(np.abs(offset) - half, 0) / unit)
    return result


def outside(model: Model, values: Callable[[str], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Whether any variable lies beyond the region. A model that was never fitted has no region to leave."""
    return np.any([np.zeros(shape, bool), *(np.abs(far) > MARGIN for far in excess(model, values).values())], axis=0)
