"""The residual structures: which parts each has, what those see, and the module that holds their weights."""

from collections.abc import Mapping, Sequence

from torch import nn

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import MAX_LENGTH, names_in
from krl_dynamics.base.graph import ordered, variable
from krl_dynamics.dynamics.residuals.damping import Damping
from krl_dynamics.dynamics.residuals.energy import Hamiltonian, Potential
from krl_dynamics.dynamics.residuals.force import Force, Rates
from krl_dynamics.dynamics.residuals.friction import Friction
from krl_dynamics.dynamics.residuals.function import LearnedFunction
from krl_dynamics.dynamics.residuals.mass import Mass
from krl_dynamics.dynamics.residuals.network import NetworkPart, anything
from krl_dynamics.dynamics.residuals.part import Part
from krl_dynamics.dynamics.residuals.terms import Terms
from krl_dynamics.dynamics.residuals.timing import Timing
from krl_dynamics.physics.expansion import Context, Expansion
from krl_dynamics.physics.system import System

# Each structure's networks by their names, from the most constrained structure to the least.
STRUCTURES: dict[str, dict[str, type[NetworkPart]]] = {
    "none": {},
    "timing": {},  # No network, but one number: the time by which the velocities lag the coordinates.
    "terms": {},  # No network, but a coefficient for each of a few formulas.
    "friction": {"friction": Friction},  # A network for each joint.
    "conservative": {"potential": Potential},
    "mass": {"potential": Potential, "mass": Mass},
    "hamiltonian": {"hamiltonian": Hamiltonian},
    "dissipative": {"potential": Potential, "damping": Damping},
    "passive": {"potential": Potential, "mass": Mass, "friction": Friction},
    "force": {"force": Force},
    "free": {"rates": Rates},
}
FUNCTIONS = "functions"  # The system's learned functions alone. Every structure with a network has them too.


def structures_of(system: System) -> list[str]:
    """The structures that a system can have."""
    general = ("none", "terms", "free")
    return [name for name in STRUCTURES if system.mechanical or name in general] + [FUNCTIONS] * bool(system.learned)


def plan_parts(
    system: System,
    structure: str,
    hidden: tuple[int, ...],
    sees: Sequence[str] | None,
    custom: bool,
    terms: Sequence[Mapping[str, str]] = (),
    fading: bool = False,
) -> tuple[Part, ...]:
    """The parts of a structure, after any terms. With `custom`, the last of them is the user's own module."""
    check_choice("residual", structure, [*STRUCTURES, FUNCTIONS])
    if structure == FUNCTIONS and not system.learned:
        raise KRLError("The system has no learned function. Give one under [functions] the field learn = true.")
    if structure not in structures_of(system):
        raise KRLError(f"A system given by its rates has no {structure!r} residual. Use 'free' or 'none', or 'terms'.")
    written = Terms.checked(system, terms)
    if terms and structure == "none":
        raise KRLError("terms= needs a residual, such as residual='terms'; got residual='none'.")
    if sees is not None and not (isinstance(sees, list | tuple) and all(isinstance(text, str) for text in sees)):
        example = sees if isinstance(sees, str) else system.state[0]
        raise KRLError(f"sees must be a list of names or formulas, such as [{example[:60]!r}].")
    if sees is not None and sum(len(text) + 1 for text in sees) > MAX_LENGTH:
        raise KRLError(f"The formulas in sees are over the limit of {MAX_LENGTH:,} characters. Use fewer.")
    parts: list[Part] = [written] if terms else []
    parts += [Timing("lag")] if structure == "timing" else []
    networks = STRUCTURES.get(structure, {})
    if custom and Friction in networks.values():
        raise KRLError(f"residual={structure!r} has a network for each joint. For your own, use 'dissipative'.")
    for name in system.learned if networks or structure == FUNCTIONS else ():
        parts.append(LearnedFunction(f"function_{name}", system.functions[name].arguments, 1, hidden, fading))
    for name, kind in networks.items():
        last, allowed = name == list(networks)[-1], kind.allowed(system)
        own = custom and last
        if sees is None:
            plain = own and allowed == anything(system)
            chosen = [*system.state, *system.inputs] if plain else list(kind.usual(system))
        else:
            known, visible = dict.fromkeys(allowed if last else anything(system)), set(allowed)
            chosen = [text.strip() for text in sees if _needs(system, text, known) <= visible]
        if last and not chosen:
            raise KRLError(f"sees leaves the residual nothing to see. Name some of: {', '.join(allowed)}.")
        features = [f for text in chosen for f in (_periodic(text) if text in system.angles and not own else [text])]
        if kind is Friction:
            for i, velocity in enumerate(system.velocities):
                parts.append(Friction(f"{name}{i}", tuple(features) if sees else (velocity,), 1, hidden, fading, i))
        elif features:
            parts.append(kind(name, tuple(features), kind.width(system), None if own else hidden, fading))
    return tuple(parts)


def _needs(system: System, text: str, known: Mapping[str, None]) -> set[str]:
    """The variables that a formula reads, also by way of functions and subscripts."""
    expression = system.parse(text, known, "sees")
    if not system.functions and not system.places and not system.indices.ranges:
        return names_in(expression)
    scope = {name: variable(name) for name in anything(system)}
    read = ordered([Expansion(Context(system, (), (), (), {}), scope)(expression, "sees")])
    needs = {node.value for node in read if node.op == "var"}
    if hidden := sorted(needs - known.keys()):
        raise KRLError(f"In sees, {text[:60]!r} needs {hidden[0]}, which this residual cannot see. Leave it out.")
    return needs


def _periodic(angle: str) -> list[str]:
    return [f"cos({angle})", f"sin({angle})"]


class Residual(nn.Module):
    """All learned weights of a model."""

    def __init__(self, parts: Sequence[Part], system: System, seed: int, own: nn.Module | None) -> None:
        super().__init__()
        for i, part in enumerate(parts):
            part.attach(self, system, 2 * seed + i, own)
