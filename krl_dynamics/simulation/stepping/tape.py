"""Writing the tape: the steps, jumps and outputs of each row in order, which a reverse pass or a replay reads."""

from krl_dynamics.base.jit import Doubles, inner
from krl_dynamics.simulation.stepping.primitives import at, copy
from krl_dynamics.simulation.stepping.workspace import TRAILER, Workspace


@inner
def write(s: Workspace, values: Doubles, count: int) -> None:
    """Add numbers to the record that is being written."""
    copy(at(s.tape, s.taped), values, count)
    s.taped += count


@inner
def close(s: Workspace, kind: int, index: int) -> None:
    """End the record."""
    trailer = at(s.tape, s.taped)
    trailer[0], trailer[1], trailer[2], trailer[3], trailer[4] = s.t, s.h, index, s.row, kind
    s.taped += TRAILER
