"""A system: the user's formulas and parameters, checked."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
import tomli_w

from krl_dynamics.base.display import renderer
from krl_dynamics.base.errors import FormulaError, check_choice, suggestion
from krl_dynamics.base.formula import FUNCTIONS, SUBSCRIPT, is_name, names_in, parse_formula
from krl_dynamics.base.parameter import Parameter
from krl_dynamics.base.symbolic import as_text
from krl_dynamics.physics.drawing import parse_drawing
from krl_dynamics.physics.events import MAX_EVENTS, parse_event
from krl_dynamics.physics.fields import MAX_NAMES, MAX_TEXT, Fields
from krl_dynamics.physics.functions import head_of, parse_functions
from krl_dynamics.physics.indices import Indices, written_out
from krl_dynamics.physics.links import parse_links, place_names

_DEEPEST = 20


class System:
    """Equations of motion in Hamiltonian, Lagrangian or plain-rates form. The keywords are those of a system file.

    An entry with indices, such as "q[i]", is written out at once, so every attribute has plain names: q1, q2 and so on.

    Attributes:
        form: "hamiltonian", "lagrangian" or "rates".
        state: The names along a state's last axis: the coordinates, the momenta, then the keys of `rates`.
        added: The first-order states that follow a mechanical system's momenta.
        essential: How many leading states a start must give. Each later one has a value at rest.
        velocities: The coordinates' `_dot` names.
        measurable: What a run may hold measurements of.
        readings: The name of each sensor's reading, by its channel.
        functions: The entries of `[functions]` by name.
        learned: The names of those that have a residual.
        parts: The names of those that have no arguments, then the `places`.
        links: Rigid bodies, whose Lagrangian is added to the given one.
        places: The names of where the links' points are.
        names: Every variable, parameter and named part.
        generator: The Hamiltonian or the Lagrangian.
        start: Named values that the commands simulate from when they are given none.
        drawing: The points of each part of the mechanism, as (x, y) formulas.
    """

    def __init__(self, /, **fields: Any) -> None:
        fields = as_text(_without_arrays(fields))
        if fields.get("links"):
            fields = {"lagrangian": "0", **fields}
        given = self._fields = Fields.checked(written_out(fields) if fields.get("indices") else fields, "The system")
        forms = [form for form in ("hamiltonian", "lagrangian") if getattr(given, form)]
        forms = forms or ["rates"] * bool(given.rates)
        if len(forms) != 1:
            raise FormulaError(
                "A system needs exactly one of hamiltonian, lagrangian and rates; "
                f"this has {' and '.join(forms) or 'none'}. "
                "In a TOML file, put hamiltonian or lagrangian above the first [table]."
            )
        self.form, self.name, self.description = forms[0], given.name, given.description
        self._name_variables()
        self._check_form()
        self.parameters = {name: Parameter.of(name, value) for name, value in given.parameters.items()}
        for name, parameter in self.parameters.items():
            if parameter.per is not None:
                raise FormulaError(f"Parameter {name!r}: 'per' is for tables. Use per_run = true in a system.")
        self._parse_formulas()
        self._check_rest()
        resting = {*self.rest, *self.added}
        self.essential = max((i + 1 for i, name in enumerate(self.state) if name not in resting), default=0)
        self.start = dict(given.start)
        settable = dict.fromkeys([*self.state, *self.velocities])
        for name in self.start:
            check_choice("start variable", name, settable, FormulaError)
        # What compiled code depends on: everything but the labels and the parameters' values.
        labels = {"name", "description", "parameters", "start", "drawing"}
        stated = given.model_dump(mode="json", exclude=labels, exclude_defaults=True)
        self.signature = json.dumps({**stated, "": list(self.parameters)})

    @property
    def mechanical(self) -> bool:
        """Whether the state begins with coordinates and momenta."""
        return self.form != "rates"

    def parse(self, text: str, names: Iterable[str] | None = None, where: str = "the formula") -> sympy.Expr:
        """`parse_formula`, with this system's functions, indices and named parts, and by default all its names."""
        return parse_formula(text, self._known(self.names if names is None else names), where, self._arities)

    def _known(self, names: Iterable[str]) -> dict[str, None]:
        return dict.fromkeys([*names, *self.parts, *self._fields.indices])

    def _name_variables(self) -> None:
        given = self._fields
        self.coordinates, self.angles, self.inputs = given.coordinates, given.angles, given.inputs
        self.momenta = given.momenta or tuple(f"p_{name}" for name in self.coordinates if self.form == "lagrangian")
        self.velocities = tuple(f"{name}_dot" for name in self.coordinates)
        self.accelerations = tuple(f"{name}_ddot" for name in self.coordinates)
        self.added = tuple(given.rates) if self.mechanical else ()
        self.state = (*self.coordinates, *self.momenta, *given.rates)
        derived = (*self.velocities, *(f"{name}_dot" for name in given.rates), *self.accelerations)
        self.measurable = (*self.state, *derived, *given.outputs)
        self.readings = {channel: f"{channel}_reading" for channel in given.sensors}
        self.indices = Indices(given.indices)
        heads = [head_of(key) for key in given.functions]
        self.places = tuple(place_names(given.links))
        self.parts = (*(name for name, arguments in heads if not arguments), *self.places)
        names = ["t", *self.measurable, *self.readings.values(), *self.inputs, *given.parameters]
        _check_names([*names, *self.places, *given.indices, *(name for name, _ in heads)])
        self.names = dict.fromkeys([*names, *self.parts]).keys()

    def _check_form(self) -> None:
        given = self._fields
        for field in ("energy",) if self.mechanical else ("coordinates", "momenta", "forces"):
            if getattr(given, field):
                raise FormulaError(f"{field!r} has no meaning in a system given by its {self.form}. Remove it.")
        if "gravity" in given.model_fields_set and not given.links:
            raise FormulaError("'gravity' acts on [[links]] alone. Remove it, and write the weight into the formulas.")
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
        if len(given.events) > MAX_EVENTS:
            raise FormulaError(f"The system has {len(given.events):,} events; the limit is {MAX_EVENTS}. Use fewer.")
        unlimited = {"name", "description", "hamiltonian", "lagrangian", "energy", "parameters", "start"}
        if _characters(given.model_dump(exclude=unlimited)) > MAX_TEXT:
            raise FormulaError(f"The system's formulas are over the limit of {MAX_TEXT:,} characters. Shorten them.")

    def _parse_formulas(self) -> None:
        given, common = self._fields, ["t", *self.inputs, *self.parameters]
        motion, everything = [*self.state, *self.velocities, *common], [*self.measurable, *common]
        plain = [name for name in everything if name not in given.outputs]
        built_in = {**FUNCTIONS, "delay": (2, 2), **({"sum": (2, 5), SUBSCRIPT: (1, 1)} if given.indices else {})}
        self.functions, self._arities = parse_functions(
            given.functions, [*plain, *self.places, *given.indices], built_in
        )
        self.learned = tuple(name for name, function in self.functions.items() if function.learn)
        constants = dict.fromkeys(self.parameters)
        self.links = parse_links(given.links, self.coordinates, lambda text, at: parse_formula(text, constants, at))
        self.gravity, self.generator = given.gravity, None
        if self.mechanical:
            names = [*self.coordinates, *(self.velocities if self.form == "lagrangian" else self.momenta), *common]
            self.generator = self.parse(getattr(given, self.form), names, f"the {self.form}")
        self.energy = self.parse(given.energy, [*self.state, *common], "the energy") if given.energy else None
        self.forces = self._parse_all(given.forces, motion, "the force on")
        self.outputs = self._parse_all(given.outputs, plain, "the output")
        self.rates = self._parse_all(given.rates, [*motion, *self.accelerations, *self.outputs], "the rate of")
        self.sensors = self._parse_all(given.sensors, everything, "the sensor")
        self.rest = self._parse_all(given.rest, everything, "the rest value of")
        known, settable = self._known([*everything, *self.readings.values()]), [*self.state, *self.velocities]

        def parse(text: str, where: str) -> sympy.Expr:
            return parse_formula(text, known, where, self._arities)

        self.events = tuple(parse_event(i, event, settable, parse) for i, event in enumerate(given.events, 1))
        self.drawing = parse_drawing(given.drawing, parse)

    def _parse_all(self, texts: Mapping[str, str], names: Iterable[str], what: str) -> dict[str, sympy.Expr]:
        known = self._known(names)
        return {name: parse_formula(text, known, f"{what} {name}", self._arities) for name, text in texts.items()}

    def _check_rest(self) -> None:
        unset = set(self.rest)
        for name, expression in self.rest.items():
            if early := sorted(names_in(expression) & unset):
                raise FormulaError(
                    f"The rest value of {name} uses {early[0]}, which has no value yet. "
                    "An entry of [rest] may use only those above it."
                )
            unset.remove(name)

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

    def __deepcopy__(self, memo: dict) -> "System":
        return self  # It never changes.

    def __repr__(self) -> str:
        return f"System({self.name!r}, state={self.state}, inputs={self.inputs}, parameters={tuple(self.parameters)})"

    def _repr_latex_(self) -> str:
        return renderer("equations.system_latex")(self)


def _check_names(names: list[str]) -> None:
    if len(names) > MAX_NAMES:
        raise FormulaError(f"The system has {len(names):,} names; the limit is {MAX_NAMES:,}. Make it smaller.")
    for name, count in Counter(names).items():
        if not is_name(name):
            remedy = (
                "Declare its index under [indices]."
                if "[" in name
                else "Use letters, digits and underscores, a letter first."
            )
            raise FormulaError(f"{name[:60]!r} cannot be a name. {remedy}")
        if count > 1:
            raise FormulaError(
                f"The name {name!r} has two meanings in the system. Rename one; t and the _dot names are taken."
            )


def _without_arrays(value: Any, depth: int = 0) -> Any:
    """The value with NumPy's arrays and numbers as lists and numbers, so that it can be saved."""
    if depth > _DEEPEST:
        raise FormulaError(f"The system has lists or tables nested over {_DEEPEST} deep. Check its brackets.")
    if isinstance(value, Mapping):
        return {key: _without_arrays(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(item, depth + 1) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") and hasattr(value, "dtype") else value


def _characters(value: Any) -> int:
    """Of all the text among some fields' values. A number counts as one."""
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_characters, value.values() if isinstance(value, Mapping) else value))
    return len(value) if isinstance(value, str) else 1


def _rebuild(fields: dict[str, Any]) -> System:
    return System(**fields)
