"""Poincaré sections: the states at which a rollout passes through a surface."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.analysis.evaluator import evaluator
from krl_dynamics.analysis.retrace import Retrace, Stretches
from krl_dynamics.analysis.track import Track
from krl_dynamics.base.errors import KRLError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.rollout import Rollout
from krl_dynamics.simulation.switches import Stop

NEAR = 1e-3  # Of the formula's largest size. One that changes sign further from zero than this has jumped.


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
    retrace = Retrace(Track.of(path))
    track, model = retrace.track, retrace.track.model
    node, n = model.equations.formula(surface, "the section"), track.x.shape[-1]
    function = evaluator(model, [node, model.equations.rate_of(node), *model.equations.rates])
    sampled = track.values([node], before=True)[..., 0]

    def read(parts: Stretches) -> np.ndarray:
        return function(track.arguments(parts.row, parts.sample, parts.start, parts.y))

    def moved(parts: Stretches, rates: np.ndarray, late: np.ndarray) -> Stretches:
        return parts._replace(start=parts.start + late, y=parts.y + rates * late[:, None])

    found = [Stretches(np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros((0, n)))]
    largest = np.nan_to_num(np.fmax.reduce(np.abs(sampled), axis=1))
    for parts in retrace.intervals():
        resumed = False  # Whether each stretch begins at a crossing, and those are the last entry of `found`.
        while len(parts.row):
            left, fired = retrace.follow(parts, Stop(node, 0))
            values, own = read(left), sampled[left.row, left.sample + 1]
            np.fmax.at(largest, left.row, np.abs(values[:, 0]))
            with np.errstate(all="ignore"):
                late = -values[:, 0] / values[:, 1]
            # The rollout's own sample decides, so that a crossing close to it is counted by just one interval.
            differs = ~fired & (values[:, 0] * own <= 0) & (np.abs(values[:, 0]) <= 10 * NEAR * largest[left.row])
            if resumed:
                found[-1] = found[-1].only(~(differs & (late < 0) & (own != 0)))
            ahead = differs & (late > 0) & np.isfinite(late)
            found += [moved(left.only(ahead), values[ahead, 2:], late[ahead]), left.only(fired)]
            nudge = np.maximum(1e-10 * (left.end - parts.start), 8 * np.spacing(np.abs(left.start)))
            parts, resumed = moved(left.only(fired), values[fired, 2:], nudge[fired]), True
    points = Stretches(*map(np.concatenate, zip(*found, strict=True)))
    value, slope = read(points)[:, :2].T
    points = points.only(
        (np.abs(value) <= NEAR * largest[points.row] + 1e-9 * np.abs(slope) * (track.t[-1] - track.t[0]))
        & (direction * slope >= 0)
    )
    points = points.only(np.lexsort((points.start, points.row)))
    table = track.arguments(points.row, points.sample, points.start, points.y)
    return Section(surface, torch.tensor(points.row), torch.tensor(points.start), torch.tensor(points.y), model, table)
