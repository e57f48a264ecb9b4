"""Sums of outer products over a buffer of kernel outputs, which is how a reverse pass gets the weights' derivatives.

BLAS would first copy both factors, and for a network's small matrices that takes as long as the products.
"""

from collections.abc import Sequence
from typing import NamedTuple

from krl_dynamics.simulation.compiled.assembly import Assembly, literal
from krl_dynamics.simulation.compiled.products import Shape


class Pair(NamedTuple):
    """Two vectors among a kernel's outputs, and where the matrix that sums their products starts among the totals."""

    left: range
    right: range
    total: int


def outer_products(pairs: Sequence[Pair], outputs: int, shape: Shape) -> str:
    """The function `outer(rows, count, totals)`, which adds the products from every lane of one or more rows.

    Each row holds `outputs` entries, laid out as [entry][lane]. It may read a register's width past the last.
    """
    code = Assembly()
    count = code.emit("load i64, ptr %count")
    # With one lane a register spans entries of the right factor, and with more it spans lanes.
    span = shape.register if shape.lanes == 1 else 1
    for left, right, total in pairs:
        height = min(len(left), shape.accumulators // 2)
        for j, columns in code.blocks(len(right), span * (shape.accumulators // height)):
            for i, rows in code.blocks(len(left), height):
                starts = code.plus(i, left.start), code.plus(j, right.start)
                sums = _tile(code, shape, count, outputs, starts, rows, -(-columns // span))
                for k, own in enumerate(sums):
                    target = code.offset(code.offset(code.offset("%totals", total), code.plus(i, k), len(right)), j)
                    added = code.shuffle(code.join(own, span), len(own) * span, list(range(columns)))
                    code.store(code.arithmetic("add", code.load(target, columns), added, columns), target, columns)
    return code.function("outer", ["ptr noalias %rows", "ptr %count", "ptr noalias %totals"])


def _tile(
    code: Assembly, shape: Shape, count: str, outputs: int, starts: tuple[str, str], height: int, length: int
) -> list[list[str]]:
    """A block of sums that stays in registers while the rows go by."""
    lanes, width = shape.lanes, shape.register
    sums = [[code.buffer(width) for _ in range(length)] for _ in range(height)]
    for total in (total for own in sums for total in own):
        code.store(literal(0), total, width)
    with code.loop(count) as row:
        left, right = (code.offset(code.offset("%rows", row, outputs * lanes), start, lanes) for start in starts)
        for lane in range(0, lanes, width):
            rights = [code.load(code.offset(right, j * max(lanes, width) + lane), width) for j in range(length)]
            for i, own in enumerate(sums):
                place = code.offset(left, i * lanes + lane)
                a = code.repeat(place, width) if lanes == 1 else code.load(place, width)
                for b, total in zip(rights, own, strict=True):
                    code.store(code.intrinsic("fmuladd", width, a, b, code.load(total, width)), total, width)
    values = [[code.load(total, width) for total in own] for own in sums]
    return values if lanes == 1 else [[code.sum(value, width) for value in own] for own in values]
