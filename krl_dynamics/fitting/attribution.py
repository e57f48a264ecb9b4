"""Formula and residual as accelerations, and the penalty that keeps the residual from doing a parameter's job."""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.graph import Node, constant, gradient
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.dynamics.equations import Equations
from krl_dynamics.fitting.slopes import kernel_for
from krl_dynamics.fitting.trial import Trial, chart_point
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.windows import some_of
from krl_dynamics.physics.mechanics import dot

POINTS = 600
STIFF = 3.0  # The weight on the part of the residual that the parameters could supply.
SOFT = 0.02  # The weight on a learned damping, which has one sign and so cannot avoid that part.


def in_chart(equations: Equations, flow: list[Node], timed: bool = False) -> list[Node]:
    """How a flow of the state moves the chart's point, as a function of that point."""

    def build() -> list[Node]:
        moves = [
            dot(gradient(z, [equations.t, *equations.x]), [constant(timed), *flow]) for z in chart_point(equations)
        ]
        return substitute(moves, dict(zip(equations.x, equations.mechanics.chart, strict=True)))

    return equations.once(("in chart", tuple(flow), timed), build)


def formula_rates(equations: Equations) -> list[Node]:
    """The rate of the chart's point under the formula alone."""
    return in_chart(equations, [a + b for a, b in zip(equations.mechanics.flow, equations.forces, strict=True)], True)


def with_slopes(
    trial: Trial, layout: Layout, nodes: list[Node], samples: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' values, (samples, nodes), and their derivatives for the shared unknowns, (samples, nodes, size)."""
    kernel = kernel_for(trial.model.equations, nodes, layout.unknowns)
    values, rows = np.split(kernel(trial.arguments(samples, points), kernel.pack(trial.weights)), [len(nodes)], axis=1)
    rows = rows.reshape(len(samples), len(nodes), -1)[..., trial.states :]
    if rows.shape[-1] == layout.size:
        return values, rows
    slopes = np.zeros((len(samples), len(nodes), layout.size))
    np.put_along_axis(slopes, layout.columns[trial.record.run_of[samples]][:, None], rows, axis=2)
    return values, slopes


def typical_samples(trial: Trial, count: int = POINTS) -> np.ndarray:
    """Samples spread over the part of the record whose states have been fitted."""
    return np.sort(some_of(np.flatnonzero(np.isfinite(trial.points).all(axis=1)), count))


@dataclass(frozen=True, eq=False)
class Attribution:
    """Many splits of one force into formula and residual fit equally well. This picks the least residual.

    Only the part of the residual that the parameters could supply is penalised, so the rest is not shrunk.
    """

    trial: Trial
    layout: Layout
    samples: np.ndarray
    scale: np.ndarray  # (state,) the size of each rate
    directions: np.ndarray  # (samples × state, physical) what each parameter does to the scaled rates
    basis: np.ndarray  # An orthonormal basis of those that are free to move.
    size: float  # The norm of the scaled residual.

    @classmethod
    def of(cls, trial: Trial, layout: Layout) -> "Attribution":
        equations, samples = trial.model.equations, typical_samples(trial)
        points = trial.points[samples]
        rates, slopes = with_slopes(trial, layout, formula_rates(equations), samples, points)
        learned = trial.evaluate(in_chart(equations, equations.residual), samples, points)
        scale = np.sqrt(np.mean(np.nan_to_num(rates) ** 2 + learned**2, axis=0)) + 1e-150
        directions = np.nan_to_num(slopes[..., : layout.physical] / scale[:, None], posinf=0, neginf=0)
        directions = directions.reshape(len(samples) * trial.states, -1)
        values, norms = layout.vector(trial), np.linalg.norm(directions, axis=0)
        movable = ((values > layout.lower) & (values < layout.upper))[: layout.physical] & (norms > 0)
        basis, strengths, _ = np.linalg.svd(directions[:, movable] / norms[movable], full_matrices=False)
        # While the residual is first finding its shape, a stiff penalty would only be in its way.
        size = max(float(np.linalg.norm(learned / scale)), (1e-6 if trial.length else 0.4) * len(samples) ** 0.5)
        return cls(trial, layout, samples, scale, directions, basis[:, strengths > 1e-4], size)

    def penalty(self, weights: dict[str, np.ndarray], slopes: bool) -> tuple[np.ndarray, np.ndarray]:
        """Terms whose squares are the penalty for each measurement, and their derivatives for the shared unknowns."""
        trial, equations = self.trial.but(weights=weights), self.trial.model.equations
        parts = [(equations.residual, STIFF)]
        if trial.model.structure == "dissipative":
            parts = [(equations.learned_flow, STIFF), (equations.learned, SOFT)]
        terms, rows = [], []
        for flow, weight in parts:
            nodes, factor = in_chart(equations, flow), weight**0.5 / (self.size * self.scale)
            if slopes:
                values, partial = with_slopes(trial, self.layout, nodes, self.samples, trial.points[self.samples])
                rows.append(self.basis.T @ (partial * factor[:, None]).reshape(len(self.basis), -1))
                rows[-1][:, : self.layout.physical] = 0
            else:
                values = trial.evaluate(nodes, self.samples, trial.points[self.samples])
            terms.append(self.basis.T @ (values * factor).ravel())
        return np.concatenate(terms), np.vstack(rows or [np.empty((0, self.layout.size))])
