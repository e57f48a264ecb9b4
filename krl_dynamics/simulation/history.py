"""Delayed inputs, from the inputs' own history. Before the first time, an input keeps its first value."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.graph import Program, constant, depends_on, variable
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.dynamics.tensors import as_array, as_tensor, has_derivative
from krl_dynamics.simulation.fields import rewritten
from krl_dynamics.simulation.holds import shifted, throughout
from krl_dynamics.simulation.job import Job, Outcome
from krl_dynamics.simulation.sampled import dead_times

SAME_TIME = 1e-9  # Of the shortest gap between samples.


def durations_of(field: Field, theta: Tensor) -> Tensor:
    """Each delay's duration [s], shape (rows, delays), with any gradient that the parameters have."""
    dead_times(field, as_array(theta))
    program = field.once("durations", lambda: Program(field.theta, [delay.duration for delay in field.delays]))
    found = torch_backend.run(program, [theta[:, :0], theta], torch.nn.Module())
    return found.expand(len(theta), -1)


def polynomials_from(
    field: Field, t: np.ndarray, inputs: Tensor, durations: Tensor, starts: Tensor, inside: np.ndarray
) -> Tensor:
    """The polynomials of all of `field.u`, shape (rows, pieces, powers, input), about the times `starts`.

    Args:
        t: The times at which the polynomials of `inputs`, shape (rows or 1, time, powers, input), begin.
        durations: Shape (rows or 1, delays).
        starts: Shape (rows or 1, pieces).
        inside: Shape (pieces,): a time within each piece, which says whose polynomial applies.
    """
    rows, device = max(len(inputs), len(durations), len(starts)), inputs.device
    before = torch.cat([inputs[:, :1, :1], torch.zeros_like(inputs[:, :1, 1:])], 2)
    table, begins = torch.cat([before, inputs], 1).expand(rows, -1, -1, -1), inputs.new_tensor(np.r_[t[0], t])

    def read(columns: slice, lag: Tensor) -> Tensor:
        index = torch.as_tensor(np.searchsorted(t, inside - as_array(lag), side="right"), device=device)
        found = table[torch.arange(rows, device=device)[:, None], index][..., columns]
        return shifted(found, (starts - lag - begins[index])[..., None])

    delayed = [read(slice(one.source, one.source + 1), durations[:, [k]]) for k, one in enumerate(field.delays)]
    return torch.cat([read(slice(None), inputs.new_zeros(1, 1)), *delayed], -1)


def inputs_at(field: Field, t: np.ndarray, u: Tensor, hold: str, theta: Tensor) -> Tensor:
    """All of `field.u` at the times `t`, from the inputs (..., time, input) then and parameters (..., parameters)."""
    batch = u.shape[:-2]
    flat, theta = u.reshape(-1, *u.shape[-2:]), theta.expand(*batch, -1).reshape(batch.numel(), theta.shape[-1])
    t, near = t - t[0], SAME_TIME * np.diff(t).min(initial=1)
    held = throughout(t, flat, hold)
    return polynomials_from(field, t, held, durations_of(field, theta), u.new_tensor(t[None]), t + near)[
        :, :, 0
    ].reshape(*batch, len(t), -1)


def knots_of(
    field: Field, t: np.ndarray, inputs: Tensor, durations: np.ndarray, apart: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The times at which some input changes, delayed or not; and for each, the delay that put it there, or −1.

    Args:
        apart: Keep times that nearly coincide apart, in place of merging them.
    """
    values, near = as_array(inputs), SAME_TIME * np.diff(t).min()
    times, causes = [t], [np.full(len(t), -1)]
    for k, (delay, duration) in enumerate(zip(field.delays, durations, strict=True)):
        own = values[..., delay.source]
        changes = np.r_[False, (own[:, 1:] != own[:, :-1]).any((0, 2))] | own[..., 1:].any() | has_derivative(inputs)
        moved = t[:-1][changes] + duration
        moved = moved[moved < t[-1] - near]
        if not apart:
            known = np.sort(np.concatenate(times))
            moved = moved[np.searchsorted(known, moved - near) == np.searchsorted(known, moved + near)]
        times, causes = [*times, moved], [*causes, np.full(len(moved), k)]
    knots, first = np.unique(np.concatenate(times), return_index=True)
    return knots, np.concatenate(causes)[first]


def with_history(job: Job, solve: Callable[[Job], Outcome]) -> Outcome:
    """Run a job whose field has delays, on times that include each change of a delayed input."""
    job = job.in_torch()
    lags, group = np.unique(dead_times(job.field, as_array(job.theta)), axis=0, return_inverse=True)
    if len(lags) == 1:
        return _run(job, solve)
    rows = [np.flatnonzero(group.ravel() == i) for i in range(len(lags))]
    return Outcome.joined([_run(job.rows(chosen), solve) for chosen in rows], rows)


def _run(job: Job, solve: Callable[[Job], Outcome]) -> Outcome:
    field, durations = job.field, durations_of(job.field, job.theta)
    moving = job.tracking and has_derivative(durations)
    if moving:  # Where a change falls on a sample, a sliver between the two carries the derivative.
        durations = durations + durations.new_tensor(
            4 * SAME_TIME * np.diff(job.t).min() * np.arange(1, 1 + len(field.delays))
        )
    knots, causes = knots_of(field, job.t, job.inputs, as_array(durations)[0], apart=moving)
    # Zeros that have the derivatives of the knots' times.
    shifts = torch.cat([durations - durations.detach(), durations.new_zeros(len(durations), 1)], 1)[:, causes]
    if not moving:
        durations, shifts = durations[:1], shifts[:1]
    starts = job.inputs.new_tensor(knots[:-1]) + shifts[:, :-1]
    inputs = polynomials_from(field, job.t[:-1], job.inputs, durations, starts, (knots[:-1] + knots[1:]) / 2)
    part = job.but(t=knots, inputs=inputs)
    outcome = solve(_warped(part, shifts) if moving else part)
    outcome.x = as_tensor(outcome.x)[:, np.flatnonzero(causes < 0)]
    if moving and job.stop is not None:
        time = as_tensor(outcome.time, shifts.device)
        index = np.clip(np.searchsorted(knots, as_array(time), side="right") - 1, 0, len(knots) - 2)
        share = (time - time.new_tensor(knots[index])) / time.new_tensor(np.diff(knots)[index])
        ends = [shifts.expand(len(time), -1)[range(len(time)), index + later] for later in (0, 1)]
        outcome.time = time + torch.lerp(ends[0], ends[1], share)
    return outcome


def _warped(job: Job, shifts: Tensor) -> Job:
    """The job on a clock with a pace of its own in each interval, so that its fixed knots stand for moving ones.

    The pace is 1 and the clock's lead is 0, and both are further inputs. They change no value, but the derivative by
    them is that by the times of the knots.
    """
    field, inputs = job.field, job.inputs
    formulas = [*field.rates, *(node for event in field.events for node in (event.condition, *event.reset))]
    timed = depends_on([*formulas, job.stop.condition if job.stop else constant(0)], [field.t])
    stretch = shifts.diff(dim=1) / shifts.new_tensor(np.diff(job.t))
    inputs = inputs * (1 + stretch)[..., None, None] ** torch.arange(inputs.shape[2], device=inputs.device)[:, None]
    inputs = torch.nn.functional.pad(inputs, (0, 2, 0, int(timed and inputs.shape[2] == 1)))
    inputs[..., 0, -2], inputs[..., 0, -1] = 1 + stretch, shifts[:, :-1]
    if timed:
        inputs[..., 1, -1] = stretch
    pace, lead = variable("pace"), variable("lead")
    clock = {field.t: field.t + lead}
    warped = field.once("warped", lambda: rewritten(field, clock, pace, u=[*field.u, pace, lead]))
    return job.but(field=warped, inputs=inputs, stop=job.stop and job.stop.rewritten(clock))
