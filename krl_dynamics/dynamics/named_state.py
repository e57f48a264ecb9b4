"""A state from named values, with velocities turned into momenta."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.equations import Equations
from krl_dynamics.dynamics.tensors import to_tensor


def state_from_names(
    equations: Equations, weights: nn.Module, parameters: Mapping[str, float], given: Mapping[str, Any]
) -> Tensor:
    """The state, shape (..., state), at which the named variables take the given values."""
    system = equations.system
    names = ["t", *system.state, *system.inputs, *parameters]
    for name in given:
        check_choice("variable", name, [*system.state, *system.velocities, "t", *system.inputs, *parameters])
    device = next((value.device for value in given.values() if isinstance(value, Tensor)), None)
    values = {**dict.fromkeys([*names, *system.velocities], 0.0), **parameters, **given}
    try:
        columns = torch.broadcast_tensors(*(to_tensor(value, name, device) for name, value in values.items()))
    except RuntimeError:
        raise KRLError("The values have different shapes. Give each one number, or one for each row.") from None
    table, n, size = torch.stack(columns, -1), len(system.coordinates), len(system.state)
    t, x, rest, wanted = table.split([1, size, len(names) - size - 1, n], -1)
    for momentum, velocity in zip(system.momenta, system.velocities, strict=True):
        if momentum in given and velocity in given:
            raise KRLError(f"Both {momentum} and {velocity} are given, and each settles the other. Give one.")
    unknown = [i for i, momentum in enumerate(system.momenta) if momentum not in given]
    if not unknown:
        return x.clone()

    def compute(nodes: Any, state: Tensor) -> Tensor:
        return torch_backend.run(equations.program(nodes), [t, state, rest], weights)

    def error(state: Tensor) -> Tensor:
        return (compute(equations.velocities, state) - wanted)[..., unknown]

    # The chart is exact unless velocity is nonlinear in momentum; Newton's method does the rest.
    axes = torch.eye(size, dtype=x.dtype, device=x.device)[[n + i for i in unknown]]
    guess = compute(equations.mechanics.chart, torch.cat([x[..., :n], wanted], -1))
    x = x + guess @ axes.T @ axes
    for _ in range(100):
        miss = error(x)
        size_now = miss.detach().norm(dim=-1, keepdim=True)
        open_rows = ~(size_now <= 1e-13 * wanted.norm(dim=-1, keepdim=True) + 1e-15)
        if not open_rows.any():
            return x
        with torch.no_grad():
            nudge = 1e-6 * x[..., n:].norm(dim=-1, keepdim=True) + 1e-9
            slopes = torch.stack([(error(x + nudge * axis) - miss) / nudge for axis in axes], -1)
        step = torch.where(open_rows, torch.linalg.solve_ex(slopes, miss)[0].nan_to_num(), 0) @ axes
        for _ in range(30):
            worse = open_rows & ~(error(x - step).norm(dim=-1, keepdim=True) < size_now)
            if not worse.any():
                break
            step = torch.where(worse, step / 2, step)
        if (worse == open_rows).all():
            break
        x = x - step
    if (error(x).norm(dim=-1) <= 1e-9 * wanted.norm(dim=-1) + 1e-12).all():
        return x
    raise KRLError(f"No momentum gives that velocity. Check the values, or give {', '.join(system.momenta)} directly.")
