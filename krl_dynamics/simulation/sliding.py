"""Sliding on switches' surfaces, which is how dry friction sticks: Filippov's field, as graph nodes.

On a surface g = 0 that both sides push the state onto, the field is the blend that keeps it there. With f the field on
the positive sides, and d_k its change across surface k,

    x' = f + Σ α_k d_k,   Σ_k (∇g_j · d_k) α_k = −ġ_j(f),

and the state leaves surface k when α_k leaves [0, 1].
"""

from collections.abc import Sequence
from typing import NamedTuple

from krl_dynamics.base.graph import Node, apply, constant, gradient
from krl_dynamics.base.graph.derivatives import directional
from krl_dynamics.base.graph.node import less, substitute, where
from krl_dynamics.physics.elimination import dot

ZERO = constant(0)
_REDUNDANT = 1e-9  # A surface with less than this share of its grip left is held already by something else.


class Surface(NamedTuple):
    """A switch that the state can slide on."""

    guard: Node
    mode: Node
    held: Node  # 1 while it slides, and else 0.


class Sliding(NamedTuple):
    """Nodes by state for `rates` and `settled`, and by surface for the others."""

    rates: list[Node]
    settled: list[Node]  # The state, moved onto the surfaces that hold it.
    margins: list[Node]  # Positive while the surface can hold.
    exits: list[Node]  # The side that the state leaves on.


def jump_across(rates: Sequence[Node], surface: Surface) -> list[Node]:
    """The field on the negative side less that on the positive side, while the surface holds; and else zero."""
    other = substitute(rates, {surface.mode: where(surface.held, -1, surface.mode)})
    return [ZERO if a is b else where(surface.held, a - b, 0) for a, b in zip(other, rates, strict=True)]


def sliding(
    free: Sequence[Node], held: Sequence[Node], clock: dict[Node, Node], x: Sequence[Node], surfaces: Sequence[Surface]
) -> Sliding:
    """The field that slides on whichever surfaces are held.

    Args:
        free: The field with no contact at rest.
        held: The field with any, and then further nodes that follow the blend as it does, such as contacts' forces.
        clock: The rate of the time and of each input that moves.
    """
    count, rates = len(surfaces), held[: len(x)]
    normals, jumps = [gradient(one.guard, x) for one in surfaces], [jump_across(held, one) for one in surfaces]
    grips = [dot(normal, jump_across(free, one)) for normal, one in zip(normals, surfaces, strict=True)]
    matrix = [[dot(normal, jump[: len(x)]) for jump in jumps] for normal in normals]
    drifts = [-rate for rate in directional([one.guard for one in surfaces], [*x, *clock], [*rates, *clock.values()])]
    misses = [-surface.guard for surface in surfaces]

    # Elimination, in which a surface that is not held, or repels, or adds nothing to the others, drops out.
    usable, inverse = list[Node](), list[Node]()
    for i in range(count):
        usable.append(less(_REDUNDANT * apply("abs", grips[i]), matrix[i][i]))
        inverse.append(where(usable[i], 1 / where(usable[i], matrix[i][i], 1), 0))
        for j in (j for j in range(i + 1, count) if matrix[j][i] is not ZERO):
            factor = matrix[j][i] * inverse[i]
            matrix[j] = [
                a - factor * b if k > i else a for k, (a, b) in enumerate(zip(matrix[j], matrix[i], strict=True))
            ]
            drifts[j], misses[j] = drifts[j] - factor * drifts[i], misses[j] - factor * misses[i]

    def solved(right: list[Node]) -> list[Node]:
        amounts = [ZERO] * count
        for i in reversed(range(count)):
            amounts[i] = where(usable[i], inverse[i] * (right[i] - dot(matrix[i], amounts)), 0)
        return amounts

    def moved(base: Sequence[Node], amounts: list[Node]) -> list[Node]:
        return [node + dot([jump[i] for jump in jumps], amounts) for i, node in enumerate(base)]

    blend, margins, exits = solved(drifts), [], []
    for surface, share, grip, holds in zip(surfaces, blend, grips, usable, strict=True):
        margins.append(where(holds, share * (1 - share), where(less(0, grip), 1, -1)))
        exits.append(where(holds, where(less(share, 0.5), 1, -1), apply("sign", surface.guard)))
    return Sliding(moved(held, blend), moved(x, solved(misses)), margins, exits)
