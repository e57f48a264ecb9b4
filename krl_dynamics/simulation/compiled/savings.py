"""Rewriting a program to spend less on its costly operations. Its values change by round-off at most."""

from collections import defaultdict

from krl_dynamics.base.graph import Node, Program
from krl_dynamics.base.graph.node import apply, make, pack

_FAMILIES = {"sin": "sin", "cos": "sin", "tanh": "tanh", "exp": "exp"}  # A sine and a cosine share their work.


def cheaper(program: Program, width: int) -> Program:
    """The program with fewer sines, and with `width` of a row's calls made at a time."""
    program = _with_fewer_sines(program)
    return _gathered(program, width) if width > 1 else program


def _with_fewer_sines(program: Program) -> Program:
    """sin(a − b) and cos(a − b) come from those of a and b, if that makes fewer calls in all."""
    angles = {node.args[0] for node in program.nodes if node.op in ("sin", "cos")}
    differences = {angle for angle in angles if angle.op == "sub"}
    if len({arg for angle in differences for arg in angle.args} - (angles - differences)) >= len(differences):
        return program
    new: dict[Node, Node] = {}
    for node in program.nodes:
        if node.op in ("sin", "cos") and node.args[0] in differences:
            sa, ca, sb, cb = (apply(op, new[arg]) for arg in node.args[0].args for op in ("sin", "cos"))
            new[node] = sa * cb - ca * sb if node.op == "sin" else ca * cb + sa * sb
        else:
            new[node] = _copy(node, new)
    return Program(program.inputs, [new[node] for node in program.outputs])


def _copy(node: Node, new: dict[Node, Node]) -> Node:
    args = tuple(new[arg] for arg in node.args)
    return node if args == node.args else make(node.op, args, node.value, node.size)


def _gathered(program: Program, width: int) -> Program:
    """Calls that do not wait for each other fill a register, which takes hardly longer than one call."""
    depth: dict[Node, int] = {}  # The most calls that a node waits for in turn, its own included.
    calls, others = defaultdict[tuple[int, str], list[Node]](list), defaultdict[int, list[Node]](list)
    if sum(node.op in _FAMILIES and not node.size for node in program.nodes) < 2:
        return program
    for node in program.nodes:
        costly = node.op in _FAMILIES and not node.size
        depth[node] = costly + max((depth[arg] for arg in node.args), default=0)
        (calls[depth[node], _FAMILIES[node.op]] if costly else others[depth[node]]).append(node)
    new: dict[Node, Node] = {}
    for level in range(max(depth.values()) + 1):
        for family in dict.fromkeys(_FAMILIES.values()):
            arguments = list(dict.fromkeys(node.args[0] for node in calls[level, family]))
            places = {argument: divmod(i, width) for i, argument in enumerate(arguments)}
            vectors = [[new[one] for one in arguments[i : i + width]] for i in range(0, len(arguments), width)]
            for node in calls[level, family]:
                which, place = places[node.args[0]]
                if len(own := vectors[which]) > 1:
                    full = pack(own + own[-1:] * (-len(own) % min(width, 1 << (len(own) - 1).bit_length())))
                    new[node] = make("item", [make(node.op, [full], size=full.size)], place)
                else:
                    new[node] = make(node.op, own)
        for node in others[level]:
            new[node] = _copy(node, new)
    return Program(program.inputs, [new[node] for node in program.outputs])
