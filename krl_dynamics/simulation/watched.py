"""The field as torchdiffeq sees it, with a status for each row, so that one row never aborts the others."""

import copy

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.graph import Program
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.tensors import as_array
from krl_dynamics.simulation.events import opening
from krl_dynamics.simulation.holds import value_at
from krl_dynamics.simulation.job import Job
from krl_dynamics.simulation.methods import ADAPTIVE, SYMPLECTIC
from krl_dynamics.simulation.status import DIVERGED, EVENT, FINISHED, HUGE, STALLED

PACE_STEPS = 250  # An adaptive solver's pace is judged over this many steps.


class Stopped(Exception):
    """Ends a solver that nothing else would."""


class Rows:
    """Which rows are still running, and where the others stopped."""

    def __init__(self, job: Job) -> None:
        count = len(job.x0)
        self.status = np.where(job.x0.isfinite().all(-1).cpu().numpy(), FINISHED, DIVERGED)
        self.intact = bool(self.alive.all())  # No row has stopped.
        self.start, self.length = np.zeros(count), np.zeros(count)
        self.before = job.x0
        self.error = np.zeros(count)  # Each row's scaled error in the latest adaptive step.
        self.invalid = np.zeros(count, bool)  # Whether its rate was not finite in that step.
        self.last: tuple[float, Tensor, np.ndarray] | None = None  # Time, state and event value at the last visit.
        self.step_size, self.steps, self.milestone, self.slow_periods = 0.0, 0, 0.0, 0
        self.covered, self.needed, self.reached = 0.0, 0.0, 0.0  # By the last period's pace; and the latest time.

    @property
    def alive(self) -> np.ndarray:
        return self.status == FINISHED

    def stop(self, rows: np.ndarray, status: int, start: float | np.ndarray) -> None:
        """End those of the rows that are still running."""
        rows = rows & self.alive
        self.status[rows], self.start = status, np.where(rows, start, self.start)
        self.intact = self.intact and not rows.any()


class WatchedField:
    """The rate on one interval of the input. A row that has stopped stands still."""

    def __init__(self, job: Job) -> None:
        self.job, self.rows = job, Rows(job)
        self.held, self.steady, self.since = job.inputs, job.inputs, 0.0
        equations = job.field
        rates = equations.program(equations.rates)
        self.rates = torch_backend.bind(rates, job.weights, job.x0, [job.theta])
        self.timed = equations.t in rates.nodes or job.stop is not None
        self.origin = job.x0.new_full((1,), job.origin)
        if job.stop is not None:
            start = Program(rates.inputs, [opening(equations, job.stop.condition, job.dt or 0.0)])
            self.opening = torch_backend.bind(start, job.weights, job.x0, [job.theta])
            self.event = torch_backend.bind(equations.program([job.stop.condition]), job.weights, job.x0, [job.theta])
        self.adaptive = job.method in ADAPTIVE and job.method != "scipy_solver"
        if self.adaptive or (job.stop is not None and job.method not in SYMPLECTIC):
            self.callback_step = self._before_step  # torchdiffeq looks for this name.

    def on_interval(self, index: int) -> "WatchedField":
        """A field with that interval's input."""
        field = copy.copy(self)
        field.held, field.since = self.job.inputs[:, index], self.job.t[index]
        field.steady = field.held[:, 0]
        if hasattr(self, "callback_step"):
            field.callback_step = field._before_step
        return field

    def _arguments(self, t: Tensor, x: Tensor) -> list[Tensor]:
        u = self.steady if self.held.shape[-2] == 1 else value_at(self.held, t - self.since)
        return [t + self.origin if self.timed else self.origin, x, u]

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        rate = self.rates(self._arguments(t, x))
        if self.rows.intact and (
            self.job.method not in ADAPTIVE or (self.adaptive and np.abs(as_array(rate)).max() < HUGE)
        ):
            return rate
        moving = self.rows.alive
        if self.job.method in ADAPTIVE:
            valid = np.abs(as_array(rate)).max(-1) < HUGE
            self.rows.invalid |= ~valid
            moving = moving & valid
        if self.job.method == "scipy_solver":  # It reports no steps, and cannot back off from a NaN.
            self.rows.stop(self.rows.invalid, DIVERGED, float(t))
            if self._is_late(float(t), 4 * PACE_STEPS):
                self.rows.stop(moving, STALLED, float(t))
            if not self.rows.alive.any():
                raise Stopped
        return rate if moving.all() else torch.where(torch.as_tensor(moving, device=x.device)[:, None], rate, 0)

    def worst_row(self, scaled: Tensor) -> Tensor:
        """The error norm. A mean over the batch would let quiet rows hide a busy one's error."""
        rows = self.rows
        error = np.sqrt(np.square(np.fmin(np.abs(as_array(scaled)), 1e9)).mean(-1))
        rows.error = np.where(rows.alive, np.where(rows.invalid, 1e9, error), 0.0)
        return scaled.new_tensor(rows.error.max())

    def _before_step(self, time: Tensor, x: Tensor, size: Tensor) -> None:
        rows, job, t, dt = self.rows, self.job, float(time), float(size)
        self.visit(t, x)
        if not self.adaptive:
            return
        worst = rows.error >= rows.error.max()
        if dt < max(16 * np.spacing(t), 1e-18 * job.t[-1]) and rows.error.any():
            rows.stop(worst, DIVERGED, t)
        usual = (t - rows.milestone) / PACE_STEPS
        if self._is_late(t, PACE_STEPS):
            rows.stop(worst, DIVERGED if dt < 1e-2 * usual else STALLED, t)
        rows.step_size, rows.invalid = dt, np.zeros_like(rows.invalid)

    def _is_late(self, t: float, period: int) -> bool:
        """Count a step, and say if a second period running has just ended at a pace that cannot reach the end."""
        rows, job = self.rows, self.job
        rows.steps += 1
        if rows.steps % period or not rows.alive.any():
            return False
        covered, rows.milestone = t - rows.milestone, t
        rows.needed = rows.steps + (job.t[-1] - t) * period / max(covered, 1e-300)
        # Steps that keep growing, as they do while a stiff system settles, say nothing of those to come.
        slow, rows.covered = (
            rows.needed >= job.max_steps and (covered < 1.5 * rows.covered or rows.steps >= job.max_steps),
            covered,
        )
        rows.slow_periods = rows.slow_periods + 1 if slow else 0  # One alone may be an orbit's close pass.
        return rows.slow_periods >= 2

    def visit(self, t: float, x: Tensor) -> Tensor:
        """Note an accepted state, and stop the rows whose event it has passed. Returns a state to go on from."""
        rows, job = self.rows, self.job
        rows.reached = t
        if job.stop is not None and (rows.last is None or t > rows.last[0]):
            value = (self.event if rows.last else self.opening)(self._arguments(x.new_tensor(t), x))
            now = value[:, 0].detach().cpu().numpy()
            if rows.last is not None:
                start, before, then = rows.last
                rising, falling = (then < 0) & (now >= 0), (then > 0) & (now <= 0)
                fired = rows.alive & ((rising & (job.stop.direction >= 0)) | (falling & (job.stop.direction <= 0)))
                if fired.any():
                    rows.stop(fired, EVENT, start)
                    rows.length[fired] = t - start
                    rows.before = torch.where(torch.as_tensor(fired, device=x.device)[:, None], before, rows.before)
            rows.last = t, x, now
        return x if rows.intact else x.nan_to_num(0, 0, 0)

    def screen(self, t: np.ndarray, path: Tensor) -> None:
        """Stop the rows that are not finite somewhere on a path of shape (time, rows, state)."""
        bad = ~(path.detach().abs().amax(-1) < HUGE).cpu().numpy()
        self.rows.stop(np.asarray(bad.any(0)), DIVERGED, t[np.maximum(bad.argmax(0) - 1, 0)])
