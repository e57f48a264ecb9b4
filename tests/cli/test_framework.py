import json
import os
import shlex
import subprocess
import sys
import types
import warnings
from importlib import import_module

import pytest
import typer

import krl_dynamics as krl
from krl_dynamics.cli import main, options
from krl_dynamics.cli.terminal import Terminal

NAME = "[/bold]:smile:\x1b[2J"
SHOWN = "[/bold]:smile:\\x1b[2J"


@pytest.fixture(autouse=True)
def _toy_command(monkeypatch):
    def command(fail: str = "", json: options.Json = False, quiet: options.Quiet = False):
        """A toy."""
        terminal = Terminal(json, quiet)
        with terminal.progress(NAME) as update:
            update(NAME)
            if fail:
                raise {"user": krl.KRLError(f"No column {NAME}."), "interrupt": KeyboardInterrupt()}[fail]
        terminal.table(["name", "value"], [[NAME, 0.123456]])
        warnings.warn("Careful.", stacklevel=1)
        terminal.finish({"name": NAME, "error": float("nan")}, ["out.csv"])

    module = types.SimpleNamespace(command=command, EXAMPLES=["krl toy --quiet"])
    monkeypatch.setitem(sys.modules, "krl_dynamics.cli.toy", module)
    monkeypatch.setattr(main, "COMMANDS", [*main.COMMANDS, "toy"])


def test_results_show_names_as_text_and_no_progress_off_a_terminal(run_krl):
    result = run_krl("toy")
    assert (result.code, result.err) == (0, "Warning: Careful.\n")
    assert f"{SHOWN}   0.1235" in result.out and result.out.endswith("Wrote out.csv\n")


def test_json_and_quiet_print_nothing_else(run_krl):
    assert json.loads(run_krl("toy", "--json").out) == {"name": NAME, "error": None}
    assert run_krl("toy", "--quiet") == (0, "", "Warning: Careful.\n")


def test_progress_shows_on_a_terminal(run_krl, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert SHOWN in run_krl("toy").err


def test_a_failure_is_one_line_and_a_non_zero_exit(run_krl):
    assert run_krl("toy", "--fail", "user") == (1, "", f"Error: No column {SHOWN}.\n")
    assert run_krl("toy", "--fail", "interrupt").code == 130
    assert "Did you mean 'toy'" in run_krl("tyo").err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_printing_to_a_full_disk_is_one_line(unbuffered):
    with open("/dev/full", "w") as full:
        command, variables = [sys.executable, "-m", "krl_dynamics", "--version"], {"PYTHONUNBUFFERED": unbuffered}
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=os.environ | variables)
    assert result.returncode == 1
    assert result.stderr == "Error: Cannot print the results: No space left on device. Free some space.\n"


def test_the_version_is_printed(run_krl):
    assert run_krl("--version") == (0, f"krl {krl.__version__}\n", "")


@pytest.mark.parametrize("name", [*main.COMMANDS, "toy"])
def test_help_has_examples_whose_options_exist(run_krl, name):
    examples, text = import_module(f"krl_dynamics.cli.{name}").EXAMPLES, run_krl(name, "--help").out
    assert examples and all(example in text for example in examples)
    command = typer.main.get_command(main.build()).commands[name]
    known = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}
    assert {word for example in examples for word in shlex.split(example) if word.startswith("--")} <= known


def test_help_imports_no_numerics():
    command = [sys.executable, "-X", "importtime", "-m", "krl_dynamics", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and "Usage: krl" in result.stdout
    assert not imported & {"torch", "sympy", "pandas", "numpy", "matplotlib", "numba"}


def test_named_values_are_split_at_the_first_sign_and_checked():
    assert options.pairs("--column", ["q = where(x>=0, x, 0)"]) == {"q": "where(x>=0, x, 0)"}
    assert options.numbers("--start", ["q=-1e-3"]) == {"q": -0.001}
    for given, message in [(["q"], "takes NAME=VALUE"), (["q=1", "q=2"], "'q' twice"), (["q=1,5"], "finite number")]:
        with pytest.raises(krl.KRLError, match=message):
            options.numbers("--start", given)
