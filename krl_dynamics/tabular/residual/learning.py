"""Learning a `Correction` from rows, with the knowledge frozen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from krl_dynamics.base.errors import DataError
from krl_dynamics.residual.encoding import Encoder
from krl_dynamics.tabular.residual.blending import Mixture, fit_line, fit_shares
from krl_dynamics.tabular.residual.correction import Correction, Known
from krl_dynamics.tabular.residual.ensemble import SAMPLE, Recipe, fit_ensemble
from krl_dynamics.tabular.residual.evidence import choose_prior
from krl_dynamics.tabular.residual.kernel import Prior, solve
from krl_dynamics.tabular.residual.losses import Loss

KINDS = ("auto", "network", "kernel", "none")
LEAST_ROWS = 10  # Fewer cannot both teach a residual and judge it.
MAX_INPUTS = 4000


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
    held_out: np.ndarray = field(init=False)  # (sample, outputs) the scores of the first rows, unseen; NaN if never
    priors: list[Prior] = field(default_factory=list, init=False)  # One for each part of the loss.
    interrupted: bool = field(default=False, init=False)

    def run(self) -> "Learner":
        """Learn. After Ctrl-C, what is finished by then is judged and kept."""
        known, recipe, sample = self.known, self.recipe, slice(SAMPLE)
        outputs = self.targets.shape[1]
        self.correction = Correction(Encoder([]), Encoder([]), np.zeros((4, outputs)), np.zeros((2, outputs)))
        self.held_out = known.scores[sample]
        if recipe.kind == "none" or (recipe.shrink and len(self.targets) < LEAST_ROWS):
            return self
        if recipe.shrink:
            for part, loss in self.loss.rescaled(known.scores, self.targets, self.weights).parts():
                self.correction.line[:, part] = fit_line(
                    loss, known.scores[:, part], self.targets[:, part], self.weights
                )
        self._base = known.scores + self.correction.linear(known.scores)
        self.loss = self.loss.rescaled(self._base, self.targets, self.weights)
        self._unseen = np.zeros((2, *self.held_out.shape))
        try:
            self._encode()
            if recipe.kind != "network":
                self._fit_kernels()
            if self.correction.encoder.width and recipe.kind != "kernel" and not self.interrupted:
                self._fit_network()
        except KeyboardInterrupt:
            self.interrupted = True
        self._blend()
        return self

    def choose_priors(self) -> None:
        """Fill `priors`, once. They also say how large the formula's missing part may be, whatever is kept."""
        correction, priors = self.correction, []
        if self.priors or self.interrupted or not correction.encoder.width:
            return
        inputs = correction.inputs(self.cells[:SAMPLE], self.moves[:SAMPLE])
        for problem in self._regressions():
            prior, self.interrupted = choose_prior(inputs, correction.encoder.axes, correction.groups(), *problem)
            if self.interrupted:
                return
            priors.append(prior)
        self.priors = priors

    def _encode(self) -> None:
        given, frame = self.known.frame, self.known.columns()
        # A score that is just one of the columns would count twice in every distance.
        news = [
            name
            for name in frame.columns[given.shape[1] :]
            if not any(np.array_equal(frame[name], column) for _, column in given.items())
        ]
        useful = self.recipe.shrink and not (self.correction.line[0] == -1).all()
        frame = frame[[*given.columns, *news]] if useful else given
        # A wide table gets fewer bins, which keeps the inputs to about a thousand.
        encoder = Encoder.fit(frame, min(self.recipe.bins, 1000 // max(frame.shape[1], 1)))
        if encoder.width > MAX_INPUTS:
            raise DataError(
                f"The columns and their categories make {encoder.width:,} inputs; the limit is {MAX_INPUTS:,}. "
                "Name the columns that matter as features."
            )
        self.correction.encoder = encoder
        self.correction.directions = Encoder.fit(self.known.directions(), 0) if useful else Encoder([])
        self.cells, self.moves = self.correction.cells(self.known)

    def _regressions(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The kernel's targets and weights for each part of the loss."""
        for part, loss in self.loss.parts():
            wanted, precision = loss.as_regression(self._base[:SAMPLE, part], self.targets[:SAMPLE, part])
            yield wanted, precision * self.weights[:SAMPLE]

    def _fit_kernels(self) -> None:
        self.choose_priors()
        if self.priors:
            inputs = self.correction.inputs(self.cells[:SAMPLE], self.moves[:SAMPLE])
            solved = [solve(prior, inputs, *rest) for prior, rest in zip(self.priors, self._regressions(), strict=True)]
            self._unseen[0] = np.hstack([unseen for _, unseen in solved])
            self.correction.kernels = [kernel for kernel, _ in solved]

    def _fit_network(self) -> None:
        correction, watch = self.correction, self.watch
        alone = np.outer([0.0, 1.0], np.ones(self.targets.shape[1]))
        report = (lambda epoch, net: watch(epoch, replace(correction, shares=alone, network=net))) if watch else None
        losses = self.loss.value(self._base[:SAMPLE] + self._unseen[0], self.targets[:SAMPLE])
        rival = float(np.mean(self.weights[:SAMPLE] * losses)) if correction.kernels else np.inf
        correction.network, self._unseen[1], self.interrupted = fit_ensemble(
            correction.encoder,
            self.cells,
            self._base,
            self.targets,
            self.weights,
            self.loss,
            self.recipe,
            rival,
            report,
        )

    def _blend(self) -> None:
        correction, judged = self.correction, np.flatnonzero(np.isfinite(self._unseen).all(axis=(0, 2)))
        present = np.array([bool(correction.kernels), correction.network is not None])
        base, targets, weights = self._base[:SAMPLE], self.targets[:SAMPLE], self.weights[:SAMPLE]
        if present.any():
            seen = correction.terms(self.cells[:SAMPLE], self.moves[:SAMPLE])
            for part, loss in self.loss.parts():
                terms = np.moveaxis(self._unseen[:, judged, part], 0, -1)
                mixture = Mixture(loss, base[judged, part], terms, targets[judged, part], weights[judged])
                shares = fit_shares(mixture) if self.recipe.shrink else present / present.sum()
                # The paper's first theorem, made certain: the hybrid's training loss is never above the formula's.
                trained = Mixture(loss, base[:, part], np.moveaxis(seen[..., part], 0, -1), targets[:, part], weights)
                factor = next(
                    f for f in (1, 0.5, 0.25, 0) if trained.cost(f * shares) <= trained.cost(0 * shares) or not f
                )
                correction.shares[:, part] = factor * shares[:, None]
        if not correction.shares[0].any():
            correction.kernels = []
        if not correction.shares[1].any():
            correction.network = None
        added = np.where(correction.shares[:, None] > 0, correction.shares[:, None] * self._unseen, 0)
        self.held_out = base + added.sum(axis=0)
