"""The average of the hybrid and the learner alone, and the labels that neither needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from krl_dynamics.residual.selection import advantage
from krl_dynamics.tabular.residual.blending import fold_losses, weight_against
from krl_dynamics.tabular.residual.evidence import Evidence
from krl_dynamics.tabular.residual.hyperparameters import Mode
from krl_dynamics.tabular.residual.kernel import Kernel, Posterior, Regression
from krl_dynamics.tabular.residual.losses import Squared
from krl_dynamics.tabular.residual.steps import SCANNING_CENTRES

DECISIVE = 16.0  # With a larger log Bayes factor, the other model is not even solved.
TEMPER = 0.5  # Likelihoods are overconfident where neither model is right, so only this power of them counts.
# Evidence goes on crediting the formula for the first few rows after both models predict alike. So of evidence in the
# formula's favour, only this share counts.
CREDIT = 0.25
NEGLIGIBLE = 0.02  # A model with less weight is left out.


class Averaged(NamedTuple):
    """A residual of the formula weighed by 1 + `gain`, shifted by `offset`."""

    gain: float
    offset: float
    kernels: list[Kernel]
    unseen: np.ndarray  # (rows, outputs) the kernels' sum, for each row had it been left out


def hybrid_only(hybrid: Mode, centres: np.ndarray) -> Averaged:
    """The residual of the formula as it stands."""
    kernel, unseen = hybrid.solved(centres)
    return Averaged(0.0, 0.0, [kernel], unseen)


def with_learner_alone(hybrid: Mode, scores: np.ndarray, blind_to: tuple[int, ...], centres: np.ndarray) -> Averaged:
    """The average with a kernel that sees neither the formula's `scores`, shape (rows, 1), nor those columns."""
    evidence = hybrid.evidence
    targets = evidence.problem.targets + scores
    mean = float(np.average(targets[:, 0], weights=evidence.problem.weights))
    layout = replace(evidence.layout, unseen=blind_to, knowledge=False)
    alone = Mode.of(Evidence(evidence.problem._replace(targets=targets - mean), layout, evidence.steps), hybrid)
    # Each was scored on as many rows, which may be fewer than there are.
    support = (hybrid.cost - alone.cost) * targets.size / evidence.count
    modes = {0: hybrid, 1: alone} if abs(support) < DECISIVE else {1: alone} if support > 0 else {0: hybrid}
    solved, weight = {i: mode.solved(centres) for i, mode in modes.items()}, float(support > 0)
    if len(solved) == 2:
        losses = [_losses(modes[i].evidence.problem, solved[i][1]) for i in (1, 0)]
        weight = float(expit(TEMPER * (max(support, CREDIT * support) + len(targets) * advantage(*losses)[0])))
        weight = weight if NEGLIGIBLE < weight < 1 - NEGLIGIBLE else float(round(weight))
    kept = [(share, *solved[i]) for i, share in enumerate((1 - weight, weight)) if share]
    kernels = [replace(kernel, matrix=share * kernel.matrix) for share, kernel, _ in kept]
    return Averaged(-weight, weight * mean, kernels, np.sum([share * own for share, _, own in kept], axis=0))


def _losses(problem: Regression, unseen: np.ndarray) -> np.ndarray:
    return fold_losses(Squared(np.ones(1)), unseen, problem.targets, problem.weights)


def idle_columns(modes: Sequence[Mode], columns: Sequence[int]) -> list[int]:
    """Those of some columns without which every kernel predicts held-out rows as well. They are tried in turn."""
    idle: list[int] = []
    holders = [_left_out(mode, idle) for mode in modes] if columns else []
    for column in columns:
        simpler = [_left_out(mode, [*idle, column]) for mode in modes]
        problems = (mode.evidence.problem for mode in modes)
        if not any(
            weight_against(Squared(np.ones(1)), without, holder, 0 * holder, problem.weights)
            for without, holder, problem in zip(simpler, holders, problems, strict=True)
        ):
            idle, holders = [*idle, column], simpler
    return idle


def _left_out(mode: Mode, blind_to: list[int]) -> np.ndarray:
    """The leave-one-out errors at the mode, with those columns switched off."""
    prior, problem, layout = mode.prior(), mode.evidence.problem, mode.evidence.layout
    seen = np.r_[~np.isin(layout.columns, blind_to), np.ones(problem.inputs.plain.shape[1])]
    prior = replace(prior, rates=prior.rates * ~np.isin(layout.axes, blind_to), spreads=prior.spreads * seen)
    return Posterior(prior, 0, problem, problem.inputs.positions[:SCANNING_CENTRES]).left_out()[0]
