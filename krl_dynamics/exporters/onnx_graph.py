"""A step as an ONNX graph in float64, with a free batch axis."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from krl_dynamics import __version__
from krl_dynamics.base.graph import Node, Weight, apply, constant, ordered, variable
from krl_dynamics.base.graph.loops import Loop
from krl_dynamics.base.graph.node import less, substitute, where
from krl_dynamics.exporters import seal
from krl_dynamics.exporters.step import Step

OPSET, IR_VERSION = 17, 8  # Old enough for most runtimes.


def onnx_bytes(step: Step) -> bytes:
    """The file. Inputs: `x` (batch, state), `u` (batch, input) and, for a timed step, `t` (batch,).

    Outputs: `next`, and `y` (batch, output) if the system has sensors. `x` may leave out states that can rest.
    """
    system, equations, graph = step.model.system, step.model.equations, _Graph(step.model.weights())
    results = {"next": step.after} | ({"y": list(step.outputs.values())} if system.sensors else {})
    size, states = len(step.x), "x"
    if short := system.essential < size:
        width, count = variable("width"), graph.emit("Shape", "x", start=1)
        graph.sources[width] = partial(graph.emit, "Cast", count, to=TensorProto.DOUBLE)
        # A width that is too small gets no padding, and one that is too large is past the table. Both then fail.
        missing = np.array([size - given if given >= system.essential else 0 for given in range(size + 1)])
        pads = [graph.store(np.zeros(3, np.int64)), graph.emit("Gather", graph.store(missing), count)]
        states = graph.emit("Pad", "x", graph.emit("Concat", *pads, axis=0))
        whole = dict(zip(step.x, step.completed([less(i, width) for i in range(size)]), strict=True))
        results = {name: substitute(nodes, whole) for name, nodes in results.items()}
    for name, nodes in ((states, step.x), ("u", step.u)):
        graph.sources |= {node: partial(graph.column, name, i) for i, node in enumerate(nodes)}
    graph.sources[equations.t] = lambda: graph.emit("Unsqueeze", "t", graph.store(np.array([1])))
    for node, (name, value) in zip(equations.theta, step.model.values.items(), strict=True):
        graph.sources[node] = partial(graph.store, np.array([value]), f"parameters.{name}")
    for name, nodes in results.items():
        graph.nodes.append(helper.make_node("Identity", [graph.join([graph.name(node) for node in nodes])], [name]))

    def tensor(name: str, *shape: int | str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["batch", *shape])

    inputs = [tensor("x", "given" if short else size), tensor("u", len(step.u)), *[tensor("t")] * step.timed]
    outputs = [tensor(name, len(nodes)) for name, nodes in results.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "step", inputs, outputs, graph.arrays),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="krl-dynamics",
        producer_version=__version__,
        doc_string="\n".join(step.description()),
    )
    names = {"state": step.state, "inputs": system.inputs} | (
        {"outputs": tuple(step.outputs)} if "y" in results else {}
    )
    listed = {key: ",".join(texts) for key, texts in names.items()}
    helper.set_model_props(model, {"dt": repr(step.dt), **listed, "checksum": seal.BLANK})
    return model.SerializeToString()


class _Graph:
    """A scalar is a tensor of shape (batch, 1), and a vector one of (batch, size). Constants lack the batch axis."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.arrays: list[Any] = []
        self.sources: dict[Node, Any] = {}  # How to fetch each input, once it is needed.
        self.names: dict[Any, str] = {}  # The tensor for each node, weight, and tensor that was spread.
        self.batched = {"x", "u", "t"}

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        if op != "Shape" and not self.batched.isdisjoint(inputs):
            self.batched.add(name)
        return name

    def store(self, array: np.ndarray, name: str = "") -> str:
        self.arrays.append(numpy_helper.from_array(array, name or f"c{len(self.arrays)}"))
        return self.arrays[-1].name

    def column(self, source: str, index: int) -> str:
        return self.emit("Gather", source, self.store(np.array([index])), axis=-1)

    def spread(self, name: str) -> str:
        """The tensor with a batch axis."""
        if name not in self.batched and name not in self.names:
            self.names[name] = self.emit("Expand", name, self.column_shape)
            self.batched.add(self.names[name])
        return self.names.get(name, name)

    @cached_property
    def column_shape(self) -> str:
        return self.emit("Concat", self.emit("Shape", "x", end=1), self.store(np.array([1])), axis=0)

    def join(self, columns: list[str]) -> str:
        """Scalars side by side."""
        return self.emit("Concat", *map(self.spread, columns), axis=1)

    def stored(self, weight: Weight) -> str:
        if weight not in self.names:
            self.names[weight] = self.store(self.weights[weight.name], weight.name)
        return self.names[weight]

    def name(self, output: Node) -> str:
        """The tensor that holds a node."""
        for node in ordered([output], known=self.names):
            name = self.sources[node]() if node in self.sources else self.translate(node)
            self.names[node] = name
        return self.names[output]

    def translate(self, node: Node) -> str:
        args = [self.names[arg] for arg in node.args]
        match node.op:
            case "const":
                return self.store(np.array([node.value]))
            case "weight":
                return self.stored(node.value)
            case "item":
                return self.column(args[0], node.value)
            case "pack":
                return self.join(args)
            case "matvec" | "matvec_t":  # Into a MatMul, onnxruntime would fuse a nearby factor as a float32.
                return self.emit("Gemm", args[0], self.stored(node.value), transB=int(node.op == "matvec"))
            case "loop":
                return self.loop(node.value, args[0])
            case "less":
                return self.emit("Cast", self.emit("Less", *args), to=TensorProto.DOUBLE)
            case "where":
                return self.emit("Where", self.emit("Cast", args[0], to=TensorProto.BOOL), *args[1:])
            case "add" | "sub" | "mul" | "div":
                # onnxruntime drops a fixed term or factor that is 0 or 1 in float32, as 1e-50 and 1.00000002 are.
                args = [name if _is_safe(arg) else self.spread(name) for arg, name in zip(node.args, args, strict=True)]
            case "cos":  # onnxruntime 1.23 has no Cos in float64.
                half = apply("sin", 0.5 * node.args[0])
                return self.name(1 - 2 * half * half)
            case "atan2":
                return self.name(_atan2(*node.args))
        return self.emit(node.op.capitalize(), *args)

    def loop(self, loop: Loop, sources: str) -> str:
        """The body runs once, on tensors with a column for each term. A gather then lines up each sum's terms."""
        outer, terms = self.names, loop.reads.shape[1]
        reads = (self.emit("Gather", sources, self.store(row.astype(np.int64)), axis=1) for row in loop.reads)
        self.names = dict(zip(loop.inputs, reads, strict=True))
        shape = self.emit("Concat", self.emit("Shape", "x", end=1), self.store(np.array([terms])), axis=0)
        parts = [self.emit("Expand", self.name(output), shape) for output in loop.outputs]
        self.names = outer
        joined = self.emit("Concat", *parts, self.spread(self.name(constant(0))), axis=1)
        places = [np.flatnonzero(loop.writes.ravel() == i) for i in range(loop.size)]
        table = np.full((loop.size, max(map(len, places))), -1)  # The last column is the zero.
        for row, own in zip(table, places, strict=True):
            row[: len(own)] = own
        lined = self.emit("Gather", joined, self.store(table), axis=1)
        return self.emit("ReduceSum", lined, self.store(np.array([2])), keepdims=0)


def _is_safe(node: Node) -> bool:
    if node.op != "const":
        return node.size > 1
    return node.value in (0, 1) or min(abs(node.value) * 1e30, abs(node.value - 1)) > 1e-6


def _atan2(y: Node, x: Node) -> Node:
    """ONNX has no atan2, and onnxruntime no Atan in float64. Two corrections take a rough start to round-off."""
    rise, run = apply("abs", y), apply("abs", x)
    steep = less(run, rise)
    slope = where(steep, run / rise, where(rise, rise / run, 0))
    angle = slope * (math.pi / 4 + 0.273 * (1 - slope))
    for _ in range(2):  # This adds the tangent of the error, which leaves a third of its cube.
        sine, cosine = apply("sin", angle), apply("cos", angle)
        angle = angle + (slope * cosine - sine) / (cosine + slope * sine)
    angle = where(steep, math.pi / 2 - angle, angle)
    angle = where(less(x, 0), math.pi - angle, angle)
    return where(less(y, 0), -angle, angle)
