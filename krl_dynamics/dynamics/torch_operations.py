"""A graph program in as few of torch's operations as will do. With a small model, dispatching them is all the time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from krl_dynamics.base.graph import Node, Program, variable
from krl_dynamics.base.graph.loops import Loop
from krl_dynamics.base.graph.node import make

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "neg", "pow", "atan2")},
    **{name: getattr(torch, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "abs", "sign", "floor")},
    "min": torch.minimum,
    "max": torch.maximum,
    "less": lambda a, b: (a < b).to(a.dtype),
    "where": lambda choice, a, b: torch.where(choice != 0, a, b),
    "item": lambda index, vector: vector.narrow(-1, index, 1),
    "pack": lambda *columns: torch.cat(columns, -1),
    "loop": lambda body, sources: _loop(body, sources),
    # Those that only `lowered` makes.
    "expand": lambda width, value, batch: value.expand(*batch, width),
    "matmul": torch.matmul,
}
_BATCH = variable("<batch shape>")
_LOWERED: WeakKeyDictionary[Program, dict[tuple[bool, ...], Program]] = WeakKeyDictionary()


def _loop(body: Loop, sources: torch.Tensor) -> torch.Tensor:
    """All of a loop's terms at once, along the last axis."""
    operations: dict[str, Callable[..., Any]] = {**OPERATIONS, "const": partial(sources.new_full, ())}
    columns = sources[..., torch.as_tensor(body.reads, device=sources.device)].unbind(-2)
    result = sources.new_zeros((*sources.shape[:-1], body.size))
    for terms, places in zip(Program(body.inputs, body.outputs).run(columns, operations), body.writes, strict=True):
        whole = terms.expand(*sources.shape[:-1], len(places))
        result = result.index_add(-1, torch.as_tensor(places, device=sources.device), whole)
    return result


def lowered(program: Program, full: tuple[bool, ...]) -> Program:
    """A program of the batch shape and then the inputs, whose one output holds all the outputs side by side.

    Args:
        full: For each input, whether it has the batch shape, rather than one that broadcasts to it.
    """
    known = _LOWERED.setdefault(program, {})
    if full not in known:
        known[full] = _lower(program, full)
    return known[full]


def _lower(program: Program, full: tuple[bool, ...]) -> Program:
    new = {node: node for node in program.inputs}
    whole = {node for node, has in zip(program.inputs, full, strict=True) if has}

    def join(nodes: Sequence[Node]) -> Node:
        columns = [new[n] if n in whole else make("expand", [new[n], _BATCH], max(n.size, 1)) for n in nodes]
        return make("pack", columns)

    for node in program.nodes:
        if node not in new:
            new[node] = join(node.args) if node.op == "pack" else _lower_node(node, [new[arg] for arg in node.args])
            if node.op == "pack" or not whole.isdisjoint(node.args):
                whole.add(node)
    return Program([_BATCH, *program.inputs], [join(program.outputs)])


def _lower_node(node: Node, args: list[Node]) -> Node:
    """The node on lowered arguments. Products stay apart from sums: `addcmul` would round them differently."""
    op = node.op
    if op.startswith("matvec"):
        return make("matmul", [*args, make("transposed" if op == "matvec" else "weight", value=node.value)])
    if op == "item" and node.args[0].size == 1:
        return args[0]
    if op == "add" and args[0].op == "neg":
        return make("sub", [args[1], *args[0].args])
    return make(op, args, node.value)
