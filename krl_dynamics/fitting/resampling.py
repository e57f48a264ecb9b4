"""Variances from leaving out each tenth of the record in turn.

Counting independent errors is not enough where they ring as the system does, as after a random push.
"""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.objective import Objective
from krl_dynamics.fitting.widening import reduced
from krl_dynamics.residual.identifiability import Curvature

GROUPS = 10


@dataclass(frozen=True, eq=False)
class Resampling:
    """What becomes of the shared unknowns, to first order, without each part of the record."""

    variance: np.ndarray  # (unknowns,) from the curvature of the whole
    shifts: np.ndarray  # (parts, unknowns)
    variances: np.ndarray  # (parts, unknowns) from the curvature of the rest

    @classmethod
    def of(cls, objective: Objective, ladder: Ladder) -> "Resampling":
        """No unknown shifts if the errors are white, since the curvature then says it all."""
        trial, size = objective.trial, objective.layout.size
        if objective.independent.sum() > 0.8 * (objective.numbers.sum() - len(objective.start) + size):
            return cls(np.zeros(size), np.zeros((1, size)), np.zeros((1, size)))
        if trial.length > (tenth := ladder.ranges.durations(trial.record).sum() / GROUPS):
            objective = ladder.objective(trial, tenth)
        whole = objective.data_terms(objective.start)
        objective.add_priors(whole, objective.start)
        slope, curvature = reduced(whole)
        shifts, variances = [], []
        for group in np.array_split(np.arange(len(objective.windows)), min(GROUPS, len(objective.windows))):
            own_slope, own_curvature = reduced(objective.data_terms(objective.start, group))
            inverse = Curvature.of(curvature - own_curvature, 1e-12).inverse
            shifts.append(inverse @ (slope - own_slope))
            variances.append(np.diag(inverse))
        owner = objective.layout.owner  # A run's own parameter cannot do without that run.
        shared = np.r_[np.bincount(owner)[owner] == 1, np.ones(size - len(owner), bool)]
        return cls(np.diag(Curvature.of(curvature, 1e-12).inverse), shared * np.array(shifts), np.array(variances))

    def jackknife(self) -> np.ndarray:
        """The usual estimate, which is large wherever one part alone determines an unknown."""
        return (len(self.shifts) - 1) * np.var(self.shifts, axis=0)

    def disagreement(self) -> np.ndarray:
        """The curvature's variance, times how much more than by chance the parts contradict each other.

        A part that is silent on an unknown, as the tail of a decay is on drag, contradicts nothing.
        """
        chance = np.maximum(self.variances - self.variance, 0.01 * self.variance) + 1e-300
        return self.variance * np.mean((self.shifts - np.median(self.shifts, axis=0)) ** 2 / chance, axis=0)
