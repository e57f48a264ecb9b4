"""The scikit-learn regressor."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import DataError
from krl_dynamics.base.threads import one_thread
from krl_dynamics.tabular.estimator import KRLEstimator
from krl_dynamics.tabular.residual.losses import Loss, Squared
from krl_dynamics.tabular.rows import refuse_rows


class KRLRegressor(MultiOutputMixin, RegressorMixin, KRLEstimator):
    """A formula plus a learned residual, fitted by least squares.

    Args:
        knowledge: A formula in the column names and the parameters; a list or dict of them for several outputs; a
            callable `f(X, **parameters)`; a torch module; a fitted estimator; or None for the residual alone.
        parameters: By name, a starting value, or a `Parameter` or dict with `value`, `min`, `max`, `fixed`, `unit`
            and `per`, the column by whose groups the parameter differs.
        residual: "auto" blends a "network" ensemble and a "kernel", each of which can be had alone; on few rows
            it is the kernel. "none" fits only the formula, and takes it to be complete.
        features: The columns that the residual sees. By default all, but for those that only label the rows.
        hidden: The widths of each network's layers.
        members: The number of networks. Each is stopped early on its own share of the rows.
        bins: The most quantile bins of each number among the residual's inputs.
        shrink: Weigh the formula and keep the residual only as far as held-out rows support it. False gives plain
            ρ + M·G.
        epochs: The most epochs that the networks train for.
        random_state: Seeds the networks. The parameters do not depend on it.
        n_jobs: How many of joblib's workers share the networks.
    """

    @one_thread()
    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends between which a new measurement falls with the chance `level`, shaped like `predict`.

        The width is calibrated on held-out rows, follows their local errors, and grows away from the training data.
        """
        fitted, frame = self._fitted(), self._frame(X)
        assert fitted.intervals is not None
        centre = np.add(*fitted.hybrid(frame))
        half = fitted.intervals.half_widths(fitted.hybrid.physics, fitted.region, frame, level)
        return self._shaped(centre - half), self._shaped(centre + half)

    def _targets(self, y: Any, index: pd.Index, weights: np.ndarray) -> tuple[np.ndarray, Loss]:
        targets = to_numpy(y, "the target y")
        if targets.ndim not in (1, 2) or len(targets) != len(index) or not targets.size:
            raise DataError(f"y has the shape {targets.shape}, and X has {len(index)} rows. Give each row a target.")
        self.flat_, targets = targets.ndim == 1, targets.reshape(len(index), -1)
        bad = ~(np.abs(targets) < 1e100).all(axis=1) & (weights > 0)
        refuse_rows(bad, index, "The target y is empty, NaN or infinite", "Fill in or remove those rows.")
        self.outputs_ = [str(name) for name in getattr(y, "columns", range(targets.shape[1]))]
        kept = targets[weights > 0]
        return targets, Squared(np.ones(kept.shape[1])).rescaled(kept.mean(axis=0), kept, np.ones(len(kept)))

    def _outputs(self) -> list[Any]:
        return self.outputs_

    def _shaped(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if self.flat_ else scores
