"""Graph programs on torch tensors."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Program
from krl_dynamics.dynamics.tensors import named_tensors
from krl_dynamics.dynamics.torch_operations import OPERATIONS, lowered


def run(program: Program, groups: list[Tensor], weights: nn.Module) -> Tensor:
    """The outputs, shape (..., outputs), from `groups` of shape (..., count) that together hold the inputs."""
    return bind(program, weights, groups[1])(groups)  # The state sets the device.


def bind(
    program: Program, weights: nn.Module, like: Tensor, steady: Sequence[Tensor] = ()
) -> Callable[[list[Tensor]], Tensor]:
    """`run` as a function of the groups, for calling many times on the device of `like`.

    Args:
        steady: The last groups, if they are the same in every call. The function then takes only the others.
    """
    named = dict(named_tensors(weights)) if program.weights else {}
    arrays = {weight: named[weight.name].to(like) for weight in program.weights}
    operations: dict[str, Callable] = {
        **OPERATIONS,
        "const": partial(like.new_full, ()),  # Torch would wrap a Python number at every use.
        "weight": arrays.__getitem__,
        "transposed": {weight: array.T for weight, array in arrays.items() if array.ndim == 2}.__getitem__,
        "module": lambda part, features: _call(weights, part[0], part[1], features),
        "module_gradient": lambda part, *arguments: _gradient(weights, part, *arguments),
    }
    last, prepared = _columns(steady), dict[tuple[torch.Size, ...], tuple[Callable, tuple[int, ...]]]()

    def compute(groups: list[Tensor]) -> Tensor:
        shapes = tuple([group.shape for group in groups])
        if shapes not in prepared:
            batch, full = _batch(*shapes, *(group.shape for group in steady))
            prepared[shapes] = lowered(program, full).bound(operations), batch
        evaluate, batch = prepared[shapes]
        return evaluate([batch, *_columns(groups), *last])[0]

    return compute


@lru_cache
def _batch(*shapes: torch.Size) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """The groups' common batch shape, and for each of their scalars whether it has that shape already."""
    batch = np.broadcast_shapes(*(shape[:-1] for shape in shapes if shape[-1]))
    return batch, tuple(shape[:-1] == batch for shape in shapes for _ in range(shape[-1]))


def _columns(groups: Sequence[Tensor]) -> list[Tensor]:
    """The scalars. Each keeps a last axis of one, so that it broadcasts against a vector."""
    columns: list[Tensor] = []
    for group in groups:
        count = group.shape[-1]
        columns += group.split_with_sizes([1] * count, -1) if count > 1 else [group] * count
    return columns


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


def _gradient(weights: nn.Module, part: tuple[str, int, int], features: Tensor, *directions: Tensor) -> Tensor:
    """The gradient of the output that `part` names, after its derivative along each direction."""

    def total(rows: Tensor, *along: Tensor) -> Tensor:
        if not along:
            return _call(weights, part[0], part[1], rows)[..., part[2]].sum()
        return (torch.func.grad(total)(rows, *along[1:]) * along[0]).sum()

    tracking = torch.is_grad_enabled()
    # Inference mode would otherwise give a zero gradient without a word.
    with torch.inference_mode(False), torch.set_grad_enabled(tracking):
        return torch.func.grad(total)(*(item.clone() for item in torch.broadcast_tensors(features, *directions)))
