"""The built-in systems, which are TOML files in this folder, and the loading of system files."""

import os
from pathlib import Path

from krl_dynamics.base.errors import FormulaError, KRLError, suggestion
from krl_dynamics.base.schema import read_toml
from krl_dynamics.physics.system import System

_FOLDER = Path(__file__).parent


def system_names() -> list[str]:
    """The names of the built-in systems."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def system_text(name: str) -> str:
    """A built-in system's file, to copy and edit."""
    if name not in system_names():
        raise KRLError(f"There is no built-in system {name!r}. {suggestion(name, system_names())}")
    return (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")


def load_system(source: "str | os.PathLike[str] | System") -> System:
    """A built-in system by name, or the system in a TOML file."""
    if isinstance(source, System):
        return source
    if not isinstance(source, str | os.PathLike):
        raise KRLError(f"Expected a System, a built-in name or the path of a TOML file; got {type(source).__name__}.")
    path = _FOLDER / f"{source}.toml" if source in system_names() else Path(source)
    if not os.path.exists(path):
        raise KRLError(
            f"{str(source)[:200]!r} is neither a file nor a built-in system. {suggestion(source, system_names())}"
        )
    fields = read_toml(path)
    try:
        return System(**{"name": path.stem, **fields})
    except FormulaError as error:
        raise FormulaError(f"{source}: {error}") from None
