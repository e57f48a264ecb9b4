"""Fields made from other fields."""

from collections.abc import Sequence

from krl_dynamics.base.graph import Node
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.equations import ZERO, Field


def rewritten(
    field: Field,
    replacements: dict[Node, Node],
    pace: Node | float = 1,
    *,
    u: Sequence[Node] | None = None,
    theta: Sequence[Node] | None = None,
) -> Field:
    """The field and its events with some nodes replaced, its rates times `pace`, and any new inputs or parameters."""
    rates = [pace * rate for rate in substitute(field.rates, replacements)]
    new = Field(
        field.t, field.x, list(field.u if u is None else u), list(field.theta if theta is None else theta), rates
    )
    new.events = tuple(
        event._replace(
            condition=substitute([event.condition], replacements)[0],
            reset=substitute(event.reset, replacements),
            push=event.push and substitute(event.push, replacements),
        )
        for event in field.events
    )
    return new


def with_integrals(
    field: Field, integrals: Sequence[Node], integrands: Sequence[Node], jumps: Sequence[Sequence[Node]] = ()
) -> Field:
    """The field with further states, which follow its own. `jumps` says what each event adds to them; by default, 0."""
    new, zeros = (
        Field(field.t, [*field.x, *integrals], field.u, field.theta, [*field.rates, *integrands]),
        [ZERO] * len(integrals),
    )
    new.delays = field.delays
    new.events = tuple(
        event._replace(
            reset=[*event.reset, *(a + b for a, b in zip(integrals, jump, strict=True))],
            push=event.push and [*event.push, *zeros],
        )
        for event, jump in zip(field.events, jumps or [zeros] * len(field.events), strict=True)
    )
    return new
