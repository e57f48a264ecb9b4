"""The built-in systems, which are TOML files in this folder or chains of any length, and loading system files."""

import os
import tomllib
from numbers import Integral
from pathlib import Path

from krl_dynamics.base.errors import FormulaError, KRLError, check_choice, suggestion
from krl_dynamics.base.schema import read_toml
from krl_dynamics.physics.catalogue.chains import FAMILIES
from krl_dynamics.physics.system import System

_FOLDER = Path(__file__).parent


def system_names() -> list[str]:
    """The names of the built-in systems."""
    return sorted([*(path.stem for path in _FOLDER.glob("*.toml")), *FAMILIES])


def is_built_in(source: object) -> bool:
    """Whether this is a built-in system's name, with or without a size after a colon."""
    return isinstance(source, str) and source.partition(":")[0] in system_names()


def system_text(name: str, size: int | None = None) -> str:
    """A built-in system's file, to copy and edit. A chain's size may also follow its name, as in "fput:50"."""
    name, colon, written = name.partition(":")
    check_choice("built-in system", name, system_names())
    if name not in FAMILIES:
        _refuse_size(name, written if colon else size)
        return (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")
    if colon and size is not None:
        raise KRLError(f"The size of {name} is given twice. Keep either the colon or size=.")
    family = FAMILIES[name]
    count: object = family.usual if size is None else size
    if colon:
        count = int(written) if written.isdecimal() and len(written) < 20 else written[:30]
    if not isinstance(count, Integral) or not 1 <= int(count) <= family.largest:
        raise KRLError(
            f"The size of {name} must be a whole number from 1 to {family.largest}, as in "
            f"{name}:{family.usual}; got {count!r}."
        )
    return family.text(int(count))


def load_system(source: "str | os.PathLike[str] | System", size: int | None = None) -> System:
    """A built-in system by name, or the system in a TOML file.

    Args:
        size: The number of masses in "fput" or "linked_pendulum". "fput:50" says the same as `size=50`.
    """
    if is_built_in(source):
        return System(**tomllib.loads(system_text(str(source), size)))
    if not isinstance(source, str | os.PathLike | System):
        raise KRLError(f"Expected a System, a built-in name or the path of a TOML file; got {type(source).__name__}.")
    if not isinstance(source, System) and not os.path.exists(source):
        raise KRLError(
            f"{str(source)[:200]!r} is neither a file nor a built-in system. {suggestion(source, system_names())}"
        )
    _refuse_size("This system", size)
    if isinstance(source, System):
        return source
    fields = read_toml(Path(source))
    try:
        return System(**{"name": Path(source).stem, **fields})
    except FormulaError as error:
        raise FormulaError(f"{source}: {error}") from None


def _refuse_size(what: str, size: object) -> None:
    if size is not None:
        raise KRLError(f"{what} has no size. Leave it out; only {' and '.join(FAMILIES)} take one.")
