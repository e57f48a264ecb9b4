"""A system: the user's formulas and parameters, checked."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pydantic
import sympy
import tomli_w

from krl_dynamics.base.errors import FormulaError, check_choice, suggestion
from krl_dynamics.base.formula import FUNCTIONS, is_name, names_in, parse_formula
from krl_dynamics.base.parameter import Parameter
from krl_dynamics.base.schema import Schema
from krl_dynamics.physics.drawing import parse_drawing

MAX_NAMES = 5_000
MAX_TEXT = 1_000_000


class _Fields(Schema):
    name: str = "system"
    description: str = ""
    coordinates: tuple[str, ...] = ()
    momenta: tuple[str, ...] = ()
    angles: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    hamiltonian: str | None = None
    lagrangian: str | None = None
    energy: str | None = None
    rates: dict[str, str] = {}  # noqa: RUF012
    forces: dict[str, str] = {}  # noqa: RUF012
    outputs: dict[str, str] = {}  # noqa: RUF012
    sensors: dict[str, str] = {}  # noqa: RUF012
    rest: dict[str, str] = {}  # noqa: RUF012
    parameters: dict[str, Any] = {}  # noqa: RUF012
    start: dict[str, pydantic.FiniteFloat] = {}  # noqa: RUF012
    drawing: dict[str, tuple[str, ...]] = {}  # noqa: RUF012


class System:
    """Equations of motion in Hamiltonian, Lagrangian or plain-rates form. The keywords are those of a system file.

    Attributes:
        form: "hamiltonian", "lagrangian" or "rates".
        state: The names along a state's last axis: the coordinates, the momenta, then the keys of `rates`.
        added: The first-order states that follow a mechanical system's momenta.
        essential: How many leading states a start must give. Each later one has a value at rest.
        velocities: The coordinates' `_dot` names.
        measurable: What a run may hold measurements of.
        readings: The name of each sensor's reading, by its channel.
        functions: What its formulas may call, each with the least and most arguments.
        start: Named values that the commands simulate from when they are given none.
        drawing: The points of each part of the mechanism, as (x, y) formulas.
    """

    def __init__(self, /, **fields: Any) -> None:
        given = self._fields = _Fields.checked(fields, "The system")
        forms = [form for form in ("hamiltonian", "lagrangian") if getattr(given, form)]
        forms = forms or ["rates"] * bool(given.rates)
        if len(forms) != 1:
            raise FormulaError(
                "A system needs exactly one of hamiltonian, lagrangian and rates; "
                f"this has {' and '.join(forms) or 'none'}. "
                "In a TOML file, put hamiltonian or lagrangian above the first [table]."
            )
        self.form, self.name, self.description = forms[0], given.name, given.description
        self.coordinates, self.angles, self.inputs = given.coordinates, given.angles, given.inputs
        self.momenta = given.momenta or tuple(f"p_{name}" for name in self.coordinates if self.form == "lagrangian")
        self.velocities = tuple(f"{name}_dot" for name in self.coordinates)
        self.added = tuple(given.rates) if self.mechanical else ()
        self.state = (*self.coordinates, *self.momenta, *given.rates)
        accelerations = tuple(f"{name}_ddot" for name in self.coordinates)
        derived = (*self.velocities, *(f"{name}_dot" for name in given.rates), *accelerations)
        self.measurable = (*self.state, *derived, *given.outputs)
        self.readings = {channel: f"{channel}_reading" for channel in given.sensors}
        self._check_form()
        self._check_names(["t", *self.measurable, *self.readings.values(), *self.inputs, *given.parameters])
        self.parameters = {name: Parameter.of(name, value) for name, value in given.parameters.items()}
        for name, parameter in self.parameters.items():
            if parameter.per is not None:
                raise FormulaError(f"Parameter {name!r}: 'per' is for tables. Use per_run = true in a system.")

        common = ["t", *self.inputs, *self.parameters]
        self.functions = {**FUNCTIONS, "delay": (2, 2)}
        moving = self.velocities if self.form == "lagrangian" else self.momenta
        self.generator = None  # The Hamiltonian or the Lagrangian.
        if self.mechanical:
            names = [*self.coordinates, *moving, *common]
            self.generator = self.parse(getattr(given, self.form), names, f"the {self.form}")
        self.energy = self.parse(given.energy, [*self.state, *common], "the energy") if given.energy else None
        motion = [*self.state, *self.velocities, *common]
        self.forces = self._parse_all(given.forces, motion, "the force on")
        self.outputs = self._parse_all(given.outputs, [*self.state, *derived, *common], "the output")
        self.rates = self._parse_all(given.rates, self._with_outputs([*motion, *accelerations]), "the rate of")
        self.sensors = self._parse_all(given.sensors, [*self.measurable, *common], "the sensor")
        self.rest = self._parse_all(given.rest, [*self.measurable, *common], "the rest value of")
        unset = set(self.rest)
        for name, expression in self.rest.items():
            if early := sorted(names_in(expression) & unset):
                raise FormulaError(
                    f"The rest value of {name} uses {early[0]}, which has no value yet. "
                    "An entry of [rest] may use only those above it."
                )
            unset.remove(name)
        resting = {*self.rest, *self.added}
        self.essential = max((i + 1 for i, name in enumerate(self.state) if name not in resting), default=0)
        self.start = dict(given.start)
        for name in self.start:
            check_choice("start variable", name, [*self.state, *self.velocities], FormulaError)
        self.drawing = parse_drawing(given.drawing, [*self.measurable, *common])
        # What compiled code depends on: everything but the labels and the parameters' values.
        labels = {"name", "description", "parameters", "start", "drawing"}
        labels |= {field for field in ("sensors", "rest") if not getattr(given, field)}
        self.signature = json.dumps({**given.model_dump(exclude=labels), "": common})

    @property
    def mechanical(self) -> bool:
        """Whether the state begins with coordinates and momenta."""
        return self.form != "rates"

    def parse(self, text: str, names: Iterable[str] | None = None, where: str = "the formula") -> sympy.Expr:
        """`parse_formula`, with this system's functions."""
        return parse_formula(text, None if names is None else dict.fromkeys(names), where, self.functions)

    def _parse_all(self, texts: Mapping[str, str], names: Iterable[str], what: str) -> dict[str, sympy.Expr]:
        known = dict.fromkeys(names)
        return {name: parse_formula(text, known, f"{what} {name}", self.functions) for name, text in texts.items()}

    def _with_outputs(self, names: list[str]) -> list[str]:
        known = set(names)
        return [*names, *(name for name, output in self.outputs.items() if names_in(output) <= known)]

    def _check_form(self) -> None:
        given = self._fields
        for field in ("energy",) if self.mechanical else ("coordinates", "momenta", "forces"):
            if getattr(given, field):
                raise FormulaError(f"{field!r} has no meaning in a system given by its {self.form}. Remove it.")
        if self.mechanical and not 0 < len(self.coordinates) == len(self.momenta):
            raise FormulaError(
                f"The system has {len(self.coordinates)} coordinates and {len(self.momenta)} momenta. "
                'Name one momentum for each coordinate, as in coordinates = ["q"] and momenta = ["p"].'
            )
        for name in self.angles:
            check_choice("angle", name, [*self.coordinates, *given.rates], FormulaError)
        for name in given.rest:
            check_choice("first-order state under [rest]", name, given.rates, FormulaError)
        for name in given.sensors:
            check_choice("state, velocity or output under [sensors]", name, self.measurable, FormulaError)
        for name in given.forces:
            if name not in self.coordinates:
                raise FormulaError(f"The force on {name!r} names no coordinate. {suggestion(name, self.coordinates)}")
        tables = given.rates, given.forces, given.outputs, given.sensors, given.rest
        texts = [text for table in tables for text in table.values()]
        texts += [point for points in given.drawing.values() for point in points]
        if sum(map(len, texts)) > MAX_TEXT:
            raise FormulaError(f"The system's formulas are over the limit of {MAX_TEXT:,} characters. Shorten them.")

    @staticmethod
    def _check_names(names: list[str]) -> None:
        if len(names) > MAX_NAMES:
            raise FormulaError(f"The system has {len(names):,} names; the limit is {MAX_NAMES:,}. Make it smaller.")
        for name, count in Counter(names).items():
            if not is_name(name):
                raise FormulaError(f"{name!r} cannot be a name. Use letters, digits and underscores, a letter first.")
            if count > 1:
                raise FormulaError(
                    f"The name {name!r} has two meanings in the system. Rename one; t and the _dot names are taken."
                )

    def to_dict(self) -> dict[str, Any]:
        """The fields, such that `System(**fields)` is this system."""
        fields = self._fields.model_dump(mode="json", exclude={"parameters"}, exclude_defaults=True)
        parameters = {name: parameter.to_dict() for name, parameter in self.parameters.items()}
        return {**fields, "parameters": parameters}

    def to_toml(self) -> str:
        """The text of a system file."""
        fields = self.to_dict()
        lines = [
            tomli_w.dumps({name: 0})[:-2] + "{ " + ", ".join(tomli_w.dumps(entry).splitlines()) + " }\n"
            for name, entry in fields.pop("parameters").items()
        ]
        return tomli_w.dumps(fields) + "\n[parameters]\n" + "".join(lines)

    def replace(self, **fields: Any) -> "System":
        """A system with some of its fields replaced whole."""
        return System(**{**self.to_dict(), **fields})

    def with_values(self, values: Mapping[str, float]) -> "System":
        """The same system with other values for some parameters."""
        for name in values:
            check_choice("parameter", name, self.parameters)
        changed = {name: replace(self.parameters[name], value=float(value)) for name, value in values.items()}
        return self.replace(parameters={**self.parameters, **changed})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, System) and (self.signature, self.to_dict()) == (other.signature, other.to_dict())

    def __hash__(self) -> int:
        return hash(self.signature)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling a SymPy tree would simplify it, so the text is what travels.
        return _rebuild, (self.to_dict(),)

    def __repr__(self) -> str:
        return f"System({self.name!r}, state={self.state}, inputs={self.inputs}, parameters={tuple(self.parameters)})"


def _rebuild(fields: dict[str, Any]) -> System:
    return System(**fields)
