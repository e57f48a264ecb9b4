"""The models that a fit compares, and their starting points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.attribution import typical_samples
from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.relevance import WeightPrior
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import FIRST_GAIN
from krl_dynamics.physics.system import System

SHARE = 0.25  # The size that a residual is expected to have, as a share of the formula's rates.
MOST_DAMPED = 5  # Coordinates. A learned damping has an output for each pair, and the work grows as their square.


@dataclass(frozen=True)
class Candidate:
    """A residual structure, and what it sees."""

    structure: str
    sees: tuple[str, ...] | None = None
    hold: str | None = None  # In the place of the one that suited the formula.

    def __str__(self) -> str:
        return self.structure if self.sees is None else f"{self.structure}({', '.join(self.sees)})"


NONE, TERMS = Candidate("none"), Candidate("terms")


def candidates_for(
    system: System, record: Record, residual: str, sees: Sequence[str] | None, terms: bool = True
) -> list[Candidate]:
    """The residuals to try, the most constrained first. Without `terms`, "auto" tries only networks.

    What a residual sees is a constraint too. Under feedback an input is tied to the state, and on one route a position
    is tied to the speed, so a network that sees everything can learn a cause that is not there.
    """
    if residual == "none":
        return []
    varied = tuple(name for name, u in zip(system.inputs, record.inputs[:, 0].T, strict=True) if np.ptp(u) > 0)
    motion = (*system.coordinates, *system.velocities) if system.mechanical else system.state
    views = [motion, motion + varied][: 1 + bool(varied)] if sees is None else [tuple(sees)]
    if not set(system.coordinates or system.state) <= set(record.channels):
        views = views[-1:]  # Kept from the input, a network would bend an unmeasured state to stand in for it.
    plain = None if sees is None else tuple(sees)
    if residual in ("force", "free"):
        return [Candidate(residual, view) for view in views]
    if residual != "auto":
        return [Candidate(residual, plain)]
    result = [TERMS] * (terms and sees is None)
    if not system.mechanical:
        return result + [Candidate("free", view) for view in views]
    result += [Candidate("conservative", plain)] if plain is None or set(plain) & set(system.coordinates) else []
    friction = [system.velocities] if sees is None else []
    if len(system.coordinates) <= MOST_DAMPED:
        # Seeing no coordinate, the first two have no potential: they are friction alone. The very first is the same
        # both ways, which a free swing can hardly tell from a lopsided one.
        speeds = [tuple(f"abs({name})" for name in view) for view in friction]
        result += [Candidate("dissipative", view) for view in [*speeds, *friction, plain]]
    else:
        result += [Candidate("force", view) for view in friction]
    result += [Candidate("force", view) for view in views]
    # With positions alone, a correction to the kinematics is a force in other coordinates.
    if {*system.momenta, *system.velocities} & set(record.channels):
        result = [Candidate("timing")] * (sees is None) + [*result, Candidate("free", views[-1])]
    return result


def with_residual(physics: Trial, model: Model, share: float = SHARE) -> Trial:
    """A trial of an untrained model, with its networks scaled to the motion that `physics` has fitted."""
    samples = typical_samples(physics, 2000)
    x = physics.states_at(samples, physics.points[samples])
    system, n = model.system, len(model.system.coordinates)
    # The fitted states' own rates, which are right in size even where the formula gives none.
    gaps = physics.record.gaps[samples]
    following = np.minimum(samples + 1, len(physics.points) - 1)
    moves = (physics.states_at(following, physics.points[following]) - x)[gaps > 0] / gaps[gaps > 0, None]
    rates = _size(moves)
    velocity = rates[:n]
    trial = Trial.of(model, physics.record, physics.dt).but(
        points=physics.points, sigma=physics.sigma, floor=physics.floor, theta=physics.theta
    )
    reach = np.where([name in system.angles for name in system.coordinates], np.minimum(x.std(0)[:n], 1), x.std(0)[:n])
    energy = share * float(np.mean(rates[n:] * reach)) if n else 0.0
    scales = {
        "potential": energy,
        "hamiltonian": energy,
        "damping": 1.0,
        "force": share * rates[n:],
        "rates": share * rates,
    }
    for name, features in model.equations.features.items():
        getattr(model.residual, name).scale_to(trial.evaluate(features, samples, x), scales[name])
    if model.structure == "dissipative":
        model.residual.get_buffer("damping_scale").copy_(torch.as_tensor(np.sqrt(share * rates[n:] / velocity)))
        model.residual.get_parameter("gain").data.fill_(FIRST_GAIN)
    if model.structure == "timing":  # From zero, a fit would rather match one channel exactly and give up the other.
        model.residual.get_parameter("lag").data.fill_(np.median(gaps[gaps > 0]) / 2)
    weights = {name: array.copy() for name, array in model.weights().items()}
    return trial.but(weights=weights, prior=WeightPrior.around(weights))


def network_alone(physics: Trial, hidden: Sequence[int], seed: int) -> Trial | None:
    """A trial with no physics: it knows which variables are angles, and that a velocity is a coordinate's rate."""
    system, record = physics.model.system, physics.record
    if any(name in system.momenta for name in record.channels) and system.form == "lagrangian":
        return None
    used = {name: text for name, text in system.to_dict().get("outputs", {}).items() if name in record.channels}
    values = physics.to_model().values
    fields = {
        "name": "network alone",
        "angles": system.angles,
        "inputs": system.inputs,
        "outputs": used,
        "parameters": {name: {"value": value, "fixed": True} for name, value in values.items()},
    }
    if system.mechanical:
        kinetic = " + ".join(f"{p}**2/2" for p in system.momenta)
        blank = System(**fields, coordinates=system.coordinates, momenta=system.momenta, hamiltonian=kinetic)
    else:
        blank = System(**fields, rates=dict.fromkeys(system.state, "0"))
    bare = Trial.of(Model(blank), record, physics.dt).but(points=physics.points)
    return with_residual(bare, Model(blank, "force" if system.mechanical else "free", hidden, seed), 1.0)


def _size(values: np.ndarray) -> np.ndarray:
    size = np.nanquantile(np.abs(values), 0.8, axis=0)  # Not a mean, since the states jump between windows.
    size = np.where(size > 0, size, np.nanmean(np.abs(values), axis=0))
    return np.where(size > 0, size, 1.0)
