"""The KRL unit: knowledge ρ(x) plus M·G(x), with M starting at zero (equations 2 to 4 of the paper)."""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph.node import Node, Weight, apply, matvec, pack, stored

MAX_WIDTH = 4096
MAX_DEPTH = 16


def check_hidden(hidden: Sequence[int]) -> tuple[int, ...]:
    """The widths of the hidden layers, checked."""
    if (
        not isinstance(hidden, list | tuple)
        or len(hidden) > MAX_DEPTH
        or not all(isinstance(width, Integral) and 1 <= int(width) <= MAX_WIDTH for width in hidden)
    ):
        raise KRLError(
            f"hidden must list at most {MAX_DEPTH} layer widths from 1 to {MAX_WIDTH}, such as (8,) or (32, 32); "
            f"got {hidden!r}."
        )
    return tuple(map(int, hidden))


class Network(nn.Module):
    """M·G(x): tanh layers G on scaled inputs, then a linear map M that starts at zero, in the outputs' units.

    It is bounded for any input, and building it leaves torch's global random state alone. With `members`, it is
    an ensemble that runs as one batch: the weights and the output gain a leading axis of that length.
    """

    input_shift: Tensor
    input_scale: Tensor
    output_scale: Tensor

    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int] = (8,), seed: int = 0, members: int | None = None
    ) -> None:
        super().__init__()
        self.sizes = (inputs, *check_hidden(hidden), outputs)
        generator = np.random.default_rng(seed)
        self.matrices, self.biases = nn.ParameterList(), nn.ParameterList()
        for layer, (fan_in, fan_out) in enumerate(pairwise(self.sizes)):
            gain = 0.0 if layer == len(hidden) else 1.0
            shape = (fan_out,) if members is None else (members, fan_out)
            self.matrices.append(torch.tensor(gain * generator.normal(size=(*shape, fan_in)) / max(fan_in, 1) ** 0.5))
            self.biases.append(torch.tensor(gain * generator.normal(size=shape) / 2))
        self.register_buffer("input_shift", torch.zeros(inputs, dtype=torch.float64))
        self.register_buffer("input_scale", torch.ones(inputs, dtype=torch.float64))
        self.register_buffer("output_scale", torch.ones(outputs, dtype=torch.float64))

    def scale_to(self, features: np.ndarray, output_scale: np.ndarray | float) -> None:
        """Standardise the inputs on `features`, shape (rows, inputs), and set the outputs' typical size."""
        spread = features.std(axis=0)
        varies = spread > 1e-9 * np.abs(features).max(axis=0)
        self.input_shift.copy_(torch.as_tensor(features.mean(axis=0)))
        # Data say nothing about an input that never varied, so the network is made blind to it.
        self.input_scale.copy_(torch.as_tensor(np.where(varies, 1 / np.where(varies, spread, 1), 0)))
        self.output_scale.copy_(torch.as_tensor(output_scale, dtype=torch.float64))

    def forward(self, features: Tensor, knowledge: Tensor | None = None) -> Tensor:
        """ρ + M·G(x), shape (..., outputs), from features (..., inputs); M·G(x) alone without `knowledge`.

        An ensemble takes (rows, inputs) or (members, rows, inputs), and gives (members, rows, outputs).
        """
        value = (features - self.input_shift) * self.input_scale
        for layer, (matrix, bias) in enumerate(zip(self.matrices, self.biases, strict=True)):
            value = torch.tanh(value) if layer else value
            value = nn.functional.linear(value, matrix, bias) if bias.ndim == 1 else value @ matrix.mT + bias[:, None]
        value = value * self.output_scale
        return value if knowledge is None else knowledge + value


def trace_network(features: Sequence[Node], hidden: Sequence[int], outputs: int, prefix: str) -> list[Node]:
    """`Network.forward` on graph nodes. Weights are named `prefix` plus their key in `state_dict`."""

    def vector(name: str, size: int) -> Node:
        return stored(Weight(prefix + name, (size,)))

    value = (pack(features) - vector("input_shift", len(features))) * vector("input_scale", len(features))
    for layer, (fan_in, fan_out) in enumerate(pairwise((len(features), *hidden, outputs))):
        matrix = Weight(f"{prefix}matrices.{layer}", (fan_out, fan_in))
        value = matvec(matrix, apply("tanh", value) if layer else value) + vector(f"biases.{layer}", fan_out)
    return (value * vector("output_scale", outputs)).items()
