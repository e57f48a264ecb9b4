"""A regulator with its Kalman filter and disturbance estimate, as one C99 file."""

from krl_dynamics.base.errors import KRLError
from krl_dynamics.control.controller import Controller
from krl_dynamics.control.lqr import LQR
from krl_dynamics.control.step_programs import step_programs
from krl_dynamics.exporters import seal
from krl_dynamics.exporters.c_code import CCode
from krl_dynamics.exporters.step import check_exportable


def checked_controller(controller: object, ending: str, dt: float | None, substeps: int) -> LQR:
    """What `export` was given in the place of a model, if that and its other arguments can be written."""
    if not isinstance(controller, Controller):
        parts = [name for name in ("model", "controller") if hasattr(controller, name)]
        hint = f" Export its .{parts[-1]}." if parts else ""
        raise KRLError(f"Cannot export a {type(controller).__name__}, only a dynamics Model or a controller.{hint}")
    if not isinstance(controller, LQR):
        raise KRLError(
            f"Cannot export {type(controller).__name__}, which solves an optimisation at every step. Export an LQR or "
            "a SwingUp, or give krl.to_casadi(model) to an MPC tool that takes CasADi, such as do-mpc."
        )
    if ending != ".c":
        raise KRLError(f"A controller is exported only as C. End the path in .c, or export its .model as {ending}.")
    if dt not in (None, controller.task.dt) or substeps != 1:
        raise KRLError(f"A controller keeps its task's period of {controller.task.dt:g} s. Leave out dt and substeps.")
    check_exportable(controller.model)
    return controller


def controller_source(controller: LQR, prefix: str, precision: str) -> tuple[str, str]:
    """The text of the file, and how its step is called."""
    programs, code = step_programs(controller), CCode(controller.model, prefix, precision)
    size, seen = len(programs.memory), len(programs.readings)
    functions = []
    for name, program in (("first", programs.start), ("later", programs.step)):
        arguments = {"memory": program.inputs[:size], "reading": program.inputs[size : size + seen]}
        arguments |= {"reference": program.inputs[size + seen :]} if programs.references else {}
        functions.append(code.function(name, arguments, {"next": program.outputs[:size], "u": program.outputs[size:]}))
    lists = {
        "Readings": programs.readings,
        "References": programs.references,
        "Inputs": programs.inputs,
        "States": tuple(programs.estimates),
    }
    description = [
        seal.BLANK,
        "Written by krl-dynamics. C99; link with -lm.",
        "",
        f"{type(controller).__name__} with a Kalman filter, for {controller.model.system.name}",
        f"Cost: {controller.task.cost}",
        *(f"{title}: {', '.join(names) or 'none'}" for title, names in lists.items()),
    ]
    sizes = {title.upper(): str(len(names)) for title, names in lists.items()}
    source = code.render(
        "controller.c",
        description=description,
        sizes={**sizes, "DT": code.number(controller.task.dt, "dt")},
        memory=size,
        references=len(programs.references),
        estimates=programs.estimates.values(),
        at_reset=code.array(f"{prefix}_at_reset", programs.memory, "The memory after a reset."),
        functions=functions,
    )
    return source, f"{prefix}_step(state, reading, {'reference, ' * bool(programs.references)}u)"
