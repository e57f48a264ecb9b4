"""The built-in systems of any length, each as the text of a system file."""

import json
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Family(NamedTuple):
    """Systems that differ in size."""

    text: Callable[[int], str]
    usual: int
    largest: int


def _fput(size: int) -> str:
    masses = range(1, size + 1)
    stretches = ["q1", *(f"(q{i} - q{i - 1})" for i in masses[1:]), f"(-q{size})"]
    springs = [f"k*{d}**2/2 + alpha*{d}**3/3 + beta*{d}**4/4" for d in stretches]
    terms = [*(f"p{i}**2/2 + {spring}" for i, spring in zip(masses, springs, strict=False)), springs[-1]]
    points = ["0, 0", *(f"{i}, {(size + 1) / 4:g}*q{i}" for i in masses), f"{size + 1}, 0"]
    return f"""\
name = "fput"
description = "The Fermi-Pasta-Ulam-Tsingou chain: equal masses on nonlinear springs between two walls."
coordinates = {_names("q", size)}  # Displacements [m]. Energy is per unit mass.
momenta = {_names("p", size)}
hamiltonian = {_sum(terms)}

[forces]
{_lines(f'q{i} = "-c*q{i}_dot"' for i in masses)}

[parameters]
k = {{ value = 1, min = 0, unit = "1/s^2" }}
alpha = {{ value = 0.25, unit = "1/(m s^2)" }}
beta = {{ value = 0, min = 0, unit = "1/(m^2 s^2)" }}
c = {{ value = 0, min = 0, unit = "1/s" }}

[start]  # The slowest mode.
{_lines(f"q{i} = {math.sin(math.pi * i / (size + 1)):.12f}" for i in masses)}

[drawing]  # Displacements are drawn across the chain.
chain = {_points(points)}
"""


def _linked_pendulum(size: int) -> str:
    links = range(1, size + 1)

    def upto(last: int, term: str) -> str:
        return " + ".join(term.format(i) for i in range(1, last + 1))

    # Each mass's velocity extends the sum of the one before, so the graph grows only linearly.
    terms = [
        f"m{i}*(({upto(i, 'l{0}*q{0}_dot*cos(q{0})')})**2/2 + ({upto(i, 'l{0}*q{0}_dot*sin(q{0})')})**2/2"
        f" - g*({upto(i, 'l{0}*(1 - cos(q{0}))')}))"
        for i in links
    ]
    bends = ["q1_dot", *(f"(q{i}_dot - q{i - 1}_dot)" for i in links[1:])]
    forces = [*(f"c*({bends[i]} - {bends[i - 1]})" for i in links[:-1]), f"-c*{bends[-1]}"]
    points = ["0, 0", *(f"{upto(i, 'l{0}*sin(q{0})')}, -({upto(i, 'l{0}*cos(q{0})')})" for i in links)]
    return f"""\
name = "linked_pendulum"
description = "A chain of point masses on light links, hanging from a pivot."
coordinates = {_names("q", size)}  # Each link's angle from straight down [rad], anticlockwise.
momenta = {_names("p", size)}
angles = {_names("q", size)}
lagrangian = {_sum(terms)}

[forces]
{_lines(f'q{i} = "{force}"' for i, force in zip(links, forces, strict=True))}

[parameters]  # The motion shows only the ratios of the masses, so the first is fixed.
{_lines(f'm{i} = {{ value = 1, min = 0, {"fixed = true, " * (i == 1)}unit = "kg" }}' for i in links)}
{_lines(f'l{i} = {{ value = 1, min = 0, unit = "m" }}' for i in links)}
g = {{ value = 9.81, fixed = true, unit = "m/s^2" }}
c = {{ value = 0, min = 0, unit = "N m s" }}  # Friction in every joint.

[start]
{_lines(f"q{i} = 1.0" for i in links)}

[drawing]
links = {_points(points)}
"""


def _names(stem: str, count: int) -> str:
    return json.dumps([f"{stem}{i}" for i in range(1, count + 1)])


def _sum(terms: list[str]) -> str:
    return '"""\n' + "\n+ ".join(terms) + '"""'


def _points(points: list[str]) -> str:
    return json.dumps(points, indent=4)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(lines)


FAMILIES = {"fput": Family(_fput, 32, 200), "linked_pendulum": Family(_linked_pendulum, 3, 20)}
