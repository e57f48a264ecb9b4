"""The built-in tasks, which are TOML files in this folder named after their systems, and the loading of task files."""

import os
from pathlib import Path

from krl_dynamics.base.errors import FormulaError, KRLError, suggestion
from krl_dynamics.base.schema import read_toml
from krl_dynamics.control.task import Task

_FOLDER = Path(__file__).parent


def task_names() -> list[str]:
    """The names of the built-in tasks."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_task(source: "str | os.PathLike[str] | Task") -> Task:
    """A built-in task by name, or the task in a TOML file."""
    if isinstance(source, Task):
        return source
    if not isinstance(source, str | os.PathLike):
        raise KRLError(f"Expected a Task, a built-in name or the path of a TOML file; got {type(source).__name__}.")
    path = _FOLDER / f"{source}.toml" if source in task_names() else Path(source)
    if not os.path.exists(path):
        raise KRLError(
            f"{str(source)[:200]!r} is neither a file nor a built-in task. {suggestion(source, task_names())}"
        )
    fields = read_toml(path)
    try:
        return Task(**{"name": path.stem, **fields})
    except FormulaError as error:
        raise FormulaError(f"{source}: {error}") from None
