"""Learning a `Correction` from rows, with the knowledge frozen."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np

from krl_dynamics.tabular.residual import averaging
from krl_dynamics.tabular.residual.blending import (
    FLATTERY,
    Mixture,
    fit_line,
    fit_shares,
    line_range,
    varying,
    weight_against,
)
from krl_dynamics.tabular.residual.clusters import inducing_points
from krl_dynamics.tabular.residual.correction import Correction, Encoded, Known
from krl_dynamics.tabular.residual.ensemble import SAMPLE, Recipe, fit_ensemble
from krl_dynamics.tabular.residual.evidence import Evidence
from krl_dynamics.tabular.residual.hyperparameters import FEW_ROWS, Mode
from krl_dynamics.tabular.residual.inputs import layout_of, own_directions, with_inputs
from krl_dynamics.tabular.residual.kernel import Regression
from krl_dynamics.tabular.residual.losses import Loss, Squared
from krl_dynamics.tabular.residual.steps import NO_STEPS, add_steps

KINDS = ("auto", "network", "kernel", "none")
LEAST_ROWS = 10  # Fewer cannot both teach a residual and judge it.
MAX_CENTRES = 2000
_SOLVE_BUDGET = 2e10  # Rows times centres squared: a second or two.


@dataclass(eq=False)
class Learner:
    """One fit. The rows must be in random order, and their weights must have a mean of 1."""

    known: Known
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,)
    loss: Loss
    recipe: Recipe
    watch: Callable[[int, Correction], bool | None] | None = None

    # The results of `run`.
    correction: Correction = field(init=False)
    encoded: Encoded = field(init=False)
    held_out: np.ndarray = field(init=False)  # (sample, outputs) the scores of the first rows, unseen; NaN if never
    weighed: bool = field(default=False, init=False)  # The kernels' evidence weighs the formula, and not a line.
    interrupted: bool = field(default=False, init=False)

    def run(self) -> "Learner":
        """Learn. After Ctrl-C, what is finished by then is judged and kept."""
        known, recipe = self.known, self.recipe
        self.correction, self.held_out = Correction.nothing(self.targets.shape[1]), known.scores[:SAMPLE]
        if recipe.kind == "none" or (recipe.shrink and len(self.targets) < LEAST_ROWS):
            return self
        self._modes: list[Mode] = []
        self._unseen = np.zeros((2, *self.held_out.shape))
        self.correction.line[2:] = line_range(self.correction.line[0], known.scores)
        self._encode()
        kernels = recipe.kind != "network" and bool(self.correction.encoder.width)
        self.weighed = recipe.shrink and kernels and isinstance(self.loss, Squared)
        if recipe.shrink and not self.weighed:
            for part, loss in self.loss.rescaled(known.scores, self.targets, self.weights).parts():
                line = fit_line(loss, known.scores[:, part], self.targets[:, part], self.weights)
                self.correction.line[:2, part] = line
            if (self.correction.line[0] == -1).all():
                self._encode()
        try:
            if self.correction.encoder.width and recipe.kind != "network":
                self._fit_kernels()
            # On few rows, stopping a network early only fits it to the rows that were to judge it.
            few = self.weighed and len(self.targets) <= FEW_ROWS
            if self.correction.encoder.width and recipe.kind != "kernel" and not few:
                self._fit_network()
        except KeyboardInterrupt:
            self.interrupted = True
        self._blend()
        return self

    def modes(self) -> list[Mode]:
        """The kernel's hyperparameters for each part of the loss. They also say how large a missing term may be."""
        if not self._modes and self.correction.encoder.width:
            inputs, modes = self.correction.inputs(self.encoded.take(slice(SAMPLE))), []
            base, layout = self._base()[:SAMPLE], layout_of(self.correction)
            for part, loss in self.loss.parts():
                wanted, precision = loss.as_regression(base[:, part], self.targets[:SAMPLE, part])
                own = inputs[part][0]
                own = own._replace(plain=own.plain * np.r_[1, own_directions(self.correction, self.known, part)])
                problem = Regression(own, wanted, precision * self.weights[:SAMPLE])
                modes.append(Mode.of(Evidence(problem, layout, NO_STEPS)))
            self._modes = modes
        return self._modes

    def _base(self) -> np.ndarray:
        """The scores after the line."""
        return self.known.scores + self.correction.linear(self.known.scores)

    def _encode(self, without: Collection[str] = ()) -> None:
        useful = self.recipe.shrink and not (self.correction.line[0] == -1).all()
        correction = with_inputs(self.correction, self.known, self.recipe.bins, useful, without)
        if not isinstance(self.loss, Squared):
            correction.sizes[1] = 0  # A logit's size says nothing of the residual's.
        self.correction, self.encoded, self._modes = correction, correction.encode(self.known), []

    def _fit_kernels(self) -> None:
        columns = self.correction.encoder.columns
        labelled = [i for i, column in enumerate(columns) if column.levels and self.recipe.shrink]
        if idle := averaging.idle_columns(self.modes(), labelled):
            self._encode([columns[i].name for i in idle])
        correction, encoder, rows = self.correction, self.correction.encoder, len(self.held_out)
        if not encoder.width:
            return
        scores = tuple(i for i, column in enumerate(encoder.columns) if column.name not in self.known.frame)
        axes = np.flatnonzero((encoder.kinds[encoder.kinds != "bin"] == "value") & ~np.isin(encoder.axes, scores))
        self._modes = [add_steps(mode, axes) for mode in self.modes()]
        count = min(rows + min(3 * rows, 500), MAX_CENTRES, int((_SOLVE_BUDGET / rows) ** 0.5))
        centres = correction.positions(inducing_points(encoder, self.encoded.cells, count))
        for mode, (part, _) in zip(self._modes, self.loss.parts(), strict=True):
            own = self.known.scores[:SAMPLE, part]
            if self.weighed and varying(own).all():
                found = averaging.with_learner_alone(mode, own, scores, centres)
                correction.line[:2, part] = [[found.gain], [found.offset]]
            else:
                found = averaging.hybrid_only(mode, centres)
            self._unseen[0, :, part] = found.unseen
            correction.kernels += [(part.start or 0, kernel) for kernel in found.kernels]

    def _fit_network(self) -> None:
        correction, watch, base = self.correction, self.watch, self._base()
        alone = np.outer([0.0, 1.0], np.ones(self.targets.shape[1]))
        report = (lambda epoch, net: watch(epoch, replace(correction, shares=alone, network=net))) if watch else None
        loss = self.loss.rescaled(base, self.targets, self.weights)
        losses = loss.value(base[:SAMPLE] + self._unseen[0], self.targets[:SAMPLE])
        rival = float(np.mean(self.weights[:SAMPLE] * losses)) if correction.kernels else np.inf
        correction.network, self._unseen[1], self.interrupted = fit_ensemble(
            correction.encoder, self.encoded.cells, base, self.targets, self.weights, loss, self.recipe, rival, report
        )

    def _blend(self) -> None:
        """Share the residual between the kernels and the network, and average the result with the formula."""
        correction, scores, base = self.correction, self.known.scores[:SAMPLE], self._base()[:SAMPLE]
        judged = np.flatnonzero(np.isfinite(self._unseen).all(axis=(0, 2)))
        seen, targets, weights = (
            correction.terms(self.encoded.take(slice(SAMPLE))),
            self.targets[:SAMPLE],
            self.weights[:SAMPLE],
        )
        for i, (part, loss) in enumerate(self.loss.rescaled(base, targets, weights).parts()):
            terms, line = np.moveaxis(self._unseen[:, judged, part], 0, -1), base[:, part] - scores[:, part]
            held = Mixture(loss, base[judged, part], terms, targets[judged, part], weights[judged])
            present = np.array([bool(correction.kernels), correction.network is not None])
            shares, weight = present / max(present.sum(), 1), 1.0
            if self.recipe.shrink:
                shares, refit = fit_shares(held), self._refit(loss, part)[judged]
                # The kernels' held-out values allow for the formula's calibration already.
                blend = held.scores + terms @ shares + (1 - min(shares[0], 1)) * refit
                flattery = max(FLATTERY * bool(shares[1]), self._modes[i].flattery if shares[0] else 0)
                weight = weight_against(loss, scores[judged, part] + refit, blend, held.targets, held.weights, flattery)
            # The paper's first theorem, made certain: the hybrid's training loss is never above the formula's.
            added = line + np.tensordot(shares, seen[..., part], 1)
            trained = Mixture(loss, scores[:, part], added[..., None], targets[:, part], weights)
            tried = weight * np.array([[1], [0.5], [0.25], [0]])
            (weight,) = next(w for w in tried if trained.cost(w) <= trained.cost(0 * w) or not w.any())
            correction.line[:2, part] *= weight
            correction.shares[:, part] = weight * shares[:, None]
        correction.line[2:] = line_range(correction.line[0], self.known.scores)
        correction.kernels = [(first, kernel) for first, kernel in correction.kernels if correction.shares[0, first]]
        correction.network = correction.network if correction.shares[1].any() else None
        added = np.where(correction.shares[:, None] > 0, correction.shares[:, None] * self._unseen, 0)
        self.held_out = self._base()[:SAMPLE] + added.sum(axis=0)

    def _refit(self, loss: Loss, part: slice) -> np.ndarray:
        """How the formula's scores would change for each row, had its parameters been fitted without that row."""
        wanted, precision = loss.as_regression(self.known.scores[:SAMPLE, part], self.targets[:SAMPLE, part])
        slopes = self.known.slopes[:SAMPLE, part].reshape(len(wanted), -1)
        design = slopes / (np.abs(slopes).max(axis=0) + 1e-300) * np.sqrt(precision * self.weights[:SAMPLE])[:, None]
        leverage = np.minimum((design * np.linalg.pinv(design, 1e-8).T).sum(axis=1), 0.9)[:, None]
        return -wanted * leverage / (1 - leverage)
