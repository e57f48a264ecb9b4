"""Resting contact: the field while some impact surfaces hold their bodies, as a floor holds a ball that has settled.

With gaps g and directions of force D, the forces λ of the held contacts keep those gaps' second derivatives at zero:

    x' = f + D·λ,   (∇g' · D) λ = −∇g' · f
"""

from collections.abc import Sequence
from typing import NamedTuple

from krl_dynamics.base.graph import Node, constant, gradient, variables
from krl_dynamics.base.graph.node import substitute, where
from krl_dynamics.dynamics.equations import Field
from krl_dynamics.physics.elimination import dot, solve

ZERO = constant(0)


class Contacts(NamedTuple):
    """Nodes in a field's variables and `held`, with one entry for each contact unless said otherwise."""

    events: list[int]  # Positions among the field's events.
    held: list[Node]  # Variables: 1 while the contact rests, and else 0.
    gaps: list[Node]  # Positive on the free side.
    speeds: list[Node]  # The gaps' rates.
    rates: list[Node]  # By state: the field with the held contacts' forces.
    forces: list[Node]  # A contact lets go when its force falls below zero.
    pulls: list[Node]  # The gaps' second derivatives under `rates`.
    settled: list[Node]  # By state: moved, as by an inelastic impact, so that each held gap and its rate are zero.


def contacts_of(field: Field) -> Contacts | None:
    """The field's contacts, or None if none of its events is one."""
    found = [i for i, event in enumerate(field.events) if event.push is not None]
    return field.once("contacts", lambda: _contacts(field, found)) if found else None


def _contacts(field: Field, found: list[int]) -> Contacts:
    events, held = [field.events[i] for i in found], variables("held", len(found))
    gaps, pushes = [event.gap for event in events], [event.push or [] for event in events]
    variables_, flow = [field.t, *field.x], [constant(1), *field.rates]
    normals = [gradient(gap, variables_) for gap in gaps]
    speeds = [dot(normal, flow) for normal in normals]
    slopes = [gradient(speed, variables_) for speed in speeds]
    free = [dot(slope, flow) for slope in slopes]
    coupling = [[dot(slope[1:], push) for push in pushes] for slope in slopes]

    def cancelling(matrix: Sequence[Sequence[Node]], errors: Sequence[Node]) -> list[Node]:
        """How much of each held column takes the held rows' errors to zero."""
        masked = [
            [where(held[i] * held[j] if i != j else held[i], entry, float(i == j)) for j, entry in enumerate(row)]
            for i, row in enumerate(matrix)
        ]
        return solve(masked, [where(on, -error, 0) for on, error in zip(held, errors, strict=True)])

    def moved(base: Sequence[Node], directions: Sequence[Sequence[Node]], amounts: Sequence[Node]) -> list[Node]:
        return [node + dot(row, amounts) for node, row in zip(base, zip(*directions, strict=True), strict=True)]

    forces = cancelling(coupling, free)
    pulls = [pull + dot(row, forces) for pull, row in zip(free, coupling, strict=True)]
    across = [normal[1:] for normal in normals]
    touching = moved(field.x, across, cancelling([[dot(a, b) for b in across] for a in across], gaps))
    stopped = moved(field.x, pushes, cancelling(coupling, speeds))
    settled = substitute(stopped, dict(zip(field.x, touching, strict=True)))
    return Contacts(found, held, gaps, speeds, moved(field.rates, pushes, forces), forces, pulls, settled)
