"""LLVM assembly as machine code in this process, cached on disk."""

import ctypes
import inspect
import os
from collections.abc import Callable
from functools import cache as memoize
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from krl_dynamics.base import cache
from krl_dynamics.base.jit import fingerprint
from krl_dynamics.simulation.compiled.products import Shape

# The time to assign registers well grows as the square of the length, and is some seconds at this many.
MAX_TUNED_LINES = 50_000


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    name: str
    features: str

    def shape(self, wide: bool, lanes: int | None = None) -> Shape:
        """The vectors that suit it, for one row or for a batch."""
        features = self.features.split(",")
        register = 8 if "+avx512f" in features else 4 if "+avx" in features else 2
        registers = 32 if register == 8 or self.triple.startswith(("aarch64", "arm64")) else 16
        return Shape(lanes or (max(8, 2 * register) if wide else 1), register, accumulators=registers // 2)

    def machine(self, effort: int = 2) -> Any:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.name, features=self.features, opt=effort, jit=True)

    def compile(self, assembly: str) -> bytes:
        """An optimised object file."""
        tuned = assembly.count("\n") <= MAX_TUNED_LINES
        machine, module = _machine(self, 2 if tuned else 0), llvm.parse_assembly(assembly)
        module.triple, module.data_layout = self.triple, str(machine.target_data)
        module.verify()
        # The code is vectorised and unrolled already, so a few passes do all that the usual pipeline would.
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        if tuned:
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
        return machine.emit_object(module)


_machine = memoize(Target.machine)  # It sets up its tables at its first use. An engine would own one, so cannot share.


@memoize
def host() -> Target:
    """This processor. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it, as they do for Numba."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features)


class Library:
    """Loaded machine code. Its addresses are valid for as long as it is alive.

    Args:
        source: The assembly; or any text that stands for it, if `write` gives the assembly when that is needed.
    """

    def __init__(self, source: str, write: Callable[[], str] | None = None) -> None:
        key = cache.digest(source, host(), llvmlite.__version__)
        code = cache.kept(key, lambda: host().compile(write() if write else source))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        """Where the function of that name starts."""
        return self._engine.get_function_address(function)


class Entry:
    """A function of numbers, pointers and structures as machine code. Once that is cached, Numba is not needed.

    Attributes:
        call: The function for Python, which gives addresses for the pointers. It releases the GIL.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        function = inspect.unwrap(function)

        def write() -> str:
            from krl_dynamics.base import compiler

            return compiler.assembly(function)

        self._library = Library(fingerprint(function), write)
        self.address = self._library.address("entry")
        kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
        arguments = [ctypes.c_double if kind is float else ctypes.c_int64 for kind in kinds]
        self.call = ctypes.CFUNCTYPE(None, *arguments)(self.address)


_entries: dict[Callable[..., None], Entry] = {}


def entry(function: Callable[..., None]) -> Entry:
    """The function's one `Entry`. Threads that make it at once all get the first, since another would soon be freed."""
    return _entries.get(function) or _entries.setdefault(function, Entry(function))
