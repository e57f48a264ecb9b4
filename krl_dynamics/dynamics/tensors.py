"""Users' arrays as float64 tensors, and a module's tensors by name."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from krl_dynamics.base.arrays import to_numpy


def named_tensors(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """The items of `state_dict`, in a fraction of its time, which would be felt in a short rollout."""
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None:
            yield prefix + name, tensor
    for name, child in module._modules.items():
        if child is not None:
            yield from named_tensors(child, f"{prefix}{name}.")


def to_tensor(value: Any, what: str, device: torch.device | None = None) -> Tensor:
    """A float64 tensor that keeps any gradient; `what` names the value in an error."""
    if isinstance(value, Tensor) and not value.is_complex():
        return value.to(device, torch.float64)
    return torch.from_numpy(to_numpy(value, what).copy()).to(device)
