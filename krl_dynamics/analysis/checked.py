"""A compiled rollout whose step is checked along its whole length, for users who give none."""

from typing import Any

import numpy as np
import torch

from krl_dynamics.analysis.retrace import Retrace
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.errors import RolloutError
from krl_dynamics.base.graph import Node, depends_on, ordered
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.rollout import Rollout, rollout

# The errors that the output intervals add, summed, as a share of a state's largest value. Chaos magnifies them.
WANTED, WORST = 1e-7, 1e-2
MAX_OPERATIONS = 5e8  # Steps times graph nodes: a few seconds.
STEPS_WITH_JUMPS = 100_000


def checked_rollout(model: Model, x0: Any, t: np.ndarray, u: Any = None, **options: Any) -> Rollout:
    """An rk4 rollout, repeated with shorter steps until it agrees with the exact motion between its samples."""

    def attempt(dt: float | None, on_failure: str = "flag") -> Rollout:
        with torch.no_grad():
            return rollout(model, x0, t, u, "rk4", dt, on_failure=on_failure, **options)

    span, nodes = t[-1] - t[0], ordered(model.equations.rates)
    if depends_on(filter(_jumps, nodes), model.equations.x):  # Where dry friction sticks, no step would pass.
        path = attempt(min(span / STEPS_WITH_JUMPS, model.dt or np.inf))
        return path if path.ok.all() else attempt(None, "raise")
    path = attempt(None)
    shortest = span * max(1, path.ok.numel() / 8) * len(nodes) / MAX_OPERATIONS
    while (error := _error(path)) > WANTED and (dt := Track.of(path).step) > 2 * shortest:
        path = attempt(dt / min(8, np.ceil(1.2 * (error / WANTED) ** 0.25), dt // shortest))
    if not path.ok.all():
        attempt(path.dt, "raise")
    if error > WORST:
        raise RolloutError(
            f"Even steps of {path.dt:.3g} s do not follow this motion. Check that it stays clear of where the "
            "formula is singular; simulate a shorter time; or set the step yourself with --dt."
        )
    return path


def _jumps(node: Node) -> bool:
    """Whether a node is discontinuous. A root's test against a tiny floor changes nothing at once."""
    return node.op in ("sign", "floor") or (node.op == "less" and not node.args[1].equals(1e-300))


def _error(path: Rollout) -> float:
    if not path.ok.all():
        return np.inf
    retrace = Retrace(Track.of(path))
    total = np.zeros_like(retrace.scale)
    for steps in retrace.intervals():
        row, index = steps.row[steps.last], steps.sample[steps.last]
        np.add.at(total, row, np.abs(steps.after[steps.last] - retrace.track.x[row, index + 1]))
    return float(np.nan_to_num(total / (retrace.scale + 1e-300), nan=np.inf).max())
