"""The residual structures: which networks each has, what they see, and the module that holds their weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import MAX_LENGTH, names_in, parse_formula
from krl_dynamics.dynamics.terms import Terms, bounded_names
from krl_dynamics.physics.system import System
from krl_dynamics.residual.network import Network

# Each structure's networks, from the most constrained structure to the least.
STRUCTURES = {
    "none": (),
    "timing": (),  # No network, but one number: the time by which the velocities lag the coordinates.
    "terms": (),  # No network, but a coefficient for each of a few formulas.
    "conservative": ("potential",),
    "hamiltonian": ("hamiltonian",),
    "dissipative": ("potential", "damping"),
    "force": ("force",),
    "free": ("rates",),
}


@dataclass(frozen=True)
class Part:
    """One network of a residual, or what stands in its place."""

    name: str
    features: tuple[str, ...]  # Formulas for its inputs.
    outputs: int
    hidden: tuple[int, ...] | None  # None for the user's own module.
    terms: Terms = ()


def plan_parts(
    system: System, structure: str, hidden: tuple[int, ...], sees: Sequence[str] | None, custom: bool, terms: Terms = ()
) -> tuple[Part, ...]:
    """The networks of a structure. With `custom`, the last of them is the user's own module."""
    check_choice("residual", structure, STRUCTURES)
    if not system.mechanical and structure not in ("none", "terms", "free"):
        raise KRLError(f"A system given by its rates has no {structure!r} residual. Use 'free' or 'none'.")
    if terms and structure != "terms":
        raise KRLError(f"terms= belongs to residual='terms'; got residual={structure!r}.")
    if sees is not None and not (isinstance(sees, list | tuple) and all(isinstance(text, str) for text in sees)):
        example = sees if isinstance(sees, str) else system.state[0]
        raise KRLError(f"sees must be a list of names or formulas, such as [{example[:60]!r}].")
    if sees is not None and sum(len(text) + 1 for text in sees) > MAX_LENGTH:
        raise KRLError(f"The formulas in sees are over the limit of {MAX_LENGTH:,} characters. Use fewer.")
    n = len(system.coordinates)
    motion = (*system.coordinates, *system.velocities) if system.mechanical else system.state
    anything = ("t", *system.state, *system.velocities, *system.inputs)
    # For each network: what it sees by default, what it may see without breaking its guarantee, and its outputs.
    kinds = {
        "potential": (system.coordinates, system.coordinates, 1),
        "hamiltonian": (system.state, system.state, 1),
        "damping": (motion, anything, n * n),
        "force": ((*motion, *system.inputs), anything, n),
        "rates": ((*motion, *system.inputs), anything, len(system.state)),
    }
    parts = [Part("lag", (), 0, ())] if structure == "timing" else []
    parts += [Part("terms", (), len(terms), (), terms)] if terms else []
    for name in STRUCTURES[structure]:
        usual, allowed, outputs = kinds[name]
        last = name == STRUCTURES[structure][-1]
        own = custom and last
        if sees is None:
            chosen = [*system.state, *system.inputs] if own and allowed is anything else list(usual)
        else:
            known, visible = dict.fromkeys(allowed if last else anything), set(allowed)
            chosen = [text.strip() for text in sees if names_in(parse_formula(text, known, "sees")) <= visible]
        if last and not chosen:
            raise KRLError(f"sees leaves the residual nothing to see. Name some of: {', '.join(allowed)}.")
        features = [f for text in chosen for f in (_periodic(text) if text in system.angles and not own else [text])]
        if features:
            parts.append(Part(name, tuple(features), outputs, None if own else hidden))
    return tuple(parts)


def _periodic(angle: str) -> list[str]:
    return [f"cos({angle})", f"sin({angle})"]


class Residual(nn.Module):
    """All learned weights of a model: a network for each part, and the gain of the damping if there is any."""

    def __init__(self, parts: Sequence[Part], system: System, seed: int, own: nn.Module | None) -> None:
        super().__init__()
        for i, part in enumerate(parts):
            if part.name == "lag":
                self.lag = nn.Parameter(torch.zeros(1, dtype=torch.float64))
                continue
            if part.terms:
                self.coefficients = nn.Parameter(torch.zeros(part.outputs, dtype=torch.float64))
                for name, limit in (("low", -1e300), ("high", 1e300)):
                    self.register_buffer(name, torch.full((len(bounded_names(system)),), limit, dtype=torch.float64))
                continue
            network = (
                own if part.hidden is None else Network(len(part.features), part.outputs, part.hidden, 2 * seed + i)
            )
            self.add_module(part.name, network)
            if part.name == "damping":
                self.gain = nn.Parameter(torch.zeros(1, dtype=torch.float64))
                self.register_buffer("damping_scale", torch.ones(len(system.coordinates), dtype=torch.float64))
