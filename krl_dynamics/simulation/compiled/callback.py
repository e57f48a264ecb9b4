"""A program with a user's own module in it, behind the same calling convention as a `Kernel`. It runs on torch."""

import ctypes
from typing import Any

import numpy as np
import torch
from torch import nn

from krl_dynamics.base.graph import Program
from krl_dynamics.dynamics import torch_backend

_POINTER = ctypes.POINTER(ctypes.c_double)
_SIGNATURE = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER)


class Callback:
    """Keep it alive for as long as its `address` is in use, and `check` it after each compiled loop."""

    def __init__(self, program: Program, weights: nn.Module, lanes: int = 1) -> None:
        failures: list[BaseException] = []
        device = next((weight.device for weight in weights.parameters()), None)
        compute = torch_backend.bind(program, weights, torch.zeros(0, dtype=torch.float64, device=device))

        def run(inputs: Any, _: Any, outputs: Any) -> None:
            result = np.ctypeslib.as_array(outputs, (program.width, lanes))
            try:
                result.fill(np.nan)
                if not failures:
                    rows = torch.tensor(np.ctypeslib.as_array(inputs, (len(program.inputs), lanes)).T, device=device)
                    with torch.no_grad():
                        result[:] = compute([rows]).numpy(force=True).T
            except BaseException as error:
                failures.append(error)

        self._failures, self._function = failures, _SIGNATURE(run)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def check(self) -> None:
        """Raise what the module raised inside a compiled loop, which no exception can cross."""
        if self._failures:
            raise self._failures.pop()
