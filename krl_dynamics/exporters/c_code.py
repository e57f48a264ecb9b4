"""Graph nodes as C99 functions, which need only libm and allocate nothing."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.graph import Node, Program, Weight
from krl_dynamics.base.graph.loops import Loop
from krl_dynamics.dynamics.model import Model
from krl_dynamics.exporters.step import sets_dead_time

PRECISIONS = {"double": "double", "single": "float"}

# `f` is the suffix of single precision.
_EXPRESSIONS = {
    **{name: f"{name}{{f}}({{0}})" for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "floor")},
    **{name: f"{name}{{f}}({{0}}, {{1}})" for name in ("pow", "atan2")},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))},
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "min": "{0} < {1} || isnan({0}) ? {0} : {1}",  # fmin would hide a NaN.
    "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "less": "{0} < {1}",
    "where": "{0} != 0 ? {1} : {2}",
}
_SINGLE = np.finfo(np.float32)
_GUARD = 1e-290  # Below this, a constant only keeps something off zero.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("krl_dynamics.exporters"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


class CCode:
    """The functions of one file, and the constant arrays that they read. Users' names appear only in comments.

    Attributes:
        prefix: What the file's names start with.
        real: The type of its numbers.
    """

    def __init__(self, model: Model, prefix: str, precision: str = "double") -> None:
        check_choice("precision", precision, PRECISIONS)
        self.model, self.prefix, self.real = model, prefix, PRECISIONS[precision]
        self._suffix = "f" * (precision == "single")
        self._arrays: dict[Weight, str] = {}
        self._loops: dict[Loop, str] = {}
        self._reads_parameters = False

    def function(self, name: str, arguments: Mapping[str, Node | Sequence[Node]], results: Mapping[str, Any]) -> str:
        """The definition of `prefix_name`. It reads every argument before it writes any result, so they may overlap.

        Args:
            arguments: Each is a number or an array. Parameters that none of them holds come from a constant table.
            results: The nodes of each array that it fills.
        """
        given = {node: f"{self.prefix}_parameters[{i}]" for i, node in enumerate(self.model.equations.theta)}
        tabled = set(given)
        for argument, nodes in arguments.items():
            own = {nodes: argument} if isinstance(nodes, Node) else _entries(argument, nodes)
            given, tabled = given | own, tabled - own.keys()
        program = Program(list(given), [node for nodes in results.values() for node in nodes])
        self._reads_parameters |= not tabled.isdisjoint(program.nodes)
        targets = [f"{result}[{i}] =" for result, nodes in results.items() for i in range(len(nodes))]
        unused = " ".join(f"(void){argument};" for argument in [*arguments, *results])
        body = _indented([unused, *self._body(program, given, targets)])
        return "\n".join([self.head(name, arguments, results), "{", *body, "}"])

    def head(self, name: str, arguments: Mapping[str, Node | Sequence[Node]], results: Iterable[str]) -> str:
        """That function's declaration, without its semicolon."""
        inputs = [
            f"{self.real} {key}" if isinstance(nodes, Node) else f"const {self.real} *{key}"
            for key, nodes in arguments.items()
        ]
        return f"void {self.prefix}_{name}({', '.join([*inputs, *(f'{self.real} *{key}' for key in results)])})"

    def tables(self) -> str:
        """The parameters, weights and loops that the functions so far have used."""
        blocks, weights = [], self.model.weights()
        if self._reads_parameters:
            lines = [f"static const {self.real} {self.prefix}_parameters[] = {{"]
            equations = self.model.equations
            for node, (name, parameter) in zip(equations.theta, self.model.system.parameters.items(), strict=True):
                label = f"{name} [{parameter.unit}]" if parameter.unit else name
                label += "; to change a dead time, export again" * sets_dead_time(equations, node)
                lines += _indented([f"{self.number(parameter.value, f'parameter {name!r}')}, {comment([label])}"])
            blocks.append("\n".join([*lines, "};"]))
        blocks += [self.array(name, weights[weight.name], weight.name) for weight, name in self._arrays.items()]
        return "\n\n".join([*blocks, *(self._loop(loop, name) for loop, name in self._loops.items())])

    def array(self, name: str, values: Any, label: str) -> str:
        """The definition of a constant array. Entries too small for the precision are zero."""
        values = np.ravel(values).astype(float)
        values = np.where(np.abs(values) < _SINGLE.tiny, 0.0, values) if self._suffix else values
        numbers = textwrap.wrap(", ".join(self.number(value, label) for value in values.tolist()), 112)
        return "\n".join([f"static const {self.real} {name}[] = {{ {comment([label])}", *_indented(numbers), "};"])

    def number(self, value: float, what: str = "a constant of the formulas") -> str:
        """A literal of this precision; `what` names it if that cannot hold it."""
        if not math.isfinite(value):
            return {math.inf: "INFINITY", -math.inf: "-INFINITY"}.get(value, "NAN")
        if not self._suffix:
            return repr(float(value))
        if 0 < abs(value) < _GUARD:
            value = math.copysign(float(_SINGLE.tiny), value)
        if value and not float(_SINGLE.tiny) <= abs(value) <= float(_SINGLE.max):
            raise KRLError(f"Single precision cannot hold {what}, {value:g}. Change its unit, or export in double.")
        return f"{np.float32(value)!s}f"

    def render(self, template: str, **fields: Any) -> str:
        """A file from its template, which gets the `tables` of the functions that have been made."""
        names = {"prefix": self.prefix, "PREFIX": self.prefix.upper(), "real": self.real, "tables": self.tables()}
        text = _TEMPLATES.get_template(template).render(**names, comment=comment, number=self.number, **fields)
        return re.sub(r"\n{3,}", "\n\n", text)

    def _body(self, program: Program, given: Mapping[Node, str], targets: Sequence[str]) -> list[str]:
        names, lines = dict[Node, str](), []
        spare: dict[int, list[str]] = defaultdict(list)  # Arrays that are free again, by size, to keep the stack small.
        for index, (node, spent) in enumerate(zip(program.nodes, program.spent, strict=True)):
            name, args = f"v{index}", [names[arg] for arg in node.args]
            if node.op in ("const", "weight"):
                name = self._stored(node.value) if node.size else f"({self.number(node.value)})"
            elif not node.size:
                value = given.get(node) or (f"{args[0]}[{node.value}]" if node.op == "item" else None)
                lines.append(f"const {self.real} {name} = {value or self._expression(node, args)};")
            else:
                if spare[node.size]:
                    name = spare[node.size].pop()
                else:
                    lines.append(f"{self.real} {name}[{node.size}];")
                lines += self._vector(node, name, args)
            names[node] = name
            for arg in spent:
                if arg.size and arg.op != "weight":
                    spare[arg.size].append(names[arg])
        return lines + [f"{target} {names[output]};" for target, output in zip(targets, program.outputs, strict=True)]

    def _vector(self, node: Node, name: str, args: list[str]) -> list[str]:
        each = f"for (int i = 0; i < {node.size}; i++)"
        if node.op == "pack":
            return [f"{name}[{i}] = {arg};" for i, arg in enumerate(args)]
        if node.op == "loop":
            return [f"{self._loops.setdefault(node.value, f'{self.prefix}_sum{len(self._loops)}')}({args[0]}, {name});"]
        if not node.op.startswith("matvec"):
            entries = [f"{text}[i]" if arg.size else text for arg, text in zip(node.args, args, strict=True)]
            return [f"{each} {name}[i] = {self._expression(node, entries)};"]
        row, column = "ij" if node.op == "matvec" else "ji"
        entry = f"{self._stored(node.value)}[{row} * {node.value.shape[1]}L + {column}]"  # An int may have 16 bits.
        inner = f"for (int j = 0; j < {node.args[0].size}; j++) sum += {entry} * {args[0]}[j];"
        return [f"{each} {{", *_indented([f"{self.real} sum = 0;", inner, f"{name}[i] = sum;"]), "}"]

    def _loop(self, loop: Loop, name: str) -> str:
        """A function from a loop's sources to its sums. A table has each term's places to read, and then to write."""
        places, reads = np.vstack([loop.reads, loop.writes]).T, len(loop.reads)
        given = {node: f"sources[at[{i}]]" for i, node in enumerate(loop.inputs)}
        targets = [f"sums[at[{i}]] +=" for i in range(reads, places.shape[1])]
        body = [f"const long *at = places + {places.shape[1]} * term;"]
        body += self._body(Program(loop.inputs, loop.outputs), given, targets)
        lines = [
            "static const long places[] = {",
            *_indented(textwrap.wrap(", ".join(map(str, places.flat)), 108)),
            "};",
        ]
        lines += ["(void)sources;", f"for (int i = 0; i < {loop.size}; i++) sums[i] = 0;"]
        lines += [f"for (long term = 0; term < {len(places)}; term++) {{", *_indented(body), "}"]
        return "\n".join(
            [f"static void {name}(const {self.real} *sources, {self.real} *sums)", "{", *_indented(lines), "}"]
        )

    def _expression(self, node: Node, args: Sequence[str]) -> str:
        return _EXPRESSIONS[node.op].format(*args, f=self._suffix)

    def _stored(self, weight: Weight) -> str:
        return self._arrays.setdefault(weight, f"{self.prefix}_w{len(self._arrays)}")


def c_prefix(stem: str) -> str:
    """What the names in a file of that stem start with."""
    words = "_".join(re.findall("[A-Za-z0-9]+", stem))[:20].rstrip("_")  # C99 tells apart 31 characters.
    return words if words[:1].isalpha() else f"model_{words}"[:20].rstrip("_")


def comment(lines: Sequence[str]) -> str:
    """Plain ASCII that cannot end the comment, open another, join lines or spell a trigraph."""
    escaped = (re.sub(r"[^ -~]|\\", lambda match: f"<U+{ord(match[0]):04X}>", line) for line in lines)
    safe = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in escaped]
    return "/* " + "\n".join([safe[0], *(f" * {line}".rstrip() for line in safe[1:])]) + " */"


def _entries(array: str, nodes: Sequence[Node]) -> dict[Node, str]:
    return {node: f"{array}[{i}]" for i, node in enumerate(nodes)}


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
