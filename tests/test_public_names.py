"""The package's public names load, are known to type checkers, and are all in the reference."""

import ast
import re
from pathlib import Path

import krl_envs
import pytest

import krl_dynamics as krl
from krl_dynamics.cli.main import COMMANDS

REFERENCE = (Path(__file__).parent.parent / "docs" / "reference.md").read_text(encoding="utf-8")


def listed(prefix):
    """The names that head a row of the reference's tables."""
    return sorted(re.findall(rf"(?m)^\| `{re.escape(prefix)}(\w+)` \|", REFERENCE))


def test_each_name_loads_and_has_a_docstring():
    for name in krl.__all__:
        assert getattr(krl, name).__name__ == name
        assert getattr(krl, name).__doc__


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'fitt'"):
        _ = krl.fitt


def test_type_checkers_see_the_same_names_from_the_same_modules():
    nodes = ast.walk(ast.parse(Path(krl.__file__).read_text(encoding="utf-8")))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("krl_dynamics.")]
    seen = {alias.asname: node.module.removeprefix("krl_dynamics.") for node in imports for alias in node.names}
    del seen[None]  # What the module itself uses has no alias.
    assert seen == krl._PUBLIC


def test_the_reference_lists_exactly_the_public_names_and_the_commands():
    assert listed("krl.") == sorted(krl._PUBLIC)
    assert listed("krl_envs.") == sorted(krl_envs.__all__)
    assert listed("krl ") == sorted(COMMANDS)
