"""A system file's `[[links]]`: rigid bodies in a tree on a fixed base, each on a hinge or a slide."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from krl_dynamics.base.errors import FormulaError, check_choice
from krl_dynamics.physics.fields import LinkFields

MAX_LINKS = 100
_SQUARE = 1e-9  # Files give right angles to about ten digits. Made exact, they leave most products out of the graph.


class Link(NamedTuple):
    """A checked link. Its frame lies at its joint, and turns or slides with it."""

    given: LinkFields
    parent: int | None
    axis: np.ndarray  # (3,) of unit length
    rotation: np.ndarray  # (3, 3) from its frame to its parent's, with the joint at zero
    position: list[sympy.Expr]
    inertial: list[sympy.Expr]  # The mass, the centre, the six moments about the centre, and the rotor's inertia.


def place_names(links: Sequence[LinkFields]) -> list[str]:
    """The names of where the links' points are in the world: tip_x, tip_y and tip_z for the point `tip`."""
    return [f"{point}_{axis}" for link in links for point in link.points for axis in "xyz"]


def parse_links(
    given: Sequence[LinkFields], coordinates: Collection[str], parse: Callable[[str, str], sympy.Expr]
) -> tuple[Link, ...]:
    """The links, checked. `parse` takes a formula of the parameters, and its place."""
    if len(given) > MAX_LINKS:
        raise FormulaError(f"The system has {len(given):,} links; the limit is {MAX_LINKS}. Use fewer.")
    positions: dict[str, int] = {}
    links = []
    for link in given:
        from scipy.spatial.transform import Rotation  # Here, so that a system with no links does not wait for it.

        where = f"the link {link.name[:60]!r}"
        if link.name in positions:
            raise FormulaError(f"There are two of {where}. A link has one parent, so a closed loop cannot be written.")
        check_choice(f"coordinate for the joint of {where}:", link.joint, coordinates, FormulaError)
        if link.parent:
            check_choice(f"earlier link for the parent of {where}:", link.parent, positions, FormulaError)
        if not 0 < min(lengths := [np.linalg.norm(link.axis), np.linalg.norm(link.orientation)]) <= max(lengths) < 1e9:
            raise FormulaError(f"The axis or the orientation of {where} has no direction. Give it a length near 1.")
        axis = _squared(np.array(link.axis) / lengths[0])
        rotation = _squared(Rotation.from_quat(link.orientation, scalar_first=True).as_matrix())
        position = [parse(text, where) for text in link.position]
        inertial = [parse(text, where) for text in (link.mass, *link.centre, *link.inertia, link.rotor)]
        links.append(
            Link(link, positions.get(link.parent) if link.parent else None, axis, rotation, position, inertial)
        )
        positions[link.name] = len(positions)
    return tuple(links)


def _squared(directions: np.ndarray) -> np.ndarray:
    """Unit vectors along the last axis, with each that nearly follows an axis or a plane made to do so."""
    kept = np.where(np.abs(directions) < _SQUARE, 0, directions)
    return kept / np.linalg.norm(kept, axis=-1, keepdims=True)
