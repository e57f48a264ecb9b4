"""A graph program as LLVM assembly.

The function takes pointers to the inputs, the weights and the outputs. Each input and output is `lanes` doubles wide,
one for each of the rows that it computes at once. With one lane the processor's vectors run across a layer's units;
with more, across the rows.
"""

import ctypes
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.graph import Node, Program, Weight
from krl_dynamics.base.graph.node import ELEMENTWISE
from krl_dynamics.simulation.compiled.assembly import Assembly, literal
from krl_dynamics.simulation.compiled.loops import write_loop
from krl_dynamics.simulation.compiled.products import Shape, across_inputs, across_outputs
from krl_dynamics.simulation.compiled.savings import cheaper
from krl_dynamics.simulation.compiled.vector_math import TANH_GAIN, VectorMath

_BLOCK = 100  # Nodes. LLVM joins the blocks again, unless the program is too long for it to handle whole.
_FEW_ZEROS = 64  # Outputs. More are cleared all at once.
_SMALL = 8  # A vector this short gets a buffer of its own, which LLVM can then keep in registers.


class Stored(NamedTuple):
    """An array in the form that the code reads."""

    weight: Weight
    transposed: bool
    gained: bool  # Times `TANH_GAIN`.


@dataclass(frozen=True)
class Generated:
    """A module with the function `kernel`, and what it needs."""

    assembly: str
    layout: dict[Stored, int]  # Where each array starts among the packed weights.
    length: int  # Of the packed weights, with room for a load that runs past the last.
    stack: int  # Doubles of scratch space.

    def pack(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        """Named arrays as the one array that the function reads."""
        packed, pieces = aligned(self.length), list[np.ndarray]()
        for name, transposed, gap in self._pieces:
            pieces += weights[name].T if transposed else weights[name], gap
        np.concatenate(pieces or [packed], axis=None, out=packed)
        for part in self._gained:
            packed[part] *= TANH_GAIN
        return packed

    @cached_property
    def _spans(self) -> list[tuple[Stored, int, int]]:
        """Each array, with where it starts and where the next does."""
        edges = [*self.layout.values(), self.length]
        return list(zip(self.layout, edges[:-1], edges[1:], strict=True))

    @cached_property
    def _pieces(self) -> list[tuple[str, bool, np.ndarray]]:
        """Each array's name, whether it is transposed, and the zeros that follow it."""
        return [
            (weight.name, transposed, np.zeros(end - start - math.prod(weight.shape)))
            for (weight, transposed, _), start, end in self._spans
        ]

    @cached_property
    def _gained(self) -> list[slice]:
        runs = (list(run) for gained, run in groupby(self._spans, lambda span: span[0].gained) if gained)
        return [slice(run[0][1], run[-1][2]) for run in runs]


def address_of(array: np.ndarray) -> int:
    """Where a writable, C-contiguous array starts: `array.ctypes.data` in a third of the time, and 0 if it is empty."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if array.size else 0


def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    room = np.zeros(size + 8)
    skip = -address_of(room) % 64 // 8
    return room[skip : skip + size]


def generate(program: Program, shape: Shape) -> Generated:
    """The program's assembly for a processor of that shape."""
    program = cheaper(program, shape.register if shape.lanes == 1 else 1)
    targets: dict[Node, list[int]] = {}
    position = 0
    for output in program.outputs:
        targets.setdefault(output, []).append(position)
        position += max(output.size, 1)
    # Most of a large Jacobian is zero, and LLVM's time grows as the square of the stores that it could merge.
    zeros = {node for node in targets if all(item.equals(0) for item in (node.args if node.op == "pack" else [node]))}
    sparse = sum(max(node.size, 1) * len(targets[node]) for node in zeros) > _FEW_ZEROS
    if sparse:
        targets = {node: positions for node, positions in targets.items() if node not in zeros}
        program = Program(program.inputs, [node for node in program.outputs if node not in zeros])
    generator = _Generator(program, shape)
    code, lanes = generator.code, shape.lanes
    if sparse:
        code.clear("%out", position * lanes)
    places = {node: i for i, node in enumerate(program.inputs)}
    for index, node in enumerate(program.nodes, 1):
        if index % _BLOCK == 0:
            code.label()
        if node in places:
            generator.values[node] = code.load(code.offset("%in", places[node], lanes), lanes)
        elif node.op == "pack" and _in_order([places.get(arg, -1) for arg in node.args]):
            generator.values[node] = code.offset("%in", places[node.args[0]], lanes)
            generator.readers[node] += 1  # It is read where it lies, and that is no buffer to use again.
        elif node not in generator.fused:
            generator.values[node] = generator.compute(node)
            generator.release(*node.args)
        for target in targets.get(node, ()):
            generator.write(node, code.offset("%out", target, lanes))
            generator.release(node)
    assembly = code.function("kernel", ["ptr noalias %in", "ptr noalias %weights", "ptr noalias %out"])
    return Generated(assembly, generator.layout, generator.length + shape.register, code.stack)


def _in_order(places: list[int]) -> bool:
    """Whether they are those of a long run of inputs."""
    return len(places) > _SMALL and places[0] >= 0 and places == list(range(places[0], places[0] + len(places)))


class _Generator:
    """A scalar node is an LLVM value. A vector node is the address of its entries, laid out as [entry][lane].

    A vector that only one operation reads, and that one entry by entry, is fused into its loop and never stored.
    """

    def __init__(self, program: Program, shape: Shape) -> None:
        self.code, self.shape, self.lanes = Assembly(), shape, shape.lanes
        self.values: dict[Node, str] = {}
        self.layout: dict[Stored, int] = {}
        self.length = 0
        self.readers = Counter([*program.outputs, *(arg for node in program.nodes for arg in node.args)])
        self.spare: dict[int, list[str]] = defaultdict(list)  # Buffers that are free again, by size.
        self.gained = self.feeding_tanh(program)
        self.fused: dict[Node, int] = {}  # With the length of the chain that ends there.
        for node in program.nodes:
            for arg in node.args if self.absorbs(node) else ():
                chain = 1 + max((self.fused.get(inner, 0) for inner in arg.args), default=0)
                if arg.size and arg.op not in ("pack", "weight", "loop") and self.readers[arg] == 1 and chain < 8:
                    self.fused[arg] = chain

    def feeding_tanh(self, program: Program) -> set[Node]:
        """The sums W·v + b that only a tanh reads, with their terms. Stored times its gain, W and b spare it a step."""
        sums = [node.args[0] for node in program.nodes if node.op == "tanh" and node.args[0].op == "add"]
        sums = [node for node in sums if [arg.op for arg in node.args] == ["matvec", "weight"]]
        sums = [node for node in sums if self.readers[node] == self.readers[node.args[0]] == 1]
        uses = Counter(node.args[1] for node in sums)
        whole = [node for node in sums if uses[node.args[1]] == self.readers[node.args[1]]]
        return {part for node in whole for part in (node, *node.args)}

    def absorbs(self, node: Node) -> bool:
        """Whether it pays to compute the node's arguments inside its own loop."""
        if not node.op.startswith("matvec"):
            # tanh needs the registers that a product's sums would hold, and is quicker in a loop of its own.
            return node.op in ELEMENTWISE and node.op != "tanh"
        # One row waits for each trip through memory. A network's first and last products can do without theirs.
        (vector,) = node.args
        first = vector.size <= 4 and vector.op != "tanh" and node.size <= self.shape.block
        return self.lanes == 1 and (first or self.is_narrow(node)) and not self.multiplies(vector)

    def is_narrow(self, product: Node) -> bool:
        """Whether a product has too few outputs for vectors to run across them."""
        return self.lanes == 1 and product.size < 4 <= product.args[0].size

    def compute(self, node: Node) -> str:
        code, lanes = self.code, self.lanes
        if node.op == "const":
            return literal(node.value)
        if node.op == "weight":
            return self.stored(node, False)
        if node.op == "item":
            return self.read(node.args[0], str(node.value), 1)
        if not node.size:
            return VectorMath(code, lanes).apply(node.op, [self.values[arg] for arg in node.args])
        result = self.spare[node.size].pop() if self.spare[node.size] else code.buffer(node.size * lanes)
        if node.op == "pack":
            for i, arg in enumerate(node.args):
                code.store(self.values[arg], code.offset(result, i, lanes), lanes)
        elif node.op == "loop":
            write_loop(code, lanes, node.value, self.values[node.args[0]], result)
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
        block = max(1, self.shape.block // (1 if node not in self.values and self.multiplies(node) else 4))
        for start, count in self.code.blocks(max(node.size, 1), block):
            target = self.code.offset(pointer, start, self.lanes)
            self.code.store(self.read(node, start, count), target, count * self.lanes)

    def multiplies(self, node: Node) -> bool:
        """Whether computing the node, with all that is fused into it, takes a matrix product."""
        return node.op.startswith("matvec") or any(self.multiplies(arg) for arg in node.args if arg in self.fused)

    def read(self, node: Node, start: str, count: int) -> str:
        """`count` entries of a node, for every lane."""
        code, lanes = self.code, self.lanes
        if node not in self.values:
            if node.op.startswith("matvec"):
                return self.product(node, start, count, literal(-0.0))
            if node.op == "add" and node.args[0] in self.fused and node.args[0].op.startswith("matvec"):
                return self.product(node.args[0], start, count, self.read(node.args[1], start, count))
            args = [self.read(arg, start, count) for arg in node.args]
            if node.op == "tanh" and node.args[0] in self.gained:
                return VectorMath(code, count * lanes).activation(args[0], can_round=self.shape.register > 2)
            return VectorMath(code, count * lanes).apply(node.op, args)
        if not node.size:
            return code.tile(self.values[node], lanes, count)
        if node.op != "weight":
            return code.load(code.offset(self.values[node], start, lanes), count * lanes)
        if lanes == 1:
            return code.load(code.offset(self.values[node], start), count)
        first = code.offset(self.values[node], start)
        return code.join([code.repeat(code.offset(first, i), lanes) for i in range(count)], lanes)

    def product(self, node: Node, start: str, count: int, bias: str) -> str:
        (vector,), plain = node.args, node.op == "matvec"
        entries = partial(self.read, vector)
        if self.is_narrow(node):
            rows = self.code.offset(self.stored(node, not plain), start, vector.size)
            return across_inputs(self.code, self.shape, rows, count, entries, vector.size, bias)
        columns = self.code.offset(self.stored(node, plain), start)
        return across_outputs(self.code, self.shape, columns, node.size, count, entries, vector.size, bias)

    def stored(self, node: Node, transposed: bool) -> str:
        """The address of the node's array."""
        form = Stored(node.value, transposed, node in self.gained)
        if form not in self.layout:
            self.layout[form] = self.length
            self.length += -(-math.prod(form.weight.shape) // 8) * 8  # Each array starts on a cache line.
        return self.code.offset("%weights", self.layout[form])
