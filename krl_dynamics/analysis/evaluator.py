"""Graph nodes as a function of NumPy rows, on the quickest engine that can run them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from krl_dynamics.base.graph import Node, Program
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.compiled.kernel import Kernel


def evaluator(model: Model, nodes: Sequence[Node], extra: Sequence[Node] = ()) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows of t, x, u, theta and any `extra` variables to the nodes' values, shape (rows, nodes)."""
    equations = model.equations
    program = Program([equations.t, *equations.x, *equations.u, *equations.theta, *extra], nodes)
    if not any(node.op.startswith("module") for node in program.nodes):
        kernel = equations.once(("rows", tuple(extra), *nodes), lambda: Kernel(program, wide=True))
        packed = kernel.pack(model.weights())
        return lambda rows: kernel(rows, packed)

    device = next((weight.device for weight in model.parameters()), None)

    @torch.no_grad()
    def on_torch(rows: np.ndarray) -> np.ndarray:
        table = torch.tensor(rows, device=device)
        return torch_backend.run(program, [table[:, :1], table[:, 1:]], model.residual).cpu().numpy()

    return on_torch
