"""Writing LLVM assembly: named values, vector types, memory and loops."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager


def real(width: int) -> str:
    """The type of `width` doubles. LLVM splits any width to suit the processor."""
    return f"<{width} x double>"


def literal(value: float) -> str:
    """The same double in every position."""
    return f"splat (double 0x{struct.pack('>d', value).hex()})"


class Assembly:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.entry: list[str] = []
        self.declarations: dict[str, None] = {}
        self.count = 0

    def name(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return the name of its result."""
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def buffer(self, doubles: int) -> str:
        """Room on the stack."""
        name = self.name()
        self.entry.append(f"{name} = alloca [{doubles} x double], align 64")
        return name

    def offset(self, pointer: str, index: int | str, stride: int = 1) -> str:
        """The address `index` × `stride` doubles further on."""
        return self.emit(f"getelementptr inbounds [{stride} x double], ptr {pointer}, i64 {index}")

    def load(self, pointer: str, width: int) -> str:
        return self.emit(f"load {real(width)}, ptr {pointer}, align 8")

    def store(self, value: str, pointer: str, width: int) -> None:
        self.lines.append(f"store {real(width)} {value}, ptr {pointer}, align 8")

    def tile(self, value: str, width: int, copies: int) -> str:
        """The value repeated end to end."""
        return self.shuffle(value, width, list(range(width)) * copies) if copies > 1 else value

    def shuffle(self, value: str, width: int, picks: list[int]) -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.emit(f"shufflevector {real(width)} {value}, {real(width)} poison, <{len(picks)} x i32> <{mask}>")

    def arithmetic(self, op: str, a: str, b: str, width: int) -> str:
        """`op` is add, sub, mul or div. Fusing a product into a sum is the only liberty taken."""
        return self.emit(f"f{op} contract {real(width)} {a}, {b}")

    def compare(self, test: str, a: str, b: str, width: int) -> str:
        return self.emit(f"fcmp {test} {real(width)} {a}, {b}")

    def choose(self, truth: str, a: str, b: str, width: int) -> str:
        return self.emit(f"select <{width} x i1> {truth}, {real(width)} {a}, {real(width)} {b}")

    def call(self, function: str, kind: str, arguments: list[tuple[str, str]], flags: str = "") -> str:
        """Call an external function that returns `kind`, with (type, value) arguments."""
        self.declarations[f"declare {kind} @{function}({', '.join(t for t, _ in arguments)}) nounwind memory(none)"] = (
            None
        )
        return self.emit(f"call {flags} {kind} @{function}({', '.join(f'{t} {value}' for t, value in arguments)})")

    def intrinsic(self, name: str, width: int, *values: str) -> str:
        return self.call(f"llvm.{name}.v{width}f64", real(width), [(real(width), value) for value in values])

    @contextmanager
    def loop(self, count: int) -> Iterator[str]:
        """Repeat what is emitted inside `count` times, at least once; yields the index."""
        if count == 1:
            yield "0"
            return
        before, body, end, after, index, following = (self.name() for _ in range(6))
        self.lines += [f"br label {before}", f"{before[1:]}:", f"br label {body}", f"{body[1:]}:"]
        self.lines.append(f"{index} = phi i64 [0, {before}], [{following}, {end}]")
        yield index
        self.lines += [f"br label {end}", f"{end[1:]}:", f"{following} = add nuw nsw i64 {index}, 1"]
        again = self.emit(f"icmp ult i64 {following}, {count}")
        self.lines += [f"br i1 {again}, label {body}, label {after}", f"{after[1:]}:"]

    def blocks(self, count: int, size: int) -> Iterator[tuple[str, int]]:
        """Cover range(count) with a loop over blocks of `size`, then the rest; yields each one's start and length."""
        whole, rest = divmod(count, size)
        if whole:
            with self.loop(whole) as index:
                yield self.emit(f"mul nuw nsw i64 {index}, {size}"), size
        if rest:
            yield str(whole * size), rest

    def module(self, parameters: list[str]) -> str:
        """The text of a module whose function `kernel` takes these pointers."""
        head = ", ".join(f"ptr noalias {name}" for name in parameters)
        attributes = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        body = [*self.entry, *self.lines, "ret void"]
        return "\n".join([*self.declarations, f"define void @kernel({head}) {attributes} {{", *body, "}"])
