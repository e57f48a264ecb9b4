"""A fitted table model, and the order in which its parts are fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import listing
from krl_dynamics.base.parameter import Estimate
from krl_dynamics.residual.encoding import Column, Encoder, labels
from krl_dynamics.tabular.calibration import Calibration
from krl_dynamics.tabular.estimates import Errors
from krl_dynamics.tabular.intervals import Intervals, leverage
from krl_dynamics.tabular.knowledge import Formulas
from krl_dynamics.tabular.missing_term import pull_variance
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.region import Clustering, Region
from krl_dynamics.tabular.residual.clusters import MAX_ROWS
from krl_dynamics.tabular.residual.correction import Correction, Known
from krl_dynamics.tabular.residual.inputs import LEAST_LABELLED
from krl_dynamics.tabular.residual.learning import LEAST_ROWS, Learner, Recipe
from krl_dynamics.tabular.residual.losses import Loss, Squared
from krl_dynamics.tabular.rows import Rows

INTERRUPTED = "Ctrl-C stopped the fit. This is the best model so far, and its standard errors may be too small."
WIDENED = (
    "The formula misses something, which may have pulled its parameters, and the standard errors allow for that. "
    "With the residual 'none' they are the textbook ones."
)
NOT_CONVERGED = "The parameters were still moving when the fit ended. Give better starting values, or bounds."
CLUSTERS = 400, 40  # The most that describe the training rows, with a residual and without.


@dataclass(frozen=True, eq=False)
class Hybrid:
    """ρ(x) plus the learned correction. Scores have the shape (rows, outputs), and are logits for classes."""

    physics: Physics
    features: Sequence[str]  # The columns that the residual could see.
    correction: Correction

    @property
    def read(self) -> list[str]:
        """Those that it does use."""
        return [column.name for column in self.correction.encoder.columns if column.name in self.features]

    def __call__(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The knowledge's scores, and what is added to them."""
        known = _known(self.physics, self.read, frame, bool(self.correction.directions.columns))
        return known.scores, self.correction(known)


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a fit gives."""

    hybrid: Hybrid
    estimates: Mapping[str, Estimate]
    region: Region
    intervals: Intervals | None  # None for classes.
    notes: Sequence[str]
    units: Mapping[str, str] | None = None  # Of the columns that had one in their cells; None if that is not known.

    @property
    def quantities(self) -> list[str]:
        """The columns that are read as numbers or dates."""
        knowledge = self.hybrid.physics.knowledge
        named = knowledge.columns if isinstance(knowledge, Formulas) else []
        return [column.name for column in self.region.encoder.columns if not column.levels or column.name in named]


def fit_hybrid(
    start: Physics,
    features: Sequence[str],
    given: Rows,
    rows: Rows,
    loss: Loss,
    recipe: Recipe,
    watch: Callable[[int, Hybrid], bool | None] | None = None,
) -> Fitted:
    """Calibrate the knowledge, freeze it, and learn what it leaves. `rows` are the `given` ones after `shuffled`."""
    start(given.frame, " at the starting values" if start.free else "")
    calibration = Calibration(start, rows, loss).run()
    physics = calibration.physics
    recipe = Recipe("none") if calibration.interrupted else recipe
    known = _known(physics, features, rows.frame, recipe.kind != "none")
    report = (lambda epoch, correction: watch(epoch, Hybrid(physics, features, correction))) if watch else None
    learner = Learner(known, rows.targets, rows.weights, loss, recipe, report).run()

    errors = Errors(physics, given, loss)
    widened = learner.correction.kept and bool(physics.free) and not learner.interrupted
    try:
        if widened:
            errors.variance = errors.variance + pull_variance(physics, rows, learner)
    except KeyboardInterrupt:
        widened, learner.interrupted = False, True
    estimates = errors.estimates({p.per: _keys(given.frame[p.per]) for p in physics.parameters.values() if p.per})
    notes = list(dict.fromkeys(estimate.note for estimate in estimates.values() if estimate.note))
    # Where the formula and the learner alone are about as good, the weight is no news.
    if (np.abs(gains := learner.correction.line[0]) > 0.9 * learner.weighed).any():
        notes.append(
            f"The formula does not fit as it stands: the model weighs it by {listing(f'{1 + g:.3g}' for g in gains)}, "
            "not 1. Check its form, signs and units."
        )
    notes += [WIDENED] * widened
    notes += [INTERRUPTED] * (calibration.interrupted or learner.interrupted)
    notes += [NOT_CONVERGED] * (not calibration.converged)
    if recipe.kind != "none" and not learner.correction.kept:
        few = len(rows.targets) < LEAST_ROWS
        reason = f"It needs {LEAST_ROWS} distinct rows" if few else "Held-out rows did not support one"
        notes.append(f"No residual was kept. {reason}.")

    correction = learner.correction
    if not correction.shares.any():
        correction = replace(Correction.nothing(len(correction.line.T)), line=correction.line * correction.kept)
    hybrid, first, intervals = Hybrid(physics, features, correction), slice(MAX_ROWS), None
    least = dict.fromkeys(hybrid.read, LEAST_LABELLED) | dict.fromkeys(physics.columns, 1)
    encoder = Encoder(
        [Column.fit(name, column, 0, least[name]) for name, column in rows.frame.items() if name in least]
    )
    positions = encoder.positions(encoder.compact(rows.frame.iloc[first]))
    clustering = Clustering.of(positions, CLUSTERS[not correction.shares.any()])
    if isinstance(loss, Squared):
        misfit, inverse = errors.misfit.loss.scale, errors.curvature.inverse
        leverages = leverage(physics, inverse, rows.frame.iloc[first]) / misfit**2
        # The formula was fitted on the held-out rows too. This is the error had each been left out of that as well.
        unseen = (rows.targets[first] - learner.held_out[first]) / np.maximum(
            1 - leverages * rows.weights[first, None], 0.1
        )
        intervals = Intervals.of(clustering, unseen, leverages, inverse, misfit)
    return Fitted(hybrid, estimates, Region.of(encoder, clustering), intervals, notes)


def _known(physics: Physics, features: Sequence[str], frame: pd.DataFrame, slopes: bool) -> Known:
    scores = physics(frame)
    if not slopes:
        return Known(frame[list(features)], scores, np.zeros((*scores.shape, 0)))
    return Known(frame[list(features)], scores, np.concatenate([physics.slopes(c) for c in physics.chunks(frame)]))


def _keys(column: pd.Series) -> dict[str, Any]:
    found = column.drop_duplicates()
    return dict(zip(labels(found), found.tolist(), strict=True))
