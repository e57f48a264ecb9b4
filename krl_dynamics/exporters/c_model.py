"""A model's step as one C99 file."""

from krl_dynamics.base.graph import Node, depends_on
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.exporters import seal
from krl_dynamics.exporters.c_code import CCode
from krl_dynamics.exporters.motion import is_linear_in_momenta, momenta_of
from krl_dynamics.exporters.step import Step


def model_source(step: Step, prefix: str, precision: str) -> str:
    """The text of the file."""
    system, equations, code = step.model.system, step.model.equations, CCode(step.model, prefix, precision)
    n, essential = len(system.coordinates), system.essential
    sizes = {"STATES": len(step.x), "INPUTS": len(step.u), "DT": code.number(step.dt, "dt")}
    # Each function's first argument, its result, the nodes of that, and its purpose.
    planned = {"step": ("x", "next", step.after, "The state after one step.")}
    if essential < len(step.x):
        purpose = f"A state from a start that holds only {', '.join(system.state[:essential])}; the others are at rest."
        planned["start"] = "start", "x", step.completed([0] * len(step.x)), purpose
    if step.outputs:
        purpose = f"The outputs, as their sensors read them: {', '.join(step.outputs)}."
        planned["output"] = "x", "y", list(step.outputs.values()), purpose
        sizes["OUTPUTS"] = len(step.outputs)
    if system.mechanical:
        purpose = f"From a state to the motion: {', '.join([*system.coordinates, *system.velocities])}."
        planned["to_motion"] = "x", "motion", step.now([*equations.x[:n], *equations.velocities]), purpose
        if is_linear_in_momenta(equations):
            momenta = dict(zip(equations.x[n:], momenta_of(equations, equations.x[n : 2 * n]), strict=False))
            whole = substitute(step.completed([0] * len(step.x)), momenta)
            planned["to_state"] = "motion", "x", whole, "From the motion to a state, with any other states at rest."

    declarations, functions = {}, []
    for name, (source, target, nodes, purpose) in planned.items():
        arguments: dict[str, Node | list[Node]] = {source: step.x, "u": step.u}
        if step.timed or depends_on(nodes, [equations.t]):
            arguments["t"] = equations.t
        declarations[code.head(name, arguments, [target])] = purpose
        functions.append(code.function(name, arguments, {target: nodes}))
    description = [seal.BLANK, "Written by krl-dynamics. C99; link with -lm.", "", *step.description()]
    return code.render("model.c", description=description, sizes=sizes, declarations=declarations, functions=functions)
