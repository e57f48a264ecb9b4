"""A block of a matrix times a vector, as LLVM assembly that keeps its sums in registers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

from krl_dynamics.simulation.compiled.assembly import Assembly, literal

# The vector's entries from a start and for a count, for every lane.
Entries = Callable[[str, int], str]


@dataclass(frozen=True)
class Shape:
    """How the code is fitted to a processor, in doubles."""

    lanes: int
    register: int  # The width of a vector register.
    accumulators: int  # How many registers a matrix product may sum into.

    @property
    def block(self) -> int:
        """How many outputs of a product are computed at a time: enough for their sums to overlap."""
        return max(1, self.accumulators * self.register // self.lanes)


def across_outputs(
    code: Assembly, shape: Shape, matrix: str, outputs: int, count: int, entries: Entries, inputs: int, bias: str
) -> str:
    """`bias` plus `count` outputs for every lane, from a matrix that is laid out as [input][output]."""
    # With several lanes each output has a sum across them. With one, a sum spans a whole register of outputs, since
    # LLVM takes odd widths apart; the last may run past the row's end, and what it gathers there is dropped.
    sums, width = (-(-count // shape.register), shape.register) if shape.lanes == 1 else (count, shape.lanes)
    # A sum waits for its last addition, so spare registers take turns with the inputs.
    turns = max(1, min(shape.accumulators // (sums * -(-width // shape.register)), inputs // 4))
    totals = [[code.buffer(width) for _ in range(turns)] for _ in range(sums)]
    size = count * shape.lanes
    for i, (total, *others) in enumerate(totals):
        code.store(code.part(bias, size, i * width, min(width, size - i * width), width), total, width)
        for other in others:
            code.store(literal(-0.0), other, width)  # LLVM may drop an addition of −0, though not one of 0.
    for first, length in code.blocks(inputs, turns * (2 if shape.lanes == 1 else 4) if inputs > 4 else inputs):
        for j in range(length):
            index = code.plus(first, j)
            entry, row = entries(index, 1), code.offset(matrix, index, outputs)
            for i, total in enumerate(group[j % turns] for group in totals):
                if shape.lanes == 1:
                    a, b = code.load(code.offset(row, i, width), width), code.tile(entry, 1, width)
                else:
                    a, b = code.repeat(code.offset(row, i), width), entry
                code.store(code.intrinsic("fmuladd", width, a, b, code.load(total, width)), total, width)
    add = partial(code.arithmetic, "add", width=width)
    result = code.join([reduce(add, (code.load(total, width) for total in group)) for group in totals], width)
    return code.shuffle(result, sums * width, list(range(size)))


def across_inputs(
    code: Assembly, shape: Shape, matrix: str, count: int, entries: Entries, inputs: int, bias: str
) -> str:
    """`bias` plus a few outputs for one lane, from a matrix that is laid out as [output][input]."""
    width = shape.register
    totals = [code.buffer(width) for _ in range(count)]
    for i, total in enumerate(totals):
        code.store(code.part(bias, count, i, 1, width), total, width)
    for start, length in code.blocks(inputs, 2 * width):
        vector = entries(start, length)
        for first in range(0, length, width):
            some = min(width, length - first)
            right = code.part(vector, length, first, some, width)
            for i, total in enumerate(totals):
                row = code.load(code.offset(code.offset(matrix, i, inputs), code.plus(start, first)), some)
                left = code.part(row, some, 0, some, width)
                code.store(code.intrinsic("fmuladd", width, left, right, code.load(total, width)), total, width)
    return code.join([code.sum(code.load(total, width), width) for total in totals], 1)
