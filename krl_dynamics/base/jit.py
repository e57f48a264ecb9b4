"""Numba loops: serial, free of the GIL, and cached on disk. Numba itself is imported only once one needs it."""

import inspect
import sys
from collections.abc import Callable
from functools import cache as memoize
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, cast

from krl_dynamics.base import cache

Function = TypeVar("Function", bound=Callable[..., Any])
# Pointers. They cost nothing to pass, and code that has them in the place of arrays runs without Numba once compiled.
Doubles: TypeAlias = Annotated[Any, "float64"]
Complexes: TypeAlias = Annotated[Any, "complex128"]
Integers: TypeAlias = Annotated[Any, "int64"]


def jit(function: Function) -> Function:
    """Compile on first use. Division by zero gives inf or NaN, as in NumPy."""
    return cast(Function, Compiled(function, allocates=True))


def inner(function: Function) -> Function:
    """As `jit`, for a function that makes and returns no array. It counts no references, so it is quicker."""
    return cast(Function, Compiled(function, allocates=False))


def intrinsic(typing: Callable[..., Any]) -> Any:
    """As `numba.extending.intrinsic`: a function for compiled code that writes its own LLVM."""
    return Intrinsic(typing)


class Intrinsic:
    """A function that Numba learns of when it first compiles a caller."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.py_func = function
        update_wrapper(self, function)  # type: ignore[arg-type]

    @cached_property
    def _numba_type_(self) -> Any:
        from krl_dynamics.base import compiler

        return compiler.intrinsic_type(self.py_func)


class Compiled(Intrinsic):
    """A function that is compiled by itself for Python, and as part of each caller for compiled code."""

    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        super().__init__(function)
        self._allocates = allocates

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)

    @cached_property
    def _dispatcher(self) -> Any:
        from krl_dynamics.base import compiler

        return compiler.dispatcher(self.py_func, self._allocates, fingerprint(self.py_func))

    @cached_property
    def _numba_type_(self) -> Any:
        from krl_dynamics.base import compiler

        return compiler.callee(self.py_func, self._allocates)._numba_type_


def fingerprint(function: Callable[..., Any]) -> str:
    """A digest of all that a function's machine code depends on, but for its arguments' types and the processor."""
    return cache.digest(_source(function.__module__), function.__qualname__, _compiler_source())


@memoize
def _compiler_source() -> str:
    return cache.digest(Path(__file__).with_name("compiler.py").read_bytes())


@memoize
def _source(module: str) -> str:
    """A digest of a module's text, its numeric constants, and the modules of the compiled helpers that it imports."""
    values = list(vars(sys.modules[module]).values())
    helpers = sorted({value.py_func.__module__ for value in values if isinstance(value, Intrinsic)} - {module})
    constants = [value for value in values if isinstance(value, int | float)]
    return cache.digest(Path(inspect.getfile(sys.modules[module])).read_bytes(), constants, *map(_source, helpers))
