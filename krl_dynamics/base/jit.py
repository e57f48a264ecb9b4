"""Numba loops: serial, free of the GIL, and cached on disk."""

import gc
import inspect
import pickle
import sys
from collections.abc import Callable
from functools import cache as memoize
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult

from krl_dynamics.base import cache

Function = TypeVar("Function", bound=Callable[..., Any])
# Numba's own threads do not survive a fork, and full fastmath would make isfinite(nan) true.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_BARE = {**_OPTIONS, "_nrt": False, "no_rewrites": True}  # For code with pointers in the place of arrays.


def jit(function: Function) -> Function:
    """Compile on first use. Division by zero gives inf or NaN, as in NumPy."""
    dispatcher: Any = numba.njit(function, nogil=True, _nrt=True, **_OPTIONS)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def lean(function: Function) -> Function:
    """`jit` for a function that allocates nothing. It counts no references, so a view of an array costs nothing."""
    dispatcher: Any = numba.njit(function, nogil=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """A function that only compiled code calls. It compiles sooner, since it needs no way in from Python."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_BARE}
    return cast(Function, numba.njit(function, **options))


@memoize
def c_function(function: Callable[..., None], *arguments: Any) -> CFunc:
    """The function compiled for those Numba types, with an `address` that compiled code or ctypes can call."""
    compiled: Any = CFunc(function, (arguments, numba.void), locals={}, options=dict(_BARE))
    compiled._cache = _Cache(function)
    collecting = gc.isenabled()
    gc.disable()  # Numba makes many objects, and each full collection would walk all of torch's too.
    try:
        compiled.compile()
    finally:
        if collecting:
            gc.enable()
    return compiled


class _Cache(NullCache):
    """Numba's cache fails on a damaged or unwritable folder, and misses edits to imported helpers. This does not."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def key(self, signature: Any, codegen: Any) -> str:
        source = _source(self.function.__module__), self.function.__qualname__
        return cache.digest(source, signature, codegen.magic_tuple(), numba.__version__, sys.version)

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = cache.read(self.key(signature, context.codegen()))
        if payload is None:
            return None
        context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            cache.write(self.key(signature, result.codegen), serialize.dumps(result._reduce()))


@memoize
def _source(module: str) -> str:
    """A digest of a module's text, its numeric constants, and the modules of the compiled helpers that it imports."""
    values = list(vars(sys.modules[module]).values())
    helpers = {inspect.unwrap(value).__module__ for value in values if type(value).__module__.startswith("numba.")}
    ours = sorted(name for name in helpers - {module} if name.startswith("krl_"))
    constants = [value for value in values if isinstance(value, int | float)]
    return cache.digest(Path(inspect.getfile(sys.modules[module])).read_bytes(), constants, *map(_source, ours))
