"""A kernel's hyperparameters: the most probable ones, or draws from their posterior."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from krl_dynamics.tabular.residual.evidence import ONE_BLOCK, Evidence
from krl_dynamics.tabular.residual.kernel import Kernel, Prior, solve

FEW_ROWS = 60  # On more, short chains no longer reach the posterior.
CHAINS, TRAJECTORIES, LEAPS = 12, 12, 5
ACCEPTANCE = 0.7


@dataclass(frozen=True, eq=False)
class Mode:
    """The most probable hyperparameters."""

    evidence: Evidence
    point: np.ndarray
    cost: float  # The negative log-posterior there.

    @classmethod
    def of(cls, evidence: Evidence, near: "Mode | None" = None) -> "Mode":
        """Search by L-BFGS, from the mode of a similar problem if that is the best start."""
        starts = evidence.starts()
        if near is not None:
            starts = np.array([evidence.point(dict(zip(near.evidence.names, near.point, strict=True))), starts[0]])
        costs = evidence(starts)[0]
        # The search stops on a relative gain, so the cost is shifted to a known size.
        shift, enough = 1e4 - costs.min(), max(0.02, 2e-4 * evidence.count)

        def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = evidence(point[None])
            return value[0] + shift, gradient[0]

        options = {"maxiter": 60, "ftol": enough / 1e4, "gtol": 0.05}
        end = optimize.minimize(cost, starts[costs.argmin()], jac=True, method="L-BFGS-B", options=options)
        return cls(evidence, end.x, float(end.fun - shift))

    def prior(self) -> Prior:
        """The kernel's prior at the mode."""
        return self.evidence.prior(self.point[None])

    @property
    def flattery(self) -> float:
        """The log-likelihood by which leave-one-out errors are too good for hyperparameters picked on the same rows.

        That is about the number of them that the rows determine, which under a standard normal prior is the expected
        square of the mode. On a shorter table, `solved` allows for it.
        """
        return float(self.point @ self.point) * (len(self.evidence.problem.targets) > ONE_BLOCK)

    def solved(self, centres: np.ndarray) -> tuple[Kernel, np.ndarray]:
        """The kernel to predict with, and its held-out value for each row.

        Few rows cannot tell noise from structure, so draws keep several explanations. On more, the mode predicts.
        It picks among many columns and so fits some noise, which is why each half is judged by the other's mode.
        """
        evidence, rows = self.evidence, len(self.evidence.problem.targets)
        if rows <= FEW_ROWS:
            return solve(evidence.prior(draws(evidence, self.point)), evidence.problem, centres)
        kernel, unseen = solve(self.prior(), evidence.problem, centres)
        if rows > ONE_BLOCK:
            return kernel, unseen
        half = np.arange(rows) % 2
        others = (evidence.problem.take(np.flatnonzero(half != number)) for number in range(2))
        points = np.array([Mode.of(Evidence(other, evidence.layout, evidence.steps)).point for other in others])
        return kernel, solve(evidence.prior(points), evidence.problem, centres, half)[1]


def draws(evidence: Evidence, mode: np.ndarray) -> np.ndarray:
    """The ends of short chains of Hamiltonian Monte Carlo, which adapt their steps and masses as they go."""
    generator = np.random.default_rng(0)
    points = mode + 0.3 * generator.normal(size=(CHAINS, len(mode)))
    costs, slopes = evidence(points)
    # The mean square of the gradient is the posterior's mean curvature, which is at least about the prior's 1.
    mass, step = 1 + np.square(slopes).mean(axis=0), np.full((CHAINS, 1), 0.3)
    for _ in range(TRAJECTORIES):
        momenta, moved, slope, stride = generator.normal(size=points.shape), points, slopes, step / np.sqrt(mass)
        energy = costs + np.square(momenta).sum(axis=1) / 2
        for _ in range(LEAPS):
            momenta = momenta - stride * slope / 2
            moved = moved + stride * momenta
            cost, slope = evidence(moved)
            momenta = momenta - stride * slope / 2
        chance = np.exp(np.minimum(energy - cost - np.square(momenta).sum(axis=1) / 2, 0))
        taken = generator.random(CHAINS) < chance
        points[taken], slopes[taken], costs[taken] = moved[taken], slope[taken], cost[taken]
        step *= np.exp(0.6 * (chance[:, None] - ACCEPTANCE))
        mass = 0.7 * mass + 0.3 * np.maximum(np.square(slopes).mean(axis=0), 1)
    return points
