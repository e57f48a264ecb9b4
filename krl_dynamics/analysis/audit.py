"""`energy_audit`: where a change in energy came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.analysis.retrace import Retrace, Steps, input_rates
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.display import Plottable, frame_of
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, depends_on, gradient, ordered, variable
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.equations import ZERO, Equations
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.power import energy_of, power_of
from krl_dynamics.physics.mechanics import dot
from krl_dynamics.simulation.rollout import Rollout

if TYPE_CHECKING:
    import pandas as pd

    from krl_dynamics.fitting.result import Fit

_WORKS = ("input_work", "dissipated", "residual_work", "explicit_work")
_LATER = variable("later")


@dataclass(frozen=True, eq=False)
class EnergyAudit(Plottable):
    """An energy balance. Each term has shape (..., time) and the energy's unit, and is summed from the start:

    energy − energy[0] = input_work − dissipated + residual_work + explicit_work + integrator_error
    """

    t: Tensor  # (time,) [s]
    energy: Tensor  # H with its learned part.
    input_work: Tensor  # Done by the inputs, through forces or by changing H.
    dissipated: Tensor  # Taken out by the formula's other forces; positive for friction.
    residual_work: Tensor  # Done by the learned forces; negative for learned friction.
    explicit_work: Tensor  # From `t` in H, or in a driving force.
    integrator_error: Tensor  # The remainder. For a measured run, read it as `unexplained`.
    rate: Tensor  # dH/dt by the model's equations at each sample, with the inputs held; not summed.
    measured: bool  # Whether the states came from a measured run.

    _figure = "energy.audit_figure"

    def to_frame(self) -> "pd.DataFrame":
        """A row for each time, with the energy, each term and the energy's rate."""
        return frame_of(self.t, {"energy": self.energy, **self.terms(), "dH/dt": self.rate})

    @property
    def unexplained(self) -> Tensor:
        """The remainder, which for a measured run is the model's error and the sensor's noise."""
        return self.integrator_error

    def terms(self) -> dict[str, Tensor]:
        """The five terms by name, with the remainder under the name that fits its source."""
        return {name: getattr(self, name) for name in [*_WORKS, "unexplained" if self.measured else "integrator_error"]}


def energy_audit(model: "Model | Fit", path: Rollout | Run, parameters: Mapping[str, Any] | None = None) -> EnergyAudit:
    """Split the change in energy along a rollout or a measured run into its causes.

    Each work is the integral of its own power along the exact motion from each sample to the next, so the remainder
    is a real check, however far apart the samples are. The result is on the CPU, and carries no gradient.

    Args:
        model: A `Model`, or a fit for its hybrid model; one of the fit's runs then gets its own per-run values.
        parameters: For a measured run, values in place of the model's own. A rollout remembers its own.
    """
    if not isinstance(model, Model):
        from krl_dynamics.fitting.result import Fit  # Here, so that a rollout does not wait for the fitter.

        if isinstance(model, Fit):
            places = [i for i, run in enumerate(model.runs) if run is path]
            own = {name: one.groups[i].value for name, one in model.parameters.items() for i in places if one.groups}
            model, parameters = model.model, {**own, **(parameters or {})}
    if not isinstance(model, Model):
        raise KRLError(f"energy_audit takes a Model, not a {type(model).__name__}. Pass krl.Model(system) or a fit.")
    energy_of(model.equations)  # A system with none fails now, before any states are estimated.
    if isinstance(path, Run):
        return audit_of(Track.measured(model, path, parameters), measured=True)
    if parameters:
        raise KRLError("A rollout is audited with its own parameters. Give them to krl.rollout instead.")
    return audit_of(Track.of(path, model), measured=False)


def audit_of(track: Track, measured: bool) -> EnergyAudit:
    """The audit of states that are already known."""
    equations = track.model.equations
    energy = energy_of(equations)
    level, rate = np.moveaxis(track.values([energy, equations.rate_of(energy)]), -1, 0)
    level = np.where(np.isfinite(level), level, np.nan)
    work = _works(track, np.fmax.reduce(np.abs(level), axis=1))
    if depends_on([energy], equations.u):  # An input that jumps changes H at once.
        work[0] += level - track.values([energy], before=True)[..., 0]
    work = np.where(np.isnan(level), np.nan, work.cumsum(-1))
    remainder = level - level[:, :1] - (work[0] - work[1] + work[2] + work[3])
    names = ["energy", *_WORKS, "integrator_error", "rate"]
    fields = map(track.shaped, [level, *work, remainder, rate])
    return EnergyAudit(torch.tensor(track.t), **dict(zip(names, fields, strict=True)), measured=measured)


def _works(track: Track, scale: np.ndarray) -> np.ndarray:
    """The four works in the interval before each sample, shape (4, rows, time)."""
    equations = track.model.equations
    energy, power = energy_of(equations), power_of(equations)
    powers = _acting(track, [power.input + dot(gradient(energy, equations.u), input_rates(track)), *power[1:]])
    switched = _switched(equations)
    work = np.zeros((*track.x.shape[:2], len(powers)))
    if switched is not energy or any(node is not ZERO for node in powers):
        retrace = Retrace(track, powers, scale)
        following = np.searchsorted(track.t, retrace.track.t, side="right")
        for steps in retrace.intervals():
            done = (steps.after - steps.before)[:, -len(powers) :]
            if switched is not energy:
                done[:, -1] += _jump(retrace.track, steps, switched - energy)
            np.add.at(work, (steps.row, following[steps.sample]), done)
    return np.moveaxis(work, -1, 0)


def _acting(track: Track, powers: list[Node]) -> list[Node]:
    """The powers, with zero for any whose inputs or coefficients are all zero. Often nothing is left to integrate."""
    equations = track.model.equations
    idle = ~track.held.any(axis=(0, 1, 2))
    zero = zip(
        [*equations.u, *input_rates(track), *equations.theta], np.r_[idle, idle, ~track.theta.any(0)], strict=True
    )
    left = substitute(powers, {name: ZERO for name, absent in zero if absent})
    return [ZERO if rest is ZERO else power for power, rest in zip(powers, left, strict=True)]


def _switched(equations: Equations) -> Node:
    """The energy with its switches in time, such as `t > 1`, set as they are at another time."""
    energy = energy_of(equations)
    switches = [node for node in ordered([energy]) if node.op in ("less", "sign", "floor")]
    switches = [node for node in switches if depends_on([node], [equations.t]) and not depends_on([node], equations.x)]
    return substitute([energy], dict(zip(switches, substitute(switches, {equations.t: _LATER}), strict=True)))[0]


def _jump(track: Track, steps: Steps, change: Node) -> np.ndarray:
    """What switches add to H within each step. ∂H/∂t does not see them, but the steps close in on them."""
    origin = track.t[steps.sample]
    end = np.minimum(track.t[steps.sample + 1], track.stop[steps.row])
    later = np.where(steps.last, end, origin + (steps.start + steps.length))
    rows = track.arguments(steps.row, steps.sample, origin + steps.start, steps.before[:, : track.x.shape[-1]])
    return evaluator(track.model, [change], [_LATER])(np.column_stack([rows, later]))[:, 0]
