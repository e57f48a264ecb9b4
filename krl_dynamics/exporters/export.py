"""`export`: a model's step as a file that runs without Python."""

import os
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from krl_dynamics.base.errors import KRLError, StorageError
from krl_dynamics.base.files import write_file
from krl_dynamics.dynamics.model import Model
from krl_dynamics.exporters.c_source import c_prefix, c_source
from krl_dynamics.exporters.step import Step

PRODUCER = "krl-dynamics"  # Either kind of file says this in its first bytes.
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
    model: Model, path: str | os.PathLike[str], dt: float | None = None, *, substeps: int = 1, force: bool = False
) -> Export:
    """Write one RK4 step in float64, (x, u) -> next x, atomically. A model that depends on time takes `t` third.

    Args:
        path: It ends in .onnx, or in .c for C99 whose names start with the file's own.
        dt: The step [s], over which the input is held. By default, the one that the model was fitted with.
        substeps: Cover `dt` with this many equal RK4 steps.
        force: Replace even a file that is not an earlier export.
    """
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".c", ".onnx"):
        raise KRLError(f"Cannot tell the format of {str(path)[:200]!r}. Give a path that ends in .onnx or .c.")
    target, step = Path(os.path.expanduser(path)), Step(model, dt, substeps)
    if not force and _is_foreign(target):
        raise StorageError(f"{path} exists and is not an earlier export. Choose another name, or pass force=True.")
    arguments = "x, u, t" if step.timed else "x, u"
    if target.suffix.lower() == ".c":
        prefix = c_prefix(target.stem)
        signature = f"{prefix}_step({arguments}, next)"
        write_file(target, c_source(step, prefix, f"Written by {PRODUCER}. C99; link with -lm."))
    else:
        signature = f"({arguments}) -> next"
        write_file(target, _onnx(step))
    return Export(target, signature, step.dt, model.system.state, model.system.inputs)


def _onnx(step: Step) -> bytes:
    if find_spec("onnx") is None:
        raise KRLError("Exporting to ONNX needs the onnx package. Install it with: pip install 'krl-dynamics[onnx]'")
    if sum(array.size for array in step.weights.values()) > MAX_ONNX_WEIGHTS:
        raise KRLError(f"The network is over ONNX's limit of {MAX_ONNX_WEIGHTS:,} weights. Use a smaller one.")
    from krl_dynamics.exporters.onnx_graph import onnx_bytes

    return onnx_bytes(step, PRODUCER)


def _is_foreign(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(40)
        return bool(start) and PRODUCER.encode() not in start
    return True
