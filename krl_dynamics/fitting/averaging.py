"""Several fits of one residual as a single wider network that gives their mean."""

from collections.abc import Sequence

import numpy as np

from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.relevance import WeightPrior
from krl_dynamics.fitting.trial import Trial

TIGHT = 0.1


def can_average(model: Model) -> bool:
    """Whether the field is linear in the network's output, and the network has one hidden layer to widen."""
    return model.structure != "dissipative" and bool(model.features) and len(model.hidden) == 1


def averaged(trials: Sequence[Trial]) -> Trial:
    """The mean of the trials' fields. Where the data are silent they disagree at random, and the mean is safer."""
    first, (part,) = trials[0], trials[0].model.blueprint.parts
    own = [{name.removeprefix(f"{part.name}."): array for name, array in trial.weights.items()} for trial in trials]
    shift, scale, size = (own[0][name] for name in ("input_shift", "input_scale", "output_scale"))
    # Each member scaled its inputs and outputs on its own samples; the first one's scaling now serves all.
    inner = [member["matrices.0"] * member["input_scale"] for member in own]
    shares = [member["output_scale"] / size / len(own) for member in own]
    weights = {
        **own[0],
        "matrices.0": np.vstack(inner) / np.where(scale > 0, scale, np.inf),
        "biases.0": np.concatenate(
            [m["biases.0"] + w @ (shift - m["input_shift"]) for m, w in zip(own, inner, strict=True)]
        ),
        "matrices.1": np.hstack([m["matrices.1"] * share[:, None] for m, share in zip(own, shares, strict=True)]),
        "biases.1": sum(m["biases.1"] * share for m, share in zip(own, shares, strict=True)),
    }
    weights = {f"{part.name}.{name}": array for name, array in weights.items()}
    model = first.model
    return first.but(
        model=Model(model.system, model.structure, (model.hidden[0] * len(trials),), sees=model.sees),
        theta=np.mean([trial.theta for trial in trials], axis=0),
        weights=weights,
        points=np.mean([trial.points for trial in trials], axis=0),
        dt=min(trial.dt for trial in trials),
    )


def held(trial: Trial) -> Trial:
    """The trial with a prior that keeps its weights near where they are, so that a polish changes little."""
    return trial.but(prior=WeightPrior.holding(trial.weights, TIGHT))
