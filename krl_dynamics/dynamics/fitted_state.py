"""What a fit sets on a model beside the weights: as plain data for files, and as tensors for `state_dict`."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.parameter import Estimate
from krl_dynamics.dynamics.posterior import Posterior

if TYPE_CHECKING:
    from krl_dynamics.dynamics.model import Model

HOLDS = ("zero", "linear", "cubic")


def describe(model: "Model") -> dict[str, Any]:
    """All but the parameters' values and the posterior's factor."""
    names = ("hold", "dt", "noise", "sensor_noise", "process_noise", "region", "variation")
    posterior = model.posterior and {key: value for key, value in asdict(model.posterior).items() if key != "factor"}
    return {name: getattr(model, name) for name in names} | {"posterior": posterior}


def adopt(model: "Model", given: Mapping[str, Any], factor: np.ndarray | None) -> None:
    """Check what `describe` gave, and set it on a model."""
    check_choice("hold", given["hold"], HOLDS)
    model.hold, model.dt = given["hold"], None if given["dt"] is None else _size("dt", given["dt"], zero=False)
    model.region = {name: (float(low), float(high)) for name, (low, high) in given["region"].items()}
    system = model.system
    known = {"process_noise": system.state, "variation": system.parameters}
    for table in ("noise", "sensor_noise", "process_noise", "variation"):
        for name in given[table]:
            check_choice(f"name in {table}", name, known.get(table, system.measurable))
        setattr(model, table, {name: _size(table, size) for name, size in given[table].items()})
    model.posterior = None
    if (own := given["posterior"]) is not None:
        for name in own["names"]:
            check_choice("parameter", name, system.parameters)
        rows = len(own["names"]) + sum(weight.numel() for weight in model.residual.parameters()) * model.compilable
        if factor is None or factor.ndim != 2 or len(factor) != rows or not np.isfinite(factor).all():
            raise KRLError(f"The posterior's factor must hold {rows} rows of finite numbers.")
        parameters = {name: _estimate(fields) for name, fields in own["parameters"].items()}
        sizes = (
            _size("dof", own["dof"], zero=False),
            {name: _size("inflation", size) for name, size in own["inflation"].items()},
        )
        unrest = {name: _size("unrest", size) for name, size in own["unrest"].items()}
        model.posterior = Posterior(parameters, tuple(own["names"]), factor, *sizes, int(own["calibration"]), unrest)


def fitted_state(model: "Model") -> dict[str, Tensor]:
    """The entries of `state_dict`: each parameter, and the rest as the bytes of JSON text."""
    state = {f"values.{name}": torch.tensor(value, dtype=torch.float64) for name, value in model.values.items()}
    factor = model.posterior and model.posterior.factor.tolist()
    text = json.dumps(describe(model) | {"factor": factor}).encode()
    return state | {"fitted": torch.frombuffer(bytearray(text), dtype=torch.uint8)}


def restore(model: "Model", state: Mapping[str, Tensor]) -> tuple[list[str], list[str]]:
    """Set what `fitted_state` gave, and return the keys that are missing and those that are unexpected."""
    keys = {f"values.{name}": name for name in model.values}
    model.values = {name: float(state[key]) for key, name in keys.items() if key in state}
    if "fitted" in state:
        given = json.loads(state["fitted"].numpy(force=True).tobytes())
        rows = given["factor"] or np.zeros((0, 0))
        adopt(model, given, np.array(rows, dtype=float))
    expected = [*keys, "fitted"]
    return [key for key in expected if key not in state], [key for key in state if key not in expected]


def _size(what: str, value: Any, zero: bool = True) -> float:
    if not (isinstance(value, int | float) and np.isfinite(value) and (value > 0 or (zero and value == 0))):
        raise KRLError(f"{what} must be a positive number; got {value!r}.")
    return float(value)


def _estimate(fields: Mapping[str, Any]) -> Estimate:
    return Estimate(**{**fields, "groups": {int(run): _estimate(own) for run, own in fields["groups"].items()}})
