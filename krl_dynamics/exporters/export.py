"""`export`: a model or a controller as a file that runs without Python."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from krl_dynamics.base.errors import KRLError, StorageError, check_choice
from krl_dynamics.base.extras import import_extra
from krl_dynamics.base.files import write_file
from krl_dynamics.dynamics.model import Model
from krl_dynamics.exporters import seal
from krl_dynamics.exporters.c_code import PRECISIONS, c_prefix
from krl_dynamics.exporters.c_model import model_source
from krl_dynamics.exporters.fmu.archive import fmu_bytes
from krl_dynamics.exporters.step import Step

if TYPE_CHECKING:
    from krl_dynamics.control.controller import Controller

FORMATS = {".c": "C", ".onnx": "ONNX", ".fmu": "An FMU"}
MAX_ONNX_WEIGHTS = 200_000_000  # A protobuf ends at 2 GB.


@dataclass(frozen=True)
class Export:
    """What was written, and how to call it."""

    path: Path
    signature: str
    dt: float  # [s]
    state: tuple[str, ...]  # The names along x,
    inputs: tuple[str, ...]  # and along u.


def export(
    model: "Model | Controller",
    path: str | os.PathLike[str],
    dt: float | None = None,
    *,
    substeps: int = 1,
    precision: str = "double",
    force: bool = False,
) -> Export:
    """Write a model as C99, ONNX or an FMU, or a controller as C99. The file is replaced atomically.

    Args:
        model: A `Model`, for one RK4 step from (x, u) to the next x. Or an `LQR` or a `SwingUp`, for its `step` from
            readings to inputs, filter included.
        path: It ends in .c, .onnx or .fmu. The names in C start with the file's own.
        dt: The step [s], over which the input is held. By default, the one that the model was fitted with.
        substeps: Cover `dt` with this many equal RK4 steps.
        precision: "double", or for C also "single".
        force: Replace even a file that is not an earlier export, or that has been edited since.
    """
    if not isinstance(path, str | os.PathLike) or (ending := Path(path).suffix.lower()) not in FORMATS:
        raise KRLError(f"Cannot tell the format of {str(path)[:200]!r}. Give a path that ends in .c, .onnx or .fmu.")
    check_choice("precision", precision, PRECISIONS)
    if precision != "double" and ending != ".c":
        raise KRLError(f"{FORMATS[ending]} is written in double precision. Single precision is for C.")
    target = Path(os.path.expanduser(path))
    if not force and target.is_file() and not seal.is_untouched(target):
        raise StorageError(
            f"{path} exists and is not an earlier export, or has been edited since. "
            "Choose another name, or pass force=True."
        )
    prefix = c_prefix(target.stem)
    content: bytes | str
    if not isinstance(model, Model):
        from krl_dynamics.exporters.c_controller import checked_controller, controller_source  # It is slow to load.

        controller = checked_controller(model, ending, dt, substeps)
        content, signature = controller_source(controller, prefix, precision)
        write_file(target, seal.sealed(content))
        return Export(target, signature, controller.task.dt, controller.model.system.state, controller.problem.inputs)
    step = Step(model, dt, substeps)
    if ending == ".fmu":
        content, signature, state = fmu_bytes(step, prefix), "fmi2DoStep", model.system.state
    else:
        content = model_source(step, prefix, precision) if ending == ".c" else _onnx(step)
        arguments, state = "x, u, t" if step.timed else "x, u", step.state
        signature = f"{prefix}_step({arguments}, next)" if ending == ".c" else f"({arguments}) -> next"
    write_file(target, seal.sealed(content))
    return Export(target, signature, step.dt, state, model.system.inputs)


def _onnx(step: Step) -> bytes:
    import_extra("onnx", "onnx", "Exporting to ONNX")
    if sum(array.size for array in step.model.weights().values()) > MAX_ONNX_WEIGHTS:
        raise KRLError(f"The network is over ONNX's limit of {MAX_ONNX_WEIGHTS:,} weights. Use a smaller one.")
    from krl_dynamics.exporters.onnx_graph import onnx_bytes

    return onnx_bytes(step)
