"""How far a state is from ending the episode. A condition is true or false, but a planner needs a slope."""

from collections.abc import Mapping

from krl_dynamics.base.graph import Node, apply


def comparisons(condition: Node) -> list[Node]:
    """For each comparison that `and`, `or` and `not` join, by how much it holds; negative where it does not."""
    found: dict[Node, Node] = {}
    _walk(condition, found, {})
    return list(found)


def margin(condition: Node, scales: Mapping[Node, Node]) -> Node | None:
    """By how much the whole condition holds, with each of its `comparisons` in units of its scale."""
    return _walk(condition, {}, scales)


def _walk(node: Node, found: dict[Node, Node], scales: Mapping[Node, Node]) -> Node | None:
    if node.op == "less":
        excess = node.args[1] - node.args[0]
        return found.setdefault(excess, excess / scales.get(excess, 1.0))
    if node.op in ("min", "max"):
        left, right = (_walk(arg, found, scales) for arg in node.args)
        return apply(node.op, left, right) if left and right else None
    if node.op == "where" and node.args[1].equals(0) and node.args[2].equals(1):
        inner = _walk(node.args[0], found, scales)
        return inner and -inner
    return None
