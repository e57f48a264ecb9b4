"""The fields of a system file, and their types."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import FiniteFloat

from krl_dynamics.base.schema import Schema

MAX_NAMES = 5_000
MAX_TEXT = 1_000_000

Table = Annotated[dict[str, str], pydantic.Field(default_factory=dict)]
AnyTable = Annotated[dict[str, Any], pydantic.Field(default_factory=dict)]


class EventFields(Schema):
    """One of the `[[events]]`."""

    when: str
    direction: Literal[-1, 0, 1] | None = None
    set: Table
    restitution: str | None = None
    name: str = ""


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
