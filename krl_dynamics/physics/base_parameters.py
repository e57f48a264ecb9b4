"""The combinations of the links' inertias that their motion depends on: the base parameters of robot identification.

The mass matrix and the weight are linear in each link's mass, first moment and inertia about its joint. Many columns of
that regressor are zero or sums of earlier ones. Each of those is merged into the columns that it is a sum of.
"""

import re
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.formula import names_in
from krl_dynamics.base.graph import Node, Program, constant, evaluate, gradient, variables
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.base.terms import added
from krl_dynamics.physics.elimination import dot
from krl_dynamics.physics.rigid_body import Inertia, Tree
from krl_dynamics.physics.system import System

POSES = 20
_DEPENDENT = 1e-7  # The share of a column that the earlier ones may leave unexplained.
_KINDS = ("m", "mx", "my", "mz", "Ixx", "Iyy", "Izz", "Ixy", "Ixz", "Iyz", "Irotor")
_UNITS = ("kg", *["kg m"] * 3, *["kg m^2"] * 7)
_PREFERRED = (4, 7, 8, 9, 6, 5, 1, 2, 3, 0, 10)  # Of two that the motion cannot tell apart, the first is kept.


class BaseParameters(NamedTuple):
    """One entry for each combination."""

    names: list[str]  # That of its leading term, such as forearm_Ixx.
    formulas: list[str]  # The whole sum.
    units: list[str]
    theta: list[Node]  # The system's parameters.
    nodes: list[Node]  # In `theta`.

    def at(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their Jacobian of shape (combinations, parameters)."""
        slopes = Program(self.theta, [slope for node in self.nodes for slope in gradient(node, self.theta)])(*theta)
        return Program(self.theta, self.nodes)(*theta), slopes.reshape(len(self.nodes), len(theta))


def base_parameters(system: System) -> BaseParameters:
    """The combinations for a system's links, at its present geometry."""
    n, theta = len(system.coordinates), variables("theta", len(system.parameters))
    q, scope = variables("x", n), dict(zip(system.parameters, theta, strict=True))
    tree = Tree(
        system.links, system.gravity, dict(zip(system.coordinates, q, strict=True)), lambda f: evaluate(f, scope)
    )
    own = [
        node for inertia, rotor in zip(tree.inertias, tree.rotors, strict=True) for node in (*inertia.values(), rotor)
    ]
    standard = variables("standard", len(own))
    tree.inertias = [Inertia.of(standard[first:]) for first in range(0, len(own), len(_KINDS))]
    tree.rotors = standard[len(_KINDS) - 1 :: len(_KINDS)]
    entries = [entry for i, row in enumerate(tree.mass_matrix()) for entry in row[i:]] + tree.pull([constant(0)] * n)
    values = {
        node: constant(parameter.value) for node, parameter in zip(theta, system.parameters.values(), strict=True)
    }
    poses = np.random.default_rng(0).uniform(-np.pi, np.pi, (n, POSES))
    probes = np.eye(len(own) + 1)[:-1, :, None]  # Each alone, then none: compensated weight leaves a constant.
    effects = Program([*q, *standard], substitute(entries, values))(*poses, *probes)
    kept, shares = _regrouped((effects[:-1] - effects[-1]).reshape(len(own), -1))
    labels = [f"{link.given.name}_{kind}" for link in system.links for kind in _KINDS]

    def text(first: int, row: np.ndarray) -> str:
        others = (f"{row[k]:.4g}*{labels[k]}" for k in np.flatnonzero(row) if k != first)
        return added(labels[first], (re.sub(r"^(-?)1\*", r"\1", term) for term in others))

    return BaseParameters(
        [labels[k] for k in kept],
        [text(k, row) for k, row in zip(kept, shares, strict=True)],
        [_UNITS[k % len(_KINDS)] for k in kept],
        theta,
        [dot(list(map(constant, row)), own) for row in shares],
    )


def inertial_names(system: System) -> set[str]:
    """The parameters of the links' masses, centres and inertias."""
    return {name for link in system.links for formula in link.inertial for name in names_in(formula)}


def _regrouped(columns: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The independent columns, from the base outwards; and every column's share in each, shape (kept, columns)."""
    lengths, kept, basis = np.linalg.norm(columns, axis=1), list[int](), np.zeros((0, columns.shape[1]))
    present = lengths > 1e-12 * lengths.max()
    for k in (first + kind for first in range(0, len(columns), len(_KINDS)) for kind in _PREFERRED):
        new = columns[k] - basis @ columns[k] @ basis
        new -= basis @ new @ basis  # Twice, which keeps the basis orthogonal to round-off.
        if present[k] and np.linalg.norm(new) > _DEPENDENT * lengths[k]:
            kept.append(k)
            basis = np.vstack([basis, new / np.linalg.norm(new)])
    shares = np.linalg.solve(basis @ columns[kept].T, basis @ columns.T)
    return kept, np.where(present & (np.abs(shares) * lengths[kept, None] > _DEPENDENT * lengths), shares.round(12), 0)
