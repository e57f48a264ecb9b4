"""An FMU's modelDescription.xml."""

import math
import re
from collections.abc import Sequence
from xml.etree import ElementTree

from krl_dynamics import __version__
from krl_dynamics.base.graph import Node, ordered
from krl_dynamics.base.units import in_base_units
from krl_dynamics.dynamics.model import Model
from krl_dynamics.exporters.fmu.variables import Variable

_NOT_XML = re.compile("[^\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")  # Or not in one line of it.
_DEFAULT_STEPS = 1_000
# The standard's name for each of pint's.
_BASE_UNITS = {"kilogram": "kg", "meter": "m", "second": "s", "ampere": "A", "kelvin": "K", "mole": "mol"}
_BASE_UNITS |= {"candela": "cd", "radian": "rad"}


def description_xml(
    model: Model, variables: Sequence[Variable], identifier: str, guid: str, dt: float, model_exchange: bool
) -> bytes:
    """The file. Users' text appears only in attributes, which ElementTree escapes."""
    system = model.system
    root = _element(
        None,
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=identifier,  # Tools paste this into build scripts.
        guid=guid,
        description=f"{system.name}, with the residual {model.structure!r}. {system.description}".strip(),
        generationTool=f"krl-dynamics {__version__}",
        variableNamingConvention="flat",
        numberOfEventIndicators=0,
    )
    common = {"canNotUseMemoryManagementFunctions": "true", "canGetAndSetFMUstate": "true"}
    kinds = {"ModelExchange": {"completedIntegratorStepNotNeeded": "true"}} if model_exchange else {}
    for kind, own in (kinds | {"CoSimulation": {"canHandleVariableCommunicationStepSize": "true"}}).items():
        interface = _element(root, kind, modelIdentifier=identifier, **common, **own)
        _element(_element(interface, "SourceFiles"), "File", name=f"{identifier}.c")
    if units := dict.fromkeys(_text(variable.unit) for variable in variables if variable.unit):
        definitions = _element(root, "UnitDefinitions")
        for name in units:
            unit = _element(definitions, "Unit", name=name)
            if (base := in_base_units(name)) and base[0].keys() <= _BASE_UNITS.keys():
                powers = {_BASE_UNITS[key]: power for key, power in base[0].items()}
                _element(unit, "BaseUnit", **powers, factor=base[1], offset=base[2])
    _element(_element(root, "LogCategories"), "Category", name="logStatusError")
    _element(root, "DefaultExperiment", startTime=0, stopTime=_DEFAULT_STEPS * dt, stepSize=dt)
    _add_variables(_element(root, "ModelVariables"), variables, len(system.state))
    _add_structure(_element(root, "ModelStructure"), variables, model)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True) + b"\n"


def _add_variables(parent: ElementTree.Element, variables: Sequence[Variable], states: int) -> None:
    for reference, variable in enumerate(variables):
        fields = {name: getattr(variable, name) for name in ("description", "causality", "variability", "initial")}
        scalar = _element(parent, "ScalarVariable", name=variable.name, valueReference=reference, **fields)
        bounds = {name: value for name, value in (("min", variable.min), ("max", variable.max)) if math.isfinite(value)}
        state = reference - states + 1 if states <= reference < 2 * states else None
        _element(scalar, "Real", start=variable.start, unit=variable.unit, derivative=state, **bounds)


def _add_structure(parent: ElementTree.Element, variables: Sequence[Variable], model: Model) -> None:
    """Which states and inputs each result depends on, so that a tool sees no algebraic loop where there is none."""
    equations, states = model.equations, len(model.system.state)
    known = [*range(states), *(2 * states + source for source in equations.sources)]
    needs: dict[Node, int] = {node: 1 << place for node, place in zip([*equations.x, *equations.u], known, strict=True)}
    for node in ordered([variable.node for variable in variables], known=needs):
        needs[node] = 0
        for argument in node.args:
            needs[node] |= needs[argument]
    outputs = [i for i, variable in enumerate(variables) if variable.causality == "output"]
    rates = list(range(states, 2 * states))
    for title, places in (("Outputs", outputs), ("Derivatives", rates)):
        listed = _element(parent, title)
        for i in places:
            used = [str(place + 1) for place in sorted(set(known)) if needs[variables[i].node] >> place & 1]
            _element(listed, "Unknown", index=i + 1).set("dependencies", " ".join(used))
    initial = _element(parent, "InitialUnknowns")
    for i in sorted([*outputs, *rates]):
        if variables[i].initial != "exact":
            _element(initial, "Unknown", index=i + 1)


def _element(parent: ElementTree.Element | None, tag: str, /, **attributes: object) -> ElementTree.Element:
    """A new element, without the attributes that are None or empty."""
    element = ElementTree.Element(
        tag, {key: _text(value) for key, value in attributes.items() if value not in (None, "")}
    )
    if parent is not None:
        parent.append(element)
    return element


def _text(value: object) -> str:
    return _NOT_XML.sub(" ", str(value))
