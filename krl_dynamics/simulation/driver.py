"""Running a checked job: its engine, its step, and what becomes of the rows that stop early."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from krl_dynamics.base.errors import KRLError, RolloutError
from krl_dynamics.base.graph import depends_on
from krl_dynamics.base.workers import each, shares
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.tensors import Array, as_array, as_tensor
from krl_dynamics.simulation import events, methods, request, torch_engine
from krl_dynamics.simulation.compiled import engine as compiled_engine
from krl_dynamics.simulation.job import DIVERGED, EVENT, FINISHED, NOT_CONVERGED, STALLED, Job, Outcome, steps_in
from krl_dynamics.simulation.step_size import choose_step

_FAILURES = {
    DIVERGED: "diverged at t = {t:.6g} s ({how}). Reduce dt if the step is too large, or else check the formula there",
    NOT_CONVERGED: "had an implicit step that did not converge at t = {t:.6g} s ({how}). Reduce dt, use 'rk4' if a "
    "force jumps, or else check the formula there",
    STALLED: "needed more than max_steps from t = {t:.6g} s ({how}). If a force jumps, as dry friction does, use "
    "method='rk4'; if the model is stiff, use 'scipy_solver'",
}


def pick_engine(model: Model, engine: str, method: str, on_cpu: bool, given: bool, trainable: bool) -> str:
    """The engine to use. `given` and `trainable` say whether an argument, or a weight, wants a gradient."""
    obstacles = {
        f"has no method {method!r}, only {', '.join(methods.FIXED)}": method not in methods.FIXED,
        "cannot run your own nn.Module": not model.compilable,
        "runs only on the CPU": not on_cpu,
        "gives no gradients, and an argument requires one": given,
    }
    found = [text for text, applies in obstacles.items() if applies]
    if engine == "compiled" and found:
        raise KRLError(f"The compiled engine {found[0]}. Use engine='torch'.")
    if engine != "auto":
        return engine
    return "torch" if found or (trainable and torch.is_grad_enabled()) else "compiled"


def _quickest(model: Model, job: Job) -> str:
    return "compiled" if model.compilable and as_tensor(job.x0).is_cpu and job.method in methods.FIXED else "torch"


def _integrate(model: Model, engine: str, job: Job) -> Outcome:
    if job.doomed is not None and job.doomed.any():
        # The others' step might carry these rows over their singularity as if it were not there.
        doomed, plain = job.doomed > 0, replace(job, doomed=None)
        with torch.no_grad():
            finer = replace(plain.rows(doomed), dt=job.doomed[doomed].min(), adjoint=False)
            parts = [_integrate(model, _quickest(model, job), finer)]
        parts += [] if doomed.all() else [_integrate(model, engine, plain.rows(~doomed))]
        return Outcome.joined(parts, np.argsort(np.argsort(~doomed, kind="stable")))
    if engine == "torch":
        return torch_engine.integrate(model, job.in_torch())
    # No share is so small that its vectors would run another way, and so round differently.
    if job.n_jobs is not None and len(spans := shares(len(job.x0), job.n_jobs, compiled_engine.WIDE_ROWS)) > 1:
        whole = replace(job, x0=as_array(job.x0), inputs=as_array(job.inputs), theta=as_array(job.theta), event=None)
        return Outcome.joined(each(_share, [(model, whole.rows(span)) for span in spans], job.n_jobs))
    return compiled_engine.integrate(model.equations, model.residual, job)


def _share(model: Model, job: Job) -> Outcome:
    event = None if job.event_text is None else model.equations.formula(job.event_text, "the event")
    return compiled_engine.integrate(model.equations, model.residual, replace(job, event=event))


def with_step(model: Model, job: Job, engine: str) -> Job:
    """The job with its step settled, if it needs one; or an error if it would take too many, or too much memory."""
    if len(job.t) < 2:
        return job
    dt, equations = job.dt, model.equations
    if dt is None:
        # An event or a brief force in t may fall between two long steps.
        longest = job.t[-1] / 500 if job.event is not None or depends_on(equations.rates, [equations.t]) else None
        if job.method in methods.ADAPTIVE:
            dt = longest
        elif model.dt is not None and job.method == "rk4":
            dt = model.dt
        else:
            # The multistep methods are about as accurate as heun3, which can be compiled.
            probe = replace(job, method=job.method if job.method in methods.FIXED else "heun3")
            prober = _quickest(model, probe)
            dt, doomed = choose_step(probe, partial(_integrate, model, prober), longest, prober == "compiled")
            job = replace(job, doomed=doomed)
        if dt is None:
            return job
        job = replace(job, dt=dt)
    steps = (steps_in(job.t[-1:], dt) if job.method in methods.ADAPTIVE else job.counts).sum(dtype=float)
    if steps > job.max_steps:
        raise RolloutError(
            f"This rollout needs {steps:.3g} steps of {dt:.3g} s, and the {engine} engine's limit is "
            f"{job.max_steps:.3g}. Raise dt or max_steps, or simulate a shorter time."
        )
    if torch.is_grad_enabled() and not job.adjoint:
        # A gradient keeps each operation of a step: its values, and about 60 numbers' worth of bookkeeping.
        kept = 4 * sum(60 + len(job.x0) * max(node.size, 1) for node in equations.program(equations.rates).nodes)
        request.check_memory(steps * kept, "If you want no gradient, use torch.no_grad(); or pass adjoint=True")
    return job


def run(model: Model, job: Job, engine: str, batch: tuple[int, ...] | None) -> tuple[Array, np.ndarray, Array]:
    """The states, which rows are sound, and the event times. A failure raises, unless `batch` is None."""
    outcome = _integrate(model, engine, job)
    ok, never = outcome.status == FINISHED, outcome.start * np.nan
    if len(job.t) > 1 and np.count_nonzero(ok) == len(ok):  # A start that is not finite fails in its first step.
        return outcome.x, ok, never
    sound = np.isfinite(as_array(job.x0)).all(-1)
    job, outcome = job.in_torch(), outcome.in_torch()
    x, event_t, fired = outcome.x, as_tensor(never, outcome.x.device), outcome.status == EVENT
    ok = sound & (ok | fired)
    if not ok.all() and batch is not None:
        row = int(ok.argmin())
        dt = job.dt if job.doomed is None else job.doomed[row] or job.dt
        how = job.method + (f", dt={dt:.3g} s" if dt else "")
        problem = "started from a state that is not finite. Check x0"
        if sound[row]:
            problem = _FAILURES[outcome.status[row]].format(t=job.origin + outcome.start[row], how=how)
        place = tuple(map(int, np.unravel_index(row, batch))) if len(batch) > 1 else row
        raise RolloutError(
            f"{(~ok).sum()} of {len(ok)} trajectories failed. Row {place} {problem}; "
            "or pass on_failure='flag' and inspect Rollout.ok."
        )
    after = torch.as_tensor(np.arange(len(job.t)) > outcome.interval[:, None], device=x.device)[..., None]
    failed = torch.as_tensor(~ok, device=x.device)[:, None, None]
    if not ok.all() and x.requires_grad:
        # A NaN in one row would reach the gradient of every shared weight, so the sound rows run again alone.
        x = torch.where(after & failed, torch.nan, x.detach())
        if ok.any():
            again, _, times = run(model, job.rows(ok), engine, None)
            x[ok], event_t[ok] = as_tensor(again), as_tensor(times, x.device)
        return x, ok, event_t
    ends = torch.full_like(job.x0, torch.nan)
    if fired.any():
        since, ends[fired] = events.locate(model, job, outcome)
        event_t[fired] = job.origin + since
    stopped = failed | torch.as_tensor(fired, device=x.device)[:, None, None]
    return torch.where(after & stopped, ends[:, None], x), ok, event_t
