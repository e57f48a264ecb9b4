"""The hybrid's kernel and the kernel alone, averaged by their evidence; and the labels that neither needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from krl_dynamics.tabular.residual.blending import weight_against
from krl_dynamics.tabular.residual.evidence import Evidence
from krl_dynamics.tabular.residual.hyperparameters import Mode
from krl_dynamics.tabular.residual.kernel import Kernel, Posterior
from krl_dynamics.tabular.residual.losses import Squared
from krl_dynamics.tabular.residual.steps import SCANNING_CENTRES

TEMPER = 0.5  # Evidence is overconfident where neither model is right, so only this power of it counts.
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
    weight = float(expit(TEMPER * (hybrid.cost - alone.cost) * targets.size / evidence.count))
    weight = weight if NEGLIGIBLE < weight < 1 - NEGLIGIBLE else float(round(weight))
    kernels, unseen = [], np.zeros_like(targets)
    for mode, share in ((hybrid, 1 - weight), (alone, weight)):
        if share:
            kernel, own = mode.solved(centres)
            kernels.append(replace(kernel, matrix=share * kernel.matrix))
            unseen += share * own
    return Averaged(-weight, weight * mean, kernels, unseen)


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
