"""L-BFGS steps for the training loop. Unlike torch's, they back off from a loss that is not finite."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

MEMORY = 20


def lbfgs_steps(weights: Sequence[Tensor], gradient: Callable[[], tuple[Tensor, list[Tensor]]]) -> Iterator[float]:
    """Move `weights` in place, and yield the loss after each step; end when no step lowers it.

    Args:
        gradient: The loss and its derivatives at the weights' present values.
    """

    def flat(tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])

    def visit(point: Tensor) -> tuple[float, Tensor]:
        for weight, part in zip(weights, point.split([weight.numel() for weight in weights]), strict=True):
            weight.detach().copy_(part.view_as(weight))
        value, slopes = gradient()
        return float(value), flat(slopes)

    point = flat(weights)
    value, slope = visit(point)
    pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=MEMORY)
    while slope.isfinite().all() and slope.any():
        step = -_inverse_curvature(pairs, slope) if pairs else -slope / slope.norm()
        for _ in range(20):
            new_value, new_slope = visit(point + step)
            if new_value < value + 1e-4 * float(slope @ step) and new_slope.isfinite().all():
                break
            step = step / 3
        else:
            return
        change = new_slope - slope
        if change @ step > 1e-10 * change.norm() * step.norm():
            pairs.append((step, change))
        else:
            pairs.clear()  # The loss curves downwards here, so the remembered curvature would only give tiny steps.
        point, value, slope = point + step, new_value, new_slope
        yield value


def _inverse_curvature(pairs: Sequence[tuple[Tensor, Tensor]], slope: Tensor) -> Tensor:
    """The two-loop recursion, from pairs of a step and the change in slope along it."""
    shares = []
    for step, change in reversed(pairs):
        shares.append(step @ slope / (step @ change))
        slope = slope - shares[-1] * change
    step, change = pairs[-1]
    slope = slope * (step @ change) / (change @ change)
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        slope = slope + (share - change @ slope / (step @ change)) * step
    return slope
