"""A sum of many like terms as one node, so that the graph and its machine code do not grow with their number.

A `loop` node has one argument, a `pack` of sources, and a `Loop` as its `value`. It is the vector

    result = 0;  for each term t:  result[writes[j, t]] += outputs[j](sources[reads[:, t]])  for each j

Its reverse derivative is another loop, which reads where this one writes and writes where it reads.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from krl_dynamics.base.graph.node import Node, constant, make, ordered, pack, substitute, variables

ZERO = constant(0)


class Loop:
    """A body of scalar nodes, and where each term reads and writes. Equal loops give the same node.

    Attributes:
        inputs: The body's variables, one for each row of `reads`.
        outputs: The body's results, one for each row of `writes`.
        reads: Shape (inputs, terms). Positions among the sources.
        writes: Shape (outputs, terms). Positions in the result.
        size: The length of the result.
    """

    def __init__(self, outputs: Sequence[Node], reads: np.ndarray, writes: np.ndarray, size: int) -> None:
        self.inputs, self.outputs = variables("term", len(reads)), tuple(outputs)
        self.reads, self.writes, self.size = reads, writes, size
        self._key = self.outputs, reads.tobytes(), writes.tobytes(), size

    @cached_property
    def nodes(self) -> list[Node]:
        """The body, each node after its arguments."""
        return ordered(self.outputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loop) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def loop(
    outputs: Sequence[Node],
    reads: Mapping[Node, np.ndarray],
    sources: Sequence[Node],
    writes: Sequence[np.ndarray],
    size: int,
) -> Node:
    """The vector of sums. `reads` gives each of the body's inputs a position among the `sources` for every term."""
    constants = {node: sources[at[0]] for node, at in reads.items() if sources[at[0]].op == "const" and not np.ptp(at)}
    outputs = substitute(outputs, constants)
    kept = [j for j, output in enumerate(outputs) if output is not ZERO]
    if not kept:
        return pack([ZERO] * size)
    inputs = [node for node in ordered(outputs) if node in reads]
    body = substitute([outputs[j] for j in kept], dict(zip(inputs, variables("term", len(inputs)), strict=True)))
    table = np.array([reads[node] for node in inputs], np.int32).reshape(len(inputs), len(writes[0]))
    needed, positions = np.unique(table, return_inverse=True)
    value = Loop(body, positions.reshape(table.shape).astype(np.int32), np.array(writes, np.int32)[kept], size)
    return make("loop", [pack([sources[i] for i in needed] or [ZERO])], value, size)


def unrolled(outputs: Sequence[Node]) -> list[Node]:
    """The same nodes with every loop written out term by term."""
    outputs = list(outputs)
    while first := next((node for node in ordered(outputs) if node.op == "loop"), None):
        body, sources, sums = first.value, first.args[0].args, [ZERO] * first.size
        for reads, writes in zip(body.reads.T, body.writes.T, strict=True):
            terms = substitute(body.outputs, {node: sources[i] for node, i in zip(body.inputs, reads, strict=True)})
            for term, i in zip(terms, writes, strict=True):
                sums[i] += term
        outputs = substitute(outputs, {first: pack(sums), **dict(zip(first.items(), sums, strict=True))})
    return outputs
