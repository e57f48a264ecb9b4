"""A `loop` node as LLVM assembly: one pass over its terms, with its positions in a constant table."""

import hashlib

import numpy as np

from krl_dynamics.base.graph import Node
from krl_dynamics.base.graph.loops import Loop
from krl_dynamics.simulation.compiled.assembly import Assembly, literal
from krl_dynamics.simulation.compiled.vector_math import VectorMath


def write_loop(code: Assembly, lanes: int, body: Loop, sources: str, result: str) -> None:
    """Fill `result` from `sources`. Both are laid out as [entry][lane]."""
    places = np.vstack([body.reads, body.writes])
    offsets = places[:, 0]
    # Rows that differ by a constant, as those of x[i] and y[i] do, share one column of the table.
    columns, which = np.unique(places - offsets[:, None], axis=0, return_inverse=True)
    table = _table(code, columns.T)
    code.clear(result, body.size * lanes)
    with code.loop(places.shape[1]) as term:
        indices = []
        for k, column in enumerate(columns):
            entry = f"getelementptr inbounds [{len(columns)} x i32], ptr {table}, i64 {term}, i64 {k}"
            indices.append(code.emit(f"load i32, ptr {code.emit(entry)}, align 4") if column.any() else "0")
        indices = [code.emit(f"sext i32 {index} to i64") for index in indices]
        addresses = [
            code.offset(code.offset(sources if row < len(body.reads) else result, int(first), lanes), indices[k], lanes)
            for row, (first, k) in enumerate(zip(offsets, which.ravel(), strict=True))
        ]
        values: dict[Node, str] = {node: code.load(addresses[i], lanes) for i, node in enumerate(body.inputs)}
        for node in body.nodes:
            if node.op == "const":
                values[node] = literal(node.value)
            elif node.args:
                values[node] = VectorMath(code, lanes).apply(node.op, [values[arg] for arg in node.args])
        for output, address in zip(body.outputs, addresses[len(body.inputs) :], strict=True):
            code.store(code.arithmetic("add", code.load(address, lanes), values[output], lanes), address, lanes)


def _table(code: Assembly, entries: np.ndarray) -> str:
    """The name of a constant that holds the entries as 32-bit integers."""
    content = np.ascontiguousarray(entries, np.int32).tobytes()
    name, text = f"@table{hashlib.sha256(content).hexdigest()[:16]}", "\\" + content.hex("\\")
    code.declarations[f'{name} = private constant [{len(content)} x i8] c"{text}", align 4'] = None
    return name
