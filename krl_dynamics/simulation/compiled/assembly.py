"""Writing LLVM assembly: named values, vector types, memory and loops."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest

INLINED_LINES = 600  # A function this short would spend much of its time passing its numbers through memory.


def real(width: int) -> str:
    """The type of `width` doubles. LLVM splits any width to suit the processor."""
    return f"<{width} x double>"


def literal(value: float) -> str:
    """The same double in every position."""
    return f"splat (double 0x{struct.pack('>d', value).hex()})"


def joined(first: str, second: str) -> str:
    """A function and its caller as one module, which may declare each external function only once."""
    if second and first.count("\n") <= INLINED_LINES:
        first = first.replace(" noinline ", " alwaysinline ")
    return first + "".join(
        line for line in second.splitlines(True) if not (line.startswith("declare") and line in first)
    )


class Assembly:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.entry: list[str] = []
        self.declarations: dict[str, None] = {}
        self.count = 0
        self.stack = 0  # Doubles.

    def name(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return the name of its result."""
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def label(self) -> str:
        """Go on in a new block, and return its name."""
        name = self.name()
        self.lines += [f"br label {name}", f"{name[1:]}:"]
        return name

    def buffer(self, doubles: int) -> str:
        """Room on the stack."""
        name = self.name()
        self.stack += doubles
        self.entry.append(f"{name} = alloca [{doubles} x double], align 64")
        return name

    def offset(self, pointer: str, index: int | str, stride: int = 1) -> str:
        """The address `index` × `stride` doubles further on."""
        return self.emit(f"getelementptr inbounds [{stride} x double], ptr {pointer}, i64 {index}")

    def plus(self, index: str, more: int) -> str:
        """A sum of indices. LLVM keeps a buffer in registers only if every index into it is a plain number."""
        return str(int(index) + more) if index.isdigit() else self.emit(f"add nuw nsw i64 {index}, {more}")

    def load(self, pointer: str, width: int) -> str:
        return self.emit(f"load {real(width)}, ptr {pointer}, align 8")

    def store(self, value: str, pointer: str, width: int) -> None:
        self.lines.append(f"store {real(width)} {value}, ptr {pointer}, align 8")

    def clear(self, pointer: str, doubles: int) -> None:
        self.declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
        self.lines.append(f"call void @llvm.memset.p0.i64(ptr {pointer}, i8 0, i64 {8 * doubles}, i1 false)")

    def tile(self, value: str, width: int, copies: int) -> str:
        """The value repeated end to end."""
        return self.shuffle(value, width, list(range(width)) * copies) if copies > 1 else value

    def repeat(self, pointer: str, copies: int) -> str:
        """One stored double in every position."""
        return self.tile(self.load(pointer, 1), 1, copies)

    def join(self, values: list[str], width: int) -> str:
        """Vectors of one width, end to end."""
        total = len(values) * width
        while len(values) > 1:
            picks = list(range(min(2 * width, total)))
            pairs = zip_longest(values[::2], values[1::2], fillvalue="poison")
            values, width = [self.shuffle(a, width, picks, b) for a, b in pairs], 2 * width
        return values[0]

    def shuffle(self, value: str, width: int, picks: list[int], second: str = "poison") -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.emit(f"shufflevector {real(width)} {value}, {real(width)} {second}, <{len(picks)} x i32> <{mask}>")

    def part(self, value: str, width: int, first: int, count: int, padded: int) -> str:
        """`count` entries from `first` on, then zeros up to the width `padded`."""
        return self.shuffle(value, width, [*range(first, first + count), *[width] * (padded - count)], literal(0))

    def sum(self, value: str, width: int) -> str:
        """The sum of a vector's entries, by halves. The width is a power of two."""
        while width > 1:
            half = width // 2
            low, high = (self.part(value, width, first, half, half) for first in (0, half))
            value, width = self.arithmetic("add", low, high, half), half
        return value

    def arithmetic(self, op: str, a: str, b: str, width: int) -> str:
        """`op` is add, sub, mul or div. Fusing a product into a sum is the only liberty taken."""
        return self.emit(f"f{op} contract {real(width)} {a}, {b}")

    def compare(self, test: str, a: str, b: str, width: int) -> str:
        return self.emit(f"fcmp {test} {real(width)} {a}, {b}")

    def choose(self, truth: str, a: str, b: str, width: int) -> str:
        return self.emit(f"select <{width} x i1> {truth}, {real(width)} {a}, {real(width)} {b}")

    def call(self, function: str, kind: str, arguments: list[tuple[str, str]]) -> str:
        """Call an external function that returns `kind`, with (type, value) arguments."""
        types = ", ".join(name for name, _ in arguments)
        self.declarations[f"declare {kind} @{function}({types}) nounwind willreturn memory(none)"] = None
        return self.emit(f"call {kind} @{function}({', '.join(f'{t} {value}' for t, value in arguments)})")

    def intrinsic(self, name: str, width: int, *values: str) -> str:
        return self.call(f"llvm.{name}.v{width}f64", real(width), [(real(width), value) for value in values])

    @contextmanager
    def loop(self, count: int | str) -> Iterator[str]:
        """Repeat what is emitted inside `count` times, at least once; yields the index."""
        if count == 1:
            yield "0"
            return
        index, following, end, after = (self.name() for _ in range(4))
        before, body = self.label(), self.label()
        self.lines.append(f"{index} = phi i64 [0, {before}], [{following}, {end}]")
        yield index
        self.lines += [f"br label {end}", f"{end[1:]}:", f"{following} = add nuw nsw i64 {index}, 1"]
        again = self.emit(f"icmp ult i64 {following}, {count}")
        self.lines += [f"br i1 {again}, label {body}, label {after}", f"{after[1:]}:"]

    def blocks(self, count: int, size: int) -> Iterator[tuple[str, int]]:
        """Cover range(count) with a loop over blocks of `size`, then the rest; yields each one's start and length."""
        whole, rest = divmod(count, size)
        if whole == 1:
            yield "0", size
        elif whole:
            with self.loop(whole) as index:
                yield self.emit(f"mul nuw nsw i64 {index}, {size}"), size
        if rest:
            yield str(whole * size), rest

    def function(self, name: str, parameters: list[str]) -> str:
        """The text of the function, and of the declarations that it needs."""
        attributes = 'nounwind noinline "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        head = f"define void @{name}({', '.join(parameters)}) {attributes} {{"
        return "\n".join([*self.declarations, head, *self.entry, *self.lines, "ret void", "}", ""])
