"""Graph programs as machine code for this processor, cached on disk and callable from Numba loops."""

import math
from collections.abc import Mapping
from functools import cache as memoize
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from krl_dynamics.base import cache
from krl_dynamics.base.graph import Program
from krl_dynamics.base.jit import jit
from krl_dynamics.base.threads import spread
from krl_dynamics.simulation.compiled.codegen import Shape, generate


@memoize
def _processor() -> tuple[str, str]:
    """The processor's name and features. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override them, as they do for Numba."""
    features = numba.config.CPU_FEATURES
    return numba.config.CPU_NAME or llvm.get_host_cpu_name(), get_host_cpu_features() if features is None else features


def _shape(wide: bool, lanes: int | None = None) -> Shape:
    features = _processor()[1].split(",")
    register = 8 if "+avx512f" in features else 4 if "+avx" in features else 2
    lanes = lanes or (max(8, 2 * register) if wide else 1)
    return Shape(lanes=lanes, register=register, accumulators=16 if register == 8 else 8)


def object_code(assembly: str, triple: str, processor: str, features: str) -> bytes:
    """Optimised machine code for a target."""
    machine = _machine(triple, processor, features)
    module = llvm.parse_assembly(assembly)
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False  # The vectors are explicit already.
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _machine(triple: str, processor: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=processor, features=features, opt=2, jit=True)


def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    room = np.zeros(size + 8)
    skip = -room.ctypes.data % 64 // 8
    return room[skip : skip + size]


class Kernel:
    """A compiled program. Weights are an argument, so one kernel serves every model of the same structure.

    A Numba loop runs it with `call(kernel.address, inputs, weights, outputs)`, where the inputs and outputs are
    C-contiguous float64 of shape (count, lanes). Keep the kernel alive for as long as its address is in use.

    Args:
        wide: Compute several rows at once, which is quicker for a batch. `lanes` says how many.
        lanes: Exactly this many rows at once, on any processor.
    """

    def __init__(self, program: Program, wide: bool = False, lanes: int | None = None) -> None:
        shape = _shape(wide, lanes)
        self.lanes, self.inputs, self.outputs = shape.lanes, len(program.inputs), program.width
        self.cost = sum(math.prod(node.value.shape) if node.op.startswith("matvec") else 4 for node in program.nodes)
        assembly, self._layout, self._length = generate(program, shape)
        target = (llvm.get_process_triple(), *_processor())
        key = cache.digest(assembly, target, llvmlite.__version__)
        with global_compiler_lock:  # LLVM's context is shared with Numba, and is not thread-safe.
            code = cache.read(key)
            if code is None:
                code = object_code(assembly, *target)
                cache.write(key, code)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(*target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("kernel")

    def pack(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        """Named arrays, such as `Model.weights()`, as the one array that the kernel reads."""
        packed = aligned(self._length)
        for (weight, transposed), start in self._layout.items():
            array = weights[weight.name].reshape(weight.shape)
            packed[start : start + array.size] = (array.T if transposed else array).ravel()
        return packed

    def __call__(self, inputs: np.ndarray, packed: np.ndarray) -> np.ndarray:
        """The outputs, shape (rows, outputs), for inputs of shape (rows, inputs) and packed weights."""
        rows = np.require(inputs, np.float64, ["C", "W"]).reshape(len(inputs), self.inputs)
        result = np.empty((len(rows), self.outputs))

        def work(first: int, last: int) -> None:
            _map(self.address, self.lanes, rows[first:last], packed, result[first:last])

        spread(work, len(rows), worthwhile=len(rows) * self.cost > 4e6)
        return result


@intrinsic
def call(typing: Any, address: Any, inputs: Any, weights: Any, outputs: Any) -> Any:
    """Run a kernel from a Numba loop. An address is a plain number, so the loop compiles once for all kernels."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = zip(signature.args[1:], args[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(args[0], function.as_pointer()), pointers)
        return context.get_dummy_value()

    return numba.void(address, inputs, weights, outputs), build


@jit
def _map(address: int, lanes: int, rows: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    inputs, outputs = np.zeros((rows.shape[1], lanes)), np.zeros((result.shape[1], lanes))
    for first in range(0, len(rows), lanes):
        count = min(lanes, len(rows) - first)
        for lane in range(count):
            for i in range(rows.shape[1]):
                inputs[i, lane] = rows[first + lane, i]
        call(address, inputs, weights, outputs)
        for lane in range(count):
            for i in range(result.shape[1]):
                result[first + lane, i] = outputs[i, lane]
