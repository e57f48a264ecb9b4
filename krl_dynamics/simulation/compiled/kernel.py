"""Graph programs as machine code for this processor, callable from Python and from Numba loops."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from krl_dynamics.base.graph import Program
from krl_dynamics.base.jit import Doubles, inner, intrinsic, jit
from krl_dynamics.base.threads import spread
from krl_dynamics.simulation.compiled.assembly import joined
from krl_dynamics.simulation.compiled.codegen import address_of, generate
from krl_dynamics.simulation.compiled.machine import Library, entry, host

WORTH_A_THREAD = 4e6  # In units of `Kernel.cost`; about a millisecond.
MAX_STACK = 2**17  # Doubles. Past a megabyte of scratch space, a wide kernel takes one row at a time.


class Kernel:
    """A compiled program. Weights are an argument, so one kernel serves every model of the same structure.

    A Numba loop runs it with `call(kernel.address, inputs, weights, outputs)`, where the inputs and outputs are
    C-contiguous float64 of shape (count, lanes). Keep the kernel alive for as long as its address is in use.

    Args:
        wide: Compute several rows at once, which is quicker for a batch. `lanes` says how many.
        lanes: Exactly this many rows at once, on any processor.

    Attributes:
        cost: About how many multiplications one row takes.
    """

    def __init__(self, program: Program, wide: bool = False, lanes: int | None = None) -> None:
        shape = host().shape(wide, lanes)
        self._code = generate(program, shape)
        if self._code.stack > MAX_STACK and wide and lanes is None:
            shape = host().shape(False)
            self._code = generate(program, shape)
        self.lanes, self.inputs, self.outputs = shape.lanes, len(program.inputs), program.width
        self.cost = sum(math.prod(node.value.shape) if node.op.startswith("matvec") else 4 for node in program.nodes)
        self.library = Library(joined(self._code.assembly, self.caller()))
        self.address = self.library.address("kernel")

    def caller(self) -> str:
        """Further assembly, which may call the kernel."""
        return ""

    def pack(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        """Named arrays, such as `Model.weights()`, as the one array that the kernel reads."""
        return self._code.pack(weights)

    def __call__(self, inputs: np.ndarray, packed: np.ndarray) -> np.ndarray:
        """The outputs, shape (rows, outputs), for inputs of shape (rows, inputs) and packed weights."""
        rows = np.require(inputs, np.float64, ["C", "W"]).reshape(len(inputs), self.inputs)
        result = np.empty((len(rows), self.outputs))

        def work(first: int, last: int) -> None:
            room = np.zeros((self.inputs + self.outputs) * self.lanes)
            arrays = packed, rows[first:], result[first:], room, room[self.inputs * self.lanes :]
            sizes = last - first, self.inputs, self.outputs, self.lanes
            entry(_map).call(self.address, *map(address_of, arrays), *sizes, 1, 0)

        spread(work, len(rows), worthwhile=len(rows) * self.cost > WORTH_A_THREAD)
        return result


@intrinsic
def call(typing: Any, address: Any, inputs: Any, weights: Any, outputs: Any) -> Any:
    """Run a kernel on arrays or pointers. An address is a plain number, so a loop compiles once for all kernels."""
    from llvmlite import ir
    from numba import types

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args[1:], args[1:], strict=True)
        ]
        function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(args[0], function.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(address, inputs, weights, outputs), build


@jit
def map_rows(
    address: int, weights: np.ndarray, lanes: int, times: int, carried: int, rows: np.ndarray, result: np.ndarray
) -> None:
    """Fill `result` by running a kernel `times` on each row, feeding its first `carried` outputs back as inputs."""
    inputs, outputs = rows.shape[1], result.shape[1]
    given, got = np.zeros(inputs * lanes), np.zeros(outputs * lanes)
    _map(address, weights, rows.flat, result.flat, given, got, len(rows), inputs, outputs, lanes, times, carried)


@inner
def _map(
    address: int,
    weights: Doubles,
    rows: Doubles,
    result: Doubles,
    given: Doubles,
    got: Doubles,
    count: int,
    inputs: int,
    outputs: int,
    lanes: int,
    times: int,
    carried: int,
) -> None:
    for block in range((count + lanes - 1) // lanes):
        first = block * lanes
        used = min(lanes, count - first)
        for lane in range(used):
            for i in range(inputs):
                given[i * lanes + lane] = rows[(first + lane) * inputs + i]
        for _ in range(times):
            call(address, given, weights, got)
            for i in range(carried * lanes):
                given[i] = got[i]
        for lane in range(used):
            for i in range(outputs):
                result[(first + lane) * outputs + i] = got[i * lanes + lane]
