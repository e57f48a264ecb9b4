"""The built-in systems, which are the TOML files in this folder, and loading system files."""

import os
import re
import tomllib
from numbers import Integral
from pathlib import Path

from krl_dynamics.base.errors import FormulaError, KRLError, check_choice, suggestion
from krl_dynamics.base.schema import read_toml
from krl_dynamics.physics.indices import MAX_INDEX, resized
from krl_dynamics.physics.robots import ENDINGS, load_robot
from krl_dynamics.physics.system import System

_FOLDER = Path(__file__).parent
LARGEST = {"fput": 1000, "lennard_jones": 300, "linked_pendulum": 20, "n_body": 300}  # Of those that have a size.


def system_names() -> list[str]:
    """The names of the built-in systems."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def is_built_in(source: object) -> bool:
    """Whether this is a built-in system's name, with or without a size after a colon."""
    return isinstance(source, str) and source.partition(":")[0] in system_names()


def system_text(name: str, size: int | None = None) -> str:
    """A built-in system's file, to copy and edit. A size may also follow the name, as in "fput:50"."""
    name, colon, written = name.partition(":")
    check_choice("built-in system", name, system_names())
    text = (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")
    if size is None and not colon:
        return text
    if name not in LARGEST:
        raise _no_size(name)
    if colon and size is not None:
        raise KRLError(f"The size of {name} is given twice. Keep either the colon or size=.")
    count = size if not colon else int(written) if written.isdecimal() and len(written) < 20 else written[:30]
    return re.sub(r"(?m)^n = \d+", f"n = {_checked_size(count, name, LARGEST[name])}", text)


def load_system(source: "str | os.PathLike[str] | System", size: int | None = None) -> System:
    """A built-in system by name, or the system in a TOML, URDF or MJCF file.

    Args:
        size: Replaces the first size under the file's `[indices]`. "fput:50" says the same as `size=50`.
    """
    if is_built_in(source):
        return System(**tomllib.loads(system_text(str(source), size)))
    if not isinstance(source, str | os.PathLike | System):
        raise KRLError(f"Expected a System, a built-in name or the path of a file; got {type(source).__name__}.")
    if isinstance(source, System):
        if size is not None:
            raise _no_size("A System that is built already")
        return source
    if not os.path.exists(source):
        raise KRLError(
            f"{str(source)[:200]!r} is neither a file nor a built-in system. {suggestion(source, system_names())}"
        )
    if Path(source).suffix.lower() in ENDINGS:
        if size is not None:
            raise _no_size(str(source))
        return load_robot(Path(source))
    fields = read_toml(Path(source))
    sized = fields if size is None else resized(fields, _checked_size(size, str(source), MAX_INDEX))
    if sized is None:
        raise _no_size(str(source))
    try:
        return System(**{"name": Path(source).stem, **sized})
    except FormulaError as error:
        raise FormulaError(f"{source}: {error}") from None


def _checked_size(size: object, name: str, largest: int) -> int:
    if not isinstance(size, Integral) or not 1 <= int(size) <= largest:
        raise KRLError(f"The size of {name} must be a whole number from 1 to {largest}; got {size!r}.")
    return int(size)


def _no_size(what: str) -> KRLError:
    return KRLError(f"{what} has no size. Leave it out; only a file with a size under [indices] takes one.")
