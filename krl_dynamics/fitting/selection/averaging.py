"""Model averaging: of a network's starts, and of a network with the model that it does not clearly beat."""

from collections.abc import Sequence

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.selection.consensus import consensus
from krl_dynamics.fitting.shooting.estimator import ROUND, Estimator
from krl_dynamics.fitting.shooting.initial_states import is_hidden
from krl_dynamics.fitting.shooting.iterate import Iterate, groups_of
from krl_dynamics.fitting.shooting.orthogonality import networks_of, shrunk
from krl_dynamics.fitting.shooting.relevance import WeightPrior

ASTRAY = 1.5  # A start with this many times the usual error has ended in a false minimum.
TIGHT = 0.1  # How far a polish may move the weights of a mean, which are standardised.
STILL = 1e-4  # Likewise for a share of a network, which a fit would otherwise restore.


def merged(members: Sequence[Iterate], estimator: Estimator, average: bool) -> Iterate:
    """One model from several starts: their mean if that fits about as well as they do, or else the best."""
    longest = max(member.length for member in members)
    members = sorted((member for member in members if member.length > longest / 2), key=lambda own: own.misfit)
    limit = ASTRAY * members[len(members) // 2].misfit
    sound = [member for member in members if member.misfit <= limit]
    best = members[0]
    try:
        if len(sound) > 1 and is_hidden(best) and best.record.varied.any() and not best.filtered:
            return consensus(best, sound, estimator)
        if len(sound) > 1 and average and can_average(best):
            mean = estimator.fit(averaged(sound), None, ROUND)
            return mean if mean.misfit < limit else best
    except FitError:
        pass
    return best


def can_average(iterate: Iterate) -> bool:
    """Whether the field is linear in the networks' outputs, and they have one hidden layer to widen."""
    outputs = [group.name for groups in networks_of(iterate) for group in groups if group.amplitude]
    return bool(outputs) and all(name.endswith(("matrices.1", "biases.1")) for name in outputs)


def averaged(members: Sequence[Iterate]) -> Iterate:
    """The mean of fields that were scaled alike, as one wider network. Where the data are silent they disagree at
    random, and the mean is safer. Its prior keeps it near that mean."""
    first, weights = members[0], {}
    for name in first.weights:
        arrays = [member.weights[name] for member in members]
        if name.endswith(("matrices.0", "biases.0")):
            weights[name] = np.concatenate(arrays)
        else:
            weights[name] = np.hstack(arrays) / len(arrays) if name.endswith("matrices.1") else np.mean(arrays, axis=0)
    old = first.model
    model = Model(
        old.system, old.structure, (old.hidden[0] * len(members),), sees=old.sees, terms=old.terms, fading=old.fading
    )
    return first.but(
        model=model,
        theta=np.mean([member.theta for member in members], axis=0),
        weights=weights,
        points=np.mean([member.points for member in members], axis=0),
        step=min((member.step for member in members), key=lambda step: (-step.implicit, step.dt)),
        prior=WeightPrior.of(groups_of(model), weights).holding(weights, TIGHT),
    )


def blended(base: Iterate, hybrid: Iterate, share: float) -> Iterate:
    """That share of the way from a model to the same with a network."""
    weights = shrunk(hybrid.weights, networks_of(hybrid), share)
    weights |= {name: (1 - share) * own + share * weights[name] for name, own in base.weights.items()}
    theta = (1 - share) * base.theta + share * hybrid.theta
    nearer = hybrid if share > 0.5 else base
    held = hybrid.prior.holding(weights, STILL)
    return nearer.but(model=hybrid.model, theta=theta, weights=weights, prior=held, step=hybrid.step)
