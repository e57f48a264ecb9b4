"""One point of a model, and the values and derivatives of its nodes there."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, check_choice, listing
from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.named_state import completed_state


class OperatingPoint:
    """A checked time, whole state and input, at which to evaluate a model's nodes."""

    def __init__(self, model: Model, x: Any, u: Any, t: float) -> None:
        if not isinstance(model, Model):
            raise KRLError(f"Expected a Model, such as fit.model; got {type(model).__name__}.")
        system = model.system
        if u is None or isinstance(u, Mapping):
            for name in u or ():
                check_choice("input", name, system.inputs)
            u = [(u or {}).get(name, 0.0) for name in system.inputs]
        self.model, self.u = model, _vector(u, "u", system.inputs, len(system.inputs))
        (self.t,) = _vector(t, "t", ["t"], 1)
        with torch.no_grad():
            if isinstance(x, Mapping):
                for name in x:
                    check_choice("state or velocity", name, [*system.state, *system.velocities])
                x = model.state(**x, t=self.t, **dict(zip(system.inputs, self.u, strict=True)))
            now, start, held = map(torch.tensor, (self.t, _vector(x, "x", system.state, system.essential), self.u))
            self.x = to_numpy(completed_state(model.equations, model.residual, now, start, held, model.theta()), "x")

    def values(self, nodes: Sequence[Node]) -> np.ndarray:
        """The nodes' values, shape (nodes,)."""
        with torch.no_grad():
            return self._run(nodes, self._arguments()).numpy()

    def jacobian(self, nodes: Sequence[Node]) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their derivatives by the state, the inputs and the delayed inputs."""
        with torch.inference_mode(False), torch.enable_grad():
            rows = self._arguments().repeat(len(nodes), 1).requires_grad_()  # One backward pass serves every node.
            values = self._run(nodes, rows).diagonal()
            (slopes,) = torch.autograd.grad(values.sum() + 0 * rows.sum(), rows)
        return values.detach().numpy(), slopes.numpy()

    def _arguments(self) -> torch.Tensor:
        return torch.tensor(np.r_[self.x, self.u[self.model.equations.sources]])

    def _run(self, nodes: Sequence[Node], arguments: torch.Tensor) -> torch.Tensor:
        groups = [torch.tensor([self.t]), arguments, self.model.theta()]
        return torch_backend.run(self.model.equations.program(nodes), groups, self.model.residual)

    def __str__(self) -> str:
        system = self.model.system
        pairs = zip([*system.state, *system.inputs], [*self.x, *self.u], strict=True)
        return listing(f"{name}={value:.6g}" for name, value in pairs)


def _vector(value: Any, what: str, names: Sequence[str], least: int) -> np.ndarray:
    array = np.atleast_1d(to_numpy(value, what))
    if array.ndim > 1 or not least <= len(array) <= len(names):
        raise KRLError(f"{what} has shape {array.shape}, but must be one point that holds {list(names)}.")
    if not np.isfinite(array).all():
        raise KRLError(f"{what} is {array}, and must be finite. Check where it comes from.")
    return array.copy()
