"""A graph with its inputs and outputs in order: what a backend compiles."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from krl_dynamics.base.graph.node import ELEMENTWISE, Node, Weight, constant, ordered


class Program:
    """Outputs as a function of scalar inputs and stored weights."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node | float]) -> None:
        self.inputs = list(inputs)
        self.outputs = [constant(output) for output in outputs]
        self.nodes = ordered(self.outputs)
        self.weights = list(dict.fromkeys(node.value for node in self.nodes if isinstance(node.value, Weight)))
        self.width = sum(max(output.size, 1) for output in self.outputs)  # Numbers out, with vectors spread.

    def run(self, inputs: Sequence[Any], operations: Mapping[str, Callable[..., Any]]) -> list[Any]:
        """Interpret the graph. An operation receives its node's `value`, if it has one, then its arguments."""
        return self.bound(operations)(inputs)

    def bound(self, operations: Mapping[str, Callable[..., Any]]) -> Callable[[Sequence[Any]], list[Any]]:
        """`run` as a function of the inputs, with the constants and the weights fetched once."""
        given, fixed, tape = set(self.inputs), {}, []
        for node, spent in zip(self.nodes, self.spent, strict=True):
            if node not in given:
                operation = operations[node.op] if node.value is None else partial(operations[node.op], node.value)
                if node.args:
                    tape.append((node, operation, node.args, spent))
                else:
                    fixed[node] = operation()

        def run(inputs: Sequence[Any]) -> list[Any]:
            values = fixed | dict(zip(self.inputs, inputs, strict=True))
            for node, operation, args, spent in tape:
                values[node] = operation(*map(values.__getitem__, args))
                for arg in spent:
                    del values[arg]
            return [values[output] for output in self.outputs]

        return run

    def __call__(self, *inputs: Any) -> np.ndarray:
        """A graph of scalars on NumPy arrays that broadcast together. The outputs are stacked on a last axis."""
        arrays = [np.asarray(item, dtype=float) for item in inputs]
        with np.errstate(all="ignore"):
            outputs = self.run(arrays, {**ELEMENTWISE, "const": np.float64})
        result = np.empty((*np.broadcast_shapes(*(array.shape for array in arrays)), len(outputs)))
        for i, output in enumerate(outputs):
            result[..., i] = output
        return result

    @cached_property
    def spent(self) -> list[list[Node]]:
        """For each node, the arguments that nothing later needs, so that their arrays can be freed."""
        needed = set(self.outputs)
        spent = []
        for node in reversed(self.nodes):
            spent.append([arg for arg in dict.fromkeys(node.args) if arg not in needed])
            needed.update(node.args)
        return spent[::-1]
