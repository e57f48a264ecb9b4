"""A system's equations as LaTeX, for a notebook to show."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from krl_dynamics.analysis.explaining import latex
from krl_dynamics.physics.system import System

MOST_LINES = 30
LONGEST_FORMULA = 1_500  # Characters. A page cannot show more, and MathJax refuses much more.
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def system_latex(system: System) -> str:
    """The formulas as they were written, then the parameters' values. A large system is cut short."""
    lines = list(islice(_lines(system), MOST_LINES + 1))
    lines[MOST_LINES:] = [r"&\;\vdots"] * (len(lines) > MOST_LINES)
    return "$$\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}$$"


def _lines(system: System) -> Iterator[str]:
    fields = system.to_dict()
    for field, letter in (("hamiltonian", "H"), ("lagrangian", "L")):
        if field in fields:
            parts = [r"L_{\text{links}}"] * bool(system.links) + [_formula(fields[field])] * (fields[field] != "0")
            yield f"{letter} &= {' + '.join(parts) or 0}"
    sides = {
        "forces": lambda name: f"F_{{{latex.name(name)}}}",
        "rates": lambda name: latex.name(f"{name}_dot"),
        "functions": latex.formula,
        "outputs": latex.name,
        "sensors": lambda name: latex.name(system.readings[name]),
    }
    for field, side in sides.items():
        for name, entry in fields.get(field, {}).items():
            yield f"{side(name)} &= {_formula(entry)}"
    if "energy" in fields:
        yield f"E &= {_formula(fields['energy'])}"
    for event in fields.get("events", ()):
        changes = [rf"{latex.name(name)} \leftarrow {_formula(text)}" for name, text in event.get("set", {}).items()]
        if "restitution" in event:
            changes.append(rf"\text{{an impact of restitution }} {_formula(event['restitution'])}")
        yield rf"\text{{at }} {_formula(event['when'])} &= 0\colon\; " + r",\; ".join(changes)
    for name, parameter in system.parameters.items():
        raised = re.sub(r"\^(-?\d+)", lambda power: power[1].translate(_SUPERSCRIPTS), parameter.unit)
        unit = rf"\; {latex.literal(raised)}" if raised else ""
        yield f"{latex.name(name)} &= {latex.formula(f'{parameter.value:.6g}')}{unit}"


def _formula(entry: Any) -> str:
    """A formula's text, or the long form of a function."""
    if not isinstance(entry, Mapping):
        return latex.formula(str(entry)) if len(str(entry)) <= LONGEST_FORMULA else r"\ldots"
    known = r"\text{a table}" if entry.get("formula") is None else _formula(entry["formula"])
    return known + r" + \text{a learned residual}" * bool(entry.get("learn"))
