"""The residual structures: which parts each has, what those see, and the module that holds their weights."""

from collections.abc import Mapping, Sequence

from torch import nn

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import MAX_LENGTH, names_in
from krl_dynamics.dynamics.residuals.damping import Damping
from krl_dynamics.dynamics.residuals.energy import Hamiltonian, Potential
from krl_dynamics.dynamics.residuals.force import Force, Rates
from krl_dynamics.dynamics.residuals.network import NetworkPart, anything
from krl_dynamics.dynamics.residuals.part import Part
from krl_dynamics.dynamics.residuals.terms import Terms
from krl_dynamics.dynamics.residuals.timing import Timing
from krl_dynamics.physics.system import System

# Each structure's networks by their names, from the most constrained structure to the least.
STRUCTURES: dict[str, dict[str, type[NetworkPart]]] = {
    "none": {},
    "timing": {},  # No network, but one number: the time by which the velocities lag the coordinates.
    "terms": {},  # No network, but a coefficient for each of a few formulas.
    "conservative": {"potential": Potential},
    "hamiltonian": {"hamiltonian": Hamiltonian},
    "dissipative": {"potential": Potential, "damping": Damping},
    "force": {"force": Force},
    "free": {"rates": Rates},
}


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
    check_choice("residual", structure, STRUCTURES)
    if not system.mechanical and structure not in ("none", "terms", "free"):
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
    for name, kind in STRUCTURES[structure].items():
        last, allowed = name == list(STRUCTURES[structure])[-1], kind.allowed(system)
        own = custom and last
        if sees is None:
            plain = own and allowed == anything(system)
            chosen = [*system.state, *system.inputs] if plain else list(kind.usual(system))
        else:
            known, visible = dict.fromkeys(allowed if last else anything(system)), set(allowed)
            chosen = [text.strip() for text in sees if names_in(system.parse(text, known, "sees")) <= visible]
        if last and not chosen:
            raise KRLError(f"sees leaves the residual nothing to see. Name some of: {', '.join(allowed)}.")
        features = [f for text in chosen for f in (_periodic(text) if text in system.angles and not own else [text])]
        if features:
            parts.append(kind(name, tuple(features), kind.width(system), None if own else hidden, fading))
    return tuple(parts)


def _periodic(angle: str) -> list[str]:
    return [f"cos({angle})", f"sin({angle})"]


class Residual(nn.Module):
    """All learned weights of a model."""

    def __init__(self, parts: Sequence[Part], system: System, seed: int, own: nn.Module | None) -> None:
        super().__init__()
        for i, part in enumerate(parts):
            part.attach(self, system, 2 * seed + i, own)
