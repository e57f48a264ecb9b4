"""A model's linear approximation for python-control and for MATLAB."""

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.io import savemat

from krl_dynamics.analysis.linear_system import PADE_ORDER, LinearSystem
from krl_dynamics.analysis.linearization import linearization
from krl_dynamics.base.extras import import_extra
from krl_dynamics.dynamics.model import Model

if TYPE_CHECKING:
    import control


def state_space(
    model: Model,
    x: Any,
    u: Any = None,
    dt: float | None = None,
    *,
    outputs: Sequence[str] | None = None,
    t: float = 0.0,
    pade: int = PADE_ORDER,
) -> "control.StateSpace":
    """The model linearised at a point, as a python-control `StateSpace` with named signals.

    Its states are the coordinates and velocities, and then any added states. All signals are changes from the point.

    Args:
        x: A state, which may leave out added states; or states and velocities by name, with the others zero.
        u: The inputs, in order or by name. They are zero if left out.
        dt: Give the exact discrete system for inputs held over this period [s]. Dead time then adds past inputs.
        outputs: Names or formulas. By default every state and output. A name stands for what its sensor reads.
        t: The time [s], for a model that depends on it.
        pade: The order of the Padé approximant for each dead time of a continuous system.
    """
    library = import_extra("control", "control", "krl.state_space")
    linear = linearization(model, x, u, t, outputs)
    for note in linear.notes:
        warnings.warn(note, stacklevel=2)
    linear = linear.rational(pade) if dt is None else linear.sampled(dt)
    signals = {kind: [_label(name) for name in getattr(linear, kind)] for kind in ("states", "inputs", "outputs")}
    matrices = linear.A, linear.B, linear.C, linear.D
    return library.ss(*matrices, linear.dt or 0, name=_label(linear.name), remove_useless_states=False, **signals)


def mat_bytes(linear: LinearSystem) -> bytes:
    """A MATLAB file for `ss(A, B, C, D, Ts)`, from a system with no dead time left."""
    names = {"StateName": linear.states, "InputName": linear.inputs, "OutputName": linear.outputs}
    point = np.array(list(linear.point.values()))
    variables = {
        **{name: getattr(linear, name) for name in "ABCD"},
        "Ts": linear.dt or 0.0,
        **{key: np.array(texts, dtype=object) for key, texts in names.items()},  # Cell arrays.
        **dict(zip(("x0", "u0"), np.split(point, [len(linear.drift)]), strict=True)),
    }
    savemat(buffer := io.BytesIO(), variables, oned_as="column")
    return buffer.getvalue()


def _label(name: str) -> str:
    return name.replace(".", "_")  # python-control keeps the dot for "system.signal".
