"""Poincaré sections: the states at which a rollout passes through a surface."""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.optimize.elementwise import find_root
from torch import Tensor

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.analysis.retrace import Retrace, Steps
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.errors import KRLError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.rollout import Rollout


@dataclass(frozen=True, eq=False)
class Section:
    """The crossings of all rows, in order of row and then of time."""

    surface: str
    row: Tensor  # (crossings,): the position in the flattened batch
    t: Tensor  # (crossings,) [s]
    x: Tensor  # (crossings, state)
    model: Model = field(repr=False)
    arguments: np.ndarray = field(repr=False)

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, formula: str) -> Tensor:
        """A state, `_dot` or output, or any formula in them; shape (crossings,)."""
        node = self.model.equations.formula(formula, "the formula")
        return torch.from_numpy(evaluator(self.model, [node])(self.arguments)[:, 0])


def poincare(path: Rollout, surface: str, direction: int = 1) -> Section:
    """Where a formula passes through zero, found by following the equations between the output times.

    A zero at the start does not count, and neither does a jump such as that of `wrap(q)` at π.

    Args:
        surface: Such as "x", "wrap(q1)", or "sin(w*t)" for one point in each period of a drive.
        direction: 1 keeps upward crossings, -1 downward ones, and 0 both.
    """
    if direction not in (-1, 0, 1):
        raise KRLError(f"direction must be 1 (upward), -1 (downward) or 0 (both); got {direction!r}.")
    track = Track.of(path)
    model, n = track.model, track.x.shape[-1]
    node = model.equations.formula(surface, "the section")
    function = evaluator(model, [node])
    # Integrating the formula's rate makes the steps resolve it, as well as the state.
    retrace = Retrace(
        track, [model.equations.rate_of(node)], np.fmax.reduce(np.abs(track.values([node])[..., 0]), axis=1)
    )
    track = retrace.track
    sampled = track.values([node], before=True)[..., 0]

    def arguments(steps: Steps, h: np.ndarray | float, y: np.ndarray) -> np.ndarray:
        return track.arguments(steps.row, steps.sample, track.t[steps.sample] + (steps.start + h), y[:, :n])

    found = []
    for steps in retrace.intervals():
        then = function(arguments(steps, 0.0, steps.before))[:, 0]
        now = function(arguments(steps, steps.length, steps.after))[:, 0]
        # The rollout's own sample decides, so that a crossing close to it is counted by just one interval.
        counted = np.where(steps.last, sampled[steps.row, steps.sample + 1], now)
        crossed = ((then < 0) & (counted >= 0) & (direction >= 0)) | ((then > 0) & (counted <= 0) & (direction <= 0))
        reach = steps.length * np.where(then * now < 0, 1, 2)
        if crossed.any():
            found.append([item[crossed] for item in (*steps._replace(length=reach), np.abs(counted - then))])
    rows, table = np.zeros(0, int), np.zeros((0, 1 + n + track.held.shape[-1] + track.theta.shape[-1]))
    if found:
        *fields, swing = map(np.concatenate, zip(*found, strict=True))

        def advance(fraction: np.ndarray, chosen: np.ndarray) -> np.ndarray:
            steps = Steps(*(item[chosen.astype(int)] for item in fields))
            h = fraction * steps.length
            return arguments(steps, h, retrace.step(steps.row, steps.sample, steps.start, h, steps.before)[0])

        every = np.arange(len(swing))
        root = find_root(lambda *at: function(advance(*at))[:, 0], (0, 1), args=(every,), tolerances={"xatol": 1e-14})
        real = every[root.success & (np.abs(root.f_x) <= 1e-3 * swing)]
        rows, table = fields[0][real], advance(root.x[real], real)
    order = np.lexsort((table[:, 0], rows))
    rows, table = rows[order], table[order]
    return Section(
        surface, torch.tensor(rows), torch.tensor(table[:, 0]), torch.tensor(table[:, 1 : 1 + n]), model, table
    )
