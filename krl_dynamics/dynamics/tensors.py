"""Users' arrays as float64 tensors."""

from typing import Any

import torch
from torch import Tensor

from krl_dynamics.base.arrays import to_numpy


def to_tensor(value: Any, what: str, device: torch.device | None = None) -> Tensor:
    """A float64 tensor that keeps any gradient; `what` names the value in an error."""
    if isinstance(value, Tensor):
        return value.to(device, torch.float64)
    return torch.tensor(to_numpy(value, what).copy(), device=device)
