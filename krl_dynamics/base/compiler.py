"""Numba, set up to compile quickly. This is the one module that uses its private parts.

Left to itself, Numba optimises every function and makes machine code of it, and then does both again inside each
caller. Here a function that only compiled code calls stays a draft, and all is optimised once, in the outermost.
"""

import pickle
import sys
from collections.abc import Callable
from functools import cache as memoize
from typing import Any, get_args

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending, types
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.typing.templates import AttributeTemplate
from numba.core.untyped_passes import InlineClosureLikes

from krl_dynamics.base import cache
from krl_dynamics.base.collector import paused

_WRAPPER, _ENVIRONMENT = "_ZN7cpython", "_ZN08NumbaEnv"  # How the names of a way in from Python and of globals begin.


def dispatcher(function: Callable[..., Any], allocates: bool, fingerprint: str) -> Any:
    """The function for Python to call, cached on disk."""
    compiled: Any = numba.njit(function, nogil=True, **_options(allocates))
    compiled._cache = _Cache(fingerprint)
    return compiled


@memoize
def callee(function: Callable[..., Any], allocates: bool) -> Any:
    """The function for compiled code to call."""
    options: dict[str, Any] = {**_options(allocates), "no_cpython_wrapper": True}
    return numba.njit(function, **options)


def intrinsic_type(typing: Callable[..., Any]) -> Any:
    """Numba's type for an intrinsic."""
    defined = extending.intrinsic(typing)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(defined)


def assembly(function: Callable[..., None]) -> str:
    """Optimised LLVM with a C function `entry`. Each argument is annotated as a number, a pointer or a structure."""
    kinds = tuple(_kind(annotation) for name, annotation in function.__annotations__.items() if name != "return")
    spelled = [{types.int64: "i64", types.float64: "double"}.get(kind, "ptr") for kind in kinds]
    arguments = ", ".join(f"{kind} %a{i}" for i, kind in enumerate(spelled))
    with global_compiler_lock:
        result = callee(function, False).get_compile_result(types.void(*kinds))
        name, module = result.fndesc.llvm_func_name, result.library._get_module_for_linking().clone()
        caller = llvm.parse_assembly(
            f'declare i32 @"{name}"(ptr, ptr, {", ".join(spelled)})\n'
            f"define void @entry({arguments}) {{\n%result = alloca ptr\n%error = alloca ptr\n"
            f'call i32 @"{name}"(ptr %result, ptr %error, {arguments})\nret void\n}}'
        )
        caller.triple, caller.data_layout = module.triple, module.data_layout
        module.link_in(caller)
        for value in [*module.functions, *module.global_variables]:
            if not value.is_declaration and value.name != "entry":
                value.linkage = "internal"
        passes, builder = result.library.codegen._module_pass_manager(opt=2)
        passes.run(module, builder)
        return str(module)


def _options(allocates: bool) -> dict[str, Any]:
    # Numba's own threads do not survive a fork, and full fastmath would make isfinite(nan) true.
    options = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
    return {**options, "_nrt": allocates}


class _Compiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        if not self.state.flags.nrt:  # With no new arrays, there are no array expressions or comprehensions.
            pipeline.passes = [one for one in pipeline.passes if one[0] not in (InlineClosureLikes, NopythonRewrites)]
            pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        """Our settings hold for all that is compiled meanwhile, under Numba's lock: its own implementations too."""
        codegen, typing = self.state.targetctx.codegen(), self.state.typingctx
        if codegen._library_class is _Library:
            return super().compile_extra(func)
        codegen._library_class, typing.resolve_function_type = _Library, _remembering(typing.resolve_function_type)
        try:
            with paused():
                return super().compile_extra(func)
        finally:
            del codegen._library_class, typing.resolve_function_type


def _remembering(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """Numba tries every overload of an operator, for strings and dates too, each time that it meets one."""
    known = memoize(lambda function, arguments: resolve(function, arguments, {}))

    def remembered(function: Any, arguments: Any, keywords: Any) -> Any:
        plain = all(isinstance(kind, types.Number | types.Boolean | types.CPointer) for kind in arguments)
        if keywords or not plain or isinstance(function, types.Dispatcher):
            return resolve(function, arguments, keywords)
        return known(function, tuple(arguments))

    return remembered


class _Library(JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        module = self._final_module
        defined = [function for function in module.functions if not function.is_declaration]
        wrappers = [function for function in defined if function.name.startswith(_WRAPPER)]
        if not wrappers:
            self._leave_as_draft(defined)
            return
        for wrapper in wrappers:  # It is long, and runs once a call.
            wrapper.add_function_attribute("noinline")
            wrapper.add_function_attribute("optnone")
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # Counts of references can be pruned only once the arrays are out of memory.
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())
        super()._optimize_final_module()

    def _leave_as_draft(self, defined: list[Any]) -> None:
        """Keep the code for callers to link in. Only the slots that Numba writes its globals' address to are loaded."""
        module = self._shared_module = self._final_module
        for function in defined:
            if function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        slots = (value.name for value in module.global_variables if value.name.startswith(_ENVIRONMENT))
        self._final_module = llvm.parse_assembly("\n".join(f'@"{name}" = common global ptr null' for name in slots))
        self._final_module.triple, self._final_module.data_layout = module.triple, module.data_layout


class _Cache(NullCache):
    """Numba's cache fails on a damaged or unwritable folder, and misses edits to imported helpers. This does not."""

    def __init__(self, fingerprint: str) -> None:
        self.fingerprint = fingerprint

    def key(self, signature: Any, codegen: Any) -> str:
        return cache.digest(self.fingerprint, signature, codegen.magic_tuple(), numba.__version__, sys.version)

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = cache.read(self.key(signature, context.codegen()))
        if payload is None:
            return None
        with paused():
            context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            cache.write(self.key(signature, result.codegen), serialize.dumps(result._reduce()))


class _Structure(types.Type):
    """The address of a class's annotated fields, which take eight bytes each."""

    def __init__(self, layout: type) -> None:
        super().__init__(layout.__qualname__)
        self.fields = {name: (i, _kind(kind)) for i, (name, kind) in enumerate(layout.__annotations__.items())}


extending.register_model(_Structure)(extending.models.OpaqueModel)


@memoize
def _kind(annotation: Any) -> Any:
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    pointer = get_args(annotation)
    return types.CPointer(getattr(types, pointer[1])) if pointer else _Structure(annotation)


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _Structure

    def generic_resolve(self, owner: Any, name: str) -> Any:  # type: ignore[override]
        return owner.fields[name][1]


def _field(context: Any, builder: Any, owner: Any, address: Any, name: str) -> Any:
    place, kind = owner.fields[name]
    return builder.bitcast(builder.gep(address, [ir.IntType(64)(8 * place)]), context.get_value_type(kind).as_pointer())


@extending.lower_getattr_generic(_Structure)
def _get(context: Any, builder: Any, owner: Any, address: Any, name: str) -> Any:
    return builder.load(_field(context, builder, owner, address, name))


@extending.lower_setattr_generic(_Structure)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    owner, given = signature.args
    value = context.cast(builder, args[1], given, owner.fields[name][1])
    builder.store(value, _field(context, builder, owner, args[0], name))
