"""Graph programs on torch tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Program
from krl_dynamics.dynamics.tensors import named_tensors


def _on_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a torch function take the graph's constants, which are Python numbers."""

    def wrapped(*args: Any) -> Tensor:
        like = next(arg for arg in args if isinstance(arg, Tensor))
        return function(*(arg if isinstance(arg, Tensor) else like.new_full((), arg) for arg in args))

    return wrapped


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
    **{name: getattr(torch, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "abs", "sign", "floor")},
    "const": float,
    "div": operator.truediv,
    "atan2": _on_tensors(torch.atan2),
    "min": _on_tensors(torch.minimum),
    "max": _on_tensors(torch.maximum),
    "less": _on_tensors(lambda a, b: (a < b).to(a.dtype)),
    "where": _on_tensors(lambda choice, a, b: torch.where(choice != 0, a, b)),
    "item": lambda index, vector: vector if vector.shape[-1] == 1 else vector.narrow(-1, index, 1),
}


def run(program: Program, groups: list[Tensor], weights: nn.Module) -> Tensor:
    """The outputs, shape (..., outputs), from `groups` of shape (..., count) that together hold the inputs."""
    return bind(program, weights, groups[1])(groups)  # The state sets the device.


def bind(program: Program, weights: nn.Module, like: Tensor) -> Callable[[list[Tensor]], Tensor]:
    """`run` as a function of the groups, for calling many times on the device of `like`."""
    named = dict(named_tensors(weights)) if program.weights else {}
    arrays = {weight: named[weight.name].to(like) for weight in program.weights}

    def join(columns: Any, *others: Tensor) -> Tensor:
        tensors = [column if isinstance(column, Tensor) else like.new_full((1,), column) for column in columns]
        shapes = {item.shape[:-1] for item in tensors} | {item.shape[:-1] for item in others if item.ndim > 1}
        if len(shapes) > 1:
            tensors = torch.broadcast_tensors(*tensors, *(item[..., :1] for item in others))[: len(tensors)]
        return torch.cat(tensors, -1)

    evaluate = program.bound(
        {
            **_OPERATIONS,
            "pack": lambda *columns: join(columns),
            "weight": arrays.__getitem__,
            "matvec": lambda weight, vector: nn.functional.linear(vector, arrays[weight]),
            "matvec_t": lambda weight, vector: vector @ arrays[weight],
            "module": lambda part, features: _call(weights, part[0], part[1], features),
            "module_gradient": lambda part, features: _gradient(weights, part[0], part[1], features),
        }
    )

    def compute(groups: list[Tensor]) -> Tensor:
        # A scalar keeps a last axis of one, so that it broadcasts against a vector.
        groups = [group for group in groups if group.shape[-1]]
        return join(evaluate([column for group in groups for column in _columns(group)]), *groups)

    return compute


def _columns(group: Tensor) -> Sequence[Tensor]:
    return [group] if group.shape[-1] == 1 else group.split_with_sizes([1] * group.shape[-1], -1)


def _call(weights: nn.Module, name: str, outputs: int, features: Tensor) -> Tensor:
    module = weights.get_submodule(name)
    dtype = next((weight.dtype for weight in module.parameters()), features.dtype)
    rows = features.reshape(-1, features.shape[-1])
    wanted = f"It must map Model.features, shape (rows, {rows.shape[1]}), to (rows, {outputs}); sees= chooses them."
    try:
        result = module(rows.to(dtype))
    except (RuntimeError, TypeError) as error:
        raise KRLError(f"The residual module failed: {error}. {wanted}") from error
    if not isinstance(result, Tensor):
        raise KRLError(f"The residual module returned a {type(result).__name__}. {wanted}")
    if result.shape not in [(len(rows), outputs), (len(rows),) if outputs == 1 else None]:
        raise KRLError(f"The residual module returned shape {tuple(result.shape)}. {wanted}")
    return result.to(features.dtype).reshape(*features.shape[:-1], outputs)


def _gradient(weights: nn.Module, name: str, outputs: int, features: Tensor) -> Tensor:
    tracking = torch.is_grad_enabled()
    # Inference mode would otherwise give a zero gradient without a word.
    with torch.inference_mode(False), torch.set_grad_enabled(tracking):
        return torch.func.grad(lambda rows: _call(weights, name, outputs, rows).sum())(features.clone())
