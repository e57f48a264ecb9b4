"""A graph program as LLVM assembly.

The function takes pointers to the inputs, the weights and the outputs. Each input and output is `lanes` doubles wide,
one for each of the rows that it computes at once. With one lane the processor's vectors run across a layer's units;
with more, across the rows.
"""

from dataclasses import dataclass

from krl_dynamics.base.graph import Node, Program, Weight
from krl_dynamics.simulation.compiled.assembly import Assembly, literal, real
from krl_dynamics.simulation.compiled.vector_math import VectorMath

# Where each stored array starts among the packed weights. True marks a matrix that is stored transposed.
Layout = dict[tuple[Weight, bool], int]


@dataclass(frozen=True)
class Shape:
    """How the code is fitted to a processor, in doubles."""

    lanes: int
    register: int  # The width of a vector register.
    accumulators: int  # How many registers a matrix product may sum into.


def generate(program: Program, shape: Shape) -> tuple[str, Layout, int]:
    """The assembly, the layout of the weights, and their packed length."""
    generator = _Generator(shape)
    code, lanes = generator.code, shape.lanes
    places = {node: i for i, node in enumerate(program.inputs)}
    targets: dict[Node, list[int]] = {}
    position = 0
    for output in program.outputs:
        targets.setdefault(output, []).append(position)
        position += max(output.size, 1)
    for node in program.nodes:
        if node in places:
            generator.values[node] = code.load(code.offset("%in", places[node], lanes), lanes)
        else:
            generator.values[node] = generator.node(node)
        for target in targets.get(node, ()):
            generator.write(node, code.offset("%out", target, lanes))
    return code.module(["%in", "%weights", "%out"]), generator.layout, generator.length


class _Generator:
    """A scalar node is an LLVM value. A vector node is the address of its entries, laid out as [entry][lane]."""

    def __init__(self, shape: Shape) -> None:
        self.code, self.shape, self.lanes = Assembly(), shape, shape.lanes
        self.values: dict[Node, str] = {}
        self.layout: Layout = {}
        self.length = 0
        # Several registers' worth at a time, so that independent chains of arithmetic overlap.
        self.chunk = max(1, 4 * shape.register // shape.lanes)

    def node(self, node: Node) -> str:
        code, lanes = self.code, self.lanes
        if node.op == "const":
            return literal(node.value)
        if node.op == "weight":
            return self.stored(node.value, False)
        if node.op == "item":
            return self.read(node.args[0], str(node.value), 1)
        if not node.size:
            return VectorMath(code, lanes).apply(node.op, [self.values[arg] for arg in node.args])
        result = code.buffer(node.size * lanes)
        if node.op == "pack":
            for i, arg in enumerate(node.args):
                code.store(self.values[arg], code.offset(result, i, lanes), lanes)
        elif node.op.startswith("matvec"):
            self.product(node, result)
        else:
            for start, count in code.blocks(node.size, self.chunk):
                args = [self.read(arg, start, count) for arg in node.args]
                value = VectorMath(code, count * lanes).apply(node.op, args)
                code.store(value, code.offset(result, start, lanes), count * lanes)
        return result

    def write(self, node: Node, pointer: str) -> None:
        for start, count in self.code.blocks(max(node.size, 1), self.chunk):
            target = self.code.offset(pointer, start, self.lanes)
            self.code.store(self.read(node, start, count), target, count * self.lanes)

    def read(self, node: Node, start: str, count: int) -> str:
        """`count` entries of a node, for every lane."""
        code, value = self.code, self.values[node]
        if not node.size:
            return code.tile(value, self.lanes, count)
        if node.op != "weight":
            return code.load(code.offset(value, start, self.lanes), count * self.lanes)
        entries = code.load(code.offset(value, start), count)
        return code.shuffle(entries, count, [i for i in range(count) for _ in range(self.lanes)])

    def stored(self, weight: Weight, transposed: bool) -> str:
        if (weight, transposed) not in self.layout:
            self.layout[weight, transposed] = self.length
            size = weight.shape[0] * (weight.shape[1] if len(weight.shape) == 2 else 1)
            self.length += -(-size // 8) * 8  # Each array starts on a cache line.
        return self.code.offset("%weights", self.layout[weight, transposed])

    def product(self, node: Node, result: str) -> None:
        code, lanes, shape = self.code, self.lanes, self.shape
        (vector,), outputs = node.args, node.size
        if lanes == 1 and outputs < 4 <= vector.size:
            return self.inner_products(node, result)
        matrix = self.stored(node.value, node.op == "matvec")  # Laid out as [input][output].
        block = max(1, shape.accumulators * shape.register // lanes)
        block = min(block, 1 << block.bit_length() - 1) if outputs % block else block
        for start, count in code.blocks(outputs, block):
            # With one lane a sum spans the block's outputs; with more, each output has a sum across the lanes.
            sums, width = (1, count) if lanes == 1 else (count, lanes)
            totals = [code.buffer(width) for _ in range(sums)]
            for total in totals:
                code.store(literal(0), total, width)
            columns = code.offset(matrix, start)
            with code.loop(vector.size) as j:
                entry, row = self.read(vector, j, 1), code.offset(columns, j, outputs)
                for i, total in enumerate(totals):
                    if lanes == 1:
                        a, b = code.load(row, count), code.tile(entry, 1, count)
                    else:
                        a, b = code.tile(code.load(code.offset(row, i), 1), 1, lanes), entry
                    code.store(code.intrinsic("fmuladd", width, a, b, code.load(total, width)), total, width)
            target = code.offset(result, start, lanes)
            for i, total in enumerate(totals):
                code.store(code.load(total, width), code.offset(target, i, lanes), width)

    def inner_products(self, node: Node, result: str) -> None:
        """Few outputs from many inputs: the vectors run along the inputs instead."""
        code, (vector,) = self.code, node.args
        matrix = self.stored(node.value, node.op == "matvec_t")  # Laid out as [output][input].
        for i in range(node.size):
            target, row = code.offset(result, i), code.offset(matrix, i, vector.size)
            code.store(literal(0), target, 1)
            for start, count in code.blocks(vector.size, 32):
                terms = code.arithmetic(
                    "mul", code.load(code.offset(row, start), count), self.read(vector, start, count), count
                )
                arguments = [("double", code.emit(f"load double, ptr {target}")), (real(count), terms)]
                total = code.call(f"llvm.vector.reduce.fadd.v{count}f64", "double", arguments, "reassoc")
                code.lines.append(f"store double {total}, ptr {target}")
