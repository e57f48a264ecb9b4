"""How far a rollout strays from what should be conserved."""

from dataclasses import dataclass

import torch
from torch import Tensor

from krl_dynamics.analysis.audit import EnergyAudit, audit_of
from krl_dynamics.analysis.track import Track
from krl_dynamics.simulation.rollout import Rollout


@dataclass(frozen=True, eq=False)
class Drift:
    """The error in one conserved quantity over time."""

    name: str  # "energy", or the invariant's formula.
    t: Tensor  # (time,) [s]
    value: Tensor  # (..., time)
    error: Tensor  # (..., time); zero at the start

    @classmethod
    def of(cls, audit: EnergyAudit) -> "Drift":
        """The change in energy that no work accounts for."""
        return cls("energy", audit.t, audit.energy, audit.integrator_error)

    @property
    def worst(self) -> Tensor:
        """The largest error, shape (...); NaN for a row that failed."""
        return self.error.abs().amax(-1)

    @property
    def growth(self) -> Tensor:
        """The largest error in the last tenth of the time over that in the first, shape (...).

        It is near 1 for a bounded error, and near 10 for a steady drift.
        """
        progress = (self.t - self.t[0]) / (self.t[-1] - self.t[0])
        count = torch.arange(len(self.t))
        first = self.error[..., (progress <= 0.1) | (count < 2)].abs().amax(-1)
        last = self.error[..., (progress >= 0.9) | (count == count[-1])].abs().amax(-1)
        return torch.where(last == first, 1, last / first)


def drift(path: Rollout, invariant: str | None = None) -> Drift:
    """The error in a rollout's energy balance, or the change in another invariant such as "x*py - y*px"."""
    track = Track.of(path)
    return Drift.of(audit_of(track, measured=False)) if invariant is None else change_in(track, invariant)


def change_in(track: Track, invariant: str) -> Drift:
    """The change in a formula since the start."""
    value = track.values([track.model.equations.formula(invariant, "the invariant")])[..., 0]
    return Drift(invariant, torch.tensor(track.t), track.shaped(value), track.shaped(value - value[:, :1]))
