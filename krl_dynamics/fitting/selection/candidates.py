"""The models that a fit compares, and how a network is started."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from krl_dynamics.base.terms import Term
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals.energy import Potential
from krl_dynamics.dynamics.residuals.network import motion_names
from krl_dynamics.dynamics.residuals.part import Motion, Part
from krl_dynamics.fitting.selection.memory import Memory, acting_inputs
from krl_dynamics.fitting.shooting.initial_states import is_hidden
from krl_dynamics.fitting.shooting.iterate import Iterate, groups_of
from krl_dynamics.fitting.shooting.relevance import WeightPrior
from krl_dynamics.fitting.terms.survey import on_sensor
from krl_dynamics.physics.system import System

SHARE = 0.25  # The size that a residual is expected to have, as a share of the formula's rates.
MOST_DAMPED = 3  # Coordinates. A learned damping has an output for each pair, so the work grows fast.
Network = tuple[str, tuple[str, ...] | None]  # A structure, and what it sees.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted model, and what it has beyond the formula."""

    iterate: Iterate
    memories: tuple[Memory, ...] = ()
    terms: tuple[Term, ...] = ()

    @property
    def kinds(self) -> list[str]:
        """Of its memories, in the order in which they were added."""
        return [*dict.fromkeys(memory.kind for memory in self.memories)]

    def __str__(self) -> str:
        model, hold = self.iterate.model, self.iterate.record.hold
        parts = self.kinds + ["sensor terms"] * any(map(on_sensor, self.terms)) + ["terms"] * bool(model.terms)
        if model.structure not in ("none", "terms"):
            parts.append(model.structure + (f"({', '.join(model.sees)})" if model.sees else ""))
        return " + ".join(parts or ["none"]) + f", {hold} hold" * (hold != "zero")


def networks_for(base: Candidate, residual: str, sees: Sequence[str] | None) -> list[Network]:
    """The networks to try, the most constrained first.

    What a network sees is a constraint too. Under feedback an input is tied to the state, and on one route a position
    is tied to the speed, so a network that sees everything can learn a cause that is not there.
    """
    iterate, inputs = base.iterate, acting_inputs(base.iterate, base.memories)
    system, plain = iterate.model.system, None if sees is None else tuple(sees)
    motion = motion_names(system)
    views = [plain] if plain is not None else [motion, tuple(dict.fromkeys([*motion, *inputs.values()]))]
    # Kept from the input, a network would bend an unmeasured state to stand in for it.
    views = list(dict.fromkeys(views))[-1 if is_hidden(iterate) else 0 :]
    if residual in ("force", "free"):
        return [(residual, view) for view in views]
    if residual != "auto":
        return [(residual, plain)]
    if not system.mechanical:
        return [("free", view) for view in views]
    result: list[Network] = [("conservative", plain)] if plain is None or set(plain) & set(system.coordinates) else []
    coupled = len(system.coordinates) <= MOST_DAMPED
    result += [("friction", None)] * (plain is None)
    result += [("mass", plain)] * (1 < len(system.coordinates) <= MOST_DAMPED and plain is None)
    result += [("dissipative", plain)] * coupled + [("force", view) for view in views]
    # With positions alone, a correction to the kinematics is a force in other coordinates.
    return result + [("free", views[-1])] * measures_velocity(iterate)


def measures_velocity(iterate: Iterate) -> bool:
    system = iterate.model.system
    return bool({*system.momenta, *system.velocities} & set(iterate.record.channels))


def scaled(base: Iterate, model: Model, parts: Sequence[Part] | None = None, share: float = SHARE) -> Iterate:
    """An iterate of a new model along another's motion, with its parts, or some of them, scaled to that motion."""
    iterate, record, system = base.moved_to(model), base.record, model.system
    samples, n = base.typical_samples(2000), len(system.coordinates)
    x = iterate.states_at(samples)
    # The fitted states' own rates, which are right in size even where the formula gives none.
    moving = record.gaps[samples] > 0
    rates = _size((iterate.states_at(samples[moving] + 1) - x[moving]) / record.gaps[samples[moving], None])
    reach = np.where([name in system.angles for name in system.coordinates], np.minimum(x.std(0)[:n], 1), x.std(0)[:n])
    energy = share * float(np.mean(rates[n : 2 * n] * reach)) if n else 0.0
    motion = Motion(
        lambda nodes: iterate.evaluate(nodes, samples, x), share * rates, energy, rates[:n], record.interval
    )
    for part in model.blueprint.parts if parts is None else parts:
        part.scale(model.residual, model.equations, motion)
    weights = {name: array.copy() for name, array in model.weights().items()}
    weights |= {name: base.weights[name] for name in {"coefficients"} & weights.keys() & base.weights.keys()}
    return iterate.but(weights=weights, prior=WeightPrior.of(groups_of(model), weights))


def faded(iterate: Iterate) -> Iterate:
    """The iterate with a gate on each network, set round its fitted motion. A fit needs none, since it stays there."""
    old = iterate.model
    if old.fading or not old.features:
        return iterate
    model = Model(old.system, old.structure, old.hidden, sees=old.sees, terms=old.terms, fading=True)
    return iterate.but(model=model, weights=scaled(iterate, model).weights | iterate.weights)


def levelled(iterate: Iterate) -> Iterate:
    """The iterate with its learned energy at zero, on average, at the edge of the data.

    The level does nothing within the data, but the gate would turn it into a force where it closes.
    """
    equations, samples = iterate.model.equations, iterate.typical_samples()
    for part in (part for part in iterate.model.blueprint.parts if isinstance(part, Potential)):
        (value,), _ = part.trace(equations)
        table = iterate.evaluate([value, *equations.features[part.name]], samples, iterate.states_at(samples))
        distance = np.sum(((table - table.mean(axis=0)) / (table.std(axis=0) + 1e-300))[:, 1:] ** 2, axis=1)
        level, name = table[distance >= np.quantile(distance, 0.9), 0].mean(), part.groups()[-1].name
        bias = {name: iterate.weights[name] - level / iterate.weights[f"{part.name}.output_scale"]}
        iterate = iterate.but(
            weights=iterate.weights | bias, prior=replace(iterate.prior, centre=iterate.prior.centre | bias)
        )
    return iterate


def network_alone(physics: Iterate, hidden: Sequence[int], seed: int) -> Iterate | None:
    """A model with no physics: it knows which variables are angles, and that a velocity is a coordinate's rate."""
    system, record = physics.model.system, physics.record
    if any(name in system.momenta for name in record.channels) and system.form != "hamiltonian":
        return None
    given = system.to_dict()
    fields: dict[str, Any] = {
        "name": "network alone",
        "angles": system.angles,
        "inputs": system.inputs,
        "outputs": {name: text for name, text in given.get("outputs", {}).items() if name in record.channels},
        "parameters": {name: {"value": value, "fixed": True} for name, value in physics.to_model().values.items()},
        **{key: given[key] for key in ("functions", "indices") if key in given and not system.learned},
        "rates": dict.fromkeys(system.rates, "0"),
    }
    if system.mechanical:
        kinetic = " + ".join(f"{p}**2/2" for p in system.momenta)
        fields |= {"coordinates": system.coordinates, "momenta": system.momenta, "hamiltonian": kinetic}
    blank = System(**fields)
    bare = physics.moved_to(Model(blank, "none")).but(noise=None)
    return scaled(bare, Model(blank, "force" if system.mechanical else "free", hidden, seed), share=1.0)


def _size(values: np.ndarray) -> np.ndarray:
    values = np.abs(values[np.isfinite(values).all(axis=1)])
    size = np.quantile(values, 0.8, axis=0)  # Not a mean, since the states jump between windows.
    size = np.where(size > 0, size, values.mean(axis=0))
    return np.where(size > 0, size, 1.0)
