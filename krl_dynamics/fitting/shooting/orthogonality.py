"""The orthogonality penalty, which keeps a network from doing a parameter's job."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.dynamics.residuals.part import Group
from krl_dynamics.fitting.shooting.chart import point_rates
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.kernels import kernel_for
from krl_dynamics.fitting.shooting.unknowns import Layout

POINTS = 300
STIFF = 3.0  # The weight on the part of a network that the parameters could supply.
SOFT = 0.02  # The weight on one that has a single sign, as a damping has, and so cannot avoid that part.


def rate_jacobian(
    iterate: Iterate, layout: Layout, samples: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The points' rates, (samples, state), and their derivatives for the shared unknowns, (samples, state, size)."""
    n, kernel = (
        iterate.states,
        kernel_for(iterate.model.equations, point_rates(iterate.model.equations), layout.unknowns),
    )
    values, rows = np.split(kernel(iterate.arguments(samples, points), iterate.packed(kernel)), [n], axis=1)
    rows = rows.reshape(len(samples), n, -1)[..., n:]
    if rows.shape[-1] == layout.size:
        return values, rows
    slopes = np.zeros((len(samples), n, layout.size))
    np.put_along_axis(slopes, layout.columns[iterate.record.run_of[samples]][:, None], rows, axis=2)
    return values, slopes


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
    samples: np.ndarray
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
        formula, slopes = (np.nan_to_num(a, posinf=0, neginf=0) for a in rate_jacobian(bare, layout, samples, points))
        learned = np.nan_to_num(rate_jacobian(iterate, layout, samples, points)[0] - formula)
        scale = np.sqrt(np.mean(formula**2 + learned**2, axis=0)) + 1e-150
        directions = (slopes / scale[:, None]).reshape(formula.size, -1)
        with np.errstate(over="ignore"):
            norms = np.linalg.norm(directions, axis=0)
        movable = rivals & (values > layout.lower) & (values < layout.upper) & (norms > 0)
        basis, strengths, _ = np.linalg.svd(directions[:, movable] / norms[movable], full_matrices=False)
        # While a network is first finding its shape, a stiff penalty would only be in its way.
        size = max(float(np.linalg.norm(learned / scale)), (1e-6 if iterate.length else 0.4) * len(samples) ** 0.5)
        return cls(
            iterate, layout, samples, formula, basis[:, strengths > 1e-4].T / np.tile(size * scale, len(samples))
        )

    def penalty(self, weights: dict[str, np.ndarray], slopes: bool) -> tuple[np.ndarray, np.ndarray]:
        """Terms whose squares are the penalty for each measurement, and their derivatives for the shared unknowns."""
        networks, points, terms, rows = networks_of(self.iterate), self.iterate.points[self.samples], [], []
        silent = shrunk(self.iterate.weights, networks, 0)
        for groups in networks:
            alone = self.iterate.but(weights=silent | {group.name: weights[group.name] for group in groups})
            projection = (SOFT if any(group.floor == 0 for group in groups) else STIFF) ** 0.5 * self.projection
            if slopes:
                values, partial = rate_jacobian(alone, self.layout, self.samples, points)
                own = np.r_[tuple(self.layout.slices[group.name] for group in groups)]
                rows.append(np.zeros((len(projection), self.layout.size)))
                rows[-1][:, own] = projection @ partial.reshape(values.size, -1)[:, own]
            else:
                values = alone.evaluate(point_rates(alone.model.equations), self.samples, points)
            terms.append(projection @ np.nan_to_num(values - self.formula).ravel())
        return np.concatenate(terms), np.vstack(rows or [np.empty((0, self.layout.size))])
