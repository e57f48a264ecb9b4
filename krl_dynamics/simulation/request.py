"""Checking a rollout's arguments, once, and putting them in the form that the engines take."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, RolloutError, check_choice
from krl_dynamics.dynamics.tensors import Array, as_array, as_tensor, has_derivative, to_array, to_tensor
from krl_dynamics.physics.system import System

MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**34  # Bytes.


def checked_times(t: Any) -> np.ndarray:
    """The output times, shape (time,): all increasing, or all decreasing."""
    if isinstance(t, torch.Tensor) and has_derivative(t):
        raise KRLError(
            "A rollout has no derivative by its output times. Pass t.detach(); to learn a duration, multiply the "
            "rates by a parameter."
        )
    times = to_numpy(t, "t")
    if times.ndim != 1 or not len(times):
        raise KRLError(f"t has shape {times.shape}. Give the output times as one list, such as [0, 0.1, 0.2].")
    later = times[1:] < times[:-1] if times[-1] < times[0] else times[1:] > times[:-1]
    if not (np.count_nonzero(later) == len(later) and math.isfinite(times[0]) and math.isfinite(times[-1])):
        at = int((np.isfinite(times) & np.r_[True, later]).argmin())
        raise KRLError(f"t must be finite and in order, but t[{at}] is {times[at]:g}. Sort it, and drop repeats.")
    return times


def checked_start(system: System, x0: Any) -> Array:
    """The start states, shape (..., state). Trailing states that have a value at rest may be left out."""
    start = to_array(x0, "x0")
    if not start.ndim or not system.essential <= start.shape[-1] <= len(system.state) or 0 in start.shape:
        raise KRLError(
            f"x0 has shape {tuple(start.shape)}, but its last axis must hold {list(system.state)}. "
            "model.state() builds one from named values."
        )
    return start


def checked_inputs(system: System, u: Any, count: int, device: torch.device) -> Array:
    """The inputs at all `count` times, shape (..., time, input). The last is repeated if it was left out."""
    names = system.inputs
    if u is None or (isinstance(u, Mapping) and not u):
        return np.zeros((count, len(names)))
    if isinstance(u, Mapping):
        for name in u:
            check_choice("input", name, names)
        columns = [to_tensor(u.get(name, 0.0), f"input {name!r}", device) for name in names]
        try:
            u = torch.stack(torch.broadcast_tensors(*columns), -1)
        except RuntimeError:
            raise KRLError("The inputs have different shapes. Give each one number, or one for each time.") from None
        u = u.expand(count, -1) if u.ndim == 1 else u
    inputs = to_array(u, "u", device)
    if not names and 0 not in inputs.shape:
        raise KRLError("u is given, but the system has no inputs. Leave it out, or add inputs to the system.")
    if inputs.ndim < 2 and len(names) == 1:
        inputs = (as_tensor(inputs).expand(count) if inputs.ndim == 0 else inputs)[:, None]
    if inputs.ndim < 2 or inputs.shape[-1] != len(names) or inputs.shape[-2] not in (count, max(count - 1, 1)):
        raise KRLError(
            f"u has shape {tuple(inputs.shape)}. With {count} times and the inputs {list(names)}, it must be "
            f"(..., {count}, {len(names)}) or (..., {count - 1}, {len(names)})."
        )
    finite = np.isfinite(as_array(inputs))
    if not finite.all():
        raise KRLError(f"u is not finite at index {np.argwhere(~finite)[0].tolist()}. Fill the gap.")
    return inputs if inputs.shape[-2] == count else inputs[..., np.minimum(np.arange(count), count - 2), :]


def batch_shape(start: Array, inputs: Array, theta: Array) -> tuple[int, ...]:
    """The shape that the arguments' batch axes broadcast to."""
    shapes = tuple(start.shape)[:-1], tuple(inputs.shape)[:-2], tuple(theta.shape)[:-1]
    try:
        batch = np.broadcast_shapes(*shapes) if shapes[1] or shapes[2] else shapes[0]
    except ValueError:
        raise KRLError(f"x0, u and the parameters have the batch shapes {shapes}. Make them match.") from None
    if 0 in batch:
        raise KRLError(f"u or the parameters have the empty batch shape {batch}. Give at least one row.")
    return batch


def check_transforms() -> None:
    """Refuse to run inside torch.func, whose tensors hide the numbers that steps and events are decided by."""
    if torch._C._are_functorch_transforms_active():
        raise KRLError(
            "rollout does not work inside torch.func's transforms. Use torch.autograd.grad, torch.autograd.forward_ad "
            "or krl.transition_matrix for derivatives, and batch axes in the place of vmap."
        )


def check_parameters(system: System, theta: Array, names: Iterable[str]) -> None:
    """Raise unless the named columns of `theta` are finite and within their bounds."""
    columns = dict(zip(system.parameters, np.moveaxis(as_array(theta), -1, 0), strict=True))
    for name in names:
        values, low, high = np.ravel(columns[name]), system.parameters[name].min, system.parameters[name].max
        wrong = values[~(np.isfinite(values) & (low <= values) & (values <= high))]
        if len(wrong):
            raise KRLError(
                f"Parameter {name!r} is given as {wrong[0]:g}, and must be a finite number in [{low:g}, {high:g}]. "
                "Change the value, or the bounds in the system."
            )


def checked_positive(what: str, value: Any) -> float:
    """A finite number above zero."""
    number = value if isinstance(value, float) else to_numpy(value, what)
    if getattr(number, "ndim", 0) or not 0 < number < math.inf:
        raise KRLError(f"{what} must be one finite number above zero; got {value!r}.")
    return float(number)


def check_memory(numbers: float, remedy: str) -> None:
    """Refuse a rollout that would hold more numbers than fit in half of this computer's memory."""
    if 8 * numbers > MEMORY / 2:
        raise RolloutError(
            f"This rollout needs about {8 * numbers / 1e9:,.1f} GB of memory, and the limit is {MEMORY / 2e9:.1f} GB. "
            f"{remedy}, or run fewer rows at once."
        )
