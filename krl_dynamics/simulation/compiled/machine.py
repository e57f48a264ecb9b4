"""LLVM assembly as machine code in this process, cached on disk."""

from functools import cache as memoize
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from krl_dynamics.base import cache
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
        machine, module = self.machine(effort=2 if tuned else 0), llvm.parse_assembly(assembly)
        module.triple, module.data_layout = self.triple, str(machine.target_data)
        module.verify()
        # The code is vectorised and unrolled already, so a few passes do all that the usual pipeline would.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        if tuned:
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
        return machine.emit_object(module)


@memoize
def host() -> Target:
    """This processor. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it, as they do for Numba."""
    settings: Any = numba.config
    name, features = settings.CPU_NAME or llvm.get_host_cpu_name(), settings.CPU_FEATURES
    return Target(llvm.get_process_triple(), name, get_host_cpu_features() if features is None else features)


class Library:
    """Loaded machine code. Its addresses are valid for as long as it is alive."""

    def __init__(self, assembly: str) -> None:
        key = cache.digest(assembly, host(), llvmlite.__version__)
        with global_compiler_lock:  # LLVM's context is shared with Numba, and is not thread-safe.
            code = cache.read(key)
            if code is None:
                code = host().compile(assembly)
                cache.write(key, code)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, function: str) -> int:
        """Where the function of that name starts."""
        return self._engine.get_function_address(function)
