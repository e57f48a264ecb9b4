"""Events: the side that a row starts on, and the exact time within the step in which an engine saw a crossing."""

import torch
from torch import Tensor
from torchdiffeq import odeint

from krl_dynamics.base.graph.node import Node, where
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation import methods
from krl_dynamics.simulation.holds import value_at
from krl_dynamics.simulation.job import EVENT, Job, Outcome
from krl_dynamics.simulation.symplectic import symplectic_step


def opening(field: Field, event: Node, h: Node | float) -> Node:
    """The event's value at the start. A zero there does not count, so the side that the row leaves on stands in."""
    ahead = [x + 1e-6 * h * rate for x, rate in zip(field.x, field.rates, strict=True)]
    return where(event, event, *field.at([event], field.t + 1e-6 * h, ahead, field.u))


def locate(model: Model, job: Job, outcome: Outcome) -> tuple[Tensor, Tensor]:
    """The time since the origin, (fired,), and the state, (fired, state), of each row that met its event."""
    fired = outcome.status == EVENT
    job, before = job.rows(fired), outcome.before[fired]
    start, length = (before.new_tensor(values[fired])[:, None] for values in (outcome.start, outcome.length))
    interval = outcome.interval[fired]
    held = job.inputs.expand(len(before), -1, -1, -1)[range(len(before)), interval]
    since = before.new_tensor(job.t[interval])[:, None]
    equations = model.equations

    def compute(nodes: list, t: Tensor, x: Tensor) -> Tensor:
        arguments = [t + job.origin, x, value_at(held, t - since), job.theta]
        return torch_backend.run(equations.program(nodes), arguments, model.residual)

    def advance(h: Tensor) -> Tensor:
        # Time is rescaled to run from 0 to 1, so that each row can take a step of its own length.
        def rate(s: Tensor, x: Tensor) -> Tensor:
            return h * compute(equations.rates, start + s * h, x)

        if job.method in methods.SYMPLECTIC:
            implicit = methods.is_implicit(equations, job.method)
            return symplectic_step(job.method, implicit, rate, 0.0, 1.0, before)[0]
        method = job.method if job.method in methods.FIXED else "dopri8"
        options = {} if job.method in methods.FIXED else {"first_step": 1.0}
        return odeint(rate, before, before.new_tensor([0.0, 1.0]), method=method, rtol=1e-10, options=options)[-1]

    def value(h: Tensor) -> Tensor:
        return compute([job.event], start + h, advance(h))

    with torch.no_grad():
        old, new = 0 * length, length
        at_old, at_new = value(old), value(new)
        at_old = torch.where(at_old == 0, -at_new, at_old)  # A zero at the start is not the crossing.
        for _ in range(100):  # False position with the Illinois rule, which keeps the root bracketed.
            done = (at_new == 0) | ((new - old).abs() <= 1e-14 * length) | (at_old.sign() == at_new.sign())
            if done.all():
                break
            trial = torch.where(done, new, new - at_new * (new - old) / (at_new - at_old))
            at_trial = value(trial)
            across = at_trial.sign() != at_new.sign()
            old, at_old = torch.where(across, new, old), torch.where(across, at_new, at_old / 2)
            old = torch.where((trial - new).abs() <= 1e-15 * length, trial, old)
            new, at_new = trial, at_trial
        slope = (value(new + 1e-5 * length) - value(new - 1e-5 * length)) / (2e-5 * length)
    # This adds nothing to the time, and gives it the derivative of the implicit function.
    miss = value(new)
    h = new - (miss - miss.detach()) / torch.where(slope == 0, 1, slope)
    return (start + h)[:, 0], advance(h)
