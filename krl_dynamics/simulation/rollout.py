"""`rollout`: simulate a model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.workers import checked_jobs
from krl_dynamics.dynamics import region
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.tensors import Array, as_tensor
from krl_dynamics.simulation import driver, methods, request
from krl_dynamics.simulation.holds import HOLDS, polynomials
from krl_dynamics.simulation.job import Job

CPU = torch.device("cpu")
MAX_STEPS = {"torch": 1e7, "compiled": 1e10}


@dataclass(frozen=True, eq=False)
class Rollout:
    """Simulated trajectories, whether each one can be used, and how they were made."""

    t: Tensor  # (time,) [s]
    x: Tensor  # (..., time, state); NaN after a failure, and standing still after an event
    ok: Tensor  # (...) bool; False where the solve failed
    u: Tensor  # (..., time, input)
    event_t: Tensor  # (...) [s]; NaN where no event came. The state there is x[..., -1, :].
    parameters: Mapping[str, Any]  # Those that were given in place of the model's own.
    method: str
    dt: float | None
    hold: str
    engine: str
    model: Model = field(repr=False)

    def __getitem__(self, formula: str) -> Tensor:
        """A state, `_dot`, `_ddot` or output, or any formula in them; shape (..., time)."""
        theta = self.model.theta(self.parameters, self.x.device)[..., None, :]
        return self.model.observe(
            formula, self.x, self.t, self.u, dict(zip(self.model.values, theta.unbind(-1), strict=True))
        )

    @property
    def outside(self) -> Tensor:
        """Whether each point lies beyond the states and inputs that the model was fitted on; shape (..., time)."""
        beyond = region.outside(self.model, lambda name: self[name].numpy(force=True), tuple(self.x.shape[:-1]))
        return torch.as_tensor(beyond, device=self.x.device)


def rollout(
    model: Model,
    x0: Any,
    t: Any,
    u: Any = None,
    method: str = "dopri5",
    dt: float | None = None,
    engine: str = "auto",
    parameters: Mapping[str, Any] | None = None,
    *,
    hold: str | None = None,
    event: str | None = None,
    direction: int = 0,
    adjoint: bool = False,
    on_failure: str = "raise",
    rtol: float | None = None,
    atol: float | None = None,
    max_steps: int | None = None,
    n_jobs: int | None = None,
) -> Rollout:
    """Simulate from `x0` at `t[0]`, and return the state at each time in `t`. Batch axes broadcast.

    Args:
        x0: Shape (..., state). Its device is the rollout's.
        t: Increasing times [s], shape (time,).
        u: Shape (..., time, input) or (..., time - 1, input), or a dictionary by name. Zero if left out.
        method: Any of torchdiffeq's, or the symplectic "verlet", "gauss2" and "gauss4".
        dt: The largest step [s]. Left out, a fixed-step method finds one; rk4 takes a fitted model's own.
        engine: "torch", "compiled", or "auto": compiled for a fixed-step method when no gradient is wanted. One is
            wanted if an argument requires it, or if `x0` is a tensor and the model has trainable weights.
        parameters: Values in place of the model's own, each a number or of shape (...).
        hold: What the input does between samples: "zero", "linear" or "cubic". By default, `model.hold`.
        event: A formula. Each row stops where it crosses zero, not counting a zero at the start.
        direction: 1 counts only upward crossings, -1 only downward ones, and 0 both.
        adjoint: Save memory in the backward pass by integrating again.
        on_failure: "raise", or "flag" to mark failed rows in `ok`.
        rtol, atol: An adaptive method's tolerances, which each row meets by itself.
        max_steps: A limit on the steps of one row.
        n_jobs: How many of joblib's workers share the rows, on the compiled engine. By default, this process's threads.
    """
    if not isinstance(model, Model):
        raise KRLError(f"rollout takes a Model, not a {type(model).__name__}. Pass krl.Model(system) or fit.model.")
    hold = model.hold if hold is None else hold
    check_choice("method", method, methods.METHODS)
    check_choice("engine", engine, ("auto", "torch", "compiled"))
    check_choice("hold", hold, HOLDS)
    check_choice("on_failure", on_failure, ("raise", "flag"))
    if direction not in (-1, 0, 1):
        raise KRLError(f"direction must be 1 (upward), -1 (downward) or 0 (both); got {direction!r}.")
    if event is not None and (adjoint or method == "scipy_solver"):
        raise KRLError("An event works neither with the adjoint nor with scipy_solver. Leave out one of them.")
    if method == "verlet":
        methods.check_separable(model.equations, len(model.system.coordinates))

    start, times = request.checked_start(model.system, x0), request.checked_times(t)
    device = start.device if isinstance(start, Tensor) else None
    inputs: Any = request.checked_inputs(model.system, u, len(times), device or CPU)
    theta = np.array([*model.values.values()], float) if parameters is None else model.theta(parameters, device or CPU)
    if parameters:
        request.check_parameters(model.system, theta, parameters)
    shapes = tuple(start.shape)[:-1], tuple(inputs.shape)[:-2], tuple(theta.shape)[:-1]
    try:
        batch = np.broadcast_shapes(*shapes) if shapes[1] or shapes[2] else shapes[0]
    except ValueError:
        raise KRLError(f"x0, u and the parameters have the batch shapes {shapes}. Make them match.") from None
    rows = math.prod(batch)
    if not rows:
        raise KRLError(f"u or the parameters have the empty batch shape {batch}. Give at least one row.")
    numbers = rows * len(times) * (start.shape[-1] + 4 * inputs.shape[-1] * (inputs.ndim > 2))
    request.check_memory(numbers, "Ask for fewer output times (dt sets the step by itself)")

    def flat(values: Array, axes: int, may_share: bool = True) -> Array:
        if values.ndim == axes and may_share:
            return values[None]
        tail = values.shape[values.ndim - axes :]
        return _broadcast(values, (*batch, *tail)).reshape(rows, *tail)

    trainable = (isinstance(x0, Tensor) or engine == "torch") and any(w.requires_grad for w in model.parameters())
    given = any(isinstance(values, Tensor) and values.requires_grad for values in (start, inputs, theta))
    engine = driver.pick_engine(
        model, engine, method, device in (None, CPU), torch.is_grad_enabled() and given, trainable
    )
    tracking = torch.is_grad_enabled() and engine == "torch" and (given or trainable)
    if method == "scipy_solver" and tracking:
        if given or adjoint:
            raise KRLError("scipy_solver gives no gradients. Use method='dopri5'.")
        tracking = False
    relative = request.checked_positive("rtol", methods.ADAPTIVE.get(method, 1e-9) if rtol is None else rtol)
    job = Job(
        x0=flat(start, 1, may_share=False),
        origin=float(times[0]),
        t=times - times[0],
        inputs=flat(polynomials(times, inputs, hold), 3),
        theta=flat(theta, 1),
        method=method,
        dt=None if dt is None else request.checked_positive("dt", dt),
        event=None if event is None else model.equations.formula(event, "the event"),
        event_text=event,
        direction=int(direction),
        adjoint=adjoint and tracking,
        rtol=relative,
        atol=request.checked_positive("atol", relative / 100 if atol is None else atol),
        max_steps=int(request.checked_positive("max_steps", MAX_STEPS[engine] if max_steps is None else max_steps)),
        n_jobs=checked_jobs(n_jobs),
    )
    with torch.set_grad_enabled(tracking):
        job = driver.with_step(model, job, engine)
        x, ok, event_t = driver.run(model, job, engine, batch if on_failure == "raise" else None)
    return Rollout(
        t=as_tensor(times.copy(), device),
        x=as_tensor(x.reshape(*batch, *x.shape[1:])),
        ok=as_tensor(ok.reshape(batch), device),
        u=as_tensor(_broadcast(inputs, (*batch, *inputs.shape[-2:])), device),
        event_t=as_tensor(event_t.reshape(batch), device),
        parameters=dict(parameters or {}),
        method=method,
        dt=job.dt,
        hold=hold,
        engine=engine,
        model=model,
    )


def _broadcast(values: Array, shape: tuple[int, ...]) -> Array:
    return values if values.shape == shape else as_tensor(values).expand(shape)
