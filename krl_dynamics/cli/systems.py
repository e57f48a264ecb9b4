"""`krl systems`: the built-in systems."""

import sys
from typing import Annotated

import typer

from krl_dynamics.cli.options import Json, Quiet
from krl_dynamics.cli.terminal import Terminal

EXAMPLES = ["krl systems", "krl systems pendulum > rig.toml", "krl systems fput:50"]


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A system to print; some take a size, as in fput:50.")
    ] = None,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """List the built-in systems, or print one to copy and edit."""
    from krl_dynamics.physics.catalogue import LARGEST, load_system, system_names, system_text

    terminal = Terminal(json, quiet)
    if name is not None:
        text = system_text(name)
        if json:
            terminal.finish(load_system(name).to_dict())
        else:
            sys.stdout.write(text)
        return
    systems = [load_system(name) for name in system_names()]
    rows = []
    for system in systems:
        label, names = system.name, system.coordinates or system.state
        if system.name in LARGEST:
            label, names = f"{system.name}[:N]", (names[0], "...", names[-1].rstrip("0123456789") + "N")
        rows.append([label, " ".join(names), " ".join(system.inputs), system.description])
    terminal.table(["name", "variables", "inputs", "what it is"], rows)
    terminal.say("To start from one: krl systems NAME > my_system.toml", "dim")
    fields = ("name", "description", "form", "state", "inputs")
    terminal.finish(
        [{**{key: getattr(one, key) for key in fields}, "parameters": list(one.parameters)} for one in systems]
    )
