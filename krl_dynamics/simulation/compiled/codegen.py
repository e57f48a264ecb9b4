"""A graph program as LLVM assembly.

The function takes pointers to the inputs, the weights and the outputs. Each input and output is `lanes` doubles wide,
one for each of the rows that it computes at once. With one lane the processor's vectors run across a layer's units;
with more, across the rows.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from krl_dynamics.base.graph import Node, Program, Weight
from krl_dynamics.base.graph.node import ELEMENTWISE
from krl_dynamics.simulation.compiled.assembly import Assembly, literal
from krl_dynamics.simulation.compiled.products import Shape, across_inputs, across_outputs
from krl_dynamics.simulation.compiled.vector_math import VectorMath

_BLOCK = 100  # Nodes. LLVM joins the blocks again, unless the program is too long for it to handle whole.
_SMALL = 8  # A vector this short gets a buffer of its own, which LLVM can then keep in registers.


@dataclass(frozen=True)
class Generated:
    """A module with the function `kernel`, and what it needs."""

    assembly: str
    layout: dict[tuple[Weight, bool], int]  # Where each array starts among the packed weights; True if transposed.
    length: int  # Of the packed weights, with room for a load that runs past the last.
    stack: int  # Doubles of scratch space.

    def pack(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        """Named arrays as the one array that the function reads."""
        packed = aligned(self.length)
        for (weight, transposed), start in self.layout.items():
            array = weights[weight.name].reshape(weight.shape)
            packed[start : start + array.size] = (array.T if transposed else array).ravel()
        return packed


def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    room = np.zeros(size + 8)
    skip = -room.ctypes.data % 64 // 8
    return room[skip : skip + size]


def generate(program: Program, shape: Shape) -> Generated:
    """The program's assembly for a processor of that shape."""
    generator = _Generator(program, shape)
    code, lanes = generator.code, shape.lanes
    places = {node: i for i, node in enumerate(program.inputs)}
    targets: dict[Node, list[int]] = {}
    position = 0
    for output in program.outputs:
        targets.setdefault(output, []).append(position)
        position += max(output.size, 1)
    for index, node in enumerate(program.nodes, 1):
        if index % _BLOCK == 0:
            code.label()
        if node in places:
            generator.values[node] = code.load(code.offset("%in", places[node], lanes), lanes)
        elif node not in generator.fused:
            generator.values[node] = generator.compute(node)
            generator.release(*node.args)
        for target in targets.get(node, ()):
            generator.write(node, code.offset("%out", target, lanes))
            generator.release(node)
    assembly = code.function("kernel", ["ptr noalias %in", "ptr noalias %weights", "ptr noalias %out"])
    return Generated(assembly, generator.layout, generator.length + shape.register, code.stack)


class _Generator:
    """A scalar node is an LLVM value. A vector node is the address of its entries, laid out as [entry][lane].

    A vector that only one elementwise operation reads is fused into that operation's loop, and never stored.
    """

    def __init__(self, program: Program, shape: Shape) -> None:
        self.code, self.shape, self.lanes = Assembly(), shape, shape.lanes
        self.values: dict[Node, str] = {}
        self.layout: dict[tuple[Weight, bool], int] = {}
        self.length = 0
        self.readers = Counter([*program.outputs, *(arg for node in program.nodes for arg in node.args)])
        self.spare: dict[int, list[str]] = defaultdict(list)  # Buffers that are free again, by size.
        self.fused: dict[Node, int] = {}  # With the length of the chain that ends there.
        for node in program.nodes:
            # tanh needs the registers that a product's sums would hold, and is quicker in a loop of its own.
            for arg in node.args if node.op in ELEMENTWISE and node.op != "tanh" else ():
                chain = 1 + max((self.fused.get(inner, 0) for inner in arg.args), default=0)
                if arg.size and arg.op not in ("pack", "weight") and self.readers[arg] == 1 and chain < 8:
                    self.fused[arg] = chain

    def compute(self, node: Node) -> str:
        code, lanes = self.code, self.lanes
        if node.op == "const":
            return literal(node.value)
        if node.op == "weight":
            return self.stored(node.value, False)
        if node.op == "item":
            return self.read(node.args[0], str(node.value), 1)
        if not node.size:
            return VectorMath(code, lanes).apply(node.op, [self.values[arg] for arg in node.args])
        result = self.spare[node.size].pop() if self.spare[node.size] else code.buffer(node.size * lanes)
        if node.op == "pack":
            for i, arg in enumerate(node.args):
                code.store(self.values[arg], code.offset(result, i, lanes), lanes)
        else:
            self.write(node, result)
        return result

    def release(self, *nodes: Node) -> None:
        """Note that one reader of each node is done, and free the buffers that have none left."""
        for node in nodes:
            self.readers[node] -= 1
            if node in self.fused:
                self.release(*node.args)
            elif not self.readers[node] and node.size > _SMALL and node.op != "weight":
                self.spare[node.size].append(self.values[node])

    def write(self, node: Node, pointer: str) -> None:
        block = self.shape.block if self.multiplies(node) else max(1, self.shape.block // 4)
        for start, count in self.code.blocks(max(node.size, 1), block):
            target = self.code.offset(pointer, start, self.lanes)
            self.code.store(self.read(node, start, count), target, count * self.lanes)

    def multiplies(self, node: Node) -> bool:
        """Whether reading the node computes a matrix product."""
        return node not in self.values and (node.op.startswith("matvec") or any(map(self.multiplies, node.args)))

    def read(self, node: Node, start: str, count: int) -> str:
        """`count` entries of a node, for every lane."""
        code, lanes = self.code, self.lanes
        if node.op.startswith("matvec") and node not in self.values:
            return self.product(node, start, count)
        if node not in self.values:
            args = [self.read(arg, start, count) for arg in node.args]
            return VectorMath(code, count * lanes, in_network=True).apply(node.op, args)
        if not node.size:
            return code.tile(self.values[node], lanes, count)
        if node.op != "weight":
            return code.load(code.offset(self.values[node], start, lanes), count * lanes)
        if lanes == 1:
            return code.load(code.offset(self.values[node], start), count)
        first = code.offset(self.values[node], start)
        return code.join([code.repeat(code.offset(first, i), lanes) for i in range(count)], lanes)

    def product(self, node: Node, start: str, count: int) -> str:
        (vector,), plain = node.args, node.op == "matvec"
        entries = partial(self.read, vector)
        if self.lanes == 1 and node.size < 4 <= vector.size:
            rows = self.code.offset(self.stored(node.value, not plain), start, vector.size)
            return across_inputs(self.code, rows, count, entries, vector.size)
        columns = self.code.offset(self.stored(node.value, plain), start)
        return across_outputs(self.code, self.shape, columns, node.size, count, entries, vector.size)

    def stored(self, weight: Weight, transposed: bool) -> str:
        if (weight, transposed) not in self.layout:
            self.layout[weight, transposed] = self.length
            self.length += -(-math.prod(weight.shape) // 8) * 8  # Each array starts on a cache line.
        return self.code.offset("%weights", self.layout[weight, transposed])
