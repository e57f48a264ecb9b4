"""How far a term that the formula lacks may have pulled its parameters.

The fit absorbs whatever part of that term looks like the formula's own slopes, and no data can show that part. It is
judged from the part that does show, in two ways: as a draw from the kernel's prior, and as one plain term.
"""

import numpy as np

from krl_dynamics.residual.identifiability import Curvature
from krl_dynamics.tabular.calibration import Misfit, dense
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.residual.learning import Learner
from krl_dynamics.tabular.rows import Rows

HIDDEN = 2.0  # The most by which the absorbed part of a draw is thought to exceed the rest, in size.
_ROWS = 3000


def pull_variance(physics: Physics, rows: Rows, learner: Learner) -> np.ndarray:
    """The mean square of the pull on each unknown. `learner` has found a residual on `rows`."""
    misfit, values = Misfit(physics, rows.take(slice(_ROWS)), learner.loss), physics.values[physics.unknowns()]
    misfit.loss = misfit.loss.rescaled(learner.known.scores, rows.targets, rows.weights)
    inverse, influences, jacobians = Curvature.of(misfit.linearize(values).curvature).inverse, [], []
    for chunk in misfit.chunks:
        slopes, weights = physics.slopes(chunk), misfit.rows.weights[chunk.rows, None, None]
        curved = misfit.loss.curve(physics.scores(chunk), misfit.rows.targets[chunk.rows], slopes * weights)
        shape = (*slopes.shape[:2], len(values))
        influences.append((physics.jacobian(chunk, curved) @ inverse).reshape(shape))
        jacobians.append(dense(physics.jacobian(chunk, slopes)).reshape(shape))
    # Each (rows, outputs, unknowns): how a change in a score moves the fit, and how the fit moves the scores.
    influence, jacobian = np.concatenate(influences), np.concatenate(jacobians)
    correction, scores = learner.correction, learner.known.scores[:_ROWS]
    encoded = learner.encoded.take(slice(_ROWS))
    shown = correction.linear(scores) + (correction.shares[:, None] * correction.terms(encoded)).sum(axis=0)

    inputs, variance = correction.inputs(encoded), np.zeros(len(values))
    for mode, (part, _) in zip(learner.modes(), misfit.loss.parts(), strict=False):
        own = inputs[part][0]
        own = own._replace(plain=own.plain * np.eye(1, own.plain.shape[1]))  # Not the formula's slopes.
        mixes = influence[:, part].reshape(len(scores), -1)
        variance += mode.prior().variances(own, mixes).reshape(-1, len(values)).sum(axis=0)
    # The data hardly limit the size of a very smooth draw.
    most = HIDDEN**2 * np.square(shown).sum(axis=0) @ np.square(influence).sum(axis=0)
    return np.minimum(variance, most) + _plain_pull(_plain_terms(learner), shown, influence, jacobian)


def _plain_terms(learner: Learner) -> np.ndarray:
    """A constant, and each of the user's numbers and its square, shape (rows, terms)."""
    cells, terms = np.nan_to_num(learner.encoded.cells[:_ROWS]), []
    for column, standard in zip(learner.correction.encoder.columns, cells.T, strict=True):
        if len(column.knots) > 1 and column.name in learner.known.frame.columns:
            value = standard + column.mean / column.spread
            terms += [value, value**2]
    return np.column_stack([np.ones(len(cells)), *terms])


def _plain_pull(terms: np.ndarray, shown: np.ndarray, influence: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """The largest squared pull of any of `terms`, each sized to fit what shows and trusted as far as it does fit."""
    largest = np.zeros(influence.shape[-1])
    for output, wanted in enumerate(shown.T):
        pulls = terms.T @ influence[:, output]  # (terms, unknowns)
        left = terms - jacobian[:, output] @ pulls.T
        sizes = np.square(left).sum(axis=0)
        distinct = sizes > 1e-3 * np.square(terms).sum(axis=0)  # A term that the formula already has explains nothing.
        factors = wanted @ left[:, distinct] / sizes[distinct]
        explained = factors**2 * sizes[distinct] / max(wanted @ wanted, 1e-300)
        weighed = (factors * explained**2)[:, None] * pulls[distinct]
        largest = np.maximum(largest, np.square(weighed).max(axis=0, initial=0))
    return largest
