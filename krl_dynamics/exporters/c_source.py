"""A step as one C99 file, which needs only libm and allocates nothing."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from krl_dynamics.base.graph import Node, Program, Weight
from krl_dynamics.exporters.step import Step

_EXPRESSIONS = {
    **{name: f"{name}({{0}})" for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "floor")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("pow", "atan2")},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))},
    "neg": "-{0}",
    "abs": "fabs({0})",
    "sign": "{0} > 0 ? 1.0 : {0} < 0 ? -1.0 : {0}",
    "min": "{0} < {1} || isnan({0}) ? {0} : {1}",  # fmin would hide a NaN.
    "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "less": "{0} < {1}",
    "where": "{0} != 0 ? {1} : {2}",
}


def c_prefix(stem: str) -> str:
    """What the names in a file of that stem start with."""
    words = "_".join(re.findall("[A-Za-z0-9]+", stem))[:20].rstrip("_")  # C99 tells apart 31 characters.
    return words if words[:1].isalpha() else f"model_{words}"[:20].rstrip("_")


def c_source(step: Step, prefix: str, banner: str) -> str:
    """The text of the file. Users' names appear only in its comments."""
    model, system, equations = step.model, step.model.system, step.model.equations
    functions = {"step": ("x", "next", step.after, "The state after one step.")}
    if system.mechanical:
        motion = ", ".join([*system.coordinates, *system.velocities])
        both = [*equations.x[: len(system.coordinates)], *equations.velocities]
        functions["to_motion"] = "x", "motion", both, f"From a state to the motion: {motion}."
        # Where velocity is not linear in momentum, the way back would be a root-find.
        if equations.mechanics.chart is not equations.x and "hamiltonian" not in equations.features:
            functions["to_state"] = "motion", "x", equations.mechanics.chart, "From the motion to a state."

    programs = {name: step.program(outputs) for name, (_, _, outputs, _) in functions.items()}
    timed = step.timed  # The velocities can depend on time only if the step does.
    used = dict.fromkeys(weight for program in programs.values() for weight in program.weights)
    arrays = {weight: f"{prefix}_w{i}" for i, weight in enumerate(used)}
    lines = [_comment([banner, "", *step.description()]), "", "#include <math.h>", ""]
    sizes = {"STATES": len(system.state), "INPUTS": len(system.inputs), "DT": _number(step.dt)}
    lines += [*(f"#define {prefix.upper()}_{name} {value}" for name, value in sizes.items()), ""]
    lines += ["/* The result may overwrite the first argument. u may be NULL if there are no inputs. */"]
    heads = {}
    for name, (source, target, _, purpose) in functions.items():
        heads[name] = (
            f"void {prefix}_{name}(const double *{source}, const double *u, {'double t, ' * timed}double *{target})"
        )
        lines += [f"{heads[name]}; {_comment([purpose])}"]
    if any(node in program.nodes for program in programs.values() for node in equations.theta):
        lines += ["", f"static const double {prefix}_parameters[] = {{"]
        for name, parameter in system.parameters.items():
            label = f"{name} [{parameter.unit}]" if parameter.unit else name
            lines += [f"    {_number(parameter.value)}, {_comment([label])}"]
        lines += ["};"]
    for weight, name in arrays.items():
        numbers = textwrap.wrap(", ".join(map(_number, step.weights[weight.name].ravel().tolist())), 112)
        lines += ["", f"static const double {name}[] = {{ {_comment([weight.name])}", *_indented(numbers), "};"]
    for name, (source, target, _, _) in functions.items():
        inputs = ["t", *(f"{source}[{i}]" for i in range(len(system.state)))]
        inputs += [f"u[{i}]" for i in range(len(system.inputs))]
        inputs += [f"{prefix}_parameters[{i}]" for i in range(len(model.values))]
        unused = f"(void){source}; (void)u;{' (void)t;' * timed}"
        lines += ["", heads[name], "{", *_indented([unused, *_body(programs[name], inputs, arrays, target)]), "}"]
    return "\n".join([*lines, ""])


def _body(program: Program, inputs: list[str], arrays: dict[Weight, str], target: str) -> list[str]:
    """Statements that read every input before they write any output."""
    given, names, lines = dict(zip(program.inputs, inputs, strict=True)), dict[Node, str](), []
    spare: dict[int, list[str]] = defaultdict(list)  # Arrays that are free again, by size, to keep the stack small.
    for index, (node, spent) in enumerate(zip(program.nodes, program.spent, strict=True)):
        name, args = f"v{index}", [names[arg] for arg in node.args]
        if node.op in ("const", "weight"):
            name = arrays[node.value] if node.size else f"({_number(node.value)})"
        elif not node.size:
            value = given.get(node) or (f"{args[0]}[{node.value}]" if node.op == "item" else None)
            lines.append(f"const double {name} = {value or _EXPRESSIONS[node.op].format(*args)};")
        else:
            if spare[node.size]:
                name = spare[node.size].pop()
            else:
                lines.append(f"double {name}[{node.size}];")
            lines += _vector(node, name, args, arrays)
        names[node] = name
        for arg in spent:
            if arg.size and arg.op != "weight":
                spare[arg.size].append(names[arg])
    return lines + [f"{target}[{i}] = {names[output]};" for i, output in enumerate(program.outputs)]


def _vector(node: Node, name: str, args: list[str], arrays: dict[Weight, str]) -> list[str]:
    each = f"for (int i = 0; i < {node.size}; i++)"
    if node.op == "pack":
        return [f"{name}[{i}] = {arg};" for i, arg in enumerate(args)]
    if not node.op.startswith("matvec"):
        entries = [f"{text}[i]" if arg.size else text for arg, text in zip(node.args, args, strict=True)]
        return [f"{each} {name}[i] = {_EXPRESSIONS[node.op].format(*entries)};"]
    row, column = "ij" if node.op == "matvec" else "ji"
    entry = f"{arrays[node.value]}[{row} * {node.value.shape[1]}L + {column}]"  # An int may have only 16 bits.
    inner = f"for (int j = 0; j < {node.args[0].size}; j++) sum += {entry} * {args[0]}[j];"
    return [f"{each} {{", *_indented(["double sum = 0;", inner, f"{name}[i] = sum;"]), "}"]


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else {math.inf: "INFINITY", -math.inf: "-INFINITY"}.get(value, "NAN")


def _comment(lines: list[str]) -> str:
    """Plain ASCII that cannot end the comment, open another, join lines or spell a trigraph."""
    escaped = (re.sub(r"[^ -~]|\\", lambda match: f"<U+{ord(match[0]):04X}>", line) for line in lines)
    safe = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in escaped]
    return "/* " + "\n".join([safe[0], *(f" * {line}".rstrip() for line in safe[1:])]) + " */"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
