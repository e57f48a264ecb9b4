"""The orthogonality penalty, which keeps a network from doing a parameter's job."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.dynamics.residuals.part import Group
from krl_dynamics.fitting.shooting.chart import point_rates
from krl_dynamics.fitting.shooting.directions import rate_directions
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.kernels import kernel_for
from krl_dynamics.fitting.shooting.unknowns import Layout

POINTS = 300
STIFF = 3.0  # The weight on the part of a network that the parameters could supply.
SOFT = 0.02  # The weight on one that has a single sign, as a damping has, and so cannot avoid that part.


def networks_of(iterate: Iterate) -> list[list[Group]]:
    """The groups of each network."""
    return [part.groups() for part in iterate.model.blueprint.parts if isinstance(part, NetworkPart)]


def shrunk(weights: dict[str, np.ndarray], networks: Iterable[list[Group]], factor: float) -> dict[str, np.ndarray]:
    """The weights with the effect of some networks multiplied by a factor."""
    return weights | {g.name: factor * weights[g.name] for groups in networks for g in groups if g.amplitude}


@dataclass(frozen=True, eq=False)
class Orthogonality:
    """Many splits of one force into formula and network fit equally well. This picks the least network.

    Only the part of a network that the parameters and terms could supply is penalised, so the rest is not shrunk.
    """

    iterate: Iterate
    layout: Layout
    arguments: np.ndarray  # For a kernel, at some samples.
    formula: np.ndarray  # (samples, state) the rates with no network
    projection: np.ndarray  # (directions, samples × state) onto what the parameters can do, relative to the networks

    @classmethod
    def of(cls, iterate: Iterate, layout: Layout) -> "Orthogonality | None":
        """None if there is no network, if it is held near given weights or if nothing competes with it."""
        networks = networks_of(iterate) if layout.groups and iterate.prior.groups else []
        rivals = np.ones(layout.size, bool)
        for group in (group for groups in networks for group in groups):
            rivals[layout.slices[group.name]] = False
        if not networks or not rivals.any():
            return None
        samples = iterate.typical_samples(POINTS)
        points, values = iterate.points[samples], layout.vector(iterate)
        bare = iterate.but(weights=shrunk(iterate.weights, networks, 0))
        movable = np.flatnonzero(rivals & (values > layout.lower) & (values < layout.upper)).tolist()
        found = rate_directions(bare, layout, samples, points, movable)
        formula, slopes = (np.nan_to_num(array, posinf=0, neginf=0) for array in found)
        learned = np.nan_to_num(rate_directions(iterate, layout, samples, points, [])[0] - formula)
        scale = np.sqrt(np.mean(formula**2 + learned**2, axis=0)) + 1e-150
        directions = (slopes / scale[:, None]).reshape(formula.size, len(movable))
        with np.errstate(over="ignore"):
            norms = np.linalg.norm(directions, axis=0)
        basis, strengths, _ = np.linalg.svd(directions[:, norms > 0] / norms[norms > 0], full_matrices=False)
        # While a network is first finding its shape, a stiff penalty would only be in its way.
        size = max(float(np.linalg.norm(learned / scale)), (1e-6 if iterate.length else 0.4) * len(samples) ** 0.5)
        return cls(
            iterate,
            layout,
            iterate.arguments(samples, points),
            formula,
            basis[:, strengths > 1e-4].T / np.tile(size * scale, len(samples)),
        )

    def penalty(self, weights: dict[str, np.ndarray], slopes: bool) -> tuple[np.ndarray, np.ndarray]:
        """Terms whose squares are the penalty for each measurement, and their derivatives for the shared unknowns."""
        equations, networks, terms, rows = self.iterate.model.equations, networks_of(self.iterate), [], []
        silent, n, layout = shrunk(self.iterate.weights, networks, 0), self.iterate.states, self.layout
        kernel = kernel_for(equations, point_rates(equations), ((), layout.unknowns[1]) if slopes else None)
        for groups in networks:
            table = kernel(self.arguments, kernel.pack(silent | {group.name: weights[group.name] for group in groups}))
            projection = (SOFT if any(group.floor == 0 for group in groups) else STIFF) ** 0.5 * self.projection
            terms.append(projection @ np.nan_to_num(table[:, :n] - self.formula).ravel())
            if slopes:
                own = np.r_[tuple(layout.slices[group.name] for group in groups)]
                rows.append(np.zeros((len(projection), layout.size)))
                rows[-1][:, own] = (projection @ table[:, n:].reshape(self.formula.size, -1))[
                    :, n + own - layout.physical
                ]
        return np.concatenate(terms), np.vstack(rows or [np.empty((0, layout.size))])
