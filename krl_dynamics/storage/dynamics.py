"""A `Model` in a model file."""

from typing import Any

from krl_dynamics.base.errors import StorageError
from krl_dynamics.dynamics.fitted_state import adopt, describe
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals import plan_parts
from krl_dynamics.dynamics.residuals.network import NetworkPart
from krl_dynamics.physics.system import System
from krl_dynamics.residual.network import check_hidden
from krl_dynamics.storage.container import Contents, weights


def pack(model: Model) -> Contents:
    """The system, the structure, what the fit left on the model, and the weights."""
    if not model.compilable:
        raise StorageError(
            "Cannot save a model whose residual is your own nn.Module: loading it would have to run your code. "
            "Keep model.residual.state_dict() with torch.save, or use a built-in network."
        )
    if not all(weight.isfinite().all() for weight in model.residual.state_dict().values()):
        raise StorageError("Cannot save a model whose weights are not finite. Fit it again.")
    description = {
        "system": model.system.to_dict(),
        "structure": model.structure,
        "hidden": model.hidden,
        "sees": model.sees,
        "terms": model.terms,
        "fading": model.fading,
    }
    factor = {} if model.posterior is None else {"posterior": model.posterior.factor}
    return Contents(description | describe(model), weights(model.residual) | factor)


def unpack(contents: Contents) -> Model:
    """The model, with its weights frozen."""
    given = _from_version_1(dict(contents.description)) if contents.version == 1 else contents.description
    system, hidden = System(**given["system"]), check_hidden(given["hidden"])
    for part in plan_parts(system, given["structure"], hidden, given["sees"], custom=False):
        if isinstance(part, NetworkPart):
            contents.check_layers([len(part.features), *hidden, part.outputs])
    model = Model(system, given["structure"], hidden, **{key: given[key] for key in ("sees", "terms", "fading")})
    contents.fill(model.residual)
    adopt(model, given, contents.arrays.get("posterior"))
    return model.requires_grad_(False)


def _from_version_1(given: dict[str, Any]) -> dict[str, Any]:
    """Those models do not fade, and put all of their error down to the sensors."""
    added = {"fading": False, "sensor_noise": given["noise"], "process_noise": {}, "posterior": None}
    return {"terms": (), "variation": {}} | given | added
