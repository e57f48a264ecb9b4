"""The dynamics of a tree of links as graph nodes, by recursions in each link's own frame.

The mass matrix comes from the composite-rigid-body algorithm. Hamilton's equations then need no Coriolis matrix, only

    ∂T/∂q_i = H_i · (V_i × S_i)

where S_i is joint i's axis, V_i its link's spatial velocity, and H_i the spatial momentum of all that it carries.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy

from krl_dynamics.base.graph import Node, apply, constant
from krl_dynamics.physics.links import Link

ZERO = constant(0)
_UPPER = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))


class Inertia(NamedTuple):
    """A body's ten inertial parameters, in which the dynamics are linear."""

    mass: Node
    moment: np.ndarray  # (3,) the mass times its centre
    tensor: np.ndarray  # (3, 3) about the frame's origin

    @classmethod
    def of(cls, values: Sequence[Node]) -> "Inertia":
        """From the mass, the moment, and the tensor's xx, yy, zz, xy, xz and yz."""
        return cls(values[0], _array(values[1:4]), _symmetric(values[4:10]))

    def values(self) -> list[Node]:
        """The inverse of `of`."""
        return [self.mass, *self.moment, *(self.tensor[i, j] for i, j in _UPPER)]

    def shifted(self, offset: np.ndarray) -> "Inertia":
        """In a parallel frame, in which this one's origin lies at `offset`."""
        moment = self.moment + offset * self.mass
        spread = [offset[i] * moment[j] + self.moment[i] * offset[j] for i, j in _UPPER]
        added = [spread[1] + spread[2], spread[0] + spread[2], spread[0] + spread[1], *(-s for s in spread[3:])]
        return Inertia(self.mass, moment, _symmetric([a + b for a, b in zip(self.values()[4:], added, strict=True)]))

    def turned(self, rotation: np.ndarray) -> "Inertia":
        """In the frame that `rotation` leads to."""
        half = rotation @ self.tensor
        return Inertia(self.mass, rotation @ self.moment, _symmetric([half[i] @ rotation[j] for i, j in _UPPER]))

    def momentum(self, spin: np.ndarray, velocity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The angular and the linear momentum, at an angular velocity and a velocity of the origin."""
        return self.tensor @ spin + _cross(self.moment, velocity), velocity * self.mass + _cross(spin, self.moment)


class Tree:
    """Links at some values of the coordinates.

    Args:
        q: The coordinates' nodes, by name.
        value: Gives the node of a formula in the parameters.

    Attributes:
        inertias, rotors: Each link's own, in its frame.
    """

    def __init__(
        self, links: Sequence[Link], gravity: Sequence[float], q: dict[str, Node], value: Callable[[sympy.Expr], Node]
    ) -> None:
        self._links, self._gravity, self._size = links, _array(gravity), len(q)
        self._columns = [list(q).index(link.given.joint) for link in links]
        self._rotations, self._offsets, self._axes = [], [], []
        self.inertias, self.rotors = [], []
        for link in links:
            travel, axis, fixed = link.given.ratio * q[link.given.joint], _array(link.axis), _array(link.rotation)
            offset, still = _array([value(item) for item in link.position]), _array(np.zeros(3))
            hinge = link.given.type == "hinge"
            self._rotations.append(fixed @ _turn(link.axis, travel) if hinge else fixed)
            self._offsets.append(offset if hinge else offset + (fixed @ axis) * travel)
            self._axes.append((axis, still) if hinge else (still, axis))
            mass, *rest, rotor = map(value, link.inertial)
            self.inertias.append(Inertia(mass, still, _symmetric(rest[3:])).shifted(_array(rest[:3])))
            self.rotors.append(rotor)

    def mass_matrix(self) -> list[list[Node]]:
        """M(q)."""
        matrix = [[ZERO] * self._size for _ in range(self._size)]
        for i, whole in enumerate(self._composites):
            force, j = whole.momentum(*self._axes[i]), i
            while True:
                entry = self._along(j, force) + (self.rotors[i] if j == i else 0)
                a, b = sorted((self._columns[i], self._columns[j]))
                share = self._links[i].given.ratio * self._links[j].given.ratio * (2 if a == b and i != j else 1)
                matrix[a][b] = matrix[b][a] = matrix[a][b] + share * entry
                if (parent := self._links[j].parent) is None:
                    break
                force, j = self._to_parent(j, force), parent
        return matrix

    def potential(self) -> Node:
        """V(q), which is zero with all the mass at the height of the world's origin."""
        total, depths = ZERO, list[Node]()
        for i, (link, (mass, moment)) in enumerate(zip(self._links, self._weights, strict=True)):
            above, down = (
                (ZERO, self._gravity) if link.parent is None else (depths[link.parent], self._down[link.parent])
            )
            depths.append(above + down @ self._offsets[i])
            total -= mass * depths[i] + self._down[i] @ moment
        return total

    def pull(self, v: Sequence[Node]) -> list[Node]:
        """∂(T − V)/∂q at the velocities `v`."""
        twists: list[tuple[np.ndarray, np.ndarray]] = []
        for i, link in enumerate(self._links):
            spin, velocity = (axis * (link.given.ratio * v[self._columns[i]]) for axis in self._axes[i])
            if link.parent is not None:
                (turning, moving), back = twists[link.parent], self._rotations[i].T
                spin, velocity = back @ turning + spin, back @ (moving + _cross(turning, self._offsets[i])) + velocity
            twists.append((spin, velocity))
        momenta = [inertia.momentum(*twist) for inertia, twist in zip(self.inertias, twists, strict=True)]
        weights, result = list(self._weights), [ZERO] * self._size
        for i, link in reversed(list(enumerate(self._links))):
            (spin, velocity), (angular, linear), (mass, moment) = twists[i], momenta[i], weights[i]
            torque = _cross(angular, spin) + _cross(linear, velocity) + _cross(moment, self._down[i])
            force = _cross(linear, spin) + self._down[i] * mass
            result[self._columns[i]] += link.given.ratio * self._along(i, (torque, force))
            if (parent := link.parent) is not None:
                angular, linear = self._to_parent(i, momenta[i])
                momenta[parent] = momenta[parent][0] + angular, momenta[parent][1] + linear
                carried = self._rotations[i] @ moment + self._offsets[i] * mass
                weights[parent] = weights[parent][0] + mass, weights[parent][1] + carried
        return result

    def places(self) -> list[Node]:
        """Where the links' points are in the world, in the order of `place_names`."""
        frames: list[tuple[np.ndarray, np.ndarray]] = []
        result: list[Node] = []
        for link, rotation, offset in zip(self._links, self._rotations, self._offsets, strict=True):
            if link.parent is not None:
                outer, origin = frames[link.parent]
                rotation, offset = outer @ rotation, origin + outer @ offset
            frames.append((rotation, offset))
            result += [node for point in link.given.points.values() for node in offset + rotation @ _array(point)]
        return result

    @cached_property
    def _composites(self) -> list[Inertia]:
        """Each link together with all that it carries."""
        wholes = list(self.inertias)
        for i, link in reversed(list(enumerate(self._links))):
            if link.parent is not None:
                carried = wholes[i].turned(self._rotations[i]).shifted(self._offsets[i]).values()
                wholes[link.parent] = Inertia.of(
                    [a + b for a, b in zip(wholes[link.parent].values(), carried, strict=True)]
                )
        return wholes

    @cached_property
    def _down(self) -> list[np.ndarray]:
        """Gravity in each link's frame."""
        down: list[np.ndarray] = []
        for link, rotation in zip(self._links, self._rotations, strict=True):
            down.append(rotation.T @ (self._gravity if link.parent is None else down[link.parent]))
        return down

    @cached_property
    def _weights(self) -> list[tuple[Node, np.ndarray]]:
        """Each link's mass and moment, less those whose weight is compensated."""
        lifted = [link.given.compensated for link in self._links]
        return [(own.mass - m, own.moment - _array(h)) for own, (m, *h) in zip(self.inertias, lifted, strict=True)]

    def _along(self, i: int, wrench: Sequence[np.ndarray]) -> Node:
        return self._axes[i][0] @ wrench[0] + self._axes[i][1] @ wrench[1]

    def _to_parent(self, i: int, wrench: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        force = self._rotations[i] @ wrench[1]
        return self._rotations[i] @ wrench[0] + _cross(self._offsets[i], force), force


def _array(values: Any) -> np.ndarray:
    """Numbers or nodes as an array of nodes."""
    return np.frompyfunc(constant, 1, 1)(np.array(values, dtype=object))


def _symmetric(upper: Sequence[Node]) -> np.ndarray:
    xx, yy, zz, xy, xz, yz = upper
    return _array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def _turn(axis: np.ndarray, angle: Node) -> np.ndarray:
    """Rodrigues' formula."""
    along, across = np.outer(axis, axis), np.cross(np.eye(3), axis)
    return _array(along) + _array(np.eye(3) - along) * apply("cos", angle) + _array(across) * apply("sin", angle)
