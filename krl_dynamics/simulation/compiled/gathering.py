"""One row's costly functions, gathered into vectors: a register of sines takes hardly longer than one sine."""

from collections import defaultdict

from krl_dynamics.base.graph import Node, Program
from krl_dynamics.base.graph.node import make, pack

_FAMILIES = {"sin": "sin", "cos": "sin", "tanh": "tanh", "exp": "exp"}  # A sine and a cosine share their work.


def gathered(program: Program, width: int) -> Program:
    """The same program, with calls that do not wait for each other made up to `width` at a time."""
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
            new[node] = make(node.op, [new[arg] for arg in node.args], node.value, node.size) if node.args else node
    return Program(program.inputs, [new[node] for node in program.outputs])
