"""A `Model` in a model file."""

from krl_dynamics.base.errors import StorageError, check_choice
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.structures import plan_parts
from krl_dynamics.physics.system import System
from krl_dynamics.residual.network import check_hidden
from krl_dynamics.simulation.holds import HOLDS
from krl_dynamics.simulation.request import checked_positive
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
        "hold": model.hold,
        "dt": model.dt,
        "noise": model.noise,
        "region": model.region,
        "variation": model.variation,
    }
    return Contents(description, weights(model.residual))


def unpack(contents: Contents) -> Model:
    """The model, with its weights frozen."""
    given = contents.description
    system, hidden = System(**given["system"]), check_hidden(given["hidden"])
    for part in plan_parts(system, given["structure"], hidden, given["sees"], custom=False):
        contents.check_layers([len(part.features), *hidden, part.outputs])
    model = Model(system, given["structure"], hidden, sees=given["sees"], terms=given.get("terms", ()))
    contents.fill(model.residual)
    check_choice("hold", given["hold"], HOLDS)
    model.hold = given["hold"]
    model.dt = None if given["dt"] is None else checked_positive("dt", given["dt"])
    model.noise = {
        name: checked_positive("noise", level) if level != 0 else 0.0 for name, level in given["noise"].items()
    }
    model.region = {name: (float(low), float(high)) for name, (low, high) in given["region"].items()}
    for name, size in dict(given.get("variation", {})).items():
        check_choice("parameter", name, model.values)
        model.variation[name] = checked_positive("variation", size)
    return model.requires_grad_(False)
