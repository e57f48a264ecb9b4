"""The sources of a prediction's error, and the variance that each gives a signal."""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.graph import Node
from krl_dynamics.fitting.attribution import typical_samples
from krl_dynamics.fitting.response import Response
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import Windows

START, DISTURBANCE, UNKNOWNS, UNTESTED = range(4)
NUMBERS = 4_000_000  # The size of the array of one source's changes.
# Half the region's width beyond its edge, the rates may be wrong by this many times the learned residual, and by this
# share of themselves. No data can calibrate these two.
RESIDUAL_DOUBT, FORMULA_DOUBT = 2.0, 0.05
FARTHEST = 30.0  # In half-widths of the region.


@dataclass(frozen=True, eq=False)
class Doubt:
    """What is not known of a fitted model."""

    factor: np.ndarray  # (unknowns, columns) a square root of the covariance of one run's parameters and the weights
    rates: np.ndarray  # (state,) the size of each rate that an unknown force can reach; zero for the others
    learned: np.ndarray  # (state,) the size of the residual in it

    @classmethod
    def of(cls, trial: Trial, covariance: np.ndarray, new_run: bool = False) -> "Doubt":
        """From the covariance of `Layout`'s unknowns. A `new_run` has its own values of the per-run parameters."""
        layout, equations, samples = Layout(trial), trial.model.equations, typical_samples(trial)
        own = np.mean([covariance[np.ix_(columns, columns)] for columns in layout.columns], axis=0)
        if new_run and (runs := len(layout.columns)) > 1:
            own += np.atleast_2d(np.cov(layout.vector(trial)[layout.columns].T)) * (1 + 1 / runs)
        scale = np.sqrt(np.abs(np.diag(own))) + 1e-300
        sizes, directions = np.linalg.eigh(own / scale / scale[:, None])
        x = trial.states_at(samples, trial.points[samples])
        values = trial.evaluate([*equations.rates, *equations.residual], samples, x)
        rates, learned = np.sqrt(np.nanmean(values**2, axis=0)).reshape(2, -1)
        forced = (np.arange(trial.states) >= len(trial.model.system.coordinates)) | (trial.model.structure == "free")
        return cls(scale[:, None] * directions * np.sqrt(np.maximum(sizes, 0)), rates * forced, learned * forced)


class Sources:
    """Free runs, with the changes in them that each source of error makes at a nominal size.

    Args:
        excess: How far beyond the training region each row lies, shape (rows, variables), as `region.excess` gives it.
    """

    def __init__(
        self,
        trial: Trial,
        doubt: Doubt,
        windows: Windows,
        split: np.ndarray,
        starts: np.ndarray,
        excess: np.ndarray | None = None,
    ) -> None:
        rows, n, generator = int(windows.sizes.sum()), trial.states, np.random.default_rng(0)
        most = int(np.clip(NUMBERS // (rows * n), 16, 96))

        def signs(*shape: int) -> np.ndarray:
            return (2.0 * generator.integers(2, size=(*shape, most), dtype=np.int8) - 1) / most**0.5

        def mixer(columns: int) -> np.ndarray:
            """Too many independent causes give way to random blends of them, which have about the same variance."""
            return np.eye(columns) if columns <= most else signs(columns)

        with np.errstate(all="ignore"):
            response = self.response = Response(trial, windows, split, starts, doubt.factor @ mixer(len(doubt.factor)))
            gaps = trial.record.gaps[response.samples - 1, None, None]
            white = signs(rows, n) * doubt.rates[:, None] / np.sqrt(np.where(gaps > 0, gaps, np.inf))
            self.changes = [response.of_noise, response.of_forces(white), response.of_unknowns, np.zeros((rows, n, 0))]
            if excess is not None and excess.any():
                # A force of unknown sign for each variable, side and rate, which sets in smoothly at the region's edge.
                far = np.clip(np.hstack([excess, -excess]), 0, FARTHEST)
                far = far[:, far.any(axis=0), None]
                forces = RESIDUAL_DOUBT * doubt.learned * far + FORMULA_DOUBT * doubt.rates * far**2
                blend = mixer(far.shape[1] * n).reshape(far.shape[1], n, -1)
                self.changes[UNTESTED] = response.of_forces(np.einsum("rvi,vic->ric", forces, blend))

    def variances(self, node: Node) -> np.ndarray:
        """The variance that each source gives a node, shape (rows, sources); infinite where it has overflowed."""
        with np.errstate(all="ignore"):
            slopes, direct = self.response.slopes([node])
            changes = [slopes @ change for change in self.changes]
            changes[UNKNOWNS] += direct
            variances = np.column_stack([np.sum(change**2, axis=(1, 2)) for change in changes])
        return np.where(np.isfinite(variances), variances, np.inf)
