"""What loops on pointers need that Numba lacks: calls by address, offsets, and sums of short vectors."""

from typing import Any, TypeAlias

from llvmlite import ir

from krl_dynamics.base.jit import Integers, intrinsic

Handle: TypeAlias = Integers  # To a kernel's address, and that of its weights.
PACK = 4  # Entries that `mix` works on at once.


@intrinsic
def run(typing: Any, address: Any, workspace: Any) -> Any:
    """Call an `entry`."""
    from numba import types

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = ir.FunctionType(ir.VoidType(), [args[1].type])
        builder.call(builder.inttoptr(args[0], function.as_pointer()), [args[1]])
        return context.get_dummy_value()

    return types.void(address, workspace), build


@intrinsic
def invoke(typing: Any, handle: Any, inputs: Any, outputs: Any) -> Any:
    """Call a kernel."""
    from numba import types
    from numba.core import cgutils

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, weights = (builder.load(cgutils.gep(builder, args[0], i)) for i in range(2))
        function = ir.FunctionType(ir.VoidType(), [args[1].type] * 3)
        pointers = [args[1], builder.inttoptr(weights, args[1].type), args[2]]
        builder.call(builder.inttoptr(address, function.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(handle, inputs, outputs), build


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """The pointer to a later entry."""
    from numba import types

    return pointer(pointer, types.int64), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def start_of(typing: Any, array: Any) -> Any:
    """The pointer to a contiguous array's first entry."""
    from numba import types

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def copy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy doubles one by one. Most are a few numbers that were just stored, which a wider load would stall on."""
    from numba import types
    from numba.core import cgutils

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with cgutils.for_range(builder, args[2]) as loop:
            builder.store(
                builder.load_atomic(builder.gep(args[1], [loop.index]), "unordered", 8),
                builder.gep(args[0], [loop.index]),
            )
        return context.get_dummy_value()

    return types.void(target, source, types.int64), build


@intrinsic
def mix(typing: Any, out: Any, base: Any, factor: Any, weights: Any, count: Any, vectors: Any, width: Any) -> Any:
    """out = base + factor · Σ weights[j] · vectors[j], over `count` vectors that lie end to end."""
    from numba import types
    from numba.core import cgutils

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out, base, factor, weights, count, vectors, width = args
        packed, fused = ir.VectorType(ir.DoubleType(), PACK), ("contract",)
        total = cgutils.alloca_once(builder, packed)

        def pack(pointer: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [index]), packed.as_pointer())

        def repeated(value: Any) -> Any:
            first = builder.insert_element(packed(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), PACK)([0] * PACK))

        def add(first: Any, scalar: Any, vector: Any) -> Any:
            return builder.fadd(first, builder.fmul(repeated(scalar), vector, flags=fused), flags=fused)

        with cgutils.for_range_slice(builder, width.type(0), width, width.type(PACK)) as (i, _):
            builder.store(packed([0.0] * PACK), total)
            with cgutils.for_range(builder, count) as loop:
                vector = builder.load(pack(vectors, builder.add(i, builder.mul(loop.index, width))), align=8)
                builder.store(add(builder.load(total), builder.load(builder.gep(weights, [loop.index])), vector), total)
            builder.store(add(builder.load(pack(base, i), align=8), factor, builder.load(total)), pack(out, i), align=8)
        return context.get_dummy_value()

    return types.void(out, base, types.float64, weights, types.int64, vectors, types.int64), build
