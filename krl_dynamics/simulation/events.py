"""The event that ends a row, on torch tensors: its time within a step, and the derivative of that time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import gradient
from krl_dynamics.base.graph.node import Node, where
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.dynamics.tensors import as_array, as_tensor
from krl_dynamics.physics.elimination import dot
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.holds import value_at
from krl_dynamics.simulation.job import Job, Outcome
from krl_dynamics.simulation.status import EVENT
from krl_dynamics.simulation.switches import Hybrid
from krl_dynamics.simulation.symplectic import symplectic_step


class FirstOrder(torch.autograd.Function):
    """The identity, on a value whose first derivative alone is right. It refuses to give a second."""

    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, *seeds: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            raise KRLError(
                "A rollout has no second derivative across a jump or an event. Take differences of the gradient, or "
                "smooth the jump, as with tanh(x/0.001) for sign(x)."
            )
        return seeds[0]

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Tensor:
        return tangents[0].clone()


def opening(field: Field, event: Node, h: Node | float) -> Node:
    """The event's value at the start. A zero there does not count, so the side that the row leaves on stands in."""
    ahead = [x + 1e-6 * h * rate for x, rate in zip(field.x, field.rates, strict=True)]
    return where(event, event, *field.at([event], field.t + 1e-6 * h, ahead, field.u))


def _compute(job: Job, nodes: list[Node], interval: np.ndarray, t: Tensor, x: Tensor) -> Tensor:
    """Nodes at times `t`, shape (rows, 1), that lie in those intervals of the input."""
    held = job.inputs.expand(len(x), -1, -1, -1)[range(len(x)), interval]
    u = value_at(held, t - x.new_tensor(job.t[interval])[:, None])
    return torch_backend.run(job.field.program(nodes), [t + job.origin, x, u, job.theta], job.weights)


def ended(job: Job, outcome: Outcome, time: Tensor, x: Tensor) -> Outcome:
    """The outcome with the rows that met their event standing still at `x` from `time` on."""
    fired = torch.as_tensor(outcome.status == EVENT, device=x.device)
    times, path = as_tensor(outcome.time, x.device).masked_scatter(fired, time), as_tensor(outcome.x, x.device)
    ends = torch.zeros_like(path[:, 0]).masked_scatter(fired[:, None], x)
    after = fired[:, None] & (x.new_tensor(job.t) >= times[:, None])
    after[:, -1] = fired
    outcome.x, outcome.time = torch.where(after[..., None], ends[:, None], path), times
    return outcome


def with_moving_end(job: Job, hybrid: Hybrid, outcome: Outcome) -> Outcome:
    """An outcome whose rows stopped at fixed times, with those times moved by Newton's method on the event."""
    fired, field = outcome.status == EVENT, job.field
    if job.stop is None or not fired.any():
        return outcome
    part, x = job.in_torch().rows(fired), as_tensor(outcome.x)[fired, -1]
    time, condition = as_array(outcome.time)[fired], job.stop.condition
    slope = dot(gradient(condition, [*field.x, *hybrid.clock]), [*field.rates, *hybrid.clock.values()])
    interval = np.clip(np.searchsorted(job.t, time, side="right") - 1, 0, len(job.t) - 2)
    values = _compute(part, [condition, slope, *field.rates], interval, x.new_tensor(time)[:, None], x)
    miss, slopes, rates = values[:, :1], values[:, 1:2].detach(), values[:, 2:].detach()
    # A formula that jumped across zero is no nearer to it after any time.
    crossed = miss.detach().abs() < 1e-3 * job.t[-1] * slopes.abs()
    late = FirstOrder.apply(torch.where(crossed, -miss / torch.where(crossed, slopes, 1), 0))
    return ended(job, outcome, x.new_tensor(time) + late[:, 0], x + rates * late)


def locate(job: Job, start: np.ndarray, lengths: np.ndarray, before: Tensor) -> tuple[Tensor, Tensor]:
    """The time and the state at which each row meets its event, within a step from `before` that crossed it."""
    from torchdiffeq import odeint

    assert job.stop is not None
    interval, condition = np.searchsorted(job.t, start, side="right") - 1, job.stop.condition
    begin, length = (before.new_tensor(values)[:, None] for values in (start, lengths))

    def advance(h: Tensor) -> Tensor:
        # Time is rescaled to run from 0 to 1, so that each row can take a step of its own length.
        def rate(s: Tensor, x: Tensor) -> Tensor:
            return h * _compute(job, job.field.rates, interval, begin + s * h, x)

        if job.method in methods.SYMPLECTIC:
            return symplectic_step(job, rate, 0.0, 1.0, before)[0]
        method = job.method if job.method in methods.FIXED else "dopri8"
        options = {} if job.method in methods.FIXED else {"first_step": 1.0}
        return odeint(rate, before, before.new_tensor([0.0, 1.0]), method=method, rtol=1e-10, options=options)[-1]

    def value(h: Tensor) -> Tensor:
        return _compute(job, [condition], interval, begin + h, advance(h))

    with torch.no_grad():
        old, new = 0 * length, length
        at_old, at_new = value(old).detach(), value(new).detach()
        at_old = torch.where(at_old == 0, -at_new, at_old)  # A zero at the start is not the crossing.
        for _ in range(100):  # False position with the Illinois rule, which keeps the root bracketed.
            done = (at_new == 0) | ((new - old).abs() <= 1e-14 * length) | (at_old.sign() == at_new.sign())
            if done.all():
                break
            trial = torch.where(done, new, new - at_new * (new - old) / (at_new - at_old))
            at_trial = value(trial).detach()
            across = at_trial.sign() != at_new.sign()
            old, at_old = torch.where(across, new, old), torch.where(across, at_new, at_old / 2)
            old = torch.where((trial - new).abs() <= 1e-15 * length, trial, old)
            new, at_new = trial, at_trial
        slope = (value(new + 1e-5 * length) - value(new - 1e-5 * length)).detach() / (2e-5 * length)
    # This adds nothing to the time, and gives it the derivative of the implicit function.
    miss = value(new)
    h = new - FirstOrder.apply(miss - miss.detach()) / torch.where(slope == 0, 1, slope)
    return (begin + h)[:, 0], advance(h)
