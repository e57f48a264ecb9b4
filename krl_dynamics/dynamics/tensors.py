"""Users' arrays as float64 tensors, and a module's tensors by name."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.base.arrays import to_numpy

Array = np.ndarray | Tensor


def named_tensors(module: nn.Module, prefix: str = "") -> list[tuple[str, Tensor]]:
    """The items of `state_dict`, in a fraction of its time, which would be felt in a short rollout."""
    own = module._parameters | module._buffers
    items = [(prefix + name, tensor) for name, tensor in own.items() if tensor is not None]
    for name, child in module._modules.items():
        if child is not None:
            items += named_tensors(child, f"{prefix}{name}.")
    return items


def standing_in(tensors: dict[str, Tensor]) -> nn.Module:
    """A module whose `named_tensors` are these, to stand in for a built-in residual."""
    module = nn.Module()
    module._buffers |= tensors
    return module


def has_derivative(values: Array) -> bool:
    """Whether autograd follows these numbers, in reverse mode or in forward mode."""
    return isinstance(values, Tensor) and ((values.requires_grad and torch.is_grad_enabled()) or has_tangent(values))


def has_tangent(values: Array) -> bool:
    """Whether these numbers carry a forward-mode derivative."""
    return isinstance(values, Tensor) and torch.autograd.forward_ad.unpack_dual(values).tangent is not None


def as_array(values: Array) -> np.ndarray:
    """The same numbers in NumPy, where they may share their memory."""
    if isinstance(values, np.ndarray):
        return values
    # Forcing is slow even where it has nothing to do.
    return values.numpy(force=True) if values.requires_grad or not values.is_cpu or values.is_neg() else values.numpy()


def as_tensor(values: Array, device: torch.device | None = None) -> Tensor:
    """The same numbers on a device, where they may share their memory."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    return tensor if device is None or device == tensor.device else tensor.to(device)


def to_array(value: Any, what: str, device: torch.device | None = None) -> Array:
    """A tensor in float64 with any gradient, and anything else as a new NumPy array; `what` names it in an error."""
    if isinstance(value, Tensor) and not value.is_complex():
        return value.to(device, torch.float64)
    return to_numpy(value, what).copy()


def to_tensor(value: Any, what: str, device: torch.device | None = None) -> Tensor:
    """As `to_array`, but always a tensor."""
    return as_tensor(to_array(value, what, device), device)
