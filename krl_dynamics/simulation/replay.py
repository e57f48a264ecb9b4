"""Jumps on the torch engine. The driver finds when each row's modes change; torchdiffeq integrates in between.

At each jump a step of Newton's method puts the state on the surface again, so the result is torchdiffeq's own, and its
gradient holds the saltation matrix.
"""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.errors import RolloutError
from krl_dynamics.base.graph import Program
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.dynamics.tensors import as_tensor
from krl_dynamics.simulation import methods, torch_engine
from krl_dynamics.simulation.events import FirstOrder
from krl_dynamics.simulation.holds import value_at
from krl_dynamics.simulation.job import Job, Outcome, is_compilable
from krl_dynamics.simulation.status import EVENT
from krl_dynamics.simulation.stepping.runner import Batch
from krl_dynamics.simulation.stepping.workspace import JUMPS, TRAILER
from krl_dynamics.simulation.switches import HELD, Hybrid

MAX_JUMPS = 20_000  # Of one row. Each takes some milliseconds.
INSTANT = 1e-13  # Of the span: too short to integrate over.


def integrate(job: Job, hybrid: Hybrid) -> Outcome:
    """Run a job on the torch engine. Rows that jump at the same times run together."""
    job = job.in_torch()
    if job.method in methods.ADAPTIVE:
        switching = is_compilable(job.field)
        scout = job.but(method="dopri5", switching=switching, rtol=min(job.rtol, 1e-9 if switching else 1e-7))
    else:
        scout = job.but(method=job.method if job.method in methods.FIXED else "rk4")
    batch = Batch(scout, hybrid, JUMPS)
    found: Outcome = batch.run()
    found.stiff, width = None, batch.plan.width
    records = np.concatenate([runner.tape[: runner.s.taped] for runner in batch.runners])
    records = records.reshape(-1, width + len(hybrid.record) + TRAILER)[:, width:]
    own = np.split(records[:, :-2], np.searchsorted(records[:, -2], np.arange(1, len(job.x0))))
    if any(runner.s.chattered for runner in batch.runners) or max(map(len, own)) > MAX_JUMPS:
        raise RolloutError(
            f"A row has more jumps than the torch engine can follow, which is {MAX_JUMPS:,}. Use the compiled engine, "
            "or method='rk4' with a dt, which steps over them."
        )
    groups = defaultdict(list)
    for row, jumps in enumerate(own):
        jumps[:, -2] = 0  # The length of the step in which it came.
        groups[(jumps.tobytes(), found.status[row], found.time[row]) if found.ok[row] else None].append(row)
    parts = []
    for key, rows in groups.items():
        part = found.rows(rows)
        part.x = as_tensor(part.x, job.x0.device)
        end = found.time[rows[0]] if part.status[0] == EVENT else job.t[-1]
        parts.append(part if key is None else _replay(job.rows(rows), hybrid, own[rows[0]], float(end), part))
    return Outcome.joined(parts, [np.array(rows) for rows in groups.values()])


def _replay(job: Job, hybrid: Hybrid, jumps: np.ndarray, end: float, outcome: Outcome) -> Outcome:
    """Each row of `jumps` is a `Hybrid.record`, then its time, a zero, and its interval of the input."""
    field, count = job.field, len(hybrid.modes)
    names = [field.t, *field.x, *field.u, *field.theta, *hybrid.record]
    crossing = field.once(("crossing", hybrid), lambda: Program(names, hybrid.crossing))
    x, path = job.x0, [job.x0[:, None]]
    for jump, until in zip(jumps, [*jumps[1:, -3], end], strict=True):
        record, time, interval = x.new_tensor(jump[None, :-3]), float(jump[-3]), int(jump[-1])
        held = bool((jump[:count] == HELD).any())
        if time or held or jump[3 * count : 4 * count].any():
            u = value_at(job.inputs[:, interval], time - job.t[interval])
            groups = [x.new_full((1, 1), job.origin + time), x, u, job.theta, record]
            x = FirstOrder.apply(torch_backend.run(crossing, groups, job.weights))
        outputs = np.count_nonzero((job.t > time) & (job.t <= until))
        states: Tensor = x[:, None].expand(-1, outputs + 1, -1)
        if until - time > INSTANT * job.t[-1]:
            theta = torch.cat([job.theta, record[:, :count].expand(len(job.theta), -1)], -1)
            piece = torch_engine.integrate(
                job.between(time, until, x).but(field=_frozen(hybrid, held), theta=theta, stop=None)
            )
            states, failed = piece.x[:, 1:], ~piece.ok & outcome.ok
            outcome.status[failed], outcome.time[failed] = piece.status[failed], time + piece.time[failed]
        x = states[:, -1]
        path.append(states[:, :outputs])
    path.append(x[:, None].expand(-1, np.count_nonzero(job.t > end), -1))
    outcome.x = torch.cat(path, 1)
    return outcome


def _frozen(hybrid: Hybrid, held: bool) -> Field:
    """The smooth field between jumps, with the modes as further parameters."""
    field, rates = hybrid.field, hybrid.rates if held else hybrid.free
    return field.once(
        ("frozen", hybrid, held), lambda: Field(field.t, field.x, field.u, [*field.theta, *hybrid.modes], rates)
    )
