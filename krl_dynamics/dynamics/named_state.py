"""A state from named values, with velocities turned into momenta, and with what a start leaves out at rest."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.graph import Node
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
    t, x, u, theta, wanted = table.split([1, size, len(system.inputs), len(parameters), n], -1)
    others = torch.cat([u[..., equations.sources], theta], -1)
    for momentum, velocity in zip(system.momenta, system.velocities, strict=True):
        if momentum in given and velocity in given:
            raise KRLError(f"Both {momentum} and {velocity} are given, and each settles the other. Give one.")

    def compute(nodes: Sequence[Node], state: Tensor) -> Tensor:
        return torch_backend.run(equations.program(nodes), [t, state, others], weights)

    unknown = [i for i, momentum in enumerate(system.momenta) if momentum not in given]
    x = _with_velocities(equations, compute, x, wanted, unknown) if unknown else x.clone()
    known = {i for i, name in enumerate(system.state) if name in given}
    return x if known >= equations.rest.keys() else compute(equations.completed(known), x)


def completed_state(equations: Equations, weights: nn.Module, t: Tensor, x: Tensor, u: Tensor, theta: Tensor) -> Tensor:
    """The whole state, shape (..., state), from a start that may leave out trailing states. They are then at rest.

    Args:
        t: Shape (...).
        x: Shape (..., count), with a count from `system.essential` to the number of states.
        u: The system's inputs at that time, shape (..., inputs).
        theta: Shape (..., parameters).
    """
    count, size = x.shape[-1], len(equations.x)
    if count == size:
        return x
    groups = [t[..., None], nn.functional.pad(x, (0, size - count)), u[..., equations.sources], theta]
    return torch_backend.run(equations.program(equations.completed(range(count))), groups, weights)


def _with_velocities(
    equations: Equations,
    compute: Callable[[Sequence[Node], Tensor], Tensor],
    x: Tensor,
    wanted: Tensor,
    unknown: list[int],
) -> Tensor:
    """The state with the `unknown` momenta chosen so that their velocities are the `wanted` ones."""
    system, n, size = equations.system, wanted.shape[-1], x.shape[-1]

    def error(state: Tensor) -> Tensor:
        return (compute(equations.velocities, state) - wanted)[..., unknown]

    # The chart is exact unless velocity is nonlinear in momentum; Newton's method does the rest.
    axes = torch.eye(size, dtype=x.dtype, device=x.device)[[n + i for i in unknown]]
    guess = compute(equations.mechanics.chart, torch.cat([x[..., :n], wanted, x[..., 2 * n :]], -1))
    x = x + guess @ axes.T @ axes
    for _ in range(100):
        miss = error(x)
        size_now = miss.detach().norm(dim=-1, keepdim=True)
        open_rows = ~(size_now <= 1e-13 * wanted.norm(dim=-1, keepdim=True) + 1e-15)
        if not open_rows.any():
            return x
        with torch.no_grad():
            nudge = 1e-6 * x[..., n : 2 * n].norm(dim=-1, keepdim=True) + 1e-9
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
