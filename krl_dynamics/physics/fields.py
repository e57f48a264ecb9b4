"""The fields of a system file, and their types."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import FiniteFloat

from krl_dynamics.base.schema import Schema

MAX_NAMES = 5_000
MAX_TEXT = 1_000_000

Table = Annotated[dict[str, str], pydantic.Field(default_factory=dict)]
Vector = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
AnyTable = Annotated[dict[str, Any], pydantic.Field(default_factory=dict)]


class EventFields(Schema):
    """One of the `[[events]]`."""

    when: str
    direction: Literal[-1, 0, 1] | None = None
    set: Table
    restitution: str | None = None
    name: str = ""


class LinkFields(Schema):
    """One of the `[[links]]`. Its text is formulas in the parameters."""

    name: str
    parent: str = ""  # The ground.
    joint: str
    ratio: FiniteFloat = 1  # Of the joint's travel to its coordinate.
    type: Literal["hinge", "slide"] = "hinge"
    axis: Vector = (0, 0, 1)
    position: tuple[str, str, str] = ("0",) * 3  # In the parent's frame.
    orientation: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] = (1, 0, 0, 0)  # A quaternion, w first.
    mass: str = "0"
    centre: tuple[str, str, str] = ("0",) * 3
    inertia: tuple[str, str, str, str, str, str] = ("0",) * 6  # xx, yy, zz, xy, xz and yz, about the centre.
    rotor: str = "0"
    compensated: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] = (0,) * 4  # A mass, and its moment.
    points: dict[str, Vector] = {}  # noqa: RUF012


class Fields(Schema):
    """What a system file holds."""

    name: str = "system"
    description: str = ""
    coordinates: tuple[str, ...] = ()
    momenta: tuple[str, ...] = ()
    angles: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    hamiltonian: str | None = None
    lagrangian: str | None = None
    energy: str | None = None
    gravity: Vector = (0, 0, -9.81)
    links: tuple[LinkFields, ...] = ()
    indices: AnyTable
    functions: AnyTable
    rates: Table
    forces: Table
    outputs: Table
    sensors: Table
    rest: Table
    events: tuple[EventFields, ...] = ()
    parameters: AnyTable
    start: dict[str, FiniteFloat] = {}  # noqa: RUF012
    drawing: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
