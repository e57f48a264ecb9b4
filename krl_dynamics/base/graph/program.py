"""A graph with its inputs and outputs in order: what a backend compiles."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from operator import itemgetter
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
        leaves, steps, spare, outputs = self._plan

        def operation(node: Node) -> Callable[..., Any]:
            return operations[node.op] if node.value is None else partial(operations[node.op], node.value)

        fixed = [*(operation(node)() for node in leaves), *[None] * spare]
        tape = [(operation(node), arguments, slot) for node, arguments, slot in steps]

        def run(inputs: Sequence[Any]) -> list[Any]:
            if len(inputs) != len(self.inputs):
                raise ValueError(f"The program takes {len(self.inputs)} inputs, and got {len(inputs)}.")
            values = [*inputs, *fixed]
            for function, arguments, slot in tape:
                values[slot] = function(*arguments(values))
            return [values[slot] for slot in outputs]

        return run

    @cached_property
    def _plan(self) -> tuple[list[Node], list[tuple[Node, Callable[[list], Sequence], int]], int, list[int]]:
        """Places in one list of values: the inputs, the other leaves, then slots that are used again once spent.

        Returns:
            Those leaves; each other node, with what picks its arguments and its slot; the number of those slots; and
            the outputs' places.
        """
        slots = {node: i for i, node in enumerate(self.inputs)}
        leaves = [node for node in self.nodes if not node.args and node not in slots]
        slots |= {node: i for i, node in enumerate(leaves, len(self.inputs))}
        first = end = len(self.inputs) + len(leaves)
        steps, free = list[tuple[Node, Callable[[list], Sequence], int]](), list[int]()
        for node, spent in zip(self.nodes, self.spent, strict=True):
            if node not in slots:
                places = [slots[arg] for arg in node.args]
                free += (slots[arg] for arg in spent if slots[arg] >= first)
                slots[node], end = (free.pop(), end) if free else (end, end + 1)
                pick = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
                steps.append((node, pick, slots[node]))
        return leaves, steps, end - first, [slots[output] for output in self.outputs]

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
