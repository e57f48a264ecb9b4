"""Resting contact: the field while some impact surfaces hold their bodies, as a floor holds a ball that has settled.

With gaps g and directions of force D, the forces λ of the held contacts keep those gaps' second derivatives at zero:

    x' = f + D·λ,   (∇g' · D) λ = −∇g' · f
"""

from collections.abc import Sequence
from typing import NamedTuple

from krl_dynamics.base.graph import Node, constant, gradient, variables
from krl_dynamics.base.graph.derivatives import directional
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
    # A joint's two stops face each other and never hold at once, so they share one row of the equations.
    rows: dict[tuple[Node, ...], list[tuple[int, int]]] = {}  # Each row's contacts, with their signs.
    for i, key in enumerate((speed, *push) for speed, push in zip(speeds, pushes, strict=True)):
        if len(facing := rows.get(tuple(-node for node in key), [])) == 1:
            facing.append((i, -1))
        else:
            rows[key if key not in rows else (*key, held[i])] = [(i, 1)]
    groups, firsts = list(rows.values()), [group[0][0] for group in rows.values()]
    on = [sum((held[i] for i, _ in group), ZERO) for group in groups]
    moving, directions = [speeds[i] for i in firsts], [pushes[i] for i in firsts]
    free = directional(moving, variables_, flow)
    coupling = list(zip(*(directional(moving, field.x, push) for push in directions), strict=True))

    def cancelling(matrix: Sequence[Sequence[Node]], errors: Sequence[Node]) -> list[Node]:
        """How much of each held column takes the held rows' errors to zero."""
        masked = [
            [where(on[i] * on[j] if i != j else on[i], entry, float(i == j)) for j, entry in enumerate(row)]
            for i, row in enumerate(matrix)
        ]
        return solve(masked, [where(own, -error, 0) for own, error in zip(on, errors, strict=True)])

    def moved(base: Sequence[Node], directions: Sequence[Sequence[Node]], amounts: Sequence[Node]) -> list[Node]:
        return [node + dot(row, amounts) for node, row in zip(base, zip(*directions, strict=True), strict=True)]

    def by_contact(values: Sequence[Node]) -> list[Node]:
        signed = {i: sign * value for group, value in zip(groups, values, strict=True) for i, sign in group}
        return [signed[i] for i in range(len(found))]

    amounts = cancelling(coupling, free)
    forces = [where(own, force, 0) for own, force in zip(held, by_contact(amounts), strict=True)]
    pulls = by_contact([pull + dot(row, amounts) for pull, row in zip(free, coupling, strict=True)])
    across = [normals[i][1:] for i in firsts]
    misses = [sum((where(held[i], sign * gaps[i], 0) for i, sign in group), ZERO) for group in groups]
    touching = moved(field.x, across, cancelling([[dot(a, b) for b in across] for a in across], misses))
    stopped = moved(field.x, directions, cancelling(coupling, moving))
    settled = substitute(stopped, dict(zip(field.x, touching, strict=True)))
    return Contacts(found, held, gaps, speeds, moved(field.rates, directions, amounts), forces, pulls, settled)
