"""The fitted parameters' standard errors, and what else the user should know about them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from krl_dynamics.base.errors import listing
from krl_dynamics.base.parameter import Estimate, Parameter
from krl_dynamics.residual.identifiability import Curvature
from krl_dynamics.tabular.calibration import Misfit, dense
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.residual.losses import Exponential, Loss, Squared
from krl_dynamics.tabular.rows import Rows

FAR = 3.0  # A value that ends this many times larger or smaller than the user's is pointed out.
SEPARATED = "The formula separates the classes perfectly, so its parameters grow without limit. Bound them."


class Errors:
    """The textbook uncertainty of the unknowns, which holds if the formula is complete."""

    def __init__(self, physics: Physics, rows: Rows, loss: Loss) -> None:
        self.physics, self.values = physics, physics.values[physics.unknowns()]
        self.misfit = Misfit(physics, rows, loss)
        self.misfit.rescale(self.values)
        self.curvature = Curvature.of(self.misfit.linearize(self.values).curvature)
        self.spare = rows.targets.size - self.curvature.rank  # Degrees of freedom.
        inverse = self.curvature.inverse
        if isinstance(loss, Squared):
            self.variance = np.diag(inverse) * 2 * self.misfit.cost(self.values) / max(self.spare, 1)
        else:
            self.variance = np.diag(inverse @ self._scatter() @ inverse)

    def _scatter(self) -> np.ndarray:
        """The covariance of a classifier's gradient. Without weights, the logistic loss's equals its curvature."""
        physics, rows, loss, total = self.physics, self.misfit.rows, self.misfit.loss, np.zeros(1)
        for chunk in self.misfit.chunks:
            scores, targets = physics.scores(chunk), rows.targets[chunk.rows]
            slopes = physics.slopes(chunk) * rows.weights[chunk.rows, None, None]
            slope = loss.slope(scores, targets)[..., None]
            observed = slope * (slope * slopes).sum(axis=1, keepdims=True)
            spread = observed if isinstance(loss, Exponential) else loss.curve(scores, targets, slopes)
            total = total + dense(physics.jacobian(chunk, slopes).T @ physics.jacobian(chunk, spread))
        return total

    def estimates(self, keys: Mapping[str, Mapping[str, Any]]) -> dict[str, Estimate]:
        """Every parameter. `keys` gives, for each group column, the user's own value for each label."""
        physics, scores = self.physics, self.misfit.scores(self.values)
        every = physics.slots()
        slots = [every[i] for i in physics.unknowns()]
        names = [name if group is None else f"{name}[{group}]" for name, group in slots]

        def same(values: np.ndarray) -> bool:
            return bool(np.abs(self.misfit.scores(values) - scores).max() <= 1e-7 * np.abs(scores).max())

        loose = self.curvature.notes(names, self.values, same)
        if not isinstance(self.misfit.loss, Squared) and self.misfit.cost(self.values) < 1e-6:
            loose = dict.fromkeys(range(len(names)), SEPARATED)
        found: dict[str, dict[Any, Estimate]] = {name: {} for name in physics.parameters}
        for i, (name, group) in enumerate(slots):
            given, value = physics.parameters[name], float(self.values[i])
            stderr = np.inf if i in loose or self.spare <= 0 else float(np.sqrt(max(self.variance[i], 0)))
            at_bound = value in (given.min, given.max)
            note = loose.get(i) or self._note(names[i], given, value, at_bound)
            key = group if group is None else keys[str(given.per)][group]
            found[name][key] = Estimate(value, stderr, i not in loose, given.unit, at_bound=at_bound, note=note)
        return {name: _summary(name, given, found[name]) for name, given in physics.parameters.items()}

    def _note(self, name: str, given: Parameter, value: float, at_bound: bool) -> str:
        if at_bound:
            return f"{name} ended on its bound, {value:g}. Check the bound and the formula."
        if self.spare <= 0:
            return "There are no more observations than parameters, so there are no standard errors. Add rows."
        if given.value and not 1 / FAR <= value / given.value <= FAR:
            return (
                f"{name} ended at {value:.4g}, far from its starting value {given.value:g}. If that was more than a "
                f"guess, {name} may be standing in for something that the formula lacks: fix it, or bound it."
            )
        return ""


def _summary(name: str, given: Parameter, found: Mapping[Any, Estimate]) -> Estimate:
    if given.fixed:
        return Estimate(given.value, 0.0, unit=given.unit, fixed=True)
    if given.per is None:
        return found[None]
    each, noted = list(found.values()), [group for group, estimate in found.items() if estimate.note]
    more = f" There are also notes on {name} for {listing(noted[1:], 5)}." * (len(noted) > 1)
    return Estimate(
        value=float(np.mean([estimate.value for estimate in each])),
        stderr=float(np.mean([estimate.stderr for estimate in each])),  # Right even if the groups err together.
        identifiable=all(estimate.identifiable for estimate in each),
        unit=given.unit,
        at_bound=any(estimate.at_bound for estimate in each),
        note=found[noted[0]].note + more if noted else "",
        groups=found,
    )
