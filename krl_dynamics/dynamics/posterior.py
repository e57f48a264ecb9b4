"""What a fit leaves on a model about how uncertain it is. It holds none of the log's samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.parameter import Estimate


@dataclass(frozen=True, eq=False)
class Posterior:
    """A normal distribution of the free parameters and the residual's weights, about the model's own values."""

    parameters: Mapping[str, Estimate]
    names: tuple[str, ...]  # The free parameters, which are the first rows of `factor`. The weights follow.
    factor: np.ndarray  # (unknowns, rank) F with the covariance F·Fᵀ, less what the data leave undetermined
    dof: float  # The degrees of freedom of the sensors' Student-t noise.
    inflation: Mapping[str, float]  # By channel, the multiple of the noise's effect that held-out errors call for.
    calibration: int  # How many held-out errors that rests on.
    unrest: Mapping[str, float]  # How far each lag or memory usually is from rest.

    @property
    def parameter_factor(self) -> np.ndarray:
        """The parameters' rows of `factor`."""
        return self.factor[: len(self.names)]

    @property
    def covariance(self) -> np.ndarray:
        """Of the parameters in `names`."""
        return self.parameter_factor @ self.parameter_factor.T
