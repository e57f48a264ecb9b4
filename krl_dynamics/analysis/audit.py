"""`energy_audit`: where a change in energy came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.analysis.retrace import Retrace, input_rates
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.display import Plottable, frame_of
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, depends_on, gradient, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.equations import ZERO, Equations, Field
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.power import energy_of, power_of
from krl_dynamics.physics.elimination import dot
from krl_dynamics.simulation.fields import with_integrals
from krl_dynamics.simulation.rollout import Rollout
from krl_dynamics.simulation.switches import hybrid_of

if TYPE_CHECKING:
    import pandas as pd

    from krl_dynamics.fitting.result import Fit

_WORKS = ("input_work", "dissipated", "residual_work", "explicit_work", "impact_work")
_SIGNS = np.array([1, -1, 1, 1, 1])  # Of each in the balance.


@dataclass(frozen=True, eq=False)
class EnergyAudit(Plottable):
    """An energy balance. Each term has shape (..., time) and the energy's unit, and is summed from the start:

    energy − energy[0] = input_work − dissipated + residual_work + explicit_work + impact_work + integrator_error
    """

    t: Tensor  # (time,) [s]
    energy: Tensor  # H with its learned part.
    input_work: Tensor  # Done by the inputs, through forces or by changing H.
    dissipated: Tensor  # Taken out by the formula's other forces; positive for friction.
    residual_work: Tensor  # Done by the learned forces; negative for learned friction.
    explicit_work: Tensor  # From `t` in H, or in a driving force.
    impact_work: Tensor  # Done by the resets of the system's events; negative for an inelastic impact.
    integrator_error: Tensor  # The remainder. For a measured run, read it as `unexplained`.
    rate: Tensor  # dH/dt by the model's equations at each sample, with the inputs held; not summed.
    measured: bool  # Whether the states came from a measured run.
    impacts: bool  # Whether the system has events.

    _figure = "energy.audit_figure"

    def to_frame(self) -> "pd.DataFrame":
        """A row for each time, with the energy, each term and the energy's rate."""
        return frame_of(self.t, {"energy": self.energy, **self.terms(), "dH/dt": self.rate})

    @property
    def unexplained(self) -> Tensor:
        """The remainder, which for a measured run is the model's error and the sensor's noise."""
        return self.integrator_error

    def terms(self) -> dict[str, Tensor]:
        """The terms by name: `impact_work` only if there are events, and the remainder by the name that fits it."""
        works = _WORKS if self.impacts else _WORKS[:-1]
        return {name: getattr(self, name) for name in [*works, "unexplained" if self.measured else "integrator_error"]}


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
    remainder = level - level[:, :1] - np.tensordot(_SIGNS, work, 1)
    names = ["energy", *_WORKS, "integrator_error", "rate"]
    fields = map(track.shaped, [level, *work, remainder, rate])
    return EnergyAudit(
        torch.tensor(track.t),
        **dict(zip(names, fields, strict=True)),
        measured=measured,
        impacts=bool(equations.events),
    )


def _works(track: Track, scale: np.ndarray) -> np.ndarray:
    """The works in the interval before each sample, shape (works, rows, time)."""
    equations = track.model.equations
    energy, power, n = energy_of(equations), power_of(equations), len(equations.x)
    powers = _acting(
        track, [power.input + dot(gradient(energy, equations.u), input_rates(equations)), *power[1:], ZERO]
    )
    sudden, work = _sudden_cause(equations), np.zeros((*track.x.shape[:2], len(_WORKS)))
    if sudden is None and not equations.events and all(node is ZERO for node in powers):
        return np.moveaxis(work, -1, 0)
    retrace = Retrace(track, equations.once(("works", *powers), lambda: _with_works(equations, powers)), scale)
    following = np.searchsorted(track.t, retrace.track.t, side="right")
    for parts in retrace.intervals():
        after = retrace.follow(parts)[0].y
        done = after[:, n:]
        if sudden is not None:  # No power shows a jump in H, but along the exact motion it is all that they leave.
            ends = ((parts.start, parts.y), (parts.end, after))
            first, last = (
                evaluator(track.model, [energy])(retrace.track.arguments(parts.row, parts.sample, t, y[:, :n]))[:, 0]
                for t, y in ends
            )
            done[:, _WORKS.index(sudden)] += last - first - done @ _SIGNS
        np.add.at(work, (parts.row, following[parts.sample]), done)
    return np.moveaxis(work, -1, 0)


def _with_works(equations: Equations, powers: list[Node]) -> Field:
    """The equations with each work as a further state. The last takes each reset, and each resting contact's force."""
    energy, others = energy_of(equations), [ZERO] * (len(powers) - 1)
    resets = [equations.at([energy], equations.t, event.reset, equations.u)[0] for event in equations.events]
    field = with_integrals(
        equations, variables("work", len(powers)), powers, [[*others, new - energy] for new in resets]
    )
    slopes = gradient(energy, field.x)
    field.events = tuple(
        event._replace(push=event.push and [*event.push[:-1], dot(slopes, event.push)]) for event in field.events
    )
    return field


def _acting(track: Track, powers: list[Node]) -> list[Node]:
    """The powers, with zero for any whose inputs or coefficients are all zero. Often nothing is left to integrate."""
    equations = track.model.equations
    idle = ~np.asarray(track.held.any(axis=(0, 1, 2)))[equations.sources]
    zero = zip(
        [*equations.u, *input_rates(equations), *equations.theta], np.r_[idle, idle, ~track.theta.any(0)], strict=True
    )
    left = substitute(powers, {name: ZERO for name, absent in zero if absent})
    return [ZERO if rest is ZERO else power for power, rest in zip(powers, left, strict=True)]


def _sudden_cause(equations: Equations) -> str | None:
    """The work that takes H's jumps between samples: from a switch in time such as `t > 1`, or a delayed input."""
    energy = energy_of(equations)
    alone = equations.once(
        "energy alone",
        lambda: Field(equations.t, equations.x, equations.u, equations.theta, [energy] * len(equations.x)),
    )
    if any(one.kind and not depends_on([one.guard], equations.x) for one in hybrid_of(alone, None).switches):
        return "explicit_work"
    return "input_work" if depends_on([energy], [delay.variable for delay in equations.delays]) else None
