"""`save` and `load`, for every kind of model."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from krl_dynamics.base.errors import StorageError, listing
from krl_dynamics.base.files import write_file
from krl_dynamics.storage import container
from krl_dynamics.storage.container import Contents

# Each kind, which is also its module in this package, and the classes that it stores. A file can name nothing else.
KINDS: dict[str, tuple[str, ...]] = {
    "dynamics": ("Model",),
    "router": ("KRLRouter",),
    "table": ("KRLRegressor", "KRLClassifier"),
}


class Kind(Protocol):
    """The two functions of a kind's module."""

    def pack(self, model: Any) -> Contents:
        """The model as data. Raises a `StorageError` with the reason and a remedy if it cannot be stored."""

    def unpack(self, contents: Contents) -> Any:
        """The model again. It may index the description freely: `load` reports whatever goes wrong."""


def save(model: Any, path: str | Path) -> None:
    """Write a dynamics model, a table model or a router to one file, atomically.

    An earlier model at `path` is replaced. Any other file is left alone, in case the path was a slip.
    """
    path = Path(os.path.expanduser(path))
    if path.suffix != ".krl" and os.path.isfile(path) and path.stat().st_size:
        try:
            container.read(path)
        except StorageError:
            raise StorageError(f"{path} exists and is not a model file. Choose a name that ends in .krl.") from None
    write_file(path, model_bytes(model))


def model_bytes(model: Any) -> bytes:
    """What `save` would write, for writing together with other files."""
    ours = {cls.__name__ for cls in type(model).__mro__ if cls.__module__.startswith("krl_dynamics.")}
    kind = next((kind for kind, classes in KINDS.items() if ours.intersection(classes)), None)
    if kind is None:
        known = listing(name for classes in KINDS.values() for name in classes)
        hint = " For a fit, save fit.model." if hasattr(model, "model") else ""
        raise StorageError(f"Cannot save a {type(model).__name__}. The first argument must be one of: {known}.{hint}")
    contents = _module(kind).pack(model)
    try:
        return container.encode(kind, contents)
    except StorageError as error:
        raise StorageError(f"Cannot save this model: {error}") from None


def load(path: str | Path) -> Any:
    """The model in a file that `save` wrote. Nothing in the file is run as code."""
    try:
        kind, contents = container.read(os.path.expanduser(path))
    except StorageError as error:
        raise StorageError(f"Cannot load {path}: {error}") from None
    if not isinstance(kind, str) or kind not in KINDS:
        raise StorageError(f"Cannot load {path}: it holds an unknown kind, {str(kind)[:40]!r}. Upgrade krl-dynamics.")
    unpack = _module(kind).unpack
    try:
        return unpack(contents)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        # The checksum held, so another program wrote this description.
        problem = f"the field {error} is missing" if isinstance(error, KeyError) else str(error)[:300].rstrip(".")
        raise StorageError(f"Cannot load {path}: it is not a valid model ({problem}). Save the model again.") from error


def _module(kind: str) -> Kind:
    return cast(Kind, import_module(f"krl_dynamics.storage.{kind}"))
