"""How free runs respond, to first order, to small changes in their starts, their unknowns and the forces on them."""

from dataclasses import replace

import numpy as np

from krl_dynamics.base.graph import Node
from krl_dynamics.base.jit import jit
from krl_dynamics.fitting.slopes import kernel_for
from krl_dynamics.fitting.trial import CHUNK_NUMBERS, Pass, Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import Windows


class Response:
    """Runs whose starts were fitted to their measurements before `split`, laid end to end as rows.

    A change of the runs has the shape (rows, state, columns), with a column for each independent cause.

    Args:
        factor: Changes in a run's free parameters and the weights, shape (unknowns, columns).

    Attributes:
        x: The states, shape (rows, state).
        errors: Predicted minus measured, shape (rows, channel); NaN where nothing was measured.
        early: Whether each row is part of a warm-up.
        of_noise: The change that one standard deviation of noise in the warm-up makes, through the start.
        of_unknowns: The change that `factor` makes.
    """

    def __init__(
        self, trial: Trial, windows: Windows, split: np.ndarray, starts: np.ndarray, factor: np.ndarray
    ) -> None:
        record, n = trial.record, trial.states
        self.trial, self.factor, self.samples = trial, factor, windows.samples()
        self.unknowns, self.heads = Layout(trial).unknowns, windows.offsets[:-1]
        self.owner = np.repeat(np.arange(len(windows)), windows.sizes)
        self.early = self.samples < split[self.owner]
        seen = trial.simulate(windows, starts).seen
        self.points, self.x = seen[:, -n:], trial.states_at(self.samples, seen[:, -n:])
        self.errors = record.errors(seen[:, : len(record.channels)], self.samples)
        self.steps, kicks = self._steps()

        size = np.nanstd(self.x, axis=0)
        pushes = np.zeros((len(self.x), n, n))
        pushes[self.heads] = np.diag(np.where(size > 0, size, 1.0))
        self.free = _carry(self.steps, pushes)
        channels = [trial.model.equations.signal(name) for name in record.channels]
        weights = (np.isfinite(self.errors[self.early]) / trial.sigma)[..., None]
        self.sensed, direct = (np.nan_to_num(part) * weights for part in self.slopes(channels, self.early))
        self.design = self.sensed @ self.free[self.early]
        # A state that the warm-up does not show is known only to within ten times its range.
        sizes, directions = np.linalg.eigh(np.nan_to_num(self._summed(self.design)) + 1e-2 * np.eye(n))
        self.root = directions / np.sqrt(np.maximum(sizes, 1e-2))[:, None]
        self.of_noise = self.free @ self.root[self.owner]
        self.of_unknowns = self._settled(_carry(self.steps, kicks), direct)

    def of_forces(self, rates: np.ndarray) -> np.ndarray:
        """The change that additions to the rates make, each lasting over the interval that ends at its row."""
        halves = rates * self.trial.record.gaps[self.samples - 1, None, None] / 2
        kicks = halves + self.steps @ halves
        kicks[self.heads] = 0
        return self._settled(_carry(self.steps, kicks), 0.0)

    def slopes(self, nodes: list[Node], rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' derivatives for the state and for the columns of `factor`, each (rows, nodes, ...)."""
        trial, n = self.trial, self.trial.states
        kernel = kernel_for(trial.model.equations, nodes, self.unknowns)
        packed, given, parts = kernel.pack(trial.weights), trial.arguments(self.samples[rows], self.x[rows]), []
        for some in np.array_split(given, 1 + len(given) * kernel.outputs // CHUNK_NUMBERS):
            slopes = kernel(some, packed)[:, len(nodes) :].reshape(len(some), len(nodes), n + len(self.factor))
            parts.append(np.concatenate([slopes[..., :n], slopes[..., n:] @ self.factor], axis=-1))
        whole = np.concatenate(parts)
        return whole[..., :n], whole[..., n:]

    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of each row's state for the state one row before, and for the columns of `factor`."""
        trial, n = self.trial, self.trial.states
        later = np.setdiff1d(np.arange(len(self.x)), self.heads)
        steps, kicks = np.zeros((len(self.x), n, n)), np.zeros((len(self.x), n, self.factor.shape[1]))
        if not len(later):
            return steps, kicks
        names, zeros = trial.model.system.state, np.zeros((len(trial.record.t), n))
        watched = trial.but(record=replace(trial.record, channels=names, periodic=np.zeros(n, bool), y=zeros))

        def reduce(part: Pass) -> tuple[np.ndarray, np.ndarray]:
            before, after = part.jacobian.reshape(-1, 2, n, part.jacobian.shape[1]).swapaxes(0, 1)
            sound = np.isfinite(part.squares).all(axis=1)[:, None, None]
            step = after[..., :n] @ np.linalg.inv(np.where(sound, before[..., :n], np.eye(n)))
            return step, (after[..., n:] - step @ before[..., n:]) @ self.factor

        pairs = Windows(self.samples[later] - 1, self.samples[later] + 1)
        parts = watched.map(reduce, pairs, self.points[later - 1], self.unknowns)
        steps[later], kicks[later] = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return steps, kicks

    def _summed(self, changes: np.ndarray) -> np.ndarray:
        """For each run, the products of `design` with weighted changes of its channels, summed over its warm-up."""
        heads = np.searchsorted(self.owner[self.early], np.arange(len(self.heads)))
        return np.add.reduceat(self.design.mT @ changes, heads)

    def _settled(self, change: np.ndarray, direct: np.ndarray | float) -> np.ndarray:
        """What is left of a change once each start has been fitted to its warm-up again."""
        moves = self.root.mT @ self._summed(self.sensed @ change[self.early] + direct)
        return change - self.of_noise @ moves[self.owner]


@jit
def _carry(steps: np.ndarray, kicks: np.ndarray) -> np.ndarray:
    """change[k] = steps[k] @ change[k - 1] + kicks[k], written over `kicks`."""
    for row in range(1, len(kicks)):
        for i in range(kicks.shape[1]):
            for j in range(kicks.shape[1]):
                slope = steps[row, i, j]
                if slope != 0:  # A run that overflows must not reach the next.
                    for column in range(kicks.shape[2]):
                        kicks[row, i, column] += slope * kicks[row - 1, j, column]
    return kicks
